"""An exported agent earns what summary.json says, in the user's own environment."""

import json
import re
from functools import partial, reduce

import gymnasium as gym
import numpy as np
import onnx
import pytest
import sb3_contrib
import stable_baselines3
from gymnasium import spaces
from onnx.reference import ReferenceEvaluator

import prefrl

pytestmark = pytest.mark.slow

LENGTH, EPISODES = 24, 12


class Script(gym.Env):
    """Shows the same observations in every episode, each twice, and refuses actions that are not its own.

    The reward depends on every number of the action, and pays for a change while the observation stays, which only an
    agent that samples can earn.
    """

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space
        observation_space.seed(0)
        self.shown = [observation_space.sample() for _ in range(LENGTH)]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock, self.before = 0, None
        return self.shown[0], {}

    def step(self, action):
        assert np.asarray(action).shape == self.action_space.shape and action in self.action_space
        numbers = np.ravel(action).astype(float)
        changed = self.clock % 2 and not np.allclose(numbers, self.before)
        reward = np.sin(numbers + self.clock + np.arange(len(numbers))).mean() + 4 * changed
        self.clock, self.before = self.clock + 1, numbers
        return self.shown[self.clock // 2], reward, False, self.clock == LENGTH, {}


class Masked(Script):
    def action_masks(self):
        return np.arange(self.action_space.n) % 2 == self.clock // 2 % 2

    def step(self, action):
        assert self.action_masks()[action - self.action_space.start] or not self.strict
        return super().step(action)

    strict = False


NUMBERS = spaces.Box(-5, 5, (3,))
NESTED = spaces.Tuple([spaces.Discrete(3, start=4), spaces.Dict(grid=spaces.MultiDiscrete([[2, 3], [3, 2]]))])
PICTURE = spaces.Box(0, 1, (12, 14, 3))
GRID = spaces.MultiDiscrete([[3, 2]], start=[[-1, 7]])
SAMPLES = {"eval.deterministic": False}
CASES = {
    "shifted choices": (Script, NESTED, spaces.Discrete(3, start=-1), {"agent": "qlambda"}),
    "random choices": (Script, NUMBERS, spaces.Discrete(3, start=5), {"agent": "qlambda", **SAMPLES}),
    "sampled grid": (Script, NUMBERS, GRID, {"agent": "ppo", **SAMPLES}),
    "whole numbers": (Script, PICTURE, spaces.Box(-20, 20, (2,), np.int32), {"agent": "sac"}),
    "sampled forces": (Script, NUMBERS, spaces.Box(1, 3, (2,)), {"agent": "sac", **SAMPLES}),
    "repeated": (Script, NUMBERS, spaces.Box(10, 30, (2,)), {"agent": "ppo", "env.action_repeat": 3}),
    "masked values": (Masked, NUMBERS, spaces.Discrete(4, start=1), {"agent": "qlambda"}),
    "masked samples": (Masked, NUMBERS, spaces.Discrete(4), {"agent": "ppo", **SAMPLES}),
}


def from_zip(printed):
    """Does what the command has printed."""
    name, call = re.search(r"for (\w+)\.load and (.*)", printed).groups()
    model = (getattr(stable_baselines3, name, None) or getattr(sb3_contrib, name)).load("agent.zip")
    model.set_random_seed(0)
    assert f"deterministic={model.deterministic}" in call
    return lambda obs, masks: eval(f"model.{call}", {"model": model, "obs": obs, "MASKS": masks})[
        0
    ], model.action_repeat


def from_graph():
    """Uses ONNX's own evaluator, since onnxruntime sends telemetry once it is imported."""
    onnx.checker.check_model(graph := onnx.load("agent.onnx"), full_check=True)
    evaluator = ReferenceEvaluator(graph)
    kinds = {x.name: onnx.helper.tensor_dtype_to_np_dtype(x.type.tensor_type.elem_type) for x in graph.graph.input}

    def part(obs, name):
        keys = name.removeprefix("obs").lstrip(".").split("/")
        return reduce(lambda value, key: value[int(key) if key.isdigit() else key], filter(None, keys), obs)

    def act(obs, masks):
        inputs = {name: masks if name == "action_masks" else part(obs, name) for name in kinds}
        return evaluator.run(None, {name: np.array([x], kinds[name]) for name, x in inputs.items()})[0][0]

    return act, {x.key: json.loads(x.value) for x in graph.metadata_props}["action_repeat"]


def earnings(env, act, repeat):
    obs, total = env.reset()[0], 0.0
    for _ in range(LENGTH // repeat):
        action = act(obs, env.action_masks() if isinstance(env, Masked) else None)
        for _ in range(repeat):
            obs, reward, *_ = env.step(action.astype(env.action_space.dtype) if action.dtype.kind == "i" else action)
            total += reward
    return total


@pytest.mark.parametrize("name", CASES)
def test_an_exported_agent_earns_what_the_summary_says(name, cli):
    kind, observations, actions, settings = CASES[name]
    samples, make = "eval.deterministic" in settings, partial(kind, observations, actions)
    config = {"env.num_envs": 2, "threads": 1, "progress": False, "fragment_length": 4, "eval.deterministic": True}
    config |= {"reward.members": 1, "reward.updates_per_label": 0.2, "eval.episodes": EPISODES if samples else 1}
    config |= {
        "ppo": {"agent.n_steps": 16, "agent.batch_size": 32, "agent.n_epochs": 1},
        "sac": {"agent.gradient_steps": 1, "agent.buffer_size": 256},
        "qlambda": {"agent.gradient_steps": 1, "agent.buffer_size": 256, "agent.exploration_final_eps": 0.5},
    }[settings["agent"]]
    summary = prefrl.train(make, steps=96, labels=2, run_dir="run", config=config | settings).summary

    status, printed, _ = cli("export run agent.zip --agent")
    assert status == cli("export run agent.onnx --agent")[0] == 0
    assert ("for 3 steps" in printed) == (name == "repeated")
    (env := make()).strict = True
    for act, repeat in (from_zip(printed), from_graph()):
        returns = [earnings(env, act, repeat) for _ in range(EPISODES if samples else 1)]
        # ONNX draws without a seed. Six standard errors are still far less than the changes of action pay.
        margin = 6 * np.sqrt((np.var(returns) + np.var(summary["true_returns"])) / EPISODES) + 1e-2
        assert np.mean(returns) == pytest.approx(summary["true_return"], abs=margin)
        assert not samples or np.std(returns) > 0
