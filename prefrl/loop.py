"""Play, choose pairs, ask, store, fit the reward, improve the agent."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from prefrl.core import Agent, Candidates, Comparison, RewardModel, Selector, Teacher, Trajectory
from prefrl.data.dataset import Dataset


@dataclass(frozen=True)
class Budget:
    steps: int
    warmup_steps: int
    """Played before the first queries."""
    round_steps: int
    labels_due: Callable[[int], int]
    """How many queries should have been asked once so many steps are played."""
    max_pending: int


@dataclass(frozen=True)
class Round:
    steps: int
    labels: int
    pending: int
    played: Sequence[Trajectory]
    answers: Sequence[Comparison]


def rounds(
    agent: Agent,
    teacher: Teacher,
    reward: RewardModel,
    selector: Selector,
    candidates: Candidates,
    dataset: Dataset,
    record: Callable[[Sequence[Comparison]], None],
    budget: Budget,
    rng: np.random.Generator,
) -> Iterator[Round]:
    """Runs the loop. Each round is yielded before the reward is fitted to its answers.

    That lets the caller measure the model on comparisons that it has never seen.
    """
    steps = labels = fitted = 0
    pending: set[str] = set()
    while steps < budget.steps:
        length = min(budget.round_steps, budget.steps - steps)
        if reward.version:
            played = agent.train(reward, length, steps, budget.steps)
        else:
            played = agent.collect(length if steps else budget.warmup_steps)
        steps += sum(map(len, played))
        candidates.add(played)

        answers: list[Comparison] = []
        while True:  # A quick teacher frees room for more queries; a slow one is not waited for.
            count = min(budget.labels_due(steps) - labels, budget.max_pending) - len(pending)
            if count > 0:
                queries = selector.select(candidates, count, reward, dataset, rng)[:count]
                pending.update(query.id for query in queries)
                teacher.ask(queries)
            # An answer counts once, and only to a question that is open.
            fresh = {a.query.id: a for a in teacher.answers() if a.query.id in pending}
            if not fresh:
                break
            pending -= fresh.keys()
            labels += len(fresh)
            record(list(fresh.values()))
            dataset.extend(fresh.values())
            answers += fresh.values()

        yield Round(steps, labels, len(pending), played, answers)
        if dataset.added > fitted:
            reward.fit(dataset)
            fitted = dataset.added
