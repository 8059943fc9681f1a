"""Builds the learner of a control task, from settings or from an object that was given in Python."""

from contextlib import ExitStack
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from prefrl.agents.custom import CustomLearner, custom_policy
from prefrl.agents.sb3.learners import OffPolicyLearner, OnPolicyLearner
from prefrl.agents.sb3.models import borrowed, make_model
from prefrl.agents.sb3.starting import Start
from prefrl.compute.hardware import Hardware
from prefrl.compute.randomness import derive_seed
from prefrl.config.fields import Part
from prefrl.config.parts import CloningSettings, RlooSettings, Sb3Settings
from prefrl.config.sections import validated
from prefrl.errors import UsageError
from prefrl.formats.signature import Signature
from prefrl.play.recorder import Recorder
from prefrl.play.roles import Learner
from prefrl.targets import is_sb3, target_of


def build_learner(
    settings: Part,
    recorder: Recorder,
    seed: int,
    hardware: Hardware,
    stack: ExitStack,
    given: Any = None,
    start: Start | None = None,
) -> Learner:
    """An agent that is `given` is trained in place."""
    if isinstance(given, BaseAlgorithm):
        stack.enter_context(borrowed(given, recorder))
        return adapted(given, Sb3Settings(_target_=None), recorder, seed)
    if given is None and isinstance(settings, RlooSettings):
        raise UsageError("agent=rloo reads text. For this task, use an agent of stable-baselines3, such as agent=ppo.")
    if given is None and isinstance(settings, CloningSettings):
        raise UsageError("This agent learns from recorded episodes. Use it with prefrl offline episodes=FILE.")
    if given is None and is_sb3(algorithm := target_of(settings, "agent")):
        typed = sb3_settings(settings)
        model = make_model(algorithm, typed, recorder, hardware, derive_seed(seed, "weights"), start)
        return adapted(model, typed, recorder, seed, started=start is not None)
    signature = Signature(recorder.observation_space, recorder.action_space)
    return CustomLearner(custom_policy(settings, given, signature, hardware, seed), recorder)


def sb3_settings(settings: Part) -> Sb3Settings:
    """An option of the user's own may name an algorithm, and nothing else."""
    return validated(Sb3Settings, settings.as_dict(), "agent")


def adapted(
    model: BaseAlgorithm, settings: Sb3Settings, recorder: Recorder, seed: int, started: bool = False
) -> Learner:
    if isinstance(model, OffPolicyAlgorithm):
        return OffPolicyLearner(model, recorder, seed, started, settings.relabel_after, settings.max_gamma)
    if isinstance(model, OnPolicyAlgorithm):
        return OnPolicyLearner(model, recorder, seed, started, settings.anneal_entropy)
    raise UsageError(f"{type(model).__name__} is neither on- nor off-policy, so it cannot take a reward at each step.")
