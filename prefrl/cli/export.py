"""`prefrl export`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from prefrl.errors import UsageError


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("prefrl export", description="Writes a run's comparisons or its reward model.")
    parser.add_argument("run_dir", type=Path)
    parser.add_argument(
        "file", type=Path, help="ends in .npz or, for the chosen and rejected text that TRL loads, .jsonl"
    )
    parser.add_argument("--force", action="store_true", help="replace FILE if it exists")
    parser.add_argument(
        "--reward", action="store_true", help="write the reward model, for transformers, to that folder"
    )
    args = parser.parse_args(arguments)
    if args.reward:
        if args.file.exists() and not args.force and (args.file.is_file() or any(args.file.iterdir())):
            raise UsageError(f"{args.file} exists. Choose another name, or add --force.")

        from prefrl.text.exchange import export_reward

        export_reward(args.run_dir, args.file)
        print(f"Wrote the reward model to {args.file}, for AutoModelForSequenceClassification")
        return
    if args.file.suffix not in (".npz", ".jsonl"):
        raise UsageError(f"Comparisons are exported as NPZ, or text as JSONL. Name the file {args.file.stem}.npz.")
    if args.file.exists() and not args.force:
        raise UsageError(f"{args.file} exists. Choose another name, or add --force.")

    from prefrl.feedback.npz import write_comparisons
    from prefrl.feedback.sources import open_comparisons
    from prefrl.formats.signature import is_text
    from prefrl.text.files import write_pairs

    source = open_comparisons(args.run_dir)
    if args.file.suffix == ".npz":
        print(f"Wrote {write_comparisons(args.file, source.signature, source):,} comparisons to {args.file}")
        return
    if not is_text(source.signature):
        raise UsageError(f"JSONL is for text, which {args.run_dir} does not hold. Name the file {args.file.stem}.npz.")
    counts = write_pairs(args.file, source)
    print(f"Wrote {counts['written']:,} comparisons to {args.file}")
    if counts["ties"] or counts["skips"]:
        print(f"Left out {counts['ties']:,} ties and {counts['skips']:,} skips, which only NPZ can hold")
