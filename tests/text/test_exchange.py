import json
from pathlib import Path

import numpy as np
import peft
import pytest
import torch
import transformers

import prefrl
from prefrl.feedback.sources import open_comparisons
from prefrl.text.classifier import Classifier, trained_classifier
from prefrl.text.sources import open_labels
from tests import tiny

QUICK = "reward.batch_pairs=8 precision=float32"


@pytest.fixture
def pairs():
    rng = np.random.default_rng(0)

    def word(letters):
        return "".join(rng.choice(list(letters), rng.integers(3, 9)))

    rows = [
        {"prompt": f"Say {word('mno')}:", "chosen": f" {word('abc')}", "rejected": f" {word('xyz')}"} for _ in range(30)
    ]
    Path("pairs.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return rows


@torch.no_grad()
def stock_scores(folder, conversations):
    """Uses transformers alone."""
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    tokenizer, scores = transformers.AutoTokenizer.from_pretrained(folder), []
    for own in conversations:
        if tokenizer.chat_template:
            turns = [{**x, "role": role} for x, role in zip(own, ("user", "assistant"), strict=True)]
            inputs = tokenizer.apply_chat_template(turns, return_tensors="pt")
        else:
            inputs = tokenizer("".join(x["content"] for x in own), return_tensors="pt")
        scores.append(model(**inputs).logits.item())
    return np.array(scores)


def returns(reward, sides):
    return np.array([reward.score([side]).mean(axis=0).sum() for side in sides])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "more"),
    [
        ("plain", ""),
        ("plain", "reward.members=2"),
        ("plain", "reward.network.lora.rank=2 reward.network.gradient_checkpointing=true"),
        ("chat", "reward.network.lora.rank=2 +reward.network.kwargs.dtype=bfloat16"),
        ("chat", "reward.network.frozen=false reward.learning_rate=1e-3"),
        ("bert", "reward.network.lora.rank=2"),
    ],
)
def test_an_exported_reward_scores_as_ours_does_but_for_a_constant(kind, more, pairs, folders, cli):
    model = folders.get(kind) or tiny.save_reward_model("start", kind)
    status, _, error = cli(f"fit data=pairs.jsonl reward.network.model={model} run_dir=run threads=1 {QUICK} {more}")
    assert status == 0, error
    assert cli("export run out --reward")[0] == 0
    assert "--force" in cli("export run out --reward")[2]
    sides = [side for c in open_labels("pairs.jsonl", model) for side in c.query.open()]
    ours, theirs = returns(prefrl.load_reward("run"), sides), stock_scores("out", [x.messages for x in sides])
    assert np.mean(ours[::2] > ours[1::2]) > 0.8
    assert np.std(ours - theirs) < (0.05 if "bfloat16" in more else 1e-3) * np.std(ours)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["gpt2", "llama", "bloom", "bert"])
def test_an_imported_reward_scores_as_it_did(kind, settings):
    model = tiny.save_reward_model("model", kind, tiny.TEMPLATE if kind == "llama" else None)
    taught = prefrl.train(
        "prompts", steps=200, labels=8, config={**settings, "env.score": None, "env.reward_model": model}
    )
    comparisons = list(open_comparisons(taught.run_dir))
    sides = [side for c in comparisons for side in c.query.open()]
    expected = stock_scores(model, [x.messages for x in sides])
    assert [c.p_first for c in comparisons] == (expected[::2] > expected[1::2]).tolist()

    frozen = prefrl.train("prompts", reward="frozen", steps=100, config={**settings, "reward.path": model})
    slow = {"reward.network.model": model, "reward.learning_rate": 1e-12}
    tuned = prefrl.train("prompts", steps=200, labels=8, config={**settings, **slow})
    for reward in (frozen.reward, prefrl.load_reward(frozen.run_dir), tuned.reward):
        assert returns(reward, sides) == pytest.approx(expected, abs=1e-4)
    assert Classifier(model, {}).packs == (kind in ("gpt2", "llama"))


def test_an_adapter_with_a_head_is_imported_whole(folders):
    base = transformers.AutoModelForSequenceClassification.from_pretrained(folders["chat"], num_labels=1)
    model = peft.get_peft_model(base, peft.LoraConfig(task_type="SEQ_CLS", init_lora_weights=False)).eval()
    model.save_pretrained("adapter")
    reader, talk = (
        trained_classifier("adapter"),
        [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}],
    )
    expected = model(torch.tensor(reader.tokens(talk))[None]).logits.item()
    assert reader.scores(reader.features([talk])).item() == pytest.approx(expected, abs=1e-5)


def test_a_pair_reads_its_prompt_once_and_gives_the_features_of_separate_passes(folders):
    reader, lengths = Classifier(folders["plain"], {}), []
    talks = [[{"role": "prompt", "content": "p" * 40}, {"role": "completion", "content": x}] for x in ("ab", "", "cde")]
    separate = torch.cat([reader.features([own]) for own in talks])
    reader.module.get_input_embeddings().register_forward_pre_hook(lambda _, x: lengths.append(x[0].numel()))
    assert torch.allclose(reader.features(talks), separate, atol=1e-5)
    assert lengths == [43 + 43]


def test_what_transformers_cannot_hold_or_give_is_refused(pairs, folders, settings, cli):
    fit = "fit data=pairs.jsonl threads=1 reward.network.model="
    cli(f"{fit}{folders['plain']} reward.network.readout=mean run_dir=run")
    assert "readout=last" in cli("export run out --reward")[2]
    assert not Path("out").exists()
    assert "has 2 outputs" in cli(f"{fit}{tiny.save_classifier('two')}")[2]
    with pytest.raises(prefrl.UsageError, match="no trained head"):
        prefrl.train("prompts", reward="frozen", config={**settings, "reward.path": folders["plain"]})


def test_a_dataset_is_found_by_its_name_on_the_hub(pairs, folders, cli, monkeypatch, tmp_path):
    cached = tmp_path / "hub/datasets--lab--votes"
    shards = cached / f"snapshots/{'a' * 40}/data"
    shards.mkdir(parents=True)
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text("a" * 40)
    Path("pairs.jsonl").rename(shards / "train.jsonl")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    fit = f"fit reward.network.model={folders['plain']} threads=1 holdout=0"
    assert "Fitted 30 comparisons" in cli(f"{fit} data=lab/votes")[1]
    assert "no file at lab/other" in cli(f"{fit} data=lab/other")[2]


@pytest.mark.slow
def test_trl_trains_on_the_exported_pairs_and_reward(settings, folders, cli):
    from examples.to_trl import dpo, grpo

    prefrl.train("prompts", steps=300, labels=12, run_dir="run", config={**settings, "reward.network.readout": "last"})
    assert (cli("export run pairs.jsonl")[0], cli("export run reward --reward")[0]) == (0, 0)
    short = {"max_steps": 1, "per_device_train_batch_size": 4, "use_cpu": True, "bf16": False, "logging_steps": 1}
    assert dpo(folders["plain"], "pairs.jsonl", **short).state.log_history[0]["loss"] == pytest.approx(
        np.log(2), abs=0.01
    )
    trainer = grpo(folders["plain"], "pairs.jsonl", "reward", num_generations=4, max_completion_length=6, **short)
    assert trainer.state.log_history[0]["reward_std"] > 0
