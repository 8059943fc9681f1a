"""Forked replies beside `generate`, and a merged pass beside a pass per turn: python -m experiments.forking."""

import numpy as np
import torch

from experiments.record import best_seconds, write
from prefrl.compute.hardware import available_cpus, tuned_for
from prefrl.sequences import Turn, merge
from prefrl.text import Executor, LanguageModel
from prefrl.text.loading import load

MODELS = ("distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct")
PROMPT, REPLIES, NEW, TURNS = 512, 8, 16, 8


def measure(name: str, repeats: int) -> dict[str, float]:
    model, rng = LanguageModel(load("AutoModelForCausalLM", name)), np.random.default_rng(0)
    prompt = rng.integers(100, 20_000, PROMPT)

    def forked() -> None:
        executor = Executor(model)
        root = executor.start(prompt)
        executor.reply([root.fork() for _ in range(REPLIES)], NEW)

    def generated() -> None:
        tokens = torch.tensor(prompt)[None]
        options = {"max_new_tokens": NEW, "min_new_tokens": NEW, "do_sample": True, "top_k": 0, "pad_token_id": 0}
        model.module.generate(tokens, attention_mask=torch.ones_like(tokens), num_return_sequences=REPLIES, **options)

    executor = Executor(model)
    talk = executor.start(prompt[:32])
    for turn in range(TURNS):
        executor.reply([talk], NEW + 1, lambda _, reply: len(reply) == NEW)
        talk.prompt(prompt[32 * (turn + 1) : 32 * (turn + 2)])
    whole = merge(talk.turns)
    # A pass per turn reads the history again, and is spared its logits too.
    ends = np.cumsum([len(turn.context) + NEW for turn in talk.turns])
    singles = [
        merge([Turn(whole.tokens[: end - NEW], x.response, x.logprobs)])
        for end, x in zip(ends, talk.turns, strict=True)
    ]
    ((packed, _),) = model.logprobs([whole])
    seconds = {
        "forked_s": best_seconds(forked, repeats),
        "generate_s": best_seconds(generated, repeats),
        "merged_s": best_seconds(lambda: list(model.logprobs([whole])), 2 * repeats),
        "per_turn_s": best_seconds(lambda: [list(model.logprobs([x])) for x in singles], 2 * repeats),
    }
    return {
        **seconds,
        "fork_ratio": seconds["generate_s"] / seconds["forked_s"],
        "merge_ratio": seconds["per_turn_s"] / seconds["merged_s"],
        "largest_logprob_gap": float(np.abs(packed.numpy() - whole.logprobs[whole.loss_mask == 1]).max()),
    }


if __name__ == "__main__":
    with torch.no_grad(), tuned_for(True, available_cpus()):
        write("forking", {name: measure(name, repeats) for name, repeats in zip(MODELS, (2, 1), strict=True)})
