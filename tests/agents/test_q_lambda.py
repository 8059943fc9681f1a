import numpy as np
import pytest
import torch
from gymnasium import spaces

import prefrl
from prefrl.agents.sb3.holding import distances
from prefrl.agents.sb3.q_lambda import QLambda
from prefrl.errors import UsageError
from prefrl.play.recorder import Recorder
from tests import toys
from tests.playing import agent_of

SMALL = {"agent.learning_starts": 32, "agent.batch_size": 16, "agent.gradient_steps": 2, "agent.train_freq": 4}


def filled(steps, terminates=False, **settings):
    envs = [lambda: toys.standard(toys.Counter(5, terminates=terminates))] * 2
    recorder = Recorder(toys.batch(envs), 0, has_reward=True)
    model = QLambda("MlpPolicy", recorder, train_freq=8, gradient_steps=0, gamma=0.9, **settings)
    agent_of(model).train(toys.true_reward(), steps, 0, 1000)
    return model


@pytest.mark.parametrize("terminates", [False, True])
@pytest.mark.parametrize("decay", [0.0, 0.6, 1.0])
def test_a_return_is_the_weighted_mean_of_the_n_step_returns_within_its_episode(decay, terminates):
    model = filled(48, terminates, trace_decay=decay)
    model.q_net_target = lambda counts: torch.cat([counts**2, -counts], 1)
    places = model._stretches(64)
    rows, returns = places // 2, model._returns(places).numpy()
    for (step, stretch), row in np.ndenumerate(rows):
        count = row % 5
        ahead = np.arange(1, min(len(rows) - step, 5 - count) + 1)
        values = (count + ahead) ** 2 * (count + ahead < 5 if terminates else 1)
        n_step = (1 - 0.9**ahead) / 0.1 + 0.9**ahead * values
        weights = decay ** (ahead - 1) * np.where(ahead < ahead[-1], 1 - decay, 1)
        assert returns[step, stretch] == pytest.approx(weights @ n_step, rel=1e-5)


@pytest.mark.parametrize("terminates", [False, True])
def test_the_action_gap_lowers_only_the_own_return_of_a_worse_action(terminates):
    model = filled(48, terminates)
    model.q_net_target = lambda counts: torch.cat([counts**2 + 1, -counts], 1)
    places = model._stretches(64)
    (rows, envs), plain = np.divmod(places, 2), model._returns(places)
    model.action_gap = 0.25
    worse, counts = model.replay_buffer.actions[rows, envs][..., 0] == 1, rows % 5
    assert worse.any() and not worse.all()
    assert (plain - model._returns(places)).numpy() == pytest.approx(0.25 * worse * (counts**2 + 1 + counts), abs=1e-5)


@pytest.mark.parametrize("steps", [16, 32, 112])
def test_stretches_cover_the_buffer_in_the_order_of_play(steps):
    model = filled(steps, buffer_size=40)
    buffer = model.replay_buffer
    np.random.seed(0)
    rows, envs = np.divmod(model._stretches(4000), 2)
    ages = (buffer.replay.added - 1 - rows) % buffer.buffer_size
    assert (np.diff(ages, axis=0) == -1).all()
    assert set(ages.ravel()) == set(range(buffer.size()))
    assert sorted(envs[-1, :2]) == [0, 1] and not ages[-1, :2].any()


@pytest.mark.slow
def test_it_learns_from_comparisons(train):
    config = {"fragment_length": 4, "eval.episodes": 10, "agent.gamma": 0.1, "agent.learning_starts": 0}
    config |= {"agent.train_freq": 4, "agent.gradient_steps": 4, "agent.exploration_fraction": 1.0}
    assert train(toys.Match, config, agent="qlambda", steps=1200, labels=120).summary["true_return"] > 18


@pytest.mark.slow
@pytest.mark.parametrize(
    "observations",
    [
        spaces.Box(0, 255, (12, 14, 3), np.uint8),
        spaces.Dict(a=spaces.Discrete(3), b=spaces.Box(0, 255, (9, 9), np.uint8), c=spaces.Box(0, 1, ())),
        spaces.MultiDiscrete([2, 3]),
        spaces.Box(0, 1, ()),
    ],
)
def test_any_observations_pretrain_train_and_load_back(observations, train):
    config = {**SMALL, "method.pretrain": True, "method.reset_updates": 3, "agent.trace_decay": 0.3}
    config["agent.action_gap"] = 0.5
    result = train(lambda: toys.Noise(observations, spaces.Discrete(3)), config, agent="qlambda")
    loaded = prefrl.load_agent(result.run_dir)
    assert result.agent._n_updates > 0
    assert toys.same_weights(loaded.policy, result.agent.policy)
    assert (loaded.trace_decay, loaded.action_gap, loaded.batch_size) == (0.3, 0.5, 16)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"agent.n_steps": 3}, "trace_decay takes the place of n_steps"),
        ({"agent.trace_decy": 0.5}, "trace_decay"),
        ({"agent.trace_decay": 2}, "agent.trace_decay should be"),
        ({"agent.action_gap": 1}, "agent.action_gap should be"),
        ({"method.recent_share": 0.5}, "method.recent_share=0"),
    ],
)
def test_settings_that_it_cannot_follow_are_refused(config, message, train):
    with pytest.raises(UsageError, match=message):
        train(toys.Match, config, agent="qlambda")


class Guarded(toys.Match):
    """Forbids the choice that follows the symbol."""

    def action_masks(self):
        return np.arange(4) != (self.symbol + 1) % 4

    def step(self, action):
        assert self.action_masks()[action], "A forbidden action was taken."
        return super().step(action)


@pytest.mark.slow
@pytest.mark.parametrize("more", [{}, {"agent.overlap": True, "agent.action_gap": 0.5, "method.explore": 0.1}])
def test_it_obeys_masks_in_training_and_in_evaluation(more, train):
    config = {**SMALL, "eval.deterministic": False, "agent.exploration_final_eps": 0.5, **more}
    assert train(Guarded, config, agent="qlambda").agent._n_updates > 0


def test_the_best_next_value_is_that_of_an_allowed_action():
    recorder = Recorder(toys.task({"env.factory": Guarded}).make(2, "train"), 0, True, has_masks=True)
    model = QLambda("MlpPolicy", recorder, train_freq=8, gradient_steps=0, gamma=1.0, trace_decay=0.0)
    agent_of(model).collect(32)
    model.q_net_target = lambda symbols: 100.0 * (torch.arange(4) == (symbols + 1) % 4) + 1
    assert (model._returns(model._stretches(32)) == 1).all()


def test_the_anchor_measures_from_the_best_action_that_was_allowed():
    recorder = Recorder(toys.task({"env.factory": Guarded}).make(2, "train"), 0, True, has_masks=True)
    model = QLambda("MlpPolicy", recorder, learning_starts=0, exploration_initial_eps=0, exploration_final_eps=0)
    model.q_net.q_net[-1].bias.data[1] = 50  # The first choice is then the best, and at times forbidden.
    played = agent_of(model).collect(64)
    assert any(x.actions.any() for x in played) and not distances(model.policy, played).any()
