import ipaddress
import os
import signal
import socketserver
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
import ray
import torch

from prefrl import UsageError
from prefrl.remote.cluster import connected
from tests import toys

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("ray")]
RAY = {"rollouts": "ray", "env.num_envs": 4}


@contextmanager
def stand_in_proxy():
    """Collects the first line of each request, and forwards none."""
    requests = []

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            requests.append(self.rfile.readline().decode(errors="replace"))

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server, pytest.MonkeyPatch.context() as patch:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for name, value in (("http_proxy", f"http://127.0.0.1:{server.server_address[1]}"), ("no_proxy", "127.0.0.1")):
            for variable in {name, name.upper(), name.replace("http", "https"), name.replace("http", "https").upper()}:
                patch.setenv(variable, value)
        patch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
        yield requests
        server.shutdown()


@pytest.fixture(scope="module")
def requests():
    with stand_in_proxy() as seen:
        with connected(None, 1):  # As in a sweep, the tests get the second Ray that their process starts.
            pass
        with connected(None, 4):
            yield seen


def actors(kind):
    return [p for p in psutil.Process().children(recursive=True) if p.name().startswith(f"ray::{kind}")]


REPLAY = {"agent.learning_starts": 32, "agent.batch_size": 16, "agent.gradient_steps": 1, "agent.train_freq": 8}


@pytest.mark.parametrize(
    ("env", "agent"),
    [
        ("pendulum", {"agent": "ppo", "agent.n_steps": 16, "agent.memory": 2}),
        ("pendulum", {"agent": "sac", **REPLAY, "reward.task_weight": 0.3, "method.bonus": 0.1}),
        (toys.Match, {"agent": "qlambda", **REPLAY, "agent.target_update_interval": 16}),
    ],
    ids=["ppo", "sac", "qlambda"],
)
def test_one_remote_worker_trains_the_weights_that_a_local_run_does(env, agent, requests, train):
    config = {**agent, "fragment_length": 8, "eval.episodes": 0}
    config["labels_from"] = train(env, config).run_dir
    local = train(env, config, labels=0)
    remote = train(env, {**config, "rollouts": "ray", "rollouts.workers": 1}, labels=0)
    torch.testing.assert_close(remote.agent.policy.state_dict(), local.agent.policy.state_dict())
    assert [x["true_return"] for x in remote.metrics] == [x["true_return"] for x in local.metrics]


def test_consumers_fetch_only_their_shards_and_the_dead_are_replaced(requests, train):
    victims = ["Worker", "Consumer"]

    def kill(metrics):
        if victims:
            actors(victims.pop())[0].kill()

    result = train("pendulum", {**RAY, "rollouts.consumers": 2, "fragment_length": 20}, steps=512, on_round=kill)
    assert all(line["consumer_bytes"] == line["shard_bytes"] > 0 for line in result.metrics[:1])
    assert (result.summary["steps"], result.summary["labels"], result.metrics[-1]["actors_replaced"]) == (512, 12, 2)
    assert result.metrics[-1]["reward_correlation"] is not None


def test_a_run_on_ray_resumes(requests, train):
    config = {"rollouts": "ray", "rollouts.workers": 1, "method": "prefppo"}
    with pytest.raises(SystemExit):
        train(toys.Match, config, run_dir="run", on_round=lambda _: os.kill(os.getpid(), signal.SIGTERM))
    result = train(toys.Match, config, run_dir="run")
    assert (result.summary["steps"], result.summary["labels"], result.agent.num_timesteps) == (256, 12, 256)


@pytest.mark.parametrize(
    "agent",
    [
        {"agent": "custom", "agent._target_": "examples.reinforce.Reinforce"},
        {"agent": "ppo", "agent._target_": "sb3_contrib.RecurrentPPO", "agent.n_steps": 16, "agent.n_epochs": 1},
    ],
    ids=["own", "recurrent"],
)
def test_other_agents_play_on_two_workers(agent, requests, train):
    config = {"rollouts": "ray", "fragment_length": 8, **agent}
    result = train("cartpole", config, agent=config.pop("agent"), steps=512)
    assert result.summary["steps"] == 512 and result.metrics[-1]["learned_reward"] is not None


def test_a_workers_error_arrives_as_itself(requests, train):
    def make():
        return toys.Counter(8, reward=float("nan"))

    with pytest.raises(RuntimeError, match="NaN or infinity in its reward"):
        train(make, {"rollouts": "ray", "rollouts.workers": 1})


def test_our_ray_stays_on_loopback_and_asks_for_nothing_outside(requests):
    assert ray.get(ray.remote(lambda: 1).remote()) == 1
    time.sleep(2)
    addresses = set()
    for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
        if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            addresses |= {end.ip for link in process.net_connections() for end in (link.laddr, link.raddr) if end}
    assert addresses
    assert [x for x in addresses if not ipaddress.ip_address(x.removeprefix("::ffff:")).is_loopback] == []
    assert requests == []


@pytest.mark.parametrize(
    ("config", "message"),
    [({"rollouts.workers": 5}, "cannot share env.num_envs=4"), ({"method.explore": 0.1}, "rules out method.explore")],
)
def test_what_ray_cannot_do_is_refused(config, message, train):
    with pytest.raises(UsageError, match=message):
        train("pendulum", {**RAY, **config})
