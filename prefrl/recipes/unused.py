"""Warns of each setting that the user typed and that the run has no use for."""

import logging
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from prefrl.config.keys import leaves, within
from prefrl.config.parts import EncoderSettings
from prefrl.config.request import Request
from prefrl.config.sections import FitSettings, MethodSettings, RunSettings, TrainSettings
from prefrl.core import RewardModel
from prefrl.data.shards import is_hub_name
from prefrl.data.sources import is_table
from prefrl.formats.signature import Signature, has_image, is_text, steps_within
from prefrl.losses.rao_kupper import TeacherModel
from prefrl.recipes.reward import SET_FOR_ANY_REWARD
from prefrl.recipes.setup import TaskSetup
from prefrl.rewards.basis.model import suits
from prefrl.rewards.roles import SemiSupervised
from prefrl.runs.planning import Plan, replaced_keys
from prefrl.targets import parameters, target_of

logger = logging.getLogger(__name__)

_FIT_PARTS = {"crop", "crops", "filter", "filter_each_epoch", "bootstrap"}
Rule = tuple[object, str, str]
"""Whether it applies, the keys that then have no effect, and the reason."""


def warn_of_unused_in_training(plan: Plan[TrainSettings], setup: TaskSetup, reward: RewardModel) -> None:
    _warn(plan.request, [*_training(plan, setup, reward), *_learning(plan.settings, setup.signature, reward)])


def warn_of_unused_in_fit(plan: Plan[FitSettings], signature: Signature, reward: RewardModel, from_table: bool) -> None:
    budgets = TrainSettings.model_fields.keys() - FitSettings.model_fields.keys()
    rules = [
        (True, " ".join(budgets), "fit trains no agent"),
        (
            True,
            " ".join(f"method.{x}" for x in MethodSettings.model_fields.keys() - _FIT_PARTS),
            "fit plays nothing",
        ),
        (not is_text(signature) or not from_table, "max_tokens columns", "the data is not a file of text"),
        (not from_table, "overflow bad_rows episodes split", "the data is not a table"),
        (not plan.settings.episodes, "fragment_length rows", "there are no episodes to cut fragments from"),
    ]
    _warn(plan.request, [*rules, *_learning(plan.settings, signature, reward)])


def _training(plan: Plan[TrainSettings], setup: TaskSetup, reward: RewardModel) -> Iterator[Rule]:
    own, env, request = plan.settings, plan.settings.env.as_dict(), plan.request
    for key, role in replaced_keys(request).items():
        yield True, key, f"the {role} was given as an object"
    yield hasattr(request.objects.get("agent"), "n_envs"), "env.num_envs", "the agent has its own number"
    asking = "teacher queries schedule max_pending wait_seconds"
    fitting = (
        "labels labels_from data queries_from dataset fragment_length window warmup_steps demo.share demo.preferred"
    )
    yield reward.version, f"{asking} {fitting} method.pretrain", "a true or frozen reward learns nothing"
    yield not own.labels, asking, "labels=0 asks nothing"
    yield "instructions" not in own.teacher.as_dict(), "env.instructions", "this teacher reads none"
    playing = "window env.num_envs env.allow_variable_horizon method.recent_episodes teacher.replay teacher.cameras"
    yield not setup.plays, f"{playing} env.short_steps env.short_share", "nothing is played"
    yield not (setup.plays or env["_target_"]), "eval", "there is no env to evaluate in"
    stored = own.as_dict().get("data") or own.labels_from
    is_read = stored and (is_table(Path(stored).expanduser()) or is_hub_name(stored))
    yield not is_read, "overflow bad_rows rows split", "no table of labels is read"
    yield not (stored and own.plays_text), "columns", "no file of text is read"
    lora = own.agent.as_dict().get("lora") or {}
    yield lora.get("rank"), "agent.layers", "only the adapter learns"
    yield lora and not lora["rank"], "agent.lora.alpha agent.lora.targets", "there is no agent.lora.rank"
    yield not own.demos, "demo", "there are no demos"
    yield own.queries_from, "window", "fragments are cut from queries_from"
    yield not own.method.pseudo_labels, "method.confidence", "method.pseudo_labels is 0"
    yield (
        not own.method.pretrain,
        "method.warm_start method.reset_values method.reset_updates",
        "method.pretrain is off",
    )
    yield own.method.warm_start, "method.reset_values method.reset_updates", "method.warm_start keeps the values"
    replays = isinstance(setup.model, OffPolicyAlgorithm)
    yield not replays, "agent.relabel_after method.recent_share method.reset_updates", "the agent has no replay buffer"
    yield replays, "agent.anneal_entropy", "the agent is off-policy"
    yield replays, "method.reset_values", "the critics of an off-policy agent are always reset"
    yield own.method.recent_episodes and "id" in env, "window", "method.recent_episodes sets it"
    room = steps_within(own.method.window_bytes, setup.signature) if own.method.window_bytes else own.window
    yield room < own.window, "window", f"method.window_bytes holds only {room:,} steps"
    yield not own.wandb.project, "wandb.entity wandb.mode", "there is no wandb.project"
    yield not own.rollouts.workers, "rollouts", "the rollouts are local"
    yield own.rollouts.workers, "agent.overlap", "the rollouts are on Ray"
    yield "id" in env and not env.get("horizon"), "env.on_end", "there is no env.horizon"
    yield not env.get("short_steps"), "env.short_share", "there is no env.short_steps"
    yield env.get("num_envs") == 1, "env.short_steps env.short_share", "a single environment plays whole episodes"
    yield not own.eval.episodes, "eval.deterministic eval.every", "eval.episodes is 0"
    yield not (setup.has_reward or env.get("success")), "eval.every", "the task has no reward to evaluate"
    yield (
        own.plays_text,
        "eval.max_steps teacher.cameras teacher.replay teacher.frames teacher.frame_size",
        "the task is text",
    )
    yield not has_image(setup.signature.observation_space), " ".join(_pixels("agent")), "there are no images"


def _learning(own: RunSettings, signature: Signature, reward: RewardModel) -> Iterator[Rule]:
    settings = own.reward.as_dict()
    parts = "method.crop method.crops method.filter method.bootstrap method.pseudo_labels method.confidence"
    yield not isinstance(reward, SemiSupervised), parts, "this reward model has no such part"
    takes = parameters(target_of(settings, "reward"))
    for key in set(SET_FOR_ANY_REWARD) - takes.keys() if "settings" not in takes else ():
        yield True, f"reward.{key}", "this reward model does not take it"
    if "loss" in settings and not _models_errors(target_of(settings["loss"], "reward.loss")):
        yield True, "reward.teacher_error", "reward.loss does not take it"
    network = settings.get("network", {})
    ours = str(network.get("_target_")).startswith("prefrl.rewards.")
    yield not ours, "reward.standardise", "the network is your own"
    yield not (ours and "hidden" in network and suits(signature)), "reward.basis", "it needs reward=mlp and few inputs"
    rank = (network.get("lora") or {}).get("rank")
    adapter = " ".join(f"reward.network.lora.{name}" for name in ("alpha", "targets", "learning_rate"))
    yield not rank, adapter, "there is no reward.network.lora.rank"
    yield rank, "reward.network.frozen reward.network.readout", "the adapter learns, and the last token is read"
    yield network.get("frozen") and not rank, "reward.network.gradient_checkpointing", "the language model is frozen"
    yield not own.method.filter, "method.filter_each_epoch", "method.filter is off"
    yield own.method.crop == 1, "method.crops", "method.crop is 1"
    plain = not has_image(signature.observation_space)
    yield plain, " ".join(_pixels("reward.network")), "there are no images"
    narrows = not plain or is_text(signature) or "FastSAC" in str(own.as_dict().get("agent", {}).get("_target_"))
    yield not narrows and own.precision == "bfloat16", "precision", "there are no images or text"


def _models_errors(loss: Callable[..., Any]) -> bool:
    return "teacher_error" in parameters(loss) or (isinstance(loss, type) and issubclass(loss, TeacherModel))


def _pixels(role: str) -> list[str]:
    return [f"{role}.encoder.{name}" for name in EncoderSettings.model_fields]


def _warn(request: Request, rules: Iterable[Rule]) -> None:
    typed = {key: key for key in leaves(request.values) if request.typed(key)}
    typed |= {group: f"{group}={request.choices.get(group)}" for group in request.typed_groups & {"teacher", "queries"}}
    typed |= {role: f"{role}=" for role in request.objects.keys() & {"teacher"}}
    by_reason: dict[str, list[str]] = {}
    for applies, keys, reason in rules:
        for key in [key for key in typed if applies and within(key, keys.split())]:
            by_reason.setdefault(reason, []).append(typed.pop(key))
    for reason, names in by_reason.items():
        logger.warning("%s %s no effect, because %s.", ", ".join(names), "have" if names[1:] else "has", reason)
