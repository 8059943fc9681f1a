"""Reward networks with the statistics that normalise them."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from itertools import pairwise, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.preprocessing import maybe_transpose
from torch import Tensor, nn

from prefrl.compute.encoders import place
from prefrl.compute.hardware import Hardware
from prefrl.core import Comparison, Comparisons, Trajectory, to_columns
from prefrl.envs.frames import require_prepared
from prefrl.errors import TrainingError, UsageError
from prefrl.feedback.losses import fragment_returns
from prefrl.formats.signature import Signature, column_spaces, is_image
from prefrl.formats.storage import save_weights
from prefrl.rewards.batch import EVERY_STEP, NetworkInputs, micro_batches, reads_conversations, reads_sequences
from prefrl.rewards.features import Features
from prefrl.rewards.module import RewardModule, given_endings
from prefrl.rewards.roles import Caching
from prefrl.targets import plain

REWARD_FILE = "reward.safetensors"
FORMAT_VERSION = 5
_SAVED = ("context", "discount", "scale", "centre", "micro_batch_steps")


class Ensemble:
    """A reward model that does not change by itself: its `fit` does nothing.

    Each member's rewards are its outputs less that of the absorbing state, so that an ending is worth 0, as every
    agent takes for granted. Until a label has shown an ending, the mean output stands in for that, if `centre` is
    set. They are then scaled to the size `scale`. The statistics move only while a trainer fits it.
    """

    def __init__(
        self,
        networks: Sequence[nn.Module],
        signature: Signature,
        hardware: Hardware,
        *,
        network_config: Mapping[str, Any] | None,
        context: int,
        discount: float,
        scale: float | None,
        centre: bool,
        micro_batch_steps: int,
        features: Features | None = None,
    ) -> None:
        self.networks = place(nn.ModuleList(networks), hardware).eval()
        for earlier, later in pairwise(network for network in networks if isinstance(network, Caching)):
            later.fragment_cache = earlier.fragment_cache
        self.signature, self.features = signature, features
        self.network_config = network_config
        """The config of each network; None if the user handed over a finished module."""
        self.device = hardware.device
        self._reads_whole = reads_conversations(networks[0])
        self.context = context if self._reads_whole or reads_sequences(networks[0]) else 1
        self.discount = discount
        self.scale = scale
        self.centre = centre
        self.micro_batch_steps = micro_batch_steps
        self.version = 0
        # Per member, decaying sums of 1, the output and its square.
        self.moments = torch.zeros(len(networks), 3, dtype=torch.float64, device=self.device)
        self.absorbing = torch.empty(0, device=self.device)
        """Per member, the output that stands for the absorbing state. It is empty until a label has shown an ending."""

    @property
    def knows_endings(self) -> bool:
        return len(self.absorbing) > 0

    def run(self, batch: NetworkInputs) -> Iterator[tuple[Tensor, Tensor]]:
        """Yields each member's raw rewards, and what each step adds to its fragment's return."""
        origins = self.absorbing if self.knows_endings or batch.absorbed is None else self._statistics()[0][:, 0]
        for network, origin in zip_longest(self.networks, origins.float(), fillvalue=0.0):
            yield batch.run(network, origin)  # type: ignore[arg-type]

    @property
    def members(self) -> int:
        return len(self.networks)

    def scorer(self) -> "Ensemble":
        return self

    def save(self, directory: Path) -> None:
        header = {
            "signature": self.signature.to_json(),
            "network": plain(self.network_config),
            "settings": {name: getattr(self, name) for name in _SAVED},
            **({"features": asdict(self.features)} if self.features else {}),
        }
        save_weights(directory / REWARD_FILE, "reward", FORMAT_VERSION, header, self.state_dict())

    def move(self, hardware: Hardware) -> None:
        place(self.networks, hardware)
        self.device = hardware.device
        self.moments, self.absorbing = self.moments.to(self.device), self.absorbing.to(self.device)

    def fit(self, dataset: Comparisons) -> None:
        pass

    @torch.no_grad()
    def score(self, trajectories: Sequence[Trajectory]) -> np.ndarray:
        """Returns the normalised rewards of all the trajectories, end to end, as (members, steps)."""
        windows = [window for trajectory in trajectories for window in self._windows(trajectory)]
        origins, gains = self._normalisation()
        rewards = ((self._outputs([view for view, _ in windows]) - origins) * gains).float().cpu().numpy()
        if not np.isfinite(rewards).all():
            raise TrainingError("The reward model returned NaN or infinity. Try a lower reward.learning_rate.")
        if self.context > 1 and windows:
            rewards = rewards[:, np.concatenate([np.arange(len(view)) >= lead for view, lead in windows])]
        return rewards

    @torch.no_grad()
    def anchor(self, trajectories: Sequence[Trajectory]) -> None:
        """Fixes the absorbing state's output at each member's mean over these steps, which favours no ending.

        Comparisons cannot see a constant, so one output may be chosen freely. All others are then learned beside it.
        """
        self.absorbing = self._outputs([x.played() for x in trajectories]).mean(dim=1)

    @torch.no_grad()
    def normalise_by(self, trajectories: Sequence[Trajectory]) -> None:
        """Gives the members one scale, that of their mean reward over these steps, and each its own centre."""
        outputs = self._outputs([x.played() for x in trajectories]).double()
        centres, variance = outputs.mean(dim=1), outputs.mean(dim=0).var(correction=0)
        self.moments.copy_(torch.stack([torch.ones_like(centres), centres, centres.square() + variance], dim=1))

    def _outputs(self, trajectories: Sequence[Trajectory]) -> Tensor:
        outputs = [torch.empty(len(self.networks), 0, device=self.device)]
        for group in micro_batches(trajectories, len, self.micro_batch_steps):
            outputs.append(torch.stack([rewards for rewards, _ in self.run(self.batch(group))]))
        return torch.cat(outputs, dim=1)

    @torch.no_grad()
    def returns(self, queries: Iterable[Sequence[Trajectory]]) -> Tensor:
        """Returns the (members, fragments) returns of the queries' fragments, end to end, in units of log-odds."""
        returns = [torch.empty(len(self.networks), 0, device=self.device)]
        for group in micro_batches(queries, lambda sides: sum(map(len, sides)), self.micro_batch_steps):
            batch = self.batch([side for sides in group for side in sides])
            returns.append(torch.stack([fragment_returns(x, batch.lengths, self.discount) for _, x in self.run(batch)]))
        return torch.cat(returns, dim=1)

    def prefer(self, pairs: Iterable[Sequence[Trajectory]]) -> np.ndarray:
        """Returns the probability that the first of each pair is better, as (members, pairs)."""
        returns = self.returns(pairs)
        return (returns[:, ::2] - returns[:, 1::2]).double().sigmoid().cpu().numpy()

    def predict(self, comparisons: Sequence[Comparison]) -> np.ndarray:
        """Returns the members' mean probability that the first of each pair is better, as (pairs,)."""
        return self.prefer(c.query.open() for c in comparisons).mean(axis=0)

    def __call__(self, obs: Any, action: Any, next_obs: Any, terminated: Any = None) -> np.ndarray:
        """Returns the (steps,) rewards that the agent would get for a batch of unrelated transitions.

        `terminated` says which of them end their episode by themselves, as a crash or a goal does. A model that has
        learned of endings requires it.
        """
        return self.each(obs, action, next_obs, terminated).mean(axis=0)

    def spread(self, obs: Any, action: Any, next_obs: Any, terminated: Any = None) -> np.ndarray:
        """Returns the (steps,) deviation among the members, which is large where the labels leave the reward open."""
        return self.each(obs, action, next_obs, terminated).std(axis=0)

    def module(self) -> RewardModule:
        """Returns a copy that takes tensors, and whose rewards have gradients."""
        self._require_single_steps()
        networks = place(copy.deepcopy(self.networks), Hardware(self.device))
        on_tensors = self.features.on_tensors(self.signature.observation_space) if self.features else None
        return RewardModule(networks, *self._normalisation(), self.knows_endings, on_tensors)

    def _require_single_steps(self) -> None:
        if self.context > 1:
            raise UsageError("This reward depends on earlier steps. Call score([Trajectory(...)]) instead.")

    def each(self, obs: Any, action: Any, next_obs: Any, terminated: Any = None) -> np.ndarray:
        """Returns each member's rewards for such transitions, as (members, steps)."""
        self._require_single_steps()
        terminated = given_endings(terminated, self.knows_endings, otherwise=False)
        before, after, action = self._columns(obs), self._columns(next_obs), np.asarray(action)
        shape = self.signature.action_space.shape
        if (
            action.ndim == 0
            or action.shape[1:] != shape
            or {len(x) for x in (*before.values(), *after.values())} != {len(action)}
        ):
            raise UsageError(f"Expected an action of shape {shape} for each observation, not {action.shape}.")
        if np.shape(terminated) not in ((), (len(action),)):
            raise UsageError(f"Expected one flag in `terminated` for each step, not the shape {np.shape(terminated)}.")
        if not len(action):
            return np.empty((self.members, 0), np.float32)
        # As one trajectory, of which every other step is one of those given.
        states = {k: np.stack([v, after[k]], axis=1).reshape(-1, *v.shape[1:]) for k, v in before.items()}
        steps = Trajectory(states, action.repeat(2, axis=0)[:-1])
        rewards, ends = self.score([steps])[:, ::2], np.flatnonzero(np.broadcast_to(terminated, len(action)))
        rewards[:, ends] = self.score([replace(steps.cut(2 * x, 2 * x + 1), terminated=True) for x in ends.tolist()])
        return rewards

    def batch(self, trajectories: Sequence[Trajectory], steps: slice = EVERY_STEP) -> NetworkInputs:
        return NetworkInputs(self.with_features(trajectories), self.networks[0], self.device, steps)

    def with_features(self, trajectories: Sequence[Trajectory]) -> Sequence[Trajectory]:
        return self.features.added_to(trajectories) if self.features else trajectories

    def widened(self) -> "Ensemble":
        """Returns a view whose observations hold the features already, so that these can be varied on their own."""
        view = copy.copy(self)
        if self.features:
            view.signature, view.features = self.features.widened(self.signature), None
        return view

    def _columns(self, observations: Any) -> dict[str, np.ndarray]:
        space = self.signature.observation_space
        parts = column_spaces(space)
        given = to_columns(observations)
        if given.keys() != parts.keys():
            raise UsageError(f"Expected observations of {space}, not {sorted(given)}.")
        for key in filter(lambda key: is_image(parts[key]), parts):
            if (pixels := np.asarray(given[key])).dtype != np.uint8 and (pixels != pixels.astype(np.uint8)).any():
                raise UsageError("Images must have whole values from 0 to 255. These have been scaled.")
        columns = {key: maybe_transpose(np.asarray(given[key], part.dtype), part) for key, part in parts.items()}
        for key, column in columns.items():
            if column.ndim == 0 or column.shape[1:] != parts[key].shape:
                raise UsageError(f"Expected a batch of {parts[key]}, not an array of shape {column.shape}.")
            require_prepared(column, self.signature.preprocessing)
        return columns

    def _windows(self, trajectory: Trajectory) -> list[tuple[Trajectory, int]]:
        """Views that cover each step once, and how many of their leading steps are only context.

        A sequence network never sees more steps than it was trained on, and its windows overlap
        by half, so that each step has at least that much history where there is any.
        """
        if self._reads_whole:
            return [(trajectory, 0)]
        width = self.context if self.context > 1 else self.micro_batch_steps
        lead = self.context // 2
        return [
            (trajectory.cut(start, min(start + width, len(trajectory))), lead if start else 0)
            for start in range(0, max(len(trajectory) - lead, 1), width - lead)
        ]

    def _statistics(self) -> tuple[Tensor, Tensor]:
        """Returns the mean and the variance of the outputs, as (members, 1)."""
        weight, total, squares = self.moments.T[:, :, None]
        mean = total / weight.clamp(min=1e-30)
        return mean, squares / weight - mean**2

    def _normalisation(self) -> tuple[Tensor, Tensor]:
        """Returns what is taken off the members' outputs, and what they are then multiplied by, as (members, 1)."""
        mean, variance = self._statistics()
        origin = self.absorbing[:, None] if self.knows_endings else mean
        if self.scale is None or not self.version:
            return origin * self.knows_endings, torch.ones_like(origin)
        size = (variance + (mean - origin) ** 2).clamp(min=1e-8).sqrt()
        return origin * (self.centre or self.knows_endings), self.scale / size

    def state_dict(self) -> dict[str, Tensor]:
        return {
            **self.networks.state_dict(prefix="networks."),
            "moments": self.moments,
            "absorbing": self.absorbing,
            "version": torch.tensor(self.version),
        }

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self.networks.load_state_dict(
            {key.removeprefix("networks."): value for key, value in state.items() if key.startswith("networks.")}
        )
        self.moments.copy_(state["moments"])
        self.absorbing = state["absorbing"].to(self.device)
        self.version = int(state["version"])
