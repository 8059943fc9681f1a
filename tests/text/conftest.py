from pathlib import Path

import pytest

from tests import tiny


@pytest.fixture(scope="session")
def folders(tmp_path_factory):
    home = tmp_path_factory.mktemp("models")
    return {"plain": tiny.save(home / "plain"), "chat": tiny.save(home / "chat", "llama", tiny.TEMPLATE)}


@pytest.fixture
def settings(folders):
    Path("prompts.txt").write_text("".join(f"Prompt {number}:\n" for number in range(10)))
    return {
        "env.model": folders["plain"],
        "env.prompts": "prompts.txt",
        "env.score": "tests.tiny.letters",
        "env.reply_tokens": 6,
        "env.num_envs": 2,
        "agent.learning_rate": 0.01,
        "eval.episodes": 4,
        "threads": 1,
        "precision": "float32",  # On tiny layers, bfloat16 is far slower.
        "progress": False,
    }
