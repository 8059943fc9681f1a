"""SAC on a learned reward, beside stock stable-baselines3 on the true one: python -m experiments.sac_speed.

Both play walker-walk with the preset's sizes, repeats of an action and number of updates. Each run has a
new process. In each turn, both sides are timed on one thread and on all, and keep their better time. Ours includes the
teacher, the reward's fits and the relabelling.
"""

import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any

import gymnasium as gym
from stable_baselines3 import SAC
from stable_baselines3.common.vec_env import DummyVecEnv

from experiments.bench.play import TASKS
from experiments.record import derived, train, write
from prefrl.compute.hardware import available_cpus, torch_threads
from prefrl.targets import locate

STEPS, TURNS = 12_000, 2
_SHARED = (
    *("batch_size", "train_freq", "gradient_steps", "n_steps", "buffer_size"),
    *("learning_rate", "gamma", "tau", "ent_coef"),
)


def stock_seconds(agent: dict[str, Any], task: dict[str, Any], warmup_steps: int, threads: int) -> float:
    def make() -> gym.Env:
        flat: gym.Env = gym.wrappers.FlattenObservation(TASKS["walker-walk"].make())
        return gym.wrappers.RepeatAction(flat, task["action_repeat"])

    started = time.perf_counter()
    with torch_threads(threads):
        env = DummyVecEnv([make] * task["num_envs"])
        ours = agent["policy_kwargs"]
        policy = {"net_arch": ours["net_arch"], "activation_fn": locate(ours["activation_fn"])}
        same = {key: agent[key] for key in _SHARED}
        SAC("MlpPolicy", env, learning_starts=warmup_steps, policy_kwargs=policy, device="cpu", **same).learn(STEPS)
    return time.perf_counter() - started


def main() -> None:
    settings = derived({"env.task": "walker-walk"}, env="dmc")
    warmup_steps, labels = 2_000, 100 * STEPS // settings.steps  # The rate of 100 labels in a whole run.
    work = f"env=dmc env.task=walker-walk steps={STEPS} warmup_steps={warmup_steps} labels={labels} eval.episodes=0"
    agent, task = settings.agent.as_dict(), settings.env.as_dict()

    def turn() -> dict[str, Any]:
        ours, stock = {}, {}
        for threads in {1, available_cpus()}:
            with tempfile.TemporaryDirectory() as scratch:
                summary, _ = train([*work.split(), "device=cpu", f"threads={threads}"], Path(scratch, "run"))
            ours[threads] = summary["wall_s"]
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                stock[threads] = process.submit(stock_seconds, agent, task, warmup_steps, threads).result()
        return {"ratio": min(stock.values()) / min(ours.values()), "prefrl_s": ours, "stock_s": stock}

    turns = [turn() for _ in range(TURNS)]
    write("sac_speed", {"ratio": median(x["ratio"] for x in turns), "work": work, "turns": turns})


if __name__ == "__main__":
    main()
