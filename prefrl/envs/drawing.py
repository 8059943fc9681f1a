"""The frames of a clip, and the pictures that a task does not draw: of recorded steps, an ending, and a lost cart."""

import math
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.classic_control import PendulumEnv
from PIL import Image, ImageDraw, ImageFont

from prefrl.core import Trajectory
from prefrl.envs.camera import Renderer, draw, fps_of, simplify_scene
from prefrl.errors import UsageError
from prefrl.video import clip_rate, pictures

Pose = Callable[[Any, np.ndarray, int], None]
"""Puts an unwrapped environment into the state of one row of a fragment's observations."""


@dataclass
class ObservedImages:
    column: str
    fps: float = 15

    def frames(self, trajectory: Trajectory, steps: Container[int] | None = None) -> Iterator[np.ndarray]:
        shown = pictures(trajectory.states[self.column][1:])
        return (frame for step, frame in enumerate(shown) if steps is None or step in steps)

    def close(self) -> None:
        pass


class Posing:
    """Refuses an environment from `make` whose state does not follow from its observation."""

    def __init__(self, make: Callable[[], gym.Env]) -> None:
        self._make = make
        self._env: gym.Env | None = None
        with make() as env:
            self._pose, self.fps = _pose_of(env), fps_of(env)
            draw(env.render)

    def frames(self, trajectory: Trajectory, steps: Container[int] | None = None) -> Iterator[np.ndarray]:
        if self._env is None:
            self._env = self._make()
            simplify_scene(self._env)
            self._env.reset(seed=0)
        for step in range(len(trajectory)):
            if steps is None or step in steps:
                self._pose(self._env.unwrapped, trajectory.observations, step + 1)
                yield draw(self._env.render)

    def close(self) -> None:
        if self._env:
            self._env.close()


def _pose_of(env: gym.Env) -> Pose:
    inner: Any = env.unwrapped
    seen = env.reset(seed=0)[0]
    if isinstance(inner, PendulumEnv) and np.shape(seen) == (3,):
        return lambda posed, rows, row: setattr(posed, "state", np.array([np.arctan2(*rows[row, 1::-1]), rows[row, 2]]))
    if _begins_with(seen, getattr(inner, "state", None)) and np.shape(seen) == np.shape(inner.state):
        return lambda posed, rows, row: setattr(posed, "state", rows[row].astype(float))
    repeat = env.get_wrapper_attr("action_repeat") if env.has_wrapper_attr("action_repeat") else 1
    for hidden in range(3) if hasattr(inner, "set_state") else ():
        if _begins_with(seen, np.r_[inner.data.qpos[hidden:], inner.data.qvel]):
            return lambda posed, rows, row: _pose_joints(posed, rows[: row + 1], hidden, posed.dt * repeat)
    raise UsageError(
        f"These episodes have no images, and the state of {type(inner).__name__} does not follow from its "
        "observations, so they cannot be drawn. Use a teacher that reads the observations."
    )


def _begins_with(seen: Any, state: Any) -> bool:
    return np.ndim(seen) == np.ndim(state) == 1 and len(seen) >= len(state) and np.allclose(seen[: len(state)], state)


def _pose_joints(env: Any, rows: np.ndarray, hidden: int, seconds: float) -> None:
    """The first `hidden` positions are not observed, and so are integrated from their velocities, `seconds` apart."""
    joints = env.model.nq - hidden
    velocities = rows[:, joints : joints + env.model.nv]
    env.set_state(np.r_[seconds * velocities[1:, :hidden].sum(axis=0), rows[-1, :joints]], velocities[-1])


_WORDS = "ENDED"
"""They must not say whether the ending is good."""
_MOST_FPS = 30
"""A clip has no more frames than this for each second that it plays."""


def film(camera: Renderer, trajectory: Trajectory) -> tuple[Iterator[np.ndarray], float]:
    """Returns the frames of a clip and their rate. Of a fast task, only every few steps are drawn, and the last."""
    steps = len(trajectory)
    rate = clip_rate(steps, camera.fps)
    shown = range(steps - 1, -1, -math.ceil(rate / _MOST_FPS))
    return with_ending(camera, trajectory, shown), rate * len(shown) / steps


def with_ending(camera: Renderer, trajectory: Trajectory, steps: Container[int] | None = None) -> Iterator[np.ndarray]:
    """Yields the frames of `steps`. From the step that ends the episode on, they are that step's, with a banner."""
    if not trajectory.terminated:
        yield from camera.frames(trajectory, steps)
        return
    played = trajectory.played()
    wanted, last = [step for step in range(len(trajectory)) if steps is None or step in steps], len(played) - 1
    drawn = sorted({min(step, last) for step in wanted})
    for step, frame in zip(drawn, camera.frames(played, set(drawn)), strict=True):
        yield from [frame] if step < last else [_marked(frame)] * sum(later >= last for later in wanted)


def _marked(frame: np.ndarray) -> np.ndarray:
    """Writes on a band along the top, and leaves the rest to be judged."""
    image = Image.fromarray(frame)
    band, pen = max(min(image.height // 8, image.width // 4), 7), ImageDraw.Draw(image)
    pen.rectangle((0, 0, image.width, band), "black")
    pen.text((image.width / 2, band / 2), _WORDS, "white", ImageFont.load_default(0.8 * band), anchor="mm")
    return np.asarray(image)


_OFF_TRACK = np.array([1.0, 0.82, 0.82])


class CartInView(gym.Wrapper):
    """Draws a cart that has left the track at that end of it, in a red picture."""

    def render(self) -> Any:
        cartpole: Any = self.unwrapped
        state, limit = cartpole.state, cartpole.x_threshold
        if state is None or abs(state[0]) <= limit:
            return self.env.render()
        cartpole.state = (0.9 * limit * np.sign(state[0]), *state[1:])
        try:
            return (np.asarray(self.env.render()) * _OFF_TRACK).astype(np.uint8)
        finally:
            cartpole.state = state
