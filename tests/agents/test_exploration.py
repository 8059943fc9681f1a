import gymnasium as gym
import numpy as np
import pytest

from prefrl.agents.sb3.persistence import drifted, held, times
from tests import toys


def series(step, first, steps=20_000):
    rng = np.random.default_rng(0)
    return np.array([first := step(first, rng) for _ in range(steps)])


def test_noise_lasts_as_long_as_its_environments_time_and_keeps_its_size():
    noise = series(lambda x, rng: drifted(x, 16, rng), np.zeros((2, 1)))[..., 0]
    assert times(16, 2).tolist() == [2, 8] and times(2**16, 2, skew=2).tolist() == [2, 512]
    assert noise.std(axis=0) == pytest.approx(1, abs=0.05)
    assert (noise[1:] * noise[:-1]).mean(axis=0) / noise.var(axis=0) == pytest.approx([1 / 2, 7 / 8], abs=0.02)


def test_held_actions_take_their_share_of_the_steps_however_long_they_last():
    actions = series(lambda x, rng: held(x, 16, 0.25, np.ones((2, 1000), bool), rng), np.full(2, -1))
    assert (actions >= 0).mean(axis=0) == pytest.approx(0.25, abs=0.03)
    repeats = ((actions[1:] == actions[:-1]) & (actions[1:] >= 0)).sum(axis=0) / (actions >= 0).sum(axis=0)
    assert repeats == pytest.approx([1 / 2, 7 / 8], abs=0.03)


class Ladder(gym.Env):
    """Pays on its top rung alone. The way up is a choice of three that differs by rung, and any other falls."""

    observation_space, action_space = gym.spaces.Discrete(8), gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.rung = self.steps = 0
        return 0, {}

    def step(self, action):
        self.rung, self.steps = min(self.rung + 1, 7) if action == self.rung % 3 else 0, self.steps + 1
        return self.rung, float(self.rung == 7), False, self.steps == 16, {}


@pytest.mark.slow
def test_an_agent_seeks_new_states_by_itself_while_all_pairs_tie(train):
    config = {
        "env.num_envs": 8,
        "reward.updates_per_label": 0.2,
        "warmup_steps": 512,
        "agent.gradient_steps": 12,
        "agent.batch_size": 64,
    }
    result = train(Ladder, config, agent="qlambda", steps=16_000, labels=100)
    assert result.metrics[1]["learned_reward"] is None and result.metrics[-1]["learned_reward"] is not None
    assert result.summary["true_return"] > 5


def test_it_does_not_seek_where_answers_prefer_a_side(train):
    rounds = train(toys.Match, {"reward.updates_per_label": 0.1}, labels=80).metrics
    assert all(line["learned_reward"] is not None for line in rounds[1:])
