import gymnasium as gym
import numpy as np
import pytest

from prefrl import Trajectory, UsageError
from prefrl.envs.drawing import Posing
from tests import toys


class PassesTheGoal(gym.Wrapper):
    def step(self, action):
        seen, *rest, _ = self.env.step(action)
        return seen, *rest, {"there": seen[0] == 1}


def counter(repeat, **settings):
    own = {"env.factory": "tests.toys.Counter", "env.kwargs": {"horizon": 5}, "env.action_repeat": repeat}
    return toys.task({**own, **settings}, env="gym")


def test_rewards_add_up_and_the_end_of_an_episode_cuts_a_repeat_short():
    env = counter(2).make_one()
    env.reset(seed=0)
    steps = [env.step(0) for _ in range(3)]
    assert [(seen[0], reward, over) for seen, reward, _, over, _ in steps] == [(2, 2, 0), (4, 2, 0), (5, 1, 1)]


def test_a_success_between_two_steps_of_the_agent_counts():
    env = counter(2, **{"env.wrappers": [f"{__name__}.PassesTheGoal"], "env.success": "there"}).make_one()
    env.reset(seed=0)
    assert [env.step(0)[4] for _ in range(2)] == [{"there": True}, {"there": False}]


def test_what_was_made_for_another_repeat_is_refused():
    with pytest.raises(UsageError, match="its action_repeat is 3, here it is 2"):
        counter(2).signature.require(counter(3).signature, "The reward")


def test_clips_play_in_real_time():
    with toys.task({"env.task": "walker-walk"}, env="dmc").make_one() as env:
        env.reset(seed=0)
        env.step(env.action_space.sample())
        assert env.metadata["render_fps"] == pytest.approx(1 / env.unwrapped.physics.time())


def test_a_posed_robot_travels_for_all_the_steps_of_a_repeat():
    task, made = toys.task({"env.id": "HalfCheetah-v5", "env.action_repeat": 3}, env="gym"), []
    seen = np.zeros((2, 17))
    seen[:, 8] = 1  # A metre a second.
    posing = Posing(lambda: made.append(task.make_one(render=True)) or made[-1])
    next(posing.frames(Trajectory({"obs": seen}, np.zeros((1, 6)))))
    assert made[-1].unwrapped.data.qpos[0] == pytest.approx(3 * made[-1].unwrapped.dt)
    posing.close()
