"""Converts imitation's pickled preferences: python from_imitation.py preferences.pkl ENV_ID FILE.npz

Run it in imitation's environment; it does not need prefrl. Unpickling runs code, so use your own files only.
"""

import argparse
import json
import pickle
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np


def describe(space: gym.Space) -> dict[str, Any]:
    """As in the header of prefrl's files, where images are channels-first."""
    if isinstance(space, gym.spaces.Discrete) and not space.start:
        return {"type": "Discrete", "n": int(space.n)}
    if not isinstance(space, gym.spaces.Box):
        raise SystemExit(f"Only Box spaces, and Discrete ones that start at 0, can be converted; not {space}.")
    image = space.dtype == np.uint8 and len(space.shape) == 3 and np.argmin(space.shape) != 0
    shape = (space.shape[2], *space.shape[:2]) if image else space.shape
    low, high = ([x if np.isfinite(x) else str(x) for x in end.ravel().tolist()] for end in (space.low, space.high))
    return {"type": "Box", "shape": list(shape), "dtype": str(space.dtype), "low": low, "high": high}


def convert(dataset: Any, env: gym.Env) -> dict[str, Any]:
    spaces = {"observation_space": describe(env.observation_space), "action_space": describe(env.action_space)}
    header = {"format": "prefrl-comparisons", "version": 1, "signature": {**spaces, "preprocessing": {"wrappers": []}}}
    shape, count = tuple(spaces["observation_space"].get("shape", ())), len(dataset.preferences)
    arrays = {
        "header": json.dumps(header),
        "id": [f"imitation-{number}" for number in range(count)],
        "p_first": np.asarray(dataset.preferences, float),
    }
    for side, fragments in (("first", dataset.fragments1), ("second", dataset.fragments2)):
        for number, fragment in enumerate(fragments):
            obs = np.asarray(fragment.obs)
            obs = obs if obs.shape[1:] == shape else np.moveaxis(obs, -1, 1)
            if obs.shape[1:] != shape:
                raise SystemExit(
                    f"The observations have the shape {fragment.obs.shape[1:]}, the environment's {shape}."
                )
            columns = {"obs": obs, "action": fragment.acts, "true_reward": fragment.rews}
            arrays |= {f"{number}/{side}/{name}": column for name, column in columns.items()}
    return arrays


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preferences", type=Path, help="written by PreferenceDataset.save")
    parser.add_argument("env_id", help="as for gymnasium.make; seals:seals/CartPole-v0 imports seals first")
    parser.add_argument("output", type=Path)
    args = parser.parse_args()
    if args.output.exists():
        raise SystemExit(f"{args.output} exists. Choose another name.")
    arrays = convert(pickle.loads(args.preferences.read_bytes()), gym.make(args.env_id))
    with args.output.open("wb") as file:
        np.savez_compressed(file, **arrays)
    print(f"Wrote {len(arrays['id'])} comparisons to {args.output}")


if __name__ == "__main__":
    main()
