"""Checks, profiles and times the CUDA path: python -m experiments.gpu [--device cuda] [--seconds 150].

It trains Pong for `--seconds`, and stock PPO on the true reward for a third of that, so it ends within eight minutes.
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import DummyVecEnv
from torch.profiler import ProfilerActivity, profile

import prefrl
from experiments.record import derived, write
from prefrl.agents.building import sb3_settings
from prefrl.compute.hardware import choose_hardware
from prefrl.feedback.sources import open_comparisons

SHORT = {"steps": 4_096, "labels": 16, "eval.episodes": 0, "progress": False}
CHECKED: dict[str, dict[str, Any]] = {
    "pong": {},
    "CartPole-v1": {},
    "pendulum": {"agent": "sac", "steps": 2_048},
    "recall": {"reward": "transformer"},
}
TOLERANCE = 0.02
"""The largest difference between the devices' rewards, as a share of their deviation."""


def check(device: str, folder: Path) -> dict[str, Any]:
    """Trains a little on the device. The saved models must then reward and act alike on both."""
    figures = {}
    for env, own in CHECKED.items():
        run_dir = prefrl.train(env, run_dir=folder / env, config={**SHORT, **own, "device": device}).run_dir
        steps = [side for comparison in open_comparisons(run_dir) for side in comparison.query.open()]
        here, there = (prefrl.load_reward(run_dir, device=x).score(steps) for x in ("cpu", device))
        figures[env] = {"reward_difference": float(np.abs(here - there).max() / here.std())}
        if env != "recall":  # Its agent reads several observations at once.
            agents = (prefrl.load_agent(run_dir, device=x) for x in ("cpu", device))
            here, there = (agent.predict(steps[0].observations, deterministic=True)[0] for agent in agents)
            figures[env]["same_actions"] = float(np.isclose(here, there, atol=1e-2).mean())
    return figures


def costliest(device: str, folder: Path) -> dict[str, float]:
    """Returns the seconds of the operations that take the most in a short Pong, on the host and the device together."""
    with profile(activities=[ProfilerActivity.CPU, *[ProfilerActivity.CUDA] * (device != "cpu")]) as profiler:
        prefrl.train("pong", run_dir=folder / "profiled", config={**SHORT, "device": device})
    seconds = {x.key: (x.self_cpu_time_total + x.self_device_time_total) / 1e6 for x in profiler.key_averages()}
    return dict(sorted(seconds.items(), key=lambda item: -item[1])[:15])


class _Until(BaseCallback):
    def __init__(self, seconds: float) -> None:
        super().__init__()
        self._seconds = seconds

    def _on_training_start(self) -> None:
        self.started = time.monotonic()

    def _on_step(self) -> bool:
        return time.monotonic() < self.started + self._seconds


def race(device: str, seconds: float, folder: Path) -> dict[str, Any]:
    """Stock PPO has its usual network, and our frames, number of environments, rollouts, batches and epochs."""

    def in_time(run: prefrl.RunView) -> None:
        if run.metrics["wall_s"] > seconds:
            run.stop()

    config = {"device": device, "eval.episodes": 0, "progress": False}
    last = prefrl.train("pong", run_dir=folder / "raced", callbacks=[in_time], config=config).metrics[-1]
    settings: Any = derived(env="pong")
    sizes = {key: getattr(sb3_settings(settings.agent), key) for key in ("n_steps", "batch_size", "n_epochs")}
    env = DummyVecEnv([lambda: prefrl.make_env(folder / "raced")] * settings.env.num_envs)
    stock, until = PPO("CnnPolicy", env, device=device, **sizes), _Until(seconds / 3)
    stock.learn(10**9, until)
    rates = {
        "prefrl": last["steps"] / last["wall_s"],
        "stock": stock.num_timesteps / (time.monotonic() - until.started),
    }
    reached = {key: last[key] for key in ("steps", "labels", "wall_s", "true_return")}
    return {"ratio": rates["prefrl"] / rates["stock"], "steps_per_second": rates, "reached": reached}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="cpu tries the command itself, and writes nothing")
    parser.add_argument("--seconds", type=float, default=150)
    args = parser.parse_args()
    device = choose_hardware(args.device, "auto").device
    with tempfile.TemporaryDirectory() as scratch:
        checks, operations = check(args.device, Path(scratch)), costliest(args.device, Path(scratch))
        figures = {"checks": checks, "seconds": operations, "pong": race(args.device, args.seconds, Path(scratch))}
    if device.type == "cuda":
        write("gpu", {"card": torch.cuda.get_device_name(device), **figures})
    else:
        print(figures)
    for env, own in checks.items():
        if own["reward_difference"] > TOLERANCE or own.get("same_actions", 1) < 0.9:
            raise SystemExit(f"On {env}, {args.device} and the CPU disagree: {own}")


if __name__ == "__main__":
    main()
