"""From a config, a plain dict by now, to the finished objects of a run."""

from prefrl.build.arena import Given
from prefrl.build.reward import build_reward
from prefrl.build.rollouts import build_task
from prefrl.build.run import build

__all__ = ["Given", "build", "build_reward", "build_task"]
