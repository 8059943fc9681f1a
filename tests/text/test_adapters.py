import json
from pathlib import Path

import peft
import pytest
import torch
import transformers

import prefrl
from tests import toys

pytestmark = pytest.mark.slow

TOKENS = torch.arange(2, 12)[None]


@torch.no_grad()
def logits(model):
    return model.cpu()(TOKENS).logits.float()


def train(settings, run_dir=None, **more):
    return prefrl.train("prompts", steps=600, labels=16, run_dir=run_dir, config={**settings, **more})


@pytest.mark.parametrize("kind", ["plain", "chat"])
def test_peft_loads_the_adapter_and_a_run_goes_on_from_it(kind, settings, folders, cli):
    settings |= {"env.model": folders[kind]}
    result = train(settings, "run", **{"agent.lora.rank": 2})
    base = transformers.AutoModelForCausalLM.from_pretrained(folders[kind])
    start, learned = logits(base), logits(result.agent)
    assert (learned - start).abs().max() > 0.01
    assert not Path("run/policy/model.safetensors").exists()
    for loaded in (peft.PeftModel.from_pretrained(base, "run/policy"), prefrl.load_agent("run")):
        assert torch.allclose(logits(loaded), learned, atol=1e-4)
    assert json.loads(cli("eval run --json")[1])["kl"] == pytest.approx(result.summary["kl"], abs=1e-3)

    for more in ({}, {"agent.lora.rank": 2}):
        still = train({**settings, "env.model": "run/policy", "agent.learning_rate": 1e-12}, **more)
        assert torch.allclose(logits(prefrl.load_agent(still.run_dir)), learned, atol=1e-4)
        moved = train({**settings, "env.model": "run/policy"}, **more)
        assert torch.allclose(logits(prefrl.load_agent(moved.run_dir)), logits(moved.agent), atol=1e-4)
        assert (logits(moved.agent) - learned).abs().max() > 0.01
    with pytest.raises(prefrl.UsageError, match="adapter of rank 2"):
        train({**settings, "env.model": "run/policy", "agent.lora.rank": 4})


@pytest.mark.parametrize(
    "more",
    [
        {},
        {"reward.network.readout": "last"},
        {"env.kwargs.dtype": "bfloat16"},
        {"env.kwargs.dtype": "bfloat16", "agent.lora.rank": 2, "reward.network.lora.rank": 2, "precision": "auto"},
    ],
    ids=str,
)
def test_a_resumed_run_has_the_weights_of_an_unbroken_one(more, settings):
    def stop(metrics):
        if metrics["reward_version"] > 1:
            raise KeyboardInterrupt

    settings |= {**more, "checkpoint.seconds": 0, "round_steps": 100}
    with pytest.raises(KeyboardInterrupt):
        prefrl.train("prompts", steps=600, labels=16, run_dir="broken", on_round=stop, config=settings)
    resumed, unbroken = train(settings, "broken"), train(settings, "whole")
    assert toys.same_weights(resumed.agent, unbroken.agent)
    assert toys.same_weights(resumed.reward.networks, unbroken.reward.networks)
    assert resumed.reward.network_config["kwargs"] == ({"dtype": "bfloat16"} if "env.kwargs.dtype" in more else {})


def test_gradient_checkpointing_computes_blocks_again_and_changes_no_weight(settings, monkeypatch):
    settings |= {"agent.lora.rank": 2, "reward.network.lora.rank": 2}
    block, passes = transformers.models.gpt2.modeling_gpt2.GPT2Block, []
    forward = block.forward
    monkeypatch.setattr(block, "forward", lambda *args, **kwargs: passes.append(1) or forward(*args, **kwargs))
    plain, once = train(settings), len(passes)
    frugal = train({**settings, "agent.gradient_checkpointing": True, "reward.network.gradient_checkpointing": True})
    assert len(passes) > 2 * once
    assert torch.allclose(logits(plain.agent), logits(frugal.agent), atol=1e-5)
