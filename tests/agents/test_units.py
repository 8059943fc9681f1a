"""An agent learns whatever the units of its observations and actions, and acts in the environment's own."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import prefrl

pytestmark = pytest.mark.slow


class Thermostat(gym.Env):
    """Shows a number near 1000, and rewards the action between 200 and 300 that matches it.

    Acting at random earns about -0.67 a step, and the best constant action -0.5.
    """

    observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float32)
    action_space = spaces.Box(200, 300, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        assert action in self.action_space
        reward, self.steps = -abs((action[0] - 250) / 50 - self.wanted), self.steps + 1
        return self.observe(), float(reward), False, self.steps == 10, {}

    def observe(self):
        self.wanted = self.np_random.uniform(-1, 1)
        return np.array([1000 + 0.1 * self.wanted], np.float32)


AGENTS = {
    "ppo": {"steps": 12288, "agent.n_steps": 32, "agent.batch_size": 64, "agent.n_epochs": 5},
    "sac": {"steps": 1600, "agent.learning_starts": 200, "agent.gradient_steps": 8, "agent.batch_size": 64},
}


@pytest.mark.parametrize("agent", AGENTS)
def test_a_task_in_odd_units_is_learned_and_the_saved_agent_plays_it(agent, train):
    config = {**AGENTS[agent], "env.num_envs": 8, "agent.gamma": 0.3, "fragment_length": 2, "eval.episodes": 20}
    result = train(Thermostat, {**config, "reward.updates_per_label": 0.3}, agent=agent, steps=None, labels=150)
    assert result.summary["true_return"] > -3
    low, high = prefrl.load_agent(result.run_dir).predict(np.float32([[999.93], [1000.07]]), deterministic=True)[0]
    assert 200 <= low < 240 and 260 < high <= 300
