"""The recipe of `prefrl train` for Atari and Gymnasium: an agent plays, and learns from a teacher's answers."""

from pathlib import Path
from typing import cast

from prefrl.agents.sb3.holding import Holding
from prefrl.config.sections import TrainSettings
from prefrl.core import RewardModel
from prefrl.envs.task import build_task
from prefrl.errors import UsageError
from prefrl.feedback.sources import Source
from prefrl.formats.signature import has_image
from prefrl.recipes import labelling, method, recorded, steering
from prefrl.recipes.deriving import derive_for_play
from prefrl.recipes.job import Job, rule_out
from prefrl.recipes.players import Stage, build_player
from prefrl.rewards.building import build_reward
from prefrl.runs.alarms.hacking import HackingAlarm
from prefrl.runs.evaluation import Evaluator
from prefrl.runs.parts import Outcome, Parts
from prefrl.teachers.building import filming_for
from prefrl.text.sources import open_labels


def build(job: Job[TrainSettings]) -> Parts:
    # The task, what a few episodes of random play show of it, and the defaults that follow.
    task = build_task(job.settings.env, job.settings.threads or job.cpus, job.plan.directory)
    job.stack.callback(task.close)
    signature, episodes = task.signature, task.probe()
    start = steering.read_start(job, task)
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
    teacher = labelling.teacher_for(job, lambda: player.scoreboard.mean_reward())
    if labelling.needs_true_reward(job, teacher) and not task.has_reward:
        raise UsageError(labelling.WITHOUT_REWARD.format(cause="env.has_reward=false"))
    if filming := filming_for(teacher):
        rule_out(
            recorded.NO_PICTURES, {"rollouts=ray": settings.rollouts.workers, "queries_from": settings.queries_from}
        )
    stage = Stage(job, task, task.camera(filming.cameras, filming.replay) if filming else None)

    # The agent, and the play that fragments are cut from.
    from_file = recorded.recorded_play(job, signature, lengths, teacher)
    window = method.window_steps(job, signature, episodes.longest) if job.learns and not from_file else 0
    player = build_player(stage, lengths, window, start)
    policy, candidates = player.agent.policy, from_file or player.play
    budget = labelling.budget_for(job, player.agent.rollout_steps, stage.num_envs * lengths[1])

    # The reward model, its labels, and the parts of the method around the agent.
    context = method.reward_context(job, signature, candidates, longest=lengths[1], centre=not episodes.terminates)
    reward = build_reward(settings.reward, context)
    demos = recorded.learn_from_demos(job, signature, lengths, teacher, policy.model)

    def open_stored() -> Source | None:
        return open_labels(settings.labels_from, None) if settings.labels_from else None

    labels = labelling.labelling_for(
        job, signature, teacher, reward, candidates, open_stored=open_stored, demos=demos, camera=stage.camera
    )
    holding = Holding(player.agent) if start else None
    objective = steering.objective_for(job, reward, task.has_reward, holding)
    agent = method.with_method(
        job,
        player.agent,
        reward,
        labels,
        holding=holding,
        objective=objective,
        total_steps=budget.steps,
        longest=episodes.longest,
        make_recorder=stage.further_recorder,
    )

    evaluator = Evaluator(policy, task, job.seed("eval"), settings.eval, cast(RewardModel, objective or reward))
    if evaluator.every:
        evaluator.require_further_copy()

    def save(directory: Path) -> None:
        policy.save(signature, directory)
        task.statistics.save(directory)

    return Parts(
        agent=agent,
        reward=reward,
        budget=budget,
        labelling=labels,
        outcome=Outcome(
            model=policy.model,
            save=save,
            end_play=stage.opened.close,
            terminates=episodes.terminates,
            evaluate=evaluator,
            evaluate_every=evaluator.every,
            returns=player.scoreboard.returns if task.has_reward else None,
            figures=player.figures,
        ),
        alarms={} if baseline else {"hacking": HackingAlarm(reward, budget.steps)},
    )
