"""Changes the style of an agent that works: python -m experiments.styling [--jobs N].

Stock PPO learns HalfCheetah behind VecNormalize. A teacher who sees only the tilt of the torso then gives 100 labels,
of which a tenth is wrong. Runs stay under runs/experiments, so a second call resumes them.
"""

import argparse
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import prefrl
from experiments.learning import folder_of, run_all
from experiments.record import write

TASK, ZIP = "HalfCheetah-v5", Path("runs/experiments/stock/cheetah.zip")
SEEDS, EPISODES = range(3), 8
COMMON = f"env=gym env.id={TASK} labels=100 teacher._target_=experiments.styling.level eval.episodes={EPISODES}"
SETTINGS = {
    **{f"task_weight={x}": f"{COMMON} agent.init={ZIP} reward.task_weight={x}" for x in (0.3, 0.4)},
    "without it": f"{COMMON} agent.init={ZIP}",
    "from nothing": f"{COMMON} agent=ppo reward.task_weight=0.4",
}


def tilt(observations: np.ndarray) -> float:
    """Returns the style's cost, which is the torso's mean angle from the level, in radians."""
    return float(np.abs(observations[:, 1]).mean())


def level(first: prefrl.Fragment, second: prefrl.Fragment) -> bool:
    errs = zlib.crc32(first.public + second.public) % 10 == 0
    return (tilt(first.observations) < tilt(second.observations)) != errs


def train_stock() -> None:
    env = VecNormalize(make_vec_env(TASK, 16, seed=0), gamma=0.98)
    own = {"log_std_init": -0.7, "activation_fn": torch.nn.ReLU}
    PPO("MlpPolicy", env, 7e-4, 128, 256, 8, 0.98, 0.92, policy_kwargs=own, seed=0).learn(400_000).save(ZIP)
    env.save(str(ZIP.with_name("vecnormalize.pkl")))


def measure(act: Callable[[np.ndarray], np.ndarray]) -> dict[str, float]:
    env = gym.make_vec(TASK, EPISODES, vectorization_mode="sync")
    seen, returns = [env.reset(seed=1_000)[0]], np.zeros(EPISODES)
    for _ in range(1_000):
        observations, rewards, *_ = env.step(act(seen[-1]))
        seen, returns = [*seen, observations], returns + rewards
    return {"return": float(returns.mean()), "tilt": tilt(np.concatenate(seen))}


def measure_run(run_dir: Path) -> dict[str, float]:
    agent = prefrl.load_agent(run_dir)
    return measure(lambda seen: agent.predict(seen, deterministic=True)[0])


def measure_stock() -> dict[str, float]:
    model, env = PPO.load(ZIP), VecNormalize.load(str(ZIP.with_name("vecnormalize.pkl")), make_vec_env(TASK))
    return measure(lambda seen: model.predict(env.normalize_obs(seen), deterministic=True)[0])


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m experiments.styling", description=__doc__)
    parser.add_argument("--jobs", type=int, default=1)
    jobs = parser.parse_args().jobs
    torch.set_num_threads(1)
    if not ZIP.exists():
        train_stock()
    run_all([(line, seed) for line in SETTINGS.values() for seed in SEEDS], jobs)
    figures: dict[str, Any] = {k: [measure_run(folder_of(x, seed)) for seed in SEEDS] for k, x in SETTINGS.items()}
    write("styling", {"seeds": list(SEEDS), "start": measure_stock(), **figures})
