import numpy as np
import pytest
import torch
from gymnasium import spaces

from prefrl.play.horizon import Horizon
from prefrl.play.replay import Replay

AGES = np.arange(100)[:, None]


def gammas(reward_of, episodes=4, rows=400):
    """Returns the discount after each episode of 100 steps in eight environments."""
    replay, horizon = Replay(rows, 8, spaces.Box(0, 1), torch.device("cpu")), Horizon(0.9, 0.99, 1)
    ended, rng, found = np.tile(AGES == 99, 8), np.random.default_rng(0), []
    for episode in range(episodes):
        rewards = reward_of(episode) + rng.normal(size=(100, 8)) / 10
        for half in (slice(50), slice(50, 100)):
            replay.extend({"rewards": rewards[half]}, ended[half], np.zeros((50, 8), bool))
            horizon.adapt(replay)
        found.append(round(horizon.gamma, 3))
    return found


def test_it_grows_to_its_limit_while_an_agent_earns_only_at_the_start():
    assert gammas(lambda episode: min(episode, 1) * (AGES < 8)) == [0.9, 0.9, 0.969, 0.99]


@pytest.mark.parametrize("rows", [400, 250], ids=["whole replay", "replay that begins within an episode"])
def test_a_start_that_was_as_good_for_the_untrained_agent_is_no_cause(rows):
    assert gammas(lambda episode: 1.0 * (AGES < 8), rows=rows) == [0.9] * 4


@pytest.mark.parametrize(
    "reward_of",
    [lambda episode: 0.0, lambda episode: 1.0 * (AGES > 8), lambda episode: 1.0 * (8 + 15 * episode > AGES)],
    ids=["even", "late", "improving"],
)
def test_it_stays_otherwise(reward_of):
    assert gammas(reward_of) == [0.9] * 4


def test_an_easy_start_is_no_cause_once_the_rest_of_the_episode_has_gained_more():
    assert gammas(lambda episode: min(episode, 1) + 0.3 * (AGES < 8), episodes=3) == [0.9] * 3
