"""The things that pass through the loop, and the roles that handle them."""

from __future__ import annotations

import json
import math
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from prefrl.errors import UsageError
from prefrl.formats import codec
from prefrl.sequences import join

Columns = Mapping[str, np.ndarray]
Messages = list[dict[str, Any]]
"""A conversation. Each message has a `role` and a `content`, and may have `tool_calls`."""
Marks = tuple[float, ...]
PLACES = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth")
"""The names under which a query's fragments are stored. It has no more than these."""
OBS = "obs"
"""The observation's column. The parts of a Dict observation are named `obs.KEY`."""
PER_STEP = ("action", "true_reward", "terminated")
"""The stored columns that have a row for each step. Those of the observations have one more."""


def to_columns(observation: Any) -> dict[str, Any]:
    if isinstance(observation, Mapping):
        return {f"{OBS}.{key}": part for key, part in observation.items()}
    return {OBS: observation}


def from_columns(columns: Mapping[str, Any]) -> Any:
    return columns[OBS] if OBS in columns else {k.removeprefix(f"{OBS}."): v for k, v in columns.items()}


@dataclass(frozen=True, eq=False)
class Trajectory:
    """Consecutive steps of one episode. Its arrays may be views of a whole rollout."""

    states: Columns
    """The observations. They have one row more than there are steps, so that each next observation is stored once."""
    actions: np.ndarray
    """The actions, as the environment received them."""
    privileged: Columns = field(default_factory=dict)
    """The column `true_reward`, which only teachers and evaluation may read. Batching never does."""
    episode: int = 0
    start: int = 0
    """The place of the first step within `episode`, by which pieces can be stitched."""
    learned_rewards: np.ndarray | None = None
    """The rewards that the agent was trained on, if it was."""
    render_states: np.ndarray | None = None
    """For each played step, the state that is needed to render it. Only teachers use it, and no label keeps it."""
    messages: Messages | None = None
    """The text of a whole conversation, which the tokens alone do not divide into turns."""
    terminated: bool = False
    """Whether the episode ends by itself within these steps. A time limit is no such ending."""
    absorbed: int = 0
    """How many of the last steps come after that ending. They repeat its observation and action, at no true reward."""
    void: bool = False
    """Whether it is a step that the simulator spent on a reset. No model sees it, and no learner replays it."""
    masks: np.ndarray | None = None
    """Which choices were allowed at each step, as (steps, choices), if the task says. No fragment keeps them."""

    def __post_init__(self) -> None:
        for extra, columns in ((1, self.states), (0, self.privileged)):
            for name, column in columns.items():
                if len(column) != len(self) + extra:
                    raise UsageError(
                        f"{len(self)} actions need {len(self) + extra} rows of {name!r}, not {len(column)}."
                    )

    def __len__(self) -> int:
        return len(self.actions)

    @property
    def observations(self) -> Any:
        """The observations as (steps + 1, ...), or a dict of such arrays."""
        return from_columns(self.states)

    def cut(self, start: int, stop: int) -> Trajectory:
        """Returns a view of steps `start` to `stop - 1`. Wrap it in a `Fragment` to keep it."""
        if not 0 <= start < stop <= len(self):
            raise UsageError(f"Cannot cut steps {start} to {stop} from a trajectory of {len(self)}.")
        played = len(self) - self.absorbed
        return Trajectory(
            {name: column[start : stop + 1] for name, column in self.states.items()},
            self.actions[start:stop],
            {name: column[start:stop] for name, column in self.privileged.items()},
            self.episode,
            self.start + start,
            render_states=None if self.render_states is None else self.render_states[start:stop],
            terminated=self.terminated and stop >= played,
            absorbed=max(stop - max(start, played), 0),
            masks=None if self.masks is None else self.masks[start:stop],
        )

    def padded(self, steps: int) -> Trajectory:
        """Returns a terminated trajectory with so many more steps in the absorbing state."""

        def lengthened(column: np.ndarray, mode: Any = "edge") -> np.ndarray:
            return np.pad(column, [(0, steps)] + [(0, 0)] * (column.ndim - 1), mode)

        return replace(
            self,
            states={name: lengthened(column) for name, column in self.states.items()},
            actions=lengthened(self.actions),
            privileged={name: lengthened(column, "constant") for name, column in self.privileged.items()},
            learned_rewards=None,
            masks=None,
            absorbed=self.absorbed + steps,
        )

    def played(self) -> Trajectory:
        """Returns the steps up to the ending, if there is one."""
        return self.cut(0, len(self) - self.absorbed) if self.absorbed else self

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Returns the named arrays in which steps are stored, without anything privileged."""
        arrays = {**self.states, "action": self.actions}
        if self.terminated:
            arrays["terminated"] = np.arange(len(self)) >= len(self) - self.absorbed - 1
        if self.messages:
            arrays["messages"] = np.frombuffer(json.dumps(self.messages).encode(), np.uint8)
        return arrays

    @staticmethod
    def from_arrays(arrays: Columns) -> Trajectory:
        states = {name: array for name, array in arrays.items() if name not in (*PER_STEP, "messages")}
        privileged = {"true_reward": arrays["true_reward"]} if "true_reward" in arrays else {}
        messages = json.loads(arrays["messages"].tobytes()) if "messages" in arrays else None
        over = int(np.count_nonzero(flags := arrays.get("terminated", ())))
        if "terminated" in arrays and (
            np.shape(flags) != arrays["action"].shape[:1] or any(flags[: len(flags) - over])
        ):
            raise UsageError("'terminated' must be one flag per step, which stays true once the episode has ended.")
        ending: Any = {"terminated": over > 0, "absorbed": max(over - 1, 0)}
        return Trajectory(states, arrays["action"], privileged, messages=messages, **ending)

    @staticmethod
    def stitch(pieces: Sequence[Trajectory]) -> Trajectory:
        """Joins pieces that follow one another in an episode."""
        first, *rest = pieces
        if not rest:
            return first
        return Trajectory(
            join([first.states, *({k: v[1:] for k, v in piece.states.items()} for piece in rest)]),
            join([piece.actions for piece in pieces]),
            join([piece.privileged for piece in pieces]),
            first.episode,
            first.start,
            render_states=None if first.render_states is None else join([piece.render_states for piece in pieces]),
            terminated=rest[-1].terminated,
            absorbed=rest[-1].absorbed,
            masks=None if any(x.masks is None for x in pieces) else join([piece.masks for piece in pieces]),
        )


@dataclass(frozen=True, slots=True)
class Fragment:
    """A compressed, read-only copy of a few steps. It holds no array of theirs, so it cannot be a view."""

    steps: int
    public: bytes = field(repr=False)
    privileged: bytes | None = field(default=None, repr=False)
    render_states: np.ndarray | None = field(default=None, repr=False, compare=False)
    frames: np.ndarray | None = field(default=None, repr=False, compare=False)
    """A few rendered steps as (frames, height, width, 3) bytes, for a teacher that has asked for them."""

    @staticmethod
    def copy_of(trajectory: Trajectory) -> Fragment:
        return Fragment(
            len(trajectory),
            codec.encode(trajectory.to_arrays()),
            codec.encode(trajectory.privileged) if trajectory.privileged else None,
            None if trajectory.render_states is None else trajectory.render_states.copy(),
        )

    def __len__(self) -> int:
        return self.steps

    def open(self) -> Trajectory:
        """Returns the observations and actions, without anything privileged."""
        return Trajectory.from_arrays(codec.decode(self.public))

    def whole(self) -> Trajectory:
        """Returns the steps with all that only teachers and evaluation may read."""
        privileged = codec.decode(self.privileged) if self.privileged else {}
        return replace(self.open(), privileged=privileged, render_states=self.render_states)

    @property
    def observations(self) -> Any:
        return self.open().observations

    @property
    def actions(self) -> np.ndarray:
        return self.open().actions

    @property
    def terminated(self) -> bool:
        """Whether the episode ends by itself within these steps. The steps after that are `absorbed`."""
        return self.open().terminated

    @property
    def absorbed(self) -> int:
        return self.open().absorbed

    @property
    def messages(self) -> Messages | None:
        """The conversation, or None unless the task is text."""
        return self.open().messages

    @property
    def true_rewards(self) -> np.ndarray | None:
        """The true reward of each step. It is None if the task has none, and once the fragment is in the dataset."""
        return None if self.privileged is None else codec.decode(self.privileged)["true_reward"]


@dataclass(frozen=True, slots=True)
class Query:
    """The fragments that a teacher is shown at once. Most queries are a pair, and `of` takes any number."""

    first: Fragment
    second: Fragment | None = None
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    further: tuple[Fragment, ...] = ()

    @staticmethod
    def of(fragments: Iterable[Fragment], id: str | None = None) -> Query:
        first, *rest = fragments
        return Query(first, rest[0] if rest else None, uuid.uuid4().hex if id is None else id, tuple(rest[1:]))

    @property
    def fragments(self) -> tuple[Fragment, ...]:
        return (self.first,) if self.second is None else (self.first, self.second, *self.further)

    def open(self) -> tuple[Trajectory, ...]:
        return tuple(fragment.open() for fragment in self.fragments)


@dataclass(frozen=True, slots=True, init=False)
class Comparison:
    """A query with its answer. For a pair, `p_first` may stand for the marks `(p_first, 1 - p_first)`."""

    query: Query
    marks: Marks | None
    """A number for each fragment, which is higher for a better one, or None for a skip."""
    kind: str
    """The name of the kind of answer, which says what else the numbers mean."""
    authors: tuple[str, ...]
    """Who gave it, where that is known."""

    def __init__(
        self, query: Query, marks: Any = None, kind: str = "pairs", authors: Sequence[str] = (), *, p_first: Any = None
    ) -> None:
        marks = to_marks(marks if p_first is None else p_first, len(query.fragments))
        for name, value in {"query": query, "marks": marks, "kind": kind, "authors": tuple(authors)}.items():
            object.__setattr__(self, name, value)

    @property
    def p_first(self) -> float | None:
        """1 if the first fragment is better than the second, 0 if it is worse, 0.5 for a tie, and None if unsaid."""
        if self.marks is None or len(self.marks) == 1:
            return None
        return self.marks[0] if is_share(self.marks) else float(1 + np.sign(self.marks[0] - self.marks[1])) / 2


def is_share(marks: Marks) -> bool:
    """Returns whether these are the marks of a pair that `p_first` stands for."""
    return len(marks) == 2 and min(marks) >= 0 and abs(sum(marks) - 1) < 1e-12


def to_marks(answer: Any, fragments: int) -> Marks | None:
    """Returns an answer about so many fragments as marks, or refuses it."""
    if answer is None:
        return None
    try:
        marks = tuple(map(float, answer)) if np.ndim(answer) else (float(answer),)
    except (TypeError, ValueError):
        marks = ()
    if fragments == 2 and len(marks) < 2:
        if not (marks and 0 <= marks[0] <= 1):
            raise UsageError(f"p_first must lie between 0 and 1, or be None to skip; got {answer!r:.80}.")
        return marks[0], 1 - marks[0]
    if len(marks) != fragments or not all(map(math.isfinite, marks)):
        raise UsageError(f"An answer needs a finite number for each fragment, here {fragments}; got {answer!r:.80}.")
    return marks


Pair = tuple[Trajectory, Trajectory]


class Comparisons(Protocol):
    """The dataset as others see it: the newest answers, oldest first."""

    added: int
    """How many ever entered, evicted ones too."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int) -> Comparison: ...

    def __iter__(self) -> Iterator[Comparison]: ...


class Reward(Protocol):
    """Whatever an agent can be trained on."""

    @property
    def version(self) -> Any:
        """A value that changes whenever the rewards do."""

    @property
    def context(self) -> int:
        """How many steps, the scored one included, a reward may depend on."""

    def score(self, trajectories: Sequence[Trajectory]) -> np.ndarray:
        """Returns the rewards of all the trajectories, end to end, as (members, steps)."""


class RewardModel(Reward, Protocol):
    """A reward that learns. If it has `snapshot()`, agents are scored by the copy that this returns."""

    version: int
    """A number that rises with each fit. At 0 the model knows nothing yet."""
    context: int

    def fit(self, dataset: Comparisons) -> None: ...

    def prefer(self, pairs: Sequence[Sequence[Trajectory]]) -> np.ndarray:
        """Returns the probability that the first of each pair is better, as (members, pairs)."""


class Agent(Protocol):
    """Both methods play at least `steps` steps and return them, so queries cost no extra play."""

    def collect(self, steps: int) -> list[Trajectory]:
        """Plays while there is no reward to learn from."""

    def train(self, reward: RewardModel, steps: int, done: int, total: int) -> list[Trajectory]:
        """Plays and learns, `done` steps into a run of `total`."""


class Teacher(Protocol):
    def ask(self, queries: Sequence[Query]) -> None:
        """Returns at once."""

    def answers(self) -> Sequence[Comparison]:
        """Returns whatever was answered since the last call."""


class Candidates(Protocol):
    def add(self, trajectories: Sequence[Trajectory]) -> None: ...

    def pairs(self, count: int, rng: np.random.Generator) -> Sequence[Pair]:
        """Returns random pairs of equally long views; none if nothing is long enough yet."""


class Selector(Protocol):
    def select(
        self,
        candidates: Candidates,
        count: int,
        reward: RewardModel,
        dataset: Comparisons,
        rng: np.random.Generator,
    ) -> Sequence[Query]:
        """Returns at most `count` queries."""
