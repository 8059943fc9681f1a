"""Training the transformer on packed and on padded rows: python -m experiments.padding."""

from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from gymnasium import spaces

from experiments.record import best_seconds, preset, write
from prefrl.compute.hardware import CPU, keep_freed_memory
from prefrl.core import Comparison, Fragment, Query, Trajectory
from prefrl.envs.task import build_task
from prefrl.rewards.building import build_reward
from prefrl.rewards.context import RewardContext
from prefrl.sequences import Packing


def one_per_row(lengths: list[int], max_length: int) -> Packing:
    sizes, order = np.array(lengths), np.arange(len(lengths))
    return Packing(order, sizes, np.arange(len(sizes) + 1), np.zeros_like(order), sizes, 0, 0)


def compare(env: str, batches: int) -> dict[str, Any]:
    """The same batches, of 20 to 100 steps a fragment, through the trainer's forward and backward pass."""
    config, rng = preset(env=env, reward="transformer"), np.random.default_rng(0)
    task = build_task(config.env)
    run = RewardContext(signature=task.signature, hardware=CPU, seed=0, context=100, centre=True)
    trainer: Any = build_reward(config.reward, run)
    space: spaces.Box = task.signature.observation_space

    def fragment(steps: int) -> Fragment:
        states = np.broadcast_to(space.sample(), (steps + 1, *space.shape))
        return Fragment.copy_of(Trajectory({"obs": states}, rng.integers(2, size=steps)))

    lengths = rng.integers(20, 101, (batches, trainer.settings.batch_pairs))
    data = [[Comparison(Query(fragment(n), fragment(n)), 1.0) for n in batch] for batch in lengths]

    def epoch() -> float:
        return sum(trainer.descent.backward(batch).item() for batch in data)

    packed, padded = [], []
    for _ in range(5):
        packed.append(best_seconds(epoch, 1))
        with patch("prefrl.rewards.batch.pack", one_per_row):
            padded.append(best_seconds(epoch, 1))
            loss = epoch()
    assert np.isclose(epoch(), loss, rtol=1e-4)
    return {"packed_seconds": min(packed), "padded_seconds": min(padded), "speed_ratio": min(padded) / min(packed)}


if __name__ == "__main__":
    torch.set_num_threads(1)
    keep_freed_memory()
    write("padding", {"recall": compare("recall", 30), "pong": compare("pong", 6)})
