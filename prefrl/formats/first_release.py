"""What must be inferred about the runs of the first release, whose configs do not say how they were started."""

from collections.abc import Mapping
from typing import Any

ORACLE = {"beta": None, "mistake": 0.0, "discount": 1.0, "skip": None, "equal": 0.0}
"""These were saved beside any teacher's own settings, and were passed on to the simulated teacher alone."""

_NAMED = {
    "env": ("env._target_", "env.id", "env.game", "env.name"),
    "agent": ("agent._target_",),
    "reward": ("reward._target_", "reward.network._target_"),
    "teacher": ("teacher._target_",),
    "queries": ("queries._target_",),
}
_OFF: dict[str, dict[str, Any]] = {
    "teacher": ORACLE,
    "rollouts": {"workers": None},
    "method": {"pretrain": False, "crop": 1.0, "pseudo_labels": 0, "bonus": 0.0, "filter": False},
}


def given_objects(saved: Mapping[str, Any]) -> list[str]:
    """Returns `agent` if the run was handed a model, which left its class in the config and no other setting."""
    return ["agent"] if [key for key in saved if key.startswith("agent.")] == ["agent._target_"] else []


def contradicted_choice(group: str, saved: Mapping[str, Any], chosen: Mapping[str, Any]) -> str | None:
    """Returns a dotted key which shows that a saved run did not have the chosen option of `group`.

    Tunings change between releases, so only the classes, the task and the parts that are turned on are compared.
    """
    named = [key for key in _NAMED.get(group, ()) if saved.get(key) != chosen.get(key)]
    off = {f"{group}.{name}": value for name, value in _OFF.get(group, {}).items()}
    switched = [key for key, x in off.items() if (saved.get(key, x) == x) != (chosen.get(key, x) == x)]
    return next(iter(named + switched), None)
