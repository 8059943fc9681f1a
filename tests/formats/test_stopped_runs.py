"""Runs of each kind that were sent SIGTERM after their second round. Never regenerate them."""

import shutil
from pathlib import Path

import pytest

import prefrl
from prefrl.episodes import open_episodes
from prefrl.feedback.sources import open_comparisons
from prefrl.runs.directory import read_metrics, read_summary

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
RUNS = sorted(path.parent.parent for path in HERE.glob("runs_v*/*/checkpoints/*.safetensors"))


@pytest.mark.parametrize("run", RUNS, ids=lambda run: f"{run.parent.name} {run.name}")
def test_a_run_loads_reports_exports_and_resumes(run, cli, tmp_path):
    shutil.copytree(run.parent, tmp_path, dirs_exist_ok=True)
    own = Path(run.name)
    rounds, labels = read_metrics(own), list(open_comparisons(own))
    assert prefrl.load_agent(own) is not None and prefrl.load_reward(own).version == rounds[-1]["reward_version"]
    for line in (f"report {own} --clips 0", f"export {own} exported.npz", f"resume {own}"):
        status, _, errors = cli(line)
        assert status == 0, errors
    assert list(open_comparisons("exported.npz")) == labels == list(open_comparisons(own))[: len(labels)]
    assert read_metrics(own)[: len(rounds)] == rounds and read_summary(own)["labels"] == 12


def test_a_baseline_whose_replay_has_no_true_rewards_resumes(cli):
    shutil.copytree(HERE / "baseline_v4", "run")
    status, _, errors = cli("resume run")
    assert status == 0 and read_summary(Path("run"))["steps"] == 256, errors


def test_a_fitted_model_serves_as_a_frozen_reward(train):
    config = {"reward.path": HERE / "runs_v1/fit"}
    assert train("pendulum", config, reward="frozen").metrics[-1]["learned_reward"] is not None


def test_version_2_keeps_its_endings():
    stored = list(open_comparisons(HERE / "runs_v2/labels.npz"))
    assert stored == list(open_comparisons(HERE / "runs_v2/endings")) and any(c.query.first.absorbed for c in stored)
    assert open_episodes(HERE / "runs_v2/episodes.npz").terminated.tolist() == [True, True]
    assert prefrl.load_reward(HERE / "runs_v2/endings").knows_endings


def test_version_3_of_the_labels_keeps_its_kinds_and_authors():
    stored = list(open_comparisons(HERE / "runs_v4/labels.npz"))
    assert stored == list(open_comparisons(HERE / "runs_v4/ranking"))
    assert {(c.kind, c.authors, max(c.marks)) for c in stored} == {("ranking", ("examples.best_of.calmest",), 1)}


def test_a_stored_judging_is_read_without_asking_again():
    stage = Path(shutil.copytree(HERE / "runs_v6/staged", "run"), "stages/1")
    result = prefrl.judge(stage, labels=4, config={"fragment_length": 5})
    assert [round(x["rating"], 2) for x in result["ratings"]] == [0.55, 0.47, 0.53, 0.44]
    assert [x.parent.name for x in stage.glob("judging/*/judging.json")] == ["1"]
