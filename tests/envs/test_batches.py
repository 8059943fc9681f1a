"""One toy task gives the same transitions however its environments are stepped."""

import importlib
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import threading
from contextlib import closing
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper
from joblib.externals.loky.backend import get_context
from stable_baselines3.common.vec_env import DummyVecEnv

import prefrl
from prefrl import TrainingError, UsageError
from prefrl.envs import pace
from prefrl.envs.probe import Findings
from prefrl.feedback.sources import open_comparisons
from prefrl.play.recorder import Recorder
from prefrl.queries.candidates import RecentPlay
from prefrl.rewards.ensemble import Ensemble
from prefrl.runs.evaluation import Evaluator
from tests import toys
from tests.placement import OTHER, SecondDevice


class Climb(gym.Env):
    """Shows its height and its clock. It terminates at the height 3, and is cut off after six steps."""

    observation_space, action_space = spaces.Box(0, 9, (2,), np.float32), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.zeros(2, np.float32)
        return self.state, {}

    def step(self, action):
        self.state = self.state + np.float32([action, 1])
        top = bool(self.state[0] == 3)
        return self.state, 1.0 + top, top, bool(self.state[1] == 6) and not top, {"top": top}


class OnTensors(gym.Env):
    """Resets in the same step, as the simulators on GPUs do. It may give the last observations as a batch."""

    def __init__(self, num_envs, keeps_last):
        self.inner, self.num_envs, self.keeps_last = vector(AutoresetMode.SAME_STEP)(num_envs), num_envs, keeps_last
        self.single_observation_space, self.single_action_space = Climb.observation_space, Climb.action_space

    def reset(self, *, seed=None, options=None):
        return torch.tensor(self.inner.reset(seed=seed)[0]), {}

    def step(self, actions):
        *results, info = self.inner.step(actions.numpy())
        own = {"top": torch.tensor(results[2])}
        if self.keeps_last and "final_obs" in info:
            own["final_observation"] = torch.tensor(
                np.stack([np.zeros(2) if x is None else x for x in info["final_obs"]])
            )
        return *map(torch.tensor, results), own


def vector(mode):
    return lambda num_envs: SyncVectorEnv([Climb] * num_envs, autoreset_mode=mode)


KINDS = {
    **{mode.name: vector(mode) for mode in AutoresetMode},
    "fillers": lambda num_envs: VectorWrapper(vector(AutoresetMode.NEXT_STEP)(num_envs)),
    "rewarded fillers": lambda num_envs: gym.wrappers.vector.TransformReward(
        SyncVectorEnv([lambda: gym.wrappers.TransformReward(Climb(), lambda x: x + 1)] * num_envs), lambda x: x - 1
    ),
    "listed infos": lambda num_envs: gym.wrappers.vector.DictInfoToList(vector(AutoresetMode.SAME_STEP)(num_envs)),
    "sb3": lambda num_envs: DummyVecEnv([Climb] * num_envs),
    "tensors": lambda num_envs: OnTensors(num_envs, keeps_last=True),
    "lossy": lambda num_envs: OnTensors(num_envs, keeps_last=False),
}


def episodes_of(factory):
    """Returns each distinct episode as the candidates hold it. An environment's action follows from what it sees."""
    recorder = Recorder(toys.task({"env.factory": factory, "env.num_envs": 3}).make(3, "train"), 0, True)
    seen, play = recorder.reset(), RecentPlay((1, 1), 999)
    for _ in range(40):
        seen = recorder.step(seen[:, 1] % np.array([1, 2, 9]) == 0)[0]
        play.add(recorder.take())
    whole = [prefrl.Trajectory.stitch(list(pieces)) for pieces in list(play._episodes.values())[:9]]
    return {(x.observations.tobytes(), *x.actions, *x.privileged["true_reward"], x.terminated): x for x in whole}


def is_real(steps):
    played = steps.played()
    return np.array_equal(np.diff(played.observations, axis=0), np.c_[played.actions, np.ones(len(played))])


class ByClock:
    """Stands in for a policy. It climbs in every step, in every second or only in the first, by its environment."""

    def play(self, recorder, seed, deterministic):
        seen = recorder.reset()
        while True:
            yield
            seen = recorder.step(seen[:, 1] % np.array([1, 2, 9])[: len(seen)] == 0)[0]


def result_of(factory):
    """Returns what the probe finds, the episodes, and the evaluation."""
    task = toys.task({"env.factory": factory, "env.num_envs": 3, "env.success": "top"})
    found, settings = task.probe(), toys.settings({"eval.episodes": 6, "eval.steps": None}).eval
    summary = Evaluator(ByClock(), task, 0, settings)()
    episodes = {(*x.actions, *x.privileged["true_reward"], x.terminated) for x in episodes_of(factory).values()}
    return found.terminates, found.longest, episodes, sorted(summary["true_returns"]), summary["success_rate"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_task_gives_the_same_result_as_a_batch_as_it_does_alone(kind):
    result = result_of(KINDS[kind])
    assert result == result_of(Climb) and result[3:] == ([4, 4, 6, 6, 6, 6], pytest.approx(2 / 3))
    episodes = episodes_of(KINDS[kind])
    if kind == "lossy":  # The last observation but one stands in for the last.
        assert all(is_real(x.cut(0, len(x) - 1)) and np.array_equal(*x.observations[-2:]) for x in episodes.values())
    else:
        assert episodes.keys() == episodes_of(Climb).keys()


def test_tensors_on_a_device_may_stand_anywhere_in_what_a_task_returns():
    class OnDevice(gym.Wrapper):
        def step(self, action):
            *results, info = self.env.step(action)
            info |= {"action_mask": [True, True]}
            return *(torch.tensor(x).to(OTHER) for x in results), {
                k: torch.tensor(x).to(OTHER) for k, x in info.items()
            }

    class FlagsOnDevice(DummyVecEnv):
        def step_wait(self):
            *results, infos = super().step_wait()
            return *results, [{key: torch.tensor(x).to(OTHER) for key, x in info.items()} for info in infos]

    with SecondDevice():
        assert result_of(lambda: OnDevice(Climb())) == result_of(lambda: FlagsOnDevice([Climb] * 3)) == result_of(Climb)


def test_short_episodes_of_a_batch_allow_the_fragments_that_they_do_alone():
    alone, batch = (
        toys.task(x).probe()
        for x in ({"env.id": "Blackjack-v1"}, {"env.factory": lambda: gym.make_vec("Blackjack-v1", 16)})
    )
    assert (batch.fragment_length, batch.longest) == (alone.fragment_length, alone.longest) == (16, 1_000)
    assert toys.task({"env.factory": lambda: gym.make_vec("CartPole-v1", 4)}).probe().longest == 500


class NeverReset(gym.Env):
    """Has the attributes of a batch, and plays on after its time is up."""

    single_observation_space, single_action_space = spaces.Box(0, 999, (1,)), spaces.Discrete(2)

    def __init__(self, size, flag=3, limit=5):
        self.num_envs, self.shape, self.flag, self.limit = size or 1, (size,) if size else (), flag, limit
        self.observation_space, self.action_space = spaces.Box(0, 999, (*self.shape, 1)), self.single_action_space

    def reset(self, *, seed=None, options=None):
        self.clock = np.zeros((*self.shape, 1), np.float32)
        return self.clock, {}

    def step(self, action):
        self.clock = self.clock + 1
        flags = [np.full(self.shape, place == self.flag) & (self.clock[..., 0] >= self.limit) for place in (2, 3)]
        return self.clock, np.ones(self.shape), *flags, {}


def test_a_simulator_that_never_resets_itself_is_reset_if_it_is_single_and_otherwise_refused():
    assert set(toys.task({"env.factory": lambda: NeverReset(0)}).probe().lengths) == {5}
    for flag in (2, 3):
        with pytest.raises(UsageError, match="does not reset its environments"):
            toys.task({"env.factory": lambda flag=flag: NeverReset(4, flag)}).probe()


def test_an_endless_batch_gets_the_limit_of_an_endless_task():
    env = toys.task({"env.factory": lambda: NeverReset(2, flag=None)}).make(2, "train")
    env.reset(seed=0)
    *_, (seen, _, terminated, truncated, info) = (env.step(np.zeros(2, int)) for _ in range(1_000))
    assert truncated.all() and not terminated.any() and not seen.any() and info["final_obs"][1] == 1_000


def test_the_masks_of_a_batch_are_those_of_its_environments():
    class Masked(Climb):
        def action_masks(self):
            return np.array([True, self.state[1] != 0])

    for factory in (Masked, lambda: SyncVectorEnv([Masked] * 2), lambda: DummyVecEnv([Masked] * 2)):
        env = (task := toys.task({"env.factory": factory})).make(2, "train")
        env.reset(seed=0)
        assert task.has_masks and env.action_masks().tolist() == [[True, False]] * 2


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["ppo", "dqn"])
@pytest.mark.parametrize("kind", ["fillers", "sb3"])
def test_only_real_transitions_reach_the_reward_model_and_the_scores_are_whole(kind, agent, train, monkeypatch):
    batch, read = Ensemble.batch, []
    monkeypatch.setattr(Ensemble, "batch", lambda self, pieces, *x: read.extend(pieces) or batch(self, pieces, *x))
    config = {"env.success": "top", "fragment_length": 3, "agent.batch_size": 16, "eval.deterministic": False}
    config |= {"agent.n_steps": 16} if agent == "ppo" else {"agent.learning_starts": 0, "agent.train_freq": 4}
    for steps in (256, 384):
        summary = train(KINDS[kind], config, agent=agent, steps=steps, run_dir="run").summary
    assert len(read) > 100 and all(map(is_real, read))
    assert all(4 <= x <= 7 for x in summary["true_returns"]) and summary["success_rate"] is not None
    assert any(c.query.first.terminated or c.query.second.terminated for c in open_comparisons("run"))


def test_a_batch_that_misnames_its_mode_is_told_how_to_name_it():
    def lossy(mode):
        env = OnTensors(2, keeps_last=False)
        env.metadata = {"autoreset_mode": mode}
        return env

    with pytest.raises(UsageError, match=r"AutoresetMode\.SAME_STEP"):
        toys.task({"env.factory": lambda: lossy(AutoresetMode.NEXT_STEP)}).probe()
    assert toys.task({"env.factory": lambda: lossy(AutoresetMode.SAME_STEP)}).probe().lengths


@pytest.mark.parametrize("key", ["horizon", "short_steps", "workers", "action_repeat"])
def test_settings_for_single_environments_are_refused_for_a_batch(key):
    with pytest.raises(UsageError, match=f"env.{key} is for a factory of one"):
        toys.task({"env.factory": KINDS["sb3"], f"env.{key}": 2})


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["ppo", "sac"])
def test_workers_change_no_weight_even_across_a_resume(agent, train):
    def run(workers, run_dir, steps):
        own = {"agent.n_steps": 16} if agent == "ppo" else {"agent.learning_starts": 0, "agent.gradient_steps": 1}
        config = {**own, "agent.batch_size": 16, "env.num_envs": 3, "env.horizon": 30, "env.workers": workers}
        return train("pendulum", {**config, "eval.max_steps": 9}, agent=agent, steps=steps, run_dir=run_dir)

    results = [[run(workers, f"run{workers}", steps) for steps in (192, 384)][-1] for workers in (0, 2)]
    assert toys.same_weights(*(x.agent.policy for x in results))
    assert results[0].summary["true_returns"] == results[1].summary["true_returns"]


@pytest.mark.slow
@pytest.mark.parametrize("replay", [True, False])
def test_a_teacher_sees_the_steps_that_workers_played(replay, train):
    seen = []
    config = {"env.workers": 2, "fragment_length": 4, "teacher.frames": 4, "teacher.replay": replay}
    train(toys.Corridor, {**config, "schedule.initial": 1}, teacher=lambda first, second: seen.append(first) or 1)
    whole = [x for x in seen if not x.terminated]
    assert whole and all(toys.places(x.frames) == (8 + 8 * x.observations["place"][1:, 0]).tolist() for x in whole)


class Fragile(Climb):
    def __init__(self, fault, home):
        self.fault, self.home = fault, home

    def step(self, action):
        if os.getpid() == self.home:
            return super().step(action)
        Path(f"{os.getpid()}.pid").touch()
        if self.fault == "raises":
            raise ValueError("the gearbox has jammed")
        os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "cause"), [("raises", "gearbox has jammed"), ("dies", "killed by SIGKILL")])
def test_a_workers_failure_is_reported_with_its_cause_and_leaves_no_worker(fault, cause):
    factory = partial(Fragile, fault, os.getpid())
    env = toys.task({"env.factory": factory, "env.workers": 2}).make(2, "train")
    env.reset(seed=0)
    with pytest.raises(TrainingError, match=cause):
        env.step(np.zeros(2, int))
    env.close()
    pids = [int(path.stem) for path in Path().glob("*.pid")]
    assert pids and not any(map(psutil.pid_exists, pids))


SCRIPT = """
import os, gymnasium as gym, prefrl
from tests.toys import Match

class Own(Match):
    def __init__(self):
        super().__init__()
        os.write(1, b"%d\\n" % os.getpid())

gym.register("Own-v0", Own)
prefrl.train("Own-v0", config={"env.workers": 2, "progress": False}, on_round=lambda _: print("playing", flush=True))
"""


@pytest.mark.slow
def test_a_script_needs_no_guard_and_its_workers_end_when_it_is_killed():
    Path("script.py").write_text(SCRIPT)
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])}
    with subprocess.Popen([sys.executable, "script.py"], stdout=subprocess.PIPE, text=True, env=environment) as script:
        pids = {int(line) for line in iter(script.stdout.readline, "playing\n")} - {script.pid}
        script.kill()
        script.stdout.read()  # It ends once every process that shares the pipe has gone.
    assert len(pids) == 2


class Lottery(Climb):
    """Ignores its seed, and draws from every global generator."""

    def __init__(self):
        self.stake = np.random.rand()

    def reset(self, *, seed=None, options=None):
        return super().reset()

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self.stake + np.random.rand() + random.random() + torch.rand(()).item(), *rest


def rewards_of(factory, workers, seed=0):
    with closing(toys.task({"env.factory": factory, "env.workers": workers}).make(3, "train")) as env:
        env.reset(seed=seed)
        return np.array([env.step(np.ones(3, int))[1] for _ in range(9)])


@pytest.mark.slow
def test_draws_from_the_global_generators_follow_from_the_seed_wherever_the_task_plays():
    state, here = random.getstate(), rewards_of(Lottery, 0)
    assert np.array_equal(here, rewards_of(Lottery, 2)) and len(np.unique(here)) == here.size
    assert not np.array_equal(here, rewards_of(Lottery, 0, seed=7)) and random.getstate() == state


TUNABLE = """
from tests.toys import Counter
BONUS, OPENED = 0.0, False

class Tunable(Counter):
    scale = 1.0

    def __init__(self):
        global OPENED
        super().__init__()
        OPENED = True

    def step(self, action):
        self.reward = BONUS * self.scale
        return super().step(action)
"""


@pytest.fixture
def tunable(monkeypatch):
    Path("tunable.py").write_text(TUNABLE)
    monkeypatch.syspath_prepend(Path.cwd())
    yield importlib.import_module("tunable")
    del sys.modules["tunable"]


@pytest.mark.slow
def test_workers_get_what_a_script_has_set_even_under_a_foreign_start_method(tunable, monkeypatch):
    monkeypatch.setattr(multiprocessing.context._default_context, "_actual_context", get_context("loky"))
    tunable.BONUS, tunable.Tunable.scale = 7.0, 3.0
    assert (rewards_of(tunable.Tunable, 2) == 21).all() and multiprocessing.get_start_method() == "loky"


@pytest.fixture
def as_command(monkeypatch):
    """Leaves the task's module as the only one of the user's, as under the command."""
    monkeypatch.setattr(pace, "is_command", lambda: True)
    monkeypatch.setattr(pace, "user_modules", lambda: {"tunable"} & sys.modules.keys())


def unasked(make, seconds=5e-3, has_callbacks=False):
    signature = toys.task({"env.factory": make}).signature
    return pace.workers_for(
        lambda: toys.standard(make()), signature, Findings(step_seconds=seconds), 8, 3, has_callbacks
    )


@pytest.mark.parametrize(("seconds", "busy", "workers"), [(1e-4, 1e-4, 0), (5e-3, 5e-3, 3), (5e-3, 1e-4, 8)])
def test_the_time_of_a_step_decides_on_the_workers(seconds, busy, workers, as_command, monkeypatch):
    monkeypatch.setattr(pace, "_trial", lambda *_, workers: ([0], seconds, busy))
    assert unasked(Climb, seconds) == workers and unasked(Climb, seconds, has_callbacks=True) == 0


def test_a_script_gets_no_workers_unasked_and_is_told_how_to(caplog):
    assert unasked(Climb) == 0 and "env.workers=8" in caplog.text


def test_a_task_whose_copies_share_a_value_or_that_cannot_travel_stays_here(tunable, as_command, caplog):
    class Counting(tunable.Tunable):
        def step(self, action):
            tunable.BONUS += 1
            return super().step(action)

    lock = threading.Lock()
    assert unasked(Counting) == 0 and "share tunable.BONUS" in caplog.text
    assert unasked(lambda: lock and Climb()) == 0 and "pickle" in caplog.text
