"""The former home of `derive_for_play`."""

from prefrl.recipes.job import derive_for_play

__all__ = ["derive_for_play"]
