"""Pictures of exactly the steps that were played, for a teacher to judge.

Pairs are chosen after play, and drawing every step would be far slower than playing it. Each step therefore keeps the
state that is needed to render it later, in `Trajectory.render_states`. Where the episode can be replayed, that is a
note of how to get there. Otherwise it is a compressed frame, and only a few environments are filmed.
"""

import os
import sys
from collections.abc import Callable, Container, Iterator
from ctypes.util import find_library
from itertools import pairwise
from typing import Any, Protocol

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import VectorEnv

from prefrl.core import Trajectory, to_columns
from prefrl.envs.actions import mask_of, random_action
from prefrl.envs.replayable import Replayable
from prefrl.errors import TrainingError, UsageError, missing_extra
from prefrl.formats import codec
from prefrl.formats.signature import has_image

FRAME = "prefrl_frame"
"""The key of the info in which a filmed environment has its picture."""
_FPS = 30
"""The steps per second of a task that tells neither its time step nor its frame rate."""
_TIME_STEPS = (0.001, 0.5)
"""A `dt` outside of this range is taken not to be in seconds."""
_REPEATS = {
    "Repeated": "action_repeat",
    "RepeatAction": "num_repeats",
    "MaxAndSkipObservation": "_skip",
    "MaxAndSkipEnv": "_skip",
}
"""The wrappers that repeat an action (ours, Gymnasium's and stable-baselines3's), and where each keeps how often."""
_SHADOW_PIXELS = 1024
_TRIAL_EPISODES = 10
_TRIAL_STEPS = 50


def fps_of(env: gym.Env | VectorEnv) -> float:
    """Returns how many of the agent's steps make a second of the task's own time.

    A time step `dt` counts before `render_fps`, which many tasks set only to look well.
    """
    stated = env.metadata.get("render_fps")
    if isinstance(env, gym.Wrapper):
        if stated and stated != env.env.metadata.get("render_fps"):
            return float(stated)
        return fps_of(env.env) / vars(env).get(_REPEATS.get(type(env).__name__, ""), 1)
    seconds = getattr(env, "dt", None)
    if isinstance(seconds, float | np.floating) and _TIME_STEPS[0] <= seconds <= _TIME_STEPS[1]:
        return round(1 / float(seconds), 3)
    return float(stated or _FPS)


def simplify_scene(env: gym.Env) -> None:
    """Has MuJoCo draw with coarser shadows, and without reflections or antialiasing. Call it before the first picture.

    Without a GPU, those take four fifths of the time. A task that observes pictures is left as it is.
    """
    inner = env.unwrapped
    model = getattr(getattr(inner, "physics", inner), "model", None)  # DeepMind Control keeps it in `physics`.
    if model is not None and hasattr(model, "mat_reflectance") and not has_image(env.observation_space):
        quality = model.vis.quality
        quality.offsamples, quality.shadowsize = 0, min(quality.shadowsize, _SHADOW_PIXELS)
        model.mat_reflectance[:] = 0


class Renderer(Protocol):
    """Draws steps that have been played. Call its methods from one thread."""

    fps: float

    def frames(self, trajectory: Trajectory, steps: Container[int] | None = None) -> Iterator[np.ndarray]:
        """Yields what each of `steps` led to, by default all of them, as (height, width, 3) bytes."""

    def close(self) -> None: ...


class Camera:
    """Renders the steps of the environments from `make`, whose infos have `render_states`."""

    def __init__(
        self, make: Callable[[int], VectorEnv], fps: float, stage: Callable[[], Replayable] | None = None
    ) -> None:
        self.make = make
        self.fps = fps
        self._make_stage = stage
        self._stage: Replayable | None = None

    @property
    def live(self) -> bool:
        return self._make_stage is None

    def frames(self, trajectory: Trajectory, steps: Container[int] | None = None) -> Iterator[np.ndarray]:
        if trajectory.render_states is None:
            raise UsageError("A teacher who looks needs the candidates' fragments as they are: Fragment.copy_of(view).")
        steps = range(len(trajectory)) if steps is None else steps
        if self._make_stage is None:
            yield from (
                codec.decode(render_state)["frame"]
                for step, render_state in enumerate(trajectory.render_states)
                if step in steps
            )
            return
        if not self._stage:
            self._stage = self._make_stage()
            simplify_scene(self._stage)
        stage = self._stage
        origin, actions, count = trajectory.render_states[0]
        stage.replay({**origin, "actions": actions[: count - 1]})
        for step, action in enumerate(trajectory.actions, 1):
            reached = to_columns(stage.step(action)[0])
            if not all(np.array_equal(part, trajectory.states[key][step]) for key, part in reached.items()):
                raise TrainingError(
                    "Replaying an episode did not repeat it, so its clip would show other steps. Draw all the "
                    "environment's randomness from self.np_random, or film it live with teacher.replay=false."
                )
            if step - 1 in steps:
                yield draw(stage.render)

    def close(self) -> None:
        if self._stage:
            self._stage.close()
            self._stage = None


class Filmed(gym.Wrapper):
    """Draws each step at once, before an automatic reset can follow it."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        simplify_scene(env)

    def step(self, action: Any) -> Any:
        *result, info = self.env.step(action)
        return *result, {**info, FRAME: still(draw(self.env.render))}


def can_replay(played: Replayable, stage: Replayable) -> bool:
    """Returns whether a fresh environment repeats the starts of another's episodes, and the last picture.

    Every step is compared, since a replay that has strayed often ends in the right place by chance.
    """
    simplify_scene(played)
    simplify_scene(stage)
    played.action_space.seed(0)
    episodes = []
    for number in range(_TRIAL_EPISODES):
        seen, ended = [played.reset(seed=None if number else 0)[0]], [False]
        while len(seen) <= _TRIAL_STEPS and not any(ended):
            observation, _, *ended, _ = played.step(random_action(played.action_space, mask_of(played, None)))
            seen.append(observation)
        episodes.append((played.history(), seen))
    picture = draw(played.render)

    def repeats(history: dict[str, Any], seen: list[Any]) -> bool:
        if not data_equivalence(stage.replay({**history, "actions": []}), seen[0], exact=True):
            return False
        for step, action in enumerate(history["actions"], 1):
            reached, _, *ended, _ = stage.step(action)
            if not data_equivalence(reached, seen[step], exact=True) or (any(ended) and step < len(seen) - 1):
                return False
        return True

    # Backwards, or whatever carries over from one episode to the next would be repeated too.
    last, *earlier = reversed(episodes)
    return repeats(*last) and np.array_equal(draw(stage.render), picture) and all(repeats(*x) for x in earlier)


def pack_render_states(render_states: np.ndarray) -> dict[str, Any]:
    """Returns the render states of consecutive steps of one episode in a form that a checkpoint can hold."""
    if isinstance(render_states[0], bytes):
        return {
            "frames": b"".join(render_states),
            "sizes": np.array([len(render_state) for render_state in render_states]),
        }
    origin, actions, last = render_states[-1]
    return {"origin": origin, "actions": np.array(actions[:last]), "count": len(render_states)}


def unpack_render_states(packed: dict[str, Any]) -> np.ndarray:
    if "frames" in packed:
        edges = pairwise([0, *np.cumsum(packed["sizes"]).tolist()])
        return np.fromiter((packed["frames"][start:stop] for start, stop in edges), object)
    stop = len(packed["actions"]) + 1
    return np.fromiter(((packed["origin"], packed["actions"], x) for x in range(stop - packed["count"], stop)), object)


def still(frame: np.ndarray) -> bytes:
    return codec.encode({"frame": frame})


def draw(render: Callable[[], Any]) -> np.ndarray:
    try:
        frame = render()
    except gym.error.DependencyNotInstalled:
        raise missing_extra("Drawing this environment", "video") from None
    except NotImplementedError:
        frame = None
    except Exception as error:
        if not any(name in f"{type(error)} {error}" for name in ("mujoco", "GL", "NoneType")):
            raise
        raise UsageError(
            f"The environment cannot be drawn ({error}). Without a display, MuJoCo needs EGL or OSMesa: "
            "apt install libegl1 libgl1-mesa-dri, or libosmesa6 with MUJOCO_GL=osmesa."
        ) from error
    if not isinstance(frame, np.ndarray) or frame.ndim != 3 or frame.shape[2] not in (1, 3, 4):
        raise UsageError("This environment draws no RGB frames (render_mode='rgb_array'), so it cannot be filmed.")
    if frame.dtype.kind in "fb":
        frame = np.rint(frame * (255 if frame.max() < 1.5 else 1)).clip(0, 255)
    return np.ascontiguousarray(np.broadcast_to(frame[..., :3], (*frame.shape[:2], 3)), np.uint8)


def allow_no_display() -> None:
    """Keeps pygame and MuJoCo from looking for a screen. The user's own choices stand."""
    for driver in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER"):
        os.environ.setdefault(driver, "dummy")
    if sys.platform == "linux" and not {"DISPLAY", "MUJOCO_GL"} & os.environ.keys():
        for backend, library in (("egl", "EGL"), ("osmesa", "OSMesa")):
            if find_library(library):
                os.environ.setdefault("MUJOCO_GL", backend)
