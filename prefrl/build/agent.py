"""The agent, and the parts of a method that change how it plays."""

import inspect
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from prefrl.agents.bonus import Curious
from prefrl.agents.exploring import Exploring
from prefrl.agents.models import make_model
from prefrl.agents.off_policy import OffPolicyAgent
from prefrl.agents.on_policy import OnPolicyAgent
from prefrl.agents.pretraining import Pretraining, StateEntropy
from prefrl.agents.recorder import Recorder
from prefrl.core import Agent
from prefrl.envs.task import Task
from prefrl.envs.watch import Watch
from prefrl.errors import UsageError
from prefrl.hardware import Hardware
from prefrl.randomness import derive_seed
from prefrl.targets import Config, locate, plain

Learner = OnPolicyAgent | OffPolicyAgent


def build_learner(config: Config, recorder: Recorder, hardware: Hardware, model: BaseAlgorithm | None) -> Learner:
    seed = derive_seed(config["seed"], "agent")
    if model is None:
        settings = {name: value for name, value in config["agent"].items() if name != "overlap"}
        if not settings.get("_target_"):
            raise UsageError("agent=custom needs a class, as in agent._target_=stable_baselines3.A2C.")
        algorithm = locate(settings.pop("_target_"))
        if not (inspect.isclass(algorithm) and issubclass(algorithm, OnPolicyAlgorithm | OffPolicyAlgorithm)):
            raise UsageError(
                f"agent._target_ must be an on- or off-policy algorithm of stable-baselines3, not {plain(algorithm)}."
            )
        model = make_model(algorithm, settings, recorder, hardware, derive_seed(seed, "weights"))
    if isinstance(model, OffPolicyAlgorithm):
        return OffPolicyAgent(model, recorder, seed)
    if isinstance(model, OnPolicyAlgorithm):
        return OnPolicyAgent(model, recorder, seed)
    raise UsageError(f"{type(model).__name__} is neither on- nor off-policy, so it cannot be paid step by step.")


def build_agent(
    config: Config, learner: Any, task: Task, make: Callable[[int], Watch], total_steps: int, stack: ExitStack
) -> Agent:
    method, seed = config["method"], config["seed"]
    agent: Agent = learner
    if method["pretrain"]:
        entropy = StateEntropy(task.signature.observation_space, derive_seed(seed, "entropy"))
        agent = Pretraining(learner, entropy, total_steps)
    if method["bonus"]:
        agent = Curious(agent, method["bonus"])
    if method["explore"]:
        env = stack.enter_context(closing(make(1)))
        recorder = Recorder(env, derive_seed(seed, "explored env"), task.has_reward, first_episode=-1 << 40)
        agent = Exploring(agent, learner.model, recorder, method["explore"], derive_seed(seed, "explore"))
    return agent
