"""Where each round's metrics go: `metrics.jsonl`, TensorBoard, and Weights & Biases if asked."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from torch.utils.tensorboard import SummaryWriter

from prefrl.config.secrets import without_secrets
from prefrl.config.sections import WandbSettings
from prefrl.errors import TransientError, UsageError, missing_extra
from prefrl.formats.storage import write_text
from prefrl.runs.directory import METRICS_FILE, read_metrics, read_run
from prefrl.targets import plain


def wandb_options(settings: WandbSettings) -> dict[str, Any] | None:
    """Returns the arguments of `wandb.init`, or None if the run is not to be logged there."""
    if settings.project and not find_spec("wandb.sdk" if find_spec("wandb") else "wandb"):
        raise missing_extra("wandb.project", "wandb")
    return settings.keywords() if settings.project else None


@contextmanager
def logs(directory: Path, wandb: Mapping[str, Any] | None, steps: int) -> Iterator[Callable[[Mapping[str, Any]], None]]:
    """Yields the function that logs a round. Whatever was logged after `steps` is dropped: it is played again."""
    path = directory / METRICS_FILE
    write_text(path, "".join(json.dumps(line) + "\n" for line in read_metrics(directory) if line["steps"] <= steps))
    with ExitStack() as stack:
        file = stack.enter_context(path.open("a", buffering=1))
        board = stack.enter_context(SummaryWriter(str(directory / "tensorboard"), purge_step=steps + 1))
        remote = stack.enter_context(_wandb_run(directory, wandb)) if wandb else None

        def log(metrics: Mapping[str, Any]) -> None:
            file.write(json.dumps(metrics, allow_nan=False) + "\n")
            known = {name: value for name, value in metrics.items() if value is not None}
            for name in known.keys() - {"steps"}:
                board.add_scalar(name, known[name], metrics["steps"])
            if remote:
                remote.log(known, step=metrics["steps"])

        yield log


def _wandb_run(directory: Path, options: Mapping[str, Any]) -> Any:
    import wandb

    # A requeued job carries on under the same id.
    settings, origin = read_run(directory)
    identity = hashlib.sha256(f"{directory.resolve()}{origin.id}".encode()).hexdigest()[:16]
    try:
        return wandb.init(
            **options,
            name=directory.name,
            id=identity,
            resume="allow",
            dir=str(directory),
            config=without_secrets(plain(settings)),
        )
    except wandb.Error as error:
        kind = TransientError if isinstance(error, wandb.errors.CommError) else UsageError
        raise kind(f"Weights & Biases refuses the run: {error} For no account, use wandb.mode=offline.") from None
