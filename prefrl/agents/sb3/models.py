"""Builds a stable-baselines3 model or borrows the user's, and prepares it to play and to learn."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import psutil
import torch
from gymnasium import Space, spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack
from torch.distributions import Distribution

from prefrl.agents.sb3 import internals
from prefrl.agents.sb3.critics import Critics
from prefrl.agents.sb3.policies import SCALED, ImagePolicy, needs_scaling
from prefrl.agents.sb3.sac import FastSAC
from prefrl.agents.sb3.starting import Start
from prefrl.compute.encoders import Encoder, Standardised, observe, place
from prefrl.compute.hardware import Hardware
from prefrl.compute.randomness import GlobalStream
from prefrl.config.parts import Sb3Extras, Sb3Settings
from prefrl.core import Trajectory
from prefrl.errors import UsageError, suggestion
from prefrl.formats.signature import frames_in, has_image, is_image, observation_bytes
from prefrl.formats.storage import check_finite
from prefrl.play.recorder import Recorder
from prefrl.targets import call, locate, parameters

logger = logging.getLogger(__name__)

_BYTES_PER_STEP = 64
"""The bytes that a rollout holds for each step besides the observation."""


@dataclass(frozen=True)
class Annealed:
    """A rate that falls linearly to zero."""

    initial: float

    def __call__(self, progress_remaining: float) -> float:
        return self.initial * progress_remaining


def make_model(
    algorithm: type[BaseAlgorithm],
    section: Sb3Settings,
    env: Recorder,
    hardware: Hardware,
    seed: int,
    start: Start | None = None,
) -> BaseAlgorithm:
    """Builds the algorithm, with our encoder or the policy of `start`. Other settings go to its constructor."""
    settings = section.keywords(without=(*Sb3Extras.model_fields, *(("policy", "use_sde") if start else ())))
    memory = section.memory
    if memory > 1 and not (isinstance(env.observation_space, spaces.Box) and env.observation_space.shape):
        raise UsageError(
            f"agent.memory={memory} stacks Box observations, not {env.observation_space}. "
            "Try env.wrappers=[gymnasium.wrappers.FlattenObservation]."
        )
    if start and memory != frames_in(start.signature.observation_space, env.observation_space):
        raise UsageError(f"agent.init keeps a policy as it is, which rules out agent.memory={memory}.")
    seen = VecFrameStack(env, memory, channels_order="first") if memory > 1 else env
    settings |= (
        start.keywords(algorithm, settings) if start else _new_policy(algorithm, section, settings.get("policy"), env)
    )
    if issubclass(algorithm, internals.Persistent):
        settings["persistence"] = section.persistence
    if issubclass(algorithm, FastSAC):
        settings["categorical"] = section.categorical
    if section.anneal:
        if "learning_rate" not in settings:
            raise UsageError("agent.anneal=true needs a rate to start from. Add +agent.learning_rate=RATE.")
        settings["learning_rate"] = Annealed(settings["learning_rate"])
    stock_replay = issubclass(algorithm, OffPolicyAlgorithm) and not settings.get("replay_buffer_class")
    if replay_size := stock_replay and settings.get(
        "buffer_size", getattr(parameters(algorithm).get("buffer_size"), "default", 0)
    ):
        settings["buffer_size"] = 1  # Ours takes the place of that buffer, which for images would not even fit.
    _require_room(algorithm, settings, seen)
    try:
        with GlobalStream(seed, hardware.device).active():
            model = call(algorithm, "agent", settings, env=seen, device=hardware.device)
    except UsageError:
        raise
    except (AssertionError, TypeError, ValueError, MemoryError) as error:
        if "supports" in str(error) and "action spaces" in str(error):
            others = {spaces.Box: " or agent=sac", spaces.Discrete: " or agent=dqn"}.get(type(env.action_space), "")
            raise UsageError(
                f"{algorithm.__name__} cannot take actions of {env.action_space}. Add agent=ppo{others}."
            ) from None
        known = list(parameters(algorithm))
        hints = "".join(suggestion(name, known) for name in settings if name not in known)
        raise UsageError(f"{algorithm.__name__} refuses these settings: {str(error).rstrip('.')}.{hints}") from error
    if replay_size:
        model.buffer_size = replay_size
    if start:
        weights = start.weights
        if isinstance(getattr(model.policy, "critic", None), Critics):  # Stock critics have no counterpart in ours.
            weights = {name: weights.get(name, fresh) for name, fresh in model.policy.state_dict().items()}
        model.policy.load_state_dict(weights)
        freeze_statistics(model)  # Other statistics would change what the policy does.
    place(model.policy, hardware)
    return model


def _new_policy(algorithm: type[BaseAlgorithm], section: Sb3Settings, policy: Any, env: Recorder) -> dict[str, Any]:
    """Returns the constructor's `policy` and `policy_kwargs`."""
    standardising = {"standardise": True} if section.standardise else {}
    pixels = section.encoder.keywords() if has_image(env.observation_space) and section.encoder else {}
    ours = {"features_extractor_class": Encoder, "features_extractor_kwargs": pixels | standardising}
    kwargs = {} if "features_extractor_class" in (section.policy_kwargs or {}) else {**ours, "normalize_images": False}
    for name, value in (section.policy_kwargs or {}).items():
        kwargs[name] = locate(value) if isinstance(value, str) and name.endswith(("_class", "_fn")) else value
    if policy is None:
        kind = "MultiInput" if isinstance(env.observation_space, spaces.Dict) else "Mlp"
        policy = next((name for name in algorithm.policy_aliases if name.startswith(kind)), kind)
    stock: Any = algorithm.policy_aliases.get(policy)
    if stock is ActorCriticPolicy and is_image(env.observation_space):
        policy = ImagePolicy
    if section.standardise and issubclass(algorithm, OnPolicyAlgorithm) and needs_scaling(env.action_space):
        policy = SCALED.get(stock, policy)
        if stock not in SCALED:
            logger.warning("This policy starts around the action 0, whatever the range. Try a RescaleAction wrapper.")
    return {"policy": policy, "policy_kwargs": kwargs}


def _require_room(algorithm: type[BaseAlgorithm], settings: Mapping[str, Any], env: VecEnv) -> None:
    """Refuses a rollout that cannot fit into memory. A replay buffer may be larger, since a run need not fill it."""
    if issubclass(algorithm, OffPolicyAlgorithm) or not (n_steps := settings.get("n_steps")):
        return
    step_bytes = _BYTES_PER_STEP + 2 * observation_bytes(env.observation_space)
    if (needed := n_steps * env.num_envs * step_bytes) > (memory := psutil.virtual_memory().total):
        raise UsageError(
            f"A rollout of agent.n_steps={n_steps} in env.num_envs={env.num_envs} needs about {needed / 1e9:,.0f} GB, "
            f"over the limit of this machine's {memory / 1e9:,.0f} GB. Lower one of them."
        )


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
    with internals.on_environment(model, env):
        yield


def with_memory(env: Recorder, seen: Space) -> VecEnv:
    """Returns `env`, with its observations stacked if a policy with the observation space `seen` needs that."""
    frames = frames_in(seen, env.observation_space)
    return VecFrameStack(env, frames, channels_order="first") if frames > 1 else env


def takes_masks(model: BaseAlgorithm) -> bool:
    return "action_masks" in parameters(model.predict)


def masks_for(model: BaseAlgorithm, recorder: Recorder) -> Callable[[], dict[str, Any]]:
    """Returns a function that gives the further keywords of `model.predict` at each step."""
    return (lambda: {"action_masks": recorder.action_masks()}) if takes_masks(model) else dict


def resume_play(env: VecEnv, recorder: Recorder, state: Mapping[str, Any], seen: Any) -> tuple[Any, bool]:
    """Returns the observations to act on, and whether the episodes go on from `seen` rather than start again."""
    if not recorder.resume(state):
        return env.reset(), False
    if isinstance(env, VecFrameStack):
        env.stacked_obs.stacked_obs = seen.copy()
    return seen, True


@contextmanager
def updating(policy: torch.nn.Module) -> Iterator[None]:
    """Checks the weights for NaN once, afterwards, in place of torch's checks of every distribution."""
    validating = Distribution._validate_args
    Distribution.set_default_validate_args(False)
    try:
        yield
    finally:
        Distribution.set_default_validate_args(validating)
        check_finite(policy.state_dict(), "agent")


def standardise_by(model: BaseAlgorithm, played: Sequence[Trajectory]) -> None:
    """Adds this play to the statistics of the policy's encoders, if they keep any."""
    for encoder in model.policy.modules():
        if isinstance(encoder, Encoder):
            observe(encoder, [x.observations for x in played])


def freeze_statistics(model: BaseAlgorithm) -> None:
    for part in model.policy.modules():
        if isinstance(part, Standardised):
            part.freeze()
