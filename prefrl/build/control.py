"""The arena of Atari and Gymnasium tasks."""

from contextlib import ExitStack
from functools import partial
from typing import Any

from prefrl.agents.cloning import clone
from prefrl.agents.saved import save_model
from prefrl.build.agent import build_agent
from prefrl.build.arena import Arena, Given
from prefrl.build.candidates import fragment_lengths
from prefrl.build.rollouts import build_rollouts, build_task
from prefrl.core import Agent, Trajectory
from prefrl.envs.watch import Watch, require_fixed_horizon
from prefrl.hardware import Hardware, tuned_for
from prefrl.queries.candidates import FilmedPlay, RecentPlay
from prefrl.randomness import derive_seed
from prefrl.rewards.saved import frozen
from prefrl.rewards.true import TrueReward
from prefrl.runs.evaluation import evaluate
from prefrl.signature import has_image
from prefrl.targets import Config, locate
from prefrl.teachers.human import Human
from prefrl.teachers.human.clips import Videos
from prefrl.video import require_encoder


def build_control(config: Config, given: Given, hardware: Hardware, human: Human | None, stack: ExitStack) -> Arena:
    seed, kind = config["seed"], locate(config["reward"]["_target_"])
    task = build_task(config, given.cpus)
    threads = stack.enter_context(tuned_for(has_image(task.signature.observation_space), config["threads"], given.cpus))
    episodes = task.probe(derive_seed(seed, "probe"))
    horizons = None if kind is TrueReward or task.allow_variable_horizon else episodes
    require_fixed_horizon(horizons or ())
    lengths = (1, 1) if kind in (TrueReward, frozen) else fragment_lengths(config["fragment_length"], episodes)
    if human:
        require_encoder("The labelling page", "web")
    camera = task.camera(human.cameras, human.replay) if human else None

    def make(num_envs: int) -> Watch:
        return Watch(camera.make(num_envs) if camera else task.make(num_envs, "train"), horizons)

    keep = FilmedPlay if camera else RecentPlay
    rollouts = build_rollouts(config, task, make, keep, hardware, horizons, lengths, given.model, threads, stack)
    model = rollouts.learner.model

    def agent(steps: int, demos: list[Trajectory]) -> Agent:
        whole = build_agent(config, rollouts.learner, task, make, steps, stack)
        if demos and config["demo"]["clone_updates"]:
            clone(model, demos, config["demo"]["clone_updates"], derive_seed(seed, "cloning"))
        return whole

    def final_returns() -> dict[str, Any]:
        wanted = task.has_reward and config["eval"]["episodes"]
        return {"true_returns": evaluate(model, task, derive_seed(seed, "eval"), **config["eval"]) if wanted else []}

    return Arena(
        task.signature,
        task.has_reward,
        not task.allow_variable_horizon,
        lengths,
        rollouts.learner.rollout_steps,
        model.n_envs * lengths[1],
        threads,
        model,
        rollouts.play,
        rollouts.tally,
        rollouts.figures,
        Videos(camera) if camera else None,
        agent,
        partial(save_model, model, task.signature),
        final_returns,
    )
