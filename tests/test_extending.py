"""Parts from outside the package train, sweep and resume as ours do."""

import ast
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces

import prefrl
from examples.patience import Patience
from examples.reinforce import Reinforce
from prefrl import UsageError
from prefrl.rewards.trainer import Trainer
from prefrl.runs.directory import read_metrics
from tests import toys
from tests.runs.test_resuming import stop

ROOT = Path(__file__).parents[1]
EXAMPLES = {
    "hinge": ({"reward.loss._target_": "examples.hinge.Hinge"}, "+reward.loss.margin=0.001,3"),
    "patience": ({"callbacks": ["examples.patience.Patience"], "eval.every": 256, "eval.max_steps": 40}, "seed=0,1"),
    "reinforce": ({"agent._target_": "examples.reinforce.Reinforce"}, "+agent.rate=0.1,0.01"),
}


def same_agents(first, second):
    return toys.same_weights(*(getattr(x, "network", None) or x.policy for x in (first, second)))


@pytest.mark.slow
@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_trains_sweeps_and_resumes(name, train, cli):
    config, sweep = EXAMPLES[name]
    config = {**config, "env.horizon": 32, **({} if name == "reinforce" else {"agent.n_steps": 128})}
    arguments = {"agent": "custom" if name == "reinforce" else "ppo", "steps": 1024}
    unbroken = train("cartpole", config, **arguments)
    stop(train, "cartpole", config, **arguments)
    assert cli("resume run")[0] == cli("eval run")[0] == 0
    assert same_agents(prefrl.load_agent("run"), unbroken.agent)
    assert toys.same_weights(prefrl.load_reward("run"), unbroken.reward)
    assert read_metrics(Path("run"))[-1].get("best_eval_return") == unbroken.metrics[-1].get("best_eval_return")

    config = {"agent": arguments["agent"], **config}
    typed = " ".join(f"{key}={value}".replace("'", "") for key, value in config.items())
    assert cli(f"train -m env=cartpole steps=512 labels=4 env.num_envs=2 eval.episodes=1 {typed} {sweep}")[0] == 0
    first, second = (path.read_bytes() for path in Path("runs/sweep").glob("*/agent.safetensors"))
    assert first != second


class Contrary(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.temperature = torch.nn.Parameter(torch.ones(()))

    def forward(self, first, second, p_first):
        return torch.binary_cross_entropy_with_logits((second - first) / self.temperature, p_first, reduction=0)


def averaged(first, second, p_first):
    return (first - second - p_first).square().mean()


def test_the_loss_decides_what_is_learned_and_its_own_weights_learn_too():
    from prefrl.feedback.dataset import Dataset

    dataset, reward = Dataset(99, 1 << 30), toys.trainer(loss___target_=f"{__name__}.Contrary")
    dataset.extend(toys.comparisons(80))
    reward.fit(dataset)
    play = toys.trajectory(200, seed=999)
    assert np.corrcoef(reward.score([play]).mean(axis=0), play.privileged["true_reward"])[0, 1] < -0.5
    assert reward.state_dict()["learned_loss"]["temperature"] != 1


def test_a_loss_that_is_not_per_pair_is_refused(train):
    with pytest.raises(UsageError, match=r"a loss per pair.*the shape \(\)"):
        train("pendulum", {"reward.loss._target_": f"{__name__}.averaged"})


@dataclass(kw_only=True)
class Counting(Trainer):
    step: int = 1
    fits = 0

    def fit(self, dataset):
        self.fits += self.step
        super().fit(dataset)

    def figures(self):
        return {**super().figures(), "fits": self.fits}


@pytest.mark.slow
def test_a_subclass_of_the_trainer_has_all_that_ours_has(train):
    config = {"reward._target_": f"{__name__}.Counting", "reward.step": 10, "method.pseudo_labels": 1}
    ours, theirs = train("pendulum", {"method.pseudo_labels": 1}, reward="mlp"), train("pendulum", config, reward="mlp")
    assert theirs.metrics[-1]["fits"] == 10 * theirs.metrics[-1]["reward_version"] > 0
    assert toys.same_weights(prefrl.load_reward(theirs.run_dir), ours.reward)


def test_an_agent_of_ones_own_sees_learned_rewards_alone_and_may_be_an_object(train):
    class Spy(Reinforce):
        def learn(self, trajectories):
            assert all(not x.privileged and len(x.learned_rewards) == len(x) for x in trajectories)
            seen.append(len(trajectories))

    seen, made_for = [], (spaces.Box(-1, 1, (4,)), spaces.Discrete(2))
    agent = Spy(*made_for)
    result = train("cartpole", {"eval.max_steps": 5}, agent=agent, steps=512)
    assert result.agent is agent and seen
    assert same_agents(prefrl.load_agent(result.run_dir, agent=Reinforce(*made_for)), agent)
    with pytest.raises(UsageError, match="it has no n_steps and no act and no learn"):
        train("cartpole", agent=torch.nn.Linear(1, 1))


def test_a_callback_sees_the_run_adds_metrics_and_stops_it_for_good(train):
    def look(run):
        assert run.agent.num_timesteps == run.metrics["steps"] and len(run.dataset) == run.metrics["labels"]
        if run.metrics["steps"] == 128:
            run.stop()
        return {"played": np.int64(sum(map(len, run.played))), "undefined": torch.tensor(torch.nan)}

    result = train("pendulum", callbacks=[look], run_dir="run")
    assert [(line["played"], line["undefined"]) for line in result.metrics] == [(64, None)] * 2
    assert (result.summary["steps"], result.summary["stopped_by_callback"], result.reward.version) == (128, True, 2)
    assert train("pendulum", callbacks=[pytest.fail], run_dir="run").summary == result.summary


@pytest.mark.parametrize(
    ("callbacks", "message"),
    [([lambda run: 3], "dict of metrics"), ([lambda run: {"steps": 1}], "has already"), ([Patience], "instance")],
)
def test_a_callbacks_mistake_is_named(callbacks, message, train):
    with pytest.raises(UsageError, match=message):
        train("pendulum", callbacks=callbacks)


@pytest.mark.slow
@pytest.mark.parametrize(
    "config", [{"agent": "ppo"}, {"agent": "ppo", "agent.overlap": True}, {"agent": "dqn", "agent.learning_starts": 0}]
)
def test_evaluating_during_training_changes_no_weight(config, train):
    agent, config = config["agent"], {**config, "eval.deterministic": False}
    plain, watched = (train(toys.Match, config | more, agent=agent, steps=1024) for more in ({}, {"eval.every": 512}))
    assert toys.same_weights(plain.agent.policy, watched.agent.policy)
    assert [line["steps"] for line in watched.metrics if line["eval_return"] is not None] == [512, 1024]
    assert watched.metrics[-1]["eval_return"] == watched.summary["true_return"]


class Lucky(toys.Counter):
    """Every other episode succeeds, for the one step `at`."""

    def __init__(self, at):
        super().__init__(horizon=4)
        self.at, self.episodes = at, 0

    def reset(self, **options):
        self.episodes += 1
        return super().reset(**options)

    def step(self, action):
        *result, _ = super().step(action)
        return *result, {"won": float(self.episodes % 2 and self.count[0] == self.at), "secret": object()}


@pytest.mark.slow
@pytest.mark.parametrize("at", [1, 4])
@pytest.mark.parametrize("has_reward", [True, False])
def test_the_success_rate_is_the_share_of_episodes_in_which_the_info_was_ever_true(at, has_reward, train, cli):
    config = {"env.kwargs.at": at, "env.has_reward": has_reward, "eval.episodes": 50, "env.num_envs": 1}
    plain, result = (train(Lucky, config | more, teacher=lambda a, b: 1) for more in ({}, {"env.success": "won"}))
    assert result.summary["success_rate"] == result.metrics[-1]["success_rate"] == 0.5
    assert json.loads(cli(f"eval {result.run_dir} --json")[1])["success_rate"] == 0.5
    assert toys.same_weights(plain.agent.policy, result.agent.policy)


def test_a_success_key_that_no_info_has_is_warned_of(train, caplog):
    assert train(Lucky, {"env.kwargs.at": 1, "env.success": "wno"}).summary["success_rate"] == 0
    assert "env.success=wno" in caplog.text


def test_one_file_alone_touches_the_private_names_of_stable_baselines3():
    import stable_baselines3

    def private(root):
        for path in root.rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_text())):
                if isinstance(node, ast.Attribute) and node.attr[0] == "_" != node.attr[1]:
                    yield path.name, node.attr, getattr(node.value, "id", None)

    theirs = {name for _, name, _ in private(Path(stable_baselines3.__file__).parent)}
    ours = {file for file, name, owner in private(ROOT / "prefrl") if name in theirs and owner != "self"}
    assert ours == {"internals.py"}
