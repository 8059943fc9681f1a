import gymnasium as gym
import pytest

import prefrl.envs.gym  # noqa: F401


@pytest.mark.parametrize(
    ("policy", "expected"),
    [(lambda shown: shown[-5], {196}), (lambda shown: shown[-1], range(70, 126)), (lambda shown: 0, {98})],
)
def test_only_the_symbol_of_four_steps_ago_pays(policy, expected):
    env = gym.make("prefrl/Recall-v0")
    shown, total = [0] * 4 + [env.reset(seed=0)[0].argmax()], 0
    for step in range(200):
        observation, reward, terminated, truncated, _ = env.step(policy(shown))
        shown.append(observation.argmax())
        total += reward
        assert (terminated, truncated) == (False, step == 199)
    assert total in expected
