import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import prefrl
from prefrl import TrainingError, UsageError
from prefrl.feedback.sources import open_comparisons
from tests import toys

IMAGE = spaces.Box(0, 255, (20, 33, 3), np.uint8)
VECTOR = spaces.Box(-1, 1, (2,), np.float32)
SEALS = [name for name in gym.registry if name.startswith("seals/")]


def play(steps, **settings):
    env = toys.task({"env": settings}).make(1, "train")
    env.reset(seed=0)
    results = [env.step(np.zeros(1, int)) for _ in range(steps)]
    shown = [info["final_obs"][0] if "final_obs" in info else obs[0] for obs, *_, info in results]
    return [x.item() for x in shown], *([x[column].item() for x in results] for column in (1, 2, 3))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("observations", "actions", "reward"),
    [
        (IMAGE, spaces.Discrete(3), "cnn"),
        (spaces.Box(0, 255, (9, 14), np.uint8), spaces.MultiBinary(3), "cnn"),
        (spaces.Dict(image=IMAGE, vector=VECTOR, mode=spaces.Discrete(3)), VECTOR, "cnn"),
        (spaces.Dict(image=IMAGE, vector=VECTOR, mode=spaces.Discrete(3)), VECTOR, "transformer"),
        (spaces.Discrete(5, start=-2), spaces.Discrete(3, start=4), "mlp"),
        (spaces.Discrete(5), spaces.MultiDiscrete([2, 3]), "transformer"),
        (spaces.MultiDiscrete([3, 4]), spaces.MultiDiscrete([2, 3]), "mlp"),
        (spaces.Box(0, 1, (), np.float64), spaces.Box(-2, 2, (), np.float32), "mlp"),
        (spaces.MultiBinary(4), spaces.Box(-2, 2, (2, 2), np.float64), "mlp"),
    ],
)
def test_every_kind_of_space_trains_and_loads_back(observations, actions, reward, train):
    result = train(lambda: toys.Noise(observations, actions), reward=reward, steps=96, labels=6)
    assert result.metrics[-1]["reward_correlation"] is not None
    assert toys.same_weights(prefrl.load_agent(result.run_dir).policy, result.agent.policy)
    assert toys.same_weights(prefrl.load_reward(result.run_dir), result.reward)


@pytest.mark.slow
@pytest.mark.parametrize("name", SEALS)
def test_every_seals_task_completes_a_short_run(name, train):
    config = {"eval.max_steps": 20, "fragment_length": 1}
    summary = train(name, config, steps=64, labels=4).summary
    assert summary["labels"] == 4
    assert np.isfinite(summary["true_return"])


@pytest.mark.parametrize(
    ("num_envs", "share", "purpose", "lengths"),
    [
        (4, 0.75, "train", [8, 3, 3, 3]),
        (3, 0.5, "train", [8, 8, 3]),
        (2, 1, "train", [8, 3]),
        (2, 1, "evaluate", [8, 8]),
    ],
)
def test_short_episodes_end_at_a_time_limit_in_training_alone(num_envs, share, purpose, lengths):
    own = {"factory": lambda: toys.Counter(8), "short_steps": 3, "short_share": share}
    env = toys.task({"env": own}).make(num_envs, purpose)
    env.reset(seed=0)
    terminated, truncated = np.array([env.step(np.zeros(num_envs, int))[2:4] for _ in range(8)]).swapaxes(0, 1)
    assert not terminated.any()
    assert (1 + truncated.argmax(axis=0)).tolist() == lengths


def test_short_episodes_are_not_scored(train):
    result = train(lambda: toys.Counter(8), {"env.short_steps": 3})
    assert {x["true_return"] for x in [*result.metrics, result.summary]} == {8}


def test_a_horizon_is_a_time_limit_that_spends_no_steps_on_an_ending():
    shown, _, terminated, truncated = play(4, factory=lambda: toys.Counter(2, terminates=True), horizon=4)
    assert (shown, terminated, any(truncated)) == ([1, 2, 1, 2], [0, 1, 0, 1], False)
    assert play(4, factory=lambda: toys.Counter(9), horizon=3)[3] == [0, 0, 1, 0]


def test_resetting_hides_the_end():
    shown, rewards, terminated, truncated = play(
        4, factory=lambda: toys.Counter(2, terminates=True), horizon=4, on_end="reset"
    )
    assert (shown, rewards, any(terminated), truncated) == ([1, 2, 0, 1], [1, 1, 0, 1], False, [0, 0, 0, 1])


def test_a_task_without_reward_needs_a_teacher_of_ones_own(train):
    with pytest.raises(UsageError, match="simulated teacher needs the true reward"):
        train(toys.Match, {"env.has_reward": False})
    result = train(lambda: toys.Counter(8, None), {"env.has_reward": False}, teacher=lambda a, b: 1)
    assert result.summary["true_return"] is None
    assert {(x["true_return"], x["reward_correlation"]) for x in result.metrics} == {(None, None)}


def test_a_fragment_longer_than_an_episode_is_refused(train):
    with pytest.raises(UsageError, match=r"fragment_length=21.*at most 20 steps"):
        train(toys.Match, {"fragment_length": 21})


def test_nan_from_the_environment_stops_the_run(train):
    with pytest.raises(TrainingError, match="NaN or infinity in its reward"):
        train(lambda: toys.Counter(reward=np.nan))


def test_kwargs_and_wrappers_reach_the_environment(train):
    wrapper = {"_target_": "gymnasium.wrappers.ClipReward", "max_reward": 2.0}
    result = train(toys.Counter, {"env.kwargs": {"horizon": 4, "reward": 5.0}, "env.wrappers": [wrapper]})
    assert result.summary["true_return"] == 8
    assert len(next(iter(open_comparisons(result.run_dir))).query.first) == 4


def test_an_id_may_name_the_module_that_registers_it(train, tmp_path, monkeypatch):
    (tmp_path / "own_envs.py").write_text("import gymnasium\ngymnasium.register('Own-v0', 'tests.toys:Counter')")
    monkeypatch.syspath_prepend(tmp_path)
    assert train("own_envs:Own-v0").summary["true_return"] == 3


class Odd(toys.Counter):
    """Departs from Gymnasium's interface in one way."""

    def __init__(self, fault):
        super().__init__(horizon=8)
        self.fault = fault

    def reset(self, **options):
        return super().reset(**options)[0] if self.fault == "bare reset" else super().reset(**options)

    def step(self, action):
        obs, reward, terminated, truncated, info = super().step(action)
        return {
            "array reward": (obs, np.array([reward]), np.array([terminated]), truncated, info),
            "two rewards": (obs, np.ones(2), terminated, truncated, info),
            "no reward": (obs, None, terminated, truncated, info),
            "four results": (obs, reward, truncated, info),
            "wide observation": (np.zeros(3), reward, terminated, truncated, info),
        }[self.fault]


def test_a_reward_and_flags_of_one_element_are_taken_as_numbers(train):
    assert train(lambda: Odd("array reward")).summary["true_return"] == 8


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("two rewards", "reward must be one number"),
        ("no reward", "reward must be one number"),
        ("four results", "must return five results.*not 4"),
        ("bare reset", "an observation and an info"),
        ("wide observation", r"has the shape \(3,\)"),
    ],
)
def test_a_departure_from_the_interface_is_named_before_the_run_starts(fault, message, wrapped, train, tmp_path):
    with pytest.raises(UsageError, match=message):
        train(lambda: gym.wrappers.TimeLimit(Odd(fault), 8) if wrapped else Odd(fault), {"env.horizon": 8})
    assert not list(tmp_path.iterdir())


GRID = spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[1, 0], [0, -1]])
SCALAR = spaces.Box(-1, 1, (), np.float32)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("observations", "actions", "agent"),
    [
        (GRID, GRID, "ppo"),
        (spaces.MultiBinary([2, 3]), spaces.MultiBinary([2, 2]), "ppo"),
        (spaces.Dict(height=SCALAR, speed=VECTOR, grid=GRID), VECTOR, "sac"),
        (spaces.Dict(height=SCALAR, mode=spaces.Discrete(3)), spaces.Discrete(2), "dqn"),
        (SCALAR, SCALAR, "sac"),
        (VECTOR, spaces.Box(-1, 1, (2, 2), np.float32), "sac"),
    ],
)
def test_arrays_of_discrete_values_and_scalars_train_with_every_agent(observations, actions, agent, train):
    config = {"agent.n_steps": 16} if agent == "ppo" else {"agent.learning_starts": 0, "agent.gradient_steps": 1}
    result = train(lambda: toys.Noise(observations, actions), {**config, "agent.batch_size": 16}, agent=agent)
    assert result.metrics[-1]["learned_reward"] is not None
    env = prefrl.LearnedReward(toys.Noise(observations, actions), result.run_dir)
    env.reset(seed=0)
    assert np.isfinite(env.step(actions.sample())[1])
