"""Examines a saved reward model on stored comparisons."""

from pathlib import Path
from typing import Any

import numpy as np

from prefrl.config.sections import FitSettings
from prefrl.core import Comparison, from_columns
from prefrl.envs.formulas import FORMULAS
from prefrl.errors import UsageError
from prefrl.feedback.sources import checked
from prefrl.rewards.diagnostics import RewardFunction, accuracy, calibration_error, epic_distance, reliability
from prefrl.rewards.saved import load_ensemble
from prefrl.runs.directory import read_settings
from prefrl.sequences import join
from prefrl.targets import locate
from prefrl.text.sources import open_labels

_TRANSITIONS = 1_024


def diagnose(run_dir: Path, data: Path | None, against: str | None, discount: float) -> dict[str, Any]:
    model, settings = load_ensemble(run_dir), read_settings(run_dir)
    own = settings.data if isinstance(settings, FitSettings) and not settings.episodes else None
    source = open_labels(data or own or run_dir, (model.network_config or {}).get("model"), settings)
    model.signature.require(source.signature, source.path)
    answered = [c for c in checked(source) if c.p_first is not None]
    if not answered:
        raise UsageError(f"{source.path} has no answered comparisons. Name others with --data.")
    guesses = model.predict(answered), np.array([c.p_first for c in answered], float)
    result: dict[str, Any] = {
        "accuracy": accuracy(*guesses),
        "calibration_error": calibration_error(*guesses),
        "reliability": reliability(*guesses),
    }
    if against is None:
        return result

    transitions, true_rewards = _transitions(answered)
    other: RewardFunction
    if against == "true":
        formula = FORMULAS.get((model.signature.observation_space.shape, model.signature.action_space.shape))
        if formula is None or not np.allclose(formula(*transitions), true_rewards, atol=1e-3):
            raise UsageError(
                "The true reward is known as a function only for comparisons from plain pendulum and cartpole. "
                "Give your own: --against my_module.reward, of batches of obs, action and next_obs."
            )
        other = formula
    elif Path(against).exists() or "/" in against:
        other = load_ensemble(against)
        model.signature.require(other.signature, against)
    else:
        other = locate(against)
    if max(model.context, getattr(other, "context", 1)) > 1:
        raise UsageError("EPIC compares functions of one transition, but a sequence model reads several.")
    return {**result, "epic": epic_distance(model, other, *transitions, discount=discount)}


def _transitions(comparisons: list[Comparison]) -> tuple[tuple[Any, Any, Any], np.ndarray]:
    """Returns random steps of the fragments, and their true rewards (NaN where there are none)."""
    rng, rows = np.random.default_rng(0), []
    for index in rng.integers(2 * len(comparisons), size=_TRANSITIONS).tolist():
        query = comparisons[index // 2].query
        fragment = (query.first, query.second)[index % 2]
        played, true, step = fragment.open(), fragment.true_rewards, rng.integers(len(fragment))
        obs, next_obs = ({key: x[[row]] for key, x in played.states.items()} for row in (step, step + 1))
        rows.append([obs, played.actions[[step]], next_obs, [np.nan if true is None else true[step]]])
    obs, action, next_obs, true_rewards = (join(column) for column in zip(*rows, strict=True))
    return (from_columns(obs), action, from_columns(next_obs)), true_rewards
