"""Spaces and simulators as users bring them. Each piece of advice in a refusal is followed."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import prefrl
from prefrl import UsageError
from prefrl.envs.camera import draw
from prefrl.envs.observations import Reading
from prefrl.episodes import open_episodes
from prefrl.feedback.sources import open_comparisons
from tests import toys

VECTOR, CHOICE = spaces.Box(-1, 1, (2,), np.float32), spaces.Discrete(3)
NESTED = spaces.Dict(arm=spaces.Tuple([VECTOR, spaces.Dict(grip=spaces.Discrete(2, start=5))]), order=spaces.Text(9))
LARGEST = np.finfo(np.float32).max


def test_nested_parts_are_named_by_their_path():
    reading = Reading(NESTED)
    assert (list(reading.space), list(reading.left_out)) == (["arm/0", "arm/1/grip"], ["order"])
    assert reading({"arm": (np.ones(2), {"grip": 6}), "order": "go"})["arm/1/grip"] == 1


@pytest.mark.parametrize(
    ("space", "shape"),
    [
        (spaces.Box(0, 255, (2, 16, 20, 3), np.uint8), (6, 16, 20)),
        (spaces.Box(0, 255, (2, 3, 16, 20), np.uint8), (6, 16, 20)),
        (spaces.Box(0, 1, (16, 20, 3)), (3, 16, 20)),
        (spaces.Box(0, 255, (4, 16, 20)), (4, 16, 20)),
        (spaces.Box(0, 1, (32, 40), np.float64), (32, 40)),
        (spaces.Box(0, 1, (16, 20)), None),
        (spaces.Box(0, 1, (5, 5, 3)), None),
        (spaces.Box(-1, 1, (16, 20, 3)), None),
    ],
)
def test_pictures_become_bytes_and_other_arrays_stay(space, shape):
    reading = Reading(space)
    assert reading.space == (spaces.Box(0, 255, shape, np.uint8) if shape else space)
    assert np.array_equal(reading(space.high), reading.space.high)
    space.seed(0)
    batch = np.stack([space.sample() for _ in range(2)])
    assert np.array_equal(reading(batch, (2,))[1], reading(batch[1]))
    assert Reading(space, find_images=False).space == space


def test_each_frame_of_a_colour_stack_keeps_its_channels_together():
    stack = np.broadcast_to(np.arange(6, dtype=np.uint8).reshape(2, 1, 1, 3), (2, 16, 16, 3))
    assert Reading(spaces.Box(0, 255, stack.shape, np.uint8))(stack)[:, 0, 0].tolist() == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize(("value", "byte"), [(0.8, 204), (204.0, 204)])
def test_frames_of_floats_are_pictures(value, byte):
    assert draw(lambda: np.full((2, 2, 3), value)).max() == byte


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["ppo", "dqn"])
def test_nested_observations_train_and_the_reward_reads_them_as_they_come(agent, train, caplog):
    result = train(lambda: toys.Noise(NESTED, CHOICE), {"agent.batch_size": 16}, agent=agent)
    assert "part 'order' is left out" in caplog.text
    env = prefrl.LearnedReward(toys.Noise(NESTED, CHOICE), result.run_dir)
    env.reset(seed=0)
    assert np.isfinite(env.step(0)[1])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_a_minari_dataset_may_be_nested_too(monkeypatch, tmp_path):
    minari = pytest.importorskip("minari")
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    seen = {"arm": (np.zeros((3, 2), np.float32), {"grip": np.array([5, 6, 6])}), "order": ["go"] * 3}
    ends = {"terminations": [False, True], "truncations": [False, False]}
    episode = EpisodeBuffer(observations=seen, actions=np.array([0, 1]), rewards=[0.0, 1.0], **ends)
    minari.create_dataset_from_buffers("own/nested-v0", [episode], observation_space=NESTED, action_space=CHOICE)
    steps = open_episodes("own/nested-v0").cut(0, 0, 2)
    assert steps.observations["arm/1/grip"].tolist() == [0, 1, 1] and steps.terminated


class Lengths(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.observation_space = spaces.Discrete(10)

    def observation(self, text):
        return len(text)


class Named(gym.ActionWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.action_space = CHOICE

    def action(self, action):
        return {"move": action}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("observations", "actions", "given", "advice", "remedy"),
    [
        (spaces.Text(9), CHOICE, {}, "ObservationWrapper in env.wrappers", {"env.wrappers": [Lengths]}),
        (VECTOR, spaces.Dict(move=CHOICE), {}, "ActionWrapper in env.wrappers", {"env.wrappers": [Named]}),
        (VECTOR, spaces.Box(-np.inf, np.inf, (2,)), {}, "env.action_limit=1", {"env.action_limit": 1}),
        (VECTOR, spaces.Box(3, LARGEST, (2,)), {}, "env.action_limit=1", {"env.action_limit": 1}),
        (VECTOR, CHOICE, {"fragment_length": 9}, "on_end=reset", {"env.horizon": 9, "env.on_end": "reset"}),
        (VECTOR, CHOICE, {"reward": "cnn"}, "Use reward=mlp", {"reward": "mlp"}),
        (
            spaces.Tuple([VECTOR, CHOICE]),
            CHOICE,
            {"agent": "ppo", "agent.memory": 2},
            "FlattenObservation",
            {"env.wrappers": ["gymnasium.wrappers.FlattenObservation"]},
        ),
    ],
)
def test_the_advice_of_a_refusal_works(observations, actions, given, advice, remedy, train):
    with pytest.raises(UsageError, match=advice):
        train(lambda: toys.Noise(observations, actions), given)
    assert train(lambda: toys.Noise(observations, actions), given | remedy).summary["labels"] == 12


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["ppo", "sac"])
def test_whole_actions_are_rounded(agent, train):
    result = train(lambda: toys.Noise(VECTOR, spaces.Box(0, 1, (4,), np.int8)), {"agent.batch_size": 16}, agent=agent)
    assert 0.35 < np.mean([c.query.first.actions for c in open_comparisons(result.run_dir)]) < 0.65


class Masked(toys.Match):
    """Crashes at an action that it has ruled out."""

    def action_masks(self):
        return np.arange(4) != self.symbol

    def step(self, action):
        assert action != self.symbol
        return super().step(action)


class MaskedByInfo(gym.Wrapper):
    def reset(self, **options):
        return super().reset(**options)[0], {"action_mask": self.env.action_masks()}

    def step(self, action):
        return *super().step(action)[:4], {"action_mask": self.env.action_masks()}

    def has_wrapper_attr(self, name):
        return False


@pytest.mark.slow
@pytest.mark.parametrize("make", [Masked, lambda: MaskedByInfo(Masked())])
def test_an_agent_that_takes_masks_gets_them_wherever_it_plays(make, train):
    config = {"agent": "ppo", "agent._target_": "sb3_contrib.MaskablePPO", "method.explore": 0.2}
    assert train(make, config).summary["true_return"] == 0


@pytest.mark.slow
@pytest.mark.parametrize("batch", [False, True])
def test_the_default_agent_obeys_masks_in_the_infos(batch, train):
    def make():
        return MaskedByInfo(Masked())

    assert train((lambda: gym.vector.SyncVectorEnv([make] * 2)) if batch else make).summary["true_return"] == 0


@pytest.mark.slow
def test_an_agent_that_ignores_masks_is_told_of_one_that_does_not(train, caplog):
    train(type("Lenient", (toys.Match,), {"action_masks": Masked.action_masks}), agent="dqn")
    assert "agent=qlambda and agent=ppo obey them" in caplog.text


def test_a_game_for_two_players_is_refused():
    with pytest.raises(UsageError, match="cannot play warlords"):
        toys.task({"env.game": "warlords"}, env="atari")
