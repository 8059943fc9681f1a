"""From a config, a plain dict by now, to the finished objects of a run."""

import inspect
import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from torch import nn

from prefrl.agents.models import borrowed, make_model
from prefrl.agents.on_policy import OnPolicyAgent
from prefrl.agents.recorder import Recorder
from prefrl.agents.saved import save_model
from prefrl.core import RewardModel, Teacher
from prefrl.data.archive import ARCHIVE_FILE, Archive
from prefrl.data.dataset import Dataset
from prefrl.data.sources import checked, open_comparisons
from prefrl.envs.task import Task
from prefrl.envs.watch import Watch, require_fixed_horizon
from prefrl.errors import UsageError
from prefrl.hardware import Hardware, available_cpus, choose_hardware, keep_freed_memory, torch_threads
from prefrl.loop import Budget, rounds
from prefrl.queries.candidates import RecentPlay
from prefrl.queries.schedule import Schedule
from prefrl.randomness import GlobalStream, derive_seed
from prefrl.rewards.ensemble import Ensemble
from prefrl.rewards.saved import make_network, save_ensemble
from prefrl.rewards.trainer import Trainer
from prefrl.rewards.true import TrueReward
from prefrl.runs.directory import choose_directory, claim_directory
from prefrl.runs.display import Display
from prefrl.runs.evaluation import evaluate
from prefrl.runs.metrics import Meter
from prefrl.runs.run import Run
from prefrl.signature import has_image
from prefrl.targets import call, instantiate, locate, plain
from prefrl.teachers.function import FunctionTeacher
from prefrl.teachers.simulated import Simulated

Config = Mapping[str, Any]

_USUAL_FRAGMENT_LENGTH = 50


@dataclass(frozen=True)
class Given:
    """Objects from the Python API, which take the place of what the config describes."""

    model: BaseAlgorithm | None = None
    network: nn.Module | None = None
    teacher: Any = None


@dataclass(frozen=True)
class Built:
    run: Run
    model: BaseAlgorithm
    reward: RewardModel


@contextmanager
def build(config: Config, given: Given = Given()) -> Iterator[Built]:
    """Whatever can be refused is refused before the run directory is made."""
    started = time.monotonic()
    directory = choose_directory(config["run_dir"], str(config["env"].get("game") or config["env"].get("id") or "run"))
    hardware = choose_hardware(config["device"], config["precision"])
    seed = config["seed"]

    with ExitStack() as stack:
        task = build_task(config)
        images = has_image(task.signature.observation_space)
        if images:
            keep_freed_memory()
        # Small dense networks gain nothing from a second thread.
        threads = config["threads"] or (available_cpus() if images else 1)
        stack.enter_context(torch_threads(threads))
        episodes = task.probe(derive_seed(seed, "probe"))
        baseline = locate(config["reward"]["_target_"]) is TrueReward
        if baseline and not task.has_reward:
            raise UsageError("reward=true needs a reward, but env.has_reward=false.")
        guarded = not (baseline or task.allow_variable_horizon)
        if guarded:
            require_fixed_horizon(episodes)
        lengths = (1, 1) if baseline else _fragment_lengths(config["fragment_length"], episodes)

        reward = build_reward(config, task, lengths[1], hardware, given.network)
        labels = 0 if reward.version else config["labels"]
        teacher = _teacher(config, task, labels, given.teacher)
        selector = instantiate(config["queries"], "queries")
        _require_verbs(selector, "queries", "select")
        dataset = Dataset(**config["dataset"])
        source = open_comparisons(config["labels_from"]) if config["labels_from"] else None
        if source:
            task.signature.require(source.signature, source.path)
            dataset.extend(checked(source))
        if not (labels or len(dataset) or reward.version):
            raise UsageError("With labels=0 there is nothing to learn from. Give labels_from=RUN, or use reward=true.")

        num_envs = given.model.n_envs if given.model else task.num_envs
        env = stack.enter_context(closing(Watch(task.make(num_envs, "train"), episodes if guarded else None)))
        recorder = Recorder(env, derive_seed(seed, "env"), task.has_reward)
        if given.model:
            stack.enter_context(borrowed(given.model, recorder))
        agent = _agent(config, recorder, hardware, given.model)
        budget = _budget(config, labels, agent.rollout_steps, num_envs * lengths[1])
        candidates = RecentPlay(lengths, max(config["window"], 2 * num_envs * lengths[1]))

        claim_directory(directory, config)
        archive = Archive.create(directory / ARCHIVE_FILE, task.signature)
        archive.record(source or (), imported=True)

        def save() -> None:
            if isinstance(reward, Trainer) and reward.version:
                save_ensemble(reward.ensemble, None if given.network else config["reward"]["network"], directory)
            save_model(agent.model, task.signature, directory)

        def final_returns() -> list[float]:
            if not (task.has_reward and config["eval"]["episodes"]):
                return []
            return evaluate(agent.model, task, derive_seed(seed, "eval"), **config["eval"])

        rng = np.random.default_rng(derive_seed(seed, "queries"))
        run = Run(
            directory,
            rounds(agent, teacher, reward, selector, candidates, dataset, archive.record, budget, rng),
            Meter(reward, dataset, env.recent_returns if task.has_reward else None, started),
            Display(budget.steps, labels, config["progress"]),
            save,
            final_returns,
            {
                "imported_labels": dataset.added,
                "seed": seed,
                "device": str(hardware.device),
                "threads": threads,
            },
            labels,
            started,
        )
        yield Built(run, agent.model, reward.ensemble if isinstance(reward, Trainer) else reward)


def build_task(config: Config) -> Task:
    return instantiate(config["env"], "env", threads=config["threads"] or available_cpus())


def build_reward(
    config: Config, task: Task, context: int, hardware: Hardware, module: nn.Module | None = None
) -> RewardModel:
    settings = dict(config["reward"])
    target, seed = locate(settings.pop("_target_")), derive_seed(config["seed"], "reward")
    if inspect.isclass(target) and issubclass(target, nn.Module) and not hasattr(target, "score"):
        raise UsageError(f"{plain(target)} is a network. Use reward=custom reward.network._target_={plain(target)}.")
    if target is not Trainer:
        reward = call(target, "reward", settings, signature=task.signature, hardware=hardware, seed=seed)
        _require_verbs(reward, "reward", "fit", "score", "prefer", "version", "context")
        return reward
    network, members = settings.pop("network"), settings.pop("members")
    with GlobalStream(seed, hardware.device).active():
        networks = [module] if module else [make_network(network, task.signature, context) for _ in range(members)]
    own = {name: settings.pop(name) for name in ("discount", "scale", "micro_batch_steps")}
    ensemble = Ensemble(
        networks, task.signature, hardware, context=context, centre=not task.allow_variable_horizon, **own
    )
    return call(Trainer, "reward", settings, ensemble=ensemble, seed=derive_seed(seed, "batches"))


def _agent(config: Config, recorder: Recorder, hardware: Hardware, model: BaseAlgorithm | None) -> Any:
    seed = derive_seed(config["seed"], "agent")
    if model is None:
        settings = dict(config["agent"])
        if not settings.get("_target_"):
            raise UsageError("agent=custom needs a class, as in agent._target_=stable_baselines3.A2C.")
        algorithm = locate(settings.pop("_target_"))
        if not (inspect.isclass(algorithm) and issubclass(algorithm, BaseAlgorithm)):
            raise UsageError(f"agent._target_ must be a stable-baselines3 algorithm, not {plain(algorithm)}.")
        model = make_model(algorithm, settings, recorder, hardware, derive_seed(seed, "weights"))
    if not isinstance(model, OnPolicyAlgorithm):
        raise UsageError(f"{type(model).__name__} is not on-policy. Use PPO, A2C or the like.")
    return OnPolicyAgent(model, recorder, seed)


def _teacher(config: Config, task: Task, labels: int, teacher: Any) -> Teacher:
    if teacher is None:
        settings = dict(config["teacher"])
        target = locate(settings.pop("_target_"))
        if inspect.isfunction(target) and _takes_two_fragments(target, settings):
            teacher = lambda first, second: target(first, second, **settings)  # noqa: E731
        else:
            teacher = call(target, "teacher", settings, seed=derive_seed(config["seed"], "teacher"))
    if isinstance(teacher, Simulated) and labels and not task.has_reward:
        raise UsageError(
            "A simulated teacher needs the true reward, but env.has_reward=false. Give your own with "
            "teacher._target_=my_module.prefer, or train on stored labels with labels=0 labels_from=RUN."
        )
    if callable(teacher) and not hasattr(teacher, "ask"):
        return FunctionTeacher(teacher)
    _require_verbs(teacher, "teacher", "ask", "answers")
    return teacher


def _takes_two_fragments(function: Callable[..., Any], settings: Config) -> bool:
    """As opposed to a function that builds a teacher."""
    parameters = inspect.signature(function).parameters.values()
    return sum(p.default is p.empty and p.name not in settings and p.name != "seed" for p in parameters) >= 2


def _require_verbs(part: object, key: str, *verbs: str) -> None:
    missing = [verb for verb in verbs if not hasattr(part, verb)]
    if missing:
        raise UsageError(f"{type(part).__name__} cannot serve as '{key}': it has no {' and no '.join(missing)}.")


def _fragment_lengths(setting: int | list[int] | None, episodes: list[int]) -> tuple[int, int]:
    if setting is None:
        setting = min([_USUAL_FRAGMENT_LENGTH, *episodes])
    shortest, longest = (setting, setting) if isinstance(setting, int) else setting
    if episodes and longest > max(episodes):
        raise UsageError(
            f"fragment_length={setting}, but the longest episode seen has {max(episodes)} steps. "
            "Lower it, or lengthen episodes with env.horizon=N."
        )
    return shortest, longest


def _budget(config: Config, labels: int, rollout: int, first_fragments: int) -> Budget:
    """In whole rollouts. A short run keeps most of its steps, and at least a rollout, for learning."""

    def whole(steps: int) -> int:
        return math.ceil(steps / rollout) * rollout

    warmup = whole(max(min(config["warmup_steps"], config["steps"] // 4), first_fragments))
    steps = max(whole(config["steps"]), warmup + rollout)
    round_steps = whole(min(config["round_steps"], max(steps // 4, 1)))
    schedule = Schedule(labels, steps, warmup, **config["schedule"])
    return Budget(steps, warmup, round_steps, schedule, config["max_pending"])
