"""Connects a run to the people who teach it."""

from collections.abc import Set
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any

from prefrl.core import Query
from prefrl.data.archive import Archive
from prefrl.data.dataset import Dataset
from prefrl.errors import UsageError
from prefrl.loop import Budget, Progress
from prefrl.runs.display import Display
from prefrl.targets import Config, instantiate, locate
from prefrl.teachers.human import Human
from prefrl.teachers.human.address import Address
from prefrl.teachers.human.desk import Desk
from prefrl.teachers.human.teacher import Illustrator


def build_human(config: Config, learned: bool) -> Human | None:
    """None unless `teacher=human`."""
    if locate(config["teacher"]["_target_"]) is not Human:
        return None
    if not learned:
        raise UsageError("teacher=human has nothing to teach a true or frozen reward. Add teacher=oracle.")
    unseen = {
        "rollouts=ray": config["rollouts"].get("workers"),
        "queries_from": config["queries_from"],
        "demos with demo.share above 0": config["demos"] and config["demo"]["share"],
    }
    for setting in filter(unseen.get, unseen):
        raise UsageError(f"teacher=human cannot be combined with {setting}: there would be no pictures of that play.")
    return instantiate(config["teacher"], "teacher")


@dataclass(frozen=True)
class Pacing:
    """Keeps the loop's counts in step with undone answers, and training at most `lead` ahead of the labels."""

    progress: Progress
    dataset: Dataset
    budget: Budget
    lead: float | None
    signals: Set[int]

    def reopen(self, query: Query) -> None:
        if query.id not in self.progress.pending:
            self.progress.pending[query.id] = query
            self.progress.labels -= 1
            self.dataset.remove(query.id)

    def must_wait(self) -> bool:
        if self.lead is None or self.signals or not self.progress.pending:
            return False
        return self.progress.labels < self.budget.labels_due(self.progress.steps - round(self.lead * self.budget.steps))


def open_page(
    human: Human,
    address: Address,
    archive: Archive,
    illustrator: Illustrator,
    pacing: Pacing,
    display: Display,
    stack: ExitStack,
) -> None:
    """Call it once the run has resumed. The archive knows better than a checkpoint which queries are open."""
    from prefrl.teachers.human.server import serving

    desk, progress, budget = Desk(archive, human.overlap, human.lease_seconds), pacing.progress, pacing.budget
    if progress.fitted > pacing.dataset.added:  # The last fit counted answers that were undone.
        progress.fitted = pacing.dataset.added - 1
    progress.pending.clear()
    progress.pending.update((query.id, query) for query in desk.book.open_queries())
    human.attach(desk, illustrator, pacing, lambda: display.say(f"Training waits for answers at {address.link}"))
    stack.enter_context(closing(human))

    def status() -> dict[str, Any]:
        state = "paused" if pacing.must_wait() else "training"
        return {"instructions": human.instructions, "state": state, "budget": budget.labels_due(budget.steps)}

    stack.enter_context(serving(desk, address, status))
    print(f"Teach at {address.link}", flush=True)
