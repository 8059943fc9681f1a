"""The steps about labels that every recipe with an agent takes: the teacher, the fragments and the budget."""

import math
from collections.abc import Callable
from typing import Any

from prefrl.config.parts import HumanSettings, ModelSettings, TrueRewardSettings
from prefrl.config.sections import TrainSettings
from prefrl.core import Candidates, RewardModel, Selector, Teacher
from prefrl.envs.camera import Renderer
from prefrl.errors import UsageError
from prefrl.feedback.contradiction import Corrected
from prefrl.feedback.dataset import Dataset
from prefrl.feedback.kinds import Kind, known_kinds
from prefrl.feedback.sources import Source, checked
from prefrl.formats.signature import Signature
from prefrl.loop import Budget
from prefrl.queries.demos import Demos
from prefrl.queries.schedule import Schedule
from prefrl.queries.selectors import Disagreement, Uniform
from prefrl.recipes.job import Job
from prefrl.rewards.building import require_ensemble
from prefrl.runs.parts import Labelling
from prefrl.runs.store import has_imported
from prefrl.targets import instantiate, require_role
from prefrl.teachers.building import build_teacher, is_simulated
from prefrl.teachers.function import Asking, FunctionTeacher
from prefrl.teachers.roles import SlowTeacher

WITHOUT_REWARD = (
    "A simulated teacher needs the true reward, as does reward=true, but this task has none ({cause}). Use "
    "teacher=human, give your own with teacher._target_=my_module.prefer, or train on stored labels with labels=0 "
    "labels_from=RUN."
)


def labels_to_ask(job: Job[TrainSettings]) -> int:
    return job.settings.labels if job.learns else 0


def teacher_for(job: Job[TrainSettings], mean_reward: Callable[[], float]) -> Teacher | SlowTeacher:
    """`mean_reward` gives a simulated teacher the mean true reward per step of recent play."""
    if not labels_to_ask(job):
        return FunctionTeacher(Asking(lambda *clips: None))
    teacher = build_teacher(
        job.settings.teacher, job.given("teacher"), job.kind, seed=job.seed("teacher"), mean_reward=mean_reward
    )
    kind, chooses = job.kind, isinstance(job.settings.teacher, HumanSettings | ModelSettings)
    if (chooses and not kind.explain(kind.clips)) or (is_simulated(teacher) and type(kind).judge is Kind.judge):
        raise UsageError(
            f"This teacher cannot give answers of the kind {kind.name}. Add `{'choices' if chooses else 'judge'}` to "
            "its class, or name a function as teacher._target_."
        )
    for key in ("equal", "both_ways") if kind.clips == 1 and (chooses or is_simulated(teacher)) else ():
        if getattr(job.settings.teacher, key, None):
            raise UsageError(f"teacher.{key} is about two clips or more, and feedback={kind.name} shows one.")
    if isinstance(teacher, SlowTeacher) and not job.plan.summary:
        teacher.prepare(job.plan.directory, job.stack)
    return teacher


def is_baseline(job: Job[TrainSettings]) -> bool:
    return isinstance(job.settings.reward, TrueRewardSettings)


def needs_true_reward(job: Job[TrainSettings], teacher: object) -> bool:
    return is_simulated(teacher) or is_baseline(job)


def fragment_lengths(job: Job[TrainSettings], usual: int) -> tuple[int, int]:
    """Returns the lengths of the shortest and the longest fragment. `usual` serves unless the settings give them."""
    setting = (job.settings.fragment_length or usual) if job.learns else 1
    if not isinstance(setting, int) and setting[0] != setting[1]:
        if job.kind.keep:
            raise UsageError("feedback.keep sets one clip beside two others, so it needs a single fragment_length.")
        if job.kind.absolute:
            raise UsageError(f"feedback={job.kind.name} needs a single fragment_length, or marks would show lengths.")
    return (setting, setting) if isinstance(setting, int) else (setting[0], setting[1])


def budget_for(job: Job[TrainSettings], rollout_steps: int = 1, first_steps: int = 1) -> Budget:
    """Rounds to whole rollouts. A fragment can be cut after `first_steps`, and a short run keeps most for learning."""

    def whole(steps: int) -> int:
        return math.ceil(steps / rollout_steps) * rollout_steps

    settings, labels = job.settings, labels_to_ask(job)
    untrained = job.learns and job.plan.origin.stage == 1  # A later stage asks after its first round.
    warmup = whole(max(min(settings.warmup_steps if untrained else 0, settings.steps // 4), first_steps))
    steps = max(whole(settings.steps), warmup + rollout_steps)
    round_steps = whole(min(settings.round_steps, max(steps // 4, 1)))
    if not labels:
        return Budget(steps, warmup, round_steps, lambda steps: 0, 0)
    sittings = settings.teacher.sittings if isinstance(settings.teacher, HumanSettings) else None
    schedule = Schedule(labels, steps, warmup, **settings.schedule.keywords(), sittings=sittings)
    return Budget(steps, warmup, round_steps, schedule, settings.max_pending)


def labelling_for(
    job: Job[TrainSettings],
    signature: Signature,
    teacher: Teacher | SlowTeacher,
    reward: RewardModel,
    candidates: Candidates,
    *,
    open_stored: Callable[[], Source | None],
    demos: Demos | None = None,
    camera: Renderer | None = None,
) -> Labelling:
    """Checks all the comparisons that `open_stored` gives, and refuses a run that would have none to learn from."""
    settings, asks, is_later = job.settings, labels_to_ask(job) > 0, job.plan.origin.stage > 1
    resumed = job.plan.has_records and has_imported(job.plan.directory)
    limits = settings.dataset.keywords() if job.learns else {"max_pairs": 1, "max_bytes": 2**62}
    imported, trial = open_stored() if job.learns and not resumed else None, Dataset(1, limits["max_bytes"])
    count, kinds = 0, set[str]()
    if imported is not None:
        signature.require(imported.signature, imported.path)
        for comparison in checked(imported, known_kinds(job.kind)):
            trial.extend([comparison])
            count, kinds = count + 1, kinds | {comparison.kind}
    if count and not asks:
        job.warn_of_idle_kind(kinds)
    if job.learns and not (asks or resumed or is_later or count or (demos and demos.preferred)):
        raise UsageError("With labels=0 there is nothing to learn from. Give labels_from=RUN, or use reward=true.")
    return Labelling(
        signature=signature,
        kind=job.kind,
        teacher=teacher,
        selector=_selector(settings, reward) if asks else Uniform(),
        candidates=candidates,
        dataset=(Corrected if is_later else Dataset)(**limits),
        imported=imported,
        wait_seconds=settings.wait_seconds if asks else 0,
        demos=demos,
        camera=camera,
    )


def _selector(settings: TrainSettings, reward: RewardModel) -> Any:
    selector = instantiate(settings.queries, "queries")
    require_role(selector, "queries", Selector)
    if type(selector) is Disagreement:
        require_ensemble(reward, "queries=disagreement")
    return selector
