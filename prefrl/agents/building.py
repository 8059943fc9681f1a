"""Builds the agent that plays a control task in this process."""

from contextlib import ExitStack, closing
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from prefrl.agents.own import OwnAgent, OwnPolicy, make_custom_agent
from prefrl.agents.recorder import Recorder
from prefrl.agents.roles import ControlAgent, CustomAgent
from prefrl.agents.sb3.models import borrowed, make_model
from prefrl.agents.sb3.off_policy import OffPolicyAgent
from prefrl.agents.sb3.on_policy import OnPolicyAgent
from prefrl.agents.sb3.overlapped import OverlappedAgent, can_overlap
from prefrl.agents.sb3.starting import Start
from prefrl.compute.hardware import Hardware
from prefrl.compute.randomness import derive_seed
from prefrl.config.fields import Part
from prefrl.config.parts import CloningSettings, RlooSettings, Sb3Settings
from prefrl.config.sections import validated
from prefrl.envs.watch import Scoreboard
from prefrl.errors import UsageError
from prefrl.formats.signature import Signature
from prefrl.targets import is_sb3, require_role, target_of


def adopt_agent(given: Any, recorder: Recorder, seed: int, hardware: Hardware, stack: ExitStack) -> ControlAgent:
    """Takes an agent from Python, which is trained in place."""
    if isinstance(given, BaseAlgorithm):
        stack.enter_context(borrowed(given, recorder))
        return _adapted(given, Sb3Settings(_target_=None), recorder, seed)
    require_role(given, "agent", CustomAgent)
    return OwnAgent(OwnPolicy(given, None, hardware.device), recorder, seed)


def build_agent(
    settings: Part,
    recorder: Recorder,
    seed: int,
    hardware: Hardware,
    stack: ExitStack,
    scores: Scoreboard,
    start: Start | None = None,
) -> tuple[ControlAgent, Scoreboard]:
    """`scores` follows the environments. The scoreboard that is returned follows the play which is handed over."""
    if isinstance(settings, RlooSettings):
        raise UsageError("agent=rloo reads text. For this task, use an agent of stable-baselines3, such as agent=ppo.")
    if isinstance(settings, CloningSettings):
        raise UsageError("This agent learns from recorded episodes. Use it with prefrl offline episodes=FILE.")
    if not is_sb3(target_of(settings, "agent")):
        config, spaces = (
            {"_target_": settings.target_, **settings.keywords()},
            Signature(recorder.observation_space, recorder.action_space),
        )
        agent = make_custom_agent(config, spaces, hardware, derive_seed(seed, "weights"))
        return OwnAgent(OwnPolicy(agent, config, hardware.device), recorder, seed), scores
    own = sb3_settings(settings)
    model = build_model(own, recorder, hardware, seed, start)
    if isinstance(model, OnPolicyAlgorithm) and can_overlap(model) and own.overlap:
        ahead = stack.enter_context(closing(OverlappedAgent(model, recorder, seed, scores)))
        return ahead, ahead.scoreboard
    return _adapted(model, own, recorder, seed), scores


def sb3_settings(settings: Part) -> Sb3Settings:
    """An option of the user's own may name an algorithm, and nothing else."""
    return validated(Sb3Settings, settings.as_dict(), "agent")


def build_model(
    settings: Sb3Settings, recorder: Recorder, hardware: Hardware, seed: int, start: Start | None = None
) -> BaseAlgorithm:
    return make_model(target_of(settings, "agent"), settings, recorder, hardware, derive_seed(seed, "weights"), start)


def _adapted(model: BaseAlgorithm, settings: Sb3Settings, recorder: Recorder, seed: int) -> ControlAgent:
    if isinstance(model, OffPolicyAlgorithm):
        return OffPolicyAgent(model, recorder, seed, settings.relabel_after)
    if isinstance(model, OnPolicyAlgorithm):
        return OnPolicyAgent(model, recorder, seed)
    raise UsageError(f"{type(model).__name__} is neither on- nor off-policy, so it cannot take a reward at each step.")
