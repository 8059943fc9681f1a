"""Runs a function under Hydra, and rewords Hydra's complaints."""

import hashlib
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from unittest.mock import patch

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from prefrl.errors import TrainingError, UsageError, missing_extra
from prefrl.runs.directory import MAY_CHANGE
from prefrl.settings.compose import CONFIGS, GROUPS, compose, options, unknown_key, unknown_option

_PLUGINS = {"joblib": "joblib", "submitit": "slurm", "optuna": "optuna"}


def launch(job: Callable[[DictConfig], float], command: str, arguments: Sequence[str]) -> None:
    # Hydra's parser wants -m before the overrides, and would read the `true` of reward=true as a Boolean.
    sweep = [argument for argument in arguments if argument in ("-m", "--multirun")]
    rest = [_quote_true(argument) for argument in arguments if argument not in sweep]
    if {"-h", "--help"} & set(rest):
        print(_help(command))
        return
    if sweep:  # A job stays the same job on another device, unless that is what the sweep varies.
        varied = {argument.partition("=")[0] for argument in rest if "," in argument}
        excluded = ["run_dir", *(key for key in MAY_CHANGE if key not in varied)]
        rest.insert(0, f"hydra.job.config.override_dirname.exclude_keys=[{','.join(excluded)}]")
    failures: list[Exception] = []

    def alone(config: DictConfig) -> None:
        """Hydra would add a line of its own, which helps only where there are several jobs."""
        try:
            job(config)
        except (UsageError, TrainingError) as error:
            failures.append(error)

    try:
        with (
            patch.object(sys, "argv", [f"prefrl {command}", *sweep, *rest]),
            patch.dict(os.environ, HYDRA_FULL_ERROR="1"),
        ):
            hydra.main(config_path=str(CONFIGS), config_name=command, version_base="1.3")(job if sweep else alone)()
    except (HydraException, OmegaConfBaseException) as error:
        raise _reworded(error, command, arguments) from None
    if failures:
        raise failures[0]


def job_config(config: DictConfig) -> dict[str, Any]:
    """A plain dict. In a sweep, each job's directory is named from its overrides, so that it is found again."""
    plain: Any = OmegaConf.to_container(config, resolve=True)
    if type(plain["run_dir"]) is int:
        plain["run_dir"] = str(plain["run_dir"])
    state = HydraConfig.get()
    if state.mode == RunMode.MULTIRUN and not OmegaConf.is_interpolation(config, "run_dir"):
        overrides = state.job.override_dirname.replace("'", "")
        name = re.sub(r"[^\w.,=+-]+", "_", overrides)[:150] or "default"
        if name != overrides:
            name += "-" + hashlib.sha256(overrides.encode()).hexdigest()[:8]
        plain["run_dir"] = os.path.join(plain["run_dir"] or state.sweep.dir, name)
    return plain


def job_cpus() -> int | None:
    """This job's share of the CPUs, if its launcher runs several at once on this machine."""
    from prefrl.hardware import available_cpus

    state = HydraConfig.get()
    launcher = state.launcher["_target_"] if state.mode == RunMode.MULTIRUN else ""
    if launcher.endswith("JoblibLauncher"):
        jobs = state.launcher["n_jobs"]
        return max(1, available_cpus() // max(1, jobs if jobs > 0 else available_cpus() + 1 + jobs))
    if launcher.endswith("submitit_launcher.LocalLauncher"):
        return state.launcher["cpus_per_task"] or 1
    return None


@contextmanager
def reporting_failure() -> Iterator[None]:
    """A sweep goes on after a failed job, and in the end raises only the first failure."""
    try:
        yield
    except Exception as error:
        if (state := HydraConfig.get()).mode == RunMode.MULTIRUN:
            print(f"The job {state.job.override_dirname} failed: {error}", file=sys.stderr)
        raise


def _help(command: str) -> str:
    """The groups, then the root config as it is written: Hydra's own help would drop the comments."""
    defaults, *settings, _ = (CONFIGS / f"{command}.yaml").read_text().split("\n\n")
    needed = "env=NAME" if command == "train" else "data=FILE"
    groups = [f"  {group}: {', '.join(options(group))}" for group in GROUPS if f"- {group}:" in defaults]
    return "\n\n".join(
        [
            f"Usage: prefrl {command} {needed} [GROUP=OPTION ...] [key=value ...]",
            "-m sweeps over comma-separated values. --cfg job prints all settings as chosen, and stops.",
            "\n".join(["Groups:", *groups]),
            "Settings, before a preset changes them:",
            *settings,
        ]
    )


def _quote_true(argument: str) -> str:
    if not argument.startswith("reward="):
        return argument
    return re.sub(r"(?<=[=,(])true(?=$|[,)])", "'true'", argument, flags=re.IGNORECASE)


def _reworded(error: Exception, command: str, arguments: Sequence[str]) -> UsageError:
    message = str(error)
    if isinstance(error, OverrideParseException):
        if command == "fit" and "=" not in error.override:
            return UsageError(f"Cannot read '{error.override}'. Did you mean data={error.override}?")
        return UsageError(f"Cannot read '{error.override}'. Write key=value, and quote values with special characters.")
    if isinstance(error, MissingConfigException):
        group, _, option = str(error.missing_cfg_file).partition("/")
        if group in GROUPS:
            return unknown_option(group, option)
        if extra := next((x for plugin, x in _PLUGINS.items() if group == "hydra" and plugin in option), None):
            return missing_extra(f"hydra/{option.replace('/', '=')}", extra)
    if "You must specify 'env'" in message:
        return UsageError(f"Name an environment, as in env=cartpole. Choose from: {', '.join(options('env'))}.")
    if refused := re.match(r"Could not override '([^']+)'", message):
        choices = {"env": "gym"}
        for group, _, option in (argument.partition("=") for argument in arguments):
            if group in GROUPS and option.split(",")[0] in options(group):
                choices[group] = option.split(",")[0]
        key = refused[1]
        advice = f" To pass a further argument, write +{key}=VALUE." if key.split(".")[0] in GROUPS else ""
        with suppress(UsageError):
            return unknown_key(key, compose(choices, command), advice)
    return UsageError(message.strip())
