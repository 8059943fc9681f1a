"""Episodes that end by themselves, from the recorder to the rewards that leave."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import prefrl
from examples.room import Room
from prefrl.core import Comparison, Fragment, Query, Trajectory
from prefrl.episodes import open_episodes
from prefrl.errors import UsageError
from prefrl.feedback.dataset import Dataset
from prefrl.feedback.sources import open_comparisons
from prefrl.queries.candidates import RecentPlay
from tests import toys


def ending(played, length, seed=0, pay=1.0):
    steps = toys.trajectory(played, seed, rewards=[pay] * played)
    return replace(steps, terminated=True).padded(length - played) if played < length else steps


def lasting(pay, count=60):
    """Labels in which nothing counts but how long each side lasts."""
    rng, dataset = np.random.default_rng(0), Dataset(count, 1 << 30)
    for number, played in enumerate(rng.choice([1, 2, 3, 4, 5, 5, 5], (count, 2))):
        sides = [Fragment.copy_of(ending(x, 5, 2 * number + side, pay)) for side, x in enumerate(played)]
        dataset.extend([Comparison(Query(*sides), (1 + np.sign(pay * (played[0] - played[1]))) / 2)])
    return dataset


def test_a_fragment_keeps_its_ending_and_has_no_true_reward_after_it():
    fragment = Fragment.copy_of(ending(2, 5))
    assert (len(fragment), fragment.terminated, fragment.absorbed) == (5, True, 3)
    assert fragment.true_rewards.tolist() == [1, 1, 0, 0, 0]
    assert (fragment.observations[2:] == fragment.observations[2]).all()
    assert not Fragment.copy_of(ending(5, 5)).terminated


def test_a_cut_has_the_ending_only_if_it_reaches_it():
    cuts = [ending(3, 6).cut(*bounds) for bounds in ((0, 2), (1, 3), (2, 5), (4, 6))]
    assert [(x.terminated, x.absorbed) for x in cuts] == [(False, 0), (True, 0), (True, 2), (True, 2)]


def test_flags_that_turn_false_again_are_refused():
    with pytest.raises(UsageError, match="stays true"):
        Trajectory.from_arrays(toys.trajectory(3).to_arrays() | {"terminated": np.array([False, True, False])})


def test_a_rare_ending_is_asked_about_and_a_time_limit_is_never_padded():
    play, cut_off = RecentPlay((10, 10), 10_000), [replace(toys.trajectory(500, x), episode=x) for x in range(9)]
    play.add(
        [*cut_off, replace(toys.trajectory(3), episode=9, terminated=True), replace(toys.trajectory(3), episode=10)]
    )
    pairs = list(play.pairs(400, np.random.default_rng(0)))
    assert {len(side) for pair in pairs for side in pair} == {10}
    assert 0.2 < np.mean([first.terminated != second.terminated for first, second in pairs]) < 0.4
    assert {side.episode for pair in pairs for side in pair if side.absorbed} == {9}


@pytest.mark.parametrize("pay", [1, -1])
@pytest.mark.parametrize("own", [{}, {"basis": False}, {"scale": None}, {"option": "transformer"}], ids=str)
def test_rewards_are_measured_from_the_absorbing_state(pay, own):
    reward = toys.trainer(**own)
    reward.fit(lasting(pay))
    assert (pay * reward.score([toys.trajectory(200, 999)]).mean(axis=0) > 0).mean() > 0.9
    assert np.abs(reward.score([ending(2, 5)])[:, 2:]).max() < 1e-6


def test_a_price_on_ending_is_not_taken_for_a_wage_on_every_step():
    rng, reward, dataset = np.random.default_rng(0), toys.trainer(updates_per_label=0.02), Dataset(80, 1 << 30)
    for number, played in enumerate(rng.integers(1, 20, (80, 2))):
        sides = [toys.trajectory(min(x, 10), 2 * number + side) for side, x in enumerate(played)]
        first, second = (x.privileged["true_reward"].sum() - 30 * (len(x) < 10) for x in sides)
        sides = [replace(x, terminated=True).padded(10 - len(x)) if len(x) < 10 else x for x in sides]
        dataset.extend([Comparison(Query(*map(Fragment.copy_of, sides)), float(first > second))])
    reward.fit(dataset)
    wage = reward.score([toys.trajectory(2_000, 999)]).mean()
    price = -np.mean([reward.score([ending(1, 2, seed)])[:, 0] for seed in range(20)])
    assert abs(100 * wage) < price


def test_a_constant_on_every_output_changes_nothing():
    reward, fresh = toys.trainer(basis=False), ending(3, 5, 999)
    reward.fit(lasting(1))
    before, odds = reward.score([fresh]), reward.prefer([(fresh, ending(5, 5))])
    with torch.no_grad():
        for network in reward.ensemble.networks:
            network.head[-1].bias += 10
    weight, total, _ = reward.ensemble.moments.T.clone()
    reward.ensemble.moments += torch.stack([0 * weight, 10 * weight, 20 * total + 100 * weight], dim=1)
    reward.ensemble.absorbing += 10
    assert reward.score([fresh]) == pytest.approx(before, abs=1e-4)
    assert reward.prefer([(fresh, ending(5, 5))]) == pytest.approx(odds, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("pay", [1, -1])
@pytest.mark.parametrize("agent", ["ppo", "sac"])
def test_the_agent_stays_or_leaves_as_the_teacher_wishes(agent, pay):
    config = {"env.kwargs": {"pay": pay, "continuous": agent == "sac"}, "env.success": "left", "eval.episodes": 8}
    config |= {"agent.gradient_steps": 16} if agent == "sac" else {}
    result = prefrl.train(Room, agent=agent, steps=8_000, labels=80, config={**config, "progress": False})
    assert result.summary["success_rate"] == (pay < 0)
    env = prefrl.LearnedReward(Room(continuous=agent == "sac"), result.run_dir)
    env.reset(seed=0)
    assert pay * env.step(np.zeros(1) if agent == "sac" else 1)[1] > 0


@pytest.mark.slow
@pytest.mark.parametrize("pay", [1, -1])
def test_endings_survive_recording_exporting_and_relabelling_and_teach_an_offline_agent(pay, cli):
    task = f"env=gym env.factory=examples.room.Room +env.kwargs.pay={pay} env.success=left"
    for line in (
        f"train {task} reward=constant steps=1 agent=ppo agent.learning_rate=1e-9 eval.episodes=0 run_dir=random",
        "eval random --record play.npz --episodes 60 --no-deterministic",
        f"offline {task} episodes=play.npz labels=80 steps=600 agent.hidden=[32,32] eval.episodes=8 run_dir=run",
        "export run labels.npz",
        "relabel run play.npz again.npz",
    ):
        status, _, errors = cli(line)
        assert status == 0, errors
    assert f'"success_rate": {float(pay < 0)}' in cli("eval run --json")[1]
    assert list(open_comparisons("labels.npz")) == list(open_comparisons("run"))
    assert any(c.query.first.absorbed for c in open_comparisons("labels.npz"))
    again = open_episodes("again.npz")
    assert 0 < again.terminated.sum() < 60 and pay * again.reward_sum > 0


@pytest.mark.slow
def test_a_table_of_labels_is_padded_on_request_and_a_reward_without_endings_says_so(cli, caplog, tmp_path):
    rows = np.arange(30, dtype=np.float32)[:, None]
    flags = {"terminals": rows[:, 0] == 9, "timeouts": np.isin(rows[:, 0], [19, 29])}
    np.savez("play.npz", observations=rows, next_observations=rows + 1, actions=rows / 99, **flags)
    (tmp_path / "labels.csv").write_text("first,second,p_first\n8,10,1\n18,20,1\n0,20,0\n")
    line = "offline episodes=play.npz data=labels.csv fragment_length=4 labels=0 steps=8"
    assert "pad" in cli(f"{line} run_dir=refused")[2]
    assert cli(f"{line} overflow=pad run_dir=padded")[0] == 0 and "follows an ending" not in caplog.text
    assert [c.query.first.absorbed for c in open_comparisons("padded")] == [2, 0]
    assert cli(f"{line} overflow=skip run_dir=skipped")[0] == 0 and "follows an ending" in caplog.text


@pytest.mark.slow
def test_a_teacher_who_looks_sees_a_banner_from_the_ending_on(train):
    seen = []

    def prefer(first, second):
        seen.extend((first, second))
        return 1

    train(
        toys.Corridor,
        {"fragment_length": 8, "teacher.frames": 8, "schedule.initial": 1},
        teacher=prefer,
        labels=30,
        steps=2048,
    )
    assert any(x.absorbed for x in seen)
    for side in seen:
        ended = side.terminated & (np.arange(8) >= 7 - side.absorbed)
        assert [bool(frame[:7, 16:48].any() and not frame[20, 4:].any()) for frame in side.frames] == ended.tolist()
