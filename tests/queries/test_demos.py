import json

import gymnasium as gym
import numpy as np
import pytest

from prefrl import UsageError
from prefrl.episodes import open_episodes
from prefrl.feedback.sources import open_comparisons
from prefrl.formats.signature import Signature
from tests import toys


def save(changes=None, episodes=5):
    """Perfect play of Match."""
    arrays = {}
    for number, symbols in enumerate(np.random.default_rng(0).integers(4, size=(episodes, 21))):
        arrays |= {f"{number}/obs": symbols, f"{number}/action": symbols[:-1], f"{number}/true_reward": np.ones(20)}
    np.savez("demos.npz", **{k: v for k, v in (arrays | (changes or {})).items() if v is not None})
    return "demos.npz"


def perfect(fragment):
    return np.array_equal(fragment.observations[:-1], fragment.actions)


def sides(result):
    return [(perfect(c.query.first), perfect(c.query.second)) for c in open_comparisons(result.run_dir)]


def test_a_fixed_file_can_be_the_only_source_of_queries(train):
    assert sides(train(toys.Match, {"queries_from": save()})) == [(True, True)] * 12


@pytest.mark.slow
def test_demonstrations_are_a_share_of_the_candidates(train):
    config = {"demos": save(), "demo.clone_updates": 0, "reward.updates_per_label": 0.01, "queries": "uniform"}
    assert np.mean(sides(train(toys.Match, config, labels=200))) == pytest.approx(0.25, abs=0.07)


def test_preferring_them_spends_no_label(train):
    config = {"demos": save({"0/true_reward": None}), "demo": {"clone_updates": 0, "preferred": 30, "share": 0}}
    result = train(toys.Match, config, labels=0)
    assert sides(result) == [(True, False)] * 30
    assert {c.p_first for c in open_comparisons(result.run_dir)} == {1}
    assert (result.summary["labels"], result.metrics[-1]["dataset_pairs"], result.reward.version) == (0, 30, 1)


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["ppo", "dqn"])
def test_a_cloned_policy_starts_as_good_as_its_demonstrations(agent, train):
    config = {"demos": save(), "demo.clone_updates": 60, "agent.learning_rate": 1e-9}
    assert train(toys.Match, config, agent=agent).summary["true_return_greedy"] == 20


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["ppo", "sac"])
def test_continuous_actions_are_cloned_in_the_environments_units(agent, train):
    obs = np.random.default_rng(0).uniform(-1, 1, (201, 3))
    np.savez("demos.npz", **{"0/obs": obs, "0/action": 1.5 * obs[:-1, :1]})
    config = {"demos": "demos.npz", "demo.share": 0, "demo.clone_updates": 200, "agent.learning_rate": 1e-9}
    actions, _ = train("pendulum", config, agent=agent).agent.predict(obs, deterministic=True)
    assert np.abs(actions - 1.5 * obs[:, :1]).mean() < 0.1


@pytest.mark.slow
def test_eval_records_episodes_that_serve_as_demonstrations(cli):
    cli("train env=pendulum steps=64 labels=2 run_dir=run", tiny=True)
    returns = json.loads(cli("eval run --episodes 3 --record demos.npz --json")[1])["true_returns"]
    with np.load("demos.npz") as file:
        assert [file[f"{n}/true_reward"].sum() for n in range(3)] == returns
        assert (len(set(returns)), file["2/obs"].shape) == (3, (201, 3))
    assert cli("train env=pendulum steps=64 labels=2 demos=demos.npz demo.clone_updates=1", tiny=True)[0] == 0
    assert "made for another environment" in cli("train env=cartpole demos=demos.npz")[2]


def test_images_may_come_channels_last():
    frames = np.random.default_rng(0).integers(256, size=(3, 8, 9, 3), dtype=np.uint8)
    np.savez("demos.npz", **{"0/obs": frames, "0/action": [0, 1]})
    signature = Signature(gym.spaces.Box(0, 255, (3, 8, 9), np.uint8), gym.spaces.Discrete(2))
    assert np.array_equal(open_episodes("demos.npz", signature).cut(0, 0, 2).observations, frames.transpose(0, 3, 1, 2))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"3/obs": np.zeros(20, int)}, "episode 3: 20 actions need 21 rows of 'obs', not 20"),
        ({"1/action": np.full(20, 4)}, "episode 1: 'action' has values outside"),
        ({"1/action": None}, "episode 1: .*no 'action'"),
        ({"2/true_reward": np.full(20, np.nan)}, "episode 2: 'true_reward' must be"),
        ({"2/true_reward": None}, r"needs '2/true_reward'.*demo\.share=0"),
        ({"obs": np.zeros(3)}, "Name them by episode"),
        ({"header": json.dumps({"format": "prefrl-episodes", "version": 9})}, "version 9"),
    ],
)
def test_a_bad_file_is_refused_by_episode(changes, message, train):
    with pytest.raises(UsageError, match=message):
        train(toys.Match, {"demos": save(changes)})
