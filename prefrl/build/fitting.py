"""A reward model from stored comparisons, with no environment."""

import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from prefrl.build.reward import build_reward
from prefrl.data.dataset import Dataset
from prefrl.data.sources import checked
from prefrl.errors import UsageError
from prefrl.hardware import choose_hardware, tuned_for
from prefrl.randomness import derive_seed
from prefrl.rewards.diagnostics import accuracy, calibration_error
from prefrl.rewards.saved import save_ensemble
from prefrl.rewards.trainer import Trainer
from prefrl.runs.directory import CONFIG_FILE, choose_directory, claimed, read_config, read_summary, write_summary
from prefrl.runs.provenance import commit, peak_rss, versions
from prefrl.settings.compose import compose
from prefrl.signature import has_image, is_text
from prefrl.targets import Config
from prefrl.text.loading import load
from prefrl.text.model import max_tokens_of
from prefrl.text.sources import open_labels


def fit(config: Config, cpus: int | None = None) -> dict[str, Any]:
    """Writes the model to a run directory, and returns the summary."""
    started = time.monotonic()
    if not config["data"]:
        raise UsageError("Name the comparisons, as in data=RUN_DIR, data=FILE.npz or data=FILE.jsonl.")
    config, model = _with_language_model(config)
    directory = choose_directory(config, "fit")
    if summary := read_summary(directory):
        return summary
    hardware = choose_hardware(config["device"], config["precision"])
    source = open_labels(str(config["data"]), model, **{k: config[k] for k in ("max_tokens", "overflow", "bad_rows")})
    text = is_text(source.signature)
    if text and str(config["reward"].get("network", {}).get("_target_")).startswith("prefrl.rewards."):
        raise UsageError(f"{source.path} holds text, which needs reward=tokens.")
    stored = list(checked(source))
    answered = [c for c in stored if c.p_first is not None]
    if not answered:
        raise UsageError(f"{source.path} has no answered comparisons.")
    order = np.random.default_rng(derive_seed(config["seed"], "holdout")).permutation(len(answered))
    held_out, training = ([answered[i] for i in x] for x in np.split(order, [int(config["holdout"] * len(order))]))
    dataset = Dataset(len(training), max_bytes=2**62)
    dataset.extend(training)

    heavy = text or has_image(source.signature.observation_space)
    with tuned_for(heavy, config["threads"], cpus), ExitStack() as stack:
        context = max(len(side) for c in answered for side in (c.query.first, c.query.second))
        context = max_tokens_of(load("AutoConfig", model)) if text and model else context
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
        **getattr(source, "counts", {}),
        "reward_accuracy": accuracy(*guesses),
        "reward_calibration_error": calibration_error(*guesses),
        "wall_s": time.monotonic() - started,
        "peak_rss_bytes": peak_rss(),
        "versions": versions(),
        "commit": commit(),
    }
    return write_summary(directory, summary)


def _with_language_model(config: Config) -> tuple[Config, str | None]:
    """Where the network needs one and none is named: that of the run with the data, or else the text tasks' own."""
    network, data = config["reward"].get("network", {}), Path(str(config["data"])).expanduser()
    if network.get("model", "") is not None:
        return config, network.get("model")
    env = read_config(data).get("env", {}) if (data / CONFIG_FILE).is_file() else {}
    model = env.get("model") or compose({"env": "prompts"})["env"]["model"]
    return {**config, "reward": {**config["reward"], "network": {**network, "model": model}}}, model
