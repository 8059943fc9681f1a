"""What queries are cut from: recent play, a file, demonstrations."""

from collections.abc import Callable, Sequence

import numpy as np

from prefrl.core import Candidates, Comparison, Trajectory
from prefrl.data.episodes import read_episodes
from prefrl.errors import UsageError
from prefrl.queries.candidates import FixedPlay
from prefrl.queries.demos import WithDemos
from prefrl.randomness import derive_seed
from prefrl.signature import Signature
from prefrl.targets import Config

_USUAL_FRAGMENT_LENGTH = 50


def fragment_lengths(setting: int | list[int] | None, episodes: list[int]) -> tuple[int, int]:
    if setting is None:
        setting = min([_USUAL_FRAGMENT_LENGTH, *episodes])
    shortest, longest = (setting, setting) if isinstance(setting, int) else setting
    if episodes and longest > max(episodes):
        raise UsageError(
            f"fragment_length={setting}, but the longest episode seen has {max(episodes)} steps. "
            "Lower it, or lengthen episodes with env.horizon=N."
        )
    return shortest, longest


def build_candidates(
    config: Config,
    signature: Signature,
    lengths: tuple[int, int],
    candidates: Candidates,
    simulated: bool,
    store: Callable[[Sequence[Comparison]], None],
) -> tuple[Candidates, list[Trajectory]]:
    """The candidates and the demonstrations. `simulated` says that the teacher will need true rewards."""
    if path := config["queries_from"]:
        episodes = read_episodes(path, signature)
        _require_true_rewards(path, episodes, simulated, "Add it, or use a teacher of your own.")
        candidates = _fixed(path, episodes, lengths)
    if not (path := config["demos"]):
        return candidates, []
    demos, share, preferred = read_episodes(path, signature), config["demo"]["share"], config["demo"]["preferred"]
    if share or preferred:
        _require_true_rewards(path, demos, simulated and share, "Add it, or keep them from the teacher: demo.share=0.")
        rng = np.random.default_rng(derive_seed(config["seed"], "demos"))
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
