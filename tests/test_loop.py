import dataclasses
import itertools
import math

import numpy as np
import pytest

from prefrl.core import Comparison
from prefrl.feedback.dataset import Dataset
from prefrl.loop import Budget, Progress, rounds
from prefrl.queries.candidates import RecentPlay
from prefrl.queries.selectors import Uniform
from prefrl.rewards.beside import fitted_after
from tests import toys


class Agent:
    def __init__(self):
        self.calls, self.versions = [], []

    def collect(self, steps, verb="collect"):
        self.calls.append(verb)
        return [dataclasses.replace(toys.trajectory(steps), episode=len(self.calls))]

    def train(self, reward, steps, done, total):
        self.versions.append(reward.version)
        return self.collect(steps, "train")


class Reward:
    version = 0

    def fit(self, dataset):
        self.version += 1


class Teacher:
    """Answers `delay` rounds after being asked, `copies` times over."""

    def __init__(self, agent, delay, p_first, copies):
        self.agent, self.delay, self.p_first, self.copies = agent, delay, p_first, copies
        self.waiting = []

    def ask(self, queries):
        self.waiting += [(len(self.agent.calls) + self.delay, query) for query in queries]

    def answers(self):
        due = [query for time, query in self.waiting if time <= len(self.agent.calls)]
        self.waiting = self.waiting[len(due) :]
        return [Comparison(query, self.p_first) for query in due] * self.copies


def run(delay=0, p_first=1.0, copies=1, due=lambda steps: steps // 5, max_pending=100, beside=None):
    agent, reward, archive = Agent(), Reward(), []
    teacher = Teacher(agent, delay, p_first, copies)
    budget = Budget(100, 10, 10, due, max_pending, beside)
    parts = (
        Uniform(),
        RecentPlay((2, 2), 50),
        Dataset(5, 10**6),
        archive.extend,
        budget,
        Progress(),
        np.random.default_rng(0),
    )
    return list(rounds(agent, teacher, reward, *parts)), agent, reward, archive


def test_each_round_plays_asks_and_fits():
    history, agent, reward, archive = run()
    assert [(x.steps, x.labels) for x in history] == [(10 * i, 2 * i) for i in range(1, 11)]
    assert agent.calls == ["collect"] + ["train"] * 9
    assert (reward.version, len(archive)) == (10, 20)


def test_a_fit_beside_the_play_reaches_the_agent_one_round_later():
    _, agent, reward, _ = run(beside=fitted_after)
    assert (agent.versions, reward.version) == ([1, 1, 2, 3, 4, 5, 6, 7, 8], 10)


def test_play_goes_on_while_a_teacher_is_three_rounds_late():
    history, agent, reward, _ = run(delay=3)
    assert agent.calls == ["collect"] * 4 + ["train"] * 6
    assert [x.labels for x in history[:5]] == [0, 0, 0, 2, 4]
    assert reward.version == 7


def test_a_teacher_who_never_answers_is_asked_only_up_to_the_cap():
    history, _, reward, _ = run(delay=math.inf, max_pending=5)
    assert (history[-1].steps, max(x.pending for x in history), reward.version) == (100, 5, 0)


def test_the_cap_does_not_hold_back_a_quick_teacher():
    assert run(due=lambda steps: 50, max_pending=3)[0][0].labels == 50


def test_there_is_no_refit_without_new_answers():
    assert run(due=lambda steps: 4)[2].version == 1


def test_skips_spend_labels_but_train_nothing():
    history, _, reward, archive = run(p_first=None)
    assert (history[-1].labels, len(archive), reward.version) == (20, 20, 0)


@pytest.mark.parametrize("copies", [2, 3])
def test_a_repeated_answer_counts_once(copies):
    history, _, _, archive = run(copies=copies)
    assert len(archive) == len(list(itertools.chain(*(x.answers for x in history)))) == 20
