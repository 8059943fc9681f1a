import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import prefrl
from prefrl import LearnedReward, Trajectory, UsageError
from tests import toys


def play(env, steps):
    observations, actions, rewards = [env.reset(seed=0)[0]], [], []
    for _ in range(steps):
        actions.append(env.action_space.sample())
        observation, reward, _, _, info = env.step(actions[-1])
        observations.append(observation)
        rewards.append(reward)
    return np.array(observations), np.array(actions), rewards, info


@pytest.mark.parametrize("reward", ["mlp", "transformer"])
def test_the_wrapper_pays_what_the_model_scores(reward, train):
    result = train("pendulum", reward=reward)
    env = LearnedReward(gym.make("Pendulum-v1"), result.run_dir)
    play(env, 3)
    observations, actions, rewards, info = play(env, 10)
    expected = result.reward.score([Trajectory({"obs": observations}, actions)]).mean(axis=0)
    np.testing.assert_allclose(rewards, expected, atol=1e-5)
    assert info["env_reward"] < 0


def test_it_takes_images_and_actions_as_the_environment_has_them(train):
    def make():
        return toys.Noise(spaces.Box(0, 255, (9, 12, 3), np.uint8), spaces.Discrete(2, start=5))

    model = prefrl.load_reward(train(make).run_dir)
    observations, actions, rewards, _ = play(LearnedReward(make(), model), 4)
    np.testing.assert_allclose(rewards, model(observations[:-1], actions - 5, observations[1:]), atol=1e-5)
    with pytest.raises(UsageError, match="made for another environment"):
        LearnedReward(toys.Match(), model)
