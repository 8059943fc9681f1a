"""Keeps the settings of a default part from reaching a class that the user names in its place.

`teacher._target_=Mine` changes one key, so the oracle's other keys stay in the composed config. They were not meant
for `Mine`. They are removed before the config is saved, and so a resumed run never has to tell them apart.
"""

from dataclasses import replace
from typing import Any

from prefrl.agents.sb3.models import OWN_KEYS
from prefrl.config.keys import without
from prefrl.config.parts import SECTIONS
from prefrl.formats.first_release import ORACLE
from prefrl.recipes.agent import is_sb3
from prefrl.runs.directory import settings_of
from prefrl.runs.planning import Plan, Settings
from prefrl.targets import parameters, section_of, takes_any_keyword, target_of

_ROLES = ("agent", "teacher", "queries", "reward", "reward.network")


def without_inherited(plan: Plan[Settings]) -> Plan[Settings]:
    values, dropped = plan.settings.as_dict(), []
    for role in {"new": _ROLES, "first release": ("teacher",), "stored": ()}[plan.age]:
        own = values.get("reward", {}).get("network", {}) if role == "reward.network" else values.get(role, {})
        is_object = (role.partition(".")[0] if role != "reward" else None) in plan.request.objects
        if own.get("_target_") and not is_object and (role == "agent" or own["_target_"] not in SECTIONS):
            dropped += [f"{role}.{name}" for name in _inherited(plan, role, own)]
    return replace(plan, settings=settings_of(without(values, dropped)))  # type: ignore[arg-type]


def _inherited(plan: Plan[Any], role: str, own: dict[str, Any]) -> list[str]:
    request, group, target = plan.request, role.partition(".")[0], target_of(own, role)
    if section_of(target):  # It is one of ours, or a subclass, and these settings are its own.
        return []
    names, first_release = parameters(target), plan.age == "first release"
    retargeted = first_release or request.typed(f"{role}._target_")
    unchosen = group not in request.typed_groups or request.choices.get(group) == "custom"

    def was_given(name: str) -> bool:
        if role == "teacher" and ORACLE.get(name, ...) == own[name]:
            return not first_release and request.typed(f"{role}.{name}")
        if first_release or request.typed(f"{role}.{name}"):
            return True
        return not (retargeted and unchosen) and not (role == "agent" and name in OWN_KEYS)

    def is_wanted(name: str) -> bool:
        if is_sb3(target):
            return name in (*names, *OWN_KEYS) or takes_any_keyword(target)
        if role not in ("agent", "teacher"):
            return name in names or takes_any_keyword(target)
        # The oracle's discount or PPO's learning rate must not displace the default of an argument of the same name.
        return name in names and (not retargeted or names[name].default is names[name].empty)

    return [name for name in own if name != "_target_" and not was_given(name) and not is_wanted(name)]
