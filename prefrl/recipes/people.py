"""Connects a run to the people who teach it."""

from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any

from prefrl.config.sections import TrainSettings
from prefrl.core import Query
from prefrl.data.archive import Archive
from prefrl.errors import UsageError
from prefrl.runs.planning import Plan
from prefrl.runs.run import Learning, Run
from prefrl.runs.signals import Signals
from prefrl.teachers.human.address import Address
from prefrl.teachers.human.query_queue import QueryQueue
from prefrl.teachers.human.teacher import Illustrator
from prefrl.teachers.roles import PageTeacher


@dataclass(frozen=True)
class Pacing:
    """Keeps the loop's counts in step with undone answers, and training at most `lead` ahead of the labels."""

    learning: Learning
    lead: float | None
    signals: Signals

    def reopen(self, query: Query) -> None:
        progress = self.learning.progress
        if query.id not in progress.pending:
            progress.pending[query.id] = query
            progress.labels -= 1
            self.learning.dataset.remove(query.id)

    def must_wait(self) -> bool:
        progress, budget = self.learning.progress, self.learning.budget
        if self.lead is None or self.signals or not progress.pending:
            return False
        return progress.labels < budget.labels_due(progress.steps - round(self.lead * budget.steps))


class Page:
    """The labelling page of a run. It takes its port at once, so that a busy one is refused before any work."""

    def __init__(self, teacher: PageTeacher, plan: Plan[TrainSettings], stack: ExitStack, *, learns: bool) -> None:
        settings = plan.settings
        if not learns:
            raise UsageError("teacher=human has nothing to teach a true or frozen reward. Add teacher=oracle.")
        unseen = {
            "rollouts=ray": settings.rollouts.workers,
            "queries_from": settings.queries_from,
            "demos with demo.share above 0": settings.demos and settings.demo.share,
        }
        for name in filter(unseen.get, unseen):
            raise UsageError(f"teacher=human cannot be combined with {name}: there would be no pictures of that play.")
        self.teacher, self._stack = teacher, stack
        address = Address(plan.directory, teacher.settings.host, teacher.settings.port, "teacher.port=N")
        self._address = stack.enter_context(closing(address))

    def open(self, run: Run, archive: Archive, illustrator: Illustrator) -> None:
        """Call it once the run has resumed. The archive knows better than a checkpoint which queries are open."""
        from prefrl.teachers.human.server import serving

        own, learning, link = self.teacher.settings, run.learning, self._address.link
        queue, progress = QueryQueue(archive, own.overlap, own.lease_seconds), learning.progress
        if progress.fitted > learning.dataset.added:  # The last fit counted answers that were undone.
            progress.fitted = learning.dataset.added - 1
        progress.pending.clear()
        progress.pending.update((query.id, query) for query in queue.book.open_queries())
        pacing, say = Pacing(learning, own.lead, run.signals), run.observers.display.say
        self.teacher.attach(queue, illustrator, pacing, lambda: say(f"Training waits for answers at {link}"))
        self._stack.enter_context(closing(self.teacher))

        def status() -> dict[str, Any]:
            state, budget = "paused" if pacing.must_wait() else "training", learning.budget
            return {"instructions": own.instructions, "state": state, "budget": budget.labels_due(budget.steps)}

        self._stack.enter_context(serving(queue, self._address, status))
        print(f"Teach at {link}", flush=True)
