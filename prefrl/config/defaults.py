"""Derives the defaults of a run from its task. It is told neither the task's name nor its true reward.

`docs/configuration.md` gives the rules in words. What a task's file, a method or the user sets wins over them.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from gymnasium import Space, spaces

_SLOW_SECONDS, _PLAY_SECONDS, _FEWEST_STEPS = 2e-3, 400, 30_000
"""A simulator whose step takes longer than the first gets the steps that fit into the second, or else the third."""
_ROUNDS, _EPISODES = 40, 400
_WINDOW_BYTES = 100_000_000
_FRAGMENT, _FEW_INPUTS = 25, 24
_UPDATES = {"sac": 1, "qlambda": 2}
"""The usual updates for each environment, in each turn of `agent.train_freq` steps."""


@dataclass(frozen=True, kw_only=True)
class Facts:
    """What the spaces and a little random play show of a task, and how many CPUs there are to step it."""

    actions: Space
    observations: Space
    observation_bytes: int
    pictures: bool
    game: bool
    """Whether the pictures are stacked frames of an arcade game."""
    dark: bool
    """Whether their background has been taken off."""
    longest: int | None = None
    """The most steps of an episode, if that is known."""
    terminates: bool = False
    fragment_length: int = _FRAGMENT
    """The longest fragment that suits its episodes."""
    step_seconds: float = 0.0
    started: bool = False
    """Whether the run starts from a trained agent."""
    masks: bool = False
    num_envs: int = 1
    cpus: int = 1


@dataclass
class Defaults:
    agent: str | None = None
    values: dict[str, Any] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)
    """Why the few that matter most are as they are. The key `agent` stands for the option."""

    def set(self, key: str, value: Any, reason: str) -> Any:
        self.values[key], self.reasons[key] = value, reason
        return value


def derive(task: Facts, options: Mapping[str, str], steps: int | None, plays: bool = True) -> Defaults:
    """`options` has the option of each group. It lacks the agent, and `steps` is None, if nobody has chosen them."""
    own = Defaults(options.get("agent"))
    if task.game and options.get("reward") == "true":
        own.values["reward.clip"] = 1.0
    if task.dark and options.get("reward") == "cnn":
        own.values |= _DARK_REWARD | (_RARE_POINTS if options.get("learner") == "robust" else {})
    if not plays:
        return own
    if own.agent is None:
        own.agent, own.reasons["agent"] = _agent(task)
    usual, reason = _usual_steps(task, own.agent)
    steps = steps or own.set("steps", *_affordable(task, *max((usual, reason), _steps_for_endings(task, own.agent))))
    if options.get("teacher") in ("human", "model") and not task.game:
        own.set("fragment_length", task.fragment_length, "a clip must be long enough to be watched")
    else:
        own.set("fragment_length", min(_FRAGMENT, task.fragment_length), "short clips show which step mattered")
    own.values |= _GAME_SCHEDULE | _GAME_AGENTS.get(own.agent, {}) if task.game else _schedule(task, steps)
    own.values |= _DARK_ENCODER if task.dark and own.agent in _GAME_AGENTS else {}
    if own.agent in _UPDATES and not task.pictures:
        own.set("agent.gamma", *_discount(task, own.agent))
        own.values |= _replay(task, own.agent, usual / steps)
    if task.started:  # The first labels must already show the style, and the first updates must not undo the skill.
        own.values |= {"schedule.initial": 0.4, **_GENTLE.get(own.agent, {})}
    return own


def _agent(task: Facts) -> tuple[str, str]:
    if task.pictures:
        return "ppo", "it learns from pictures in the least time"
    if isinstance(task.actions, spaces.Box) and task.actions.is_bounded():
        return "sac", "the actions are continuous, and replay keeps rare events"
    if isinstance(task.actions, spaces.Discrete) and not task.masks:
        return "qlambda", "the actions are choices, and replay keeps rare events"
    return "ppo", "it alone takes such actions"


def _usual_steps(task: Facts, agent: str | None) -> tuple[int, str]:
    if task.game:
        return 1_024_000, "a game needs about a million"
    size = spaces.flatdim(task.actions)
    if task.pictures or agent not in ("sac", "qlambda"):
        return 200_000, "that is usual for this agent"
    per_root, most = (120_000, 320_000) if agent == "sac" else (100_000, 240_000)
    return min(int(round(per_root * math.sqrt(size), -4)), most), f"they grow with the number of actions, here {size}"


def _steps_for_endings(task: Facts, agent: str | None) -> tuple[int, str]:
    """An agent that has learned to survive sees few endings, and needs many to tell a good one. SAC gained nothing."""
    longest = min(task.longest or 0, 1_000) if agent == "qlambda" and task.terminates and not task.pictures else 0
    return _EPISODES * longest, f"endings grow rare as episodes lengthen, so it plays {_EPISODES} of {longest:,} steps"


def _affordable(task: Facts, usual: int, reason: str) -> tuple[int, str]:
    """Times count in powers of two, so that a node's load seldom changes the result."""
    if task.step_seconds > _SLOW_SECONDS:
        seconds = 2.0 ** round(math.log2(task.step_seconds))
        if (steps := max(int(round(_PLAY_SECONDS * task.cpus / seconds, -4)), _FEWEST_STEPS)) < usual:
            return steps, f"a step takes {1e3 * task.step_seconds:.0f} ms"
    return usual, reason


def _discount(task: Facts, agent: str) -> tuple[float, str]:
    steps = task.longest or 1_000
    if agent == "qlambda":
        return 0.99, "the best of several noisy values drifts upwards over a longer horizon"
    if task.terminates:
        return 0.99, "over a longer horizon, an agent whose episodes can end stops taking risks"
    return round(1 - 1 / min(max(steps, 20), 1_000), 4), f"it looks ahead for about an episode, here {steps:,} steps"


def _schedule(task: Facts, steps: int) -> dict[str, Any]:
    """Labels are kept back until late, since an agent that improves keeps finding play that the model has not seen."""
    return {
        "warmup_steps": min(max(steps // 20, 2_000), 20_000),
        "round_steps": min(max(steps // _ROUNDS, 1_024), 16_384),
        "window": min(max(steps // 4, 10_000), 100_000, max(_WINDOW_BYTES // task.observation_bytes, 2_048)),
        "schedule.until": 0.85,
        "schedule.shape": "hyperbolic",
    }


def _replay(task: Facts, agent: str, shortened: float) -> dict[str, Any]:
    """A run of fewer steps than usual makes up for some of them with updates."""
    updates = _UPDATES[agent] * task.num_envs * min(max(math.sqrt(shortened), 1), 4)
    values: dict[str, Any] = {"agent.gradient_steps": round(updates)}
    if agent == "sac":
        small = spaces.flatdim(task.observations) + spaces.flatdim(task.actions) <= _FEW_INPUTS
        values |= {"agent.policy_kwargs.net_arch": [64, 64]} if small and not task.started else {}
        # stable-baselines3 has returns over several steps only for observations that are one array.
        values["agent.n_steps"] = 3 if task.observations.shape or isinstance(task.observations, spaces.Discrete) else 1
    return values


_DARK_REWARD: dict[str, Any] = {
    "reward.network.encoder.convs": [[16, 6, 4], [16, 4, 2]],
    "reward.network.encoder.gain": 16.0,
    "reward.network.encoder.motion": 0.9,  # Points come from events, and what stands still only costs labels.
    "reward.network.encoder.blur": 0.6,
    "reward.updates_per_label": 0.8,
    "reward.output_penalty": 0.2,
    "reward.scale": 0.12,
}
_RARE_POINTS: dict[str, Any] = {"reward.priority": 0.95, "reward.output_penalty": 1.0}
_DARK_ENCODER: dict[str, Any] = {
    "agent.encoder.convs": [[32, 6, 4], [32, 4, 2]],
    "agent.encoder.units": 256,  # Narrower policies level off well short of a perfect game.
    "agent.encoder.gain": 8.0,  # With the background gone, a ball is a few dim pixels.
    "agent.encoder.norm": True,
    "agent.encoder.motion": 0.85,
    "agent.encoder.blur": 1.0,
    "agent.policy_kwargs.net_arch": [],
}
AT_ONCE: dict[str, Any] = {"learning_starts": 0, "exploration_initial_eps": 0.1}
"""With these, an agent that has been trained plays from the first step, and not at random."""
_PLAYING = {f"agent.{key}": value for key, value in AT_ONCE.items()}
_GENTLE: dict[str, dict[str, Any]] = {
    "ppo": {"agent.learning_rate": 3e-4},
    "sac": {"agent.learning_rate": 5e-4, "agent.ent_coef": "auto_0.01", "agent.learning_starts": 0},
    "qlambda": {"agent.learning_rate": 5e-4, **_PLAYING},
    "dqn": _PLAYING,
}
_GAME_SCHEDULE: dict[str, Any] = {"window": 4_096, "schedule.initial": 0.08, "schedule.until": 0.9}
_GAME_AGENTS: dict[str, dict[str, Any]] = {
    "ppo": {
        **{"agent.overlap": True, "agent.n_steps": 32, "agent.n_epochs": 4, "agent.learning_rate": 7e-4},
        **{"agent.gae_lambda": 0.9, "agent.ent_coef": 0.015, "agent.anneal_entropy": True},
    },
    "qlambda": {
        **{"agent.train_freq": 32, "agent.gradient_steps": 32, "agent.buffer_size": 200_000},
        **{"agent.learning_starts": 8_000, "agent.learning_rate": 5e-4, "agent.relabel_after": 0.25},
        **{"agent.trace_decay": 0.75, "agent.action_gap": 0.5, "agent.target_update_interval": 1_024},
        **{"agent.exploration_fraction": 0.06, "agent.exploration_final_eps": 0.01, "agent.persistence": 1},
    },
    "dqn": {"agent.learning_rate": 3e-4, "agent.target_update_interval": 4_000},
}
DERIVED = frozenset(("steps", "fragment_length", "warmup_steps", "round_steps", "schedule.shape")).union(
    ("agent.gamma", "reward.gain", "reward.clip"),
    _DARK_REWARD,
    _RARE_POINTS,
    _DARK_ENCODER,
    _GAME_SCHEDULE,
    _PLAYING,
    *_GAME_AGENTS.values(),
)
"""Every key that a run may derive."""
