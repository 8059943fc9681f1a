"""Lets the agent decide less often than its environment steps."""

from typing import Any

import gymnasium as gym

from prefrl.envs.camera import fps_of


class Repeated(gym.Wrapper):
    """Wraps a `Standard` environment. Unlike Gymnasium's `RepeatAction`, it keeps a success that passes between two
    of the agent's steps, and the speed of clips."""

    def __init__(self, env: gym.Env, action_repeat: int) -> None:
        super().__init__(env)
        self.action_repeat = action_repeat
        self.metadata = {**env.metadata, "render_fps": fps_of(env) / action_repeat}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        total, flags = 0.0, dict[str, bool]()
        for _ in range(self.action_repeat):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += float(reward)
            flags |= {key: value or flags.get(key, False) for key, value in info.items()}
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, flags
