"""Any Gymnasium environment, seals' included."""

import importlib
import itertools
import logging
import math
import sys
import warnings
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import ale_py
import gymnasium as gym
import seals.util
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from prefrl.compute.randomness import derive_seed
from prefrl.config.parts import GymSettings
from prefrl.envs.actions import bounded, lacks_bounds, standard_actions, starts_with_mask
from prefrl.envs.camera import Camera, Filmed, allow_no_display, can_replay, draw, fps_of
from prefrl.envs.copies import Copies, Maker
from prefrl.envs.drawing import CartInView
from prefrl.envs.observations import Reading
from prefrl.envs.pace import workers_for
from prefrl.envs.probe import Findings, play_at_random, time_limit, warn_of_added_limit
from prefrl.envs.replayable import Generators, PrivateGenerators, Replayable
from prefrl.envs.standard import OLD_API, Repeated, Standard, check_interface, native_form
from prefrl.envs.task import Purpose, RunningStatistics, Task, wrap
from prefrl.envs.user_batch import BatchTask, from_maniskill, is_batch
from prefrl.errors import UsageError, missing_extra, suggestion
from prefrl.formats.signature import Signature
from prefrl.targets import call, locate, parameters, plain

logger = logging.getLogger(__name__)

gym.register_envs(ale_py)
gym.register("prefrl/Ball-v0", "prefrl.envs.shipped:Ball", max_episode_steps=60)
gym.register("prefrl/Recall-v0", "prefrl.envs.shipped:Recall", max_episode_steps=200)


def gym_task(settings: GymSettings, threads: int = 1) -> Task:
    """Calls a factory once, to see whether it makes one environment or a batch."""
    if settings.factory is not None and settings.id is None:
        if is_batch(env := _from_factory(settings)):
            return BatchTask(settings, env, partial(_from_factory, settings))
        if isinstance(env, gym.Env):
            env.close()
    return GymTask(settings, threads)


def refuse_visible_score(settings: object) -> None:
    """A reward model would read a bare game's true reward off its screen. Whoever adds wrappers may have hidden it."""
    if isinstance(settings, GymSettings) and settings.has_reward and not settings.wrappers:
        spec = gym.registry.get(str(settings.id).rpartition(":")[2])
        if spec and str(spec.entry_point).startswith("ale_py"):
            raise UsageError(
                f"{spec.id} shows its score, which the reward model would learn to read. "
                f"Use env=atari env.game={spec.kwargs['game']}, which hides it."
            )


@dataclass
class GymTask:
    """The settings are documented in `configs/env/gym.yaml`. It opens one environment at a time, until `make`."""

    settings: GymSettings
    threads: int = 1
    found: Findings | None = field(default=None, init=False)
    """What random play has shown of the task's own episodes."""
    has_callbacks: bool = field(default=False, init=False)
    _spec: EnvSpec | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        settings = self.settings
        self.has_reward, self.success, self.statistics = settings.has_reward, settings.success, RunningStatistics()
        self._require_source()
        with closing(self._wrapped(own_limit=True)) as env:
            self._reading = Reading(env.observation_space, settings.find_images)
            self._stated_limit, self.has_masks = time_limit(env), env.has_wrapper_attr("action_masks")
            self.has_masks = self.has_masks or starts_with_mask(env.action_space, partial(env.reset, seed=0))
            preprocessing = {"wrappers": plain(settings.wrappers)}
            if settings.action_repeat > 1:
                preprocessing["action_repeat"] = settings.action_repeat
            native = native_form(env.observation_space, self._reading.space, env.action_space, self.has_masks)
            self.signature = Signature(self._reading.space, standard_actions(env.action_space), preprocessing, native)
        self._reading.warn_of_left_out()

    @property
    def num_envs(self) -> int:
        return self.settings.num_envs

    def make(self, num_envs: int, purpose: Purpose) -> VectorEnv:
        trains, render = purpose == "train", purpose == "film"
        make = partial(self._make, trains, render, learns=trains)
        return self._copies([make] * num_envs, trains, 0 if render else self._workers)

    def close(self) -> None:
        """Does nothing, since each of its batches closes its own environments."""

    def make_one(self, render: bool = False) -> gym.Env:
        return self._make(True, render)

    def scored_envs(self, num_envs: int) -> int:
        if num_envs == 1 or not self.settings.short_steps:
            return num_envs
        return max(1, num_envs - int(self.settings.short_share * num_envs))

    def camera(self, cameras: int, replay: bool, trains: bool = True) -> Camera:
        unfilmed, filmed = (partial(self._make, trains, render, learns=trains) for render in (False, True))

        stages = itertools.count()

        def stage() -> Replayable:
            make = partial(self._make, trains, render=True)
            if not self._findings().draws_globally:
                return Replayable(make())
            # Each is built from another seed, so that `can_replay` notices if the copies of this task differ.
            return Replayable(PrivateGenerators(make, next(stages)))

        def replayed(num_envs: int) -> VectorEnv:
            return self._copies([unfilmed] * num_envs, trains, self._workers, replayed=True)

        def live(num_envs: int) -> VectorEnv:
            makers: list[Maker] = [lambda: Filmed(filmed())] * cameras + [unfilmed] * num_envs
            return self._copies(makers[:num_envs], trains, self._workers)

        # A replay needs a further copy of the simulator, and observations that do not drift.
        replay = replay and self.num_envs > 1 and not self.statistics
        with closing(stage()) as first:
            fps = fps_of(first)
            if not replay:
                first.reset(seed=0)
                draw(first.render)
            else:
                with closing(stage()) as second:
                    if can_replay(first, second):
                        return Camera(replayed, fps, stage)
                logger.warning(
                    "Episodes do not follow from np_random and the actions, so they are filmed live, which is slower."
                )
        return Camera(live, fps)

    def probe(self) -> Findings:
        findings = self._findings().limited(self.settings.horizon)
        if self.settings.horizon and self.settings.on_end == "reset":
            return replace(findings, lengths=[self.settings.horizon], terminates=False)
        return findings

    def _findings(self) -> Findings:
        if self.found is None:
            generators, horizon = Generators(0), self.settings.horizon
            unused = generators.digest()
            limit = self._stated_limit and math.ceil(self._stated_limit / self.settings.action_repeat)
            with generators.active():
                with closing(self._wrapped(own_limit=True)) as env:
                    check_interface(env, self._standard)
                with closing(self._repeated(self._wrapped(own_limit=not horizon))) as env:
                    found = play_at_random(env, limit, horizon)
            self.found = replace(found, draws_globally=generators.digest() != unused)
            if not (found.limit or horizon):
                warn_of_added_limit(found.limited().limit, "env.horizon=N sets it.")
        return self.found

    def _make(self, trains: bool, render: bool, learns: bool = False) -> gym.Env:
        """Only with `trains` are its episodes changed or cut. One that `learns` moves the wrappers' statistics."""
        horizon = self.settings.horizon if trains else None
        is_unlimited = trains and not (horizon or self._stated_limit or self._findings().limit)
        limit = self.probe().limit if is_unlimited else horizon
        env = self._repeated(self._wrapped(not horizon, render, learns))
        if horizon and self.settings.on_end == "reset":
            # The reset takes a step of its own, so the terminal observation is still seen.
            env = seals.util.AutoResetWrapper(env, discard_terminal_observation=False)
        return gym.wrappers.TimeLimit(env, limit) if limit else env

    def _repeated(self, env: gym.Env) -> gym.Env:
        env, times = self._standard(env), self.settings.action_repeat
        return Repeated(env, times) if times > 1 else env

    def _standard(self, env: gym.Env) -> gym.Env:
        return Standard(env, self._reading, self.has_reward, self.success)

    def _wrapped(self, own_limit: bool, render: bool = False, learns: bool = False) -> gym.Env:
        if render:
            allow_no_display()
        env = wrap(self._bare({"render_mode": "rgb_array"} if render else {}, own_limit), self.settings.wrappers)
        self.statistics.attach(env, learns)
        if lacks_bounds(env.action_space) and self.settings.action_limit:
            env = gym.Wrapper(env)
            env.action_space = bounded(env.action_space, self.settings.action_limit)
        return CartInView(env) if render and isinstance(env.unwrapped, CartPoleEnv) else env

    def _copies(self, makers: Sequence[Maker], trains: bool, workers: int, replayed: bool = False) -> Copies:
        """Short episodes end at a time limit, whatever the play, and so leak nothing about the task."""
        if self._findings().draws_globally:
            seeds = (derive_seed(index, "train" if trains else "evaluate") for index in range(len(makers)))
            makers = [partial(PrivateGenerators, make, seed) for make, seed in zip(makers, seeds, strict=True)]
        whole = self.scored_envs(len(makers)) if trains else len(makers)
        short = [partial(_with_limit, make, self.settings.short_steps or 0) for make in makers[whole:]]
        batch = Copies([*makers[:whole], *short], self.signature, workers, replayed)
        batch.whole = whole
        return batch

    @cached_property
    def _workers(self) -> int:
        workers = self.settings.workers
        if workers and self.statistics:
            raise UsageError("Workers cannot share the running statistics of these env.wrappers. Set env.workers=0.")
        if workers is not None or self.statistics or self.num_envs == 1:
            return workers or 0
        findings, make = self._findings(), partial(self._make, True, False)
        trial = partial(PrivateGenerators, make, 0) if findings.draws_globally else make
        return workers_for(trial, self.signature, findings, self.num_envs, self.threads, self.has_callbacks)

    def _require_source(self) -> None:
        if (self.settings.id is None) == (self.settings.factory is None):
            raise UsageError("env=gym needs either env.id=ID or env.factory=my_module.make_env.")

    def _bare(self, rendering: Mapping[str, str], own_limit: bool) -> gym.Env:
        if self.settings.factory is not None:
            env = _from_factory(self.settings, **rendering)
            if not isinstance(env, gym.Env):
                raise UsageError(
                    f"The factory must return a Gymnasium environment or a batch of them, not {type(env).__name__}."
                    + (f" {OLD_API}" if hasattr(env, "step") else "")
                )
            return env
        if self._spec:  # A worker lacks what the user's script has registered.
            gym.registry.setdefault(self._spec.id, self._spec)
        name = _registered(str(self.settings.id))
        self._spec = gym.registry.get(name)
        limit = {} if own_limit else {"max_episode_steps": -1}
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*precision lowered")
                if "mujoco" in str(gym.registry[name].entry_point if name in gym.registry else ""):
                    importlib.import_module("mujoco")
                _hush_mujoco()
                options: Any = {**limit, **self.settings.kwargs, **rendering}
                return from_maniskill(gym.make(name, disable_env_checker=True, **options))
        except (gym.error.DependencyNotInstalled, ImportError) as error:
            if "mujoco" in str(error).lower() and "mujoco-py" not in str(error).replace("_", "-"):
                raise missing_extra(name, "mujoco") from None
            raise UsageError(f"Cannot make {name}: {error}") from None
        except (TypeError, gym.error.Error) as error:
            if "inherit from the gymnasium.Env" in str(error) or "incompatible with Gym" in str(error):
                raise UsageError(f"{name} is no Gymnasium environment. {OLD_API}") from None
            if "render_mode" in str(error) and rendering:
                raise UsageError(f"{name} takes no render_mode='rgb_array', so it cannot be filmed.") from None
            if not self.settings.kwargs:
                raise
            raise UsageError(f"Cannot make {name} with these env.kwargs: {error}") from None


def _from_factory(settings: GymSettings, **rendering: str) -> Any:
    factory = locate(settings.factory) if isinstance(settings.factory, str) else settings.factory
    size = {"num_envs": settings.num_envs} if "num_envs" in parameters(factory) else {}
    _hush_mujoco()
    return from_maniskill(call(factory, "env.kwargs", settings.kwargs, **size, **rendering))


def _with_limit(make: Maker, steps: int) -> gym.Env:
    return gym.wrappers.TimeLimit(make(), steps)


def _hush_mujoco() -> None:
    """Replaces MuJoCo's own handler, which would complain of Gymnasium's models each time, and write a log file."""
    if mujoco := sys.modules.get("mujoco"):
        mujoco.set_mju_user_warning(_mujoco_warning)


def _mujoco_warning(message: str) -> None:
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
        if (old := sys.modules.get("gym.envs.registration")) and name in getattr(
            old.registry, "env_specs", old.registry
        ):
            hint = f" The old gym package has it. {OLD_API}"
        raise UsageError(f"Gymnasium has no environment '{name}'.{hint}")
    return name
