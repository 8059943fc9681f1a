import os
import pickle
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import prefrl
from prefrl.agents.sb3.statistics import read_statistics, statistics_beside
from prefrl.errors import UsageError
from prefrl.play.objective import Weighing
from tests import toys

pytestmark = pytest.mark.slow

QUICK = {"env.num_envs": 2, "eval.episodes": 0, "progress": False, "reward.updates_per_label": 0.2}


def stock(algorithm, name, path="zoo/agent.zip", normalised=True):
    """Saves an agent as RL Zoo does, and returns its likeliest actions on some observations, and those."""
    env = DummyVecEnv([lambda: gym.make(name)])
    env = VecNormalize(env) if normalised else env
    own = {"n_steps": 64} if algorithm in (PPO, A2C) else {"buffer_size": 100, "learning_starts": 60}
    model = algorithm("MlpPolicy", env, policy_kwargs={"net_arch": [16]}, seed=0, **own).learn(64)
    Path(path).with_suffix("").mkdir(parents=True)
    model.save(path)
    if normalised:
        env.save(Path(path).with_suffix("") / "vecnormalize.pkl")
    seen = np.random.default_rng(0).normal(size=(64, *env.observation_space.shape)).astype(np.float32)
    return model.predict(env.normalize_obs(seen) if normalised else seen, deterministic=True)[0], seen


def start(env, init="zoo/agent.zip", config=None, steps=256, **own):
    own = {"labels": 8, "run_dir": "run", **own}
    return prefrl.train(env, steps=steps, config={**QUICK, "agent.init": init, **(config or {})}, **own)


@pytest.mark.parametrize(
    ("algorithm", "name", "ours"),
    [
        (PPO, "Pendulum-v1", "PPO"),
        (A2C, "CartPole-v1", "PPO"),
        (SAC, "Pendulum-v1", "FastSAC"),
        (DQN, "CartPole-v1", "QLambda"),
    ],
)
def test_a_zip_acts_as_it_did_until_its_values_are_relearned_and_resumes_without_the_zip(algorithm, name, ours):
    actions, seen = stock(algorithm, name)
    gaps = []

    def look(run):
        gaps.append(np.abs(run.agent.predict(seen, deterministic=True)[0] - actions).max())

    config = {"round_steps": 256, "warmup_steps": 256, "agent.gamma": 0.9}
    result = start(name, config=config, steps=2_560 if algorithm is PPO else 1_024, callbacks=[look])
    assert type(result.agent).__name__ == ours and gaps[0] < 1e-5
    if algorithm is PPO:
        assert gaps[1] < 1e-5 < gaps[-1]
    shutil.rmtree("zoo")
    assert start(name, config=config, steps=result.summary["steps"] + 256).summary["steps"] > result.summary["steps"]


def test_a_run_is_a_start_too_and_the_anchor_holds_its_agent_near(train):
    first = train("pendulum", agent="ppo")
    seen = np.random.default_rng(0).normal(size=(64, 3)).astype(np.float32)

    def moved(anchor):
        config = {
            "agent.anchor": anchor,
            "agent.learning_rate": 3e-3,
            "agent.n_epochs": 4,
            "fragment_length": 4,
            "agent.gamma": 0.5,
        }
        own = start("pendulum", first.run_dir, config, 6_144, labels=30, teacher=pushes, run_dir=f"anchor{anchor}")
        return np.abs(np.subtract(*(x.agent.predict(seen, deterministic=True)[0] for x in (own, first)))).mean()

    assert 3 * moved(10) < moved(0)


def test_the_baseline_starts_from_an_agent_with_replay_too():
    stock(SAC, "Pendulum-v1")
    config = {"agent.init": "zoo/agent.zip", "env.num_envs": 2, "eval.episodes": 0}
    rounds = prefrl.train("pendulum", reward="true", steps=512, config=config).metrics
    assert [line["reward_correlation"] for line in rounds] == pytest.approx([1] * len(rounds))


def pushes(first, second):
    return first.actions.sum() > second.actions.sum()


@pytest.mark.parametrize(
    ("algorithm", "env", "config", "message"),
    [
        (PPO, "CartPole-v1", {}, r"observation space of zoo/agent.zip is Box\(\[-1"),
        (PPO, "Pendulum-v1", {"agent": "sac"}, "Add agent=ppo"),
        (TD3, "Pendulum-v1", {"agent": "sac"}, "Add agent=custom agent._target_=stable_baselines3.TD3"),
        (PPO, "Pendulum-v1", {"agent.init": "zoo/agent/vecnormalize.pkl"}, "as a zip of stable-baselines3"),
        (PPO, "Pendulum-v1", {"agent.init": "zoo/other"}, "neither a run's directory nor a file"),
        (PPO, "Pendulum-v1", {"agent.init_statistics": "zoo/agent.zip"}, "not a file that VecNormalize.save wrote"),
        (PPO, "Pendulum-v1", {"method": "pretrain"}, "rules out method.pretrain"),
    ],
)
def test_what_cannot_be_a_start_is_refused_before_anything_is_written(algorithm, env, config, message):
    stock(algorithm, "Pendulum-v1")
    with pytest.raises(UsageError, match=message):
        start(env, config=config)
    assert not Path("run").exists()


def test_statistics_are_not_dropped_nor_taken_from_another_agent():
    stock(PPO, "Pendulum-v1")
    actions, seen = stock(PPO, "Pendulum-v1", "zoo/plain.zip", normalised=False)
    plain = start("pendulum", "zoo/plain.zip", steps=2, run_dir="plain").agent
    np.testing.assert_allclose(plain.predict(seen, deterministic=True)[0], actions, atol=1e-6)
    shutil.rmtree("zoo/agent")
    with pytest.raises(UsageError, match="trained with VecNormalize"):
        start("pendulum")


def test_a_checkpoint_finds_the_statistics_of_its_own_step():
    for steps in (100, 1000):
        Path(f"rl_model_vecnormalize_{steps}_steps.pkl").touch()
    assert statistics_beside(Path("rl_model_100_steps.zip")) == Path("rl_model_vecnormalize_100_steps.pkl")
    assert statistics_beside(Path("rl_model_5_steps.zip")) is None


def test_reading_statistics_runs_nothing():
    class Touching:
        def __reduce__(self):
            return os.mkdir, ("made",)

    Path("vecnormalize.pkl").write_bytes(pickle.dumps(Touching()))
    with pytest.raises(UsageError):
        read_statistics(Path("vecnormalize.pkl"))
    assert not Path("made").exists()


def test_each_reward_enters_the_objective_at_one_deviation():
    reward, rng = toys.trainer(updates_per_label=0.1), np.random.default_rng(0)
    play = [toys.trajectory(32, seed, rewards=500 * rng.normal(size=32)) for seed in range(32)]
    (weighing := Weighing(0, task_weight=2.0)).observe(play)
    objective = weighing.objective(reward)
    parts = np.stack([reward.score(play).mean(axis=0), np.concatenate([x.privileged["true_reward"] for x in play])])
    learned, task = np.linalg.lstsq(parts.T / parts.std(axis=1), objective.score(play).mean(axis=0))[0]
    assert task / learned == pytest.approx(2, rel=0.1)


class Pair(gym.Env):
    """Its own reward wants the first of two switches on. A teacher may care about the second."""

    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        return np.zeros(1, np.float32), 1000.0 * (action % 2), False, self.steps == 8, {}


def second_switch(first, second):
    return (1 + np.sign((first.actions // 2).sum() - (second.actions // 2).sum())) / 2


@pytest.mark.parametrize("agent", ["ppo", "qlambda"])
def test_the_tasks_reward_reaches_the_agent_and_not_the_reward_model(agent, capsys):
    config = {**QUICK, "reward.task_weight": 1, "agent.gamma": 0.5, "progress": True, "schedule.initial": 1.0}
    result = prefrl.train(Pair, agent=agent, teacher=second_switch, steps=3_000, labels=60, config=config)
    seen = np.zeros((4, 1), np.float32)
    assert result.agent.predict(seen[0], deterministic=True)[0] == 3
    neither, first, second, _ = result.reward(seen, np.arange(4), seen)
    assert abs(first - neither) < (second - neither) / 3
    assert result.summary["task_weight"] == 1 and "also trained on the task's own reward" in capsys.readouterr().out


def test_a_run_with_replay_and_the_tasks_reward_resumes_as_if_unbroken(train):
    config = {"reward.task_weight": 1, "agent.learning_starts": 0, "round_steps": 64, "checkpoint.seconds": 0}

    def interrupt(metrics):
        if metrics["steps"] == 128:
            raise KeyboardInterrupt

    whole = train(Pair, config, agent="qlambda")
    with pytest.raises(KeyboardInterrupt):
        train(Pair, config, agent="qlambda", run_dir="cut", on_round=interrupt)
    assert toys.same_weights(whole.agent.policy, train(Pair, config, agent="qlambda", run_dir="cut").agent.policy)


def test_a_task_without_a_reward_has_none_to_add(train):
    with pytest.raises(UsageError, match="this task has none"):
        train(Pair, {"reward.task_weight": 1, "env.has_reward": False}, teacher=second_switch)


def test_offline_takes_the_tasks_reward_too(cli):
    actions = np.random.default_rng(0).integers(4, size=400)
    steps = {"observations": np.zeros((400, 1)), "actions": actions, "rewards": 1000.0 * (actions % 2)}
    np.savez("steps.npz", **steps, timeouts=np.arange(400) % 8 == 7)
    line = f"offline episodes=steps.npz steps=200 labels=60 teacher._target_={__name__}.second_switch run_dir=run"
    assert cli(f"{line} reward.task_weight=1 agent.gamma=0.1")[0] == 0
    chances = prefrl.load_agent("run").policy.get_distribution(torch.zeros(1, 1)).distribution.probs
    assert chances.argmax() == 3


def test_a_start_plays_at_once_unless_told_otherwise_and_says_what_it_cannot_take(caplog):
    DQN("MlpPolicy", "CartPole-v1", buffer_size=8).save("start.zip")
    config = {"agent.init": "start.zip", "agent.learning_starts": 7, "agent.policy": "MlpPolicy", "eval.episodes": 0}
    agent = prefrl.train("CartPole-v1", agent="qlambda", steps=64, labels=2, config=config | {"progress": False}).agent
    assert (agent.learning_starts, agent.exploration_initial_eps) == (7, 0.1)
    assert "agent.policy has no effect" in caplog.text
