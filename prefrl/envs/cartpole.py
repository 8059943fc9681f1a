"""Keeps CartPole's cart in the picture. seals' version plays on after the cart has left the track."""

from typing import Any

import gymnasium as gym
import numpy as np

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
