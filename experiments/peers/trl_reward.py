"""TRL's `RewardTrainer` with LoRA. Its time includes loading the model and tokenising, and not the evaluation."""

import json
import sys
import tempfile
import time
from importlib.metadata import version
from typing import Any

import torch
from datasets import Dataset
from peft import LoraConfig
from trl import RewardConfig, RewardTrainer


def main(work: dict[str, Any]) -> None:
    torch.set_num_threads(work["threads"])
    training, held_out = (Dataset.from_json(work[name]) for name in ("training", "held_out"))
    started = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        config = RewardConfig(
            folder,
            max_steps=work["updates"],
            per_device_train_batch_size=work["batch_pairs"],
            learning_rate=work["learning_rate"],
            gradient_checkpointing=False,
            use_cpu=True,
            bf16=work["bfloat16"],
            save_strategy="no",
            seed=work["seed"],
            disable_tqdm=True,
        )
        lora = LoraConfig(task_type="SEQ_CLS", r=work["rank"], lora_alpha=2 * work["rank"], target_modules="all-linear")
        trainer = RewardTrainer(work["model"], config, train_dataset=training, eval_dataset=held_out, peft_config=lora)
        trainer.train()
        seconds = time.perf_counter() - started
        accuracy = trainer.evaluate()["eval_accuracy"]
    weights = sum(x.numel() for x in trainer.model.parameters() if x.requires_grad)
    print(json.dumps({"seconds": seconds, "accuracy": accuracy, "weights": weights, "version": version("trl")}))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
