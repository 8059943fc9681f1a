"""What an off-policy algorithm of stable-baselines3 or SBX earns in so many steps, and how fast it plays them."""

import importlib
import json
import sys
import time
from importlib.metadata import version

import torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

OPENING = 2_048
"""These steps include the compiling, and are not timed."""

if __name__ == "__main__":
    work = json.loads(sys.argv[1])
    torch.set_num_threads(1)
    package, name = work["algorithm"].split(".")
    model = getattr(importlib.import_module(package), name)(
        "MlpPolicy", make_vec_env(work["task"], 16, work["seed"]), seed=work["seed"], **work["settings"]
    )
    model.learn(OPENING)
    started = time.perf_counter()
    model.learn(work["steps"] - OPENING, reset_num_timesteps=False)
    result = {"steps": model.num_timesteps, "pace": (model.num_timesteps - OPENING) / (time.perf_counter() - started)}
    if work["episodes"]:
        earned, _ = evaluate_policy(model, make_vec_env(work["task"], 10, 1_000), work["episodes"])
        result["true_return"] = float(earned)
    print(json.dumps(result | {"version": version("sbx-rl" if package == "sbx" else package)}))
