import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import A2C, SAC

import prefrl
from prefrl import UsageError
from prefrl.feedback.sources import open_comparisons
from tests import toys


def labels_of(result):
    return [(c.query.first, c.query.second, c.p_first) for c in open_comparisons(result.run_dir)]


class Linear(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(3, 1)

    def forward(self, obs, action, next_obs):
        return self.layer(next_obs)


@pytest.mark.slow
@pytest.mark.parametrize("contrary", [False, True])
@pytest.mark.parametrize(("labels", "device"), [(150, "cpu"), (400, "auto")])
def test_the_agent_learns_what_the_teacher_prefers(contrary, labels, device):
    """Chance scores 5 of 20, with a deviation of 0.3 over 40 episodes.

    150 labels are too few for about one seed in ten, and a GPU draws other numbers from the same seed.
    """

    def dislike(first, second):
        return (1 - np.sign(first.true_rewards.sum() - second.true_rewards.sum())) / 2

    config = {"fragment_length": 4, "agent.gamma": 0.5, "eval.episodes": 40, "progress": False}
    teacher = dislike if contrary else None
    result = prefrl.train(toys.Match, teacher=teacher, steps=6144, labels=labels, config=config | {"device": device})
    assert result.summary["true_return"] < 1 if contrary else result.summary["true_return"] > 18
    assert result.summary["reward_accuracy"] > 0.8


@pytest.mark.slow
def test_a_seed_fixes_labels_and_weights_whatever_else_draws_numbers(train):
    first = train("pendulum", seed=3)
    again = train("pendulum", seed=3, on_round=lambda _: (torch.rand(1), np.random.rand()))
    assert labels_of(first) == labels_of(again) != labels_of(train("pendulum", seed=4))
    assert toys.same_weights(first.agent.policy, again.agent.policy)
    assert toys.same_weights(first.reward, again.reward)


@pytest.mark.slow
def test_another_reward_model_leaves_the_first_play_and_queries_alone(train):
    first, second = (train("pendulum", {"reward.members": n}, labels=20) for n in (1, 2))
    assert labels_of(first)[:4] == labels_of(second)[:4]


@pytest.mark.slow
def test_scrambling_the_true_reward_after_labelling_changes_no_weight(train):
    source = train(toys.Match).run_dir
    first, second = (
        train(toys.Match, {"labels_from": source, "env.kwargs": {"sign": sign}}, labels=0) for sign in (1.0, -30.0)
    )
    assert first.summary["true_return"] != second.summary["true_return"]
    assert first.summary["imported_labels"] == 12
    assert toys.same_weights(first.agent.policy, second.agent.policy)
    assert toys.same_weights(first.reward, second.reward)


def test_labels_for_other_spaces_or_preprocessing_are_refused(train):
    source = train("pendulum").run_dir
    with pytest.raises(UsageError, match=r"its action space is Box.*here it is Discrete\(4\)"):
        train(toys.Match, {"labels_from": source})
    with pytest.raises(UsageError, match=r"its wrappers is \[\], here it is.*ClipReward"):
        wrapper = {"_target_": "gymnasium.wrappers.ClipReward", "max_reward": 0.0}
        train("pendulum", {"labels_from": source, "env.wrappers": [wrapper]})


def test_zero_labels_work_only_for_the_baseline(train):
    with pytest.raises(UsageError, match="nothing to learn from"):
        train(toys.Match, labels=0)
    result = train(toys.Match, reward="true")
    assert (result.summary["labels"], result.metrics[-1]["reward_correlation"]) == (0, pytest.approx(1))


def test_saved_models_give_identical_rewards_and_actions(train):
    agent, reward, _ = train("pendulum", {"reward.members": 2}, run_dir="run")
    obs, action = np.random.default_rng(0).normal(size=(2, 20, 3)), np.ones((20, 1))
    step = obs[0], action, obs[1]
    assert np.array_equal(prefrl.load_reward("run", device="auto")(*step), reward(*step))
    loaded = prefrl.load_agent("run", device="auto")
    assert isinstance(loaded, SAC)
    assert np.array_equal(loaded.predict(obs[0], deterministic=True)[0], agent.predict(obs[0], deterministic=True)[0])
    assert loaded.gamma == agent.gamma


def test_a_users_own_agent_network_and_teacher_are_trained_in_place(train):
    agent, network = A2C("MlpPolicy", gym.make("Pendulum-v1"), n_steps=16), Linear()
    before = network.layer.weight.clone()
    result = train("Pendulum-v1", agent=agent, reward=network, teacher=lambda a, b: a.actions.sum() > b.actions.sum())
    assert result.agent is agent and agent.num_timesteps == result.summary["steps"]
    assert not torch.equal(network.layer.weight.cpu(), before)
    assert all(p == (a.actions.sum() > b.actions.sum()) for a, b, p in labels_of(result))
    agent.learn(16)
    with pytest.raises(UsageError, match="network=module"):
        prefrl.load_reward(result.run_dir)
    assert toys.same_weights(prefrl.load_reward(result.run_dir, network=Linear()), result.reward)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["agent.safetensors", "reward.safetensors"])
def test_a_cut_off_model_is_refused(name, train):
    path = train(toys.Match).run_dir / name
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(UsageError, match="cut off"):
        (prefrl.load_agent if name.startswith("agent") else prefrl.load_reward)(path.parent)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"env": "cartpol"}, "Did you mean 'cartpole'"),
        ({"config": {"stepz": 1}}, "Did you mean 'steps'"),
        ({"config": {"agent.gama": 1}}, "Did you mean 'gamma'"),
        ({"teacher": lambda a, b: "left"}, "returned 'left'"),
        ({"teacher": lambda a, b: -1}, "teacher returned -1"),
        ({"reward": 3}, "takes a name or a Module"),
        ({"env": toys.Match()}, "function that makes one"),
    ],
)
def test_mistakes_are_named(arguments, message, train):
    with pytest.raises(UsageError, match=message):
        train(**{"env": toys.Match, **arguments})
