"""The first lines of a report: whether the agent learned, and the command that made it."""

import json
import shlex
from collections import Counter
from collections.abc import Sequence
from typing import Any

from prefrl.config.compose import defaults_of, option_values, options
from prefrl.config.keys import GROUPS, INPUT_KEYS, TEXT_KEYS, differing, dotted_keys, leaves, within
from prefrl.config.secrets import without_secrets
from prefrl.config.sections import command_of
from prefrl.report.groups import Group
from prefrl.report.papers import number
from prefrl.report.stored import StoredRun, read_stored
from prefrl.runs.directory import STAGES_FOLDER, stage_path
from prefrl.runs.scores import shared_score
from prefrl.targets import plain

_OPENINGS = {
    True: "The agent learned",
    False: "The agent did not learn",
    None: "Whether the agent learned is not known",
}


def headline(groups: Sequence[Group]) -> str:
    """Returns one sentence on whether the agents learned. It is empty if the runs have none."""
    runs = [run for group in groups for run in group.runs if "agent" in run.config]
    if len(runs) == 1:
        learned, reason = _learned(runs[0])
        return f"{_OPENINGS[learned]}: {reason}."
    counts = Counter(_learned(run)[0] for run in runs)
    words = {True: "{} learned", False: "{} did not learn", None: "for {} it is not known whether the agent learned"}
    *first, last = [words[x].format(counts[x]) for x in words if counts[x]] or [""]
    return last and f"Of {len(runs)} runs, {', '.join(first)}{', and ' * bool(first)}{last}."


def _learned(run: StoredRun) -> tuple[bool | None, str]:
    """Returns whether the run's agent is better than an untrained one, or None if that is not known, and why."""
    if verdict := run.verdict:
        low, _, high = verdict["evidence"]["over_untrained"]
        if verdict["learned"] is None:
            return None, f"{verdict['answers']} blind answers do not tell it from its untrained self"
        return verdict["learned"], (f"judged blind, it beats its untrained self in {low:.0%} to {high:.0%} of pairs")
    if not run.summary:
        return None, "the run has not finished"
    improved = run.summary.get("improved", {"by": "true reward"} if "network" in run.config["reward"] else None)
    if not (score := shared_score([run.summary])) or (improved and improved["by"] != "true reward"):
        return None, "no true reward speaks for the teacher, and prefrl judge has not asked about this run by itself"
    curve = [line[score] for line in run.metrics if line.get(score) is not None]
    start = next((x for x in map(run.summary.get, ("untrained_return", "starting_return")) if x is not None), None)
    start, end = start if start is not None and score == "true_return" else next(iter(curve), None), run.summary[score]
    if start is None:
        return None, f"its {score.replace('_', ' ')} is {number(end)}, and none was measured before training"
    # Without a test from the run itself, a gain must be clear beside the spread of the final episodes.
    returns = run.summary.get("true_returns") if score == "true_return" else None
    spread = (max(returns) - min(returns)) / len(returns) ** 0.5 if returns else 0.1
    is_clear = end - start > spread or bool(improved and improved.get("is_clear"))
    learned = False if end <= start or run.summary.get("stalled") else True if is_clear else None
    return learned, f"its {score.replace('_', ' ')} went from {number(start)} at first to {number(end)}"


def commands(run: StoredRun) -> str:
    """Returns the command lines, one for each stage, that give the settings which the user gave."""
    origin, values = run.origin, _values(run)
    # An earlier release did not note what was typed, but a file that it read must have been.
    keys = [*dict.fromkeys([*origin.typed, *filter(values.get, INPUT_KEYS)])]
    earlier, words = "", [command_of(run.typed)]
    if origin.parent:
        words = ["teach", str(run.path)]
        if (path := stage_path(run.path, origin.parent)).exists():
            parent = read_stored(path)
            changed = differing(_values(parent), values)
            keys = [key for key in keys if any(within(other, [key]) for other in changed) and key != "run_dir"]
            keys = [key for key in keys if origin.choices.get(key, ...) != parent.origin.choices.get(key)]
            earlier = commands(parent) + "\n"
        keys = ["labels", "steps", *(key for key in keys if key not in ("labels", "steps"))]
    chosen = {x: option for x, option in origin.choices.items() if x in keys or (x == "env" and not origin.parent)}
    words += [f"{'+' * (group not in GROUPS)}{group}={option}" for group, option in chosen.items()]
    known = _keys_of_files(run)
    words += [f"{'++' * (x not in known)}{x}={_written(x, values[x])}" for x in keys if x in values and x not in chosen]
    remark = f"  # from Python, which gave {', '.join(origin.objects)}" if origin.objects else ""
    return earlier + shlex.join(["prefrl", *words]) + remark


def _values(run: StoredRun) -> dict[str, Any]:
    values = leaves(without_secrets(plain(run.config)))
    return values | {"run_dir": str(run.path.parents[1] if run.path.parent.name == STAGES_FOLDER else run.path)}


def _keys_of_files(run: StoredRun) -> set[str]:
    """Returns the keys that a command line may set without a plus."""
    ours = {group: x for group, x in run.origin.choices.items() if group in GROUPS and x in options(group)}
    command = command_of(run.typed)
    chosen = {group: x for group, x in ours.items() if group in run.origin.typed or group == "env"}
    values = defaults_of({"env": "gym"} | chosen if command == "train" else chosen, command).values
    return {
        *dotted_keys(values),
        *dotted_keys({"agent": option_values("agent", ours["agent"])} if "agent" in ours else {}),
    }


def _written(key: str, value: Any) -> str:
    """Returns a value in the grammar of a command line."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{name}:{_written('', item)}" for name, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(_written("", item) for item in value) + "]"
    is_bare = isinstance(value, str) and (key in TEXT_KEYS or all(x.isalnum() or x in "._-/:" for x in value))
    return value if is_bare else json.dumps(value, ensure_ascii=False)
