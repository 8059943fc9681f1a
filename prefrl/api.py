"""The Python entry points."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast

import gymnasium as gym
from stable_baselines3.common.base_class import BaseAlgorithm
from torch import nn

from prefrl.agents.custom import CustomAgent
from prefrl.agents.saved import load_policy
from prefrl.compute.hardware import choose_hardware
from prefrl.config.compose import Request, compose, options, preset_of, unknown_option
from prefrl.config.keys import GROUPS
from prefrl.config.parts import Sb3Settings
from prefrl.config.resolving import ROLES
from prefrl.config.sections import TrainSettings
from prefrl.core import RewardModel, Teacher
from prefrl.envs.task import build_task
from prefrl.errors import UsageError, suggestion
from prefrl.feedback.kinds import Kind
from prefrl.formats.state import Checkpointed
from prefrl.formats.storage import load_weights
from prefrl.recipes import launch
from prefrl.recipes.job import Job
from prefrl.recipes.judge import judge as judge_runs
from prefrl.rewards.ensemble import FORMAT_VERSION, REWARD_FILE, Ensemble
from prefrl.rewards.roles import scorer_of
from prefrl.rewards.saved import load_ensemble
from prefrl.runs.callbacks import Callback
from prefrl.runs.checkpoints import Checkpoints
from prefrl.runs.directory import CONFIG_FILE, read_metrics, read_settings
from prefrl.runs.evaluation import with_mode_of
from prefrl.runs.opening import restore_parts
from prefrl.runs.planning import Plan, plan
from prefrl.runs.stages import plan_stage
from prefrl.text.loading import POLICY_FOLDER, load


@dataclass(frozen=True)
class Result:
    """What a run has made. It also unpacks as `agent, reward, metrics`."""

    agent: Any
    """A stable-baselines3 model, an agent of your own or, for text, a transformers model."""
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
    agent: str | BaseAlgorithm | CustomAgent | None = None,
    reward: str | nn.Module | None = None,
    teacher: str | Teacher | Callable[..., Any] | None = None,
    feedback: str | Kind | type[Kind] | None = None,
    steps: int | None = None,
    labels: int | None = None,
    seed: int | None = None,
    run_dir: str | Path | None = None,
    on_round: Callable[[dict[str, Any]], object] | None = None,
    callbacks: Sequence[Callback] = (),
    config: Mapping[str, Any] | None = None,
    config_dir: str | Path | None = None,
) -> Result:
    """Trains an agent from comparisons.

    In a new run, whatever is left out is derived from the task, or comes from its preset. If `run_dir` holds a run, it
    comes from that run's own settings.

    Args:
        env: A preset's name, a Gymnasium id, or a function that makes one environment or a batch of them.
        agent: An option of the `agent` group, or an agent to train in place: a stable-baselines3 model, or an
            object with `n_steps`, `act`, `learn`, `state_dict` and `load_state_dict`.
        reward: An option of the `reward` group, or a module with `forward(obs, action, next_obs)`.
        teacher: An option of the `teacher` group, an object with `ask` and `answers`, or a function
            of two fragments that returns 1 (the first), 0, 0.5 (a tie) or None (skip). For other kinds of answer it
            takes each fragment of the query, and returns a number for each.
        feedback: An option of the `feedback` group, such as "ranking", or a kind of answer of your own.
        on_round: A function that is called with each round's metrics.
        callbacks: Functions that are called with a `RunView` after each round. They may return further metrics, and
            may stop the run.
        config: Any other key of the command line, such as `{"env.horizon": 200}`. With `{"dry_run": True}`, the
            settings are printed, and the result has no agent, reward or metrics.
        config_dir: A folder with further options of the groups, as for `--config-dir`.

    Raises:
        UsageError: A setting cannot work.
        TrainingError: The run cannot go on.
    """
    named: dict[str, Any] = {"agent": agent, "reward": reward, "teacher": teacher, "feedback": feedback}
    named |= {"steps": steps, "labels": labels, "seed": seed, "run_dir": run_dir}
    request = _request(env, {**(config or {}), **{k: v for k, v in named.items() if v is not None}}, config_dir)
    return _carry_out(plan(replace(request, objects={**request.objects, **_as_objects(callbacks)})), on_round)


def teach(
    run_dir: str | Path,
    *,
    teacher: str | Teacher | Callable[..., Any] | None = None,
    feedback: str | Kind | type[Kind] | None = None,
    labels: int | None = None,
    steps: int | None = None,
    on_round: Callable[[dict[str, Any]], object] | None = None,
    callbacks: Sequence[Callback] = (),
    config: Mapping[str, Any] | None = None,
) -> Result:
    """Adds a stage to a finished run, which asks about the present agent and trains it on.

    Where the new answers contradict the earlier ones, the new win. Whatever is left out is as in the last stage, and
    the same call resumes a stage that was stopped. The arguments are those of `train`, except for these.

    Args:
        run_dir: The run, or `RUN_DIR/stages/N` to go on from an earlier stage.
        labels: The answers to ask for in this stage. With 0, it only trains.
        steps: The steps to play in this stage.
        config: Other keys, such as `teacher.instructions` or `reward.features`. It also takes the Python objects that
            the run was started with, such as `{"env.factory": make}`.
    """
    named = {"teacher": teacher, "feedback": feedback, "labels": labels, "steps": steps}
    given = {**(config or {}), **{key: value for key, value in named.items() if value is not None}}
    return _carry_out(plan_stage(Path(run_dir).expanduser(), given, _as_objects(callbacks)), on_round)


def judge(
    run_dir: str | Path | Sequence[str | Path],
    *more_run_dirs: str | Path,
    teacher: str | Teacher | Callable[..., Any] | None = None,
    labels: int | None = None,
    config: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Asks a teacher blind about a run's policies, or about the final agents of several runs, and rates them.

    The same call resumes a judging that was stopped. It returns what `prefrl judge --json` prints: `ratings`, and for
    one run the `advice` with its `sentence` and `command`.

    Args:
        run_dir: A finished run, a folder of runs, or a list of either.
        teacher: As for `train`. By default it is the run's own.
        labels: The answers to ask for, by default 40.
        config: Other keys, such as `teacher.instructions`, or `env.factory` if the run was given a local function.
    """
    paths = [*([run_dir] if isinstance(run_dir, str | Path) else run_dir), *more_run_dirs]
    named = {key: value for key, value in {"teacher": teacher, "labels": labels}.items() if value is not None}
    return judge_runs([Path(path).expanduser() for path in paths], {**(config or {}), **named})


def _as_objects(callbacks: Sequence[Callback]) -> dict[str, Any]:
    if not isinstance(callbacks, Sequence) or isinstance(callbacks, str):
        raise UsageError(f"callbacks= takes a list, as in callbacks=[my_callback], not {callbacks!r:.80}.")
    return {"callbacks": callbacks} if callbacks else {}


def _carry_out(planned: Plan[Any], on_round: Callable[[dict[str, Any]], object] | None) -> Result:
    if planned.request.dry_run:
        print(launch.dry_run(planned), end="")
        return Result(None, cast(RewardModel, None), [], {}, planned.directory)
    if summary := planned.summary:
        if planned.settings.progress:
            print(f"Already finished: {planned.directory}")
        model, trained = _load_finished(planned, summary["steps"])
    else:
        summary, parts = launch.train(planned, on_round=on_round)
        model, trained = parts.outcome.model, parts.reward
    return Result(
        _with_mode(model, planned.directory),
        scorer_of(trained),
        read_metrics(planned.directory),
        summary,
        planned.directory,
    )


def load_agent(run_dir: str | Path, *, device: str = "cpu", agent: Any = None) -> Any:
    """Returns the agent that a run saved, with no environment attached. For text, it is a transformers model.

    A stable-baselines3 model has the attribute `deterministic`, which is the mode to give to its `predict`.
    `agent` is needed only if the run was handed an agent of your own as an object. Give one of the same shape.
    """
    hardware, policy = choose_hardware(device, "float32"), Path(run_dir).expanduser() / POLICY_FOLDER
    if policy.is_dir():
        return load("AutoModelForCausalLM", policy).to(hardware.device)
    return _with_mode(load_policy(run_dir, hardware, into=agent)[0].model, policy.parent)


def load_reward(run_dir: str | Path, *, network: nn.Module | None = None, device: str = "cpu") -> Ensemble:
    """Returns the frozen reward model of a run. Call it on batches of `(obs, action, next_obs)`.

    `network` is needed only if the run was handed a finished module. Give one of the same shape.
    """
    return load_ensemble(run_dir, network, choose_hardware(device, "float32"))


def make_env(run_dir: str | Path, *, render: bool = False, stacked: bool = False) -> gym.Env:
    """Returns one environment as a run played it, with its wrappers, its preprocessing and its true reward.

    This is how to get the Atari frames that the run's models read. With `render`, it draws RGB frames. With `stacked`,
    it shows as many observations at once as `agent.memory` gave the agent. The reward model takes single ones.
    """
    settings = read_settings(Path(run_dir).expanduser())
    if not isinstance(settings, TrainSettings) or settings.plays_text or not settings.env.target_:
        raise UsageError(f"The run in {run_dir} has no Gymnasium environment.")
    env = build_task(settings.env, threads=1, run_dir=Path(run_dir).expanduser()).make_one(render)
    if stacked and isinstance(settings.agent, Sb3Settings) and (frames := settings.agent.memory) > 1:
        first, *rest = env.observation_space.shape or ()
        stack = gym.wrappers.FrameStackObservation(env, frames, padding_type="zero")
        return gym.wrappers.ReshapeObservation(stack, (frames * first, *rest))
    return env


def _with_mode(model: Any, run_dir: Path) -> Any:
    if isinstance(model, BaseAlgorithm) and (run_dir / CONFIG_FILE).is_file():
        settings: Any = read_settings(run_dir)
        vars(model)["deterministic"] = with_mode_of(run_dir, settings.eval).deterministic
    return model


def _load_finished(finished: Plan[TrainSettings], steps: int) -> tuple[Any, RewardModel]:
    """Returns the final agent and reward model. Without the last checkpoint, the saved ones serve."""
    settings, directory = finished.settings, finished.directory
    with ExitStack() as stack:
        parts = launch.build_parts(Job(finished, choose_hardware(settings.device, settings.precision), stack, None))
        if checkpoint := Checkpoints(directory, settings.checkpoint.keep, settings.checkpoint.seconds).at(steps):
            restore_parts({"agent": parts.agent, "reward": parts.reward}, checkpoint)
            return parts.outcome.model, parts.reward
    scorer = scorer_of(parts.reward)
    if isinstance(scorer, Checkpointed) and (directory / REWARD_FILE).exists():
        scorer.load_state_dict(load_weights(directory / REWARD_FILE, ["reward"], FORMAT_VERSION)[1])
    return load_agent(directory, device=settings.device, agent=parts.outcome.model), parts.reward


def _request(env: Any, given: dict[str, Any], config_dir: str | Path | None) -> Request:
    folder = None if config_dir is None else Path(config_dir).expanduser()
    if folder and not folder.is_dir():
        raise UsageError(f"config_dir={config_dir} is not a folder.")
    implied = _env_settings(env, folder)
    settings = {key.lstrip("+"): value for key, value in {**implied, **given}.items()}
    if settings.get("reward") is True:
        settings["reward"] = "true"
    groups = [key for key in settings if key in GROUPS or (folder and options(key, folder))]
    choices = {group: settings.pop(group) for group in groups if isinstance(settings[group], str)}
    objects = {role: settings.pop(role) for role in ROLES if not isinstance(settings.get(role, {}), Mapping)}
    if not isinstance(objects.get("reward", nn.Module()), nn.Module):
        raise UsageError(f"reward= takes a name or a Module, not {objects['reward']!r}.")
    request = compose(choices, settings, config_dir=folder)
    # The preset that an id brings is our choice and not the user's, so a later release may choose another.
    ours = {"env"} if "env.id" in implied else set()
    return replace(request, objects=objects, typed_groups=request.typed_groups - ours)


def _env_settings(env: Any, config_dir: Path | None) -> dict[str, Any]:
    if not isinstance(env, str):
        if not callable(env):
            raise UsageError("A run makes its own environments. Pass an id, or a function that makes one or a batch.")
        return {"env": "gym", "env.factory": env}
    names = options("env", config_dir)
    if env in names:
        return {"env": env}
    if env.islower() and env.isidentifier() and env not in gym.registry and suggestion(env, names):
        raise unknown_option("env", env, config_dir)
    return {"env": preset_of(env), "env.id": env}
