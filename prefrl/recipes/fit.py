"""The recipe of `prefrl fit`: a reward model learns from stored comparisons, with no environment."""

import logging
import time
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from prefrl.compute.hardware import choose_hardware, tuned_for
from prefrl.compute.randomness import derive_seed
from prefrl.config.compose import compose
from prefrl.config.keys import leaves
from prefrl.config.sections import FitSettings, validated
from prefrl.core import Comparison, RewardModel
from prefrl.data.archive import ARCHIVE_FILE, Archive
from prefrl.data.dataset import Dataset
from prefrl.data.episodes import open_episodes
from prefrl.data.pointers import LabelTable
from prefrl.data.sources import Source, checked, is_table
from prefrl.errors import UsageError
from prefrl.formats.signature import has_image, is_text
from prefrl.recipes.agent import build_task
from prefrl.recipes.holdout import at_random, by_episode
from prefrl.recipes.inheritance import without_inherited
from prefrl.recipes.reward import build_reward
from prefrl.recipes.unused import warn_of_unused_in_fit
from prefrl.rewards.context import RewardContext
from prefrl.rewards.diagnostics import accuracy, calibration_error
from prefrl.rewards.roles import BatchLearner, Measured, Saveable
from prefrl.runs.directory import CONFIG_FILE, claimed, read_settings, write_config, write_summary
from prefrl.runs.failing import diagnosis
from prefrl.runs.planning import Plan
from prefrl.runs.provenance import commit, forget_peak, peak_rss, versions
from prefrl.text.pairs import TextPairs
from prefrl.text.sources import open_labels, token_limit

logger = logging.getLogger(__name__)


def fit(plan: Plan[FitSettings], cpus: int | None = None) -> dict[str, Any]:
    """Writes the model to the plan's directory, and returns the summary."""
    started = time.monotonic()
    forget_peak()
    if not (data := plan.settings.data):
        raise UsageError("Name the comparisons, as in data=RUN_DIR, data=FILE.npz or data=FILE.jsonl.")
    plan, model = _with_language_model(without_inherited(plan))
    settings = plan.settings
    hardware = choose_hardware(settings.device, settings.precision)
    with ExitStack() as stack:
        source = _open(settings, data, model, stack)
        stored = list(checked(source))
    answered = [c for c in stored if c.p_first is not None]
    if not answered:
        raise UsageError(f"{source.path} has no answered comparisons.")
    rng = np.random.default_rng(derive_seed(settings.seed, "holdout"))
    if isinstance(source, LabelTable):
        # A split by episode sets half of the labels aside, so the model that is kept is fitted anew to all of them.
        split = by_episode(answered, source.touched, settings.holdout, rng)
        training = [answered[place] for place in rng.permutation(len(answered))]
    else:
        split = at_random(answered, settings.holdout, rng)
        training = split.training
    held_out = split.held_out

    text = is_text(source.signature)
    longest = max(len(side) for c in answered for side in (c.query.first, c.query.second))
    context = RewardContext(
        signature=source.signature,
        hardware=hardware,
        seed=derive_seed(settings.seed, "reward"),
        context=token_limit(model, settings) if text and model else longest,
        centre=settings.centre,
        method=settings.method,
    )
    with tuned_for(text or has_image(source.signature.observation_space), settings.threads, cpus):
        reward = build_reward(settings.reward, context)
        if reward.version or not isinstance(reward, Saveable):
            raise UsageError(
                "fit needs a reward that learns and can be saved, such as mlp, cnn, transformer or custom."
            )
        warn_of_unused_in_fit(plan, source.signature, reward, is_table(source.path))
        if isinstance(source, TextPairs):
            print(source.example(reward.scorer()), flush=True)
        with claimed(plan.directory):
            write_config(plan.directory, settings, plan.origin)
            measured = _fitted(build_reward(settings.reward, context), split.training) if split.episodes else reward
            _fitted(reward, training)
            reward.save(plan.directory)
            if isinstance(source, LabelTable):  # The other commands then need neither the table nor the episodes.
                Archive.create(plan.directory / ARCHIVE_FILE, source.signature).record(stored, "labels_from")
            parts = (held_out[first : first + 64] for first in range(0, len(held_out), 64))
            predicted = np.concatenate(
                [[], *(measured.prefer([c.query.open() for c in x]).mean(axis=0) for x in parts)]
            )
            guesses = predicted, np.array([c.p_first for c in held_out], float)
            summary = {
                "run_dir": str(plan.directory),
                "labels": len(training),
                "held_out": len(held_out),
                **({"held_out_episodes": split.episodes} if split.episodes else {}),
                "skipped": len(stored) - len(answered),
                **getattr(source, "counts", {}),
                "reward_accuracy": accuracy(*guesses),
                "reward_calibration_error": calibration_error(*guesses),
                **(reward.figures() if isinstance(reward, Measured) else {}),
                "wall_s": time.monotonic() - started,
                "peak_rss_bytes": peak_rss(),
                "versions": versions(),
                "commit": commit(),
            }
            decided = sum(c.p_first != 0.5 for c in held_out)
            if warning := diagnosis(accuracy(*guesses), decided, summary.get("teacher_error_estimate")):
                logger.warning("%s", warning)
            return write_summary(plan.directory, summary)


def _open(settings: FitSettings, data: str, model: str | None, stack: ExitStack) -> Source:
    path = Path(data).expanduser()
    if "reply_tokens" in settings.env.as_dict():
        raise UsageError("fit takes no text task as env=. Name its language model with reward.network.model=NAME.")
    signature = build_task(settings, cpus=1).signature if settings.env.target_ else None
    if not (settings.episodes and is_table(path)):
        source = open_labels(data, model, settings)
        if signature:
            signature.require(source.signature, source.path)
        return source
    episodes = stack.enter_context(closing(open_episodes(settings.episodes, signature)))
    print(episodes.describe(), flush=True)
    return LabelTable(path, episodes, settings)


def _fitted(reward: RewardModel, comparisons: list[Comparison]) -> RewardModel:
    dataset = Dataset(len(comparisons), max_bytes=2**62)
    dataset.extend(comparisons)
    (reward.fit_all if isinstance(reward, BatchLearner) else reward.fit)(dataset)
    return reward


def _with_language_model(plan: Plan[FitSettings]) -> tuple[Plan[FitSettings], str | None]:
    """Where the network needs a model and none is named, takes that of the data's run, or the text tasks' own."""
    values, data = plan.settings.as_dict(), Path(str(plan.settings.data)).expanduser()
    network = values["reward"].get("network", {})
    if network.get("model", "") is not None:
        return plan, network.get("model")
    theirs = leaves(read_settings(data).as_dict()) if (data / CONFIG_FILE).is_file() else {}
    network["model"] = theirs.get("env.model") or compose({"env": "prompts"}).values["env"]["model"]
    return replace(plan, settings=validated(FitSettings, values)), network["model"]
