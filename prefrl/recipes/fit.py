"""The recipe of `prefrl fit`: a reward model learns from stored comparisons, with no environment."""

import logging
import time
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from prefrl.compute.hardware import choose_hardware
from prefrl.config.compose import option_values
from prefrl.config.fields import noting_reads, warn_of_unused
from prefrl.config.keys import within
from prefrl.config.parts import TextSettings, TokenRewardSettings, TrainerSettings
from prefrl.config.sections import FitSettings
from prefrl.core import Comparison, RewardModel
from prefrl.envs.task import build_task
from prefrl.episodes import open_episodes
from prefrl.episodes.pointers import LabelTable
from prefrl.errors import UsageError
from prefrl.feedback.archive import ARCHIVE_FILE, Archive
from prefrl.feedback.dataset import Dataset
from prefrl.feedback.holdout import Split, at_random, by_episode, with_sittings
from prefrl.feedback.kinds import known_kinds
from prefrl.feedback.orders import count_independent, implied_pairs
from prefrl.feedback.sources import Source, checked, is_table
from prefrl.formats.signature import has_image, is_text
from prefrl.recipes.job import Job, derive_for_recordings
from prefrl.recipes.method import reward_context
from prefrl.rewards.building import build_reward
from prefrl.rewards.diagnostics import accuracy, calibration_error
from prefrl.rewards.roles import FitsAtOnce, Measured, Saveable
from prefrl.runs.alarms.failing import diagnosis
from prefrl.runs.directory import CONFIG_FILE, claimed, read_run, read_settings, write_config, write_summary
from prefrl.runs.planning import Plan
from prefrl.runs.provenance import commit, forget_peak, peak_rss, versions
from prefrl.text.building import build_text_reward
from prefrl.text.sources import TextPairs, open_labels, token_limit

logger = logging.getLogger(__name__)


def fit(plan: Plan[FitSettings], cpus: int | None = None) -> dict[str, Any]:
    """Writes the model to the plan's directory, and returns the summary."""
    started = time.monotonic()
    forget_peak()
    settings, model = _with_language_model(_with_kind(plan))
    with ExitStack() as stack:
        job = Job(replace(plan, settings=settings), choose_hardware(settings.device, settings.precision), stack, cpus)
        with noting_reads() as reads:
            source = _open(job, model)
            stored = list(checked(source, known_kinds(job.kind)))
            if not (answered := with_sittings([c for c in stored if c.marks])):
                raise UsageError(f"{source.path} has no answered comparisons.")
            job.warn_of_idle_kind({c.kind for c in answered})
            derive_for_recordings(job, source.signature)
            settings = job.settings
            job.settle(heavy=is_text(source.signature) or has_image(source.signature.observation_space))
            reward = _build_reward(job, source, answered, model)
        warn_of_unused(settings, plan.given, reads)
        if isinstance(source, TextPairs):
            print(source.example(reward.scorer()), flush=True)

        stack.enter_context(claimed(plan.directory))
        write_config(plan.directory, settings, plan.origin)
        rng, measured = np.random.default_rng(job.seed("holdout")), reward
        if isinstance(source, LabelTable):
            # A split by episode sets half of the labels aside, so the model that is kept is fitted anew to all.
            split = by_episode(answered, source.touched, settings.holdout, rng)
            training = [answered[place] for place in rng.permutation(len(answered))]
            if split.episodes:
                _fit_to(measured := _build_reward(job, source, answered, model), split.training)
        else:
            training = (split := at_random(answered, settings.holdout, rng)).training
        _fit_to(reward, training)
        reward.save(plan.directory)
        if isinstance(source, LabelTable):  # The other commands then need neither the table nor the episodes.
            Archive.create(plan.directory / ARCHIVE_FILE, source.signature).record(stored, "labels_from")

        figures = reward.figures() if isinstance(reward, Measured) else {}
        measures = _measure(measured, split.held_out, figures.get("teacher_error_estimate"))
        if settings.holdout and measures["reward_accuracy"] is None:
            logger.warning("No accuracy is measured, since %s", _why_unmeasured(source, split, settings.holdout))
        summary = {
            "run_dir": str(plan.directory),
            "labels": len(training),
            "held_out": len(split.held_out),
            **({"held_out_episodes": split.episodes} if split.episodes else {}),
            "skipped": len(stored) - len(answered),
            **getattr(source, "counts", {}),
            **measures,
            **figures,
            "wall_s": time.monotonic() - started,
            "peak_rss_bytes": peak_rss(),
            "versions": versions(),
            "commit": commit(),
        }
        return write_summary(plan.directory, summary)


def _with_kind(plan: Plan[FitSettings]) -> FitSettings:
    """Unless the user names a kind of answer, takes that of the data's run, which may be one of their own."""
    data = Path(str(plan.settings.data)).expanduser()
    if any(within(key, ["feedback"]) for key in plan.origin.typed) or not (data / CONFIG_FILE).is_file():
        return plan.settings
    settings, origin = read_run(data)
    return (
        plan.settings
        if "feedback" in origin.objects
        else plan.settings.model_copy(update={"feedback": settings.feedback})
    )


def _with_language_model(settings: FitSettings) -> tuple[FitSettings, str | None]:
    """Where the network needs a model and none is named, takes that of the data's run, or the text tasks' own."""
    reward, data = settings.reward, Path(str(settings.data)).expanduser()
    if not isinstance(reward, TrainerSettings):
        return settings, None
    if not isinstance(reward.network, TokenRewardSettings):
        return settings, getattr(reward.network, "model", None)
    task = read_settings(data).env if (data / CONFIG_FILE).is_file() else None
    usual = task.model if isinstance(task, TextSettings) else option_values("env", "prompts")["env"]["model"]
    network = reward.network.model_copy(update={"model": reward.network.model or usual})
    return settings.model_copy(update={"reward": reward.model_copy(update={"network": network})}), network.model


def _open(job: Job[FitSettings], model: str | None) -> Source:
    settings = job.settings
    if not settings.data:
        raise UsageError("Name the comparisons, as in data=RUN_DIR, data=FILE.npz or data=FILE.jsonl.")
    if isinstance(settings.env, TextSettings):
        raise UsageError("fit takes no text task as env=. Name its language model with reward.network.model=NAME.")
    signature = build_task(settings.env, threads=1).signature if settings.env.target_ else None
    if is_table(path := Path(settings.data).expanduser()) and settings.episodes:
        episodes = job.stack.enter_context(closing(open_episodes(settings.episodes, signature)))
        print(episodes.describe(), flush=True)
        return LabelTable(path, episodes, settings)
    source = open_labels(settings.data, model, settings)
    if signature:
        signature.require(source.signature, source.path)
    return source


def _build_reward(job: Job[FitSettings], source: Source, comparisons: list[Comparison], model: str | None) -> Any:
    settings, text = job.settings, is_text(source.signature)
    longest = max(len(side) for c in comparisons for side in c.query.fragments)
    longest = token_limit(model, settings) if text and model else longest
    centre = not (text or any(side.terminated for c in comparisons for side in c.query.fragments))
    context = reward_context(job, source.signature, None, longest=longest, centre=centre)
    reward = (build_text_reward if text else build_reward)(settings.reward, context)
    if reward.version or not isinstance(reward, Saveable):
        raise UsageError("fit needs a reward that learns and can be saved, such as mlp, cnn, transformer or custom.")
    return reward


def _fit_to(reward: RewardModel, comparisons: list[Comparison]) -> None:
    dataset = Dataset(len(comparisons), max_bytes=2**62)
    dataset.extend(comparisons)
    (reward.fit_all if isinstance(reward, FitsAtOnce) else reward.fit)(dataset)


def _measure(reward: RewardModel, held_out: list[Comparison], teacher_error: float | None) -> dict[str, Any]:
    """Returns the model's figures on comparisons that it has not seen, and warns if they are poor."""
    independent, held_out = count_independent(held_out), implied_pairs(held_out)
    batches = (held_out[first : first + 64] for first in range(0, len(held_out), 64))
    predicted = np.concatenate([[], *(reward.prefer([c.query.open() for c in x]).mean(axis=0) for x in batches)])
    labels = np.array([c.p_first for c in held_out], float)
    if warning := diagnosis(accuracy(predicted, labels), independent, teacher_error):
        logger.warning("%s", warning)
    return {
        "reward_accuracy": accuracy(predicted, labels),
        "reward_calibration_error": calibration_error(predicted, labels),
    }


def _why_unmeasured(source: Source, split: Split, share: float) -> str:
    if isinstance(source, LabelTable) and not split.held_out:
        return "the labels touch too few episodes to hold some out."
    if not split.held_out:
        cause = f"holdout={share} of {len(split.training)} answers is less than one"
    elif any(len(c.query.fragments) == 1 for c in split.held_out):
        cause = f"it needs two different ratings of one sitting, and the {len(split.held_out)} held out have none"
    else:
        cause = f"all {len(split.held_out)} held-out answers are ties"
    return f"{cause}. A larger holdout keeps more back."
