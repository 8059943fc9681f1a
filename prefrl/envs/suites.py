"""The benchmarks of recent papers: DeepMind Control and Meta-World."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import gymnasium as gym
import numpy as np

from prefrl.config.parts import SuiteSettings
from prefrl.envs.camera import allow_no_display
from prefrl.envs.gym import GymTask
from prefrl.errors import UsageError, missing_extra, suggestion

_METAWORLD_ENDING = "-v3-goal-observable"


@dataclass
class DmcTask(GymTask):
    """The settings are documented in `configs/env/dmc.yaml`."""

    settings: SuiteSettings

    def _require_source(self) -> None:
        if not (find_spec("dm_control") and find_spec("shimmy")):
            raise missing_extra("env=dmc", "dmc")
        allow_no_display()
        from dm_control import suite

        _require_task(self.settings, [f"{domain}-{task}" for domain, task in suite.ALL_TASKS], "walker-walk")

    def _bare(self, rendering: Mapping[str, str], own_limit: bool) -> gym.Env:
        from dm_control import suite
        from shimmy.dm_control_compatibility import DmControlCompatibilityV0

        simulator = suite.load(*str(self.settings.task).split("-"), task_kwargs=dict(self.settings.kwargs))
        env = DmControlCompatibilityV0(simulator, rendering.get("render_mode"), {"camera_id": 0})
        # Shimmy gives the milliseconds of a step as the frame rate.
        env.metadata = {**env.metadata, "render_fps": 1 / simulator.control_timestep()}
        return gym.wrappers.FlattenObservation(env)


@dataclass
class MetaWorldTask(GymTask):
    """The settings are documented in `configs/env/metaworld.yaml`."""

    settings: SuiteSettings

    def _require_source(self) -> None:
        if not find_spec("metaworld"):
            raise missing_extra("env=metaworld", "metaworld")
        from metaworld.env_dict import ALL_V3_ENVIRONMENTS_GOAL_OBSERVABLE as known

        _require_task(self.settings, [name.removesuffix(_METAWORLD_ENDING) for name in known], "button-press")
        if self.settings.kwargs:
            raise UsageError("env=metaworld takes no env.kwargs.")

    def _bare(self, rendering: Mapping[str, str], own_limit: bool) -> gym.Env:
        from metaworld.env_dict import ALL_V3_ENVIRONMENTS_GOAL_OBSERVABLE as known

        return _NewGoals(known[f"{self.settings.task}{_METAWORLD_ENDING}"](seed=0, **rendering))


class _NewGoals(gym.Wrapper):
    """Places the objects anew in each episode, from the seed of `reset`, which Meta-World itself ignores."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        env._freeze_rand_vec, env.seeded_rand_vec = False, True
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, env.observation_space.shape, np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self.unwrapped.np_random = np.random.default_rng(seed)
        return self.env.reset()


def _require_task(settings: SuiteSettings, known: list[str], example: str) -> None:
    if settings.id or settings.factory:
        raise UsageError(f"This suite names its tasks by env.task, as in env.task={example}, and by nothing else.")
    if settings.task not in known:
        hint = suggestion(settings.task or "", known) or f" Name one, as in env.task={example}."
        raise UsageError(f"There is no env.task={settings.task}.{hint}")
