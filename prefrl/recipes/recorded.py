"""Files of episodes that stand beside an agent's play, or in its place: `queries_from` and `demos`."""

from contextlib import closing
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm

from prefrl.agents.sb3.cloning import clone
from prefrl.config.sections import TrainSettings
from prefrl.episodes import Episodes, open_episodes
from prefrl.errors import UsageError
from prefrl.formats.signature import Signature
from prefrl.queries.candidates import FixedPlay
from prefrl.queries.demos import Demos
from prefrl.recipes.job import Job, rule_out
from prefrl.recipes.labelling import labels_to_ask
from prefrl.teachers.building import filming_for, is_simulated

_CLONED_BYTES = 1 << 30
"""Of more demonstrations than this, a random part is cloned."""
NO_PICTURES = "This teacher needs pictures of the agent's own play in this process"


def recorded_play(
    job: Job[TrainSettings], signature: Signature, lengths: tuple[int, int], teacher: object
) -> FixedPlay | None:
    """Returns the episodes of `queries_from` as candidates, if the run has any."""
    if not (job.learns and job.settings.queries_from):
        return None
    episodes = job.stack.enter_context(closing(open_episodes(job.settings.queries_from, signature)))
    if is_simulated(teacher):
        require_true_rewards(episodes, "Add it, or use a teacher of your own.")
    return fixed_play(episodes, lengths)


def learn_from_demos(
    job: Job[TrainSettings], signature: Signature, lengths: tuple[int, int], teacher: object, model: Any
) -> Demos | None:
    """Clones the demonstrations into `model`, and returns what the comparisons take from them, if anything."""
    if not job.settings.demos:
        return None
    demo, episodes = job.settings.demo, job.stack.enter_context(closing(open_episodes(job.settings.demos, signature)))
    share, preferred = demo.share if labels_to_ask(job) else 0, demo.preferred if job.learns else 0
    rule_out(NO_PICTURES, {"demos with demo.share above 0": share and filming_for(teacher)})
    if share and is_simulated(teacher):
        require_true_rewards(episodes, "Add it, or keep them from the teacher: demo.share=0.")
    demos = Demos(fixed_play(episodes, lengths), share, preferred, job.seed("demos")) if share or preferred else None
    if demo.clone_updates:
        if not isinstance(model, BaseAlgorithm):
            raise UsageError("Cloning needs an agent from stable-baselines3. For your own, add demo.clone_updates=0.")
        steps = episodes.sample(_CLONED_BYTES, np.random.default_rng(job.seed("cloned steps")))
        clone(model, steps, demo.clone_updates, job.seed("cloning"))
    return demos


def fixed_play(episodes: Episodes, lengths: tuple[int, int]) -> FixedPlay:
    if (longest := episodes.lengths.max()) < lengths[1] and not episodes.terminated.all():
        raise UsageError(
            f"Fragments have up to {lengths[1]} steps, but the longest episode of {episodes.path} has {longest}."
        )
    return FixedPlay(lengths, episodes)


def require_true_rewards(episodes: Episodes, remedy: str) -> None:
    if episodes.without_reward is not None:
        name = episodes.layout.reward_name(episodes.without_reward)
        raise UsageError(f"A simulated teacher, like reward=true, needs '{name}' in {episodes.path}. {remedy}")
