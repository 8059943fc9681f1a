"""stable-baselines3 models from settings, or from the user's hands."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from gymnasium import Space, spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack
from torch.distributions import Distribution

from prefrl.agents.recorder import Recorder
from prefrl.agents.replay import FrameBuffer
from prefrl.encoders import Encoder, place
from prefrl.errors import UsageError
from prefrl.hardware import Hardware
from prefrl.randomness import GlobalStream
from prefrl.signature import is_image
from prefrl.storage import check_finite
from prefrl.targets import call, locate


@dataclass(frozen=True)
class Annealed:
    """A rate that falls linearly to zero."""

    initial: float

    def __call__(self, progress_remaining: float) -> float:
        return self.initial * progress_remaining


def make_model(
    algorithm: type[BaseAlgorithm], settings: Mapping[str, Any], env: Recorder, hardware: Hardware, seed: int
) -> BaseAlgorithm:
    """`settings` are the algorithm's own arguments, plus `encoder`, `memory` and `anneal`."""
    settings = dict(settings)
    memory = settings.pop("memory")
    if memory > 1 and not (isinstance(env.observation_space, spaces.Box) and env.observation_space.shape):
        raise UsageError(
            f"agent.memory={memory} stacks Box observations, not {env.observation_space}. "
            "Try env.wrappers=[gymnasium.wrappers.FlattenObservation]."
        )
    seen = VecFrameStack(env, memory, channels_order="first") if memory > 1 else env
    policy = {
        "features_extractor_class": Encoder,
        "features_extractor_kwargs": settings.pop("encoder"),
        "normalize_images": False,
    }
    own = settings.pop("policy_kwargs", None) or {}
    policy = {} if "features_extractor_class" in own else policy
    for name, value in own.items():
        policy[name] = locate(value) if isinstance(value, str) and name.endswith(("_class", "_fn")) else value
    if settings.pop("anneal"):
        if "learning_rate" not in settings:
            raise UsageError("agent.anneal=true needs a rate to start from. Add +agent.learning_rate=RATE.")
        settings["learning_rate"] = Annealed(settings["learning_rate"])
    if settings.get("policy") is None:
        kind = "MultiInput" if isinstance(env.observation_space, spaces.Dict) else "Mlp"
        settings["policy"] = next((name for name in algorithm.policy_aliases if name.startswith(kind)), kind)
    plain_replay = settings.get("n_steps", 1) == 1 and not settings.get("optimize_memory_usage")
    if issubclass(algorithm, OffPolicyAlgorithm) and is_image(env.observation_space) and plain_replay:
        settings.setdefault("replay_buffer_class", FrameBuffer)
    try:
        with GlobalStream(seed, hardware.device).active():
            model = call(algorithm, "agent", {**settings, "policy_kwargs": policy}, env=seen, device=hardware.device)
    except (AssertionError, TypeError) as error:
        if "supports" in str(error) and "action spaces" in str(error):
            others = {spaces.Box: " or agent=sac", spaces.Discrete: " or agent=dqn"}.get(type(env.action_space), "")
            raise UsageError(
                f"{algorithm.__name__} cannot take actions of {env.action_space}. Add agent=ppo{others}."
            ) from None
        raise UsageError(f"{algorithm.__name__} refuses these settings: {error}") from error
    place(model.policy, hardware)
    return model


@contextmanager
def borrowed(model: BaseAlgorithm, env: Recorder) -> Iterator[None]:
    """Puts a user's model on our environments, and back on its own afterwards."""
    if model.get_vec_normalize_env() is not None:
        raise UsageError("The agent was built on VecNormalize, whose statistics would be lost. Build it without.")
    for name in ("observation_space", "action_space"):
        if getattr(model, name) != getattr(env, name):
            raise UsageError(
                f"The agent's {name} is {getattr(model, name)}, but the environment's is {getattr(env, name)}."
            )
    own_env, own_logger = model.env, model._custom_logger
    model.env, model._last_obs = env, None
    try:
        yield
    finally:
        model.env, model._last_obs, model._custom_logger = own_env, None, own_logger


def with_memory(env: Recorder, seen: Space) -> VecEnv:
    """`env` as a policy with the observation space `seen` takes it."""
    own, wanted = env.observation_space.shape, seen.shape
    return VecFrameStack(env, wanted[0] // own[0], channels_order="first") if own and wanted and own != wanted else env


def start_learning(model: BaseAlgorithm) -> BaseCallback:
    """What `learn()` does before its loop, which includes resetting the environments."""
    if not model._custom_logger:
        model.set_logger(Logger(None, []))  # The default one leaves a folder in /tmp.
    return model._setup_learn(0)[1]


@contextmanager
def updating(policy: torch.nn.Module) -> Iterator[None]:
    """Checks the weights for NaN once, afterwards, in place of torch's checks of every distribution."""
    validating = Distribution._validate_args
    Distribution.set_default_validate_args(False)
    take_bytes(policy)
    try:
        yield
    finally:
        vars(policy).pop("extract_features", None)
        Distribution.set_default_validate_args(validating)
        check_finite(policy.state_dict(), "agent")


def take_bytes(policy: Any) -> None:
    """Hands images to our encoder as they are. stable-baselines3 would first turn them into floats."""
    if (
        isinstance(policy, ActorCriticPolicy)
        and isinstance(policy.features_extractor, Encoder)
        and policy.share_features_extractor
        and is_image(policy.observation_space)
        and not policy.normalize_images
    ):
        vars(policy)["extract_features"] = lambda observations, *_: policy.features_extractor(observations)
