"""Builds a text task, and the agent that trains its language model."""

from prefrl.compute.hardware import Hardware
from prefrl.config.fields import Part
from prefrl.config.parts import RlooSettings, TextSettings
from prefrl.envs.task import wrap
from prefrl.errors import UsageError
from prefrl.targets import call, instantiate, is_sb3, require_role, target_of
from prefrl.text.agent import TextAgent
from prefrl.text.chat import Chat
from prefrl.text.loading import load
from prefrl.text.model import LanguageModel
from prefrl.text.play import Player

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
