"""A reward model from stored comparisons, with no environment."""

import time
from contextlib import ExitStack
from typing import Any

import numpy as np

from prefrl.build.reward import build_reward
from prefrl.data.dataset import Dataset
from prefrl.data.sources import checked, open_comparisons
from prefrl.errors import UsageError
from prefrl.hardware import choose_hardware, tuned_for
from prefrl.randomness import derive_seed
from prefrl.rewards.diagnostics import accuracy, calibration_error
from prefrl.rewards.saved import save_ensemble
from prefrl.rewards.trainer import Trainer
from prefrl.runs.directory import choose_directory, claimed, read_summary, write_summary
from prefrl.runs.provenance import commit, peak_rss, versions
from prefrl.signature import has_image
from prefrl.targets import Config


def fit(config: Config, cpus: int | None = None) -> dict[str, Any]:
    """Writes the model to a run directory, and returns the summary."""
    started = time.monotonic()
    if not config["data"]:
        raise UsageError("Name the comparisons, as in data=RUN_DIR or data=FILE.npz.")
    directory = choose_directory(config, "fit")
    if summary := read_summary(directory):
        return summary
    hardware = choose_hardware(config["device"], config["precision"])
    source = open_comparisons(str(config["data"]))
    stored = list(checked(source))
    answered = [c for c in stored if c.p_first is not None]
    if not answered:
        raise UsageError(f"{source.path} has no answered comparisons.")
    order = np.random.default_rng(derive_seed(config["seed"], "holdout")).permutation(len(answered))
    held_out, training = ([answered[i] for i in x] for x in np.split(order, [int(config["holdout"] * len(order))]))
    dataset = Dataset(len(training), max_bytes=2**62)
    dataset.extend(training)

    with tuned_for(has_image(source.signature.observation_space), config["threads"], cpus), ExitStack() as stack:
        context = max(len(c.query.first) for c in answered)
        reward = build_reward(config, source.signature, hardware, context, config["centre"])
        if not isinstance(reward, Trainer):
            raise UsageError("fit needs a reward that learns: mlp, cnn, transformer or custom.")
        stack.enter_context(claimed(directory, config))
        # In parts, so that a filter can judge the labels by what was learned so far.
        for _ in range(10):
            reward.learn(dataset, len(dataset) / 10)
        save_ensemble(reward.ensemble, directory)
        guesses = reward.ensemble.predict(held_out), np.array([c.p_first for c in held_out], float)
    summary = {
        "run_dir": str(directory),
        "labels": len(training),
        "held_out": len(held_out),
        "skipped": len(stored) - len(answered),
        "reward_accuracy": accuracy(*guesses),
        "reward_calibration_error": calibration_error(*guesses),
        "wall_s": time.monotonic() - started,
        "peak_rss_bytes": peak_rss(),
        "versions": versions(),
        "commit": commit(),
    }
    return write_summary(directory, summary)
