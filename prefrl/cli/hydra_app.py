"""Runs a function under Hydra, and rewords Hydra's complaints."""

import argparse
import gc
import hashlib
import os
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

import hydra
from hydra._internal.hydra import Hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from prefrl.config import compose
from prefrl.config.keys import GROUPS, unknown_key, within
from prefrl.config.overrides import for_hydra, is_group, key_of, parsed, typed_keys, values_of
from prefrl.config.request import Request
from prefrl.config.secrets import refuse_secrets
from prefrl.errors import TrainingError, UsageError, missing_extra
from prefrl.runs.planning import INCIDENTAL, INSTRUCTIONS

Job = Callable[[Request, int | None], float]
"""Carries out a request on so many CPUs, and returns what a sweeper should maximise."""
_UNNAMED = (*INCIDENTAL, *INSTRUCTIONS)
"""These stay out of the name of a job's directory, unless the sweep varies them."""
_PLUGINS = {"joblib": "joblib", "submitit": "slurm", "optuna": "optuna"}
_FLAGS_WITH_VALUES = ("--cfg -c", "--package -p", "--config-path -cp", "--config-name -cn", "--experimental-rerun")


def launch(job: Job, command: str, arguments: Sequence[str], implied: Sequence[str] = ()) -> None:
    """`implied` are overrides that the command adds by itself. They do not count as typed."""
    if {"-h", "--help"} & set(arguments):
        print(_help(command))
        return
    flags, given, sweep, config_dir = _split(command, arguments)
    safe = [for_hydra(override, sweep) for override in (*implied, *given)]
    # A key that the user had to add may since have entered a preset, so `+key` must not insist on being new.
    added = {key_of(x) for x in safe if re.match(r"\+\w", x) and not is_group(key_of(x), config_dir)}
    overrides = [f"+{x}" if re.match(r"\+\w", x) and key_of(x) in added else x for x in safe]
    # A job stays the same job on another device, unless that is what the sweep varies.
    varied = {key_of(x) for x in given if "," in x} - {"run_dir"}
    plain = not flags and not any("hydra" in key_of(x) for x in given)
    failures: list[Exception] = []

    def main(config: DictConfig) -> float | None:
        own: Any = OmegaConf.to_container(HydraConfig.get().overrides.task)
        lines = [x[1:] if key_of(x) in added else x for x in own]
        name = _job_name([x for x in lines if key_of(x) in varied or not within(key_of(x), _UNNAMED)])
        if sweep:  # Otherwise the last job's objects would count towards this one's memory.
            gc.collect()
        try:
            typed = [x for x in lines if key_of(x) not in map(key_of, implied)]
            return job(_request(command, config, typed, name if sweep else None), _job_cpus())
        except Exception as error:
            if sweep:  # A sweep goes on after a failed job, and in the end raises only the first failure.
                print(f"The job {name} failed: {error}", file=sys.stderr)
            if sweep or not isinstance(error, UsageError | TrainingError):
                raise
            failures.append(error)  # Hydra would add a line of its own, which helps only among several jobs.
            return None

    try:
        for override in safe if sweep else ():  # Hydra stores a sweep's overrides before any job begins.
            refuse_secrets({key_of(override): values_of(override)})
        with (
            patch.object(sys, "argv", [f"prefrl {command}", *overrides, *flags]),
            patch.dict(os.environ, HYDRA_FULL_ERROR="1"),
            # Hydra composes everything twice, the first time only for hydra.mode, which our own files do not set.
            patch.object(Hydra, "get_mode", return_value=None) if plain else nullcontext(),
        ):
            hydra.main(config_path=str(compose.CONFIGS), config_name=command, version_base="1.3")(main)()
    except (HydraException, OmegaConfBaseException) as error:
        raise _reworded(error, command, given, config_dir) from None
    if failures:
        raise failures[0]


def _split(command: str, arguments: Sequence[str]) -> tuple[list[str], list[str], bool, Path | None]:
    """Returns the flags, the overrides, whether it is a sweep, and the user's configs. Hydra cannot take them mixed."""
    parser = argparse.ArgumentParser(f"prefrl {command}", add_help=False, allow_abbrev=False)
    parser.add_argument("--multirun", "-m", action="store_true")
    parser.add_argument("--config-dir", "-cd", type=lambda text: Path(text).expanduser())
    for names in (*_FLAGS_WITH_VALUES, "--info -i"):
        parser.add_argument(*names.split(), dest=names.split()[0], nargs="?", const="")
    known, rest = parser.parse_known_args(arguments)
    if known.config_dir and not known.config_dir.is_dir():
        raise UsageError(f"--config-dir {known.config_dir} is not a folder.")
    flags = [f"{name}={x}" if x else name for name, x in vars(known).items() if name[0] == "-" and x is not None]
    flags += [f"--config-dir={known.config_dir}"] * bool(known.config_dir) + ["-m"] * known.multirun
    overrides = [x for x in rest if not x.startswith("-")]
    sweep = known.multirun or "hydra.mode=MULTIRUN" in overrides
    return flags + [x for x in rest if x.startswith("-")], overrides, sweep, known.config_dir


def _request(command: str, config: DictConfig, typed: Sequence[str], job_name: str | None) -> Request:
    state, raw = HydraConfig.get(), OmegaConf.to_container(config)
    values, choices = compose.resolved(raw), compose.chosen_options(state)  # type: ignore[arg-type]
    if type(values["run_dir"]) is int:
        values["run_dir"] = str(values["run_dir"])
    if job_name is not None and values["run_dir"] in (raw["run_dir"], None):  # type: ignore[call-overload, index]
        # The directory is named from the job's overrides, so that a resubmitted sweep finds it again.
        name = re.sub(r"[^\w.,=+-]+", "_", job_name)[:150] or "default"
        name += "" if name == job_name else "-" + hashlib.sha256(job_name.encode()).hexdigest()[:8]
        values["run_dir"] = os.path.join(values["run_dir"] or state.sweep.dir, name)
    groups = {key_of(x) for x in typed if key_of(x) in choices and not isinstance(parsed(x).value(), dict)}
    keys = typed_keys(x for x in typed if key_of(x) not in groups)
    return Request(command, values, choices, frozenset(groups), frozenset(keys))


def _job_name(overrides: Sequence[str]) -> str:
    style = HydraConfig.get().job.config.override_dirname
    lines = sorted(x for x in overrides if key_of(x) not in style.exclude_keys)
    return style.item_sep.join(lines).replace("=", style.kv_sep).replace("'", "")


def _job_cpus() -> int | None:
    """Returns this job's share of the CPUs, if its launcher runs several at once on this machine."""
    state = HydraConfig.get()
    launcher: Any = state.launcher["_target_"] if state.mode == RunMode.MULTIRUN else ""
    if launcher.endswith("JoblibLauncher"):
        from prefrl.compute.hardware import available_cpus

        jobs = state.launcher["n_jobs"]
        return max(1, available_cpus() // max(1, jobs if jobs > 0 else available_cpus() + 1 + jobs))
    if launcher.endswith("submitit_launcher.LocalLauncher"):
        return state.launcher["cpus_per_task"] or 1
    return None


def _help(command: str) -> str:
    """Lists the groups, and then the root config as it is written, since Hydra's own help would drop the comments."""
    defaults, *blocks = (compose.CONFIGS / f"{command}.yaml").read_text().strip().split("\n\n")
    settings = [block for block in blocks if not block.startswith("hydra:")]
    needed = {"train": "env=NAME", "offline": "episodes=FILE", "fit": "data=FILE"}[command]
    chosen = [group for group in GROUPS if f"- {group}:" in defaults or "- train" in defaults]
    groups = [f"  {group}: {', '.join(compose.options(group))}" for group in chosen]
    return "\n\n".join(
        [
            f"Usage: prefrl {command} {needed} [GROUP=OPTION ...] [key=value ...]",
            "-m sweeps over comma-separated values. --cfg job prints all settings as chosen, and stops.\n"
            "--config-dir DIR adds the options in your own folder to the groups.",
            "\n".join(["Groups:", *groups]),
            "Settings, before a preset changes them:",
            *settings,
        ]
    )


def _reworded(error: Exception, command: str, overrides: Sequence[str], config_dir: Path | None) -> UsageError:
    message = str(error)
    if isinstance(error, OverrideParseException):
        if command != "train" and "=" not in error.override:
            key = "data" if command == "fit" else "episodes"
            return UsageError(f"Cannot read '{error.override}'. Did you mean {key}={error.override}?")
        return UsageError(f"Cannot read '{error.override}'. Write key=value, and quote values with special characters.")
    if isinstance(error, MissingConfigException):
        group, _, option = str(error.missing_cfg_file).partition("/")
        if group in GROUPS:
            return compose.unknown_option(group, option, config_dir)
        if extra := next((x for plugin, x in _PLUGINS.items() if group == "hydra" and plugin in option), None):
            return missing_extra(f"hydra/{option.replace('/', '=')}", extra)
    if "You must specify 'env'" in message:
        known = ", ".join(compose.options("env", config_dir))
        return UsageError(f"Name an environment, as in env=cartpole. Choose from: {known}.")
    if refused := re.match(r"Could not override '([^']+)'", message):
        choices = {"env": "gym"} if command == "train" else {}
        for group, _, option in (override.partition("=") for override in overrides):
            if group in GROUPS and option.split(",")[0] in compose.options(group, config_dir):
                choices[group] = option.split(",")[0]
        key = refused[1]
        advice = f" To pass a further argument, write +{key}=VALUE." if key.split(".")[0] in GROUPS else ""
        with suppress(UsageError):
            return unknown_key(key, compose.compose(choices, None, command, config_dir).values, advice)
    return UsageError(message.strip())
