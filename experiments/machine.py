"""How well a run uses its machine: python -m experiments.machine STUDY. Run it on an idle one."""

import argparse
import multiprocessing
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import psutil
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

import prefrl
from experiments.record import derived, write
from prefrl.agents.building import sb3_settings
from prefrl.runs.directory import read_summary


class Slow(gym.Wrapper):
    """Takes 5 ms more for each step, asleep or computing."""

    def __init__(self, env: gym.Env, computes: bool) -> None:
        super().__init__(env)
        self._computes = computes

    def step(self, action: Any) -> Any:
        until = time.process_time() + 0.005
        while self._computes and time.process_time() < until:
            pass
        time.sleep(0 if self._computes else 0.005)
        return self.env.step(action)


def workers(folder: Path) -> dict[str, Any]:
    """The last round of PPO in 16 environments, with one epoch so that nearly all of its time is play."""

    def steps_per_second(computes: bool, count: int) -> float:
        config = {"env.workers": count, "env.num_envs": 16, "round_steps": 2_048, "eval.episodes": 0, "progress": False}
        make = partial(Slow, computes=computes)
        config |= {"env.wrappers": [make], "agent.n_steps": 64, "agent.n_epochs": 1}
        run_dir = folder / f"{computes} {count}"
        result = prefrl.train("Pendulum-v1", agent="ppo", reward="true", steps=8_192, run_dir=run_dir, config=config)
        return result.metrics[-1]["steps_per_s"]

    cases = {"sleeps": (False, 16), "computes": (True, 2)}
    rates = {name: {n: steps_per_second(computes, n) for n in (0, count)} for name, (computes, count) in cases.items()}
    return {"ratios": {name: rates[name][count] / rates[name][0] for name, (_, count) in cases.items()}, "rates": rates}


def stock(folder: Path) -> dict[str, Any]:
    """The defaults of `agent=ppo`, which are 500 labels in 200,000 steps, beside the same PPO on the true reward."""
    seconds, own = {}, sb3_settings(derived({"env.id": "Reacher-v5"}, env="gym", agent="ppo").agent)
    names = ("n_steps", "batch_size", "n_epochs", "learning_rate", "gamma", "gae_lambda")
    PPO("MlpPolicy", "Pendulum-v1")  # The first optimiser of a process imports much of torch.
    for name in ("Reacher-v5", "HalfCheetah-v5"):
        config = {"eval.episodes": 0, "progress": False, "device": "cpu"}
        summary = prefrl.train(name, agent="ppo", teacher="mistake", run_dir=folder / name, config=config).summary
        torch.set_num_threads(1)  # It is the faster for networks of this size.
        started = time.perf_counter()
        model = PPO("MlpPolicy", make_vec_env(name, 16), device="cpu", **{key: getattr(own, key) for key in names})
        model.learn(summary["steps"])
        seconds[name] = {"prefrl": summary["wall_s"], "stock": time.perf_counter() - started}
    return {"ratios": {name: x["prefrl"] / x["stock"] for name, x in seconds.items()}, "seconds": seconds}


def labelling(folder: Path) -> dict[str, Any]:
    """The default run with 500 labels, beside the same on the true reward."""
    line = "train env=gym env.id=Pusher-v5 eval.episodes=0 progress=false"
    teachings = {"labels": "labels=500 teacher=mistake", "true": "reward=true"}
    seconds = {name: _run(f"{line} {words}", folder / name)["wall_s"] for name, words in teachings.items()}
    return {"ratio": seconds["labels"] / seconds["true"], "seconds": seconds}


def memory(folder: Path) -> dict[str, Any]:
    """Labels of 50 steps on 376 random inputs, which do not compress. The networks take a tenth of their updates."""
    rng, figures = np.random.default_rng(0), {}
    seen, actions = rng.normal(size=(20_000, 376)).astype("f4"), rng.uniform(-1, 1, (20_000, 17)).astype("f4")
    np.savez(folder / "steps.npz", observations=seen, actions=actions, timeouts=np.arange(20_000) % 200 == 199)
    for labels in (500, 5_000):
        starts = 200 * rng.integers(100, size=(labels, 2)) + rng.integers(150, size=(labels, 2))
        wins = np.subtract(*np.array([[seen[x : x + 50, 0].sum() for x in own] for own in starts.T])) > 0
        np.savetxt(folder / "labels.csv", np.c_[starts, wins], "%d", ",", header="first,second,p_first", comments="")
        line = f"fit data={folder}/labels.csv episodes={folder}/steps.npz fragment_length=50 holdout=0 device=cpu"
        summary = _run(f"{line} reward.updates_per_label=0.2", folder / str(labels))
        figures[labels] = {key: summary[key] for key in ("wall_s", "peak_rss_bytes")}
    return {"time_ratio": figures[5_000]["wall_s"] / figures[500]["wall_s"], "by_labels": figures}


def shared(folder: Path) -> dict[str, Any]:
    """The default `threads` beside one thread, while as many busy processes run as there are CPUs."""
    rng = np.random.default_rng(0)
    steps = {"observations": rng.normal(size=(20_000, 17)), "actions": rng.uniform(-1, 1, (20_000, 6))}
    np.savez(folder / "steps.npz", **steps, rewards=rng.normal(size=20_000), timeouts=np.arange(20_000) % 200 == 199)  # type: ignore[arg-type]
    work = {
        "pong": "train env=pong steps=20480 labels=60 eval.episodes=0",
        "offline": f"offline episodes={folder}/steps.npz steps=500 labels=50",
    }
    busy = [multiprocessing.Process(target=_spin, daemon=True) for _ in psutil.Process().cpu_affinity()]
    for process in busy:
        process.start()
    seconds = {
        name: {
            threads: _run(f"{line} threads={threads} progress=false", folder / name / threads)["wall_s"]
            for threads in ("null", "1")
        }
        for name, line in work.items()
    }
    return {"ratios": {name: own["null"] / own["1"] for name, own in seconds.items()}, "seconds": seconds}


def _spin() -> None:
    while True:
        pass


def _run(line: str, run_dir: Path) -> dict[str, Any]:
    subprocess.run([sys.executable, "-m", "prefrl", *line.split(), f"run_dir={run_dir}"], check=True)
    return read_summary(run_dir) or {}


if __name__ == "__main__":
    studies: dict[str, Callable[[Path], dict[str, Any]]] = {
        x.__name__: x for x in (workers, stock, labelling, memory, shared)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    study = parser.parse_args().study
    with tempfile.TemporaryDirectory() as scratch:
        write(f"machine_{study}", studies[study](Path(scratch)))
