"""TRL's `pack_dataset` and its collator, on the sequences of an NPZ file. Each time is the best of three."""

import json
import sys
import timeit
from importlib.metadata import version
from typing import Any

import datasets
import numpy as np
import pyarrow
from trl import pack_dataset
from trl.trainer.sft_trainer import DataCollatorForLanguageModeling


def main(work: dict[str, Any]) -> None:
    datasets.disable_progress_bars()
    arrays = np.load(work["path"])
    offsets = np.concatenate([[0], np.cumsum(arrays["lengths"])]).astype(np.int32)
    dataset = datasets.Dataset(pyarrow.table({"input_ids": pyarrow.ListArray.from_arrays(offsets, arrays["tokens"])}))

    def pack() -> datasets.Dataset:
        # In one batch, which is its fastest setting and gives the fewest rows. `bfd` truncates.
        return pack_dataset(dataset, work["width"], "bfd", {"batch_size": None})

    rows = pack().to_list()  # Reading the rows out of Arrow is not charged to TRL.
    collator = DataCollatorForLanguageModeling(pad_token_id=0, padding_free=True)
    batches = [rows[start : start + 256] for start in range(0, len(rows), 256)]
    lengths = [[row["seq_lengths"] for row in batch] for batch in batches]
    calls = {
        "pack_seconds": pack,
        "collate_seconds": lambda: [collator(batch) for batch in batches],
        "position_seconds": lambda: [collator.get_position_ids_from_packed_seq_lengths(x) for x in lengths],
    }
    times = {name: min(timeit.repeat(call, number=1, repeat=3)) for name, call in calls.items()}
    print(json.dumps({**times, "rows": len(rows), "version": version("trl")}))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
