"""Atari on ALE's threaded vector environment, with no visible score and no visible end."""

import logging
import re
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import ale_py
import gymnasium as gym
import numpy as np
from ale_py import roms
from ale_py.vector_env import AtariVectorEnv
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv

from prefrl.compute.hardware import patient_threads
from prefrl.config.parts import AtariSettings
from prefrl.envs.batch import Batch
from prefrl.envs.camera import Camera, still
from prefrl.envs.frames import SCREEN, SingleGame, has_seals_boxes, score_mask
from prefrl.envs.probe import Findings
from prefrl.envs.task import Purpose, RunningStatistics, wrap
from prefrl.envs.watch import PENALTY
from prefrl.errors import UsageError, suggestion
from prefrl.formats.signature import Signature
from prefrl.targets import plain

logger = logging.getLogger(__name__)

_OPEN_KWARGS = (
    "frameskip",
    "full_action_space",
    "max_num_frames_per_episode",
    "maxpool",
    "noop_max",
    "repeat_action_probability",
    "use_fire_reset",
)
"""The arguments of `AtariVectorEnv` that leave our preprocessing and scores intact."""


@dataclass
class AtariTask:
    """The settings are documented in `configs/env/atari.yaml`."""

    settings: AtariSettings
    threads: int = 1

    def __post_init__(self) -> None:
        self.has_reward, self.success = self.settings.has_reward, self.settings.success
        self.has_masks, self.statistics = False, RunningStatistics()
        self.rom = _find_rom(self.settings.game)
        for name in self.settings.kwargs.keys() - _OPEN_KWARGS:
            raise UsageError(
                f"Atari has no env.kwargs.{name}.{suggestion(name, _OPEN_KWARGS)} "
                f"It takes {', '.join(_OPEN_KWARGS)}; see also env.size and env.stack."
            )
        if self.settings.on_end == "absorb" and self.settings.horizon is None:
            raise UsageError("env.on_end=absorb would never leave the first game. Set env.horizon=N too.")
        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        masks = self.settings.mask_score
        self.mask = score_mask(self.rom, self.settings.size, self.settings.size) if masks else None
        if masks and self.mask is None:
            logger.warning("The score of %s is not masked: the reward model may learn to read it.", self.rom)
        preprocessing = {
            "game": self.rom,
            "subtract_background": self.settings.subtract_background,
            "frameskip": self.settings.action_repeat,
            "maxpool": self.settings.kwargs.get("maxpool", True),
            "wrappers": plain(self.settings.wrappers),
            # A signature without this key is masked if seals has boxes for its game.
            **({} if masks == has_seals_boxes(self.rom) else {"env.mask_score": masks}),
        }
        with closing(self.make(1, "train")) as env:
            self.signature = Signature(env.single_observation_space, env.single_action_space, preprocessing)

    def make(self, num_envs: int, purpose: Purpose, cameras: int = 0) -> VectorEnv:
        # Evaluation scores whole games, whatever the horizon of training.
        horizon = self.settings.horizon if purpose == "train" else None
        penalty = self.settings.life_penalty if purpose == "train" else 0.0
        env = _Arcade(self, num_envs, horizon, penalty, num_envs if purpose == "film" else min(cameras, num_envs))
        try:
            wrapped = wrap(env, self.settings.wrappers)
        except (AssertionError, UsageError) as error:
            raise UsageError(
                f"Atari runs as one vector environment, so env.wrappers must be vector wrappers, such as "
                f"those in gymnasium.wrappers.vector. ({error})"
            ) from error
        self.statistics.attach(wrapped, learns=purpose == "train")
        return wrapped

    @property
    def num_envs(self) -> int:
        return self.settings.num_envs

    def close(self) -> None:
        """Does nothing, since each of its batches closes its own emulator."""

    def make_one(self, render: bool = False) -> gym.Env:
        return SingleGame(self.make(1, "film" if render else "evaluate"), self.signature)

    def scored_envs(self, num_envs: int) -> int:
        return num_envs

    def camera(self, cameras: int, replay: bool, trains: bool = True) -> Camera:
        """Always live: the vector environment cannot save a state to replay from."""
        return Camera(lambda num_envs: self.make(num_envs, "train" if trains else "evaluate", cameras), self.fps)

    @property
    def fps(self) -> float:
        return 60 / self.settings.action_repeat

    def probe(self) -> Findings:
        return Findings([self.settings.horizon] if self.settings.horizon else [])

    def emulator(self, num_envs: int, **options: Any) -> AtariVectorEnv:
        """Returns an emulator that gives single, unclipped frames.

        We stack them ourselves, and so mask each only once.
        """
        settings = {
            "img_height": self.settings.size,
            "img_width": self.settings.size,
            **self.settings.kwargs,
            **options,
        }
        # Otherwise the first to wake takes the core from the thread that hands out the actions, and the rest wait.
        with patient_threads():
            return AtariVectorEnv(
                self.rom,
                num_envs,
                num_threads=min(self.threads, num_envs),
                stack_num=1,
                reward_clipping=False,
                autoreset_mode=AutoresetMode.SAME_STEP,
                **settings,
            )

    @cached_property
    def background(self) -> np.ndarray:
        """The median frame of a fixed piece of play, so that it is the same in every run."""
        with closing(self.emulator(1, noop_max=0, repeat_action_probability=0.0, full_action_space=False)) as ale:
            ale.reset(seed=0)
            count = int(ale.single_action_space.n)  # type: ignore[attr-defined]
            frames = [ale.step(np.array([step // 4 % count]))[0][0, 0] for step in range(501)]
        return np.median(frames, axis=0).astype(np.uint8)


class _Arcade(Batch):
    """One game after another. `info['game_over']` is for keeping score; the agent never sees it.

    The step that ends a game shows its last frames. The next one is already in the new game,
    whose stack starts as copies of the first frame: zeros would be unlike anything else in play.
    """

    def __init__(self, task: AtariTask, num_envs: int, horizon: int | None, penalty: float, cameras: int) -> None:
        self._task, self._horizon, self._penalty = task, horizon, penalty
        self._ale = task.emulator(num_envs)
        # Given the same seed and actions, a second emulator draws the same game in colour.
        self._camera = task.emulator(cameras, grayscale=False, img_height=210, img_width=160) if cameras else None
        self._render_states = [b""] * cameras
        self._score = None if task.mask is None else score_mask(task.rom, *SCREEN)
        stack = spaces.Box(0, 255, (task.settings.stack, task.settings.size, task.settings.size), np.uint8)
        super().__init__(num_envs, stack, self._ale.single_action_space)
        self.metadata["render_fps"], self.render_mode = task.fps, "rgb_array" if cameras else None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        frames, ale_info = self._ale.reset(seed=seed)
        self._stacks, self._lives = self._clean(frames).repeat(self._task.settings.stack, axis=1), ale_info["lives"]
        if self._camera:
            self._screens: np.ndarray = self._camera.reset(seed=seed)[0]
        self._steps = 0
        self._absorbed = np.zeros(self.num_envs, bool)
        return self._stacks.copy(), {}

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        actions = np.ascontiguousarray(actions, np.int64)
        frames, points, terminated, timed_out, ale_info = self._ale.step(actions)
        if self._camera:
            self._film(self._camera, actions)
        frames = self._clean(frames)
        shown = np.concatenate([self._stacks[:, 1:], frames], axis=1)
        over = (terminated | timed_out) & ~self._absorbed
        if over.any():
            # `final_obs` has a row for every environment, valid only where a game ended.
            shown[over, -1:] = self._clean(ale_info["final_obs"][over])
        shown[self._absorbed] = self._stacks[self._absorbed]
        # At the end of a game, the count of lives is already that of the next.
        lost = (ale_info["lives"] < self._lives) | (terminated & (self._lives > 0))
        self._lives, penalties = ale_info["lives"], self._penalty * (lost & ~self._absorbed)
        rewards = np.where(self._absorbed, 0.0, points) - penalties
        self._stacks = shown.copy()
        if self._horizon and self._task.settings.on_end == "absorb":
            self._absorbed |= over
        else:
            self._stacks[over] = frames[over]

        self._steps += 1
        truncated = np.full(self.num_envs, self._steps == self._horizon)
        info: dict[str, Any] = {"game_over": over, "render_states": list(self._render_states)}
        if self._penalty:
            info[PENALTY] = penalties
        if truncated[0]:
            info["final_obs"], shown = shown, self.reset()[0]
        return shown, rewards, np.zeros(self.num_envs, bool), truncated, info

    def render(self) -> tuple[np.ndarray, ...]:
        return tuple(self._screens.reshape(-1, *SCREEN, 3))

    def close_extras(self, **kwargs: Any) -> None:
        # ALE's threads end only when the emulator is released.
        del self._ale, self._camera

    def _film(self, camera: AtariVectorEnv, actions: np.ndarray) -> None:
        self._screens, _, terminated, timed_out, info = camera.step(actions[: camera.num_envs])
        for index in np.flatnonzero(~self._absorbed[: camera.num_envs]):
            screens = info["final_obs"] if terminated[index] or timed_out[index] else self._screens
            screen = screens[index].reshape(*SCREEN, 3).copy()
            if self._score is not None:
                screen[self._score] = 0
            self._render_states[index] = still(screen)

    def _clean(self, frames: np.ndarray) -> np.ndarray:
        if self._task.settings.subtract_background:
            frames = np.maximum(frames, self._task.background) - np.minimum(frames, self._task.background)
        return frames if self._task.mask is None else frames * ~self._task.mask


def _find_rom(game: str | None) -> str:
    """Accepts `space_invaders`, `SpaceInvaders`, `ALE/SpaceInvaders-v5` and the like."""
    if game is None:
        raise UsageError("env=atari needs a game, as in env.game=breakout.")
    known = {rom.replace("_", ""): rom for rom in roms.get_all_rom_ids()}
    name = re.sub(r"^ale/|(noframeskip)?-v\d$|[-_ ]", "", str(game).lower())
    if name not in known:
        raise UsageError(f"There is no Atari game '{game}'.{suggestion(name, known.values())}")
    if not ale_py.ALEInterface.isSupportedROM(roms.get_rom_path(known[name]) or Path()):  # It would end the process.
        raise UsageError(f"ALE cannot play {known[name]} with one player. Choose another env.game.")
    return known[name]
