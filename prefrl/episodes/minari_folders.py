"""Where Minari keeps its datasets, for those who need not import it."""

import os
from pathlib import Path


def folder_of(dataset_id: str) -> Path:
    return Path(os.environ.get("MINARI_DATASETS_PATH") or Path.home() / ".minari" / "datasets", dataset_id)


def minari_data(path: Path, dataset_id: str) -> Path | None:
    """Returns the folder with the files of the dataset that is at `path`, or else has this id."""
    return next(
        (x for x in (path / "data", path, folder_of(dataset_id) / "data") if (x / "metadata.json").is_file()), None
    )
