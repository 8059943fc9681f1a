"""Recorded episodes, as people keep them: a Minari dataset, flat arrays in HDF5 or NPZ, imitation's NPZ or ours."""

from prefrl.episodes.numbered import write_episodes
from prefrl.episodes.reader import Episodes, open_episodes

__all__ = ["Episodes", "open_episodes", "write_episodes"]
