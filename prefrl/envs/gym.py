"""Any Gymnasium environment, seals' included."""

import importlib
import logging
import warnings
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import ale_py
import gymnasium as gym
import seals.util
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

from prefrl.config.parts import GymSettings
from prefrl.envs.camera import Camera, Filmed, WithRenderStates, allow_no_display, can_replay, fps_of
from prefrl.envs.cartpole import CartInView
from prefrl.envs.interface import check_interface
from prefrl.envs.repeat import Repeated
from prefrl.envs.replayable import Replayable
from prefrl.envs.standard import Standard
from prefrl.envs.task import Purpose, wrap
from prefrl.envs.watch import WHOLE
from prefrl.errors import UsageError, missing_extra, suggestion
from prefrl.formats.signature import Signature
from prefrl.targets import call, locate, plain

logger = logging.getLogger(__name__)

gym.register_envs(ale_py)
gym.register("prefrl/Ball-v0", "prefrl.envs.ball:Ball", max_episode_steps=60)
gym.register("prefrl/Recall-v0", "prefrl.envs.recall:Recall", max_episode_steps=200)

_PROBE_EPISODES = 20
_PROBE_STEPS = 1_000
"""The probe starts no further episode after this many steps, once it has two."""
_ENDLESS = 30_000


@dataclass
class GymTask:
    """The settings are documented in `configs/env/gym.yaml`."""

    settings: GymSettings

    def __post_init__(self) -> None:
        self.has_reward, self.success = self.settings.has_reward, self.settings.success
        self._require_source()
        with closing(self.make_one()) as env:
            preprocessing = {"wrappers": plain(self.settings.wrappers)}
            if self.settings.action_repeat > 1:
                preprocessing["action_repeat"] = self.settings.action_repeat
            self.signature = Signature(env.observation_space, env.action_space, preprocessing)

    def make(self, num_envs: int, purpose: Purpose) -> VectorEnv:
        return self._vector([self.make_one(render=purpose == "film") for _ in range(num_envs)], purpose)

    def scored_envs(self, num_envs: int) -> int:
        if num_envs == 1 or not self.settings.short_steps:
            return num_envs
        return max(1, num_envs - int(self.settings.short_share * num_envs))

    def camera(self, cameras: int, replay: bool) -> Camera:
        def stage() -> Replayable:
            return Replayable(self.make_one(render=True))

        def replayed(num_envs: int) -> VectorEnv:
            env = self._vector([self.make_one() for _ in range(num_envs)], "train")
            return WithRenderStates(env, env.envs)

        def live(num_envs: int) -> VectorEnv:
            filmed = [Filmed(self.make_one(render=True)) for _ in range(min(cameras, num_envs))]
            others = [self.make_one() for _ in range(cameras, num_envs)]
            return WithRenderStates(self._vector([*filmed, *others], "train"), filmed)

        with closing(stage()) as first, closing(stage()) as second:
            repeats, fps = can_replay(first, second), fps_of(first)
        if replay and not repeats:
            logger.warning(
                "Episodes do not follow from np_random and the actions, so they are filmed live, which is slower."
            )
        return Camera(replayed, fps, stage) if replay and repeats else Camera(live, fps)

    def probe(self, seed: int) -> list[int]:
        with closing(wrap(self._bare({}), self.settings.wrappers)) as env:
            check_interface(env, seed, partial(Standard, has_reward=self.has_reward, success=self.success))
        if self.settings.horizon:
            return [self.settings.horizon]
        lengths: list[int] = []
        with closing(self.make_one()) as env:
            env.action_space.seed(seed)
            while len(lengths) < 2 or (len(lengths) < _PROBE_EPISODES and sum(lengths) < _PROBE_STEPS):
                env.reset(seed=seed + len(lengths))
                steps = 1
                while not any(env.step(env.action_space.sample())[2:4]):
                    steps += 1
                    if steps > _ENDLESS:
                        raise UsageError(
                            f"An episode did not end in {_ENDLESS:,} steps of random play, so there is no "
                            "return to report. Give episodes a length with env.horizon=N."
                        )
                lengths.append(steps)
        return lengths

    def make_one(self, render: bool = False) -> gym.Env:
        if render:
            allow_no_display()
        env = wrap(self._bare({"render_mode": "rgb_array"} if render else {}), self.settings.wrappers)
        env = CartInView(env) if render and isinstance(env.unwrapped, CartPoleEnv) else env
        env = Standard(env, self.has_reward, self.success)
        if self.settings.action_repeat > 1:
            env = Repeated(env, self.settings.action_repeat)
        if self.settings.horizon is None:
            return env
        if self.settings.on_end == "absorb":
            env = seals.util.AbsorbAfterDoneWrapper(env)
        else:
            # The reset takes a step of its own, so the terminal observation is still seen.
            env = seals.util.AutoResetWrapper(env, discard_terminal_observation=False)
        return gym.wrappers.TimeLimit(env, self.settings.horizon)

    def _vector(self, envs: Sequence[gym.Env], purpose: Purpose) -> SyncVectorEnv:
        """Short episodes end at a time limit, whatever the play, and so leak nothing about the task."""
        whole = self.scored_envs(len(envs)) if purpose == "train" else len(envs)
        envs = [*envs[:whole], *(gym.wrappers.TimeLimit(env, self.settings.short_steps or 0) for env in envs[whole:])]
        vector = SyncVectorEnv([partial(Replayable, env) for env in envs], autoreset_mode=AutoresetMode.SAME_STEP)
        vector.metadata = {**vector.metadata, WHOLE: whole}
        return vector

    def _require_source(self) -> None:
        if (self.settings.id is None) == (self.settings.factory is None):
            raise UsageError("env=gym needs either env.id=ID or env.factory=my_module.make_env.")

    def _bare(self, rendering: Mapping[str, str]) -> gym.Env:
        if self.settings.factory is not None:
            factory = locate(self.settings.factory) if isinstance(self.settings.factory, str) else self.settings.factory
            env = call(factory, "env.kwargs", self.settings.kwargs, **rendering)
            if not isinstance(env, gym.Env):
                raise UsageError(f"The factory must return one Gymnasium environment, not {type(env).__name__}.")
            return env
        name = _registered(str(self.settings.id))
        own_limit = {"max_episode_steps": -1} if self.settings.horizon else {}
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*precision lowered")
                if "mujoco" in str(gym.registry[name].entry_point if name in gym.registry else ""):
                    importlib.import_module("mujoco").set_mju_user_warning(_mujoco_warning)
                return gym.make(name, disable_env_checker=True, **{**own_limit, **self.settings.kwargs, **rendering})
        except (gym.error.DependencyNotInstalled, ImportError) as error:
            if "mujoco" in str(error).lower() and "mujoco-py" not in str(error).replace("_", "-"):
                raise missing_extra(name, "mujoco") from None
            raise UsageError(f"Cannot make {name}: {error}") from None
        except (TypeError, gym.error.Error) as error:
            if "render_mode" in str(error) and rendering:
                raise UsageError(f"{name} takes no render_mode='rgb_array', so it cannot be filmed.") from None
            if not self.settings.kwargs:
                raise
            raise UsageError(f"Cannot make {name} with these env.kwargs: {error}") from None


def _mujoco_warning(message: str) -> None:
    """Replaces MuJoCo's own handler, which would complain of Gymnasium's models each time, and write a log file."""
    if "is deprecated" not in message:
        warnings.warn(message, stacklevel=1)


def _registered(env_id: str) -> str:
    """Returns the id without its `module:` prefix, once that module is imported and the id is known."""
    module, _, name = env_id.rpartition(":")
    if module:
        try:
            importlib.import_module(module)
        except ModuleNotFoundError as error:
            raise UsageError(f"Cannot import the module of env.id={env_id}: {error}.") from None
    if name not in gym.registry and not any(known.startswith(f"{name}-v") for known in gym.registry):
        hint = suggestion(name, gym.registry) or " If a module of yours registers it, write MODULE:ID."
        raise UsageError(f"Gymnasium has no environment '{name}'.{hint}")
    return name
