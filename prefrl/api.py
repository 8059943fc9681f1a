"""The Python entry points."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from torch import nn

from prefrl.agents.saved import load_model
from prefrl.build import Given, build
from prefrl.core import Fragment, RewardModel, Teacher
from prefrl.errors import UsageError, suggestion
from prefrl.hardware import choose_hardware
from prefrl.rewards.ensemble import Ensemble
from prefrl.rewards.saved import REWARD_FILE, load_ensemble
from prefrl.runs.directory import read_metrics
from prefrl.settings.checks import check
from prefrl.settings.compose import GROUPS, assign, compose, options, unknown_option
from prefrl.targets import plain
from prefrl.text.loading import POLICY_FOLDER, load


@dataclass(frozen=True)
class Result:
    """Also unpacks as `agent, reward, metrics`."""

    agent: Any
    """A stable-baselines3 model or, for text, a transformers one."""
    reward: RewardModel
    metrics: list[dict[str, Any]] = field(repr=False)
    """One dict per round, as in `metrics.jsonl`."""
    summary: dict[str, Any] = field(repr=False)
    run_dir: Path

    def __iter__(self) -> Any:
        return iter((self.agent, self.reward, self.metrics))


def train(
    env: str | Callable[..., gym.Env],
    *,
    agent: str | BaseAlgorithm | None = None,
    reward: str | nn.Module | None = None,
    teacher: str | Teacher | Callable[[Fragment, Fragment], Any] | None = None,
    steps: int | None = None,
    labels: int | None = None,
    seed: int | None = None,
    run_dir: str | Path | None = None,
    on_round: Callable[[dict[str, Any]], object] | None = None,
    config: Mapping[str, Any] | None = None,
) -> Result:
    """Trains an agent from comparisons. Whatever is left out comes from the environment's preset.

    Args:
        env: A preset's name, a Gymnasium id, or a function that makes one environment.
        agent: An option of the `agent` group, or a stable-baselines3 model to train in place.
        reward: An option of the `reward` group, or a module with `forward(obs, action, next_obs)`.
        teacher: An option of the `teacher` group, an object with `ask` and `answers`, or a function
            of two fragments that returns 1 (the first), 0, 0.5 (a tie) or None (skip).
        on_round: Called with each round's metrics.
        config: Any other key of the command line, such as `{"env.horizon": 200}`.

    Raises:
        UsageError: A setting cannot work.
        TrainingError: The run cannot go on.
    """
    named: dict[str, Any] = {"agent": agent, "reward": reward, "teacher": teacher}
    named |= {"steps": steps, "labels": labels, "seed": seed, "run_dir": run_dir}
    settings = {**_env_settings(env), **(config or {}), **{k: v for k, v in named.items() if v is not None}}
    if settings.get("reward") is True:
        settings["reward"] = "true"
    choices = {group: settings.pop(group) for group in GROUPS if isinstance(settings.get(group), str)}
    own = {
        role: settings.pop(role)
        for role in ("agent", "reward", "teacher")
        if not isinstance(settings.get(role, {}), Mapping)
    }
    for role, kind in (("agent", BaseAlgorithm), ("reward", nn.Module)):
        if role in own and not isinstance(own[role], kind):
            raise UsageError(f"{role}= takes a name or a {kind.__name__}, not {own[role]!r}.")

    composed = compose(choices)
    for key, value in settings.items():
        assign(composed, key, value.item() if isinstance(value, np.generic) else value)
    check(composed)
    # The saved config names the user's objects, not the defaults that they replace.
    composed |= {role: {"_target_": plain(own[role])} for role in own.keys() - {"reward"}}
    if "reward" in own:
        composed["reward"] |= {"network": {"_target_": plain(own["reward"])}, "members": 1}

    with build(composed, Given(own.get("agent"), own.get("reward"), own.get("teacher"))) as built:
        summary = built.run.execute(on_round)
    directory = built.run.directory
    metrics = read_metrics(directory)
    if not built.run.progress.steps:  # It finished earlier, and its checkpoints have been deleted since.
        saved = load_reward(directory, network=own.get("reward")) if (directory / REWARD_FILE).exists() else None
        return Result(load_agent(directory), saved or built.reward, metrics, summary, directory)
    return Result(built.model, built.reward, metrics, summary, directory)


def load_agent(run_dir: str | Path, *, device: str = "cpu") -> Any:
    """The stable-baselines3 model that a run saved, with no environment attached; for text, a transformers model."""
    hardware, policy = choose_hardware(device, "float32"), Path(run_dir).expanduser() / POLICY_FOLDER
    if policy.is_dir():
        return load("AutoModelForCausalLM", policy).to(hardware.device)
    return load_model(run_dir, hardware)[0]


def load_reward(run_dir: str | Path, *, network: nn.Module | None = None, device: str = "cpu") -> Ensemble:
    """The frozen reward model of a run: call it on batches of `(obs, action, next_obs)`.

    `network` is needed only if the run was handed a finished module: give one of the same shape.
    """
    return load_ensemble(run_dir, network, choose_hardware(device, "float32"))


def _env_settings(env: Any) -> dict[str, Any]:
    if not isinstance(env, str):
        if not callable(env):
            raise UsageError("A run needs several environments. Pass an id, or a function that makes one.")
        return {"env": "gym", "env.factory": env}
    names = options("env")
    if env in names:
        return {"env": env}
    if env.islower() and env.isidentifier() and env not in gym.registry and suggestion(env, names):
        raise unknown_option("env", env)
    preset = next((name for name in names if compose({"env": name})["env"].get("id") == env), "gym")
    return {"env": preset, "env.id": env}
