"""Hugging Face models and tokenisers, by hub name or folder."""

import json
import tempfile
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from prefrl.errors import TransientError, UsageError, missing_extra
from prefrl.formats.storage import check_finite
from prefrl.text.adapters import require_peft

POLICY_FOLDER = "policy"


def load(kind: str, name: str | Path, *, merge: bool = True, **options: Any) -> Any:
    """Loads `name` with the Auto class of transformers that `kind` names. Models come in float32, with dropout off.

    The adapter of a PEFT folder is merged into its base model, unless `merge` is off.
    """
    if not find_spec("transformers"):
        raise missing_extra("A language model", "text")
    import transformers

    transformers.logging.disable_progress_bar()
    folder = Path(str(name)).expanduser()
    if not folder.exists() and (folder.is_absolute() or str(name).startswith(".") or len(folder.parts) > 2):
        raise UsageError(f"There is no model at {name}. Give a folder, or a name on the Hugging Face hub.")
    place, is_model = str(folder.absolute() if folder.exists() else name), kind.startswith("AutoModel")
    options = {"dtype": torch.float32, **options}
    if not is_model:  # A tokeniser would keep this, and later fail to save it.
        del options["dtype"]
    verbosity = transformers.logging.get_verbosity()
    try:
        if adapter := transformers.utils.find_adapter_config_file(place, revision=options.get("revision")):
            require_peft()
            if merge or not is_model:
                return _load_adapted(kind, place, Path(adapter), options)
        if "num_labels" in options:  # It would report the new head as missing.
            transformers.logging.set_verbosity_error()
        return getattr(transformers, kind).from_pretrained(place, **options)
    except (OSError, ValueError, RuntimeError, TypeError, KeyError) as error:
        passing = isinstance(error, TransientError) or _failed_download(error)
        message = f"Cannot load {name} with {kind}: {str(error).strip().splitlines()[0]}"
        raise (TransientError if passing else UsageError)(message) from None
    finally:
        transformers.logging.set_verbosity(verbosity)


def _load_adapted(kind: str, place: str, adapter: Path, options: dict[str, Any]) -> Any:
    from peft import PeftModel

    adapter_config = json.loads(adapter.read_text())
    base, classifies = adapter_config["base_model_name_or_path"], adapter_config.get("task_type") == "SEQ_CLS"
    if kind == "AutoTokenizer" and adapter.with_name("tokenizer_config.json").exists():
        return import_module("transformers").AutoTokenizer.from_pretrained(place, **options)
    loaded = load(kind, base, **options)
    if kind == "AutoConfig" and classifies:  # The adapter holds the head.
        loaded.update({"architectures": ["PeftModelForSequenceClassification"], "num_labels": 1})
    if not kind.startswith("AutoModel"):
        return loaded
    if classifies or loaded.can_generate():
        return PeftModel.from_pretrained(loaded, place).merge_and_unload().eval()
    loaded.base_model.load_state_dict(load("AutoModelForCausalLM", place, dtype=loaded.dtype).base_model.state_dict())
    return loaded


def fetched(dataset: str) -> Path:
    """Returns the folder of a dataset `OWNER/NAME` or `OWNER/NAME/SUBFOLDER` of the hub, in the hub's own cache."""
    if not find_spec("huggingface_hub"):
        raise missing_extra("A dataset of the Hugging Face hub", "text")
    from huggingface_hub import snapshot_download

    owner, name, *inner = dataset.split("/")
    try:
        folder = snapshot_download(f"{owner}/{name}", repo_type="dataset", allow_patterns="/".join([*inner, "*"]))
    except (OSError, ValueError) as error:
        message = f"There is no file at {dataset}, and the hub gave no such dataset: {str(error).splitlines()[0]}"
        raise (TransientError if _failed_download(error) else UsageError)(message) from None
    return Path(folder, *inner)


def has_head(config: Any) -> bool:
    return any(name.endswith("ForSequenceClassification") for name in config.architectures or ())


def _failed_download(error: BaseException | None) -> bool:
    """Returns whether the hub could not be reached or was busy, as opposed to not having the model."""
    if error is None:
        return False
    status = getattr(getattr(error, "response", None), "status_code", 0)
    kinds = {kind.__name__ for kind in type(error).__mro__}
    passing = status == 429 or status >= 500 or kinds & {"TransportError", "ConnectionError", "LocalEntryNotFoundError"}
    return bool(passing) or _failed_download(error.__cause__)


def save_policy(model: Any, tokenizer: Any, run_dir: Path) -> None:
    """Saves the policy for `from_pretrained`. Each file is replaced at once, and only the weights ever change."""
    check_finite(model.state_dict(), "agent")
    (run_dir / POLICY_FOLDER).mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=run_dir, ignore_cleanup_errors=True) as partial:
        model.save_pretrained(partial)
        tokenizer.save_pretrained(partial)
        for path in filter(Path.is_file, Path(partial).iterdir()):
            path.replace(run_dir / POLICY_FOLDER / path.name)
