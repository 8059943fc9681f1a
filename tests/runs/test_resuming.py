import json
import multiprocessing
import os
import random
import shutil
import signal
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from gymnasium import spaces

import prefrl
from prefrl import Comparison, TrainingError, UsageError
from prefrl.feedback.archive import Archive
from prefrl.feedback.sources import open_comparisons
from prefrl.queries.selectors import to_queries
from prefrl.runs.checkpoints import Checkpoints
from tests import toys

SAC = {"agent": "sac", "agent.learning_starts": 32, "agent.batch_size": 16, "agent.gradient_steps": 2}
CLOCKS = ("wall_s", "steps_per_s", "rss_bytes")


class Pictures(toys.Counter):
    observation_space = spaces.Box(0, 255, (3, 24, 24), np.uint8)

    def reset(self, **options):
        super().reset(**options)
        return self.np_random.integers(256, size=(3, 24, 24), dtype=np.uint8), {}

    def step(self, action):
        return self.np_random.integers(256, size=(3, 24, 24), dtype=np.uint8), float(action), *super().step(action)[2:]


class Drifting(toys.Counter):
    """Its observations come from a generator that nobody seeds."""

    def step(self, action):
        return np.random.default_rng().random(1, np.float32), *super().step(action)[1:]


class Stamping:
    """Uniform pairs with a random stamp. Without it, one unbroken run in five draws some pair twice by chance."""

    def select(self, candidates, count, reward, dataset, rng):
        pairs = []
        for _ in range(count):  # One by one, so that a repeated stream repeats the stamps whatever the count.
            ((first, second),) = candidates.pairs(1, rng)
            pairs.append((replace(first, actions=first.actions + rng.random(dtype=np.float32) / 1000), second))
        return to_queries(pairs)


def signal_at(rounds, number=signal.SIGTERM):
    seen = []

    def on_round(metrics):
        seen.append(metrics)
        if len(seen) == rounds:
            os.kill(os.getpid(), number)

    return on_round


def stop(train, env, config=None, rounds=2, **arguments):
    with pytest.raises(SystemExit, match=str(128 + signal.SIGTERM)):
        train(env, config, on_round=signal_at(rounds), **{"run_dir": "run", **arguments})
    assert not Path("run/summary.json").exists()


def labels_of(run_dir):
    return [(c.query.first, c.query.second, c.p_first) for c in open_comparisons(run_dir)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "config"),
    [
        ("cartpole", {}),
        ("halfcheetah", {"eval.max_steps": 5}),
        ("hopper", {"eval.max_steps": 5, "env.short_steps": 20}),
        ("recall", {"fragment_length": [5, 30], "teacher": "stochastic", "method.explore": 0.2}),
        ("pendulum", {**SAC, "method": "rune", "method.filter": True, "method.pseudo_labels": 1, "teacher": "skip"}),
        ("pendulum", {**SAC, "method": "qpa", "method.reset_updates": 3, "learner": "robust"}),
        ("pendulum", {"method": "christiano"}),
        (Pictures, {"env.kwargs.horizon": 7, "reward": "cnn", "reward.priority": 0.9}),
        (Pictures, {**SAC, "agent": "dqn", "env.kwargs.horizon": 7, "agent.buffer_size": 100}),
        (Pictures, {**SAC, "agent": "qlambda", "env.kwargs.horizon": 7, "agent.relabel_after": 0.5}),
    ],
)
def test_stopped_and_resumed_equals_unbroken(env, config, train):
    config = dict(config)
    agent = {"agent": config.pop("agent")} if "agent" in config else {}
    unbroken = train(env, config, **agent)
    for rounds in (1, 2):
        stop(train, env, config, rounds, **agent)
    resumed = train(env, config, run_dir="run", **agent)
    assert toys.same_weights(resumed.agent.policy, unbroken.agent.policy)
    assert toys.same_weights(resumed.reward, unbroken.reward)
    assert labels_of("run") == labels_of(unbroken.run_dir)
    assert resumed.summary["true_returns"] == unbroken.summary["true_returns"]
    first, second = ([{k: v for k, v in x.items() if k not in CLOCKS} for x in r.metrics] for r in (resumed, unbroken))
    assert first == second


@pytest.mark.slow
@pytest.mark.parametrize("env", [lambda: Drifting(7), "pong"])
def test_episodes_restart_where_they_cannot_be_replayed(env, train):
    config = {"eval.episodes": 0, "fragment_length": 5}
    stop(train, env, config)
    result = train(env, config, run_dir="run")
    assert [line["steps"] for line in result.metrics] == [64, 128, 192, 256]
    assert result.summary["labels"] == len(labels_of("run")) == 12


@pytest.mark.slow
def test_twenty_kills_lose_no_label_and_count_none_twice(train):
    config = {"checkpoint.seconds": 0, "round_steps": 32, "queries._target_": f"{__name__}.Stamping"}
    config |= {"reward.basis": False, "reward.members": 1}
    rng, seen, torn = random.Random(0), set(), 0
    arguments = {"steps": 3200, "labels": 300, "run_dir": "run"}
    for attempt in range(20):
        job = multiprocessing.get_context("fork").Process(target=train, args=("pendulum", config), kwargs=arguments)
        before = set(Path("run/checkpoints").glob("*"))
        job.start()
        if attempt % 2:  # Aim for the moment at which a checkpoint is half written.
            while job.is_alive() and not set(Path("run/checkpoints").glob(".partial*")) - before:
                time.sleep(0.0005)
        else:
            time.sleep(rng.uniform(0.05, 0.8))
        job.kill()
        job.join()
        assert job.exitcode == -signal.SIGKILL
        torn += any(Path("run/checkpoints").glob(".partial*"))
        if Path("run/labels.sqlite").exists():
            seen, earlier = Archive(Path("run/labels.sqlite")).ids("teacher"), seen
            assert seen >= earlier
    result = train("pendulum", config, **arguments)
    assert torn >= 3 and len(seen) > 0
    assert Archive(Path("run/labels.sqlite")).ids("teacher") >= seen
    assert result.summary["labels"] == result.metrics[-1]["dataset_pairs"] == len(set(labels_of("run"))) == 300
    assert [line["steps"] for line in result.metrics] == list(range(800, 3201, 32))
    assert len(list(Path("run/checkpoints").iterdir())) == 2


@pytest.mark.slow
def test_labels_since_the_checkpoint_are_kept_and_not_asked_again(train):
    class Crash(Exception):
        pass

    asked = []

    def teacher(first, second):
        if len(asked) == 7 and not Path("crashed").exists():
            Path("crashed").touch()
            raise Crash
        asked.append((first, second))
        return 1

    with pytest.raises(Crash):
        train("pendulum", teacher=teacher, run_dir="run")
    assert train("pendulum", teacher=teacher, run_dir="run").summary["labels"] == len(set(asked)) == len(asked) == 12


def test_open_queries_are_put_to_the_teacher_again(train):
    class Late:
        def __init__(self, answering):
            self.asked, self.answering = [], answering

        def ask(self, queries):
            self.asked += queries

        def answers(self):
            return [Comparison(query, 1.0) for query in self.asked if self.answering]

    silent, willing = Late(False), Late(True)
    stop(train, "pendulum", teacher=silent)
    assert train("pendulum", teacher=willing, run_dir="run").summary["labels"] == len(willing.asked) == 12
    assert willing.asked[: len(silent.asked)] == silent.asked != []


@pytest.mark.slow
def test_imported_labels_are_not_imported_twice_and_their_source_may_go(train):
    config = {"labels_from": train("pendulum").run_dir}
    stop(train, "pendulum", config)
    shutil.rmtree(config["labels_from"])
    assert train("pendulum", config, run_dir="run").metrics[-1]["dataset_pairs"] == 24


@pytest.mark.parametrize(("name", "raised"), [("SIGINT", KeyboardInterrupt), ("SIGUSR2", SystemExit)])
def test_a_signal_saves_frees_the_directory_and_then_reaches_its_own_handler(name, raised, train):
    seen = []
    own = signal.signal(signal.SIGUSR2, lambda *_: seen.append(Path("run/owner").exists()))
    interrupt = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(raised):
            train(toys.Match, on_round=signal_at(2, getattr(signal, name)), run_dir="run")
    finally:
        signal.signal(signal.SIGUSR2, own)
        signal.signal(signal.SIGINT, interrupt)
    assert Checkpoints(Path("run"), 2, 0).load()["metrics"]["steps"] == 128
    assert seen == ([False] if name == "SIGUSR2" else [])


@pytest.mark.slow
def test_a_finished_run_is_returned_as_it_is_and_a_larger_budget_extends_it(train):
    first = train(toys.Match, run_dir="run")
    again = train(toys.Match, {"threads": 2, "device": "cpu"}, run_dir="run", on_round=pytest.fail)
    assert again.summary == first.summary
    assert toys.same_weights(again.agent.policy, first.agent.policy) and toys.same_weights(again.reward, first.reward)
    with pytest.raises(UsageError, match="add a stage: prefrl teach"):
        train(toys.Match, run_dir="run", labels=20)
    longer = train(toys.Match, run_dir="run", steps=512, labels=20)
    assert (longer.summary["steps"], longer.summary["labels"], longer.metrics[:4]) == (512, 20, first.metrics)


def test_a_finished_run_needs_no_checkpoints_to_be_returned(train):
    first = train(toys.Match, run_dir="run")
    shutil.rmtree("run/checkpoints")
    again = train(toys.Match, run_dir="run")
    assert toys.same_weights(again.agent.policy, first.agent.policy) and toys.same_weights(again.reward, first.reward)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"seed": 1}, "seed was 0 and is now 1"), ({"config": {"agent.gamma": 0.5}}, "agent.gamma was 0.99")],
)
def test_any_other_change_is_refused_by_key(change, message, train):
    stop(train, toys.Match)
    before = Path("run/config.yaml").read_text()
    with pytest.raises(UsageError, match=message):
        train(toys.Match, run_dir="run", **change)
    assert Path("run/config.yaml").read_text() == before


@pytest.mark.slow
@pytest.mark.parametrize("ending", [b"", b"x" * 100])
def test_a_cut_off_or_damaged_checkpoint_gives_way_to_the_previous_one(ending, train, caplog):
    stop(train, toys.Match)
    newest = max(Path("run/checkpoints").iterdir())
    newest.write_bytes(newest.read_bytes()[:-100] + ending)
    assert train(toys.Match, run_dir="run").summary["labels"] == len(labels_of("run")) == 12
    assert "cut off or damaged. Resuming from 000000000064" in caplog.text


@pytest.mark.slow
def test_a_full_disk_is_named_and_the_previous_checkpoint_still_loads(train, monkeypatch):
    stop(train, toys.Match)

    def fill(arrays, path, header):
        path.write_bytes(b"half")
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(TrainingError, match=r"No space left.*previous one.*intact"):
        patch.setattr(safetensors.numpy, "save_file", fill)
        train(toys.Match, run_dir="run")
    assert train(toys.Match, run_dir="run").summary["labels"] == len(labels_of("run")) == 12


def test_a_newer_checkpoint_is_refused_by_name(train):
    stop(train, toys.Match)
    header = {"prefrl": json.dumps({"format": "prefrl-checkpoint", "version": 99})}
    safetensors.numpy.save_file({}, "run/checkpoints/000000000999.safetensors", header)
    with pytest.raises(UsageError, match=r"000000000999\.safetensors has version 99"):
        train(toys.Match, run_dir="run")
    assert prefrl.load_agent("run").num_timesteps == 128
