import gymnasium as gym
import numpy as np
import pytest
from ale_py.vector_env import AtariVectorEnv
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv

import prefrl
from prefrl import LearnedReward, Trajectory, UsageError
from prefrl.envs.frames import score_mask
from tests import toys

pytestmark = pytest.mark.slow

MODES = (gym.vector.AutoresetMode.NEXT_STEP, gym.vector.AutoresetMode.SAME_STEP)


def play(env, steps):
    observations, actions, rewards = [env.reset(seed=0)[0]], [], []
    for _ in range(steps):
        actions.append(env.action_space.sample())
        observation, reward, _, _, info = env.step(actions[-1])
        observations.append(observation)
        rewards.append(reward)
    return np.array(observations), np.array(actions), rewards, info


@pytest.mark.parametrize("reward", ["mlp", "transformer"])
def test_the_wrapper_gives_what_the_model_scores(reward, train):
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


@pytest.mark.parametrize("reward", ["mlp", "transformer"])
def test_vector_environments_get_the_rewards_of_single_ones_across_resets(reward, train):
    def make():
        return gym.make("Pendulum-v1", max_episode_steps=3)

    model, actions = (
        train("pendulum", {"reward.members": 1}, reward=reward, labels=4).reward,
        np.ones((2, 1), np.float32),
    )
    kinds = [lambda makers, mode=mode: gym.vector.SyncVectorEnv(makers, autoreset_mode=mode) for mode in MODES]
    for kind in [*kinds, DummyVecEnv]:
        results = []
        for env in (LearnedReward(kind([make] * 2), model), kind([lambda: LearnedReward(make(), model)] * 2)):
            env.reset(seed=0) if kind is not DummyVecEnv else (env.seed(0), env.reset())
            results.append([env.step(actions)[1] for _ in range(8)])
        np.testing.assert_allclose(*results, atol=1e-5)


def test_an_atari_model_takes_the_frames_of_its_own_environment_and_refuses_others(train):
    run_dir = train("pong", {"eval.episodes": 0}, labels=4).run_dir
    model = prefrl.load_reward(run_dir)
    with LearnedReward(prefrl.make_env(run_dir), model) as env:
        observations, actions, rewards, _ = play(env, 5)
    np.testing.assert_allclose(rewards, model(observations[:-1], actions, observations[1:]), atol=1e-5)
    game = AtariVectorEnv("pong", 1, img_height=42, img_width=42)
    game.reset(seed=0)
    raw = [game.step(np.zeros(1, int))[0] for _ in range(20)][-1]  # A game's first frames have other colours.
    masked = raw * ~score_mask("pong", 42, 42)
    for frames, cause in ((raw, "not masked"), (masked, "not been subtracted"), (observations[:1] / 255, "scaled")):
        with pytest.raises(UsageError, match=cause):
            model(frames, actions[:1], frames)
    with pytest.raises(UsageError, match=r"prefrl\.make_env"):
        LearnedReward(toys.Noise(model.signature.observation_space, model.signature.action_space), model)
