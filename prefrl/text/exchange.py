"""Reward models that come from transformers, and go back to it."""

import tempfile
from pathlib import Path
from typing import Any

import torch
from torch import nn

from prefrl.errors import UsageError
from prefrl.formats.signature import is_text
from prefrl.rewards.building import RewardContext
from prefrl.rewards.ensemble import Ensemble
from prefrl.rewards.saved import load_ensemble, make_network
from prefrl.targets import path_of
from prefrl.text.classifier import require_head
from prefrl.text.scorer import ConversationReward

_MICRO_BATCH_STEPS = 4_096


def import_reward(name: str, run: RewardContext) -> Ensemble:
    """Returns a sequence classifier as a frozen reward model, which gives its scores unchanged."""
    require_head(name)
    network_config = {"_target_": path_of(ConversationReward), "model": name, "frozen": True}
    ensemble = Ensemble(
        [make_network(network_config, run.signature, run.context)],
        run.signature,
        run.hardware,
        network_config=network_config,
        context=run.context,
        discount=1.0,
        scale=None,
        centre=False,
        micro_batch_steps=_MICRO_BATCH_STEPS,
    )
    ensemble.version = 1
    return ensemble


@torch.no_grad()
def export_reward(run_dir: Path, folder: Path) -> None:
    """Writes the mean of a run's reward networks for `AutoModelForSequenceClassification`, with its tokeniser.

    A head without a bias cannot hold the centre of the features. Its scores then differ from ours by a constant.
    """
    ensemble = load_ensemble(run_dir)
    members = [network for network in ensemble.networks if isinstance(network, ConversationReward)]
    if not is_text(ensemble.signature):
        raise UsageError(f"The reward model of a control task is exported as ONNX. Name the file {folder.stem}.onnx.")
    if not members:
        raise UsageError(
            f"transformers has no model like the reward in {run_dir}. It takes those of text with "
            f"reward.network.readout=last. For a text run, `prefrl fit data={run_dir}` makes one from the same labels."
        )
    if len({id(member.reader) for member in members}) > 1:
        raise UsageError("The members of this ensemble each have their own backbone. Fit one with reward.members=1.")
    if not ensemble.version:
        raise UsageError(f"The reward model in {run_dir} has not been fitted yet.")
    reader = members[0].reader
    stock = _without_adapter(reader.module)
    head = [part for part in stock.modules() if isinstance(part, nn.Linear)][-1]
    for weights, bias in (member.linear_head() for member in members):
        head.weight.add_(weights / len(members))
        if head.bias is not None:
            head.bias.add_(bias / len(members))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as partial:
            stock.save_pretrained(partial)
            reader.chat.tokenizer.save_pretrained(partial)
            for path in Path(partial).iterdir():
                path.replace(folder / path.name)
    except OSError as error:
        raise UsageError(f"Cannot write {folder} ({error.strerror}).") from None


def _without_adapter(module: Any) -> Any:
    """Returns a float32 copy of the model, with its adapter merged in."""
    weights = {name: x.float() for name, x in module.state_dict().items() if "lora_" not in name}
    for name, layer in module.named_modules():
        for adapter in getattr(layer, "lora_A", ()):
            weights[f"{name}.base_layer.weight"] = weights[f"{name}.base_layer.weight"] + layer.get_delta_weight(
                adapter
            )
    weights = {name.replace(".base_layer.", "."): x.clone() for name, x in weights.items()}
    return type(module).from_pretrained(None, config=module.config, state_dict=weights, dtype=torch.float32)
