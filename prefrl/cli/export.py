"""`prefrl export`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from prefrl.errors import UsageError


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("prefrl export", description="Writes a run's comparisons as an NPZ file.")
    parser.add_argument("run_dir", type=Path)
    parser.add_argument("file", type=Path, help="must end in .npz")
    parser.add_argument("--force", action="store_true", help="replace FILE if it exists")
    args = parser.parse_args(arguments)
    if args.file.suffix != ".npz":
        raise UsageError(f"Comparisons are exported as NPZ. Name the file {args.file.stem}.npz.")
    if args.file.exists() and not args.force:
        raise UsageError(f"{args.file} exists. Choose another name, or add --force.")

    from prefrl.data.npz import write_comparisons
    from prefrl.data.sources import open_comparisons

    source = open_comparisons(args.run_dir)
    print(f"Wrote {write_comparisons(args.file, source.signature, source):,} comparisons to {args.file}")
