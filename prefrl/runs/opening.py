"""Opens a run's directory, and joins the parts to what it holds."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np

from prefrl.compute.randomness import derive_seed
from prefrl.config.sections import TrainSettings
from prefrl.core import Candidates
from prefrl.errors import UsageError
from prefrl.formats.state import has_state, restore
from prefrl.loop import Progress
from prefrl.queries.arranging import Arranging
from prefrl.queries.demos import WithDemos
from prefrl.queries.selectors import Entropy
from prefrl.runs.alarms.failing import EvictionAlarm, FailureAlarm
from prefrl.runs.checkpoints import Checkpoints
from prefrl.runs.directory import CONFIG_FILE, claimed, retire_summary, write_config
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
    failure = FailureAlarm(meter, dataset, hard_pairs=isinstance(selector, Entropy))
    alarms = {**parts.alarms, "failure": failure, "eviction": EvictionAlarm(dataset, progress)}
    synchroniser = Synchroniser(
        directory=directory,
        dataset=dataset,
        progress=progress,
        budget=parts.budget,
        lead=teacher.settings.lead if isinstance(teacher, SlowTeacher) else None,
        signals=around.signals,
        say=around.display.say,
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
    if not (directory / CONFIG_FILE).exists():
        write_config(directory, settings, plan.origin)
    checkpoints = Checkpoints(directory, settings.checkpoint.keep, settings.checkpoint.seconds)
    if checkpoint := checkpoints.load():
        restore_parts(stateful, checkpoint, optional=list(optional))
    repeats = is_simulated(teacher) and not labelling.demos
    store = Store(directory, labelling, progress, parts.budget.labels if repeats else 0)
    store.catch_up(progress, rng)
    # Only a directory that has loaded takes the settings with which the run goes on.
    write_config(directory, settings, plan.origin)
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
        around=replace(around, facts={"imported_labels": store.imported, **around.facts}),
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
