"""Examines a run's reward model on its comparisons, and explains it on those and a little play of its final agent."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from prefrl.agents.saved import load_policy
from prefrl.compute.hardware import CPU
from prefrl.compute.randomness import derive_seed
from prefrl.config.parts import ControlSettings
from prefrl.config.sections import FitSettings, TrainSettings
from prefrl.core import Fragment, Trajectory
from prefrl.envs.shipped import FORMULAS
from prefrl.envs.task import build_task
from prefrl.envs.watch import Watch
from prefrl.errors import UsageError
from prefrl.feedback.orders import implied_pairs
from prefrl.feedback.sources import checked
from prefrl.formats.signature import is_text, steps_within
from prefrl.play.objective import split_like
from prefrl.rewards.batch import micro_batches
from prefrl.rewards.diagnostics import RewardFunction, accuracy, calibration_error, epic_distance, reliability
from prefrl.rewards.ensemble import Ensemble
from prefrl.rewards.explaining import Explanation, Steps, explain, in_words
from prefrl.rewards.relations import inputs_read, relations_of
from prefrl.rewards.saved import load_ensemble
from prefrl.runs.directory import read_settings
from prefrl.runs.evaluation import play, with_mode_of
from prefrl.targets import locate
from prefrl.text.sources import open_labels

_BYTES = 1 << 26
"""The most bytes of observations that are held, of the labelled steps and of the played ones each."""
_PLAYED_STEPS = 1_000
"""The most steps that the final agent plays in each environment."""
_ENVS = 4
"""The most environments in which it plays."""
_TRANSITIONS = 1_024
"""The number of transitions over which EPIC is estimated."""
_COMPARED = 1_000
"""The number of the latest fragments whose learned and true rewards are correlated."""


def _opened(model: Ensemble, fragments: Sequence[Fragment]) -> list[Trajectory]:
    """Opens all the fragments or, if those take too much memory, some."""
    count = max(steps_within(_BYTES, model.signature) // max(map(len, fragments)), 1)
    chosen = [fragments[place] for place in np.random.default_rng(0).permutation(len(fragments))[:count]]
    return [x.whole() for x in chosen]


def explain_run(
    run_dir: Path, settings: TrainSettings | FitSettings, model: Ensemble, fragments: Sequence[Fragment]
) -> Explanation:
    """Returns the explanation of a run's reward. What cannot be worked out is named in the result's `omissions`."""
    if is_text(model.signature) or model.context > 1:
        reads = "text" if is_text(model.signature) else "several steps at once"
        return Explanation(omissions=[f"The reward's inputs are not ranked, since it reads {reads}."])
    if not fragments:
        remedy = "`prefrl diagnose --data` ranks them on those that you name."
        return Explanation(omissions=[f"The reward's inputs are not ranked, since the run keeps no labels. {remedy}"])
    names = settings.env.names if isinstance(settings.env, ControlSettings) else None
    played, omissions = None, []
    if isinstance(settings, TrainSettings) and settings.env.target_:
        try:
            played = _final_play(run_dir, settings, model)
        except Exception as error:  # The environment is the user's own code, which may not be at hand.
            omissions = [f"The agent's play is not compared with the labels, since it cannot be played here: {error}"]
    labelled = Steps.of(model.with_features(_opened(model, fragments)))
    found = explain(model.widened(), inputs_read(model, names), labelled, played)
    return replace(found, relations=relations_of(model, names), omissions=omissions)


def _final_play(run_dir: Path, settings: TrainSettings, model: Ensemble) -> Steps:
    policy, mode = load_policy(run_dir, CPU)[0], bool(with_mode_of(run_dir, settings.eval).deterministic)
    with (
        closing(build_task(settings.env, run_dir=run_dir)) as task,
        closing(Watch(task.make(min(_ENVS, task.num_envs), "evaluate"))) as env,
        closing(play(policy, env, derive_seed(settings.seed, "eval"), mode, keep=True)) as steps,
    ):
        *_, recorder = islice(steps, 1 + min(_PLAYED_STEPS, steps_within(_BYTES, model.signature) // env.num_envs or 1))
        return Steps.of(model.with_features([piece for piece in recorder.take() if not piece.void]))


def diagnose(
    run_dir: Path, data: Path | None, against: str | None, discount: float
) -> tuple[dict[str, Any], list[str]]:
    """Returns the figures, and sentences that explain the reward."""
    model, settings = load_ensemble(run_dir), read_settings(run_dir)
    fitted_to = settings.data if isinstance(settings, FitSettings) and not settings.episodes else None
    source = open_labels(data or fitted_to or run_dir, (model.network_config or {}).get("model"), settings)
    model.signature.require(source.signature, source.path)
    answered = [c for c in checked(source) if c.marks]
    if not answered:
        raise UsageError(f"{source.path} has no answered comparisons. Name others with --data.")
    pairs = implied_pairs(answered)
    guesses = model.predict(pairs), np.array([c.p_first for c in pairs], float)
    result: dict[str, Any] = {
        "accuracy": accuracy(*guesses),
        "calibration_error": calibration_error(*guesses),
        "reliability": reliability(*guesses),
    }
    fragments = [side for c in answered for side in c.query.fragments]
    result |= _beside_true_rewards(model, fragments)
    found = explain_run(run_dir, settings, model, fragments)
    result |= {"inputs": found.inputs or None, "cancelling": found.cancelling if found.inputs else None}
    result |= {
        "relations": found.relations,
        "ending": found.ending,
        "beyond": found.beyond,
        "omissions": found.omissions,
    }
    if against == "true" and all(x.true_rewards is None for x in fragments):
        raise UsageError(f"The comparisons of {source.path} hold no true rewards. Give --against my_module.reward.")
    if against:
        result["epic"] = _epic(model, Steps.of(_opened(model, fragments)).sample(_TRANSITIONS), against, discount)
    return result, [*in_words(found), *found.omissions]


def _beside_true_rewards(model: Ensemble, fragments: list[Fragment]) -> dict[str, float | None]:
    """Returns the correlations with the true rewards that the labels hold, over single steps and over fragments."""
    known = [x for x in fragments if x.privileged][-_COMPARED:]
    groups = micro_batches((x.open().played() for x in known), len, model.micro_batch_steps)
    learned = [rewards for group in groups for rewards in split_like(group, model.score(group).mean(axis=0))]
    true = [np.asarray(x.true_rewards)[: len(rewards)] for x, rewards in zip(known, learned, strict=True)]
    steps, returns = [np.concatenate([[], *x]) for x in (learned, true)], [[*map(np.sum, x)] for x in (learned, true)]
    return {
        name: float(np.corrcoef(both)[0, 1]) if known and np.ptp(both, axis=1).all() else None
        for name, both in (("correlation", steps), ("return_correlation", returns))
    }


def _epic(model: Ensemble, steps: Steps, against: str, discount: float) -> float | None:
    """Returns EPIC, or None for a true reward whose formula is unknown, as EPIC scores steps that nobody played."""
    transitions = steps.transitions()
    other: RewardFunction
    if against == "true":
        formula = FORMULAS.get((model.signature.observation_space.shape, model.signature.action_space.shape))
        if formula is None or not np.allclose(formula(*transitions), steps.true_rewards, atol=1e-3):
            return None
        other = formula
    elif Path(against).exists() or "/" in against:
        other = load_ensemble(against)
        model.signature.require(other.signature, against)
    else:
        other = locate(against)
    if max(model.context, getattr(other, "context", 1)) > 1:
        raise UsageError("EPIC compares functions of one transition, but a sequence model reads several.")
    return epic_distance(model, other, *transitions, discount=discount)
