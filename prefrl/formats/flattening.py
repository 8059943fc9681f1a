"""Version 5 of a checkpoint names each part of an agent. Version 4 nested the agent in one wrapper for each."""

from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np

_ANY_SEED = np.random.default_rng(0).bit_generator.state
_NO_SCORES = {"returns": deque[float](), "steps": deque[int](), "successes": deque[bool](), "under_way": (0.0, 0)}


def checkpoint_from_4(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Returns a checkpoint of version 4 as one of version 5."""
    parts = checkpoint["parts"]
    state, wrappers = parts["agent"], dict[str, Any]()
    while "agent" in state:
        wrappers, state = wrappers | state, state["agent"]
    if "stream" not in state:  # An agent of text, or of recorded episodes, has no player.
        parts["agent"] = {"agent": state, "weighing": wrappers["objective"]} if wrappers else state
        return checkpoint
    seeking = {"novelty": wrappers.get("entropy"), "active": wrappers.get("pretrained"), "done": wrappers.get("done")}
    hold = {"first": wrappers.get("first"), "steps": wrappers.get("held"), "varied": wrappers.get("varied")}
    explorer: dict[str, Any] = {"actor": wrappers, "scorer": {"tails": {}}, "stream": wrappers.get("stream")}
    unmeasured = {"rng": _ANY_SEED, "sample": [], "measured": -1}
    unmeasured |= {"moments": np.zeros(3), "ends": False, "sizes": (1.0, 1.0)}
    learner = {"model": state.get("model", state.get("learner")), "hold": hold if "first" in wrappers else None}
    parts["agent"] = {
        "learner": learner
        | ({"replay": _replay(state, "novelty" if seeking["active"] else "learned")} if "replay" in state else {}),
        "player": _player(state) if "recorder" in state else _pool(parts["play"]),
        "weighing": wrappers.get("objective", unmeasured),
        "seeking": seeking if "entropy" in wrappers else None,
        "explorer": explorer if "owed" in wrappers else None,
        "stream": state["stream"],
        "owed": wrappers.get("owed", 0.0),
    }
    return checkpoint


def _player(state: Mapping[str, Any]) -> dict[str, Any]:
    model = state.get("model", {})
    actor = {"recorder": state["recorder"], "seen": state["seen"], "starts": state.get("starts"), "memory": None}
    actor |= {"noise": model.get("counters", {}).pop("noise", None), "random": state.get("rng", model.get("random"))}
    ahead = [_rollout(played) for played in (state.get("ahead"), state.get("later")) if played]
    player = {"actor": actor, "scorer": state["source"], "stream": state["stream"]}
    return player | {"ahead": ahead, "rng": _ANY_SEED, "scoreboard": state.get("scoreboard", _NO_SCORES)}


def _pool(play: Mapping[str, Any]) -> Mapping[str, Any]:
    return play if "born" in play else {"born": 0, "scoreboard": _NO_SCORES, "replaced": 0}


def _rollout(played: Mapping[str, Any]) -> dict[str, Any]:
    columns = dict(played["columns"])
    columns |= _by_name(columns.pop("observations"))
    notes = {name: column.swapaxes(0, 1) for name, column in columns.items()}
    notes |= {f"last_{name}": column for name, column in _by_name(played["seen"]).items()}
    return {"pieces": played["pieces"], "notes": notes | {"last_dones": played["dones"]}, "scores": played["scores"]}


def _by_name(observations: Any) -> dict[str, np.ndarray]:
    return (
        {f"obs.{key}": x for key, x in observations.items()}
        if isinstance(observations, dict)
        else {"obs": observations}
    )


def _replay(state: Mapping[str, Any], leading_term: str) -> dict[str, Any]:
    """Version 4 did not store which steps are void. They repeat their observation, are cut off, and have reward 0."""
    old = state["replay"]
    rows, envs = old["columns"]["dones"].shape
    columns = {name: x.reshape(rows * envs, *x.shape[2:]) for name, x in old["columns"].items()}
    ended, cut_off = (columns.pop(name) > 0 for name in ("dones", "timeouts"))
    void = cut_off & (columns["rewards"] == 0)
    for name in [name for name in columns if name.startswith("obs")]:
        void &= (columns[name] == columns[f"next_{name}"]).reshape(rows * envs, -1).all(axis=1)
    columns["terminated"] = ended & ~cut_off
    if "true_rewards" in state:
        columns["true_rewards"] = state["true_rewards"][:rows].ravel().astype(float)
    stacks = {name: columns.pop(name) for name in ("obs", "next_obs")} if old["frames"] else {}
    count = max((int(numbers.max()) + 1 for numbers in stacks.values()), default=0)
    return {
        "columns": columns,
        "stacks": stacks,
        "frames": old["frames"],
        "frame_sizes": np.full(count, len(old["frames"]) // max(count, 1)),
        "ended": ended,
        "void": void,
        "added": (added := old["pos"] + rows * old["full"]),
        "relabelled_at": added - (state["model"]["counters"]["num_timesteps"] - state["relabelled_at"]) // envs,
        "scored_by": None if state["version"] is None else (leading_term, (state["version"], 1.0)),
    }
