"""Builds the parts of a run on text: the task, the agent that trains its language model, and the reward model."""

from pathlib import Path
from typing import Any

from prefrl.compute.hardware import Hardware
from prefrl.config.fields import Part
from prefrl.config.parts import (
    FrozenSettings,
    NetworkSettings,
    RlooSettings,
    TextSettings,
    TokenRewardSettings,
    TrainerSettings,
)
from prefrl.core import RewardModel
from prefrl.envs.task import wrap
from prefrl.errors import UsageError
from prefrl.formats.signature import Signature
from prefrl.rewards.building import RewardContext, build_reward
from prefrl.rewards.ensemble import REWARD_FILE
from prefrl.targets import call, instantiate, is_sb3, path_of, require_role, target_of
from prefrl.text.agent import TextAgent
from prefrl.text.chat import Chat
from prefrl.text.exchange import import_reward
from prefrl.text.loading import has_head, load
from prefrl.text.model import LanguageModel
from prefrl.text.network import TokenReward
from prefrl.text.play import Player
from prefrl.text.scorer import ConversationReward

_SHARED = ("name", "model", "kwargs", "wrappers", "num_envs", "has_reward", "instructions")
"""The keys of `env` that are not the task's own."""


def build_text_agent(
    env: TextSettings, settings: Part, hardware: Hardware, seed: int
) -> tuple[TextAgent, LanguageModel, Player]:
    """Returns the agent, the policy that it trains, and the player of the task's conversations."""
    if is_sb3(target_of(settings, "agent")):
        raise UsageError("A text task needs agent=rloo, with the language model named by env.model.")
    # A user's own task need not know of a reward model, unless it is given one.
    keywords = env.keywords(without=_SHARED if env.reward_model else (*_SHARED, "reward_model"))
    task = wrap(call(target_of(env, "env"), "env", keywords, device=hardware.device), env.wrappers)
    adapting = isinstance(settings, RlooSettings) and settings.lora.rank
    model = load("AutoModelForCausalLM", env.model, merge=not adapting, **env.kwargs).to(hardware.device)
    policy, chat = LanguageModel(model), Chat(load("AutoTokenizer", env.model, **env.kwargs), model)
    player = Player(task, chat, env.has_reward and task.has_reward)
    player.require_room(policy)
    agent = instantiate(
        settings, "agent", policy=policy, player=player, hardware=hardware, prompts=env.num_envs, seed=seed
    )
    require_role(agent, "agent", TextAgent)
    return agent, policy, player


def build_text_reward(settings: Part, run: RewardContext, task: TextSettings | None = None) -> RewardModel:
    """Builds the reward model for comparisons of text. The model of `task` is the default of `reward.network.model`."""
    if isinstance(settings, FrozenSettings) and settings.path and not _is_ours(Path(settings.path).expanduser()):
        return import_reward(settings.path, run)
    if isinstance(settings, TrainerSettings) and isinstance(settings.network, NetworkSettings):
        raise UsageError("Text needs reward=tokens, true, frozen or custom.")
    if isinstance(settings, TrainerSettings) and isinstance(settings.network, TokenRewardSettings):
        network = Part.model_validate(_network_config(settings.network, run.signature, task))
        settings = settings.model_copy(update={"network": network})
    return build_reward(settings, run)


def _network_config(network: TokenRewardSettings, signature: Signature, task: TextSettings | None) -> dict[str, Any]:
    """Chooses between the network that reads messages, in any vocabulary, and the one that reads the task's tokens."""
    name = network.model or (task.model if task else "")
    kwargs = (task.kwargs if task and name == task.model else {}) | network.kwargs
    learns = bool(network.lora.rank) or not network.frozen
    config = {"model": name, "kwargs": kwargs, "frozen": not learns, **(network.model_extra or {})}
    config["gradient_checkpointing"] = learns and network.gradient_checkpointing
    if network.lora.rank:
        return {"_target_": path_of(ConversationReward), **config, "lora": network.lora.keywords()}
    if (network.keep_head and has_head(load("AutoConfig", name, **kwargs))) or network.readout == "last":
        return {"_target_": path_of(ConversationReward), **config}
    signature.require(Chat(load("AutoTokenizer", name, **kwargs)).signature, f"The model {name}")
    return {"_target_": path_of(TokenReward), **config}


def _is_ours(path: Path) -> bool:
    return any((path / name).is_file() for name in ("", REWARD_FILE, "config.yaml"))
