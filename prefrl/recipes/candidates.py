"""What queries are cut from: recent play, a file, demonstrations."""

from collections.abc import Callable, Sequence

import numpy as np

from prefrl.compute.randomness import derive_seed
from prefrl.config.sections import TrainSettings
from prefrl.core import Candidates, Comparison, Trajectory
from prefrl.data.episodes import read_episodes
from prefrl.errors import UsageError
from prefrl.queries.candidates import FixedPlay
from prefrl.queries.demos import WithDemos
from prefrl.recipes.setup import TaskSetup

_USUAL_FRAGMENT_LENGTH = 50


def fragment_lengths(setting: int | list[int] | None, episodes: list[int]) -> tuple[int, int]:
    """Returns the lengths of the shortest and the longest fragment. `episodes` are the lengths of some random ones."""
    if setting is None:
        setting = min([_USUAL_FRAGMENT_LENGTH, *episodes])
    return (setting, setting) if isinstance(setting, int) else (setting[0], setting[1])


def require_room(setting: int | list[int] | None, lengths: tuple[int, int], episodes: list[int]) -> None:
    if episodes and lengths[1] > max(episodes):
        raise UsageError(
            f"fragment_length={setting}, but the longest episode seen has {max(episodes)} steps. "
            "Lower it, or lengthen episodes with env.horizon=N."
        )


def build_candidates(
    settings: TrainSettings, setup: TaskSetup, simulated: bool, store: Callable[[Sequence[Comparison]], None]
) -> tuple[Candidates, list[Trajectory]]:
    """Returns the candidates and the demonstrations. `simulated` says that the teacher will need true rewards."""
    signature, lengths, candidates = setup.signature, setup.lengths, setup.play
    if path := settings.queries_from:
        episodes = read_episodes(path, signature)
        _require_true_rewards(path, episodes, simulated, "Add it, or use a teacher of your own.")
        candidates = _fixed(path, episodes, lengths)
    if not (path := settings.demos):
        return candidates, []
    demos, share, preferred = read_episodes(path, signature), settings.demo.share, settings.demo.preferred
    if share or preferred:
        _require_true_rewards(
            path, demos, simulated and share > 0, "Add it, or keep them from the teacher: demo.share=0."
        )
        rng = np.random.default_rng(derive_seed(settings.seed, "demos"))
        candidates = WithDemos(candidates, _fixed(path, demos, lengths), share, preferred, store, rng)
    return candidates, demos


def _fixed(path: str, episodes: list[Trajectory], lengths: tuple[int, int]) -> FixedPlay:
    if (longest := max(map(len, episodes))) < lengths[1]:
        raise UsageError(f"Fragments have up to {lengths[1]} steps, but the longest episode of {path} has {longest}.")
    return FixedPlay(lengths, episodes)


def _require_true_rewards(path: str, episodes: list[Trajectory], needed: bool, remedy: str) -> None:
    for episode in episodes if needed else ():
        if not episode.privileged:
            raise UsageError(f"A simulated teacher needs '{episode.episode}/true_reward' in {path}. {remedy}")
