"""The facts of a task, and the rules that fill a run's `auto` settings from them. The agents' are in `agents/`.

No rule is told the task's name or its true reward, and none depends on the clock or the machine.
`docs/configuration.md` gives the rules in words.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gymnasium import Space

_ROUNDS = 40
_FRAGMENT_STEPS = 25
_WINDOW_BYTES = 100_000_000
_LARGE_PICTURE = 64
_GAME_LABELS = 3_000
"""A game with fewer labels than this gets longer fragments and more updates for each."""
_FEW_ENVS = 64
"""The caps on the warm-up, the round and the window hold for up to this many environments, and grow beyond."""


@dataclass(frozen=True, kw_only=True)
class Facts:
    """What is known of a run when its defaults are derived. A text task has no spaces."""

    observations: Space | None = None
    actions: Space | None = None
    observation_bytes: int = 1
    picture_side: int = 0
    """The pixels along the longest side of any picture among the observations."""
    game: bool = False
    """Whether the pictures are stacked frames of an arcade game."""
    dark: bool = False
    """Whether their background has been taken off."""

    plays: bool = False
    """Whether the agent plays a control task. Only then does a probe of random play give the next fields."""
    num_envs: int = 1
    masks: bool = False
    longest: int | None = None
    """The most steps of an episode, if that is known."""
    lengths: tuple[int, ...] = ()
    """The steps of each episode of random play."""
    terminates: bool = False
    fragment_length: int = _FRAGMENT_STEPS
    """The steps of the longest fragment that suits the episodes."""
    fps: float = 0.0
    """If people or a model will look at the clips, the steps in a second of the task's own time."""
    start: str | None = None
    """If the run starts from a trained agent, the option of `agent` that trains it."""
    start_target: str | None = None
    """The import path of that agent's algorithm, where the option does not name it."""
    start_memory: int = 1
    """How many observations that agent sees at once."""
    clones: bool = False
    """Whether the agent first clones demonstrations."""

    steps: int = 1
    """The run's budget."""
    labels: int = 0
    """How many answers it asks for."""
    agent: Mapping[str, Any] = field(default_factory=dict)
    """The agent's settings that are not left to `auto`."""

    @property
    def pictures(self) -> bool:
        return self.picture_side > 0


class Derived(NamedTuple):
    value: Any
    reason: str


def clip(value: int, low: int, high: int) -> int:
    return min(max(value, low), high)


def count_of(value: Any, otherwise: int) -> int:
    """Returns a setting that has not been validated yet as a count. A wrong one is refused afterwards."""
    return int(value) if isinstance(value, int | float) and 1 <= value < math.inf else otherwise


def fewest_steps(facts: Facts) -> Derived:
    """Returns the budget in which each environment, however many there are, sees whole episodes and many updates."""
    each = clip(5 * (facts.longest or 1_000), 500, 4_000) if facts.plays else 0
    return Derived(facts.num_envs * each, f"each of the {facts.num_envs:,} environments needs to play {each:,}")


def convolutions(facts: Facts, filters: int) -> Derived:
    """Returns three layers, of which the later two have so many filters."""
    stride = 4 if facts.picture_side >= _LARGE_PICTURE else 2
    layers = [[16, 2 * stride, stride], [filters, 4, 2], [filters, 3, 2]]
    return Derived(layers, f"the first stride is 2, or 4 for pictures of {_LARGE_PICTURE} pixels or more")


def run_defaults(facts: Facts) -> dict[str, Derived]:
    """Returns, by dotted key, the values outside the agent's section, except for `steps`."""
    for_game = Derived(round(0.8 * _scarcity(facts), 2), "the fewer labels a game has, the more updates each gets")
    return _budgets(facts) | {
        "reward.network.encoder.convs": convolutions(facts, 16),
        "reward.updates_per_label": for_game if facts.game else Derived(2.0, "that is usual"),
    }


def _scarcity(facts: Facts) -> float:
    """Returns a factor from 1, for a game's usual labels or more, to 2.4."""
    return min(max(math.sqrt(_GAME_LABELS / (facts.labels or _GAME_LABELS)), 1), 2.4)


def _budgets(facts: Facts) -> dict[str, Derived]:
    if not facts.plays:
        fixed = {"fragment_length": None, "warmup_steps": 10_000, "round_steps": 2_048, "window": 10_000}
        schedule = {"schedule.initial": 0.2, "schedule.until": 0.7, "schedule.shape": "constant", "eval.steps": None}
        return {key: Derived(x, "no control task is played") for key, x in (fixed | schedule).items()}

    steps, width = facts.steps, max(facts.num_envs // _FEW_ENVS, 1)
    window = min(clip(steps // 4, 10_000, 100_000 * width), max(_WINDOW_BYTES // facts.observation_bytes, 2_048))
    late = "an agent that improves keeps finding play that the model has not seen"
    return {
        "fragment_length": _fragment_length(facts),
        "warmup_steps": Derived(clip(steps // 20, 2_000, 20_000 * width), "it is about a twentieth of the steps"),
        "round_steps": Derived(clip(steps // _ROUNDS, 1_024, 16_384 * width), f"a run has about {_ROUNDS} rounds"),
        "window": Derived(window, "it is about a quarter of the steps, and at most 100 MB"),
        "schedule.initial": _first_share(facts),
        "schedule.until": Derived(0.85, late),
        "schedule.shape": Derived("hyperbolic", late),
        "eval.steps": Derived(steps, "an evaluation should take no longer than the training"),
    }


def _fragment_length(facts: Facts) -> Derived:
    usual, second = min(_FRAGMENT_STEPS, facts.fragment_length), math.ceil(facts.fps)
    if facts.game and (longer := min(round(usual * _scarcity(facts)), facts.longest or 1_000)) > max(usual, second):
        return Derived(longer, "a game's points are rare, so few labels need clips that hold more of them")
    if (watchable := min(second, facts.longest or second)) > usual:
        return Derived(watchable, f"a clip must be long enough to be watched, and a second has {second} steps")
    return Derived(usual, "short clips show which step mattered")


def _first_share(facts: Facts) -> Derived:
    if facts.start:
        return Derived(0.4, "the first labels must already show a trained agent what to change")
    if facts.game:
        return Derived(0.08, "random play shows little of a game")
    return Derived(0.2, "the first model needs that share of the labels")
