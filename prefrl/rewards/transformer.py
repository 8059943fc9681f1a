"""A causal transformer over steps (Kim et al. 2023, *Preference Transformer*)."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from gymnasium import Space
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from prefrl.errors import UsageError
from prefrl.rewards.networks import StepFeatures, bounded
from prefrl.sequences import block_causal_mask

_BIAS_GAIN = 20
"""The factor on the distance bias. Without it, Adam's steps are too small for a head to settle on one distance."""


class Transformer(nn.Module):
    """Takes packed rows. The settings are documented in `configs/reward/transformer.yaml`.

    Attention knows how far back a step lies, not where the fragment began: fragments start
    anywhere in an episode, so an absolute position would mean nothing.
    """

    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        context: int,
        inputs: Sequence[str],
        encoder: Mapping[str, Any],
        width: int,
        layers: int,
        heads: int,
        importance: bool,
        bound: float | None,
    ) -> None:
        super().__init__()
        if width % heads:
            raise UsageError(f"reward.network.width={width} must be a multiple of reward.network.heads={heads}.")
        self.inputs = tuple(inputs)
        self.bound = bound
        self.features = StepFeatures(observation_space, action_space, inputs, encoder)
        self.embed = nn.Sequential(nn.Linear(self.features.features_dim, width), nn.GELU(), nn.Linear(width, width))
        self.blocks = nn.ModuleList(_Block(width, heads) for _ in range(layers))
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, 1)
        self.judge = nn.Linear(width, 2 * width) if importance else None
        # Learned, but starting as in ALiBi (Press et al. 2022): each head fades at its own rate.
        slopes = 2.0 ** -torch.arange(heads)
        self.distance_bias = nn.Parameter(-slopes[:, None] * torch.arange(context) / _BIAS_GAIN)

    def forward(self, obs: Any, action: Any, next_obs: Any, position_ids: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        """Returns (rows, width) rewards and, with `importance`, weights that average 1 over each fragment."""
        steps = self.features(*(_flatten_rows(x) for x in (obs, action, next_obs)))
        hidden = self.embed(steps).unflatten(0, position_ids.shape)
        index = torch.arange(position_ids.shape[1], device=position_ids.device)
        distance = (index[:, None] - index).clamp(0, self.distance_bias.shape[1] - 1)
        causal = block_causal_mask(position_ids)
        bias = torch.where(causal[:, None], (self.distance_bias * _BIAS_GAIN)[:, distance], -torch.inf)
        for block in self.blocks:
            hidden = block(hidden, bias)
        hidden = self.norm(hidden)
        rewards = bounded(self.head(hidden)[..., 0], self.bound)
        if self.judge is None:
            return rewards
        # Importance is judged with hindsight, so this attention runs both ways within a fragment.
        query, key = self.judge(hidden).chunk(2, dim=-1)
        scores = query @ key.mT / query.shape[-1] ** 0.5
        return rewards, scores.masked_fill(~(causal | causal.mT), -torch.inf).softmax(dim=-1).sum(dim=1)


class _Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.mix = nn.Linear(width, width)
        self.dense = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )

    def forward(self, hidden: Tensor, bias: Tensor) -> Tensor:
        query, key, value = self.project(hidden).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = scaled_dot_product_attention(query, key, value, bias)
        hidden = hidden + self.mix(attended.transpose(1, 2).flatten(2))
        return hidden + self.dense(hidden)


def _flatten_rows(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: part.flatten(0, 1) for key, part in value.items()}
    return None if value is None else value.flatten(0, 1)
