import gymnasium as gym

import prefrl.envs.gym  # noqa: F401


def test_only_the_symbol_of_two_steps_ago_pays():
    env = gym.make("prefrl/Recall-v0")
    for lag, expected in ((2, {198}), (1, range(75, 125)), (0, range(75, 125))):
        shown, total = [0, 0, env.reset(seed=0)[0].argmax()], 0
        for step in range(200):
            observation, reward, terminated, truncated, _ = env.step(shown[-1 - lag])
            shown.append(observation.argmax())
            total += reward
            assert (terminated, truncated) == (False, step == 199)
        assert total in expected
