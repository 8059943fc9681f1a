"""Composes the YAML files with Hydra into a `Request`, without disturbing a Hydra application that calls us."""

import copy
import json
import logging
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from types import NoneType
from typing import Any, NamedTuple
from unittest.mock import patch

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.core.utils import JobRuntime
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from prefrl.config.keys import GROUPS, TEXT_KEYS, assign, leaves, within, without
from prefrl.errors import UsageError, suggestion
from prefrl.targets import is_sb3, locate, plain

logger = logging.getLogger(__name__)

_PACKAGE = Path(__file__).resolve().parents[1]
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
AUTO = "auto"
"""The value of a setting that follows from the task."""
_REPLACEABLE = ("agent", "teacher", "feedback", "queries", "reward", "reward.network")


class Composed(NamedTuple):
    """What the YAML files of the chosen options hold."""

    values: dict[str, Any]
    """The settings, without the tunings and with interpolations as they are written."""
    choices: Mapping[str, str] = {}
    """The option of each group, whether the user or a file chose it."""
    tuned: Sequence[tuple[str, Mapping[str, Any]]] = ()
    """Conditions, such as `agent=sac`, each with the dotted keys and values that apply when it holds."""
    bases: Mapping[str, str] = {}
    """By group, the option of ours that the user's chosen option builds on."""
    users_keys: frozenset[str] = frozenset()
    """The dotted keys that the files in the user's folder set."""


@dataclass(frozen=True)
class Request:
    """What the user asks for, before anything is known of the task."""

    command: str
    """One of `train`, `offline` and `fit`."""
    files: Composed
    overrides: Mapping[str, Any] = field(default_factory=dict)
    """By dotted key, the values that win over the files. They may be Python objects."""
    removed: Collection[str] = ()
    typed_groups: frozenset[str] = frozenset()
    typed_keys: frozenset[str] = frozenset()
    existing_keys: Collection[str] = ()
    """The keys that a command line sets without a plus, which some file must therefore have."""
    objects: Mapping[str, Any] = field(default_factory=dict)
    """By role, the finished objects that a Python caller gave in place of settings."""
    dry_run: bool = False

    @property
    def choices(self) -> Mapping[str, str]:
        return self.files.choices

    @cached_property
    def values(self) -> dict[str, Any]:
        """The settings as `--cfg job` prints them, with `auto` wherever the task will decide."""
        values = self.overridden(self.tuned())
        return self.interpolated(values, may_stand=leaves(values))

    def base_option(self, group: str) -> str | None:
        """Returns the chosen option or, for one of the user's, the option of ours that it builds on."""
        return self.files.bases.get(group, self.choices.get(group))

    def typed(self, key: str) -> bool:
        return within(key, self.typed_keys)

    def is_users(self, key: str) -> bool:
        """Returns whether the user has typed the key, or set it in a file of their own."""
        return self.typed(key) or key in self.files.users_keys

    def with_agent(self, option: str) -> "Request":
        """Returns the request as if it had named this option in the place of `agent=auto`."""
        values = {**self.files.values, "agent": option_values("agent", option)}
        agent = self.files.values["agent"]
        assign(values, "agent", without(agent, ["_target_"] if agent.get("_target_") == AUTO else []))
        choices, bases = ({**chosen, "agent": option} for chosen in (self.choices, self.files.bases))
        files = self.files._replace(values=values, choices=choices, bases=bases)
        return replace(self, files=files, typed_groups=self.typed_groups | {"agent"})

    def tunings(self) -> dict[str, tuple[Any, str]]:
        """Returns, by dotted key, the tuned value that applies and its condition. A later entry wins."""
        settings = leaves(self.files.values) | leaves(self.overrides)

        def holds(word: str) -> bool:
            name, _, wanted = word.partition("=")
            if name in self.choices:
                return wanted in (self.choices[name], self.base_option(name))
            return name in settings and settings[name] == yaml.safe_load(wanted)

        applying = [(condition, entry) for condition, entry in self.files.tuned if all(map(holds, condition.split()))]
        return {key: (value, condition) for condition, entry in applying for key, value in entry.items()}

    def tuned(self) -> dict[str, Any]:
        """Returns the files' settings with the tunings laid over them."""
        values = copy.deepcopy(self.files.values)
        for key, (value, _) in self.tunings().items():
            assign(values, key, value)
        return values

    def overridden(self, values: dict[str, Any]) -> dict[str, Any]:
        """Returns `values` with the overrides laid over them. An object stands there by its name."""
        given = leaves(self.overrides)
        for role in _REPLACEABLE:
            group = role.partition(".")[0]
            has_option = group in self.typed_groups and self.choices.get(group) not in (AUTO, "custom")
            if (named := given.get(f"{role}._target_")) and named != AUTO and not has_option:
                values = _for_class(values, role, locate(named) if isinstance(named, str) else named)
        values = without(values, self.removed)
        for key, value in self.overrides.items():
            assign(values, key, plain(value))
        for key, value in given.items():
            if isinstance(value, os.PathLike):
                assign(values, key, escaped(os.fspath(value)))
        return values

    def interpolated(
        self, values: dict[str, Any], may_stand: Collection[str] = TEXT_KEYS, warn: bool = False
    ) -> dict[str, Any]:
        """Resolves the interpolations, and puts the caller's objects back in the place of their names.

        In the keys of `may_stand`, a `${` that cannot be resolved stands for itself.
        """
        for key, text in leaves(values).items():
            if key in may_stand and isinstance(text, str) and "${" in text and not _resolves(values, key):
                if warn:
                    logger.warning(
                        "%s=%s holds no interpolation that can be resolved, so it is taken as it is.", key, text
                    )
                assign(values, key, escaped(text))
        result = copy.deepcopy(values) if _is_literal(values) else _resolved(values)
        for key, value in leaves(self.overrides).items():
            if not isinstance(value, os.PathLike) and not _is_data(value):
                assign(result, key, value)
        return result


def compose(
    choices: Mapping[str, Any],
    overrides: Mapping[str, Any] | None = None,
    command: str = "train",
    config_dir: Path | None = None,
    removed: Collection[str] = (),
) -> Request:
    """Returns what `prefrl COMMAND GROUP=OPTION ... KEY=VALUE ... ~REMOVED ...` asks for. Values may be objects."""
    request = request_over(defaults_of(choices, command, config_dir), command, overrides or {})
    return replace(
        request, removed=removed, typed_groups=frozenset(choices), typed_keys=request.typed_keys | {*removed}
    )


def request_over(files: Composed, command: str, overrides: Mapping[str, Any]) -> Request:
    """Returns the request to lay `overrides` over `files`. `dry_run` is a part of it, and never a setting."""
    settings, values = dict(overrides), dict(files.values)
    if not isinstance(dry_run := settings.pop("dry_run", values.pop("dry_run", False)), bool):
        raise UsageError(f"dry_run should be true or false; got {dry_run!r:.80}.")
    files = files._replace(values=values)
    return Request(command, files, settings, typed_keys=frozenset(leaves(settings)), dry_run=dry_run)


def defaults_of(choices: Mapping[str, Any], command: str = "train", config_dir: Path | None = None) -> Composed:
    """Returns what the YAML files hold for these options of the groups."""
    lines = tuple(
        f"{'' if group in GROUPS else '+'}{group}={json.dumps(x, ensure_ascii=False)}" for group, x in choices.items()
    )
    load = _load if config_dir else _load_packaged  # A user's files may change between two calls.
    return copy.deepcopy(load(CONFIGS, config_dir, command, lines))


def options(group: str, config_dir: Path | None = None) -> list[str]:
    return sorted({path.stem for root in filter(None, (CONFIGS, config_dir)) for path in root.glob(f"{group}/*.yaml")})


def option_values(group: str, option: str) -> dict[str, Any]:
    """Returns what the file of one of our options holds, laid over the files that it builds on."""
    return copy.deepcopy(_option_values(CONFIGS / group, option))


@cache
def _option_values(folder: Path, option: str) -> dict[str, Any]:
    file = _read(folder / f"{option}.yaml")
    bases = [_option_values(folder, x) for x in file.pop("defaults", ()) if isinstance(x, str) and x != "_self_"]
    return OmegaConf.to_container(OmegaConf.merge(*bases, file))  # type: ignore[return-value]


def unknown_option(group: str, option: str, config_dir: Path | None = None) -> UsageError:
    known = options(group, config_dir)
    hint = suggestion(option, known)
    if group == "env" and re.search(r"-v\d+$", option):
        hint += f" For a Gymnasium id, write env=gym env.id={option}."
    return UsageError(f"There is no {group}={option}.{hint} Choose from: {', '.join(known)}.")


def preset_of(env_id: str) -> str:
    """Returns the option of `env` that was made for a Gymnasium id, or else the generic one."""
    texts = {name: (CONFIGS / f"env/{name}.yaml").read_text("utf-8") for name in options("env")}
    files = {name: yaml.safe_load(text) for name, text in texts.items() if env_id in text}
    return next((name for name, file in files.items() if file["env"].get("id") == env_id), "gym")


def escaped(value: Any) -> Any:
    """Returns the text, or the nested settings, that OmegaConf resolves to `value`."""
    if isinstance(value, Mapping):
        return {key: escaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [escaped(item) for item in value]
    return re.sub(r"(\\*)\$\{", lambda match: 2 * match[1] + r"\${", value) if isinstance(value, str) else value


def _load(configs: Path, config_dir: Path | None, command: str, lines: tuple[str, ...]) -> Composed:
    folder = json.dumps(f"file://{config_dir.absolute()}", ensure_ascii=False) if config_dir else None
    overrides = [*lines, *([f"hydra.searchpath=[{folder}]"] if folder else [])]
    try:
        with _apart_from_the_caller():
            hydra.initialize_config_dir(str(configs), version_base="1.3")
            values: Any = OmegaConf.to_container(hydra.compose(command, overrides, return_hydra_config=True))
            loader = GlobalHydra.instance().config_loader()
            merged = loader.compute_defaults_list(command, overrides, RunMode.RUN).defaults if config_dir else []
    except HydraException as error:
        raise reworded(error, config_dir) from None
    chosen = values.pop("hydra")["runtime"]["choices"]
    choices = {group: str(x) for group, x in chosen.items() if x and not re.search("@|^hydra/", group)}
    tuned = [*values["method"].pop("tuned", {}).items(), *values.pop("tuned", {}).items()]  # A task's win.
    for condition, _ in tuned:
        if not all(re.fullmatch(r"[\w.]+=\S+", word) for word in condition.split()):
            raise UsageError(f"An entry under `tuned` is named by options, as in agent=sac, and not '{condition}'.")
    composed = Composed(values, choices, [(condition, leaves(entry or {})) for condition, entry in tuned])
    return _with_users_files(composed, merged, config_dir) if config_dir else composed


_load_packaged = cache(_load)


def _with_users_files(composed: Composed, merged: list[Any], config_dir: Path) -> Composed:
    """Notes what the user's files build on and set. `merged` is Hydra's list of the files, in their order.

    What those files set wins over our tunings. A file of a further group, as in +experiment=NAME, wins over all.
    """
    bases, written, added = dict[str, str](), set[str](), set[str]()
    for entry in merged:
        group, _, option = entry.config_path.rpartition("/")
        if (CONFIGS / f"{entry.config_path}.yaml").exists():
            bases[group] = option
        elif (path := config_dir / f"{entry.config_path}.yaml").exists():
            keys = leaves(_read(path), f"{entry.package}." if entry.package else "").keys()
            written |= keys
            added |= set() if group in GROUPS else keys

    tuned, users_keys = [], set(written)
    for condition, entry in composed.tuned:
        theirs = {key for key in entry if {f"tuned.{condition}.{key}", f"method.tuned.{condition}.{key}"} & written}
        tuned.append((condition, without(entry, added | (written - theirs))))
        users_keys |= theirs
    return composed._replace(tuned=tuned, bases=bases, users_keys=frozenset(users_keys))


def _read(path: Path) -> dict[str, Any]:
    return OmegaConf.to_container(OmegaConf.load(path))  # type: ignore[return-value]


def _for_class(values: dict[str, Any], role: str, named: Any) -> dict[str, Any]:
    """A class that the user names keeps the settings of the default one only if one derives from the other."""
    if (path := leaves(values).get(f"{role}._target_")) == AUTO:
        return values
    if path:
        classes = named, locate(path)
        if all(isinstance(x, type) for x in classes) and (issubclass(*classes) or issubclass(*classes[::-1])):
            return values
    values = without(values, [role])
    if role == "agent" and is_sb3(named):
        values[role] = option_values(role, "custom")
    return values


def _resolved(values: dict[str, Any]) -> Any:
    try:
        return OmegaConf.to_container(OmegaConf.create(values), resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        raise UsageError(f"Cannot resolve '{error.full_key}': {str(error).splitlines()[0]}.") from None


def _is_literal(value: Any) -> bool:
    """Returns whether OmegaConf would give the value back as it is, which it takes 20 ms to do."""
    if type(value) in (list, dict):
        return all(map(_is_literal, [*value, *value.values()] if isinstance(value, dict) else value))
    return not re.search(r"\$\{|\?{3}", value) if type(value) is str else type(value) in (NoneType, bool, int, float)


def _resolves(values: dict[str, Any], key: str) -> bool:
    trial = copy.deepcopy(values)
    for other, value in leaves(values).items():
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
    hydras = {name: node for name, node in store.repo.items() if name in ("hydra", "_dummy_empty_config_.yaml")}
    with (
        patch.object(store, "repo", hydras),
        patch.object(GlobalHydra.instance(), "hydra", None),
        patch.object(JobRuntime(), "conf", OmegaConf.create()),
        patch.object(hydra.version.VersionBase.instance(), "version_base"),
    ):
        yield
