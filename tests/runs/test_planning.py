"""A run is defined by its own directory, and a folder that is no run is never harmed."""

import json
import os
import shutil
from pathlib import Path

import gymnasium as gym
import pytest
from stable_baselines3 import A2C

import prefrl
from prefrl import UsageError
from prefrl.feedback.npz import write_comparisons
from prefrl.runs.checkpoints import Checkpoints
from prefrl.runs.directory import read_settings
from tests import toys
from tests.runs.test_resuming import stop


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def summary():
    return json.loads(Path("run/summary.json").read_text())


@pytest.mark.parametrize(
    "name",
    ["checkpoints/.git/HEAD", "metrics.jsonl", "agent.safetensors", "policy/config.json", "owner", "config.yaml"],
)
def test_a_folder_with_files_that_a_run_would_harm_is_refused(name, train):
    Path("mine", name).parent.mkdir(parents=True)
    Path("mine", name).write_text("precious: true")
    with pytest.raises(UsageError, match=name.split("/")[0]):
        train(toys.Match, run_dir="mine")
    assert files("mine") == {Path("mine", name): b"precious: true"}


def test_other_files_in_a_runs_folder_are_left_alone(train):
    own = [
        Path("run", x) for x in ("notes.txt", ".partial-results", "checkpoints/.git/HEAD", "checkpoints/1.safetensors")
    ]
    Path("run").mkdir()
    own[0].write_text("precious")
    stop(train, toys.Match)
    for path in own:
        path.parent.mkdir(exist_ok=True)
        path.write_text("precious")
    train(toys.Match, run_dir="run")
    assert [path.read_text() for path in own] == ["precious"] * 4


@pytest.mark.slow
def test_a_resumed_run_keeps_what_is_not_typed_again_and_says_so(train, caplog):
    unbroken = train("pendulum", {"agent.gamma": 0.5})
    stop(train, "pendulum", {"agent.gamma": 0.5})
    assert toys.same_weights(train("pendulum", run_dir="run").agent.policy, unbroken.agent.policy)
    assert "agent.gamma=0.5" in caplog.text


@pytest.mark.slow
def test_resume_needs_no_other_argument_wherever_it_is_called_from(train, cli, monkeypatch):
    cli("train env=pendulum steps=64 labels=2 run_dir=expert", tiny=True)
    cli("eval expert --episodes 1 --record demos.npz")
    config = {"queries_from": "demos.npz"}
    unbroken = train("pendulum", config)
    stop(train, "pendulum", config)
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert cli("resume ../run eval.episodes=3 device=cpu threads=1")[0] == 0
    assert toys.same_weights(prefrl.load_agent("../run").policy, unbroken.agent.policy)
    assert len(json.loads(Path("../run/summary.json").read_text())["true_returns"]) == 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("resume run agent.gamma=0.1", "agent.gamma was 0.9848 and is now 0.1"),
        ("resume run teacher=mistake", "cannot take teacher=mistake"),
        ("resume run stpes=5", "Did you mean 'steps'"),
        ("resume nowhere", "not a run directory"),
        ("train env=pendulum teacher=mistake run_dir=run", "teacher=oracle, not teacher=mistake"),
        ("train env=cartpole run_dir=run", "env=pendulum, not env=cartpole"),
    ],
)
def test_a_change_to_what_is_learned_is_refused(line, message, train, cli):
    stop(train, "pendulum")
    before = files("run")
    status, _, errors = cli(line)
    assert status == 2 and message in errors
    assert files("run") == before


def test_a_run_that_was_given_an_object_is_not_resumed_without_it(train, cli):
    stop(train, "pendulum", agent=A2C("MlpPolicy", gym.make("Pendulum-v1")))
    assert "given its agent as a Python object" in cli("resume run")[2]


def test_a_checkpoint_that_lacks_a_key_is_refused_by_name(train):
    stop(train, "pendulum")
    checkpoints = Checkpoints(Path("run"), 1, 0)
    state = checkpoints.load()
    del state["parts"]["reward"]["teacher"]
    checkpoints.save(state["metrics"]["steps"], state)
    with pytest.raises(UsageError, match="lacks the key 'teacher' for its reward"):
        train("pendulum", run_dir="run")


@pytest.mark.slow
def test_a_run_that_asked_nothing_may_be_given_labels_to_ask(train):
    config = {"labels_from": train("pendulum").run_dir}
    stop(train, "pendulum", config, labels=0)
    assert train("pendulum", config, run_dir="run", labels=4).summary["labels"] == 4


@pytest.mark.slow
@pytest.mark.parametrize("finished", [False, True])
def test_a_budget_that_was_mistyped_is_corrected(finished, train, cli):
    config = {"round_steps": 256, "warmup_steps": 1_250, "checkpoint.seconds": 0, "agent.gradient_steps": 1}
    earlier = train("pendulum", config, run_dir="run").summary if finished else None
    stop(train, "pendulum", config, rounds=1, steps=10**9)
    assert cli("resume run steps=1536")[0] == 0
    assert (summary()["steps"], summary()["labels"], read_settings(Path("run")).steps) == (1536, 12, 1536)
    assert not finished or json.loads(Path("run/summary-256.json").read_text()) == earlier


def test_a_budget_below_what_was_played_ends_the_run_where_it_is(train, cli):
    stop(train, "pendulum", rounds=3)
    assert cli("resume run steps=64")[0] == 0
    assert summary()["steps"] == 192


@pytest.mark.slow
@pytest.mark.parametrize("typed", ["steps=128", "eval.episodes=7", "device=cpu"])
def test_only_a_larger_budget_reopens_a_finished_run(typed, train, cli):
    train("pendulum", run_dir="run")
    before = files("run")
    assert cli(f"resume run {typed}")[0] == 0
    assert files("run") == before


@pytest.mark.slow
@pytest.mark.parametrize("count", [1, 2])
def test_a_finished_run_whose_checkpoints_are_cut_off_returns_its_saved_models(count, train):
    first = train(toys.Match, run_dir="run")
    for path in sorted(Path("run/checkpoints").iterdir())[-count:]:
        os.truncate(path, 100)
    again = train(toys.Match, run_dir="run")
    assert toys.same_weights(again.agent.policy, first.agent.policy) and toys.same_weights(again.reward, first.reward)


@pytest.mark.slow
@pytest.mark.parametrize("older", [False, True])
def test_an_archive_that_is_missing_or_behind_is_refused_by_name(older, train):
    stop(train, "pendulum", rounds=1)
    shutil.copy("run/labels.sqlite", "older.sqlite")
    stop(train, "pendulum")
    Path("older.sqlite").replace("run/labels.sqlite") if older else Path("run/labels.sqlite").unlink()
    before = files("run")
    with pytest.raises(UsageError, match=r"labels\.sqlite (is missing|holds only)"):
        train("pendulum", run_dir="run")
    assert files("run") == before


def test_fit_refuses_to_pass_off_an_old_result_for_changed_data(cli):
    write_comparisons(Path("data.npz"), toys.VECTORS, toys.comparisons(8))
    assert cli("fit data=data.npz run_dir=run")[0] == cli("fit data=data.npz run_dir=run")[0] == 0
    write_comparisons(Path("data.npz"), toys.VECTORS, toys.comparisons(8, seed=9))
    status, _, errors = cli("fit data=data.npz run_dir=run")
    assert status == 2 and "data.npz has changed" in errors


@pytest.mark.slow
@pytest.mark.parametrize(("key", "limit"), [("max_pairs", 3), ("max_bytes", 3_000)])
def test_labels_that_leave_the_dataset_untrained_are_warned_of_once(key, limit, train, caplog):
    train("pendulum", {f"dataset.{key}": limit}, labels=40)
    assert sum(f"dataset.{key}={limit}" in line for line in caplog.messages) == 1
