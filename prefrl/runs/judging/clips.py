"""Plays the policies that are judged, each from the same starts."""

import math
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from prefrl.agents.saved import load_policy
from prefrl.compute.hardware import Hardware
from prefrl.compute.randomness import derive_seed
from prefrl.core import Fragment, Trajectory
from prefrl.envs.camera import Camera
from prefrl.envs.task import Task
from prefrl.envs.watch import Watch
from prefrl.runs.evaluation import play, untrained_policy
from prefrl.text.agent import TextAgent
from prefrl.text.conversations import TopP
from prefrl.text.loading import POLICY_FOLDER, load
from prefrl.text.model import LanguageModel
from prefrl.text.play import Player

Clips = list[list[Fragment]]
"""For each policy, a clip from each start."""
AT_ONCE = 8
"""The most environments that play side by side."""


@dataclass(frozen=True)
class Contestant:
    run: Path
    folder: Path | None
    """Where the policy is saved, or None for the run's untrained one."""
    steps: int
    labels: int
    """The answers that the run had been given by then."""
    deterministic: bool


def control_clips(
    contestants: Sequence[Contestant],
    starts: int,
    task: Task,
    camera: Camera | None,
    length: int,
    hardware: Hardware,
    seed: int,
) -> Clips:
    """Returns the first `length` steps of episodes. The clips of one start are equally long."""
    played = [[*map(Fragment.copy_of, _episodes(x, task, camera, starts, length, hardware, seed))] for x in contestants]
    by_start = [_evened([clip.whole() for clip in clips]) for clips in zip(*played, strict=True)]
    return [list(clips) for clips in zip(*by_start, strict=True)]


def _episodes(
    contestant: Contestant, task: Task, camera: Camera | None, starts: int, length: int, hardware: Hardware, seed: int
) -> Iterator[Trajectory]:
    folder, count = contestant.folder or contestant.run, min(AT_ONCE, task.num_envs)
    policy, signature = load_policy(folder, hardware)
    task.signature.require(signature, f"The agent in {folder}")
    policy = policy if contestant.folder else untrained_policy(folder)
    task.statistics.load(folder)
    with closing(Watch(camera.make(count) if camera else task.make(count, "evaluate"))) as env:
        count = min(count, env.num_envs)
        for batch in range(math.ceil(starts / count)):
            playing, its_seed = set(range(count)), derive_seed(seed, f"starts {batch}")
            with closing(play(policy, env, its_seed, contestant.deterministic, keep=True)) as steps:
                recorder = next(steps)
                for _ in islice(steps, length):
                    if not (playing := playing - env.finished.keys()):
                        break
                firsts = [piece for piece in recorder.take() if piece.episode < count]
            yield from firsts if task.has_reward else (replace(piece, privileged={}) for piece in firsts)


def _evened(episodes: Sequence[Trajectory]) -> list[Fragment]:
    """Pads those that have ended with the absorbing state, and cuts the others to the shortest of them."""
    length = min((len(x) for x in episodes if not x.terminated), default=max(map(len, episodes)))
    return [Fragment.copy_of(x.cut(0, length) if len(x) >= length else x.padded(length - len(x))) for x in episodes]


def text_clips(
    contestants: Sequence[Contestant], starts: int, agent: TextAgent, player: Player, hardware: Hardware, seed: int
) -> Clips:
    """Returns conversations that begin with the held-out prompts. The untrained policy is the starting model."""
    prompts, clips = list(islice(cycle(player.task.held_out), starts)), []
    for contestant in contestants:
        model, samplers = agent.reference, [*agent.samplers, *[TopP(0)] * contestant.deterministic]
        if contestant.folder:
            saved = load("AutoModelForCausalLM", contestant.folder.absolute() / POLICY_FOLDER)
            model = LanguageModel(saved.to(hardware.device))
        episodes = player.play(model, prompts, 1, np.random.default_rng(seed), samplers)
        clips.append([Fragment.copy_of(episode.trajectory(0)) for episode in episodes])
    return clips
