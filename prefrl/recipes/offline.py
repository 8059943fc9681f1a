"""The recipe of `prefrl offline`: the same loop, with recorded episodes in the place of play."""

import math
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np

from prefrl.agents.custom import custom_policy
from prefrl.agents.offline.cloning import Cloning
from prefrl.agents.offline.custom import CustomOffline
from prefrl.config.parts import CloningSettings, RlooSettings
from prefrl.config.sections import OfflineSettings
from prefrl.envs.camera import Renderer
from prefrl.envs.drawing import ObservedImages, Posing
from prefrl.envs.probe import Findings
from prefrl.envs.task import Task, build_task
from prefrl.episodes import Episodes, open_episodes
from prefrl.episodes.pointers import LabelTable
from prefrl.errors import UsageError
from prefrl.feedback.sources import Source, is_table, open_comparisons
from prefrl.formats.signature import column_spaces, has_image, is_image
from prefrl.play.objective import Pursuing
from prefrl.recipes import labelling, method, recorded
from prefrl.recipes.job import Job, derive_for_recordings, rule_out
from prefrl.rewards.building import build_reward
from prefrl.runs.evaluation import Evaluator, untrained_return
from prefrl.runs.parts import Outcome, Parts
from prefrl.targets import instantiate, is_sb3, section_of, target_of
from prefrl.teachers.building import filming_for

_MEASURED_BYTES = 1 << 25


def build(job: Job[OfflineSettings]) -> Parts:
    settings = job.settings
    _refuse_what_needs_play(settings)

    # The episodes. A task only confirms their spaces, draws them, and evaluates the agent.
    task = build_task(settings.env, settings.threads or job.cpus) if settings.env.target_ else None
    episodes = job.stack.enter_context(closing(open_episodes(str(settings.episodes), task.signature if task else None)))
    if settings.progress:
        print(episodes.describe(), flush=True)
    derive_for_recordings(job, episodes.signature)
    settings = job.settings
    job.settle(heavy=has_image(episodes.signature.observation_space))
    signature, terminates = episodes.signature, bool(episodes.terminated.any())

    teacher = labelling.teacher_for(job, lambda: episodes.reward_sum / int(episodes.ends[-1]))
    if labelling.needs_true_reward(job, teacher):
        recorded.require_true_rewards(episodes, "Add it, give labels with data=FILE, or choose another teacher.")
    camera = _renderer(episodes, task) if filming_for(teacher) else None
    longest, second = int(episodes.lengths.max()), math.ceil(camera.fps) if camera else 1
    lengths = labelling.fragment_lengths(job, max(Findings([longest]).fragment_length, min(second, longest)))
    candidates = recorded.fixed_play(episodes, lengths)

    context = method.reward_context(
        job, signature, candidates, longest=lengths[1], centre=not terminates, labels_at_once=True
    )
    reward = build_reward(settings.reward, context)
    agent = _agent(job, episodes)
    weighing = method.weighing_for(job, episodes.without_reward is None)
    if weighing.steers:
        weighing.observe(episodes.sample(_MEASURED_BYTES, np.random.default_rng(job.seed("measured steps"))))

    stored = partial(_stored_labels, settings, episodes)
    labels = labelling.labelling_for(job, signature, teacher, reward, candidates, open_stored=stored, camera=camera)
    method.give_comparisons(job, agent, labels)
    pursued = partial(weighing.objective, reward)
    evaluator = Evaluator(agent.policy, task, job.seed("eval"), settings.eval, pursued) if task else None
    untrained = partial(untrained_return, task, job.plan.directory, settings) if task else None
    return Parts(
        agent=Pursuing(agent, weighing) if weighing.steers else agent,
        reward=reward,
        budget=labelling.budget_for(job),
        labelling=labels,
        outcome=Outcome(
            model=agent.policy.model,
            save=partial(agent.policy.save, signature),
            evaluate=evaluator or (lambda: {"true_returns": []}),
            evaluate_every=evaluator.every if evaluator else None,
            returns=None,
            terminates=terminates,
            figures=lambda: {"success_rate": None} if task and task.success else {},
            untrained_return=untrained if labelling.is_baseline(job) else None,
        ),
    )


def _agent(job: Job[OfflineSettings], episodes: Episodes) -> Cloning | CustomOffline:
    settings, seed = job.settings.agent, job.seed("agent")
    if issubclass(section_of(target_of(settings, "agent")) or object, CloningSettings):
        return instantiate(settings, "agent", episodes=episodes, hardware=job.hardware, seed=seed)
    return CustomOffline(custom_policy(settings, None, episodes.signature, job.hardware, seed), episodes, seed)


def _stored_labels(settings: OfflineSettings, episodes: Episodes) -> Source | None:
    if settings.data and settings.labels_from:
        raise UsageError("data= and labels_from= mean the same here. Give one of them.")
    if not (location := settings.data or settings.labels_from):
        return None
    path = Path(location).expanduser()
    return LabelTable(path, episodes, settings) if is_table(path) else open_comparisons(path)


def _renderer(episodes: Episodes, task: Task | None) -> Renderer:
    for name, space in column_spaces(episodes.signature.observation_space).items():
        if is_image(space):
            return ObservedImages(name)
    if not task:
        raise UsageError("These episodes have no images for this teacher to look at. Add env=NAME to draw them.")
    return Posing(partial(task.make_one, render=True))


def _refuse_what_needs_play(settings: OfflineSettings) -> None:
    if not settings.episodes:
        raise UsageError("Name the episodes, as in episodes=FILE.hdf5, episodes=FILE.npz or episodes=MINARI_ID.")
    if is_sb3(target_of(settings.agent, "agent")) or isinstance(settings.agent, RlooSettings):
        raise UsageError("This agent learns by playing. prefrl offline takes agent=iql or agent=bc, or your own.")
    playing = {
        "a text task": settings.plays_text,
        "demos": settings.demos,
        "queries_from": settings.queries_from,
        "rollouts=ray": settings.rollouts.workers,
        "method.pretrain": settings.method.pretrain,
        "method.explore": settings.method.explore,
        "method.bonus": settings.method.bonus,
    }
    rule_out("prefrl offline learns from the episodes alone", playing)
