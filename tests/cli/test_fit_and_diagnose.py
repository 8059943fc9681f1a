import json
from pathlib import Path

import numpy as np
import pytest

import prefrl
from prefrl.feedback.npz import write_comparisons
from tests import toys

pytestmark = pytest.mark.slow


def negated(obs, action, next_obs):
    return -prefrl.load_reward("source")(obs, action, next_obs)


@pytest.fixture
def source(cli):
    cli("train env=pendulum steps=4096 labels=150 reward.updates_per_label=1 run_dir=source", tiny=True)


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
