"""Reads `agent.init`, the agent that a run starts from."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from stable_baselines3.common.base_class import BaseAlgorithm

from prefrl.agents.saved import load_policy
from prefrl.agents.sb3.starting import Start
from prefrl.agents.sb3.zips import read_zip
from prefrl.compute.hardware import CPU
from prefrl.config.parts import Sb3Settings
from prefrl.config.sections import TrainSettings
from prefrl.envs.task import Task
from prefrl.errors import UsageError
from prefrl.recipes.job import Job, rule_out
from prefrl.runs.planning import Plan
from prefrl.targets import is_sb3, locate

_STOCK = ("prefrl.", "stable_baselines3.", "sb3_contrib.")


def read_start(job: Job[TrainSettings], task: Task) -> Start | None:
    """A run that resumes reads its own agent, so the one that it started from may be gone."""
    settings, agent = job.settings, job.settings.agent
    if not (isinstance(agent, Sb3Settings) and agent.init):
        return None
    start = _resumed(job.plan, agent.init) or _read(Path(agent.init).expanduser(), agent, task)
    excluded = {
        "method.pretrain": job.learns and settings.method.pretrain,
        "cloning demos": settings.demos and settings.demo.clone_updates,
    }
    rule_out("agent.init keeps a policy as it is", excluded)
    return start


def _resumed(plan: Plan[TrainSettings], source: str) -> Start | None:
    directory = plan.parent or plan.directory
    if plan.origin.stage > 1 or any(directory.glob("checkpoints/*.safetensors")):
        with suppress(UsageError):  # The saved agent may be missing, or name a class that has since moved.
            return Start.of(load_policy(directory, CPU)[0].model, source)
    return None


def _read(path: Path, agent: Sb3Settings, task: Task) -> Start:
    if not path.exists() and Path(f"{path}.zip").is_file():  # stable-baselines3 adds the suffix too.
        path = Path(f"{path}.zip")
    if not path.exists():
        raise UsageError(f"agent.init={agent.init} is neither a run's directory nor a file.")
    if path.is_file() and path.suffix != ".safetensors":
        named = None if not agent.target_ or agent.target_.startswith(_STOCK) else locate(agent.target_)
        return read_zip(path, task, agent.init_statistics, named if is_sb3(named) else None)
    policy, signature = load_policy(path, CPU)
    if not isinstance(policy.model, BaseAlgorithm):
        raise UsageError(f"agent.init takes an agent of stable-baselines3, and that of {path} is one of your own.")
    start = Start.of(policy.model, str(path))
    if (
        task.signature.observation_space.shape
        != signature.observation_space.shape
        != policy.model.observation_space.shape
    ):
        # It had agent.memory, whose stack the task's wrappers now make.
        start.require_spaces(task.signature)
        wrappers = {"wrappers": task.signature.preprocessing["wrappers"]}
        preprocessing = {**signature.preprocessing, **wrappers}
        signature = replace(task.signature, action_space=signature.action_space, preprocessing=preprocessing)
    task.signature.require(signature, f"The agent of {path}")
    task.statistics.load(path if path.is_dir() else path.parent)
    replace(start, signature=signature).require_spaces(task.signature)
    return start
