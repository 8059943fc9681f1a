"""Turns the `method` settings into parts. No agent and no reward model reads those settings itself."""

import logging
import math
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from stable_baselines3.common.base_class import BaseAlgorithm

from prefrl.agents.custom import CustomPolicy, takes_comparisons
from prefrl.agents.sb3.actors import HalfRandomActor
from prefrl.agents.sb3.buffers import Mirrored
from prefrl.agents.sb3.holding import Hold, distances
from prefrl.agents.sb3.learners import OffPolicyLearner, OnPolicyLearner, Sb3Learner
from prefrl.agents.sb3.q_lambda import QLambda
from prefrl.compute.forked import Forked, at_once
from prefrl.compute.randomness import GlobalStream
from prefrl.config.parts import FrozenSettings, Sb3Settings, TrainerSettings
from prefrl.config.sections import FitSettings, MethodSettings, TrainSettings
from prefrl.core import Candidates, RewardModel
from prefrl.errors import UsageError
from prefrl.formats.signature import Signature, has_image, steps_within
from prefrl.loop import Budget
from prefrl.play.agent import PlayingAgent
from prefrl.play.novelty import Rarity, Seeking, StateEntropy, nearly_all_tie
from prefrl.play.objective import Weighing
from prefrl.play.player import PlayerAhead, PlayerHere
from prefrl.play.roles import Learner, Reset
from prefrl.recipes.job import Job
from prefrl.recipes.players import Playground
from prefrl.rewards.augmentation import Crops, PseudoLabels
from prefrl.rewards.beside import fitted_after, fitted_beside
from prefrl.rewards.building import RewardContext, TrainingParts, require_ensemble
from prefrl.rewards.roles import WarmStarting
from prefrl.rewards.sampling import Bootstrap, NoiseFilter
from prefrl.rewards.trainer import Trainer
from prefrl.rewards.true import NoReward, TrueReward
from prefrl.runs.parts import Labelling
from prefrl.targets import target_of

logger = logging.getLogger(__name__)

_MANY_ROUNDS = 16
"""In a run of at least this many rounds, it matters little that answers take effect one round later."""


def training_parts(settings: TrainSettings | FitSettings, candidates: Candidates | None, seed: int) -> TrainingParts:
    """Returns the parts that the method adds to the training of the reward. Pseudo-labels need `candidates`."""
    if not isinstance(settings.reward, TrainerSettings):
        return TrainingParts()
    method, guessed = settings.method, None
    if candidates is not None and isinstance(method, MethodSettings) and method.pseudo_labels:
        guessed = PseudoLabels(candidates, method.pseudo_labels, method.confidence)
    return TrainingParts(
        crops=Crops(method.crop, method.crops) if method.crop < 1 else None,
        pseudo_labels=guessed,
        noise_filter=NoiseFilter() if method.filter else None,
        bootstrap=Bootstrap(settings.reward.members, seed) if method.bootstrap else None,
    )


def reward_context(
    job: Job[TrainSettings] | Job[FitSettings],
    signature: Signature,
    candidates: Candidates | None,
    *,
    longest: int,
    centre: bool,
    labels_at_once: bool = False,
) -> RewardContext:
    """Returns what a reward model is told. `longest` is the length of the longest fragment."""
    return RewardContext(
        signature=signature,
        hardware=job.hardware,
        seed=job.seed("reward"),
        context=longest,
        centre=centre,
        feedback=job.kind,
        parts=training_parts(job.settings, candidates, job.seed("bootstrap")),
        labels_at_once=labels_at_once,
        module=job.given("reward"),
    )


def with_late_fits(budget: Budget, ground: Playground, reward: RewardModel) -> Budget:
    """Lets fits and relabelling span a round, so a second core can take them. The machine decides only whether it does.

    Networks over pictures use every core as it is. A warm start changes the model during a round.
    """
    job = ground.job
    suits = type(reward) is Trainer and not has_image(ground.task.signature.observation_space)
    if not suits or job.settings.method.warm_start or budget.steps < _MANY_ROUNDS * budget.round_steps:
        return budget
    forks = sys.platform == "linux" and job.hardware.device.type == "cpu" and torch.get_num_threads() == 1
    is_alone = not isinstance(ground.player, PlayerAhead) and not job.settings.rollouts.workers
    has_core, learner = forks and is_alone and ground.cpus > 1, ground.learner
    if isinstance(learner, OffPolicyLearner) and not isinstance(learner.replay, Mirrored):
        learner.replay.beside = Forked if has_core else at_once
    return replace(budget, beside=fitted_beside if has_core else fitted_after)


def window_steps(job: Job[TrainSettings], signature: Signature, longest: int | None) -> int:
    """Returns how many of the latest steps count as recent play. `longest` is the length of an episode."""
    method = job.settings.method
    steps = (method.recent_episodes or 0) * (longest or 0) or job.settings.window
    room = steps_within(method.window_bytes, signature) if method.window_bytes else steps
    if room < steps and "window" in job.plan.given:
        logger.warning("window=%d has no effect: method.window_bytes holds only %s steps.", steps, f"{room:,}")
    return min(steps, room)


def task_weight(job: Job[TrainSettings]) -> float:
    reward = job.settings.reward
    return reward.task_weight if isinstance(reward, TrainerSettings | FrozenSettings) else 0.0


def weighing_for(job: Job[TrainSettings], has_reward: bool, hold: Hold | None = None, whole: bool = False) -> Weighing:
    """Returns the terms that the agent pursues beside the learned reward. `hold` has the policy that it started as."""
    agent, weight = job.settings.agent, task_weight(job)
    if weight and not has_reward:
        raise UsageError("reward.task_weight adds the task's own reward, and this task has none. Leave it out.")
    return Weighing(
        job.seed("objective"),
        task_weight=weight,
        anchor=agent.anchor if hold and isinstance(agent, Sb3Settings) else 0.0,
        distances=partial(distances, hold.first) if hold else None,
        bonus=job.settings.method.bonus,
        whole=whole,
    )


def give_comparisons(job: Job[TrainSettings], learner: Any, labels: Labelling) -> None:
    """Lets an agent of one's own read the dataset if it asks for it. Without a reward model, it must."""
    asks = isinstance(learner.policy, CustomPolicy) and takes_comparisons(learner.policy.model)
    if asks:
        learner.comparisons = labels.dataset
    elif target_of(job.settings.reward, "reward") is NoReward:
        raise UsageError("reward=none needs an agent of your own, whose learn has the parameter `comparisons`.")


def playing_agent(
    ground: Playground, reward: RewardModel, labels: Labelling, total_steps: int, longest: int | None
) -> PlayingAgent:
    """Joins the learner and its player to the parts of the method. `longest` is the length of an episode."""
    job, learner, method = ground.job, ground.learner, ground.job.settings.method
    model, hold = learner.policy.model, learner.hold if isinstance(learner, Sb3Learner) else None
    weighing = weighing_for(job, ground.task.has_reward, hold)
    give_comparisons(job, learner, labels)
    if method.bonus:
        require_ensemble(reward, "method.bonus")
    if isinstance(learner, OffPolicyLearner) and method.recent_share:
        if isinstance(model, QLambda):
            raise UsageError("agent=qlambda chooses its own steps to learn from. Set method.recent_share=0.")
        if isinstance(learner.replay, Mirrored):
            raise UsageError("A replay buffer of your own chooses its own steps. Set method.recent_share=0.")
        learner.replay.recent_share = method.recent_share
        learner.replay.recent_rows = math.ceil(window_steps(job, labels.signature, longest) / ground.num_envs)
    if isinstance(learner, OnPolicyLearner):
        learner.unlearns = job.plan.origin.stage > 1
    explorer = None
    if method.explore:
        if not isinstance(model, BaseAlgorithm):
            raise UsageError("method.explore needs an agent from stable-baselines3. Turn it off for one of your own.")
        actor = HalfRandomActor(model, ground.further_recorder(), job.seed("explore"))
        explorer = PlayerHere(actor, job.seed("explore"), job.hardware.device)
    return PlayingAgent(
        learner=learner,
        player=ground.player,
        weighing=weighing,
        stream=GlobalStream(job.seed("updates"), job.hardware.device),
        num_envs=ground.num_envs,
        total_steps=total_steps,
        baseline=reward if isinstance(reward, TrueReward) else None,
        seeking=_seeking(job, learner, reward, labels, guided=bool(hold or weighing.steers)),
        explorer=explorer,
        explored_share=method.explore,
    )


def _seeking(
    job: Job[TrainSettings], learner: Learner, reward: RewardModel, labels: Labelling, guided: bool
) -> Seeking | None:
    """An agent that is `guided` by a start or by the task's reward has no need to seek new states while answers tie."""
    method, agent, replays = job.settings.method, job.settings.agent, isinstance(learner, OffPolicyLearner)
    pretrain, while_flat = (
        job.learns and method.pretrain,
        (job.learns or isinstance(reward, TrueReward)) and not guided and method.seek,
    )
    if not (pretrain or while_flat):
        return None
    standardise = isinstance(agent, Sb3Settings) and agent.standardise
    kind = StateEntropy if pretrain else Rarity
    novelty = kind(labels.signature.observation_space, job.seed("entropy"), standardise)
    reset, warm_start = Reset() if replays else None, None
    if pretrain and isinstance(reward, WarmStarting) and method.warm_start:  # The values then stay valid.
        reset, warm_start = None, reward.imitate
    elif pretrain:
        reset = Reset(method.reset_updates) if replays else Reset() if method.reset_values else None
    is_flat: Callable[[], bool] | None = reward.is_flat if isinstance(reward, TrueReward) else None
    if while_flat and job.learns and job.settings.labels:
        is_flat = partial(nearly_all_tie, labels.dataset)
    return Seeking(novelty, reset, warm_start, pretrain, is_flat)
