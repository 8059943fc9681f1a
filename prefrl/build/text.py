"""The arena of language models."""

from contextlib import ExitStack
from functools import partial
from typing import Any

from prefrl.build.arena import Arena, Given
from prefrl.envs.task import wrap
from prefrl.errors import UsageError
from prefrl.hardware import Hardware, tuned_for
from prefrl.randomness import derive_seed
from prefrl.targets import Config, call, instantiate, locate
from prefrl.teachers.human.clips import Transcripts
from prefrl.text.agent import Rloo
from prefrl.text.candidates import Siblings
from prefrl.text.chat import Chat
from prefrl.text.evaluation import evaluate
from prefrl.text.loading import load, save_policy
from prefrl.text.model import LanguageModel
from prefrl.text.play import Player

_SHARED = ("name", "model", "kwargs", "wrappers", "num_envs", "has_reward")
"""The keys of `env` that are not the task's own."""


def build_text(config: Config, given: Given, hardware: Hardware, stack: ExitStack) -> Arena:
    _refuse_what_text_lacks(config, given)
    threads = stack.enter_context(tuned_for(True, config["threads"], given.cpus))
    agent = build_rloo(config, hardware)
    policy, player = agent.policy, agent.player
    return Arena(
        player.chat.signature,
        player.has_reward,
        False,
        (1, policy.max_tokens),
        1,
        1,
        threads,
        policy.module,
        Siblings(config["window"]),
        agent.tally,
        agent.figures,
        Transcripts(),
        lambda steps, demos: agent,
        partial(save_policy, policy.module, player.chat.tokenizer),
        partial(evaluate_text, config, agent, policy),
    )


def build_rloo(config: Config, hardware: Hardware) -> Rloo:
    env, settings = config["env"], dict(config["agent"])
    task = instantiate({k: v for k, v in env.items() if k not in _SHARED}, "env", device=hardware.device)
    task = wrap(task, env["wrappers"])
    module = load("AutoModelForCausalLM", env["model"], **env["kwargs"]).to(hardware.device)
    policy, chat = LanguageModel(module), Chat(load("AutoTokenizer", env["model"], **env["kwargs"]), module)
    player = Player(task, chat, env["has_reward"] and task.has_reward)
    player.require_room(policy)
    parts = {"policy": policy, "player": player, "hardware": hardware, "prompts": env["num_envs"]}
    return call(locate(settings.pop("_target_")), "agent", settings, **parts, seed=derive_seed(config["seed"], "agent"))


def evaluate_text(config: Config, agent: Rloo, policy: LanguageModel) -> dict[str, Any]:
    seed, settings = derive_seed(config["seed"], "eval"), config["eval"]
    return evaluate(
        policy, agent.reference, agent.player, agent.samplers, seed, settings["episodes"], settings["deterministic"]
    )


def _refuse_what_text_lacks(config: Config, given: Given) -> None:
    kind, method = locate(config["agent"].get("_target_") or "builtins.object"), config["method"]
    if given.model or not (isinstance(kind, type) and issubclass(kind, Rloo)):
        raise UsageError("A text task needs agent=rloo, with the language model named by env.model.")
    if str(config["reward"].get("network", {}).get("_target_")).startswith("prefrl.rewards.") and not given.network:
        raise UsageError("A text task needs reward=tokens, true, frozen or custom.")
    lacking = {
        **{key: config[key] for key in ("fragment_length", "demos", "queries_from")},
        **{f"method.{key}": method[key] for key in ("pretrain", "explore", "bonus")},
        "method.crop": method["crop"] != 1,
        "rollouts=ray": config["rollouts"].get("workers"),
    }
    for setting in filter(lacking.get, lacking):
        raise UsageError(
            f"A text task compares whole conversations that it has played here, which rules out {setting}."
        )
