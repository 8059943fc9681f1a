"""A model of stable-baselines3 as the loop's agent, with no recipe around it."""

from prefrl.agents.building import adapted
from prefrl.compute.hardware import CPU
from prefrl.compute.randomness import GlobalStream
from prefrl.config.parts import Sb3Settings
from prefrl.play.agent import PlayingAgent
from prefrl.play.objective import Weighing
from prefrl.play.player import PlayerHere


def agent_of(model, total=1000, **settings):
    learner = adapted(model, Sb3Settings(_target_=None, **settings), model.env, 0)
    return PlayingAgent(
        learner=learner,
        player=PlayerHere(learner.actor, 0, CPU.device),
        weighing=Weighing(0),
        stream=GlobalStream(0, CPU.device),
        num_envs=model.n_envs,
        total_steps=total,
    )
