"""Builds a control task, and the agent that plays it in this process."""

import inspect
import logging
from contextlib import ExitStack, closing
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from prefrl.agents.own import OwnAgent, OwnPolicy, make_learner
from prefrl.agents.recorder import Recorder
from prefrl.agents.roles import ControlAgent, Learner
from prefrl.agents.sb3.models import borrowed, make_model
from prefrl.agents.sb3.off_policy import OffPolicyAgent
from prefrl.agents.sb3.on_policy import OnPolicyAgent
from prefrl.agents.sb3.overlapped import OverlappedAgent, can_overlap
from prefrl.compute.hardware import Hardware, available_cpus
from prefrl.compute.randomness import derive_seed
from prefrl.config.keys import without
from prefrl.config.parts import CloningSettings, RlooSettings, Sb3Settings
from prefrl.config.sections import FitSettings, TrainSettings, validated
from prefrl.envs.task import Task
from prefrl.envs.watch import Scoreboard, Watch
from prefrl.errors import UsageError
from prefrl.targets import instantiate, require_role, target_of

logger = logging.getLogger(__name__)


def build_task(settings: TrainSettings | FitSettings, cpus: int | None = None) -> Task:
    return instantiate(
        without(settings.env.as_dict(), ["instructions"]), "env", threads=settings.threads or cpus or available_cpus()
    )


def is_sb3(target: Any) -> bool:
    """Returns whether a class is one of stable-baselines3's algorithms, which get their adapters from us."""
    return inspect.isclass(target) and issubclass(target, BaseAlgorithm)


def require_sb3(settings: TrainSettings, given: Any, setting: str, by_name: bool = False) -> None:
    if by_name and given is not None:
        raise UsageError(f"Workers build their own policy, so {setting} needs the agent as a name or _target_.")
    if not is_sb3(target_of(settings.agent.as_dict(), "agent") if given is None else type(given)):
        raise UsageError(f"{setting} needs an agent from stable-baselines3. Turn it off for an agent of your own.")


def build_agent(
    settings: TrainSettings, task: Task, env: Watch, hardware: Hardware, stack: ExitStack, *, given: Any, threads: int
) -> tuple[ControlAgent, Scoreboard]:
    """Returns the agent, and the scoreboard that follows the play which it has handed over."""
    recipe, seed = settings.agent.as_dict(), derive_seed(settings.seed, "agent")
    recorder = Recorder(env, derive_seed(settings.seed, "env"), task.has_reward)
    if isinstance(given, BaseAlgorithm):
        stack.enter_context(borrowed(given, recorder))
        return adapted(given, recorder, seed), env.scoreboard
    if given is not None:
        require_role(given, "agent", Learner)
        return OwnAgent(OwnPolicy(given, None, hardware.device), recorder, seed), env.scoreboard
    if isinstance(settings.agent, RlooSettings):
        raise UsageError("agent=rloo reads text. For this task, use an agent of stable-baselines3, such as agent=ppo.")
    if isinstance(settings.agent, CloningSettings):
        raise UsageError("This agent learns from recorded episodes. Use it with prefrl offline episodes=FILE.")
    if not is_sb3(target_of(recipe, "agent")):
        learner = make_learner(recipe, task.signature, hardware, derive_seed(seed, "weights"))
        return OwnAgent(OwnPolicy(learner, recipe, hardware.device), recorder, seed), env.scoreboard

    own = validated(Sb3Settings, recipe, "agent")
    model = build_model(own, recorder, hardware, seed)
    if own.overlap and isinstance(model, OnPolicyAlgorithm) and can_overlap(model):
        ahead = stack.enter_context(closing(OverlappedAgent(model, recorder, seed, env.scoreboard, threads)))
        return ahead, ahead.scoreboard
    if own.overlap:
        logger.warning("agent.overlap is ignored: it needs Discrete actions and an actor-critic with one encoder.")
    return adapted(model, recorder, seed, own.relabel_after), env.scoreboard


def build_model(settings: Sb3Settings, recorder: Recorder, hardware: Hardware, seed: int) -> BaseAlgorithm:
    algorithm = target_of(settings.as_dict(), "agent")
    return make_model(algorithm, settings, recorder, hardware, derive_seed(seed, "weights"))


def adapted(
    model: BaseAlgorithm, recorder: Recorder, seed: int, relabel_after: float = 0.0
) -> OnPolicyAgent | OffPolicyAgent:
    if isinstance(model, OffPolicyAlgorithm):
        return OffPolicyAgent(model, recorder, seed, relabel_after)
    if isinstance(model, OnPolicyAlgorithm):
        return OnPolicyAgent(model, recorder, seed)
    raise UsageError(f"{type(model).__name__} is neither on- nor off-policy, so it cannot take a reward at each step.")
