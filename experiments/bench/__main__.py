"""Scores reward learners on recorded play, so that an idea costs seconds and not a run of reinforcement learning.

A learner is a line of overrides, such as "learner=robust reward.members=5". The first call records the play, which
takes about 25 minutes. Scores are kept in runs/bench/scores.jsonl; delete that file after changing the code.
"""

import argparse
import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch

from experiments.bench.labels import NOISES, STAGES, Recording, answers, door, recording, true_gaps
from experiments.bench.play import FOLDER, TASKS, episodes_of
from experiments.record import parsed, write
from prefrl.compute.hardware import CPU
from prefrl.config.sections import TrainSettings
from prefrl.core import Pair
from prefrl.feedback.dataset import Dataset
from prefrl.feedback.kinds import build_kind
from prefrl.formats.signature import Signature
from prefrl.queries.candidates import FixedPlay
from prefrl.recipes.method import training_parts
from prefrl.rewards.building import RewardContext, build_reward
from prefrl.rewards.diagnostics import accuracy, calibration_error
from prefrl.targets import instantiate

SCORES = FOLDER / "scores.jsonl"
_PURSUED_CLIPS = 800
"""The number of clips of varied play among which a learner looks for the best."""
_SETTLED_CLIPS = 32
"""The number of those that a later stage shows."""
recorded = cache(recording)


def untrained(settings: TrainSettings, signature: Signature, seed: int) -> Any:
    parts = training_parts(settings, None, seed)
    run = RewardContext(
        signature=signature,
        hardware=CPU,
        seed=seed,
        context=50,
        centre=True,
        feedback=build_kind(settings.feedback),
        parts=parts,
    )
    return build_reward(settings.reward, run)


def judged(reward: Any, pairs: Sequence[Pair], labels: np.ndarray) -> dict[str, float | None]:
    guesses = reward.prefer(pairs).mean(axis=0), labels
    return {
        "accuracy": accuracy(*guesses),
        "calibration_error": calibration_error(*guesses),
        "estimated_error": reward.figures()["teacher_error_estimate"],
    }


def on_play(task: str, learner: str, labels: int, noise: str, seed: int) -> dict[str, float | None]:
    """Teaches in stages on the earlier play, and scores against the true reward on the later play."""
    play, settings = recorded(task), parsed(f"env=gym {learner}")
    reward, selector = untrained(settings, play.signature, seed), instantiate(settings.queries, "queries")
    dataset, (choosing, erring) = Dataset(labels, 1 << 40), np.random.default_rng(seed).spawn(2)
    for stage in play.stages:
        queries = selector.select(stage, labels // STAGES, reward, dataset, choosing)
        pairs = [(query.first.whole(), query.fragments[1].whole()) for query in queries]
        dataset.extend(answers(pairs, noise, float(true_gaps(stage.pairs(200, erring)).std()), erring))
        reward.fit(dataset)
    return on_later_play(reward, play)


def on_later_play(reward: Any, play: Recording) -> dict[str, float | None]:
    fragments = [side for pair in play.later for side in pair]
    true = np.concatenate([fragment.privileged["true_reward"] for fragment in fragments])
    ranking = ranked(reward.score(fragments).mean(axis=0), true)
    return {**ranking, **judged(reward, play.later, (1 + np.sign(true_gaps(play.later))) / 2)}


def in_pursuit(task: str, learner: str, labels: int, noise: str, seed: int) -> dict[str, float | None]:
    """Teaches on varied play. After the first stage, the teacher sees only the clips that the model rates highest.

    Those stand for an agent that has settled. `lost` is how far `top` ends below the best that it had after any stage.
    """
    length, settings, rng = TASKS[task].fragment_length, parsed(f"env=gym {learner}"), np.random.default_rng(seed)
    clips = [x.cut(start, start + length) for x in episodes_of(task) for start in range(0, len(x), length)]
    clips = [replace(clips[place], episode=place) for place in rng.permutation(len(clips))[:_PURSUED_CLIPS]]
    true = np.array([x.privileged["true_reward"].sum() for x in clips])
    reward, selector = untrained(settings, recorded(task).signature, seed), instantiate(settings.queries, "queries")
    dataset, shown, tops = Dataset(labels, 1 << 40), clips, []
    for _ in range(STAGES):
        queries = selector.select(FixedPlay((length, length), shown), labels // STAGES, reward, dataset, rng)
        pairs = [(query.first.whole(), query.fragments[1].whole()) for query in queries]
        dataset.extend(answers(pairs, noise, float(true_gaps(pairs).std()), rng))
        reward.fit(dataset)
        learned = reward.score(clips).mean(axis=0).reshape(len(clips), length).sum(axis=1)
        shown, scores = [clips[place] for place in np.argsort(-learned)[:_SETTLED_CLIPS]], ranked(learned, true)
        tops.append(scores["top"])
    return {**scores, "lost": max(tops) - tops[-1]}


def ranked(learned: np.ndarray, true: np.ndarray) -> dict[str, float]:
    """`top` is the true value of the 1% that the model rates highest, from 0, the mean, to 1, the truly best 1%."""
    chosen, best = (true[np.argsort(-x)[: len(true) // 100]].mean() - true.mean() for x in (learned, true))
    return {"correlation": float(np.corrcoef(learned, true)[0, 1]), "top": float(chosen / best)}


def on_door(folder: Path, learner: str, labels: int, seed: int) -> dict[str, float | None]:
    """Teaches with the crowd's labels, and scores against their labels on other episodes."""
    signature, training, held_out = door(folder, np.random.default_rng(seed))
    reward, dataset = untrained(parsed(f"env=gym {learner}"), signature, seed), Dataset(labels, 1 << 40)
    dataset.extend(training[:labels])
    reward.fit_all(dataset)
    scores = judged(reward, [c.query.open() for c in held_out], np.array([c.p_first for c in held_out]))
    return {**scores, "taught": len(dataset), "held_out": len(held_out)}


def main() -> None:
    tuning = [name for name, task in TASKS.items() if task.algorithm and not task.held_out]
    parser = argparse.ArgumentParser("python -m experiments.bench", description=__doc__)
    parser.add_argument("learners", nargs="*", default=["learner=classic", "learner=robust"])
    parser.add_argument(
        "--tasks", nargs="+", choices=[*TASKS, "door"], default=tuning, help="default: those for tuning, with an agent"
    )
    parser.add_argument("--labels", nargs="+", type=int, default=[100])
    parser.add_argument("--noise", nargs="+", choices=NOISES, default=["flip10"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[100, 101, 102])
    parser.add_argument("--door", type=Path, metavar="DIR", help="has Uni-RLHF's labels.csv and their steps.npz")
    parser.add_argument("--write", metavar="NAME", help="write the scores of this call to experiments/results/")
    args = parser.parse_args()
    if "door" in args.tasks and not args.door:
        parser.error("the task door needs --door DIR")
    torch.set_num_threads(1)
    FOLDER.mkdir(parents=True, exist_ok=True)
    SCORES.touch()
    known = {tuple(case): scores for case, scores in map(json.loads, SCORES.read_text().splitlines())}
    table: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for task, labels, noise, learner in product(args.tasks, args.labels, args.noise, args.learners):
        row = f"{task} {labels} {'crowd' if task == 'door' else noise} {learner}"
        for seed in args.seeds if row not in table else ():
            if (row, seed) not in known:
                known[row, seed] = (
                    on_door(args.door, learner, labels, seed)
                    if task == "door"
                    else (on_play if TASKS[task].algorithm else in_pursuit)(task, learner, labels, noise, seed)
                )
                with SCORES.open("a") as file:
                    print(json.dumps([[row, seed], known[row, seed]]), file=file)
            for name, value in known[row, seed].items():
                table[row][name].append(value)
        means = (f"{name} {np.mean([x for x in values if x is not None]):.3f}" for name, values in table[row].items())
        print(f"{row:60}", *means, sep="  ", flush=True)
    if args.write:
        write(args.write, {"seeds": args.seeds, **table})


if __name__ == "__main__":
    main()
