"""Turns a request and the facts of its task into typed settings. `resolve` is the whole story, and is pure."""

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import yaml
from gymnasium import spaces

from prefrl.agents.defaults import MASKABLE_PPO, choose_agent, class_defaults, options_for, rules_of
from prefrl.config.compose import AUTO, Request, defaults_of, escaped, option_values, options
from prefrl.config.defaults import Derived, Facts, count_of, fewest_steps, run_defaults
from prefrl.config.keys import GROUPS, assign, dotted_keys, leaves, unknown_key, within, without
from prefrl.config.parts import Sb3Extras, WorkerSettings
from prefrl.config.sections import settings_of
from prefrl.errors import UsageError
from prefrl.targets import locate, parameters, plain

ROLES = ("agent", "teacher", "reward", "feedback")
"""The parts that an object from Python may be."""
_STAND_IN = "ppo"
"""Until the task is probed, this agent stands for `auto`, so that the agent's settings can be checked at once."""
_BESIDE_A_FUNCTION = {f"teacher.{name}" for name in WorkerSettings.model_fields if name != "target_"}


@dataclass(frozen=True)
class Resolved:
    settings: Any
    choices: Mapping[str, str]
    """The option of each group."""
    derived: Mapping[str, Derived]
    """By dotted key, the values that were `auto`. The key `agent` stands for that group's option."""
    tuned: Mapping[str, str]
    """By dotted key, the condition of each tuning that has given the value."""

    def as_yaml(self) -> str:
        """Returns the settings, with the reason for each derived or tuned value as a comment."""
        reasons = {key: f"it is tuned for {condition}" for key, condition in self.tuned.items()}
        reasons |= {key: f"{x.value}: {x.reason}" if key == "agent" else x.reason for key, x in self.derived.items()}
        text = yaml.safe_dump(plain(self.settings), sort_keys=False, allow_unicode=True, width=math.inf)
        lines, sections = text.split("\n"), list[tuple[str, Any]]([("", yaml.compose(text))])
        for prefix, section in sections:
            for name, node in section.value:
                if isinstance(node, yaml.MappingNode):
                    sections.append((f"{prefix}{name.value}.", node))
                is_long_text = isinstance(node, yaml.ScalarNode) and node.end_mark.line > name.start_mark.line
                if reason := reasons.get(prefix + name.value):
                    lines[(node.end_mark if is_long_text else name.start_mark).line] += f"  # {reason}"
        return "\n".join(lines)


def resolve(request: Request, facts: Facts | None) -> Resolved:
    """Returns the settings of a new run. Without `facts` they are a draft, which serves until the task is probed."""
    # 1. Choose the agent, unless the user or a file has named it.
    derived: dict[str, Derived] = {}
    if chooses := _leaves_agent_open(request):
        derived["agent"] = _agent_for(request, facts)
        request = request.with_agent(derived["agent"].value)

    # 2. Lay the task's tunings over the files, and the user's overrides over both.
    if facts and facts.game and "env" not in request.choices:
        request = _with_game_tunings(request, facts)
    tuned = request.tuned()
    values = request.overridden(tuned)
    _require_keys(request, tuned, values, facts, chooses)

    # 3. Fill each `auto`.
    filled = _derive(request, values, facts)
    for key, (value, _) in filled.items():
        assign(values, key, escaped(plain(value)))
    if facts is None:  # The rules of the user's own class need the facts.
        values = without(values, [key for key, value in leaves(values).items() if _is_auto(request, key, value)])

    # 4. Resolve the interpolations, and validate.
    settings = typed_settings(request.interpolated(values, warn=facts is None), request)
    tunings = {key: condition for key, (_, condition) in request.tunings().items() if not request.typed(key)}
    return Resolved(settings, request.choices, derived | filled, tunings)


def draft(request: Request) -> Any:
    """Returns the typed settings that a request gives while nothing is known of its task."""
    return resolve(request, None).settings


def as_stored(request: Request, agent: str | None, stored: Mapping[str, Any]) -> Resolved:
    """Returns the settings of a request whose run exists, and so has derived its values already.

    `stored` has that run's settings by dotted key, and `agent` is its option.
    """
    if _leaves_agent_open(request):
        request = request.with_agent(agent if agent in {*options("agent")} - {AUTO} else _STAND_IN)
    values = request.overridden(request.tuned())
    left = [key for key, value in leaves(values).items() if _is_auto(request, key, value)]
    if agent and request.choices.get("agent") == agent and not _names_the_class(request):
        left.append("agent._target_")  # Masks or a start may have chosen the class.
    derived = {key: Derived(value, "the run has it so") for key, value in stored.items() if within(key, left)}
    # A key that the run lacks belongs to another option, which the caller then refuses.
    drafted = {
        key: x for key, x in _derive(request, values, None).items() if not any(within(k, [key]) for k in derived)
    }
    values = without(values, left)
    for key, (value, _) in (drafted | derived).items():
        assign(values, key, escaped(value))
    return Resolved(typed_settings(request.interpolated(values), request), request.choices, derived, {})


def typed_settings(values: dict[str, Any], request: Request) -> Any:
    """Validates the settings, in which the caller's objects are named in the place of the defaults."""
    named = {role: {"_target_": plain(part)} for role, part in request.objects.items() if role in ROLES}
    if "teacher" in named:
        named["teacher"] |= {k: x for k, x in values["teacher"].items() if f"teacher.{k}" in _BESIDE_A_FUNCTION}
    if "reward" in named:
        if request.typed("reward.members") and values["reward"]["members"] != 1:
            raise UsageError(
                "A module from Python is one member. For several, name its class in reward.network._target_."
            )
        named["reward"] = {**values["reward"], "network": named["reward"], "members": 1}
    return settings_of({**values, **named}, request.command)


def _leaves_agent_open(request: Request) -> bool:
    return request.choices.get("agent") == AUTO or leaves(request.files.values).get("agent._target_") == AUTO


def _names_the_class(request: Request) -> bool:
    return "agent" in request.objects or request.is_users("agent._target_")


def _agent_for(request: Request, facts: Facts | None) -> Derived:
    if "agent" in request.objects:
        return Derived("custom", "it is an object from Python")
    if (target := (leaves(request.files.values) | leaves(request.overrides)).get("agent._target_")) not in (AUTO, None):
        return Derived(rules_of(target).option, "that is the option for the class that agent._target_ names")
    return choose_agent(facts) if facts else Derived(_STAND_IN, "the task has not been probed")


def _with_game_tunings(request: Request, facts: Facts) -> Request:
    """Recorded frames of a game get the reward network that playing it would."""
    holds = "env.subtract_background=true" if facts.dark else ""
    tuned = [
        (condition.replace(holds, "").strip(), without(entry, request.files.users_keys))
        for condition, entry in defaults_of({"env": "atari"}).tuned
    ]
    return replace(request, files=request.files._replace(tuned=[*tuned, *request.files.tuned]))


def _derive(request: Request, values: dict[str, Any], facts: Facts | None) -> dict[str, Derived]:
    """Returns a value for each key that says `auto`, and for those that the agent's class adds."""
    auto = {key for key, value in leaves(values).items() if _is_auto(request, key, value)}
    given = leaves(without(request.interpolated(copy.deepcopy(values), may_stand=leaves(values)), auto))
    known = replace(
        facts or Facts(), agent={k.removeprefix("agent."): x for k, x in given.items() if within(k, ["agent"])}
    )

    derived = _class_for(request, known)
    target = None if "agent" in request.objects else (given | _values_of(derived)).get("agent._target_")
    rules = rules_of(facts and target, request.base_option("agent") if target else None)  # A draft imports no class.

    # Most rules depend on the budget. That of a preset was meant for a few environments.
    steps, fewest = given.get("steps"), fewest_steps(known)
    if "steps" in auto:
        budget = max(rules.steps(known), fewest)
        derived["steps"] = class_defaults(target, facts and replace(known, steps=budget.value)).get("steps", budget)
    elif isinstance(steps, int) and steps < fewest.value and not request.is_users("steps"):
        derived["steps"] = fewest
    steps = count_of((given | _values_of(derived)).get("steps"), otherwise=1)
    known = replace(known, steps=steps, labels=count_of(given.get("labels"), otherwise=0))

    of_class = without(class_defaults(target, facts and known), ["steps"])
    offered = run_defaults(known) | {f"agent.{key}": x for key, x in (rules.settings(known) | of_class).items()}
    if request.is_users("eval.episodes"):
        offered["eval.steps"] = Derived(None, "eval.episodes is given")
    added = {f"agent.{key}" for key in of_class} - {*dotted_keys(values), *request.removed}
    return derived | {key: x for key, x in offered.items() if key in auto | added}


def _values_of(derived: Mapping[str, Derived]) -> dict[str, Any]:
    return {key: value for key, (value, _) in derived.items()}


def _class_for(request: Request, facts: Facts) -> dict[str, Derived]:
    """Returns `agent._target_`, where the task needs another class than the option's file names."""
    if _names_the_class(request):
        return {}
    option = request.base_option("agent")
    if option == "custom" and facts.start_target:
        return {"agent._target_": Derived(facts.start_target, "it made the policy of agent.init")}
    if option == "ppo" and facts.masks and not isinstance(facts.actions, spaces.Box):
        return {"agent._target_": Derived(MASKABLE_PPO, "the task has action masks")}
    return {}


def _is_auto(request: Request, key: str, value: Any) -> bool:
    """Elsewhere, as in `device`, the word is a value like any other. So is the user's `ent_coef=auto`, to SAC."""
    if not isinstance(value, str) or value != AUTO or (key == "agent.ent_coef" and request.is_users(key)):
        return False
    return key == "steps" or within(key, ["agent"]) or key in run_defaults(Facts())


def _require_keys(
    request: Request, tuned: dict[str, Any], values: dict[str, Any], facts: Facts | None, chooses: bool
) -> None:
    """Refuses a key that the chosen options lack. `tuned` has the settings before the overrides."""
    lacking = [key for key in request.existing_keys if key not in {*dotted_keys(tuned), "dry_run"}]
    if facts is None and chooses:
        lacking = [key for key in lacking if not within(key, ["agent"])]
    elif request.command == "train" and "agent" not in request.objects:
        _require_agent_keys(request, values, lacking, facts, chooses)
    for key in lacking:
        if key == "preset":
            raise UsageError("There is no preset= to choose, since a run derives those settings. Leave it out.")
        group, _, name = key.partition(".")
        if group == "feedback" and (having := _having(group, options(group), name)):
            raise UsageError(f"Only some options of feedback have the setting '{key}'. Add {having}.")
        raise unknown_key(key, tuned, f" To pass a further argument, write +{key}=VALUE." * (group in GROUPS))


def _require_agent_keys(
    request: Request, values: dict[str, Any], lacking: list[str], facts: Facts | None, chooses: bool
) -> None:
    """Refuses a key that is another agent's, and names that one. No key ever changes the algorithm."""
    agent, option = values.get("agent"), request.base_option("agent")
    if not isinstance(agent, Mapping) or option not in options_for(None):
        return
    for name in sorted(agent.keys() - option_values("agent", option).keys()):
        key, others = f"agent.{name}", options_for(facts.actions if facts else None)
        if not (request.is_users(key) or key in lacking) or not (having := _having("agent", others, name)):
            continue
        if facts is None and key not in lacking:
            continue
        target = agent.get("_target_")
        takes = bool(facts and target) and name in {*parameters(locate(str(target))), *Sb3Extras.model_fields}
        if key in lacking or not takes or (chooses and not _names_the_class(request)):
            subject = f"This task gets agent={option}, which" if chooses else f"agent={request.choices['agent']}"
            further = f" If you mean the argument of that agent's class, write agent={option} +{key}=VALUE."
            raise UsageError(f"{subject} has no setting '{key}'. Add {having}.{further * takes}")


def _having(group: str, candidates: list[str], name: str) -> str:
    """Returns those of the options whose files have the key, as words for a message."""
    return " or ".join(f"{group}={x}" for x in candidates if name in option_values(group, x))
