"""Runs a function under Hydra, and rewords Hydra's complaints."""

import argparse
import gc
import hashlib
import os
import re
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from prefrl.agents.defaults import options_for
from prefrl.config import compose
from prefrl.config.compose import Request
from prefrl.config.keys import GROUPS, within
from prefrl.config.overrides import for_hydra, is_group, key_of, parsed, request_of, values_of
from prefrl.config.resolving import draft
from prefrl.config.secrets import refuse_secrets
from prefrl.errors import TrainingError, UsageError, missing_extra
from prefrl.runs.planning import INCIDENTAL, INSTRUCTIONS, plan

Execute = Callable[[Request, int | None], float]
"""Carries out a request on the given number of CPUs, and returns what a sweeper should maximise."""
_UNNAMED = (*INCIDENTAL, *INSTRUCTIONS, "dry_run")
"""These stay out of the name of a job's directory, unless the sweep varies them."""
_AGENT_KEYS = "+agent_keys=all"
"""Hydra lets a sweeper set only keys that it knows, and `agent=auto` has none. The jobs never see this override."""
_PLUGINS = {"joblib": "joblib", "submitit": "slurm", "optuna": "optuna"}
_NEEDED = {"train": "env=NAME", "offline": "episodes=FILE", "fit": "data=FILE"}


def launch(job: Execute, command: str, arguments: Sequence[str], implied: Sequence[str] = ()) -> None:
    """Hydra sweeps and launches, and each job composes its own settings from its overrides.

    `implied` are overrides that the command adds by itself. They do not count as typed.
    """
    if {"-h", "--help"} & set(arguments):
        print(_help(command))
        return
    flags, given = _split(command, arguments)
    sweep, folder = flags.multirun or "hydra.mode=MULTIRUN" in given, flags.config_dir
    safe, ours = [for_hydra(override, sweep) for override in (*implied, *given)], set(map(key_of, implied))
    prefixes = {key_of(x): x[: x.index(key_of(x))] for x in safe}
    # A job stays the same job on another device, unless that is what the sweep varies.
    varied = {key_of(x) for x in given if "," in x} - {"run_dir"}
    failures: list[Exception] = []

    def request_for(lines: Sequence[str]) -> Request:
        settings = [x for x in lines if not re.match(r"hydra[./]", key_of(x))]
        typed, added = [x for x in settings if key_of(x) not in ours], [x for x in settings if key_of(x) in ours]
        return request_of(command, typed, added, folder)

    def main(config: DictConfig) -> float | None:
        swept: Any = OmegaConf.to_container(HydraConfig.get().overrides.task)
        lines = [
            prefixes[key_of(x)] + x.lstrip("+~") if key_of(x) in prefixes else x for x in swept if x != _AGENT_KEYS
        ]
        lines += deleted
        name = _job_name([x for x in lines if key_of(x) in varied or not within(key_of(x), _UNNAMED)])
        if sweep:  # Otherwise the last job's objects would count towards this one's memory.
            gc.collect()
        try:
            request = _in_directory(request_for(lines), config, name if sweep else None)
            return carry_out(job, request, _job_cpus())
        except Exception as error:
            if sweep:  # A sweep goes on after a failed job, and in the end raises only the first failure.
                print(f"The job {name} failed: {error}", file=sys.stderr)
            if sweep or not isinstance(error, UsageError | TrainingError):
                raise
            failures.append(error)  # Hydra would add a line of its own, which helps only among several jobs.
            return None

    for override in safe if sweep else ():  # Hydra stores a sweep's overrides before any job begins.
        refuse_secrets({key_of(override): values_of(override)})
    if flags.cfg == "job":
        request = request_for(safe)
        refuse_secrets(request.values)
        draft(request)  # It refuses a wrong key or value.
        if command == "train":
            print("# What says auto follows from the task. dry_run=true prints those values, with their reasons.")
        print(yaml.safe_dump(request.values, sort_keys=False, allow_unicode=True), end="")
        return
    needs_hydra = sweep or folder or flags.cfg or flags.info
    if not (needs_hydra or any("hydra" in x or parsed(x).is_sweep_override() for x in safe)):
        # Hydra's launcher would compose the files twice more, which takes a third of a second.
        carry_out(job, _in_directory(request_for(safe), DictConfig({}), None), None)
        return
    # Hydra does not know the keys that a task's tunings add. A sweeper reports its parameters as they are written.
    as_typed = "hydra/sweeper" in prefixes
    keep = [x for x in safe if is_group(key_of(x), folder) or "hydra" in key_of(x) or (as_typed and x[0] not in "+~")]
    deleted = [x for x in safe if x[0] == "~" and x not in keep]
    line = [x if x in keep else f"++{x.lstrip('+')}" for x in safe if x not in deleted]
    if sweep and command == "train":
        keys: Any = OmegaConf.merge(*(compose.option_values("agent", option) for option in options_for(None)))
        ConfigStore.instance().store("all", keys, group="agent_keys", package="agent")
        line.insert(0, _AGENT_KEYS)
    line += ["-m"] * flags.multirun + [
        f"--{name.replace('_', '-')}={x}" for name in ("config_dir", "cfg", "info") if (x := getattr(flags, name))
    ]
    try:
        with ExitStack() as stack:
            if sweep and "dry_run=true" in [x.lstrip("+").lower() for x in given]:  # Hydra writes a file for a sweep.
                line = [x for x in line if key_of(x) != "hydra.sweep.dir"]
                line.insert(0, f"hydra.sweep.dir='{stack.enter_context(tempfile.TemporaryDirectory())}'")
            stack.enter_context(patch.object(sys, "argv", [f"prefrl {command}", *line]))
            stack.enter_context(patch.dict(os.environ, HYDRA_FULL_ERROR="1"))
            hydra.main(config_path=str(compose.CONFIGS), config_name=command, version_base="1.3")(main)()
    except (HydraException, OmegaConfBaseException) as error:
        wanted = str(error.missing_cfg_file) if isinstance(error, MissingConfigException) else ""
        for plugin, extra in _PLUGINS.items() if wanted.startswith("hydra/") else ():
            if plugin in wanted:
                raise missing_extra("=".join(wanted.rsplit("/", 1)), extra) from None
        raise compose.reworded(error, folder) from None
    if failures:
        raise failures[0]


def carry_out(job: Execute, request: Request, cpus: int | None) -> float:
    """Runs the job, or with `dry_run=true` only prints its settings."""
    if not request.dry_run:
        return job(request, cpus)
    planned = plan(request)
    from prefrl.recipes.launch import dry_run

    print(f"---\n{dry_run(planned)}", end="")
    return 0.0


def _split(command: str, arguments: Sequence[str]) -> tuple[argparse.Namespace, list[str]]:
    """Returns the flags and the overrides, which Hydra cannot take mixed."""
    parser = argparse.ArgumentParser(f"prefrl {command}", add_help=False, allow_abbrev=False)
    parser.add_argument("--multirun", "-m", action="store_true")
    parser.add_argument("--config-dir", "-cd", type=lambda text: Path(text).expanduser())
    parser.add_argument("--cfg", "-c", choices=["job", "hydra"])
    parser.add_argument("--resolve", action="store_true")  # The settings are always printed so.
    parser.add_argument("--info", "-i", nargs="?", const="all")
    flags, overrides = parser.parse_known_args(arguments)
    if flags.config_dir and not flags.config_dir.is_dir():
        raise UsageError(f"--config-dir {flags.config_dir} is not a folder.")
    for word in overrides:
        if word.startswith("-"):
            raise UsageError(f"prefrl {command} has no flag {word}. `prefrl {command} --help` lists those that it has.")
        if "=" not in word and not word.startswith("~"):
            raise UsageError(
                f"Cannot read '{word}'. Write key=value. Did you mean {_NEEDED[command].partition('=')[0]}={word}?"
            )
        parsed(for_hydra(word, flags.multirun))
    return flags, overrides


def _in_directory(request: Request, config: DictConfig, job_name: str | None) -> Request:
    """Names the directory of a sweep's job from its overrides, so that a resubmitted sweep finds it again."""
    run_dir = request.values["run_dir"]
    if job_name is not None and not OmegaConf.is_interpolation(config, "run_dir"):
        name = re.sub(r"[^\w.,=+-]+", "_", job_name)[:150] or "default"
        name += "" if name == job_name else "-" + hashlib.sha256(job_name.encode()).hexdigest()[:8]
        run_dir = os.path.join(HydraConfig.get().sweep.dir if run_dir is None else str(run_dir), name)
    elif type(run_dir) is not int:
        return request
    return replace(request, overrides={**request.overrides, "run_dir": compose.escaped(str(run_dir))})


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
    chosen = [group for group in GROUPS if f"- {group}:" in defaults or command != "fit"]
    groups = [f"  {group}: {', '.join(compose.options(group))}" for group in chosen]
    derived = " What says auto follows from the task, unless you set it." * (command == "train")
    return "\n\n".join(
        [
            f"Usage: prefrl {command} {_NEEDED[command]} [GROUP=OPTION ...] [key=value ...]",
            "-m sweeps over comma-separated values. --cfg job prints all settings as chosen, and stops.\n"
            "--config-dir DIR adds the options in your own folder to the groups.",
            "\n".join(["Groups:", *groups]),
            f"Settings, before a task changes them.{derived}",
            *settings,
        ]
    )
