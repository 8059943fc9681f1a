import os

import psutil
import pytest
import torch

from prefrl.formats.state import Stateful
from prefrl.play import replay
from prefrl.recipes import method
from prefrl.rewards.beside import fitted_after, fitted_beside
from tests import toys


class Reward(Stateful):
    _STATE = ("fitted_in",)
    fitted_in = None

    def fit(self, dataset):
        dataset()
        self.fitted_in = os.getpid()


@pytest.mark.parametrize("fitted", [fitted_after, fitted_beside])
def test_the_model_changes_only_when_the_block_ends(fitted):
    with fitted(reward := Reward(), lambda: None):
        assert reward.fitted_in is None
    assert reward.fitted_in and (reward.fitted_in == os.getpid()) == (fitted is fitted_after)


def test_the_error_of_a_fit_reaches_the_caller():
    with pytest.raises(ZeroDivisionError), fitted_beside(Reward(), lambda: 1 / 0):
        pass


def test_an_interrupted_round_ends_its_fit():
    before, reward = psutil.Process().children(), Reward()
    with pytest.raises(KeyboardInterrupt), fitted_beside(reward, lambda: os.read(os.pipe()[0], 1)):
        raise KeyboardInterrupt
    assert reward.fitted_in is None and set(psutil.Process().children()) <= set(before)


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["ppo", "qlambda"])
def test_a_second_core_changes_no_weight(train, monkeypatch, agent):
    runs, forks, fork = [], [], os.fork
    monkeypatch.setattr(os, "fork", lambda: forks.append(len(runs)) or fork())
    monkeypatch.setattr(method, "_MANY_ROUNDS", 4)
    monkeypatch.setattr(replay, "_MANY_STEPS", 1)
    for cpus in (1, 2):
        monkeypatch.setattr(method.Playground, "cpus", cpus)
        runs.append(train(toys.Match, {"round_steps": 64}, steps=320, labels=20, agent=agent))
    assert set(forks) == {1}
    torch.testing.assert_close(*(run.reward.state_dict() for run in runs), atol=0, rtol=0)
    torch.testing.assert_close(*(run.agent.policy.state_dict() for run in runs), atol=0, rtol=0)
