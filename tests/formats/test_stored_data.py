"""Files that a release wrote keep opening. Never regenerate them: add a folder for a new version."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from safetensors import safe_open

import prefrl
from prefrl import UsageError
from prefrl.episodes import open_episodes
from prefrl.feedback.sources import checked, open_comparisons


@pytest.fixture(autouse=True)
def _copied_and_without_pickle(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).parent / "v1", tmp_path, dirs_exist_ok=True)
    for name in ("load", "loads"):
        monkeypatch.setattr(pickle, name, pytest.fail)
    monkeypatch.setattr("torch.load", pytest.fail)


def test_models_give_the_numbers_that_they_gave():
    obs = np.ones((1, 3))
    assert prefrl.load_reward("finished")(obs, obs[:, :1], obs) == pytest.approx(-0.1434315, abs=1e-5)
    assert prefrl.load_agent("finished").predict(obs, deterministic=True)[0] == pytest.approx(0.0012667, abs=1e-6)


def test_an_agent_of_ones_own_opens_with_its_optimiser():
    state = prefrl.load_agent(Path(__file__).parent / "learner_v1").state_dict()
    assert state["network"]["bias"].tolist() == pytest.approx([-0.4598, 0.1110], abs=1e-4)
    assert state["optimizer"]["state"][0]["step"] == 2


@pytest.mark.parametrize("source", ["finished", "comparisons.npz"])
def test_comparisons_open_whole(source):
    assert [c.p_first for c in checked(open_comparisons(source))] == [0, 1, 0, 0, 0, 0.5]


def test_episodes_open_whole():
    episodes = [x.cut(0, len(x)) for x in open_episodes("episodes.npz", open_comparisons("finished").signature)]
    assert np.mean([x.privileged["true_reward"].sum() for x in episodes]) == pytest.approx(-138.3, abs=0.05)


@pytest.mark.parametrize(("run_dir", "rounds"), [("finished", 4), ("stopped", 2)])
def test_checkpoints_resume(run_dir, rounds, cli):
    before = Path(run_dir, "metrics.jsonl").read_text().splitlines()
    assert cli(f"resume {run_dir} steps=128 labels=8")[0] == 0
    summary = json.loads(Path(run_dir, "summary.json").read_text())
    assert Path(run_dir, "metrics.jsonl").read_text().splitlines()[:rounds] == before
    assert summary["steps"] >= 128
    assert summary["labels"] == len(list(open_comparisons(run_dir))) == 8


@pytest.mark.parametrize(("name", "load"), [("agent", prefrl.load_agent), ("reward", prefrl.load_reward)])
def test_newer_weights_are_refused_by_name(name, load):
    path = f"finished/{name}.safetensors"
    with safe_open(path, "numpy") as file:
        header = {**json.loads(file.metadata()["prefrl"]), "version": 9}
    safetensors.numpy.save_file({}, path, {"prefrl": json.dumps(header)})
    with pytest.raises(UsageError, match=f"{path} has version 9"):
        load("finished")


def test_a_newer_run_is_refused_by_name(cli):
    path = Path("finished/config.yaml")
    path.write_text(path.read_text().replace("version: 1", "version: 9"))
    assert "finished/config.yaml has version 9" in cli("eval finished")[2]
