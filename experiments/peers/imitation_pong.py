"""imitation's preference comparisons on Pong, with the layers and settings of a prefrl config."""

import json
import resource
import sys
import tempfile
import time
from functools import partial
from importlib.metadata import version
from typing import Any

import gymnasium as gym
import numpy as np
import seals  # noqa: F401
import torch
from imitation.algorithms import preference_comparisons as pc
from imitation.rewards.reward_nets import RewardNet
from imitation.util import logger
from stable_baselines3 import PPO
from stable_baselines3.common.atari_wrappers import MaxAndSkipEnv, WarpFrame
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecTransposeImage
from torch import nn

MEMORY_CAP = 16 << 30


def make_env(size: int, horizon: int) -> gym.Env:
    env = WarpFrame(MaxAndSkipEnv(gym.make("seals:seals/PongNoFrameskip-v4"), 4), size, size)
    return gym.wrappers.TimeLimit(env, horizon)


def layers(shape: tuple[int, ...], encoder: dict[str, Any]) -> nn.Sequential:
    stack, channels = nn.Sequential(), shape[0]
    for filters, kernel, stride in encoder["convs"]:
        stack.extend([nn.Conv2d(channels, filters, kernel, stride), nn.ReLU()])
        channels = filters
    dense = nn.Linear(stack(torch.zeros(1, *shape)).numel(), encoder["units"])
    norm = nn.LayerNorm(encoder["units"]) if encoder.get("norm") else nn.Identity()
    return stack.extend([nn.Flatten(), dense, norm, nn.ReLU()])


class Features(BaseFeaturesExtractor):
    def __init__(self, space: gym.Space, encoder: dict[str, Any]) -> None:
        super().__init__(space, encoder["units"])
        self.layers = layers(space.shape, encoder)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.layers(images)


class Reward(RewardNet):
    def __init__(self, observation_space: gym.Space, action_space: gym.Space, encoder: dict[str, Any]) -> None:
        super().__init__(observation_space, action_space)
        self.layers = layers(observation_space.shape, encoder).append(nn.Linear(encoder["units"], 1))
        self.frames_trained = 0

    def forward(self, state: Any, action: Any, next_state: torch.Tensor, done: Any) -> torch.Tensor:
        self.frames_trained += len(next_state) * torch.is_grad_enabled()
        return self.layers(next_state)[:, 0]


class Counted(VecTransposeImage):
    steps = 0

    def step_wait(self) -> Any:
        self.steps += self.num_envs
        return super().step_wait()


def main(work: dict[str, Any]) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    started, rng = time.monotonic(), np.random.default_rng(0)
    config = work["config"]
    env, agent, reward = config["env"], config["agent"], config["reward"]
    makers = [partial(make_env, env["size"], work["horizon"])] * env["num_envs"]
    # On two cores this is faster than a process per environment.
    venv = Counted(VecFrameStack(DummyVecEnv(makers), env["stack"]))
    names = "n_steps batch_size n_epochs learning_rate gamma gae_lambda clip_range ent_coef vf_coef max_grad_norm"
    policy = {"features_extractor_class": Features, "features_extractor_kwargs": {"encoder": agent["encoder"]}}
    ppo = PPO("CnnPolicy", venv, policy_kwargs={**policy, "net_arch": []}, **{k: agent[k] for k in names.split()})
    network = Reward(venv.observation_space, venv.action_space, reward["network"]["encoder"])
    trainer = pc.BasicRewardTrainer(
        pc.PreferenceModel(network),
        pc.CrossEntropyRewardLoss(),
        rng,
        batch_size=reward["batch_pairs"],
        epochs=work["epochs"],
        lr=reward["learning_rate"],
    )
    with tempfile.TemporaryDirectory() as logs:
        loop = pc.PreferenceComparisons(
            pc.AgentTrainer(ppo, network, venv, rng),
            network,
            num_iterations=work["iterations"],  # It trains once more than this, after the initial comparisons.
            reward_trainer=trainer,
            fragment_length=config["fragment_length"],
            initial_comparison_frac=config["schedule"]["initial"],
            initial_epoch_multiplier=1,
            custom_logger=logger.configure(logs, []),
            rng=rng,
            query_schedule="constant",
        )
        loop.train(work["iterations"] * work["horizon"] * env["num_envs"], work["labels"])
    result = {
        "seconds": time.monotonic() - started,
        "peak_rss_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6,
        "steps": venv.steps,
        "labels": len(loop.dataset),
        "pairs_trained": network.frames_trained // (2 * config["fragment_length"]),
        "version": version("imitation"),
    }
    venv.close()
    print(json.dumps(result))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
