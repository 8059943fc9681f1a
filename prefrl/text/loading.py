"""Hugging Face models and tokenisers, by hub name or folder."""

import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from prefrl.errors import UsageError, missing_extra
from prefrl.formats.storage import check_finite

POLICY_FOLDER = "policy"


def load(kind: str, name: str | Path, **options: Any) -> Any:
    """`kind` is one of transformers' Auto classes. Models come in float32, with dropout off."""
    if not find_spec("transformers"):
        raise missing_extra("A language model", "text")
    import transformers

    transformers.logging.disable_progress_bar()
    folder = Path(str(name)).expanduser()
    if not folder.exists() and (folder.is_absolute() or str(name).startswith(".") or len(folder.parts) > 2):
        raise UsageError(f"There is no model at {name}. Give a folder, or a name on the Hugging Face hub.")
    options = {"dtype": torch.float32, **options} if kind.startswith("AutoModel") else options
    try:
        return getattr(transformers, kind).from_pretrained(str(folder if folder.exists() else name), **options)
    except (OSError, ValueError, RuntimeError) as error:
        raise UsageError(f"Cannot load {name} with {kind}: {str(error).strip().splitlines()[0]}") from None


def save_policy(model: Any, tokenizer: Any, run_dir: Path) -> None:
    """Saves the policy for `from_pretrained`. Each file is replaced at once, and only the weights ever change."""
    check_finite(model.state_dict(), "agent")
    (run_dir / POLICY_FOLDER).mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=run_dir) as partial:
        model.save_pretrained(partial)
        tokenizer.save_pretrained(partial)
        for path in filter(Path.is_file, Path(partial).iterdir()):
            path.replace(run_dir / POLICY_FOLDER / path.name)
