import tracemalloc

import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import NStepReplayBuffer

from prefrl.agents.sb3.buffers import ReplayView
from prefrl.compute.forked import Forked, at_once
from prefrl.core import Trajectory
from prefrl.play.objective import Objective
from prefrl.play.replay import Replay
from prefrl.play.roles import Rollout
from tests import toys

CPU, NUMBERS, CHOICES = torch.device("cpu"), spaces.Box(0, 999, (1,)), spaces.Discrete(2)


def counting(first, steps, start=0, **flags):
    """Steps whose observations count from `first`, and whose true reward is the observation."""
    states = np.arange(first, first + steps + 1, dtype=np.float32)[:, None]
    return Trajectory({"obs": states}, np.zeros(steps, int), {"true_reward": states[:-1, 0]}, start=start, **flags)


def rollout(*pieces, envs=1):
    rewards = np.concatenate([x.privileged["true_reward"] for x in pieces]).astype(np.float32)
    return Rollout(list(pieces), {"actions": np.zeros((envs, len(rewards) // envs, 1), int)}, rewards)


def by_observation(buffer):
    batch = buffer.sample(3000)
    rows = torch.cat([batch.observations, batch.next_observations, batch.rewards, batch.dones, batch.discounts], 1)
    return rows.unique(dim=0)


@pytest.mark.parametrize("rows", [100, 9])
def test_returns_over_several_steps_are_those_of_the_stock_buffer(rows):
    pieces = [counting(0, 4, terminated=True), counting(10, 5), counting(20, 2), counting(22, 3, start=2)]
    replay, stock = (
        Replay(rows, 1, NUMBERS, CPU),
        NStepReplayBuffer(rows, NUMBERS, CHOICES, "cpu", n_steps=3, gamma=0.5),
    )
    for piece, ends in zip(pieces, [True, True, False, False], strict=True):
        replay.add(rollout(piece))
        for step, (before, after) in enumerate(zip(piece.observations, piece.observations[1:], strict=False)):
            done = ends and step == len(piece) - 1
            info = {"TimeLimit.truncated": done and not piece.terminated}
            stock.add(before, after, np.zeros(1), before, np.array([done]), [info])
    torch.testing.assert_close(by_observation(ReplayView(replay, NUMBERS, CHOICES, 3, 0.5)), by_observation(stock))


def test_a_void_step_is_known_by_its_flag_and_never_drawn():
    stays = Trajectory(
        {"obs": np.full((2, 1), 7, np.float32)}, np.zeros(1, int), {"true_reward": np.ones(1)}, terminated=True
    )
    replay = Replay(10, 1, NUMBERS, CPU)
    replay.add(rollout(counting(0, 2), counting(50, 1, void=True), stays))
    replay.relabel(Objective({"learned": 2.0}, toys.true_reward()), lambda actions: actions[:, 0])
    view = ReplayView(replay, NUMBERS, CHOICES, 2, 1.0)
    assert view.rewards[:, 0].tolist() == [0, 2, 0, 2]
    assert by_observation(view)[:, :4].tolist() == [[0, 2, 2, 0], [1, 2, 2, 0], [7, 7, 2, 1]]


@pytest.mark.parametrize("beside", [at_once, Forked, lambda compute: lambda: None], ids=["here", "forked", "failed"])
@pytest.mark.parametrize("saved", [False, True])
def test_late_rewards_reach_only_the_steps_that_were_scored(monkeypatch, beside, saved):
    monkeypatch.setattr("prefrl.play.replay._MANY_STEPS", 4)
    replay, reward = Replay(6, 1, NUMBERS, CPU, relabel_after=0.1), toys.true_reward()
    replay.beside = beside

    def relabelled(weight):
        replay.relabel(Objective({"learned": weight}, reward, version=weight), lambda actions: actions[:, 0])
        return replay.read(replay.places(np.arange(len(replay))[::-1]), "rewards")["rewards"][:, 0].tolist()

    replay.add(rollout(counting(1, 4)))
    assert relabelled(2.0) == [2, 4, 6, 8]
    replay.add(rollout(counting(5, 1, start=4)))
    assert relabelled(10.0) == [2, 4, 6, 8, 5]
    replay.add(rollout(counting(6, 3, start=5)))
    if saved:
        state, replay = replay.state_dict(), Replay(6, 1, NUMBERS, CPU, relabel_after=0.1)
        replay.load_state_dict(state)
    assert relabelled(10.0) == [30, 40, 50, *([6, 7, 8] if beside in (at_once, Forked) else [60, 70, 80])]


def test_half_of_a_batch_can_come_from_the_latest_steps():
    replay = Replay(100, 1, NUMBERS, CPU)
    replay.add(rollout(counting(0, 65)))
    replay.add(rollout(counting(65, 65, start=65)))
    replay.recent_share, replay.recent_rows = 0.5, 10
    steps = ReplayView(replay, NUMBERS, CHOICES, 1, 1.0).sample(2000).observations
    assert steps.min() == 30 and (steps >= 120).float().mean() == pytest.approx(0.55, abs=0.03)


def test_frames_are_stored_and_saved_once_also_within_a_dict():
    space = spaces.Dict(screen=spaces.Box(0, 255, (4, 40, 40), np.uint8), time=spaces.Box(0, 999, (), np.uint16))
    frames = np.random.default_rng(0).integers(256, size=(305, 40, 40), dtype=np.uint8)
    stacks = np.stack([frames[step : step + 4] for step in range(301)])
    states = {"obs.screen": stacks, "obs.time": np.arange(301, dtype=np.uint16)}
    whole, replay = Trajectory(states, np.zeros(300, int), {"true_reward": np.zeros(300)}), Replay(200, 1, space, CPU)
    replay.add(rollout(whole.cut(0, 10)))
    tracemalloc.start()
    for start in range(10, 300, 10):
        replay.add(rollout(whole.cut(start, start + 10)))
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 1.15 * 200 * 40 * 40 and len(replay.state_dict()["frames"]) == 204 * 40 * 40
    (loaded := Replay(200, 1, space, CPU)).load_state_dict(replay.state_dict())
    batch = ReplayView(loaded, space, CHOICES, 2, 1.0).sample(500)
    assert batch.observations["time"].min() == 100
    for seen in (batch.observations, batch.next_observations):
        assert np.array_equal(seen["screen"], stacks[seen["time"][:, 0]])
