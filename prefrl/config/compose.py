"""Composes the YAML files with Hydra, without disturbing a Hydra application that calls us."""

import copy
import logging
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any
from unittest.mock import patch

import yaml
from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_search_path_impl import ConfigSearchPathImpl
from hydra.core.config_store import ConfigStore
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from prefrl.config.keys import GROUPS, TEXT_KEYS, assign, leaves
from prefrl.config.request import Request
from prefrl.errors import UsageError, suggestion
from prefrl.targets import plain

logger = logging.getLogger(__name__)

_PACKAGE = Path(__file__).resolve().parents[1]
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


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
    ids = {yaml.safe_load((CONFIGS / f"env/{name}.yaml").read_bytes()).get("id"): name for name in options("env")}
    return ids.get(env_id, "gym")


def compose(
    choices: Mapping[str, str],
    overrides: Mapping[str, Any] | None = None,
    command: str = "train",
    config_dir: Path | None = None,
) -> Request:
    """Returns what `prefrl COMMAND GROUP=OPTION ... KEY=VALUE ...` asks for. The values may be Python objects."""
    load = _load if config_dir else _load_packaged  # A user's files may change between two calls.
    raw, chosen = copy.deepcopy(load(CONFIGS, config_dir, command, tuple(choices.items())))
    given = leaves(overrides or {})
    for key, value in (overrides or {}).items():
        assign(raw, key, plain(value))
    literal = {key: os.fspath(value) for key, value in given.items() if isinstance(value, os.PathLike)}
    for key, text in literal.items():
        assign(raw, key, escaped(text))
    values = resolved(raw)
    for key, value in given.items():
        if key not in literal and not _is_data(value):  # OmegaConf saw only the names of the objects.
            assign(values, key, value)
    return Request(command, values, chosen, frozenset(choices), frozenset(given))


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


def chosen_options(hydra: Any) -> dict[str, str]:
    """Returns the option of each group, from the `hydra` node of a composed config."""
    choices = hydra.runtime.choices.items()
    return {group: str(option) for group, option in choices if "@" not in group and not group.startswith("hydra/")}


def _load(
    configs: Path, config_dir: Path | None, command: str, choices: tuple[tuple[str, str], ...]
) -> tuple[Any, dict[str, str]]:
    path = ConfigSearchPathImpl()
    path.append("hydra", "pkg://hydra.conf")
    for provider, folder in (("main", configs), ("command-line", config_dir)):
        if folder:
            path.append(provider, f"file://{folder.absolute()}")
    path.append("schema", "structured://")
    for group, option in choices:
        if option not in options(group, config_dir):
            raise unknown_option(group, option, config_dir)
    overrides = [f"{'' if group in GROUPS else '+'}{group}='{option}'" for group, option in choices]
    try:
        with _apart_from_the_caller():
            config: DictConfig = ConfigLoaderImpl(path).load_configuration(command, overrides, RunMode.RUN, False)
    except MissingConfigException as error:
        raise UsageError(str(error).strip().splitlines()[0]) from None
    except HydraException as error:
        raise UsageError(str(error).strip() or f"Cannot compose the config: {error.__context__}") from None
    raw: Any = OmegaConf.to_container(config)
    del raw["hydra"]
    return raw, chosen_options(config.hydra)


_load_packaged = cache(_load)


@contextmanager
def _apart_from_the_caller() -> Iterator[None]:
    """Hides the caller's structured configs, which Hydra would merge into our files of the same name.

    The loader needs no GlobalHydra, so the only other state that it shares with the caller is the version base.
    """
    import hydra.conf  # noqa: F401 - It registers Hydra's own configs.
    from hydra.core.plugins import Plugins

    Plugins.instance()
    store = ConfigStore.instance()
    own = {name: node for name, node in store.repo.items() if name in ("hydra", "_dummy_empty_config_.yaml")}
    with patch.object(store, "repo", own), patch.object(version.VersionBase.instance(), "version_base"):
        version.setbase("1.3")
        yield
