"""Every agent, reward network and method keeps its tensors on the run's device, shown without a GPU."""

import threading
from pathlib import Path

import numpy as np
import pytest
import torch

import prefrl
from prefrl.compute.hardware import Hardware
from prefrl.config.compose import options
from prefrl.rewards import batch
from prefrl.text.conversations import Executor, TopP
from prefrl.text.loading import load
from prefrl.text.model import LanguageModel
from tests import tiny, toys
from tests.placement import OTHER, SecondDevice

OFF_POLICY = {"agent.learning_starts": 16, "agent.batch_size": 8, "agent.gradient_steps": 1}
pytestmark = pytest.mark.filterwarnings("ignore:You are trying to run")
FEW = {"reward.updates_per_label": 0.3, "eval.episodes": 1, "eval.max_steps": 8}


@pytest.fixture(autouse=True)
def _on_second_device(monkeypatch):
    run = threading.Thread.run

    def guarded(thread):  # A mode holds only for the thread that entered it.
        with SecondDevice():
            run(thread)

    monkeypatch.setattr(threading.Thread, "run", guarded)
    for module in ("recipes.launch", "recipes.fit"):
        monkeypatch.setattr(f"prefrl.{module}.choose_hardware", lambda *_: Hardware(OTHER))
    with SecondDevice():
        yield


def has_moved(*modules):
    return all(weight.device == OTHER for module in modules for weight in module.parameters())


def test_the_guard_refuses_what_cuda_refuses():
    here, there = torch.ones(2), torch.ones(2).to(OTHER)
    assert ((there * 2).device, (there + here.sum()).device, there[here.long()].device) == (OTHER,) * 3
    assert (there.cpu() + here).device == torch.device("cpu")
    for mistake in (lambda: here + there, lambda: torch.cat([here, there]), lambda: here[there.long()], there.numpy):
        with pytest.raises((RuntimeError, TypeError), match="device"):
            mistake()


def test_a_forgotten_move_is_caught(train, monkeypatch):
    moving = batch._tensor
    monkeypatch.setattr(batch, "_tensor", lambda array, device: moving(array, torch.device("cpu")))
    with pytest.raises(RuntimeError, match="two devices"):
        train(toys.Match, FEW)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "parts", "config"),
    [
        ("pendulum", {}, {"reward.discount": 0.9, "queries": "disagreement"}),
        ("pendulum", {"agent": "sac"}, {**OFF_POLICY, "learner": "classic"}),
        ("cartpole", {"agent": "dqn"}, {**OFF_POLICY, "learner": "classic"}),
        ("cartpole", {"agent": "qlambda"}, {**OFF_POLICY, "learner": "classic"}),
        ("recall", {"reward": "transformer"}, {"reward.network.importance": True}),
        ("pong", {}, {"fragment_length": 4, "reward.batch_pairs": 2}),
    ],
    ids=["ppo and basis", "sac", "dqn", "qlambda", "transformer", "images"],
)
def test_agents_and_networks_train_and_resume(env, parts, config, train):
    for steps in (128, 256):
        result = train(env, {**FEW, **config}, steps=steps, labels=4, run_dir="run", **parts)
    assert has_moved(result.agent.policy, result.reward.networks)


@pytest.mark.slow
@pytest.mark.parametrize("method", [name for name in options("method") if name != "plain"])
def test_methods_train(method, train):
    own = {"agent": "sac"} if method not in ("christiano", "prefppo") else {}
    config = {**FEW, "method": method, **({**OFF_POLICY, "method.reset_updates": 2} if own else {})}
    result = train("pendulum", {**config, "fragment_length": 8}, steps=128, labels=4, **own)
    assert has_moved(result.agent.policy, result.reward.networks)


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["iql", "bc"])
def test_offline_agents_train(agent, cli):
    rng = np.random.default_rng(0)
    steps = {"observations": rng.normal(size=(200, 3)), "actions": rng.uniform(-1, 1, (200, 1))}
    np.savez("steps.npz", **steps, rewards=rng.normal(size=200), timeouts=np.arange(200) % 50 == 49)
    line = f"offline episodes=steps.npz agent={agent} steps=8 labels=6 fragment_length=5 learner=classic run_dir=run"
    with torch.profiler.profile() as profile:
        status, _, error = cli(line)
    assert status == 0, error
    assert "aten::bmm" not in {event.key for event in profile.key_averages()}  # On a GPU it may need a C compiler.


@pytest.mark.slow
@pytest.mark.parametrize(
    "more",
    [{"reward.network.readout": "last"}, {}, {"agent.lora.rank": 2, "reward.network.lora.rank": 2}],
    ids=["last", "mean", "lora"],
)
def test_language_models_train(more):
    Path("prompts.txt").write_text("One:\nTwo:\n")
    config = {"env.model": tiny.save("model"), "env.prompts": "prompts.txt", "env.reply_tokens": 3, "env.num_envs": 1}
    config |= {"env.reward_model": tiny.save_reward_model("judge", "gpt2"), "eval.episodes": 1, "threads": 1, **more}
    result = prefrl.train("prompts", steps=60, labels=4, config=config)
    assert has_moved(result.agent, result.reward.networks)


def crossings(work):
    SecondDevice.crossings.clear()
    work()
    return np.array([SecondDevice.crossings[kind] for kind in ("copies", "reads")])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "agent", "longer", "more_updates", "update"),
    [
        ("CartPole-v1", "qlambda", {"agent.train_freq": 32}, {"agent.gradient_steps": 3}, (1, 1)),
        ("pong", "ppo", {"agent.n_steps": 32}, {"agent.n_epochs": 3}, (6, 6)),
        ("Pendulum-v1", "sac", {"agent.train_freq": 32}, {"agent.gradient_steps": 3}, (0, 0)),
    ],
)
def test_crossings_are_fixed_for_each_step_and_each_update(env, agent, longer, more_updates, update):
    """Beside a plain round, one has 16 more steps in its rollout, and one has 2 more updates.

    A step copies its observations and reads its actions. `update` has the copies and the reads of one update.
    """

    def one_round(config):
        sizes = {"agent.n_steps": 16, "agent.n_epochs": 1} if agent == "ppo" else {"agent.train_freq": 16}
        sizes |= {"agent.gradient_steps": 1, "agent.learning_starts": 0} if agent != "ppo" else {}
        own = {**sizes, "env.num_envs": 2, "agent.batch_size": 64, "eval.episodes": 0, "progress": False, **config}
        counts = []
        watch = lambda _: counts.append([SecondDevice.crossings[kind] for kind in ("copies", "reads")])  # noqa: E731
        rollout = 2 * own.get("agent.n_steps", own.get("agent.train_freq"))
        own |= {"round_steps": rollout, "threads": 1}
        prefrl.train(env, agent=agent, reward="true", steps=6 * rollout, config=own, on_round=watch)
        return np.diff(counts, axis=0)[2]

    plain = one_round({})
    assert ((one_round(longer) - plain) / 16 <= 1).all()
    assert ((one_round(more_updates) - plain) / 2 <= update).all()


@pytest.mark.slow
def test_sampling_reads_the_device_once_for_a_token_of_all_conversations():
    model = LanguageModel(load("AutoModelForCausalLM", tiny.save("model")).to(OTHER))

    def reads(conversations, tokens):
        executor = Executor(model)
        talks = [executor.start([5, 6], seed) for seed in range(conversations)]
        return crossings(lambda: executor.reply(talks, tokens, samplers=[TopP(0.9)]))[1]

    reads(1, 1)
    assert reads(4, 6) - reads(4, 3) == reads(1, 6) - reads(1, 3) == 3
