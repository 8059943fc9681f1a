"""Reads the agent that a run starts from: that of another run, or a zip of stable-baselines3."""

import inspect
import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.dqn.policies import DQNPolicy
from stable_baselines3.sac.policies import SACPolicy

from prefrl.agents.sb3 import internals, portable
from prefrl.agents.sb3.statistics import Statistics, read_statistics, statistics_beside
from prefrl.config.defaults import AT_ONCE
from prefrl.errors import UsageError
from prefrl.formats.signature import Signature, outline
from prefrl.targets import parameters

logger = logging.getLogger(__name__)

EMBEDDED = "prefrl_agent"
"""The name under which an exported zip holds the module `portable`."""
_OPTIONS = {"ppo": ActorCriticPolicy, "sac": SACPolicy, "qlambda": DQNPolicy}
_UNREAD = dict.fromkeys(("learning_rate", "lr_schedule", "clip_range", "clip_range_vf", "exploration_schedule"))
"""Schedules may be code for another version of Python, and the run has its own."""


@dataclass(frozen=True)
class Start:
    source: str
    signature: Signature
    policy: type[BasePolicy]
    policy_kwargs: Mapping[str, Any]
    weights: Mapping[str, torch.Tensor]
    use_sde: bool

    @staticmethod
    def of(model: BaseAlgorithm, source: str) -> "Start":
        own = Signature(model.observation_space, model.action_space)
        return Start(source, own, model.policy_class, model.policy_kwargs, model.policy.state_dict(), model.use_sde)

    @property
    def option(self) -> str | None:
        """The option of `agent` that trains such a policy, if there is one."""
        known = (name for name, kind in _OPTIONS.items() if issubclass(self.policy, kind))
        return None if self.policy.__module__.startswith("sb3_contrib") else next(known, None)

    def require_spaces(self, task: Signature) -> None:
        """Observations may have other bounds. Those of the actions give the policy's outputs their meaning."""
        for name in ("observation_space", "action_space"):
            theirs, ours = getattr(self.signature, name), getattr(task, name)
            same = outline(theirs) == outline(ours)
            if same and name == "action_space" and isinstance(ours, spaces.Box):
                same = np.allclose([theirs.low, theirs.high], [ours.low, ours.high])
            if not same:
                raise UsageError(
                    f"The {name.replace('_', ' ')} of {self.source} is {theirs}, but this task's is {ours}."
                )

    def keywords(self, algorithm: type[BaseAlgorithm], given: Mapping[str, Any]) -> dict[str, Any]:
        """Adds what the constructor needs to build this policy. Unless told otherwise, it plays from the first step."""
        usual = next(iter(algorithm.policy_aliases.values()))
        family = [kind for kind in usual.__mro__ if issubclass(kind, BasePolicy)][-2]
        if not issubclass(self.policy, family) or (not self.option and family in _OPTIONS.values()):
            advice = f"agent={self.option}" if self.option else "agent=custom agent._target_=ITS_ALGORITHM"
            raise UsageError(
                f"{algorithm.__name__} cannot train the {self.policy.__name__} of {self.source}. Add {advice}."
            )
        kept = {key: x for key, x in self.policy_kwargs.items() if not key.startswith("optimizer_")}
        own = {"use_sde": self.use_sde, **AT_ONCE}
        taken = {key: x for key, x in own.items() if key in parameters(algorithm)}
        return taken | dict(given) | {"policy": self.policy, "policy_kwargs": kept}


def read_zip(path: Path, statistics: str | bool | None) -> Start:
    """`statistics` names the file of its `VecNormalize`. None looks for one, and False says that there is none."""
    try:
        data, weights, _ = cast(Any, load_from_zip_file(path, custom_objects=_UNREAD, device="cpu"))
        own, policy = Signature(data["observation_space"], data["action_space"]), data["policy_class"]
        kwargs = {key: _present(x) for key, x in data["policy_kwargs"].items()}
        start = Start(str(path), own, policy, kwargs, weights["policy"], bool(data.get("use_sde")))
    except Exception as error:  # A pickle may raise anything.
        raise UsageError(f"Cannot read agent.init={path} as a zip of stable-baselines3: {error!r:.200}.") from None
    was_normalised = internals.was_normalised(data)
    if statistics is None and was_normalised is not False and (found := statistics_beside(path)):
        logger.warning("%s is taken with the statistics in %s.", path, statistics := str(found))
    if statistics is None and was_normalised:
        raise UsageError(
            f"{path} was trained with VecNormalize, but no file of its statistics lies beside it. Name it with "
            "agent.init_statistics=FILE, or give false if only the rewards were normalised."
        )
    return _normalised(start, read_statistics(Path(str(statistics)).expanduser())) if statistics else start


def _present(value: Any) -> Any:
    return getattr(portable, value.__name__) if getattr(value, "__module__", None) == EMBEDDED else value


def _normalised(start: Start, statistics: Statistics) -> Start:
    """Puts the statistics inside the policy, so that it takes the task's own observations."""
    if not (moments := statistics.moments):
        return start
    space: Any = start.signature.observation_space
    shapes = {key: part.shape for key, part in space.items()} if isinstance(space, spaces.Dict) else {"": space.shape}
    if any(shapes.get(key) != own.shape[1:] for key, own in moments.items()):
        raise UsageError(
            f"The statistics of VecNormalize were made for other observations than those of {start.source}."
        )
    usual = inspect.signature(start.policy).parameters["features_extractor_class"].default
    inner = {
        "inner": start.policy_kwargs.get("features_extractor_class", usual),
        "settings": start.policy_kwargs.get("features_extractor_kwargs") or {},
    }
    own = {"keys": list(moments), "clip": float(statistics.clip), **inner}
    kwargs = {**start.policy_kwargs, "features_extractor_class": portable.Normalised, "features_extractor_kwargs": own}
    weights = {
        key.replace("features_extractor.", "features_extractor.inner.", 1): x for key, x in start.weights.items()
    }
    sde = {"use_sde": True} if start.use_sde else {}
    with torch.random.fork_rng(devices=[]):
        policy = start.policy(space, start.signature.action_space, lambda _: 0.0, **kwargs | sde)
    for name, part in policy.named_modules(remove_duplicate=False):
        if isinstance(part, portable.Normalised):
            weights |= {f"{name}.moments_{i}": torch.tensor(x).float() for i, x in enumerate(moments.values())}
    return replace(start, policy_kwargs=kwargs, weights=weights)
