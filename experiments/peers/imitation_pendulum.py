"""imitation's preference comparisons on Pendulum: at the sizes of a prefrl config, or with its tutorial's settings."""

import json
import sys
import tempfile
import time
from importlib.metadata import version
from typing import Any

import numpy as np
import torch
from imitation.algorithms import preference_comparisons as pc
from imitation.policies.base import FeedForward32Policy, NormalizeFeaturesExtractor
from imitation.rewards.reward_nets import BasicRewardNet, RewardEnsemble
from imitation.util import logger
from imitation.util.networks import RunningNorm
from imitation.util.util import make_vec_env
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy


def equal(work: dict[str, Any], logs: Any) -> dict[str, Any]:
    config, rng, steps = work["config"], np.random.default_rng(0), [0, 0]
    agent, reward = config["agent"], config["reward"]
    venv = make_vec_env("Pendulum-v1", rng=rng, n_envs=config["env"]["num_envs"])
    step_wait = venv.step_wait

    def counted() -> Any:
        steps[0] += venv.num_envs
        return step_wait()

    def trained(_: Any, inputs: Any) -> None:
        steps[1] += len(inputs[0]) * torch.is_grad_enabled()

    venv.step_wait = counted
    names = "n_steps batch_size n_epochs learning_rate gamma gae_lambda clip_range ent_coef vf_coef max_grad_norm"
    ppo = PPO("MlpPolicy", venv, **{name: agent[name] for name in names.split()})
    spaces, hidden = (venv.observation_space, venv.action_space), reward["network"]["hidden"]
    members = [BasicRewardNet(*spaces, use_next_state=True, hid_sizes=hidden) for _ in range(reward["members"])]
    members[0].register_forward_pre_hook(trained)
    network = RewardEnsemble(*spaces, members)
    options = {"batch_size": reward["batch_pairs"], "epochs": work["epochs"], "lr": reward["learning_rate"]}
    loop = pc.PreferenceComparisons(
        pc.AgentTrainer(ppo, network, venv, rng),
        network,
        num_iterations=4,
        reward_trainer=pc.EnsembleTrainer(pc.PreferenceModel(network), pc.CrossEntropyRewardLoss(), rng, **options),
        fragment_length=config["fragment_length"],
        initial_comparison_frac=config["schedule"]["initial"],
        initial_epoch_multiplier=1,
        custom_logger=logs,
        rng=rng,
        query_schedule="constant",
    )
    loop.train(work["steps"], work["labels"])
    return {
        "steps": steps[0],
        "labels": len(loop.dataset),
        "pairs_trained": steps[1] // (2 * config["fragment_length"]),
    }


class _Reached(Exception):
    pass


def soonest(work: dict[str, Any], logs: Any) -> dict[str, Any]:
    """The values are those that imitation's tutorial gives for good results. Evaluation is off the clock."""
    torch.manual_seed(work["seed"])  # For the reward network's first weights.
    rng, result = np.random.default_rng(work["seed"]), {"reached": False, "off_clock": 0.0}
    venv, test = (make_vec_env("Pendulum-v1", rng=rng, n_envs=count) for count in (8, work["episodes"]))
    network = BasicRewardNet(venv.observation_space, venv.action_space, normalize_input_layer=RunningNorm)
    features = {
        "features_extractor_class": NormalizeFeaturesExtractor,
        "features_extractor_kwargs": {"normalize_class": RunningNorm},
    }
    settings = {
        "n_steps": 256,
        "batch_size": 64,
        "ent_coef": 0.01,
        "learning_rate": 2e-3,
        "clip_range": 0.1,
        "gamma": 0.97,
    }
    ppo = PPO(FeedForward32Policy, venv, policy_kwargs=features, seed=work["seed"], **settings)
    loop = pc.PreferenceComparisons(
        pc.AgentTrainer(ppo, network, venv, rng, exploration_frac=0.05),
        network,
        num_iterations=60,
        reward_trainer=pc.BasicRewardTrainer(pc.PreferenceModel(network), pc.CrossEntropyRewardLoss(), rng, epochs=3),
        fragment_length=100,
        initial_epoch_multiplier=4,
        custom_logger=logs,
        rng=rng,
    )

    def check(_: int) -> None:
        started = time.monotonic()
        result["true_return"] = float(evaluate_policy(ppo, test, work["episodes"])[0])
        result["off_clock"] += time.monotonic() - started
        if result["true_return"] >= work["target"]:
            raise _Reached

    try:
        loop.train(work["steps"], work["labels"], check)
    except _Reached:
        result["reached"] = True
    return {**result, "steps": ppo.num_timesteps, "labels": len(loop.dataset)}


def main(work: dict[str, Any]) -> None:
    torch.set_num_threads(1)  # As ours: a second thread slows networks this small.
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as logs:
        result = (equal if "config" in work else soonest)(work, logger.configure(logs, []))
    seconds = time.monotonic() - started - result.pop("off_clock", 0)
    print(json.dumps({**result, "seconds": seconds, "version": version("imitation")}))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
