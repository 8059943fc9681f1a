"""Names each setting by what was typed for it, as far as that tells it from the others."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from prefrl.config.keys import within
from prefrl.report.stored import StoredRun

BASELINE = "reward=true"
_GROUPS = ("env", "method", "agent", "reward", "learner", "teacher", "feedback", "queries", "rollouts")
"""Each may choose those after it."""
_IN_ALL_TASKS = ("method", "teacher", "feedback")
"""Settings are pooled over tasks by their names. These keys, like the groups, mean the same in every task."""
_CLASS = re.compile(r"^(\w+)(\.network)?\._target_$")
_LONGEST_VALUE, _MOST_UNTYPED = 40, 3
Setting = Sequence[StoredRun]
"""The runs that differ only in their seed."""


def names(settings: Sequence[Setting]) -> list[str]:
    """Returns a name for each, which no other setting of its task has."""
    facts, firsts = [_facts(runs[0]) for runs in settings], [runs[0] for runs in settings]
    typed = [{_CLASS.sub(r"\1", key) for run in runs for key in run.origin.typed} for runs in settings]
    telling: list[set[str]] = []
    for place, run in enumerate(firsts):
        kin = [x for x, other in enumerate(firsts) if other.is_baseline == run.is_baseline]
        near = [x for x in kin if firsts[x].task == run.task]
        peers = {key: kin if key in _GROUPS[1:] or within(key, _IN_ALL_TASKS) else near for key in facts[place]}
        given = [key for key, others in peers.items() if any(key in typed[x] for x in others)]
        telling.append({key for key in given if any(facts[x].get(key) != facts[place][key] for x in peers[key])})
    parts, alike = list[list[str]](), defaultdict(list)
    # A key that names settings in one task names those in the others too, or they would not be pooled.
    elsewhere = {key for keys, run in zip(telling, firsts, strict=True) for key in keys if not run.is_baseline}
    for place, run in enumerate(firsts):
        shown = telling[place] | (set() if run.is_baseline else elsewhere & typed[place] - {"env"})
        parts.append([BASELINE] * run.is_baseline + [_word(key, x) for key, x in facts[place].items() if key in shown])
        alike[run.task, tuple(parts[place])].append(place)
    for places in alike.values():
        for place, further in zip(places, _told_apart([facts[x] for x in places]), strict=True):
            parts[place] += further
    seen, labels = Counter[tuple[str, str]](), []
    for run, words in zip(firsts, parts, strict=True):
        seen[run.task, (label := " ".join(words) or "learned reward")] += 1
        labels.append(label if seen[run.task, label] == 1 else f"{label} #{seen[run.task, label]}")
    return labels


def _facts(run: StoredRun) -> dict[str, Any]:
    """Returns the option of each group, and then the keys. A class that was named stands in for its option."""
    options = {group: run.origin.choices.get(group) for group in _GROUPS}
    for group in ("agent", "reward", "teacher", "feedback", "queries"):
        named = [key for key in (f"{group}.network._target_", f"{group}._target_") if run.settings.get(key)]
        if named and (not options[group] or {*named} & {*run.origin.typed}):
            options[group] = str(run.settings[named[0]]).rpartition(".")[2].lower()
    return {group: option for group, option in options.items() if option} | run.settings


def _told_apart(facts: Sequence[dict[str, Any]]) -> list[list[str]]:
    """Returns further words for settings that were typed alike: the first group that differs, or else the keys."""
    differing = [
        key for key in {key: None for setting in facts for key in setting} if len({repr(x.get(key)) for x in facts}) > 1
    ]
    if group := next((x for x in _GROUPS if x in differing), None):
        words: dict[int, list[str]] = {}
        for option in {setting.get(group) for setting in facts}:
            places = [place for place, setting in enumerate(facts) if setting.get(group) == option]
            further = _told_apart([facts[x] for x in places])
            words |= {x: [_word(group, option)] * bool(option) + rest for x, rest in zip(places, further, strict=True)}
        return [words[place] for place in range(len(facts))]
    more = [f"and {len(differing) - _MOST_UNTYPED} more"] * (len(differing) > _MOST_UNTYPED)
    return [[_word(key, setting.get(key)) for key in differing[:_MOST_UNTYPED]] + more for setting in facts]


def _word(key: str, value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value)
    half = _LONGEST_VALUE // 2
    return f"{key}={text if len(text) <= _LONGEST_VALUE else f'{text[:half]}…{text[-half:]}'}"
