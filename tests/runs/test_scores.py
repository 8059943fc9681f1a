"""The scores are those of the user's own task, in the mode in which the saved agent acts."""

import json

import gymnasium as gym
import numpy as np
import pytest

import prefrl
from prefrl import UsageError
from prefrl.play.objective import Objective
from prefrl.runs.evaluation import Evaluator
from tests import toys

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("training", [{"env.horizon": 40, "env.on_end": "reset"}, {"env.horizon": 12}])
def test_training_does_not_change_the_episodes_that_are_scored(training, train):
    gym.register("Long-v0", toys.Counter, max_episode_steps=30, kwargs={"horizon": 20, "terminates": True})
    try:
        assert train("Long-v0", training).summary["true_return"] == 20
    finally:
        del gym.registry["Long-v0"]


def test_a_task_without_a_time_limit_gets_one_and_is_told(train, caplog):
    assert train(lambda: toys.Counter(np.inf)).summary["true_return"] == 1_000
    assert "gets one of 1000 steps. env.horizon=N" in caplog.text
    assert train(lambda: toys.Counter(np.inf), {"env.horizon": 30}).summary["true_return"] == 30


class ByMode:
    """Takes the action 1 when it is greedy, and 0 otherwise."""

    def play(self, recorder, seed, deterministic):
        recorder.reset()
        while True:
            yield
            recorder.step(np.full(recorder.num_envs, int(deterministic)))


class ForAction:
    version = context = 1

    def __init__(self, action):
        self.action = action

    def score(self, trajectories):
        return np.concatenate([x.actions == self.action for x in trajectories])[None].astype(float)


class PaysOne(toys.Counter):
    def step(self, action):
        self.reward = float(action)
        return super().step(action)


@pytest.mark.parametrize("liked", [0, 1])
def test_the_learned_reward_chooses_the_mode_and_both_are_reported(liked):
    task = toys.task({"env.factory": lambda: PaysOne(100)})
    objective = Objective({"learned": 1.0}, ForAction(liked))
    result = Evaluator(ByMode(), task, 0, toys.settings({"eval.episodes": 3}).eval, lambda: objective)()
    assert (result["deterministic"], result["true_returns"]) == (liked, [100 * liked] * 3)
    assert (result["true_return_greedy"], result["true_return_sampled"]) == (100, 0)


def test_the_saved_agent_keeps_its_mode(train, cli, monkeypatch):
    monkeypatch.setattr(Evaluator, "_choose", lambda self: False)
    result = train("CartPole-v1")
    assert result.agent.deterministic is prefrl.load_agent(result.run_dir).deterministic is False
    assert json.loads(cli(f"eval {result.run_dir} --json")[1])["true_returns"] == result.summary["true_returns"]


def test_wrappers_keep_their_statistics_in_evaluation_and_afterwards(train, cli):
    config = {"env.wrappers": ["gymnasium.wrappers.NormalizeObservation"], "env.kwargs.horizon": 8}
    run_dir = train(toys.Counter, config).run_dir
    env = prefrl.make_env(run_dir)
    assert [env.reset()[0].item() for _ in range(2)] == pytest.approx([-4 / np.std(np.arange(9))] * 2, abs=0.05)
    count = env.get_wrapper_attr("obs_rms").count
    assert cli(f"resume {run_dir} steps=320")[0] == 0
    assert prefrl.make_env(run_dir).get_wrapper_attr("obs_rms").count > count + 64


@pytest.mark.parametrize("copies", [1, 2])
def test_no_more_copies_are_open_than_num_envs(copies, train):
    held = set()

    class Licensed(toys.Corridor):
        def __init__(self, render_mode=None):
            super().__init__(render_mode)
            if len(held) == copies:
                raise RuntimeError("no licence is free")
            held.add(self)

        def close(self):
            held.discard(self)

    config = {"env.num_envs": copies, "eval.episodes": 5, "fragment_length": 4}
    with pytest.raises(UsageError, match=r"no licence is free.*eval\.every=null"):
        train(Licensed, {**config, "eval.every": 64})
    looks = {"teacher.frames": 2, **({"teacher.replay": False} if copies > 1 else {})}
    assert len(train(Licensed, config | looks, teacher=lambda a, b: 1).summary["true_returns"]) == 5
    assert not held
