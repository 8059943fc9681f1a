"""What queries are cut from: recent play, a file, demonstrations."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing

import numpy as np

from prefrl.compute.randomness import derive_seed
from prefrl.config.sections import TrainSettings
from prefrl.core import Candidates, Comparison
from prefrl.data.episodes import Episodes, open_episodes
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
    settings: TrainSettings,
    setup: TaskSetup,
    stack: ExitStack,
    *,
    simulated: bool,
    store: Callable[[Sequence[Comparison]], None],
) -> tuple[Candidates, Episodes | None]:
    """Returns the candidates and the demonstrations. `simulated` says that the teacher will need true rewards."""
    signature, lengths, candidates = setup.signature, setup.lengths, setup.play
    if path := settings.queries_from:
        episodes = stack.enter_context(closing(open_episodes(path, signature)))
        require_true_rewards(episodes, simulated, "Add it, or use a teacher of your own.")
        candidates = fixed_play(episodes, lengths)
    if not (path := settings.demos):
        return candidates, None
    demos = stack.enter_context(closing(open_episodes(path, signature)))
    if (share := settings.demo.share) or settings.demo.preferred:
        require_true_rewards(demos, simulated and share > 0, "Add it, or keep them from the teacher: demo.share=0.")
        rng = np.random.default_rng(derive_seed(settings.seed, "demos"))
        candidates = WithDemos(candidates, fixed_play(demos, lengths), share, settings.demo.preferred, store, rng)
    return candidates, demos


def fixed_play(episodes: Episodes, lengths: tuple[int, int]) -> FixedPlay:
    if (longest := episodes.lengths.max()) < lengths[1]:
        raise UsageError(
            f"Fragments have up to {lengths[1]} steps, but the longest episode of {episodes.path} has {longest}."
        )
    return FixedPlay(lengths, episodes)


def require_true_rewards(episodes: Episodes, needed: bool, remedy: str) -> None:
    if needed and episodes.without_reward is not None:
        name = episodes.layout.reward_name(episodes.without_reward)
        raise UsageError(f"A simulated teacher, like reward=true, needs '{name}' in {episodes.path}. {remedy}")
