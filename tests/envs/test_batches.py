"""One toy task gives the same transitions however its environments are stepped."""

import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from stable_baselines3.common.vec_env import DummyVecEnv

import prefrl
from prefrl import TrainingError, UsageError
from prefrl.agents.recorder import Recorder
from prefrl.envs import pace
from prefrl.feedback.sources import open_comparisons
from prefrl.queries.candidates import RecentPlay
from prefrl.rewards.ensemble import Ensemble
from tests import toys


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


@pytest.mark.parametrize("kind", list(KINDS)[:-1])
def test_a_batch_gives_the_episodes_of_a_single_environment(kind):
    assert episodes_of(KINDS[kind]).keys() == episodes_of(Climb).keys() and len(episodes_of(Climb)) == 3


def test_without_last_observations_an_episode_loses_one_step_but_keeps_its_ending_and_its_return():
    def outline(episodes, lost):
        return {(len(x) + lost, x.terminated, x.privileged["true_reward"].sum()) for x in episodes.values()}

    lossy = episodes_of(KINDS["lossy"])
    assert outline(lossy, 1) == outline(episodes_of(Climb), 0) and all(map(is_real, lossy.values()))


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["ppo", "dqn"])
@pytest.mark.parametrize("kind", ["NEXT_STEP", "sb3", "lossy"])
def test_only_real_transitions_reach_the_reward_model_and_the_scores_are_whole(kind, agent, train, monkeypatch):
    batch, read = Ensemble.batch, []
    monkeypatch.setattr(Ensemble, "batch", lambda self, pieces: read.extend(pieces) or batch(self, pieces))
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
    def __init__(self, fault):
        self.fault = fault

    def step(self, action):
        Path(f"{os.getpid()}.pid").touch()
        if self.fault == "raises":
            raise ValueError("the gearbox has jammed")
        os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "cause"), [("raises", "gearbox has jammed"), ("dies", "killed by SIGKILL")])
def test_a_workers_failure_is_reported_with_its_cause_and_leaves_no_worker(fault, cause):
    factory = lambda: gym.wrappers.TimeLimit(Fragile(fault), 9)  # noqa: E731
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


@pytest.mark.slow
@pytest.mark.parametrize(("seconds", "busy", "workers"), [(1e-4, 1e-4, 0), (5e-3, 5e-3, 3), (5e-3, 1e-4, 8)])
def test_the_time_of_a_step_decides_on_the_workers(seconds, busy, workers, monkeypatch):
    monkeypatch.setattr(pace, "_trial", lambda *_, workers: ([0], seconds, busy))
    assert pace.workers_for(Climb, toys.VECTORS, num_envs=8, cpus=3) == workers


@pytest.mark.slow
def test_a_slow_task_that_cannot_travel_stays_here_and_says_so(caplog, monkeypatch):
    lock = threading.Lock()
    monkeypatch.setattr(pace, "_SLOW_SECONDS", 0)
    monkeypatch.setattr(time, "process_time", lambda: 0.0)
    toys.task({"env.factory": lambda: lock and Climb()}).make(2, "train").close()
    assert "stays in this process" in caplog.text and "pickle" in caplog.text
