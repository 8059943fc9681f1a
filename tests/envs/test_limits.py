"""How much the probe and the evaluation play, and where episodes are cut."""

import gymnasium as gym
import numpy as np
import pytest

from prefrl import UsageError
from prefrl.envs.task import build_task, save_task
from prefrl.runs.display import describe_evaluation
from prefrl.runs.evaluation import Evaluator
from tests import toys


class Tightrope(gym.Env):
    """Pays 1 a step, and truncates itself. Where it is `risky`, the action 1 ends the episode."""

    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)
    taken = 0

    def __init__(self, limit=None, risky=False):
        self.limit, self.risky = limit, risky

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.clock, Tightrope.taken = self.clock + 1, Tightrope.taken + 1
        return np.zeros(1, np.float32), 1.0, self.risky and action == 1, self.clock == self.limit, {}


class Careful:
    def play(self, recorder, seed, deterministic):
        recorder.reset()
        while True:
            yield
            recorder.step(np.zeros(recorder.num_envs, int))


def evaluate(kwargs, config):
    """Returns the summary, and the steps that the evaluation took."""
    settings = toys.settings({"env.factory": Tightrope, "env.kwargs": kwargs, "eval.steps": None, **config})
    task = build_task(settings.env, threads=1)
    task.probe()
    Tightrope.taken = 0
    return Evaluator(Careful(), task, 0, settings.eval)(), Tightrope.taken


@pytest.mark.parametrize(
    ("kwargs", "config", "score", "cut"),
    [
        ({"limit": 1_300, "risky": True}, {}, 1_300, None),
        ({"limit": 5_100}, {}, 5_100, None),
        ({"limit": 70, "risky": True}, {"env.horizon": 20}, 70, None),
        ({"risky": True}, {"eval.max_steps": 1_200}, 1_200, 1),
        ({}, {"eval.max_steps": 1_200}, 1_000, 1),
        ({}, {"env.horizon": 20}, 20, 1),
    ],
)
def test_evaluation_plays_whole_episodes_and_says_if_it_had_to_cut_any(kwargs, config, score, cut):
    summary, _ = evaluate(kwargs, {"eval.episodes": 1, "eval.deterministic": True, **config})
    assert (summary["true_returns"], summary.get("cut_episodes")) == ([score], cut)
    assert (f"not ended after {score:,} steps" in " ".join(describe_evaluation(summary))) == bool(cut)


def test_evaluation_plays_as_many_episodes_as_fit_into_its_steps():
    summary, taken = evaluate({"limit": 50}, {"eval.steps": 3_000})
    assert 1_500 < taken <= 3_000 and set(summary["true_returns"]) == {50}
    assert len(evaluate({"limit": 5}, {"eval.steps": 3_000})[0]["true_returns"]) == 100


def test_the_probe_of_an_endless_task_is_short_and_is_stored_with_the_run(tmp_path):
    settings, Tightrope.taken = toys.settings({"env.factory": Tightrope}).env, 0
    found = (task := build_task(settings, threads=1)).probe()
    assert (found.limit, found.limit_is_ours) == (1_000, True) and Tightrope.taken < 5_010
    save_task(task, tmp_path)
    Tightrope.taken = 0
    assert build_task(settings, 1, tmp_path).probe() == found and not Tightrope.taken
    other = toys.settings({"env.factory": Tightrope, "env.kwargs": {"limit": 9}}).env
    assert build_task(other, 1, tmp_path).probe().limit == 9


def test_a_horizon_beyond_the_tasks_limit_lengthens_its_episodes():
    assert toys.task({"env.id": "Pendulum-v1", "env.horizon": 300}).probe().longest == 300


def test_an_environment_of_the_old_gym_is_sent_to_shimmy():
    class Old:
        def step(self, action):
            return 0, 0.0, False, {}

    with pytest.raises(UsageError, match=r"shimmy\.GymV21CompatibilityV0"):
        toys.task({"env.factory": Old})
