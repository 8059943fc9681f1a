"""What an off-policy algorithm of stable-baselines3 or SBX earns after so many seconds on one core."""

import importlib
import json
import sys
import time
from importlib.metadata import version

import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy


class Deadline(BaseCallback):
    """Counts the process's CPU time from the first update on, which leaves out imports and most compiling."""

    def __init__(self, seconds: float) -> None:
        super().__init__()
        self.seconds, self.started = seconds, time.process_time()

    def _on_step(self) -> bool:
        if self.num_timesteps < 2_000:
            self.started = time.process_time()
        return time.process_time() - self.started < self.seconds


if __name__ == "__main__":
    work = json.loads(sys.argv[1])
    torch.set_num_threads(1)
    package, name = work["algorithm"].split(".")
    model = getattr(importlib.import_module(package), name)(
        "MlpPolicy", make_vec_env(work["task"], 16, work["seed"]), seed=work["seed"], **work["settings"]
    )
    model.learn(10**9, Deadline(work["seconds"]))
    earned, _ = evaluate_policy(model, make_vec_env(work["task"], 10, 1_000), work["episodes"])
    release = version("sbx-rl" if package == "sbx" else package)
    print(json.dumps({"true_return": float(earned), "steps": model.num_timesteps, "version": release}))
