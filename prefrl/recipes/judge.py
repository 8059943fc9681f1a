"""The recipe of `prefrl judge`: policies play from the same starts, and a teacher's blind answers rate them."""

import logging
import math
import shlex
import time
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from prefrl.compute.hardware import choose_hardware, tuned_for
from prefrl.compute.randomness import derive_seed
from prefrl.config.keys import differing, leaves, within
from prefrl.config.parts import (
    FixedRewardSettings,
    FrozenSettings,
    HumanSettings,
    ModelSettings,
    SimulatedSettings,
    TextSettings,
)
from prefrl.config.resolving import typed_settings
from prefrl.config.secrets import refuse_secrets
from prefrl.config.sections import TrainSettings
from prefrl.core import Teacher
from prefrl.envs.camera import Camera
from prefrl.envs.task import build_task
from prefrl.errors import UsageError
from prefrl.feedback.archive import ARCHIVE_FILE, Archive
from prefrl.feedback.kinds import Kind, Pairs, build_kind
from prefrl.formats.signature import Signature, has_image, observation_bytes
from prefrl.rewards.ensemble import REWARD_FILE, Ensemble
from prefrl.rewards.saved import load_ensemble
from prefrl.runs.directory import Origin, claimed, read_metrics, read_run, read_summary, stage_path, task_name
from prefrl.runs.display import Display, describe_ratings
from prefrl.runs.judging.advice import advise, has_learned
from prefrl.runs.judging.asking import Asking
from prefrl.runs.judging.clips import AT_ONCE, Clips, Contestant, control_clips, text_clips
from prefrl.runs.judging.evidence import weigh
from prefrl.runs.judging.questions import Questions
from prefrl.runs.judging.ratings import ratings
from prefrl.runs.judging.stored import KEPT_AT, agent_id, find_judging, kept_policies
from prefrl.runs.planning import INCIDENTAL
from prefrl.runs.scores import find_runs
from prefrl.runs.stages import request_for, unreachable
from prefrl.targets import plain
from prefrl.teachers.building import build_teacher, filming_for, is_simulated
from prefrl.teachers.roles import SlowTeacher
from prefrl.text.building import build_text_agent

logger = logging.getLogger(__name__)

_SETTABLE = (
    *("labels", "teacher", "feedback", "fragment_length", "env.instructions", "env.factory"),
    *("seed", "wait_seconds", "progress", "device"),
)
_LABELS = 40
"""The answers that are asked for by default, unless there are so many runs that each would have under ten games."""
_STARTS = 24
"""The starts from which each policy plays. Where every step must be drawn as it is played, there are `AT_ONCE`."""
_WATCHED_SECONDS = 5
"""The length of a clip that somebody watches, unless that is under two fragments of training."""
_CLIP_STEPS = 500
"""The length of any other clip, unless its episode ends sooner."""
_CLIP_BYTES = 8_000_000
"""Large observations shorten such a clip to this size."""


@dataclass(frozen=True)
class _Run:
    path: Path
    settings: TrainSettings
    origin: Origin
    summary: dict[str, Any]


@dataclass(frozen=True)
class _Arena:
    """The task in which the policies play."""

    signature: Signature
    has_reward: bool
    camera: Camera | None
    play: Callable[[Sequence[Contestant], int], Clips]
    """Returns clips from at least so many starts."""


def judge(paths: Sequence[Path], given: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the ratings and, for one run, the advice. `given` has the user's settings by dotted key."""
    if not (runs := [_finished(path) for path in find_runs(paths)]):
        raise UsageError("Name at least one run to judge.")
    first, given = runs[0], {"labels": max(_LABELS, 5 * len(runs)), **{k.lstrip("+"): x for k, x in given.items()}}
    settings, given_teacher = _settings(first, given)
    _require_one_task(runs, given)
    say, kind = Display(0, 0, settings.progress).say, _kind(first, settings, given)
    contestants = _along_the_way(first) if len(runs) == 1 else [_final(run) for run in runs]
    setup = {key: x for key, x in leaves(plain(settings.teacher), "teacher.").items() if not within(key, INCIDENTAL)}
    setup |= {"feedback": kind.name, "seed": settings.seed, "fragment_length": given.get("fragment_length")}

    with ExitStack() as stack:
        for run in runs:
            stack.enter_context(claimed(run.path))
        judging = find_judging(first.path, [agent_id(x.origin, x.summary) for x in runs], setup, _code(given_teacher))
        seed = derive_seed(settings.seed, "judging")

        # The teacher and the task. Whatever can be refused is refused before any policy plays.
        @cache
        def mean_reward() -> float:  # Only a simulated teacher calls it.
            return float(np.concatenate([clip.true_rewards for row in clips for clip in row]).mean())

        teacher_seed = derive_seed(seed, f"teacher {len(judging.questions)}")
        teacher = build_teacher(settings.teacher, given_teacher, kind, seed=teacher_seed, mean_reward=mean_reward)
        arena = _arena(first, settings, teacher, given, seed, stack)
        if is_simulated(teacher) and not arena.has_reward:
            raise UsageError(
                "A simulated teacher needs the true reward, but this task has none. Add teacher=human, or give your "
                "own with teacher._target_=my_module.prefer."
            )
        is_done = judging.result is not None and judging.result["answers"] >= settings.labels
        if isinstance(teacher, SlowTeacher) and not is_done:
            teacher.prepare(first.path, stack)

        # The clips, and what the run's reward makes of them. Among several runs, no reward has a say.
        say(f"Playing {len(contestants)} policies from the same starts.")
        usual = AT_ONCE if arena.camera and arena.camera.live else _STARTS
        clips = arena.play(contestants, max(usual, math.ceil(settings.labels / math.comb(len(contestants), 2))))
        reward = _reward_of(first) if len(runs) == 1 else None
        learned = np.array([[reward.score([x.open()]).mean(axis=0).sum() if reward else 0 for x in y] for y in clips])
        questions = Questions(judging.questions, clips, learned.astype(float), kind.clips, seed)

        # The answers.
        stack.enter_context(claimed(judging.folder))
        path = judging.folder / ARCHIVE_FILE
        archive = Archive(path) if path.exists() else Archive.create(path, arena.signature)
        asking = Asking(judging=judging, questions=questions, archive=archive, labels=settings.labels, say=say)
        if not is_done:
            say(f"Asking for {settings.labels} answers, of which {len(asking.answered())} are stored already.")
            judging.result = None
            asking.run(teacher, kind, arena.camera, settings.wait_seconds, stack)

        # The ratings, and the advice.
        answers = asking.answered()
        rated = zip(contestants, ratings(questions.chances(answers)).tolist(), strict=True)
        result: dict[str, Any] = {"advice": None, "sentence": None, "command": None, "answers": len(answers)}
        result["ratings"] = [
            {"run": str(x.run), "steps": x.steps, "labels": x.labels, "rating": rating, "low": low, "high": high}
            for x, (rating, low, high) in rated
        ]
        if len(runs) == 1:
            evidence = weigh(first.path, first.summary, questions, answers, reward)
            advice, reason = advise(evidence)
            command = _command(advice, first, settings.labels, given)
            result |= {"advice": advice, "sentence": f"{reason}: {command}", "command": command}
            result |= {"learned": has_learned(evidence), "evidence": plain(asdict(evidence))}
        else:
            result["sentence"] = _ranking(result["ratings"])
        judging.result, judging.finished_at, asking.ended = result, time.time(), True
        judging.save()
        for other in runs[1:]:
            judging.copy_to(other.path)
    for line in describe_ratings(result):
        say(line)
    return result


def _finished(path: Path) -> _Run:
    settings, origin = read_run(path)
    if not isinstance(settings, TrainSettings):
        raise UsageError(f"{path} has a reward model but no agent to judge. `prefrl diagnose {path}` examines it.")
    if not settings.env.target_:
        raise UsageError(f"{path} was trained without an environment, so its agent has none to play in.")
    if not (summary := read_summary(path)):
        raise UsageError(f"{path} has not finished. Wait for it, or run: prefrl resume {path}")
    return _Run(path, settings, origin, summary)


def _settings(run: _Run, given: Mapping[str, Any]) -> tuple[TrainSettings, Any]:
    """Returns the run's settings with the user's laid over them, and the teacher if that was given as an object."""
    for key in leaves(given):
        if not within(key, _SETTABLE):
            raise UsageError(f"A judging has no setting '{key}'. It takes {', '.join(_SETTABLE)}.")
    request = request_for(run.path, given)
    refuse_secrets({key: plain(value) for key, value in leaves(request.values).items() if request.typed(key)})
    settings = typed_settings(request.values, request)
    if not settings.labels:
        raise UsageError("A judging needs answers, so labels must be at least 1.")
    for key, argument in {"teacher": "teacher=...", "env.factory": "config={'env.factory': ...}"}.items():
        is_given = key in given or f"{key}._target_" in given
        if not is_given and (key in unreachable(run.origin, run.settings)):
            raise UsageError(
                f"The run in {run.path} was given its {key} as a Python object, which its config cannot rebuild. "
                f"Give it again, as in prefrl.judge(RUN_DIR, {argument})."
            )
    return settings, request.objects.get("teacher")


def _require_one_task(runs: Sequence[_Run], given: Mapping[str, Any]) -> None:
    """All runs play in the task of the first, and are judged by its teacher."""
    first, *others = [(run.path, run.settings.as_dict()) for run in runs]
    for path, config in others:
        if task_name(config) != task_name(first[1]):
            raise UsageError(
                f"{first[0]} is of {task_name(first[1])}, and {path} of {task_name(config)}. Judge each task by itself."
            )
    parts = ["env.kwargs", "env.wrappers", "env.action_repeat"] + ["teacher"] * ("teacher" not in given)
    changed = {key for _, config in others for key in differing(leaves(plain(first[1])), leaves(plain(config)))}
    if keys := sorted(key for key in changed if within(key, parts) and not within(key, [*INCIDENTAL, *given])):
        logger.warning("The runs differ in %s. All are judged with the settings of %s.", ", ".join(keys), first[0])


def _kind(run: _Run, settings: TrainSettings, given: Mapping[str, Any]) -> Kind:
    """Returns pairs, unless the user names a kind, or the teacher is the run's function, which was written for one."""
    is_ours = isinstance(settings.teacher, SimulatedSettings | HumanSettings | ModelSettings)
    is_another = settings.teacher.target_ != run.settings.teacher.target_
    if (is_ours or is_another) and not any(within(key, ["feedback"]) for key in given):
        return Pairs()
    kind = given.get("feedback")
    return build_kind(settings.feedback, None if isinstance(kind, str) else kind)


def _code(teacher: Any) -> str:
    """Returns a checksum of a function's code and of the plain values that it is bound to. It is 0 for a setting."""
    function = getattr(teacher, "func", teacher)
    values = [*getattr(teacher, "args", ()), *getattr(teacher, "keywords", {}).values()]
    if code := getattr(function, "__code__", None):
        values += [code.co_code, *code.co_names, *code.co_consts, *(function.__defaults__ or ())]
        values += [cell.cell_contents for cell in function.__closure__ or ()]
    values += getattr(teacher, "__dict__", {}).values()
    return f"{zlib.crc32(''.join(repr(x) for x in values if isinstance(x, str | bytes | int | float)).encode()):x}"


def _final(run: _Run) -> Contestant:
    summary = run.summary
    mode = summary.get("deterministic", bool(run.settings.eval.deterministic))
    labels = summary["labels"] + (_final(parent).labels if (parent := _parent(run)) else 0)
    return Contestant(run.path, run.path, run.origin.earlier_steps + summary["steps"], labels, mode)


def _parent(run: _Run) -> _Run | None:
    """Returns the stage that this one went on from, unless the user has deleted it."""
    path = stage_path(run.path, run.origin.parent) if run.origin.parent else None
    return _finished(path) if path and path.exists() else None


def _along_the_way(run: _Run) -> list[Contestant]:
    """Returns the untrained policy, the agent of the stage before, the latest that were kept, and the final one."""
    final, labels = _final(run), {line["steps"]: line["labels"] for line in read_metrics(run.path)}
    earlier_steps, earlier_labels = run.origin.earlier_steps, final.labels - run.summary["labels"]
    kept = [
        Contestant(run.path, folder, earlier_steps + steps, earlier_labels + labels.get(steps, 0), final.deterministic)
        for steps, folder in kept_policies(run.path).items()
        if steps < run.summary["steps"]
    ]
    before = [_final(parent)] if (parent := _parent(run)) else []
    return [Contestant(run.path, None, 0, 0, False), *before, *kept[len(before) - len(KEPT_AT) :], final]


def _arena(
    run: _Run,
    settings: TrainSettings,
    teacher: Teacher | SlowTeacher,
    given: Mapping[str, Any],
    seed: int,
    stack: ExitStack,
) -> _Arena:
    hardware = choose_hardware(given.get("device", "auto" if settings.plays_text else "cpu"), "float32")
    if not isinstance(length := given.get("fragment_length"), int | None) or (length and settings.plays_text):
        raise UsageError("Here fragment_length is one number, the steps of each clip. Conversations are shown whole.")
    if isinstance(settings.env, TextSettings):
        stack.enter_context(tuned_for(heavy=True, threads=None))
        agent, _, player = build_text_agent(settings.env, settings.agent, hardware, seed)
        converse = partial(text_clips, agent=agent, player=player, hardware=hardware, seed=seed)
        return _Arena(player.chat.signature, player.has_reward, None, converse)

    task = stack.enter_context(closing(build_task(settings.env, run_dir=run.path)))
    space, fragment = task.signature.observation_space, int(np.max(run.settings.fragment_length or 1))
    stack.enter_context(tuned_for(heavy=has_image(space), threads=None))
    usual, camera = max(min(_CLIP_STEPS, _CLIP_BYTES // observation_bytes(space)), fragment), None
    if filming := filming_for(teacher):
        camera = task.camera(AT_ONCE, filming.replay, trains=False)
        usual = max(round(_WATCHED_SECONDS * camera.fps), 2 * fragment)
    length = length or min(usual, task.settings.horizon or usual)
    play = partial(control_clips, task=task, camera=camera, length=length, hardware=hardware, seed=seed)
    return _Arena(task.signature, task.has_reward, camera, play)


def _reward_of(run: _Run) -> Ensemble | None:
    """Returns the learned reward that the agent was trained on, if there is one that can be loaded."""
    reward = run.settings.reward
    try:
        if (run.path / REWARD_FILE).exists():
            return load_ensemble(run.path)
        return load_ensemble(reward.path) if isinstance(reward, FrozenSettings) and reward.path else None
    except UsageError as error:
        logger.warning("The advice rests on the ratings alone, since the reward model cannot be loaded. %s", error)
        return None


def _ranking(rated: Sequence[Mapping[str, Any]]) -> str:
    best, second, *_ = sorted(rated, key=lambda x: -x["rating"])
    if best["low"] > second["high"]:
        return f"The agent of {best['run']} is preferred."
    return f"The agent of {best['run']} leads, but whether it is the best is not known. A larger labels= asks on."


def _command(advice: str, run: _Run, labels: int, given: Mapping[str, Any]) -> str:
    """Returns what the user should type next. It names the teacher as this judging did."""
    asked = [f"{k}={x!s}" for k, x in given.items() if within(k, ["teacher", "env.instructions"]) and np.isscalar(x)]
    path, steps, more = str(run.path), 2 * run.summary["steps"], max(50, min(run.summary["labels"], 500))
    words = {
        "settled": ["report", path],
        "label_more": ["teach", path, f"labels={more}", *asked],
        "train_more": ["teach", path, "labels=0", f"steps={steps}"],
        "check_inputs": ["teach", path, f"labels={more}", "reward.features=my_module.features", *asked],
        "unknown": ["judge", path, f"labels={2 * labels}", *asked],
    }
    if isinstance(run.settings.reward, FixedRewardSettings):  # Such a run takes no stage.
        config = leaves(plain(run.settings))
        task = [f"++{key}={config[key]}" for key in run.origin.typed if within(key, ["env"]) and key in config]
        anew = ["train", f"env={run.origin.choices.get('env', 'gym')}", *task, f"agent.init={path}", f"labels={more}"]
        words |= {"train_more": ["resume", path, f"steps={steps}"], "label_more": [*anew, *asked]}
    return shlex.join(["prefrl", *words[advice]])
