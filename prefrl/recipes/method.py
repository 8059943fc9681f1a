"""Turns the `method` settings into parts. No agent and no reward model reads those settings itself."""

import logging
from collections.abc import Callable

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from prefrl.agents.bonus import Curious
from prefrl.agents.objective import Objective, Pursuing
from prefrl.agents.pretraining import Pretraining, Rarity, StateEntropy
from prefrl.agents.recorder import Recorder
from prefrl.agents.roles import ControlAgent, Reset
from prefrl.agents.sb3.entropy import FadingEntropy
from prefrl.agents.sb3.exploring import Exploring
from prefrl.agents.sb3.holding import Holding
from prefrl.agents.sb3.off_policy import OffPolicyAgent
from prefrl.agents.sb3.recent import FavouringRecent
from prefrl.config.parts import Sb3Settings, TrainerSettings
from prefrl.config.sections import FitSettings, MethodSettings, TrainSettings
from prefrl.core import Agent, Candidates, RewardModel
from prefrl.errors import UsageError
from prefrl.formats.signature import Signature, steps_within
from prefrl.recipes.job import Job
from prefrl.rewards.augmentation import Crops, PseudoLabels
from prefrl.rewards.building import require_ensemble
from prefrl.rewards.context import RewardContext, TrainingParts
from prefrl.rewards.filtering import NoiseFilter
from prefrl.rewards.roles import WarmStarting
from prefrl.rewards.sampling import Bootstrap
from prefrl.rewards.true import TrueReward
from prefrl.runs.parts import Labelling

logger = logging.getLogger(__name__)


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


def window_steps(job: Job[TrainSettings], signature: Signature, longest: int | None) -> int:
    """Returns how many of the latest steps count as recent play. `longest` is the length of an episode."""
    method = job.settings.method
    steps = (method.recent_episodes or 0) * (longest or 0) or job.settings.window
    room = steps_within(method.window_bytes, signature) if method.window_bytes else steps
    if room < steps and "window" in job.plan.given:
        logger.warning("window=%d has no effect: method.window_bytes holds only %s steps.", steps, f"{room:,}")
    return min(steps, room)


def with_method(
    job: Job[TrainSettings],
    plain: ControlAgent,
    reward: RewardModel,
    labels: Labelling,
    *,
    holding: Holding | None,
    objective: Objective | None,
    total_steps: int,
    longest: int | None,
    make_recorder: Callable[[], Recorder],
) -> Agent:
    """Wraps the agent in the parts of its method, innermost first. `make_recorder` gives one further environment."""
    method, own, model = job.settings.method, job.settings.agent, plain.policy.model
    replays, signature = isinstance(model, OffPolicyAlgorithm), labels.signature
    agent: Agent = holding or plain
    # An agent that has a start or the task's reward to go by has no need to seek new states.
    seeks = job.learns and not (holding or objective) and method.seek
    if job.learns and (method.pretrain or seeks):
        standardise = isinstance(own, Sb3Settings) and own.standardise
        entropy = (StateEntropy if method.pretrain else Rarity)(
            signature.observation_space, job.seed("entropy"), standardise
        )
        reset, warm_start = Reset() if replays else None, None
        if method.pretrain and isinstance(reward, WarmStarting) and method.warm_start:  # The values then stay valid.
            reset, warm_start = None, reward.imitate
        elif method.pretrain:
            reset = Reset(method.reset_updates) if replays else Reset() if method.reset_values else None
        answers = labels.dataset if seeks and job.settings.labels else None
        agent = Pretraining(plain, entropy, total_steps, reset, warm_start, at_once=method.pretrain, answers=answers)
    if replays and method.recent_share:
        agent = FavouringRecent(agent, model, method.recent_share, window_steps(job, signature, longest))
    if not replays and isinstance(own, Sb3Settings) and own.anneal_entropy:
        agent = FadingEntropy(agent, model)
    if method.bonus:
        require_ensemble(reward, "method.bonus")
        agent = Curious(agent, method.bonus)
    if objective:
        agent = Pursuing(agent, objective)
        if isinstance(plain, OffPolicyAgent) and (objective.task_weight or isinstance(reward, TrueReward)):
            plain.keep_true_rewards()
    if method.explore:
        if not isinstance(model, BaseAlgorithm):
            raise UsageError("method.explore needs an agent from stable-baselines3. Turn it off for one of your own.")
        agent = Exploring(agent, model, make_recorder(), method.explore, job.seed("explore"))
    return agent
