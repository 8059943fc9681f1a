"""Opens a run's directory, and joins the parts to what it holds."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np

from prefrl.compute.randomness import derive_seed
from prefrl.config.sections import TrainSettings
from prefrl.core import Candidates, RewardModel
from prefrl.errors import UsageError
from prefrl.feedback.contradiction import Corrected
from prefrl.feedback.kinds import known_kinds
from prefrl.formats.state import has_state, restore
from prefrl.loop import Progress
from prefrl.queries.arranging import Arranging
from prefrl.queries.demos import WithDemos
from prefrl.rewards.ensemble import Ensemble
from prefrl.rewards.roles import scorer_of
from prefrl.runs.alarms.failing import EvictionAlarm, FailureAlarm
from prefrl.runs.checkpoints import Checkpoints
from prefrl.runs.directory import (
    CONFIG_FILE,
    begin_stage,
    claimed,
    finish_moving,
    read_run,
    retire_summary,
    stage_path,
    write_config,
)
from prefrl.runs.inheriting import Continued, Overruling, earlier_answers, inherit_agent
from prefrl.runs.metrics import Meter
from prefrl.runs.parts import Labelling, Parts
from prefrl.runs.planning import Plan
from prefrl.runs.run import Run, Surroundings
from prefrl.runs.store import Store
from prefrl.runs.teaching import QuickTeaching, SlowTeaching, Synchroniser
from prefrl.targets import plain
from prefrl.teachers.building import is_simulated
from prefrl.teachers.roles import SlowTeacher, TeacherContext


def open_run(plan: Plan[TrainSettings], parts: Parts, around: Surroundings, stack: ExitStack) -> Run:
    """Returns a run that is ready to start or to go on. The directory stays claimed until `stack` is closed."""
    directory, settings, labelling, progress = plan.directory, plan.settings, parts.labelling, Progress()
    teacher, selector, dataset = labelling.teacher, labelling.selector, labelling.dataset
    rng = np.random.default_rng(derive_seed(settings.seed, "queries"))
    meter = Meter(parts.reward, dataset, parts.outcome.returns, around.started, parts.outcome.figures)
    failure = FailureAlarm(meter, dataset, hard_pairs=getattr(selector, "hard_pairs", False))
    alarms = {**parts.alarms, "failure": failure, "eviction": EvictionAlarm(dataset, progress)}
    synchroniser = Synchroniser(
        directory=directory,
        dataset=dataset,
        progress=progress,
        budget=parts.budget,
        lead=teacher.settings.lead if isinstance(teacher, SlowTeacher) else None,
        signals=around.signals,
        say=around.display.say,
        play=labelling.candidates,
        camera=labelling.camera,
    )
    always = {"agent": parts.agent, "reward": parts.reward, "play": labelling.candidates, "rng": rng}
    always |= {"progress": progress, "meter": meter, **alarms}
    kind = labelling.kind
    arranging = Arranging(selector, kind.clips, kind.keep)
    # A resumed run may be given labels to ask, or callbacks, that it did not have before.
    optional: dict[str, Any] = {"teacher": teacher, "selector": selector, "arranging": arranging}
    optional |= {"synchroniser": synchroniser} if isinstance(teacher, SlowTeacher) else {}
    optional |= {f"callback {place} {plain(callback)}": callback for place, callback in enumerate(around.callbacks)}
    stateful = {name: part for name, part in (always | optional).items() if has_state(part)}

    stack.enter_context(claimed(directory))
    origin, checkpoints = plan.origin, Checkpoints(directory, settings.checkpoint.keep, settings.checkpoint.seconds)
    version = _begin(plan, parts, checkpoints)
    if checkpoint := checkpoints.load():
        restore_parts(stateful, checkpoint, optional=list(optional))
    repeats = is_simulated(teacher) and not labelling.demos
    earlier = earlier_answers(directory, origin.parent, known_kinds(kind)) if origin.parent else ()
    store = Store(directory, labelling, progress, parts.budget.labels if repeats else 0, earlier)
    store.catch_up(progress, rng)
    if isinstance(dataset, Corrected):
        alarms["overruling"] = Overruling(dataset, store.archive)
        parts = replace(parts, agent=Continued(parts.agent, origin.earlier_steps))
        if not checkpoint and len(dataset):
            _fit_earlier_answers(parts.reward, dataset, progress, version)
    # Only a directory that has loaded takes the settings with which the run goes on.
    write_config(directory, settings, origin)
    retire_summary(directory)

    teaching: QuickTeaching | SlowTeaching
    if isinstance(teacher, SlowTeacher):
        teaching = SlowTeaching(
            teacher, arranging, TeacherContext(store.archive, kind, labelling.camera, synchroniser), stack
        )
    else:
        teaching = QuickTeaching(teacher, kind, arranging, store, progress, around.signals)
    return Run(
        directory=directory,
        parts=parts,
        around=replace(around, facts={"stage": origin.stage, "imported_labels": store.imported, **around.facts}),
        teaching=teaching,
        archive=store.archive,
        candidates=_with_demos(labelling, store),
        progress=progress,
        rng=rng,
        meter=meter,
        alarms=alarms,
        checkpoints=checkpoints,
        stateful=stateful,
        last=checkpoint["metrics"] if checkpoint else {},
    )


def _begin(plan: Plan[TrainSettings], parts: Parts, checkpoints: Checkpoints) -> int:
    """Gives the directory its config, and a stage that has no checkpoint yet its parent's agent.

    Returns the version of the reward that this agent last trained on. If it cannot be loaded, the run stays as it was.
    """
    directory, origin = plan.directory, plan.origin
    if not (directory / CONFIG_FILE).exists():
        write_config(directory, plan.settings, origin)
    finish_moving(directory, read_run(directory)[1])
    if plan.parent:
        version = inherit_agent(plan.parent, parts)
        begin_stage(directory, plan.settings, origin)
        return version
    return (
        inherit_agent(stage_path(directory, origin.parent), parts) if origin.parent and not checkpoints.files() else 0
    )


def _fit_earlier_answers(reward: RewardModel, dataset: Corrected, progress: Progress, version: int) -> None:
    """Gives a stage's agent a reward for its first round. Its version follows the one that has scored the replay."""
    reward.fit(dataset)
    progress.fitted = dataset.added
    if isinstance(scorer := scorer_of(reward), Ensemble):
        scorer.version += version


def restore_parts(parts: Mapping[str, Any], checkpoint: Mapping[str, Any], optional: Sequence[str] = ()) -> None:
    """Gives each part its state. Only one that is `optional` may be missing from the checkpoint."""
    for name, part in parts.items():
        if has_state(part) and (name in checkpoint["parts"] or name not in optional):
            try:
                restore(part, checkpoint["parts"][name])
            except KeyError as error:
                raise UsageError(f"The run's checkpoint lacks the key {error} for its {name}.") from error


def _with_demos(labelling: Labelling, store: Store) -> Candidates:
    if not (demos := labelling.demos):
        return labelling.candidates
    owed = demos.preferred - len(store.archive.ids("demos"))
    return WithDemos(labelling.candidates, replace(demos, preferred=owed), store.add_demos)
