"""Composes the YAML files with Hydra, without disturbing a Hydra application that calls us."""

import copy
import json
import logging
import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any
from unittest.mock import patch

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.core.utils import JobRuntime
from hydra.errors import HydraException, MissingConfigException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from prefrl.config.defaults import DERIVED
from prefrl.config.keys import GROUPS, TEXT_KEYS, assign, differing, leaves, within, without
from prefrl.config.request import Request
from prefrl.errors import UsageError, suggestion
from prefrl.targets import is_sb3, locate, plain

logger = logging.getLogger(__name__)

_PACKAGE = Path(__file__).resolve().parents[1]
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
_REPLACEABLE = ("agent", "teacher", "feedback", "queries", "reward", "reward.network")
_BLANK_OPTIONS = (None, "auto", "custom")
_OPEN = "<derived>"
_OF_ANY_AGENT = re.compile(
    r"agent\.(gamma|learning_rate|batch_size|anneal|standardise|encoder(\..*)?|init|init_statistics|anchor"
    r"|policy_kwargs\.(net_arch|activation_fn))"
)
"""The agent's other keys are taken for PPO's, unless an option is named."""


def options(group: str, config_dir: Path | None = None) -> list[str]:
    return sorted({path.stem for root in filter(None, (CONFIGS, config_dir)) for path in root.glob(f"{group}/*.yaml")})


def unknown_option(group: str, option: str, config_dir: Path | None = None) -> UsageError:
    known = options(group, config_dir)
    hint = suggestion(option, known)
    if group == "env" and re.search(r"-v\d+$", option):
        hint += f" For a Gymnasium id, write env=gym env.id={option}."
    return UsageError(f"There is no {group}={option}.{hint} Choose from: {', '.join(known)}.")


def preset_of(env_id: str) -> str:
    """Returns the option of `env` that was made for a Gymnasium id, or else the generic one."""
    files = {name: yaml.safe_load((CONFIGS / f"env/{name}.yaml").read_bytes()) for name in options("env")}
    return next((name for name, own in files.items() if own["env"].get("id") == env_id), "gym")


def compose(
    choices: Mapping[str, Any],
    overrides: Mapping[str, Any] | None = None,
    command: str = "train",
    config_dir: Path | None = None,
    removed: Collection[str] = (),
    derived: Mapping[str, Any] | None = None,
) -> Request:
    """Returns what `prefrl COMMAND GROUP=OPTION ... KEY=VALUE ... ~REMOVED ...` asks for. Values may be objects."""
    raw, chosen, open_keys = defaults_of(choices, command, config_dir)
    given = leaves(overrides or {})
    for key in open_keys & (derived or {}).keys():
        assign(raw, key, (derived or {})[key])
    for role in _REPLACEABLE:
        if (named := given.get(f"{role}._target_")) and choices.get(role.partition(".")[0]) in _BLANK_OPTIONS:
            raw = _for_class(raw, role, locate(named) if isinstance(named, str) else named)
    raw = without(raw, removed)
    for key, value in (overrides or {}).items():
        assign(raw, key, plain(value))
    literal = {key: os.fspath(value) for key, value in given.items() if isinstance(value, os.PathLike)}
    for key, text in literal.items():
        assign(raw, key, escaped(text))
    values = resolved(raw)
    for key, value in given.items():
        if key not in literal and not _is_data(value):  # OmegaConf saw only the names of the objects.
            assign(values, key, value)
    open_keys -= {key for key in open_keys if within(key, [*given, *removed])}
    key_of_ppo = None
    if "agent" in open_keys:
        usual = leaves(defaults_of({"env": "gym"})[0]["agent"], "agent.")
        changed = [*differing(usual, leaves(values.get("agent") or {}, "agent.")), *given]
        of_ppo = [key for key in changed if within(key, ["agent"]) and not _OF_ANY_AGENT.fullmatch(key)]
        if of_ppo:
            open_keys.remove("agent")
            key_of_ppo = next((key for key in of_ppo if key in given), None)

    def recompose(agent: str | None, found: Mapping[str, Any]) -> Request:
        named = {"agent": agent} if agent and agent != chosen["agent"] else {}
        return compose({**choices, **named}, overrides, command, config_dir, removed, found)

    return Request(
        command, values, chosen, frozenset(choices), frozenset(given), {}, frozenset(open_keys), recompose, key_of_ppo
    )


def defaults_of(
    choices: Mapping[str, Any], command: str = "train", config_dir: Path | None = None
) -> tuple[dict[str, Any], dict[str, str], set[str]]:
    """Returns the unresolved settings that these options give, the option of every group, and the open keys."""
    lines = tuple(
        f"{'' if group in GROUPS else '+'}{group}={json.dumps(x, ensure_ascii=False)}" for group, x in choices.items()
    )
    load = _load if config_dir else _load_packaged  # A user's files may change between two calls.
    return copy.deepcopy(load(CONFIGS, config_dir, command, lines))


def _for_class(raw: dict[str, Any], role: str, named: Any) -> dict[str, Any]:
    """A class that the user names keeps the settings of the default one only if one derives from the other."""
    if path := leaves(raw).get(f"{role}._target_"):
        classes = named, locate(path)
        if all(isinstance(x, type) for x in classes) and (issubclass(*classes) or issubclass(*classes[::-1])):
            return raw
    raw = without(raw, [role])
    if role == "agent" and is_sb3(named):
        raw[role] = defaults_of({"env": "gym", role: "custom"})[0][role]
    return raw


def escaped(text: str) -> str:
    """Returns the string that OmegaConf resolves to `text`."""
    return re.sub(r"(\\*)\$\{", lambda match: 2 * match[1] + r"\${", text)


def resolved(raw: dict[str, Any]) -> dict[str, Any]:
    """Resolves interpolations. In a path or other text, a `${` that cannot be resolved stands for itself."""
    for key, text in leaves(raw).items():
        if key in TEXT_KEYS and isinstance(text, str) and "${" in text and not _resolves(raw, key):
            logger.warning("%s=%s holds no interpolation that can be resolved, so it is taken as it is.", key, text)
            assign(raw, key, escaped(text))
    try:
        return OmegaConf.to_container(OmegaConf.create(raw), resolve=True, throw_on_missing=True)  # type: ignore[return-value]
    except OmegaConfBaseException as error:
        raise UsageError(f"Cannot resolve '{error.full_key}': {str(error).splitlines()[0]}.") from None


def _resolves(raw: dict[str, Any], key: str) -> bool:
    trial = copy.deepcopy(raw)
    for other, value in leaves(raw).items():
        if other in TEXT_KEYS and other != key and isinstance(value, str):
            assign(trial, other, escaped(value))
    try:
        OmegaConf.select(OmegaConf.create(trial), key)
    except OmegaConfBaseException:
        return False
    return True


def _is_data(value: Any) -> bool:
    if isinstance(value, list | Mapping):
        return all(map(_is_data, value.values() if isinstance(value, Mapping) else value))
    return value is None or isinstance(value, bool | int | float | str)


def _load(
    configs: Path, config_dir: Path | None, command: str, lines: tuple[str, ...]
) -> tuple[dict[str, Any], dict[str, str], set[str]]:
    """Composes twice. The first pass shows the options, and so which of the values under `tuned` apply.

    It also has a mark in each key that can be derived. The mark stays only where no later file sets that key.
    """
    marks: dict[str, Any] = {}
    for key in DERIVED:
        assign(marks, key, _OPEN)
    search = (
        [f"hydra.searchpath=[{json.dumps(f'file://{config_dir.absolute()}', ensure_ascii=False)}]"]
        if config_dir
        else []
    )
    try:
        with _apart_from_the_caller():
            hydra.initialize_config_dir(str(configs), version_base="1.3")
            ConfigStore.instance().store("marks", marks, "derived", "_global_")
            marked = hydra.compose(command, ["derived=marks", *lines, *search], return_hydra_config=True)
            first: Any = OmegaConf.to_container(marked)
            choices = first["hydra"]["runtime"]["choices"]
            chosen = {
                group: str(x) for group, x in choices.items() if x and not re.search("@|^hydra/|^derived$", group)
            }
            is_open = chosen.get("agent") == "auto"
            chosen |= {"agent": "ppo"} if is_open else {}
            # As the first of the added groups, they come after the task, and before a file of the user's own.
            ConfigStore.instance().store("chosen", tunings := _tunings(first, chosen), "tunings", "_global_")
            raw: Any = OmegaConf.to_container(hydra.compose(command, ["+tunings=chosen", *lines, *search]))
    except HydraException as error:
        raise reworded(error, config_dir) from None
    open_keys = {key for key, x in (leaves(first) | leaves(tunings)).items() if x == _OPEN} | {*["agent"] * is_open}
    return without(raw, ["tuned", "method.tuned", "hydra"]), chosen, open_keys


_load_packaged = cache(_load)


def _tunings(raw: Mapping[str, Any], chosen: Mapping[str, str]) -> dict[str, Any]:
    """Returns the values of the entries whose `GROUP=OPTION` words have all been chosen. A later entry wins."""
    values: dict[str, Any] = {}
    words = {f"{group}={option}" for group, option in chosen.items()}
    for tuned in (raw["method"].get("tuned", {}), raw.get("tuned", {})):
        for condition, own in tuned.items():
            if not all(re.fullmatch(r"\w+=\S+", word) for word in condition.split()):
                raise UsageError(f"An entry under `tuned` is named by options, as in agent=sac, and not '{condition}'.")
            for key, value in leaves(own).items() if own and words.issuperset(condition.split()) else ():
                assign(values, key, value)
    return values


def reworded(error: Exception, config_dir: Path | None) -> UsageError:
    """Returns a complaint of Hydra's in our words."""
    if isinstance(error, MissingConfigException):
        group, _, option = str(error.missing_cfg_file).partition("/")
        if options(group, config_dir):
            return unknown_option(group, option, config_dir)
        return UsageError(str(error).strip().splitlines()[0])
    if "You must specify 'env'" in str(error):
        return UsageError(
            f"Name an environment, as in env=cartpole. Choose from: {', '.join(options('env', config_dir))}."
        )
    return UsageError(str(error).strip() or f"Cannot compose the config: {error.__context__}")


@contextmanager
def _apart_from_the_caller() -> Iterator[None]:
    """Sets aside the caller's own Hydra, and its structured configs, which would be merged into our files."""
    Plugins.instance()  # It registers Hydra's own configs.
    store = ConfigStore.instance()
    own = {name: node for name, node in store.repo.items() if name in ("hydra", "_dummy_empty_config_.yaml")}
    with (
        patch.object(store, "repo", own),
        patch.object(GlobalHydra.instance(), "hydra", None),
        patch.object(JobRuntime(), "conf", OmegaConf.create()),
        patch.object(hydra.version.VersionBase.instance(), "version_base"),
    ):
        yield
