"""Play, choose pairs, ask, store, fit the reward, improve the agent."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

import numpy as np

from prefrl.core import Agent, Candidates, Comparison, Query, RewardModel, Selector, Teacher, Trajectory
from prefrl.feedback.dataset import Dataset
from prefrl.formats.state import Stateful


@dataclass(frozen=True)
class Budget:
    steps: int
    warmup_steps: int
    """The steps that are played before the first queries."""
    round_steps: int
    labels_due: Callable[[int], int]
    """How many queries should have been asked once so many steps are played."""
    max_pending: int
    beside: Callable[[RewardModel, Dataset], AbstractContextManager[None]] | None = None
    """If it is given, each fit but the first and the last spans a round, which still has the model from before."""

    @property
    def labels(self) -> int:
        return self.labels_due(self.steps)


@dataclass
class Progress(Stateful):
    """The loop's own state."""

    _STATE = ("steps", "labels", "fitted", "pending")

    steps: int = 0
    labels: int = 0
    fitted: int = 0
    """How many comparisons had entered the dataset at the last fit."""
    pending: dict[str, Query] = field(default_factory=dict)


@dataclass(frozen=True)
class Round:
    steps: int
    labels: int
    pending: int
    played: Sequence[Trajectory]
    answers: Sequence[Comparison]


def has_news(dataset: Dataset, progress: Progress) -> bool:
    """Returns whether comparisons have entered the dataset since the reward model's last fit."""
    return dataset.added > progress.fitted and bool(progress.steps and len(dataset))


def fit_to_news(reward: RewardModel, dataset: Dataset, progress: Progress) -> None:
    if has_news(dataset, progress):
        reward.fit(dataset)
        progress.fitted = dataset.added


def rounds(
    agent: Agent,
    teacher: Teacher,
    reward: RewardModel,
    selector: Selector,
    candidates: Candidates,
    dataset: Dataset,
    record: Callable[[Sequence[Comparison]], None],
    budget: Budget,
    progress: Progress,
    rng: np.random.Generator,
) -> Iterator[Round]:
    """Runs the loop. Each round is yielded before the reward is fitted to its answers.

    That lets the caller measure the model on comparisons that it has never seen.
    """
    if progress.pending:  # A resumed run's teacher has not seen them.
        teacher.ask(list(progress.pending.values()))
    while progress.steps < budget.steps:
        fitting: AbstractContextManager[None] = nullcontext()
        if budget.beside and reward.version and has_news(dataset, progress):
            fitting, progress.fitted = budget.beside(reward, dataset), dataset.added
        fit_to_news(reward, dataset, progress)
        length = min(budget.round_steps, budget.steps - progress.steps)
        if reward.version:
            with fitting:
                played = agent.train(reward, length, progress.steps, budget.steps)
        else:
            played = agent.collect(length if progress.steps else budget.warmup_steps)
        progress.steps += sum(map(len, played))
        candidates.add(played)
        answers = exchange(teacher, reward, selector, candidates, dataset, record, budget, progress, rng)
        yield Round(progress.steps, progress.labels, len(progress.pending), played, answers)
    fit_to_news(reward, dataset, progress)


def exchange(
    teacher: Teacher,
    reward: RewardModel,
    selector: Selector,
    candidates: Candidates,
    dataset: Dataset,
    record: Callable[[Sequence[Comparison]], None],
    budget: Budget,
    progress: Progress,
    rng: np.random.Generator,
) -> list[Comparison]:
    """Asks the queries that are due, and stores and returns the answers that are ready."""
    pending, answers = progress.pending, list[Comparison]()
    while True:  # A quick teacher frees room for more queries, and a slow one is not waited for.
        count = min(budget.labels_due(progress.steps) - progress.labels, budget.max_pending) - len(pending)
        if count > 0:
            queries = selector.select(candidates, count, reward, dataset, rng)[:count]
            pending.update((query.id, query) for query in queries)
            teacher.ask(queries)
        # An answer counts once, and only to a query that is open.
        asked = set(pending)
        fresh = [answer for answer in teacher.answers() if pending.pop(answer.query.id, None)]
        if not fresh and asked <= pending.keys():  # A query that was withdrawn leaves room for another.
            return answers
        record(fresh)
        dataset.extend(fresh)
        progress.labels += len(fresh)
        answers += fresh
