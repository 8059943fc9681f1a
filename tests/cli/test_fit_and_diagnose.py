import json
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import prefrl
from prefrl.feedback.npz import write_comparisons
from tests import toys

pytestmark = pytest.mark.slow

load_once = cache(prefrl.load_reward)


def negated(obs, action, next_obs):
    return -load_once(Path("source").resolve())(obs, action, next_obs)


@pytest.fixture
def source(cli):
    """Its model reads what the true reward reads. EPIC scores unplayed steps, where next_obs would mislead it."""
    reward = "reward.network.inputs=[obs,action] reward.updates_per_label=1"
    agent = "agent.gradient_steps=1 agent.train_freq=16"
    cli(f"train env=pendulum steps=4096 labels=150 {reward} {agent} run_dir=source", tiny=True)


def test_a_fitted_model_trains_a_new_agent_with_no_queries(source, cli):
    cli("export source labels.npz")
    assert cli("fit data=labels.npz holdout=0.2 reward.members=1 run_dir=fitted")[0] == 0
    summary = json.loads(Path("fitted/summary.json").read_text())
    assert (summary["labels"], summary["held_out"]) == (120, 30)
    assert summary["reward_accuracy"] > 0.85
    assert cli("train env=pendulum reward=frozen reward.path=fitted steps=256 run_dir=new", tiny=True)[0] == 0
    metrics = [json.loads(line) for line in Path("new/metrics.jsonl").read_text().splitlines()]
    assert [line["labels"] for line in metrics] == [0] * 4
    assert metrics[0]["reward_correlation"] > 0.5
    assert toys.same_weights(prefrl.load_reward("new"), prefrl.load_reward("fitted"))
    assert "made for another environment" in cli("train env=cartpole reward=frozen reward.path=fitted")[2]
    assert "EPIC distance to true" in cli("diagnose fitted --against true")[1]
    assert "comes from prefrl train" in cli("fit data=labels.npz run_dir=source")[2]
    assert "no agent" in cli("eval fitted")[2]


def test_held_out_comparisons_are_not_trained_on(cli):
    rng = np.random.default_rng(0)
    noise = [prefrl.Comparison(c.query, float(rng.integers(2))) for c in toys.comparisons(120)]
    write_comparisons(Path("noise.npz"), toys.VECTORS, noise)
    cli("fit data=noise.npz holdout=0.5 learner=classic reward.members=1 reward.updates_per_label=5 run_dir=fitted")
    assert json.loads(Path("fitted/summary.json").read_text())["reward_accuracy"] < 0.7
    assert json.loads(cli("diagnose fitted --json")[1])["accuracy"] > 0.65


def test_diagnose_measures_epic_to_a_run_a_function_and_the_truth(source, cli):
    def distance(other):
        return json.loads(cli(f"diagnose source --json --against {other}")[1])["epic"]

    assert distance("source") == pytest.approx(0, abs=1e-6)
    assert distance("tests.cli.test_fit_and_diagnose.negated") == pytest.approx(1)
    assert 0 < distance("true") < 0.4
    assert "confidence  right  pairs" in cli("diagnose source")[1]


@pytest.mark.parametrize(
    ("env", "known"),
    [("cartpole", True), ("pendulum env.horizon=99 env.wrappers=[gymnasium.wrappers.NormalizeReward]", False)],
)
def test_a_formula_counts_as_true_only_if_it_gives_the_recorded_rewards(env, known, cli):
    cli(f"train env={env} steps=512 labels=8 run_dir=run", tiny=True)
    assert ("EPIC distance to true" if known else "EPIC needs the true reward") in cli("diagnose run --against true")[1]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit", "Name the comparisons"),
        ("fit run", "data=run"),
        ("fit data=x holdut=1", "'holdout'"),
        ("diagnose x", "no saved reward"),
    ],
)
def test_a_mistake_gets_one_line(line, message, cli):
    status, _, errors = cli(line)
    assert (status, len(errors.splitlines())) == (2, 1)
    assert message in errors


def ratings(count):
    """Play improves by 1 in each sitting of 24, and the teacher's bar rises with it."""
    rng = np.random.default_rng(0)
    for number, within in enumerate(rng.random(count)):
        states = np.tile(np.float32([number // 24 + within - 3, *rng.normal(size=2)]), (3, 1))
        clip = prefrl.Fragment.copy_of(prefrl.Trajectory({"obs": states}, np.zeros(2, int)))
        yield prefrl.Comparison(prefrl.Query(clip), 1 + int(5 * within), "rating")


def test_ratings_are_compared_within_their_sittings(cli):
    write_comparisons(Path("ratings.npz"), toys.VECTORS, ratings(144))
    assert cli("fit data=ratings.npz holdout=0.2 reward.members=1 reward.updates_per_label=0.2 run_dir=fitted")[0] == 0
    worse = np.float32([[sitting + 0.2 - 3, 0, 0] for sitting in range(6)])
    better, reward, actions = worse + np.float32([0.6, 0, 0]), prefrl.load_reward("fitted"), np.zeros(6, int)
    assert (reward(better, actions, better) > reward(worse, actions, worse)).all()
    assert json.loads(Path("fitted/summary.json").read_text())["reward_accuracy"] > 0.8


@pytest.mark.parametrize(("count", "cause"), [(8, "less than one"), (12, "two different ratings of one sitting")])
def test_fit_says_why_it_has_no_accuracy(count, cause, cli, caplog):
    write_comparisons(Path("ratings.npz"), toys.VECTORS, ratings(count))
    status, _, errors = cli("fit data=ratings.npz learner=classic reward.members=1 reward.updates_per_label=0.2")
    assert status == 0 and cause in errors + caplog.text


def test_the_pairs_of_a_few_rankings_are_too_little_evidence_of_failure(cli, caplog):
    """The ten held-out rankings have 60 pairs but 30 independent ones.

    Each ranking has a reversed twin, so a model that has learned one gets the other wrong.
    """
    fragments = [prefrl.Fragment.copy_of(toys.trajectory(2, seed)) for seed in range(40)]
    rankings = [
        prefrl.Comparison(prefrl.Query.of(fragments[start : start + 4]), marks, "ranking")
        for marks in (np.arange(4), 3 - np.arange(4))
        for start in range(0, 40, 4)
    ]
    write_comparisons(Path("noise.npz"), toys.VECTORS, rankings)
    line = "fit data=noise.npz holdout=0.5 learner=classic reward.members=1 reward.updates_per_label=5 run_dir=fitted"
    errors = cli(line)[2]
    assert json.loads(Path("fitted/summary.json").read_text())["reward_accuracy"] < 0.53
    assert "no better than chance" not in errors + caplog.text
