"""Brings what an earlier release stored up to date, as it is loaded. No other code knows of earlier releases.

Version 1 of a run or a checkpoint has two forms, since keys were added to it. The earlier one has no `origin`.
"""

import re
from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np

_MOVED = {
    "prefrl.encoders": "prefrl.compute.encoders",
    "prefrl.agents.models": "prefrl.agents.sb3.models",
    "prefrl.losses.bradley_terry": "prefrl.feedback.losses",
    "prefrl.losses.rao_kupper": "prefrl.feedback.losses",
    "prefrl.losses": "prefrl.feedback.losses",
    "prefrl.agents.sb3.units": "prefrl.agents.sb3.policies",
    "prefrl.agents.sb3.layers": "prefrl.agents.sb3.portable",
}


def with_present_paths(value: Any) -> Any:
    """Returns settings, or the header of a saved model, with today's import path of each class that has moved."""
    if isinstance(value, Mapping):
        return {key: with_present_paths(item) for key, item in value.items()}
    if isinstance(value, str) and (module := value.rpartition(".")[0]) in _MOVED:
        return _MOVED[module] + value.removeprefix(module)
    return value


def with_present_weights(ensemble: Mapping[str, Any]) -> dict[str, Any]:
    """Version 1 of a reward model lacked the absorbing state, 2 four families of functions, 3 peaks, and 4 effort."""
    added = {"absorbing": ensemble["moments"].float().new_empty(0)}
    for basis in (key.removesuffix("notch_weights") for key in ensemble if key.endswith("basis.notch_weights")):
        notches, lines = ensemble[f"{basis}notch_weights"], ensemble[f"{basis}line_weights"]
        changes = lines.new_zeros(len(lines) - len(notches), 3)
        zeros = {"length": notches * 0, "outcome": notches * 0, "approach": changes}
        zeros |= {"stop": lines[:1] * 0, "effort": lines[:1] * 0}
        zeros["peak"], bumps, axes = lines.new_zeros(1, 16), lines.new_zeros(16, 2, 3), lines.new_zeros(16, 2, 3, 16)
        peaks = {"first": axes.long() - 1, "second": axes.long() - 1, "centre": axes, "width": bumps + 1}
        peaks |= {"pointed": bumps, "slope": bumps, "heights": bumps[..., 0]}
        added |= {f"{basis}{name}_weights": zero for name, zero in zeros.items()}
        added |= {f"{basis}peaks.{name}": empty for name, empty in peaks.items()}
    return added | dict(ensemble)


_ORACLE = {"beta": None, "mistake": 0.0, "discount": 1.0, "skip": None, "equal": 0.0}
_READING: dict[str, Any] = {"overflow": "error", "bad_rows": "error", "split": None, "columns": {}, "rows": None}
_METHOD = {
    **{"pretrain": False, "warm_start": False, "reset_values": False, "reset_updates": 0, "explore": 0.0, "bonus": 0.0},
    **{"crop": 1.0, "crops": 1, "pseudo_labels": 0, "confidence": 0.99, "filter": False, "bootstrap": False},
    **{"recent_episodes": None, "recent_share": 0.0, "window_bytes": None},
}
_NO_LORA = {"rank": None, "alpha": None, "targets": None}
_ADDED: dict[str, dict[str, Any]] = {
    "agent": {"wait_seconds": 30, "callbacks": [], "eval": {"every": None}, "checkpoint": {"grace_seconds": 5}},
    "holdout": {"episodes": None, "fragment_length": None, "max_tokens": None},
    "num_envs": {"instructions": None},
    "on_end": {"success": None},
    "factory": {
        "action_repeat": 1,
        "short_steps": None,
        "short_share": 0.75,
        "find_images": False,
        "action_limit": None,
    },
    "subtract_background": {"life_penalty": 0.0},
    "reply_tokens": {"reward_model": None},
    "convs": {"motion": 0.0, "blur": 0.0, "smallest": 0},
    "kl_penalty": {"lora": _NO_LORA, "gradient_checkpointing": False},
    "lease_seconds": {"repeat": 0.0},
    "updates_per_label": {
        **{"loss": {"_target_": "prefrl.feedback.losses.BradleyTerry"}},
        **{"basis": False, "standardise": False, "priority": 0.0},
    },
}
"""By a key that shows which section it is, the keys that it may lack, with the values that describe such a run."""
_ADDED_TO_OURS: dict[str, dict[str, Any]] = {
    "prefrl.rewards.true.TrueReward": {"centre": 0.0, "gain": 1.0},
    "prefrl.text.network.TokenReward": {
        **{"kwargs": {}, "readout": "mean", "keep_head": False, "gradient_checkpointing": False},
        "lora": {**_NO_LORA, "learning_rate": 5e-4},
    },
}
_MASKED = ("beamrider", "breakout", "enduro", "pong", "qbert", "seaquest", "spaceinvaders")


def run_from_1(config: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the content of a `config.yaml` of version 1 as that of version 2."""
    run = with_present_paths(config)
    env, teacher, reward = (run.get(name) or {} for name in ("env", "teacher", "reward"))
    if "origin" not in run:
        given = ["agent"] if list(run.get("agent", ())) == ["_target_"] else []  # A model left only its class.
        run["origin"] = {"choices": {}, "inputs": {}, "objects": given, "working_dir": None, "id": ""}
        if teacher and teacher["_target_"] != "prefrl.teachers.simulated.Simulated":  # Nobody else was given these.
            run["teacher"] = teacher = {key: x for key, x in teacher.items() if _ORACLE.get(key, ...) != x}
    origin = run["origin"]
    origin["choices"] = origin["choices"] or _choices(run)
    origin["typed"] = origin.get("typed") or ["method", "teacher"]
    if origin["choices"].get("preset") not in ("arcade", "mujoco", "suite"):
        origin["choices"].pop("preset", None)

    reading = {key: x for key, x in _READING.items() if key != "rows" or "data" in run}
    _fill(run, {**reading, "method": _METHOD})
    for section, key in ((run["method"], "filter_each_epoch"), (run, "centre"), (env, "allow_variable_horizon")):
        section.pop(key, None)
    if env.get("_target_") == "prefrl.envs.gym.GymTask":
        env["_target_"] = "prefrl.envs.gym.gym_task"
    if env.get("horizon") and "agent" in run and "episodes" not in run:  # The default did not look at the episodes.
        run["fragment_length"] = run["fragment_length"] or min(50, env["horizon"])
    networks = [network for network in (reward.get("network"),) if network]
    ours = [x for x in (env, teacher, run.get("agent"), *networks) if x and _has_our_settings(x)]
    for section in (run, reward, *ours, *(x["encoder"] for x in ours if x.get("encoder"))):
        for key in _ADDED.keys() & section.keys():
            _fill(section, _ADDED[key])
        _fill(section, _ADDED_TO_OURS.get(str(section.get("_target_")), {}))
    if "subtract_background" in env and env.get("mask_score") is None:
        env["mask_score"] = _game(env) in _MASKED
    return run


def run_from_2(config: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the content of a `config.yaml` of version 2 as that of version 3."""
    run = dict(config)
    if "agent" in run:
        _fill(run, {"method": {"seek": False}})
    if "updates_per_label" in (reward := run["reward"]) or reward.get("_target_") == "prefrl.rewards.saved.frozen":
        reward["task_weight"] = 0.0
    return run


def run_from_3(config: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the content of a `config.yaml` of version 3 as that of version 4."""
    run = {**config, "feedback": {"_target_": "prefrl.feedback.kinds.Pairs", "clips": 2, "keep": False}}
    run["origin"]["choices"]["feedback"] = "pairs"
    if (run.get("teacher") or {}).get("_target_") == "prefrl.teachers.simulated.Simulated":
        run["teacher"]["noise"] = 0.0
    if (agent := run.get("agent") or {}).get("init"):  # The start then took the place of these.
        agent |= {key: x for key, x in (("learning_starts", 0), ("exploration_initial_eps", 0.1)) if key in agent}
    return run


def run_from_4(config: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the content of a `config.yaml` of version 4 as that of version 5."""
    return {**config, "eval": {**config["eval"], "steps": None}} if "eval" in config else dict(config)


def run_from_5(config: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the content of a `config.yaml` of version 5 as that of version 6."""
    run = with_present_paths(config)
    if "updates_per_label" in run["reward"]:
        run["reward"] = {"features": None, **run["reward"]}
    if "lease_seconds" in run.get("teacher", {}):
        run["teacher"] = {"sittings": None, **run["teacher"]}
    if run["reward"].get("_target_") == "prefrl.rewards.true.TrueReward" and "seek" in run["method"]:
        run["method"]["seek"] = False
    return run


def findings_from_1(findings: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the findings of a `probe.json` of version 1 as those of version 2."""
    return {key: value for key, value in findings.items() if key != "reward_size"}


def _has_our_settings(section: Mapping[str, Any]) -> bool:
    """The keys of a user's own class go to its constructor, and so must stay as they are."""
    marks = {"has_reward", "policy_kwargs", "lease_seconds"}
    return str(section.get("_target_")).startswith("prefrl.") or bool(marks & section.keys())


def _fill(section: dict[str, Any], defaults: Mapping[str, Any]) -> None:
    for key, value in defaults.items():
        if isinstance(value, Mapping):
            _fill(section.setdefault(key, {}), value)
        else:
            section.setdefault(key, value)


def _game(env: Mapping[str, Any]) -> str:
    return re.sub(r"^ale/|(noframeskip)?-v\d$|[-_ ]", "", str(env.get("game")).lower())


def _choices(run: Mapping[str, Any]) -> dict[str, str]:
    """Returns the options that a run without an origin seems to have been started with."""
    if "agent" not in run:
        return {}
    env, teacher, reward, method = (run[name] for name in ("env", "teacher", "reward", "method"))
    parts = {"agent": run["agent"], "queries": run["queries"], "reward": reward.get("network", reward)}
    names = {group: str(part["_target_"]).rpartition(".")[2].lower() for group, part in parts.items()}
    ours = {x: x for x in "ppo sac dqn rloo mlp cnn transformer frozen uniform entropy disagreement".split()}  # noqa: SIM905
    ours |= {"truereward": "true", "tokenreward": "tokens"}
    task = re.sub(r"^\w+/|(2d)?-v\d$", "", str(env.get("id")).lower()).replace("ball", "demo")
    game = _game(env) if _game(env) in _MASKED else "atari"
    flaws = {"beta": "stochastic", "mistake": "mistake", "discount": "myopic", "skip": "skip", "equal": "equal"}
    flawed = (name for key, name in flaws.items() if teacher.get(key, _ORACLE[key]) != _ORACLE[key])
    methods = {
        "rune": method["bonus"],
        "rime": method["filter"],
        "surf": method["pseudo_labels"],
        "prefppo" if names["agent"] == "ppo" else "pebble": method["pretrain"],
        "christiano": reward.get("teacher_error") and reward.get("members", 1) > 1,
    }
    return {
        **{group: ours.get(name, "custom") for group, name in names.items()},
        "env": env.get("name") or (game if "game" in env else task if env.get("id") else "gym"),
        "teacher": "human" if "lease_seconds" in teacher else next(flawed, "oracle"),
        "method": next(filter(methods.get, methods), "plain"),
        "learner": "classic",
        "rollouts": "ray" if run["rollouts"] else "local",
    }


_RENAMED = {"tally": "scoreboard", "payer": "source", "shots": "render_states"}
_ADDED_STATE: dict[tuple[str, ...], dict[str, Any]] = {
    ("returns", "under_way"): {"successes": []},
    ("replay", "version"): {"relabelled_at": 0},
    ("ahead", "rng"): {"later": None},
    ("arrivals", "spans"): {"live": None},
    ("guesses", "peak_rss"): {"foreseen": (0, 0)},
    ("ensemble", "noise_filter"): {
        **dict.fromkeys(("basis", "learned_loss", "priorities", "bootstrap")),
        **{"cache": {}, "may_lag": False, "teacher": {"flip_rate": 0.1, "agreement": [], "ties": []}},
    },
}
"""By keys that show which part it is, the state that it may lack."""
_NOT_OURS = ("teacher", "selector", "learner", "model")


def checkpoint_from_1(checkpoint: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a checkpoint of version 1 as one of version 2."""
    parts = {
        name: part if name in _NOT_OURS or " " in name else _part(part) for name, part in checkpoint["parts"].items()
    }
    if "alarm" in parts:
        parts["hacking"] = parts.pop("alarm")
    if "play" in parts:
        parts["play"] = parts["play"] or {"live": None}  # Filmed play was not stored.
    parts.setdefault("failure", {"raised_at": None})
    # Where it does not say which of a slow teacher's labels it knew, all of them count as new.
    parts["synchroniser"] = parts.pop("pacing", {"added": parts["progress"]["fitted"], "labels": {}})
    return {**checkpoint, "parts": parts}


def checkpoint_from_2(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Returns a checkpoint of version 2 as one of version 3."""
    reward = checkpoint["parts"].get("reward")
    if isinstance(reward, dict) and "ensemble" in reward and reward.get("basis"):
        reward["basis"]["structure"]["blankets"]["approach"] = 1.0
    return checkpoint


def checkpoint_from_3(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Returns a checkpoint of version 3 as one of version 4."""
    parts = checkpoint["parts"]
    reward, teacher = parts.get("reward"), parts.get("teacher")
    if isinstance(reward, dict) and "ensemble" in reward and reward.get("basis"):
        reward["basis"]["forecasts"] = {query_id: [gap] for query_id, gap in reward["basis"]["forecasts"].items()}
    if pacing := parts.get("synchroniser"):
        pacing["labels"] = {query_id: (p_first, 1 - p_first) for query_id, p_first in pacing["labels"].items()}
    if isinstance(teacher, dict) and teacher.keys() == {"rng"}:  # It was a simulated one.
        teacher |= {"returns": [], "seen": [], "last": (b"", 0.0)}
    return checkpoint


def checkpoint_from_5(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Returns a checkpoint of version 5 as one of version 6."""
    reward = checkpoint["parts"].get("reward")
    if isinstance(reward, dict) and "ensemble" in reward and reward.get("basis"):
        reward["basis"]["structure"] |= {"peak_share": 1.0, "mean_peak_share": 0.0}
    true_reward = {"version": 1, "moments": np.zeros(3), "ends": False, "events": 0, "origin": 0.0, "size": 1.0}
    checkpoint["parts"].setdefault("reward", true_reward)
    return checkpoint


def checkpoint_from_6(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Returns a checkpoint of version 6 as one of version 7."""
    reward = checkpoint["parts"].get("reward")
    state = reward.get("ensemble", reward) if isinstance(reward, dict) else {}
    # A baseline's true reward has these names too, for an array.
    if "version" in state and hasattr(state.get("moments"), "new_empty"):
        state.update(with_present_weights(state))
    return checkpoint


def _part(state: Any) -> Any:
    if not isinstance(state, dict):
        return state
    state = {_RENAMED.get(key, key): value if key in _NOT_OURS else _part(value) for key, value in state.items()}
    for keys, added in _ADDED_STATE.items():
        if state.keys() >= set(keys):
            state = added | state
    if "pretrained" in state and not state["done"]:  # With a fixed reward, it never had anything to do.
        return state["agent"]
    if "visited" in state:
        encoder = state.pop("encoder", {})
        state["statistics"] = encoder if any(name.endswith("moments") for name in encoder) else None
    if "scored_steps" in state:
        state.setdefault("successes", state["steps"] < 0)
    if "columns" in state and len(state.get("scores", ())) == 3:
        state["scores"] = (*state["scores"], deque())
    return state


def archive_from_2(tables: set[str]) -> dict[str, str]:
    """Returns, by table, what selects its rows from an archive of version 1 or 2 that has these tables."""
    holders, opinions = (
        [f"main.{name}" for name in names if name in tables]
        for names in (("comparisons", "open_queries"), ("answers", "repeats"))
    )
    sides = [
        f"SELECT id, {place} AS place, {x}_steps AS steps, {x} AS public, {x}_privileged AS privileged FROM {table}"
        for table in holders
        for place, x in enumerate(("first", "second"))
    ]
    given = "SELECT author FROM main.answers WHERE id = own.id AND p_first IS NOT NULL ORDER BY author"
    authors = f"coalesce((SELECT group_concat(author, char(10)) FROM ({given})), '')" if opinions else "''"
    selects = {
        "fragments": " UNION ALL ".join(sides),
        "comparisons": f"SELECT number, id, p_first, NULL AS marks, 'pairs' AS kind, {authors} AS authors, origin, "
        "stored_at FROM main.comparisons AS own",
    }
    columns = "number, id, author, p_first, NULL AS marks, first_on_left, answered_at, NULL AS seconds"
    selects |= {table.removeprefix("main."): f"SELECT {columns} FROM {table}" for table in opinions}
    return selects | ({"open_queries": "SELECT number, id FROM main.open_queries"} if "open_queries" in tables else {})
