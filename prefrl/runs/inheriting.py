"""What a stage takes over from its parent: the agent, its recent play, and the answers."""

import logging
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from prefrl.agents.saved import load_policy
from prefrl.compute.hardware import CPU
from prefrl.core import Agent, Comparison, Query, RewardModel, Trajectory
from prefrl.errors import UsageError
from prefrl.feedback.archive import ARCHIVE_FILE, Archive
from prefrl.feedback.contradiction import Corrected
from prefrl.feedback.orders import implied_pairs
from prefrl.formats.state import capture, has_state, restore
from prefrl.formats.storage import AGENT_FILE
from prefrl.loop import Round
from prefrl.runs.checkpoints import Checkpoints
from prefrl.runs.directory import JUDGING_FOLDER, read_summary, stage_path
from prefrl.runs.parts import Parts

logger = logging.getLogger(__name__)


def inherit_agent(parent: Path, parts: Parts) -> int:
    """Gives the parts the agent of a finished stage. Returns the last version of the reward that it trained on."""
    if not (summary := read_summary(parent)):
        raise UsageError(f"This stage starts from the one in {parent}, which is gone. Put that folder back.")
    if not (checkpoint := Checkpoints(parent, keep=1, seconds=0).at(summary["steps"])):
        if not (parent / AGENT_FILE).exists():
            raise UsageError(f"The last checkpoint of {parent} is missing or damaged, and a stage starts from that.")
        logger.warning("%s lacks its last checkpoint, so the stage has its policy, but none of its play.", parent)
        load_policy(parent, CPU, into=parts.outcome.model)
        return 0
    stored, candidates = checkpoint["parts"], parts.labelling.candidates
    restore(parts.agent, stored["agent"])
    # Play that nobody has filmed cannot be shown to a teacher who looks.
    if has_state(candidates) and capture(candidates).keys() == stored["play"].keys():
        restore(candidates, stored["play"])
    return checkpoint["metrics"]["reward_version"]


def earlier_answers(run_dir: Path, number: int, kinds: Collection[str]) -> Iterator[Comparison]:
    """Yields the answers that count at the end of stage `number`, and then those of its judgings.

    Ratings keep a scale of their own. An answer of none of the `kinds` becomes the pairs that it implies.
    """
    parent, seen, foreign = stage_path(run_dir, number), set[str](), list[Comparison]()
    for path in [parent / ARCHIVE_FILE, *sorted((parent / JUDGING_FOLDER).rglob(ARCHIVE_FILE))]:
        for answer in (answer for answer in Archive(path) if answer.query.id not in seen):
            seen.add(answer.query.id)
            if answer.kind not in kinds:
                foreign.append(answer)
            elif len(answer.query.fragments) == 1:
                yield replace(answer, authors=(*answer.authors, f"stage {number}"))
            else:
                yield answer
    for place, pair in enumerate(implied_pairs(foreign)):
        yield replace(pair, query=Query.of(pair.query.fragments, f"{pair.query.id}-{place}"))


@dataclass
class Continued:
    """Lets an agent's schedules go on after the `earlier` steps, as they do when a run is given more steps."""

    agent: Agent
    earlier: int

    def collect(self, steps: int) -> list[Trajectory]:
        return self.agent.collect(steps)

    def train(self, reward: RewardModel, steps: int, done: int, total: int) -> list[Trajectory]:
        return self.agent.train(reward, steps, self.earlier + done, self.earlier + total)


@dataclass
class Overruling:
    """At the end of a stage, says which earlier answers it has contradicted, and marks them in the archive."""

    dataset: Corrected
    archive: Archive

    def check(self, latest: Round, metrics: Mapping[str, Any]) -> None:
        """Does nothing, since the verdict changes with each answer."""

    def summary(self) -> dict[str, Any]:
        verdict, earlier = self.dataset.verdict(), len(self.dataset.earlier)
        self.archive.overrule(verdict.overruled)
        if overruled := len(verdict.overruled):
            logger.warning(
                "The new answers contradict %d of the %d earlier ones, about %s. The new ones win, and the other %d "
                "still count.",
                *(overruled, earlier, " and ".join(verdict.inputs), earlier - overruled),
            )
        return {"earlier_answers": earlier, "overruled_answers": overruled}
