"""Each kind of answer, from the teacher to the files that a run leaves."""

import json
import os
import signal
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from examples.best_of import BestOf, calmest
from prefrl import Comparison, Query, UsageError
from prefrl.feedback.dataset import Dataset
from prefrl.feedback.kinds import Ranking, Rating, Strength
from prefrl.feedback.orders import implied_pairs
from prefrl.feedback.sources import open_comparisons
from prefrl.teachers.building import build_teacher
from prefrl.teachers.function import Asking
from tests import toys

KINDS = {"strength": 2, "ranking": 4, "rating": 1}


def simulated(kind, clips, **flaws):
    """The answers of a simulated teacher about so many random clips."""
    teacher = build_teacher(toys.settings({"teacher": flaws}).teacher, None, kind, seed=0, mean_reward=lambda: 0.0)
    fragments = [side for c in toys.comparisons(clips // 2) for side in c.query.fragments]
    teacher.ask([Query.of(fragments[start : start + kind.clips]) for start in range(0, clips, kind.clips)])
    return [Comparison(c.query, kind.checked(c.marks), kind.name) for c in teacher.answers()]


def taught(answers, **own):
    reward, dataset, unseen = toys.trainer(**own), Dataset(1_000, 1 << 30), toys.trajectory(500, 9_999)
    dataset.extend(answers)
    reward.fit_all(dataset)
    return reward, np.corrcoef(reward.score([unseen]).mean(axis=0), unseen.privileged["true_reward"])[0, 1]


def test_the_noisy_teacher_gets_a_tenth_of_the_pairs_wrong():
    answers = simulated(Ranking(2), 3_000, noise=toys.settings(teacher="noisy").teacher.noise)
    wrong = [c.p_first != (c.query.first.true_rewards.sum() > c.query.second.true_rewards.sum()) for c in answers]
    assert np.mean(wrong) == pytest.approx(0.1, abs=0.02)


@pytest.mark.parametrize("basis", [True, False])
@pytest.mark.parametrize("kind", [Strength(), Ranking(), Rating()], ids=lambda kind: kind.name)
def test_each_kind_teaches_the_reward_despite_mistakes(kind, basis):
    reward, correlation = taught(
        simulated(kind, 200, mistake=0.1), basis=basis, members=1, updates_per_label=0.6 * kind.clips
    )
    assert correlation > (0.9 if basis else 0.7)
    assert not basis or 0.04 < reward.teacher.flip_rate < 0.2


def test_graded_pairs_teach_more_than_plain_ones_and_kinds_mix():
    graded = [Comparison(c.query, c.p_first) for c in simulated(Strength(), 40)]
    plain = [Comparison(c.query, c.query.first.true_rewards.sum() > c.query.second.true_rewards.sum()) for c in graded]
    assert taught(graded, members=1)[1] > taught(plain, members=1)[1]
    assert taught([*plain, *simulated(Rating(), 20), *simulated(Ranking(3), 30)], members=1)[1] > 0.9


def stop_in_round(number):
    rounds = []
    return lambda metrics: rounds.append(0) or (len(rounds) == number and os.kill(os.getpid(), signal.SIGTERM))


@pytest.mark.slow
@pytest.mark.parametrize("name", [*KINDS, "kept", "own"])
def test_a_kind_resumes_as_if_unbroken_and_is_exported_fitted_and_reported(name, train, cli, caplog):
    own = {"feedback": name, "teacher": "noisy", "reward.members": 1, "fragment_length": 4, "eval.episodes": 0}
    own |= {"feedback": "pairs", "feedback.keep": True} if name == "kept" else {}
    if name == "own":
        own = {key: x for key, x in own.items() if key not in ("feedback", "teacher")}
        own |= {"feedback._target_": "examples.best_of.BestOf", "teacher._target_": "examples.best_of.calmest"}
    unbroken = train("pendulum", own)
    with pytest.raises(SystemExit):
        train("pendulum", own, run_dir="run", on_round=stop_in_round(2))
    assert cli("resume run")[0] == 0
    assert Path("run/reward.safetensors").read_bytes() == (unbroken.run_dir / "reward.safetensors").read_bytes()
    shown = {**{kind: 12 * clips for kind, clips in KINDS.items()}, "kept": 13, "own": 36}
    assert json.loads(Path("run/summary.json").read_text())["clips_shown"] == shown[name]
    for line in ("export run labels.npz", "fit data=run reward.members=1 run_dir=fitted", "report run --clips 0"):
        assert cli(line)[0] == 0
    assert list(open_comparisons("labels.npz")) == list(open_comparisons("run"))
    assert f"was shown {shown[name]} clips" in Path("run/report.html").read_text()
    if name == "kept":
        assert cli("fit data=labels.npz feedback=rating reward.members=1")[0] == 0
        assert "stored labels keep their kind, here pairs" in caplog.text
    if name == "own":
        assert "feedback._target_=my_module" in cli("fit data=labels.npz")[2]


def total(clip):
    return clip.true_rewards.sum()


async def ranks(*clips):
    return list(map(total, clips))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("teacher", "config"),
    [
        (ranks, {"fragment_length": [3, 6], "method.crop": 0.7, "method.filter": True, "method.bootstrap": True}),
        (lambda first, second: total(first) > total(second), {"reward.loss._target_": "examples.hinge.Hinge"}),
        ("oracle", {"queries._target_": "examples.favourites.Favourites", "feedback.clips": 3}),
    ],
)
def test_rankings_work_with_methods_and_with_parts_that_were_written_for_pairs(teacher, config, train):
    run = train("pendulum", {"reward.members": 1, **config}, teacher=teacher, feedback="ranking", steps=128, labels=6)
    answers = list(open_comparisons(run.run_dir))
    assert [len(c.marks) for c in answers] == [config.get("feedback.clips", 4)] * 6
    assert all(np.diff([total(c.query.fragments[x]) for x in np.argsort(c.marks)]).min() >= 0 for c in answers)


def test_a_function_ranks_fewer_clips_than_it_takes_and_no_skip_becomes_a_preference():
    clips, ranking = [own.query.first for own in toys.comparisons(3)], Ranking()
    four = Asking(lambda a, b, c, d: [total(x) for x in (a, b, c, d)], ranking, 4)
    assert four(clips) == ranking.checked(tuple(map(total, clips)))
    assert Asking(lambda a, b: None if b is clips[2] else 1, ranking, 2)(clips) is None


def test_a_tie_spans_no_more_than_the_margin():
    settings = toys.settings({"teacher": {"equal": 0.1}}).teacher
    teacher = build_teacher(settings, None, Ranking(8), seed=0, mean_reward=lambda: 2.0)
    clips = [own.query.first for own in toys.comparisons(80)]
    teacher.ask([Query.of(clips[start : start + 8]) for start in range(0, 80, 8)])
    tied = [x.query.fragments for x in implied_pairs(teacher.answers()) if x.p_first == 0.5]
    assert tied and all(abs(total(a) - total(b)) < 0.2 * len(a) for a, b in tied)


@pytest.mark.slow
def test_the_ratings_of_each_earlier_run_keep_a_scale_of_their_own(train):
    earlier = None
    for seed in range(3):
        own = {"labels_from": earlier, "reward.members": 1, "eval.episodes": 0}
        earlier = train("pendulum", own, feedback="rating", steps=64, labels=4, seed=seed).run_dir
    assert list(Counter(c.authors for c in open_comparisons(earlier)).values()) == [4, 4, 4]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"feedback": "ranking", "feedback.clips": 9}, "over the limit of 8"),
        ({"feedback": "pairs", "feedback.clips": 4}, "feedback.clips should be 2"),
        ({"feedback": "ranking", "teacher": total}, "takes 1 fragment, but feedback=ranking gives it 4"),
        ({"feedback": "rating", "teacher._target_": "examples.calm.calmer"}, "takes 2 fragments"),
        ({"feedback": "rating", "reward.loss._target_": "examples.hinge.Hinge"}, "reward.loss is for pairs"),
        ({"feedback.keep": True, "fragment_length": [3, 6]}, "a single fragment_length"),
        ({"feedback": "rating", "fragment_length": [3, 6]}, "marks would show lengths"),
        ({"feedback": "rating", "teacher": "equal"}, "teacher.equal is about two clips"),
        ({"feedback": "strength", "teacher": lambda a, b, c: 1}, "takes 3 fragments"),
        ({"feedback": "ranking", "teacher": lambda a, b=1, c=2, d=3: 1}, "takes 1 fragment"),
        ({"feedback": BestOf}, "Add `judge`"),
        ({"feedback": BestOf(), "teacher": "human"}, "Add `choices`"),
        ({"feedback": BestOf(1), "teacher": calmest}, "from 2 to 8 clips"),
        ({"feedback._target_": "examples.hinge.Hinge"}, "a subclass of prefrl.Kind"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_written(given, cause, train):
    with pytest.raises(UsageError, match=cause):
        train("pendulum", given, run_dir="run")
    assert not Path("run").exists()


def test_a_fragment_that_serves_several_answers_is_held_once_until_the_last_has_left():
    a, b, c, d = (own.query.first for own in toys.comparisons(4))
    dataset = Dataset(2, 1 << 30)
    dataset.extend([Comparison(Query(a, b), 1), Comparison(Query(type(b)(b.steps, bytes(bytearray(b.public))), c), 0)])
    assert dataset[0].query.second is dataset[1].query.first and dataset.nbytes == sum(len(x.public) for x in (a, b, c))
    dataset.extend([Comparison(Query(c, d), 1)])
    assert dataset.nbytes == sum(len(x.public) for x in (b, c, d))
