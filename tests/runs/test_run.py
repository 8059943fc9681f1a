import io
import json
from importlib import metadata

import numpy as np
import pytest
import torch
from rich.console import Console
from stable_baselines3 import PPO
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import prefrl
from prefrl import TrainingError
from prefrl.feedback.sources import open_comparisons
from prefrl.rewards.trainer import Trainer
from prefrl.runs import display
from prefrl.runs.directory import choose_directory
from tests import toys


@pytest.mark.slow
def test_the_directory_holds_what_the_contract_names(train):
    result = train(toys.Match)
    keys = "steps labels wall_s true_return reward_accuracy reward_correlation dataset_pairs dataset_bytes rss_bytes"
    assert all(set(keys.split()) <= line.keys() for line in result.metrics)
    assert result.metrics[0]["reward_accuracy"] is result.metrics[0]["reward_correlation"] is None
    summary = json.loads((result.run_dir / "summary.json").read_text())
    assert {"steps", "labels", "wall_s", "true_return", "peak_rss_bytes", "commit"} <= summary.keys()
    assert summary["versions"]["torch"] == metadata.version("torch")
    assert torch.__version__.startswith(summary["versions"]["torch"])  # PyPI's CUDA build adds a suffix here alone.
    board = EventAccumulator(str(result.run_dir / "tensorboard")).Reload()
    assert [(x.step, x.value) for x in board.Scalars("labels")] == [(x["steps"], x["labels"]) for x in result.metrics]


def test_ties_are_reported_and_left_out_of_accuracy(train):
    result = train(toys.Counter)
    assert {c.p_first for c in open_comparisons(result.run_dir)} == {0.5}
    assert (result.metrics[-1]["tie_share"], result.metrics[-1]["reward_accuracy"]) == (1, None)
    assert "NaN" not in (result.run_dir / "metrics.jsonl").read_text()


@pytest.mark.slow
def test_accuracy_is_measured_before_training_on_the_answers(train):
    """Random labels of noise can be learned by heart, but not foreseen.

    With five times as many inputs as labels, the loss falls to about 0.04. An accuracy of 0.7 over 48 guesses lies
    almost three deviations above chance.
    """
    rng, box = np.random.default_rng(0), toys.spaces.Box(-1, 1, (300,))
    result = train(
        lambda: toys.Noise(box, toys.spaces.Discrete(2)),
        {"learner": "classic", "reward.updates_per_label": 4, "reward.members": 1, "fragment_length": 2}
        | {"round_steps": 128},
        teacher=lambda a, b: rng.integers(2),
        steps=512,
        labels=60,
    )
    assert result.metrics[-1]["reward_loss"] < 0.2
    assert result.metrics[-1]["reward_accuracy"] < 0.7


def test_the_archive_keeps_what_the_dataset_evicts(train):
    result = train(toys.Match, {"dataset.max_pairs": 3})
    assert (result.metrics[-1]["dataset_pairs"], len(list(open_comparisons(result.run_dir)))) == (3, 12)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("failure", "expected", "message"),
    [
        ("nan", TrainingError, "agent's weights.*NaN"),
        ("environment", OSError, "simulator"),
        ("memory", TrainingError, "GPU ran out of memory.*micro_batch_steps"),
    ],
)
def test_a_failure_names_its_cause_and_keeps_labels_and_models(failure, expected, message, train, monkeypatch):
    agent, seen = PPO("MlpPolicy", toys.Match(), n_steps=32, batch_size=32, n_epochs=1), []

    def fail(*arguments):
        raise OSError("The simulator is gone.") if failure == "environment" else torch.cuda.OutOfMemoryError()

    def sabotage(metrics):
        seen.append(metrics["labels"])
        if len(seen) == 2 and failure == "nan":
            agent.policy.value_net.weight.data[:] = torch.nan
        elif len(seen) == 2:
            monkeypatch.setattr(*((toys.Match, "step") if failure == "environment" else (Trainer, "fit")), fail)

    with pytest.raises(expected, match=message):
        train(toys.Match, {"checkpoint.seconds": 0}, agent=agent, on_round=sabotage, run_dir="run")
    assert len(list(open_comparisons("run"))) == seen[-1] > 0
    assert all(weight.isfinite().all() for weight in prefrl.load_agent("run").policy.parameters())
    assert prefrl.load_reward("run").version == 1


def test_jobs_of_the_same_second_get_their_own_directories():
    first, second = (choose_directory(None, "x") for _ in range(2))
    assert first != second


def test_a_silent_teacher_gets_a_plain_line_about_waiting(train, capsys):
    silent = type("Silent", (), {"ask": lambda self, queries: None, "answers": lambda self: []})()
    assert train(toys.Match, {"progress": True, "wait_seconds": 0}, teacher=silent).summary["labels"] == 0
    output = capsys.readouterr().out
    assert "waiting for the first answers" in output
    assert "\x1b" not in output


def test_a_terminal_gets_a_live_display(train, monkeypatch):
    screen = io.StringIO()
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(display, "Console", lambda **_: Console(file=screen, force_terminal=True, width=200))
    train(toys.Match)
    assert all(x in screen.getvalue() for x in ("\x1b[2K", "steps", "labels", "true return", "accuracy", "MB", "left"))
