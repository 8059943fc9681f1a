"""The recipe of `prefrl train` for Atari and Gymnasium: an agent plays, and learns from a teacher's answers."""

from functools import partial
from pathlib import Path

from prefrl.config.sections import TrainSettings
from prefrl.envs.gym import refuse_visible_score
from prefrl.envs.task import build_task, save_task
from prefrl.errors import UsageError
from prefrl.feedback.sources import Source
from prefrl.formats.signature import has_image
from prefrl.recipes import labelling, method, recorded
from prefrl.recipes.job import Job, derive_for_play, rule_out
from prefrl.recipes.players import Playground
from prefrl.recipes.starting import read_start
from prefrl.rewards.building import build_reward
from prefrl.rewards.true import NoReward
from prefrl.runs.alarms.hacking import HackingAlarm
from prefrl.runs.evaluation import Evaluator, untrained_return
from prefrl.runs.parts import Outcome, Parts
from prefrl.teachers.building import filming_for
from prefrl.text.sources import open_labels


def build(job: Job[TrainSettings]) -> Parts:
    # The task, what a few episodes of random play show of it, and the defaults that follow.
    threads, has_callbacks = job.settings.threads or job.cpus, bool(job.settings.callbacks)
    if job.plan.is_new and not job.plan.parent and job.learns:
        refuse_visible_score(job.settings.env)
    task = build_task(job.settings.env, threads, job.plan.parent or job.plan.directory, has_callbacks)
    job.stack.callback(task.close)
    signature, episodes = task.signature, task.probe()
    start = read_start(job, task)
    derive_for_play(job, task, episodes, start)
    settings, baseline = job.settings, labelling.is_baseline(job)
    job.settle(heavy=has_image(signature.observation_space))
    lengths = labelling.fragment_lengths(job, episodes.fragment_length)
    if episodes.longest and lengths[1] > episodes.longest:
        raise UsageError(
            f"fragment_length={settings.fragment_length}, but episodes have at most {episodes.longest} steps. "
            "Lower it, or lengthen them with env.horizon=N env.on_end=reset."
        )

    # The teacher, and the camera that it may need.
    teacher = labelling.teacher_for(job, lambda: ground.scoreboard.mean_reward())
    if labelling.needs_true_reward(job, teacher) and not task.has_reward:
        raise UsageError(labelling.WITHOUT_REWARD.format(cause="env.has_reward=false"))
    if filming := filming_for(teacher):
        rule_out(
            recorded.NO_PICTURES, {"rollouts=ray": settings.rollouts.workers, "queries_from": settings.queries_from}
        )
    ground = Playground(job, task, task.camera(filming.cameras, filming.replay) if filming else None)

    # The learner, its player, and the play that fragments are cut from.
    from_file = recorded.recorded_play(job, signature, lengths, teacher)
    window = method.window_steps(job, signature, episodes.longest) if job.learns and not from_file else 0
    ground.open(lengths, window, start)
    policy, candidates = ground.learner.policy, from_file or ground.play
    budget = labelling.budget_for(job, ground.num_envs * ground.learner.n_steps, ground.num_envs * lengths[1])

    # The reward model, its labels, and the parts of the method around the agent.
    origin = job.plan.origin
    context = method.reward_context(
        job, signature, candidates, longest=lengths[1], centre=not episodes.terminates, labels_at_once=origin.stage > 1
    )
    reward = build_reward(settings.reward, context)
    budget = method.with_late_fits(budget, ground, reward)
    demos = recorded.learn_from_demos(job, signature, lengths, teacher, policy.model)

    def open_stored() -> Source | None:
        return open_labels(settings.labels_from, None) if settings.labels_from else None

    labels = labelling.labelling_for(
        job, signature, teacher, reward, candidates, open_stored=open_stored, demos=demos, camera=ground.camera
    )
    agent = method.playing_agent(ground, reward, labels, origin.earlier_steps + budget.steps, episodes.longest)

    evaluator = Evaluator(policy, task, job.seed("eval"), settings.eval, partial(agent.weighing.objective, reward))
    if evaluator.every:
        evaluator.require_further_copy()

    def save(directory: Path) -> None:
        policy.save(signature, directory)
        save_task(task, directory)

    return Parts(
        agent=agent,
        reward=reward,
        budget=budget,
        labelling=labels,
        outcome=Outcome(
            model=policy.model,
            save=save,
            end_play=ground.opened.close,
            terminates=episodes.terminates,
            evaluate=evaluator,
            evaluate_every=evaluator.every,
            returns=ground.scoreboard.returns if task.has_reward else None,
            figures=ground.figures,
            untrained_return=partial(untrained_return, task, job.plan.directory, settings) if baseline else None,
        ),
        alarms={} if baseline or isinstance(reward, NoReward) else {"hacking": HackingAlarm(reward, budget.steps)},
    )
