import numpy as np
import pytest
import torch

from tests import toys

OVERLAP = {"agent.overlap": True}


def test_it_learns(train):
    config = {**OVERLAP, "env.num_envs": 8, "agent.batch_size": 64, "agent.n_epochs": 4, "eval.episodes": 10}
    assert train(toys.Match, config, reward="true", steps=4096).summary["true_return"] > 18  # Chance earns 5.


@pytest.mark.slow
def test_a_thread_changes_nothing(train, monkeypatch):
    threaded = train(toys.Match, {**OVERLAP, "threads": 2}, teacher="skip")
    monkeypatch.setattr("prefrl.agents.sb3.overlapped.ThreadPoolExecutor", lambda *_: None)
    alone = train(toys.Match, {**OVERLAP, "threads": 2}, teacher="skip")
    assert toys.same_weights(alone.agent.policy, threaded.agent.policy)
    assert [x["true_return"] for x in alone.metrics] == [x["true_return"] for x in threaded.metrics]


@pytest.mark.slow
def test_a_resumed_run_equals_an_unbroken_one(train):
    def stop(metrics):
        if metrics["steps"] >= 128:
            raise KeyboardInterrupt

    config = {**OVERLAP, "threads": 2, "checkpoint.seconds": 0}
    with pytest.raises(KeyboardInterrupt):
        train(toys.Match, config, run_dir="broken", on_round=stop)
    assert toys.same_weights(
        train(toys.Match, config, run_dir="broken").agent.policy, train(toys.Match, config).agent.policy
    )


def test_each_update_starts_from_a_ratio_of_one(train, monkeypatch):
    gaps = []

    def update(model):
        batch = next(model.rollout_buffer.get())
        log_probs = model.policy.evaluate_actions(batch.observations, batch.actions.long().flatten())[1]
        gaps.append((log_probs - batch.old_log_prob).abs().max().item())
        with torch.no_grad():
            model.policy.action_net.bias[0] += 0.5

    monkeypatch.setattr("prefrl.agents.sb3.ppo.update", update)
    train(toys.Match, OVERLAP)
    assert len(gaps) > 3
    assert np.max(gaps) < 1e-5


def test_a_failure_in_the_player_reaches_the_caller(train):
    with pytest.raises(RuntimeError, match="NaN"):
        train(toys.Counter, {**OVERLAP, "threads": 2, "env.kwargs": {"reward": np.nan}})


@pytest.mark.slow
def test_continuous_actions_take_turns_instead(train, caplog):
    assert toys.same_weights(train("pendulum", OVERLAP).agent.policy, train("pendulum").agent.policy)
    assert "agent.overlap has no effect" in caplog.text
