"""Hands a run's labels to TRL's DPO, or its reward model to GRPO. See docs/text.md."""

from typing import Any

from datasets import Dataset
from trl import DPOConfig, DPOTrainer, GRPOConfig, GRPOTrainer


def dpo(model: str, pairs: str, **options: Any) -> DPOTrainer:
    trainer = DPOTrainer(model, args=DPOConfig("dpo", **options), train_dataset=Dataset.from_json(pairs))
    trainer.train()
    return trainer


def grpo(model: str, pairs: str, reward: str, **options: Any) -> GRPOTrainer:
    prompts = Dataset.from_json(pairs).select_columns("prompt")
    trainer = GRPOTrainer(model, reward_funcs=reward, args=GRPOConfig("grpo", **options), train_dataset=prompts)
    trainer.train()
    return trainer
