import numpy as np
import pytest
from gymnasium import spaces

from prefrl.core import Trajectory
from prefrl.feedback.sources import open_comparisons
from prefrl.play.novelty import StateEntropy
from tests import toys


def states(*values):
    return Trajectory({"obs": np.array([0, *values], np.float32)[:, None]}, np.zeros(len(values)))


def test_state_entropy_pays_for_distance_from_what_was_visited():
    entropy = StateEntropy(spaces.Box(-9, 9, (1,)), seed=0)
    entropy.visit([states(*np.random.default_rng(0).normal(0, 0.1, 3000))])
    near, far, further = entropy([states(0, 1, -3)])
    assert near < far < further


@pytest.mark.slow
def test_pretraining_reaches_states_that_untrained_play_does_not(train):
    def reach(pretrain):
        config = {
            "agent": "ppo",
            "method.pretrain": pretrain,
            "warmup_steps": 4096,
            "agent.n_steps": 64,
            "agent.n_epochs": 4,
        }
        config |= {"env.factory": "examples.overshoot.Overshoot", "schedule.initial": 1, "window": 512}
        played = []

        def stop(metrics):
            assert metrics["learned_reward"] is metrics["reward_correlation"] is None
            raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            train("gym", config, steps=20_000, labels=50, on_round=stop, run_dir=f"run-{pretrain}")
        played += [c.query.first.observations for c in open_comparisons(f"run-{pretrain}")]
        return np.abs(played).max()

    assert reach(True) > 1.5 * reach(False)


@pytest.mark.slow
def test_exploratory_play_counts_as_steps_and_reaches_only_the_teacher(train):
    config = {
        "agent": "ppo",
        "method.explore": 0.5,
        "agent.policy_kwargs.log_std_init": -20,
        "agent.learning_rate": 1e-9,
    }
    result = train("pendulum", config, labels=60, steps=1024)
    assert result.summary["steps"] == 2 * result.agent.num_timesteps
    wild = [np.abs(c.query.first.actions).max() > 0.5 for c in open_comparisons(result.run_dir)]
    assert 0.2 < np.mean(wild) < 0.7


@pytest.mark.parametrize("config", [{"agent": "ppo", "agent.memory": 2}, {"method": "prefppo"}])
def test_exploration_combines_with_other_parts(config, train):
    result = train(lambda: toys.Counter(8), {"method.explore": 0.2, **config})
    assert result.agent.num_timesteps == pytest.approx(0.8 * result.summary["steps"], abs=1)


@pytest.mark.slow
@pytest.mark.parametrize(("method", "resets"), [("prefppo", True), ("plain", False)])
def test_prefppo_starts_the_value_head_afresh_after_pretraining(method, resets, train):
    def mark(run):
        seen.append(run.agent.policy.value_net.bias.item())
        run.agent.policy.value_net.bias.data.fill_(50)

    seen = []
    train("pendulum", {"agent": "ppo", "method": method, "method.pretrain": True}, callbacks=[mark])
    assert [bias > 40 for bias in seen[1:3]] == [not resets, True]


@pytest.mark.slow
@pytest.mark.parametrize(("method", "extra"), [("pebble", 100), ("rime", 0)])
def test_updates_follow_a_reset_of_the_critic_and_a_warm_start_needs_none(method, extra, train):
    config = {"method": method, "agent.learning_starts": 0, "agent.gradient_steps": 1, "agent.batch_size": 8}
    updates = []
    train("pendulum", config, agent="sac", callbacks=[lambda run: updates.append(run.agent._n_updates)])
    assert np.diff(updates).tolist() == [8 + extra, 8, 8]


@pytest.mark.slow
def test_a_long_window_is_held_to_its_bytes(train, caplog):
    result = train(lambda: toys.Counter(1000), {"method.window_bytes": 4 * 64, "window": 5000, "fragment_length": 2})
    last = list(open_comparisons(result.run_dir))[-1].query
    assert min(last.first.observations.min(), last.second.observations.min()) >= 64
    assert "method.window_bytes holds only 64 steps" in caplog.text
