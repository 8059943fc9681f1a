"""A policy beside its starting model, on held-out prompts."""

from collections.abc import Mapping, Sequence
from itertools import cycle, islice, pairwise
from typing import Any

import numpy as np

from prefrl.text.chat import POLICY_ROLES
from prefrl.text.conversations import Sampler, TopP
from prefrl.text.model import LanguageModel
from prefrl.text.play import Episode, Player, divergences

_SAMPLES = 5
"""The number of conversations that the summary shows from before and after training."""


def evaluate(
    policy: LanguageModel,
    reference: LanguageModel,
    player: Player,
    samplers: Sequence[Sampler],
    seed: int,
    episodes: int,
    deterministic: bool,
) -> dict[str, Any]:
    """Returns entries for the summary. The samples are simply the first few."""
    if not episodes:
        return {"true_returns": []}
    prompts = list(islice(cycle(player.task.held_out), episodes))
    before, after = (
        player.play(model, prompts, 1, np.random.default_rng(seed), [*samplers, TopP(0)] if deterministic else samplers)
        for model in (reference, policy)
    )
    starts: list[float]
    returns: list[float]
    starts, returns = (
        player.task.returns(np.array([x.true_reward for x in played])).tolist() if player.has_reward else []
        for played in (before, after)
    )
    return {
        "true_returns": returns,
        "starting_return": float(np.mean(starts)) if starts else None,
        "kl": float(
            divergences([x.sample for x in after], reference).sum() / sum(len(x.sample.metadata) for x in after)
        ),
        "distinct_bigrams": _distinct_bigrams(after),
        "starting_distinct_bigrams": _distinct_bigrams(before),
        "held_out_prompts": 0 if player.task.held_out == player.task.training else len(player.task.held_out),
        "samples": [
            {"before": a.messages, "after": b.messages} for a, b in zip(before[:_SAMPLES], after, strict=False)
        ],
    }


def describe(result: Mapping[str, Any]) -> str:
    count = result["held_out_prompts"]
    prompts = f"{count:,} held-out prompts" if count else "the prompts of training, which are too few to hold any out"
    lines = [f"The first samples, unpicked, on {prompts}:"]
    for sample in result["samples"]:
        for when, messages in sample.items():
            said = (f"[{x['content']}]" if x["role"] in POLICY_ROLES else x["content"] for x in messages)
            lines.append(f"  {when:7}{repr(' '.join(said))[1:-1]}")
    start = (
        ""
        if result["starting_return"] is None
        else f"The starting model's true return is {result['starting_return']:.2f}. "
    )
    bigrams = (
        f"{result['distinct_bigrams']:.0%} of bigrams are distinct, against {result['starting_distinct_bigrams']:.0%}"
    )
    return "\n".join([*lines, f"{start}KL is {max(result['kl'], 0):.1f} nats a reply; {bigrams} at the start."])


def _distinct_bigrams(episodes: Sequence[Episode]) -> float:
    """Returns the share of the word bigrams in all replies that are distinct."""
    replies = [
        x["content"] for episode in episodes for x in episode.messages[1 - 2 * len(episode.sample.metadata) :: 2]
    ]
    bigrams = [pair for reply in replies for pair in pairwise(reply.lower().split())]
    return len(set(bigrams)) / max(len(bigrams), 1)
