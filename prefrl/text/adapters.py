"""Ways to train a language model in little memory: LoRA through PEFT, and recomputed activations."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from typing import Any

from torch import nn
from torch.utils.checkpoint import checkpoint

from prefrl.config.parts import LoraSettings
from prefrl.errors import UsageError, missing_extra


def require_peft() -> None:
    if not find_spec("peft"):
        raise missing_extra("LoRA", "text")


def adapt(module: Any, lora: LoraSettings, key: str) -> None:
    """Leaves only a float32 adapter to learn: the one that `module` came with, or else a new one."""
    require_peft()
    from peft import LoraConfig

    for adapter in getattr(module, "peft_config", {}).values():
        if (rank := getattr(adapter, "r", None)) != lora.rank:
            raise UsageError(
                f"The model has an adapter of rank {rank}, but {key}.rank is {lora.rank}. Give that "
                "rank to train it on, or null to merge it into the model."
            )
        break
    else:
        assert lora.rank
        conv1d = any(type(part).__name__ == "Conv1D" for part in module.modules())
        config = LoraConfig(
            r=lora.rank,
            lora_alpha=lora.alpha or 2 * lora.rank,
            target_modules=lora.targets or _linear_layers(module),
            fan_in_fan_out=conv1d,
            task_type="CAUSAL_LM" if module.can_generate() else None,
        )
        try:
            module.add_adapter(config)
        except ValueError as error:
            raise UsageError(f"{key}.targets does not fit this model: {error}") from None
    for name, weight in module.eval().named_parameters():
        weight.requires_grad_("lora_" in name)
        weight.data = weight.data.float() if weight.requires_grad else weight.data


def _linear_layers(module: nn.Module) -> list[str]:
    inside = {id(part) for part in blocks_of(module).modules() if type(part).__name__ in ("Linear", "Conv1D")}
    return [name for name, part in module.named_modules() if id(part) in inside]


def blocks_of(module: nn.Module) -> nn.ModuleList:
    lists = [part for part in module.modules() if isinstance(part, nn.ModuleList)]
    if not lists:
        raise UsageError(
            "This model has no list of blocks. Set agent.layers=null, and turn LoRA and checkpointing off."
        )
    return max(lists, key=lambda part: sum(x.numel() for x in part.parameters()))


@contextmanager
def recomputing(module: nn.Module, enabled: bool) -> Iterator[None]:
    """Has the backward pass compute each block again. transformers' own switch would also turn dropout on."""
    blocks = list(blocks_of(module)) if enabled else []
    for block in blocks:
        vars(block)["forward"] = partial(checkpoint, block.forward, use_reentrant=False)
    try:
        yield
    finally:
        for block in blocks:
            del vars(block)["forward"]
