"""Teaches a chat model through LoRA, with a kill on the way: python -m experiments.lora [key=value ...].

The run stays under runs/experiments/lora. PEFT and transformers alone then load its adapter, and answer new remarks.
"""

import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import peft
import torch
import transformers

from experiments.record import train, write
from prefrl.runs.directory import read_metrics

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SETTINGS = f"env=dialogue env.model={MODEL} agent.lora.rank=16 +env.kwargs.dtype=bfloat16 steps=32_000 eval.episodes=48"
SETTINGS += " agent.learning_rate=1.5e-3 agent.anneal=false agent.kl_penalty=0.05 agent.kl_target=null"
RUN_DIR = Path("runs/experiments/lora")
_KILL_AFTER_STEPS = 12_000
_REMARKS = ["I painted the fence today.", "My sister has moved to Oslo.", "The bus was late again.", "I made soup."]


def killed_at(settings: list[str]) -> int:
    """Starts the run, and returns the steps that it had logged when it got SIGKILL."""
    command = [sys.executable, "-m", "prefrl", "train", *settings, f"run_dir={RUN_DIR}", "progress=false"]
    with subprocess.Popen(command) as run:
        while run.poll() is None:
            time.sleep(5)
            rows = read_metrics(RUN_DIR)
            if rows and rows[-1]["steps"] > _KILL_AFTER_STEPS:
                run.kill()
                return rows[-1]["steps"]
    sys.exit(f"The run ended before it could be killed. Delete {RUN_DIR} to start afresh.")


def replies(model: Any) -> list[str]:
    tokenizer, texts = transformers.AutoTokenizer.from_pretrained(MODEL), []
    torch.manual_seed(0)
    for remark in _REMARKS:
        inputs: Any = tokenizer.apply_chat_template(
            [{"role": "user", "content": remark}], add_generation_prompt=True, return_dict=True, return_tensors="pt"
        )
        tokens = model.generate(**inputs, max_new_tokens=20, do_sample=True, top_k=0)
        texts.append(str(tokenizer.decode(tokens[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True)))
    return texts


def main() -> None:
    settings = [*SETTINGS.split(), *sys.argv[1:]]
    figures: dict[str, Any] = {"settings": settings, "killed_at_steps": killed_at(settings)}
    summary = train(settings, RUN_DIR)[0]
    keys = ("starting_return", "true_return", "kl", "starting_distinct_bigrams", "distinct_bigrams", "labels", "wall_s")
    base = transformers.AutoModelForCausalLM.from_pretrained(MODEL)
    figures |= {key: summary[key] for key in keys} | {"remarks": _REMARKS, "replies_before": replies(base)}
    write("lora", {**figures, "replies_after": replies(peft.PeftModel.from_pretrained(base, RUN_DIR / "policy"))})


if __name__ == "__main__":
    main()
