"""Whatever stable-baselines3 loads is a start, and acts as it did there."""

import base64
import json
import pickle
import re
import sys
import types
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib import ARS, QRDQN, TQC, RecurrentPPO
from stable_baselines3 import DDPG, DQN, PPO, SAC, TD3, HerReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

import prefrl
from prefrl.agents.saved import load_policy
from prefrl.agents.sb3.zips import read_zip
from prefrl.compute.hardware import CPU
from prefrl.errors import UsageError
from tests import toys

ZIP = Path("agent.zip")


def small():
    """Some algorithms write into their `policy_kwargs`, so each gets new ones."""
    return {"policy_kwargs": {"net_arch": [8]}, "seed": 0}


def policy_from(task, statistics=None):
    start = read_zip(ZIP, task, statistics, None)
    policy = start.new_policy()
    policy.load_state_dict(start.weights)
    return policy


def task_of(name):
    return toys.task({"env.id": name})


def observations(space):
    space.seed(0)
    return np.array([space.sample() for _ in range(32)]).clip(-2, 2)


def assert_same_actions(policy, model, raw, seen=None):
    expected = model.predict(raw if seen is None else seen, deterministic=True)[0]
    np.testing.assert_allclose(policy.predict(raw, deterministic=True)[0], expected, atol=1e-5)


def rewrite(entries):
    with zipfile.ZipFile(ZIP) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(ZIP, "w") as archive:
        for name, content in (files | {"data": json.dumps(json.loads(files["data"]) | entries)}).items():
            archive.writestr(name, content)


def pickled(value):
    return {":type:": str(type(value)), ":serialized:": base64.b64encode(pickle.dumps(value)).decode()}


def test_a_zip_of_the_old_gym_starts_without_that_package(monkeypatch):
    (model := PPO("MlpPolicy", "CartPole-v1", **small())).save(ZIP)
    box = model.observation_space
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "gym", old := types.ModuleType("gym"))
        old.Box, old.Discrete, old.Rate = (type(x, (), {"__module__": "gym"}) for x in ("Box", "Discrete", "Rate"))
        seen, actions = old.Box(), old.Discrete()
        vars(seen).update(low=box.low, high=box.high, dtype=box.dtype, _np_random=np.random.RandomState(0))
        vars(actions).update(n=2)
        rewrite(
            {"observation_space": pickled(seen), "action_space": pickled(actions), "clip_range": pickled(old.Rate())}
        )
    before = np.random.get_state()[1].copy()
    assert_same_actions(policy_from(task_of("CartPole-v1")), model, observations(box))
    assert (np.random.get_state()[1] == before).all()


@pytest.mark.parametrize(
    ("name", "policy"), [("Pendulum-v1", "MlpPolicy"), ("Pendulum-v1", "LinearPolicy"), ("CartPole-v1", "MlpPolicy")]
)
@pytest.mark.filterwarnings("ignore")
def test_a_policy_of_ars_becomes_one_of_ppo(name, policy):
    (model := ARS(policy, name, zero_policy=False, seed=0)).save(ZIP)
    task = task_of(name)
    assert read_zip(ZIP, task, None, None).option == "ppo"
    assert_same_actions(policy_from(task), model, observations(model.observation_space))


def test_a_zip_whose_replay_buffer_needs_an_environment_starts():
    def make():
        return BitFlippingEnv(4)

    DQN("MultiInputPolicy", make(), buffer_size=16, replay_buffer_class=HerReplayBuffer, **small()).save(ZIP)
    assert read_zip(ZIP, toys.task({"env.factory": make}), None, None).option == "qlambda"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "name"),
    [(DDPG, "Pendulum-v1"), (TQC, "Pendulum-v1"), (QRDQN, "CartPole-v1"), (RecurrentPPO, "CartPole-v1")],
)
def test_other_algorithms_train_with_nothing_but_the_zip(algorithm, name):
    recurrent = algorithm is RecurrentPPO
    sizes = {"net_arch": [8]} | ({"lstm_hidden_size": 4} if recurrent else {})
    first = algorithm("MlpLstmPolicy" if recurrent else "MlpPolicy", name, policy_kwargs=sizes, gamma=0.75, seed=0)
    first.save(ZIP)
    config = {"agent.init": "agent", "env.num_envs": 2, "eval.episodes": 0, "progress": False, "round_steps": 32}
    config |= {"warmup_steps": 32, "fragment_length": 4, "reward.members": 1, "agent.batch_size": 16}
    config |= {"agent.n_steps": 16, "agent.n_epochs": 1} if recurrent else {}
    agent = prefrl.load_agent(prefrl.train(name, steps=128, labels=2, config=config).run_dir)
    assert isinstance(first, type(agent)) and agent.gamma == 0.75
    assert not toys.same_weights(agent.policy, first.policy)


@pytest.mark.parametrize("steps", [150, 200])  # In an episode, and as one ends.
@pytest.mark.parametrize(("algorithm", "name"), [(SAC, "Pendulum-v1"), (TD3, "Pendulum-v1"), (DQN, "MountainCar-v0")])
def test_an_off_policy_zip_shows_whether_it_needs_statistics_whatever_their_name(algorithm, name, steps):
    def trained(env):
        (model := algorithm("MlpPolicy", env, buffer_size=8, learning_starts=steps, train_freq=1, **small())).learn(
            steps
        )
        model.save(ZIP)
        return model

    task, env = task_of(name), VecNormalize(make_vec_env(name, seed=0))
    model, raw = trained(env), observations(env.observation_space)
    with pytest.raises(UsageError, match="trained with VecNormalize"):
        policy_from(task)
    env.save("numbers.pkl")
    assert_same_actions(policy_from(task), model, raw, env.normalize_obs(raw))
    env.save("vecnormalize.pkl")
    plain = trained(make_vec_env(name, seed=1))
    assert_same_actions(policy_from(task), plain, raw)


@pytest.mark.slow
def test_the_remedy_for_a_frame_stack_works_also_behind_statistics(cli):
    env = VecFrameStack(normalising := VecNormalize(make_vec_env("Pendulum-v1", seed=0)), 3)
    (model := PPO("MlpPolicy", env, n_steps=64, n_epochs=1, **small())).learn(64).save(ZIP)
    normalising.save("moments.pkl")
    line = "train env=gym env.id=Pendulum-v1 agent.init=agent.zip steps=2 labels=2 run_dir=run eval.episodes=0"
    status, _, errors = cli(f"{line} agent.memory=3")
    assert status == 2 and "stack of 3 frames" in errors
    remedy = re.search("'(env.wrappers=.*)'", errors)[1]
    assert cli(f"{line} {remedy} env.num_envs=2 progress=false")[0] == 0

    agent, ours, normalising.training = prefrl.load_agent("run"), prefrl.make_env("run"), False
    env.seed(5)
    theirs, seen = env.reset(), ours.reset(seed=5)[0]
    for _ in range(4):  # The first stacks are padded.
        assert_same_actions(agent, model, seen[None], theirs)
        theirs, seen = env.step(np.ones((1, 1), np.float32))[0], ours.step(np.ones(1, np.float32))[0]


class Swish(torch.nn.SiLU):
    pass


def test_a_class_without_an_import_path_is_refused_with_a_remedy_that_works():
    class Local(torch.nn.SiLU):
        pass

    PPO("MlpPolicy", "CartPole-v1", policy_kwargs={"activation_fn": Local}).save(ZIP)
    with pytest.raises(UsageError, match=r"uses Local.*set model.policy_kwargs\['activation_fn'\]"):
        policy_from(task := task_of("CartPole-v1"))
    (model := PPO.load(ZIP)).policy_kwargs["activation_fn"] = Swish
    model.save(ZIP)
    assert_same_actions(policy_from(task), model, observations(model.observation_space))


def test_a_zip_whose_layout_cannot_be_read_is_not_given_the_default_one(monkeypatch):
    PPO("MlpPolicy", "CartPole-v1", policy_kwargs={"activation_fn": Swish}).save(ZIP)
    monkeypatch.delattr(sys.modules[__name__], "Swish")
    with pytest.raises(UsageError, match="policy_kwargs"):
        policy_from(task_of("CartPole-v1"))


@pytest.mark.slow
def test_an_atari_policy_gets_the_frames_that_it_knows():
    def pong(**settings):
        return toys.task({f"env.{key}": value for key, value in settings.items()}, env="pong")

    def save(task):
        model = PPO("CnnPolicy", DummyVecEnv([task.make_one]), n_steps=8, batch_size=8, n_epochs=1)
        model.learn(8).save(ZIP)

    save(whole := pong(size=48, subtract_background=False, mask_score=False))
    for task in (pong(), prepared := pong(size=48), pong(size=48, subtract_background=False)):
        with pytest.raises(UsageError, match=r"size=48 env.stack=4 env.subtract_background=false env.mask_score=false"):
            policy_from(task)
    assert policy_from(whole).observation_space == spaces.Box(0, 255, (4, 48, 48), np.uint8)
    save(prepared)
    policy_from(prepared)
    with pytest.raises(UsageError, match="frames of prefrl"):
        policy_from(whole)


@pytest.mark.slow
def test_a_loaded_agent_has_the_noise_that_it_was_trained_to(train):
    config = {"agent.use_sde": True, "agent.n_steps": 16, "agent.batch_size": 16, "eval.deterministic": False}
    result = train(lambda: gym.make("Pendulum-v1", max_episode_steps=8), config, agent="ppo", steps=32, labels=2)
    policy, signature = load_policy(result.run_dir, CPU)
    policy.model.policy.log_std.data.fill_(-9)
    policy.save(signature, result.run_dir)
    agent, seen = prefrl.load_agent(result.run_dir), observations(signature.observation_space)
    gaps = np.abs(agent.predict(seen)[0] - agent.predict(seen, deterministic=True)[0])
    assert 0 < gaps.max() < 0.01


class OnlyLeft(gym.Wrapper):
    def action_masks(self):
        return np.array([True, False])

    def step(self, action):
        assert action == 0
        return self.env.step(action)


@pytest.mark.slow
def test_a_start_of_ppo_obeys_the_masks_of_its_task():
    (first := PPO("MlpPolicy", "CartPole-v1", **small())).save(ZIP)
    config = {"agent.init": "agent.zip", "env.num_envs": 2, "eval.episodes": 1, "progress": False, "threads": 1}
    config |= {"agent.n_steps": 16, "agent.batch_size": 16, "agent.learning_rate": 1e-12, "fragment_length": 4}
    agent = prefrl.train(lambda: OnlyLeft(gym.make("CartPole-v1")), steps=64, labels=2, config=config).agent
    assert_same_actions(agent, first, observations(first.observation_space))
