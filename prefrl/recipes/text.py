"""The recipe of `prefrl train` for text: a language model plays conversations, which are compared whole."""

from functools import partial

from prefrl.config.parts import RlooSettings, TextSettings
from prefrl.config.sections import TrainSettings
from prefrl.errors import UsageError
from prefrl.feedback.sources import Source
from prefrl.play.objective import Pursuing
from prefrl.recipes import labelling, method
from prefrl.recipes.job import Job, rule_out
from prefrl.runs.alarms.hacking import HackingAlarm
from prefrl.runs.parts import Outcome, Parts
from prefrl.teachers.function import SlowFunction
from prefrl.text.building import build_text_agent, build_text_reward
from prefrl.text.candidates import Siblings
from prefrl.text.evaluation import evaluate
from prefrl.text.loading import save_policy
from prefrl.text.sources import open_labels


def build(job: Job[TrainSettings]) -> Parts:
    settings, task = job.settings, job.settings.env
    assert isinstance(task, TextSettings)
    _refuse_what_text_lacks(job)
    job.settle(heavy=True)

    agent, policy, player = build_text_agent(task, settings.agent, job.hardware, job.seed("agent"))
    signature, candidates = player.chat.signature, Siblings(settings.window if job.learns else 1)
    budget = labelling.budget_for(job)

    if isinstance(settings.agent, RlooSettings) and job.kind.clips > settings.agent.forks:
        raise UsageError(
            f"feedback.clips={job.kind.clips} compares the replies to one prompt, but agent.forks="
            f"{settings.agent.forks} gives fewer. Raise that, or lower feedback.clips."
        )
    teacher = labelling.teacher_for(job, agent.scoreboard.mean_reward)
    if labelling.needs_true_reward(job, teacher) and not player.has_reward:
        raise UsageError(labelling.WITHOUT_REWARD.format(cause="env.score=my_module.score gives one"))
    if isinstance(teacher, SlowFunction) and teacher.looks:
        raise UsageError("A text task has no frames. Leave teacher.frames out, and read fragment.messages.")

    context = method.reward_context(job, signature, candidates, longest=policy.max_tokens, centre=False)
    reward = build_text_reward(settings.reward, context, task)

    weighing = method.weighing_for(job, player.has_reward, whole=True)

    def open_stored() -> Source | None:
        return open_labels(settings.labels_from, task.model, settings) if settings.labels_from else None

    episodes = settings.eval.episodes
    playing = player, agent.samplers, job.seed("eval"), episodes, bool(episodes and settings.eval.deterministic)
    return Parts(
        agent=Pursuing(agent, weighing) if weighing.steers else agent,
        reward=reward,
        budget=budget,
        labelling=labelling.labelling_for(job, signature, teacher, reward, candidates, open_stored=open_stored),
        outcome=Outcome(
            model=policy.module,
            save=partial(save_policy, policy.module, player.chat.tokenizer),
            evaluate=partial(evaluate, policy, agent.reference, *playing),
            evaluate_every=settings.eval.every if episodes and player.has_reward else None,
            returns=agent.scoreboard.returns if player.has_reward else None,
            figures=agent.figures,
        ),
        alarms={} if labelling.is_baseline(job) else {"hacking": HackingAlarm(reward, budget.steps)},
    )


def _refuse_what_text_lacks(job: Job[TrainSettings]) -> None:
    settings = job.settings
    lacking = {
        "an agent from Python": job.given("agent") is not None,
        "fragment_length": settings.fragment_length,
        "feedback.keep": job.kind.keep,
        "demos": settings.demos,
        "queries_from": settings.queries_from,
        "method.pretrain": settings.method.pretrain,
        "method.explore": settings.method.explore,
        "method.bonus": settings.method.bonus,
        "method.crop": settings.method.crop != 1,
        "rollouts=ray": settings.rollouts.workers,
    }
    rule_out("A text task compares whole conversations that env.model has played here", lacking)
