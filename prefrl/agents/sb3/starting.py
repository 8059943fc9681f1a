"""The agent that a run starts from: which algorithm trains it, and whether it fits the task."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import (
    ActorCriticCnnPolicy,
    ActorCriticPolicy,
    BasePolicy,
    MultiInputActorCriticPolicy,
)

from prefrl.agents.sb3.policies import ImagePolicy
from prefrl.errors import UsageError
from prefrl.formats.signature import Signature, has_image, is_image, outline
from prefrl.targets import locate, parameters, path_of

_ALGORITHMS = {
    "ActorCriticPolicy": "stable_baselines3.PPO",
    "SACPolicy": "stable_baselines3.SAC",
    "DQNPolicy": "stable_baselines3.DQN",
    "TD3Policy": "stable_baselines3.TD3",
    "ARSPolicy": "sb3_contrib.ARS",
    "CrossQPolicy": "sb3_contrib.CrossQ",
    "MaskableActorCriticPolicy": "sb3_contrib.MaskablePPO",
    "QRDQNPolicy": "sb3_contrib.QRDQN",
    "RecurrentActorCriticPolicy": "sb3_contrib.RecurrentPPO",
    "TQCPolicy": "sb3_contrib.TQC",
}
"""For each family of policies, the algorithm that loads and trains it."""
_OPTIONS = {"stable_baselines3.PPO": "ppo", "stable_baselines3.SAC": "sac", "stable_baselines3.DQN": "qlambda"}
_MASKABLE_PPO = _ALGORITHMS["MaskableActorCriticPolicy"]
_WITHOUT_MASKS = (ActorCriticPolicy, ActorCriticCnnPolicy, MultiInputActorCriticPolicy, ImagePolicy)
"""MaskablePPO can train these too, so that a start of PPO obeys its task's masks."""
_INHERITED = ("gamma", "use_sde", "sde_sample_freq", "top_quantiles_to_drop_per_net")
"""A start keeps these hyperparameters, unless the run's settings have them."""
_AT_ONCE = {"learning_starts": 0, "exploration_initial_eps": 0.1}
"""With these, an agent that has been trained plays from the first step, and not at random."""


def algorithm_of(policy: type) -> str | None:
    """Returns the import path of the stock algorithm that trains such a policy, if there is one."""
    return next((_ALGORITHMS[kind.__name__] for kind in policy.__mro__ if kind.__name__ in _ALGORITHMS), None)


@dataclass(frozen=True)
class Start:
    source: str
    signature: Signature
    algorithm: type[BaseAlgorithm]
    """An algorithm that can train the policy."""
    policy: type[BasePolicy]
    policy_kwargs: Mapping[str, Any]
    weights: Mapping[str, torch.Tensor]
    hyperparameters: Mapping[str, Any] = field(default_factory=dict)

    @staticmethod
    def of(model: BaseAlgorithm, source: str) -> "Start":
        return Start(
            source,
            Signature(model.observation_space, model.action_space),
            type(model),
            model.policy_class,
            {key: value for key, value in model.policy_kwargs.items() if not key.startswith("optimizer_")},
            model.policy.state_dict(),
            {name: getattr(model, name) for name in _INHERITED if hasattr(model, name)},
        )

    @property
    def option(self) -> str:
        """The option of `agent` that trains the policy."""
        return _OPTIONS.get(algorithm_of(self.policy) or "", "custom")

    @property
    def target(self) -> str | None:
        """The value of `agent._target_` if that option is `custom`."""
        return (algorithm_of(self.policy) or path_of(self.algorithm)) if self.option == "custom" else None

    def keywords(self, algorithm: type[BaseAlgorithm], given: Mapping[str, Any]) -> dict[str, Any]:
        """Adds what the constructor needs to build this policy. Unless told otherwise, it plays from the first step."""
        families = {algorithm_of(policy) for policy in algorithm.policy_aliases.values()}
        policy, layout = self.policy, dict(self.policy_kwargs)
        if _MASKABLE_PPO in families and policy in _WITHOUT_MASKS:
            policy = locate("sb3_contrib.ppo_mask.MlpPolicy")  # It has the same weights, given the same extractor.
            extractor = parameters(self.policy)["features_extractor_class"].default
            layout = {"features_extractor_class": extractor} | {
                k: x for k, x in layout.items() if k in parameters(policy)
            }
        elif algorithm is not self.algorithm and algorithm_of(policy) not in families:
            target = self.target or (_MASKABLE_PPO in families and algorithm_of(policy))
            advice = f"agent={self.option}" + (f" agent._target_={target}" if target else "")
            raise UsageError(
                f"{algorithm.__name__} cannot train the {self.policy.__name__} of {self.source}. Add {advice}."
            )
        accepted = parameters(algorithm)
        defaults = {key: value for key, value in {**self.hyperparameters, **_AT_ONCE}.items() if key in accepted}
        return defaults | dict(given) | {"policy": policy, "policy_kwargs": layout}

    def new_policy(self) -> BasePolicy:
        """Returns an untrained policy of this shape, and leaves torch's random stream alone."""
        sde = {"use_sde": True} if self.hyperparameters.get("use_sde") else {}
        observations, actions = self.signature.observation_space, self.signature.action_space
        with torch.random.fork_rng(devices=[]):
            return self.policy(observations, actions, lambda _: 0.0, **{**self.policy_kwargs, **sde})

    def require_spaces(self, task: Signature) -> None:
        """Observations may have other bounds. Those of the actions give the policy's outputs their meaning."""
        known, shown = self.signature.observation_space, task.observation_space
        if outline(known) != outline(shown):
            raise UsageError(
                f"The observation space of {self.source} is {known}, but this task's is {shown}.{_remedy(known, shown)}"
            )
        chosen, taken = self.signature.action_space, task.action_space
        same = outline(chosen) == outline(taken)
        if same and isinstance(chosen, spaces.Box) and isinstance(taken, spaces.Box):
            same = np.allclose([chosen.low, chosen.high], [taken.low, taken.high])
        if not same:
            raise UsageError(f"The action space of {self.source} is {chosen}, but this task's is {taken}.")


def _remedy(known: Space, shown: Space) -> str:
    """Returns the advice for a policy that knows other observations than the task shows."""
    if has_image(shown) and not has_image(known):
        return " If it takes the images as they are, add env.find_images=false."
    in_general = " If it was trained behind wrappers, such as a frame stack, give the same ones as env.wrappers."
    if not (isinstance(known, spaces.Box) and isinstance(shown, spaces.Box) and known.shape and shown.shape):
        return in_general
    frames, rest = divmod(known.shape[0], shown.shape[0])
    if frames > 1 and not rest and known.shape[1:] == shown.shape[1:] and (is_image(shown) or len(shown.shape) == 1):
        stack = f"{{_target_:gymnasium.wrappers.FrameStackObservation,stack_size:{frames},padding_type:zero}}"
        wrappers = stack if is_image(shown) else f"{stack},gymnasium.wrappers.FlattenObservation"
        return f" If it was trained on a stack of {frames} frames, end the wrappers with: 'env.wrappers=[{wrappers}]'"
    if known.shape == (shown.shape[0] + 1,):
        wrapper = "sb3_contrib.common.wrappers.TimeFeatureWrapper"
        return f" If its last input is the time that is left, end the wrappers with: 'env.wrappers=[{wrapper}]'"
    return in_general
