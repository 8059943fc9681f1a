"""Refuses values that cannot work, before anything heavy is imported."""

import math
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from prefrl.errors import UsageError, suggestion
from prefrl.settings.compose import compose, dotted_keys, unknown_key


@dataclass(frozen=True)
class Rule:
    expected: str
    accepts: Callable[[Any], object]
    words: tuple[str, ...] = ()

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(f"{self.expected}, or {other.expected}", lambda x: self.accepts(x) or other.accepts(x))


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def whole(least: int) -> Rule:
    return Rule(f"a whole number, at least {least}", lambda x: _is_number(x) and x == int(x) and x >= least)


def one_of(*words: str) -> Rule:
    return Rule(f"one of {', '.join(words)}", lambda x: x in words, words)


def list_of(item: Rule, expected: str, length: int | None = None) -> Rule:
    return Rule(
        expected,
        lambda x: isinstance(x, list | tuple) and all(map(item.accepts, x)) and length in (None, len(x)),
    )


NULL = Rule("null", lambda x: x is None)
FLAG = Rule("true or false", lambda x: isinstance(x, bool))
PATH = Rule("a path", lambda x: isinstance(x, str | os.PathLike) and str(x))
TEXT = Rule("text", lambda x: isinstance(x, str) and x)
MAPPING = Rule("a mapping", lambda x: isinstance(x, Mapping))
POSITIVE = Rule("a number above 0", lambda x: _is_number(x) and x > 0)
NOT_NEGATIVE = Rule("a number, at least 0", lambda x: _is_number(x) and x >= 0)
SHARE = Rule("a number from 0 to 1", lambda x: _is_number(x) and 0 <= x <= 1)
BELOW_ONE = Rule("a number from 0 to below 1", lambda x: SHARE.accepts(x) and x < 1)
COUNT = whole(1)
_CONVS = list_of(list_of(COUNT, "", 3), "a list of [filters, kernel, stride]")
_RANGE = Rule("[shortest, longest]", lambda x: list_of(COUNT, "", 2).accepts(x) and x[0] <= x[1])
_INPUTS = list_of(one_of("obs", "action", "next_obs"), "")

_WHOLE: dict[str, Rule] = {
    **dict.fromkeys(["steps", "round_steps", "max_pending", "window", "eval.max_steps"], COUNT),
    **dict.fromkeys(["labels", "seed", "warmup_steps", "eval.episodes"], whole(0)),
    **dict.fromkeys(["dataset.max_pairs", "dataset.max_bytes", "env.num_envs", "env.size", "env.stack"], COUNT),
    **dict.fromkeys(["threads", "env.horizon"], COUNT | NULL),
    **dict.fromkeys(["agent.n_steps", "agent.n_epochs", "agent.memory", "agent.encoder.units"], COUNT),
    **dict.fromkeys(["reward.members", "reward.batch_pairs", "reward.micro_batch_steps"], COUNT),
    **dict.fromkeys(
        ["demo.preferred", "demo.clone_updates", "method.pseudo_labels", "agent.learning_starts"], whole(0)
    ),
    **dict.fromkeys(
        [
            "checkpoint.keep",
            "rollouts.workers",
            "rollouts.consumers",
            "queries.oversample",
            "agent.buffer_size",
            "agent.train_freq",
        ],
        COUNT,
    ),
    **dict.fromkeys(["agent.batch_size", "agent.forks"], whole(2)),
    **dict.fromkeys(["env.reply_tokens", "env.turns"], COUNT),
    **dict.fromkeys(["agent.layers", "max_tokens"], COUNT | NULL),
    "agent.gradient_steps": whole(-1),
    "fragment_length": COUNT | _RANGE | NULL,
}
_OTHER: dict[str, Rule] = {
    **dict.fromkeys(["agent", "reward", "teacher", "queries", "env", "dataset", "schedule", "eval"], MAPPING),
    **dict.fromkeys(["progress", "eval.deterministic", "agent.anneal", "agent.overlap", "env.has_reward"], FLAG),
    **dict.fromkeys(["env.allow_variable_horizon", "env.subtract_background"], FLAG),
    **dict.fromkeys(["run_dir", "labels_from", "queries_from", "demos"], PATH | NULL),
    **dict.fromkeys(["schedule.initial", "schedule.until", "agent.gamma", "agent.gae_lambda"], SHARE),
    **dict.fromkeys(["agent.learning_rate", "agent.clip_range", "agent.max_grad_norm"], POSITIVE),
    **dict.fromkeys(["reward.learning_rate", "reward.updates_per_label", "agent.encoder.gain"], POSITIVE),
    **dict.fromkeys(["agent.vf_coef", "reward.weight_decay", "reward.output_penalty"], NOT_NEGATIVE),
    **dict.fromkeys(["reward.scale", "reward.clip"], POSITIVE | NULL),
    "agent.ent_coef": NOT_NEGATIVE | Rule("auto for SAC", lambda x: str(x).startswith("auto")),
    "agent.encoder.convs": _CONVS,
    "device": Rule(
        "auto, cpu, cuda or cuda:N",
        lambda x: re.fullmatch(r"auto|cpu|cuda(:\d+)?", str(x)),
        ("auto", "cpu", "cuda"),
    ),
    "precision": one_of("auto", "float32", "bfloat16"),
    "env.kwargs": MAPPING,
    "env.on_end": one_of("absorb", "reset"),
    "env.wrappers": Rule("a list", lambda x: isinstance(x, list | tuple)),
    "reward.discount": SHARE,
    **dict.fromkeys(["reward.teacher_error", "method.explore", "holdout"], BELOW_ONE),
    **dict.fromkeys(["method.pretrain", "method.filter", "centre"], FLAG),
    **dict.fromkeys(["method.crop", "method.confidence", "demo.share", "teacher.mistake", "teacher.discount"], SHARE),
    **dict.fromkeys(["method.bonus", "teacher.equal"], NOT_NEGATIVE),
    **dict.fromkeys(["teacher.beta", "teacher.skip"], NOT_NEGATIVE | NULL),
    **dict.fromkeys(["method", "demo", "rollouts", "checkpoint", "wandb"], MAPPING),
    **dict.fromkeys(["checkpoint.seconds", "agent.kl_penalty", "agent.repetition_penalty"], NOT_NEGATIVE),
    **dict.fromkeys(["env.model", "env.classifier"], PATH),
    "env.prompts": PATH | NULL,
    "agent.kl_target": POSITIVE | NULL,
    "agent.top_p": SHARE,
    "overflow": one_of("error", "skip", "truncate"),
    "bad_rows": one_of("error", "skip"),
    "rollouts.timeout": POSITIVE,
    "rollouts.address": Rule("HOST:PORT or auto", lambda x: isinstance(x, str)) | NULL,
    "wandb.mode": one_of("online", "offline") | NULL,
}
_PEOPLE: dict[str, Rule] = {
    **dict.fromkeys(["teacher.instructions", "teacher.host"], TEXT),
    "teacher.lead": SHARE | NULL,
    "teacher.overlap": SHARE,
    "teacher.lease_seconds": POSITIVE,
    "teacher.port": Rule("a port from 0 to 65535", lambda x: type(x) is int and 0 <= x < 65536) | NULL,
    "teacher.replay": FLAG,
    "teacher.cameras": Rule(COUNT.expected, lambda x: type(x) is int and x > 0),
}
_OUR_NETWORKS: dict[str, Rule] = {
    "reward.network.bound": POSITIVE | NULL,
    "reward.network.encoder.convs": _CONVS,
    "reward.network.encoder.gain": POSITIVE,
    "reward.network.encoder.units": COUNT,
    **dict.fromkeys(["reward.network.width", "reward.network.layers", "reward.network.heads"], COUNT),
    **dict.fromkeys(["reward.network.importance", "reward.network.frozen"], FLAG),
    "reward.network.model": PATH | NULL,
    "reward.network.hidden": list_of(COUNT, "a list of layer sizes"),
    "reward.network.inputs": Rule("a list from obs, action and next_obs", lambda x: _INPUTS.accepts(x) and x),
}
# What is under these keys goes to a constructor, which knows its own arguments.
_OPEN = ("agent", "reward", "teacher", "queries", "env")


def check(config: dict[str, Any], command: str = "train") -> None:
    """Also turns whole floats such as 1e6 into integers, where a count is meant."""
    reference = compose({"env": "gym"}, command)
    known = {
        *dotted_keys(reference),
        *dotted_keys(compose({"env": "gym", "rollouts": "ray"})),
    }  # fit takes train's presets.
    for key in dotted_keys(config):
        if key not in known and key.partition(".")[0] not in _OPEN:
            raise unknown_key(key, reference)
    rules = {**_OTHER, **_WHOLE}
    for target, own in (("reward.network._target_", _OUR_NETWORKS), ("teacher._target_", _PEOPLE)):
        if str(_holder(config, target).get("_target_")).startswith("prefrl."):
            rules |= own
    for key, rule in rules.items():
        holder, name = _holder(config, key), key.rpartition(".")[2]
        if name not in holder:
            continue
        value = holder[name]
        if not rule.accepts(value):
            raise UsageError(f"{key} must be {rule.expected}; got {value!r}.{suggestion(str(value), rule.words)}")
        if key in _WHOLE and value is not None:
            holder[name] = [int(x) for x in value] if isinstance(value, list | tuple) else int(value)


def _holder(config: Any, key: str) -> Any:
    for parent in key.split(".")[:-1]:
        config = config.get(parent) if isinstance(config.get(parent), Mapping) else {}
    return config
