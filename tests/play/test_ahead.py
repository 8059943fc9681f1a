import numpy as np
import pytest
import torch

from tests import toys

OVERLAP = {"agent": "ppo", "agent.overlap": True, "agent.n_steps": 16}
REPLAY = {"agent.learning_starts": 32, "agent.batch_size": 16, "agent.gradient_steps": 1, "agent.train_freq": 8}
AGENTS = [
    (toys.Match, OVERLAP),
    ("pendulum", {"agent": "sac", **REPLAY}),
    (toys.Match, {"agent": "qlambda", **REPLAY}),
    ("pendulum", OVERLAP),
]


def test_it_learns(train):
    config = {**OVERLAP, "env.num_envs": 8, "agent.batch_size": 64, "agent.n_epochs": 4, "eval.episodes": 10}
    assert train(toys.Match, config, reward="true", steps=4096).summary["true_return"] > 18  # Chance earns 5.


@pytest.mark.slow
@pytest.mark.parametrize(("env", "agent"), AGENTS)
def test_a_thread_changes_nothing(env, agent, train, monkeypatch):
    config = {**agent, "agent.overlap": True, "threads": 2, "fragment_length": 8, "eval.episodes": 0}
    threaded = train(env, config, teacher="skip")
    monkeypatch.setattr("prefrl.play.player.ThreadPoolExecutor", lambda *_: None)
    alone = train(env, config, teacher="skip")
    assert toys.same_weights(alone.agent.policy, threaded.agent.policy)
    assert [x["true_return"] for x in alone.metrics] == [x["true_return"] for x in threaded.metrics]


@pytest.mark.slow
@pytest.mark.parametrize(("env", "agent"), AGENTS[:2])
def test_a_resumed_run_equals_an_unbroken_one(env, agent, train):
    def stop(metrics):
        if metrics["steps"] >= 128:
            raise KeyboardInterrupt

    config = {**agent, "agent.overlap": True, "threads": 2, "checkpoint.seconds": 0, "fragment_length": 8}
    with pytest.raises(KeyboardInterrupt):
        train(env, config, run_dir="broken", on_round=stop)
    assert toys.same_weights(train(env, config, run_dir="broken").agent.policy, train(env, config).agent.policy)


def test_each_update_starts_from_a_ratio_of_one(train, monkeypatch):
    gaps = []

    def update(model):
        batch = next(model.rollout_buffer.get())
        log_probs = model.policy.evaluate_actions(batch.observations, batch.actions.long().flatten())[1]
        gaps.append((log_probs - batch.old_log_prob).abs().max().item())
        with torch.no_grad():
            model.policy.action_net.bias[0] += 0.5

    monkeypatch.setattr("stable_baselines3.PPO.train", update)
    train(toys.Match, OVERLAP)
    assert len(gaps) > 3
    assert np.max(gaps) < 1e-5


def test_a_failure_in_the_player_reaches_the_caller(train):
    with pytest.raises(RuntimeError, match="NaN"):
        train(toys.Counter, {**OVERLAP, "threads": 2, "env.kwargs": {"reward": np.nan}})


@pytest.mark.slow
def test_an_agent_of_ones_own_plays_one_rollout_behind(train):
    class Stamping:
        """Acts with the number of its updates."""

        n_steps, overlap, updates, lags = 16, True, 0, ()

        def act(self, observations, deterministic):
            return np.full((len(observations), 1), self.updates / 8)

        def learn(self, trajectories):
            self.lags += (self.updates - round(8 * float(trajectories[0].actions[0, 0])),)
            self.updates += 1

        def state_dict(self):
            return {"updates": self.updates}

        def load_state_dict(self, state):
            self.updates = state["updates"]

    assert train("pendulum", {"fragment_length": 8}, agent=Stamping()).agent.lags == (0, 1, 1, 1, 1, 1)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["RecurrentPPO", "MaskablePPO"])
def test_algorithms_with_further_columns_play_ahead(name, train):
    config = {**OVERLAP, "agent._target_": f"sb3_contrib.{name}", "agent.n_epochs": 1, "agent.batch_size": 32}
    assert train(toys.Match, config | {"reward.gain": 1}, reward="true", steps=128).agent._n_updates == 4
