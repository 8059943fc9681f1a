"""Recorded episodes, as people keep them: a Minari dataset, D4RL's flat arrays in HDF5 or NPZ, or our own NPZ."""

from prefrl.data.episodes.numbered import write_episodes
from prefrl.data.episodes.reader import Episodes, open_episodes

__all__ = ["Episodes", "open_episodes", "write_episodes"]
