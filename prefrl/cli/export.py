"""`prefrl export`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from prefrl.errors import UsageError


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("prefrl export", description="Writes a run's comparisons, agent or reward model.")
    parser.add_argument("run_dir", type=Path)
    parser.add_argument("file", type=Path, help="for comparisons, .npz or the .jsonl of chosen and rejected text")
    parser.add_argument("--force", action="store_true", help="replace FILE if it exists")
    model = parser.add_mutually_exclusive_group()
    model.add_argument("--agent", action="store_true", help="write the agent, as .zip for stable-baselines3 or .onnx")
    model.add_argument("--reward", action="store_true", help="write the reward model, as .onnx or for text a folder")
    args = parser.parse_args(arguments)
    if args.file.exists() and not args.force and (args.file.is_file() or any(args.file.iterdir())):
        raise UsageError(f"{args.file} exists. Choose another name, or add --force.")
    print((_agent if args.agent else _reward if args.reward else _comparisons)(args.run_dir.expanduser(), args.file))


def _agent(run_dir: Path, file: Path) -> str:
    if file.suffix not in (".zip", ".onnx"):
        raise UsageError(
            f"An agent is exported as a zip or as ONNX. Name the file {file.stem}.zip or {file.stem}.onnx."
        )

    from prefrl.envs.running_statistics import STATISTICS_FILE
    from prefrl.exporting import graphs, stock
    from prefrl.runs.directory import read_summary

    remarks = "\nIt takes observations as the run's env.wrappers gave them." * (run_dir / STATISTICS_FILE).exists()
    samples = (read_summary(run_dir) or {}).get("deterministic") is False
    if file.suffix == ".zip":
        algorithm = stock.write_zip(run_dir, file)
        return f"Wrote the agent to {file}, for {algorithm}.load and predict(deterministic={not samples}){remarks}"
    graphs.write_agent(run_dir, file)
    remarks += "\nIt takes the likeliest actions, whereas the run's figures are for sampled ones." * samples
    return f"Wrote the agent to {file}{remarks}"


def _reward(run_dir: Path, file: Path) -> str:
    from prefrl.exporting.graphs import write_reward
    from prefrl.formats.signature import is_text
    from prefrl.rewards.saved import load_ensemble
    from prefrl.text.exchange import export_reward

    if file.suffix != ".onnx":
        export_reward(run_dir, file)
        return f"Wrote the reward model to {file}, for AutoModelForSequenceClassification"
    if is_text((reward := load_ensemble(run_dir)).signature):
        raise UsageError(f"A reward model for text is exported as a folder for transformers. Name it {file.stem}.")
    if reward.context > 1:
        raise UsageError("This reward depends on earlier steps, and ONNX files are made for single transitions.")
    write_reward(reward, file)
    return f"Wrote the reward model to {file}"


def _comparisons(run_dir: Path, file: Path) -> str:
    if file.suffix in (".zip", ".onnx"):
        raise UsageError(f"To write {file}, add --agent{' or --reward' * (file.suffix == '.onnx')}.")
    if file.suffix not in (".npz", ".jsonl"):
        raise UsageError(f"Comparisons are exported as NPZ, or text as JSONL. Name the file {file.stem}.npz.")

    from prefrl.feedback.npz import write_comparisons
    from prefrl.feedback.sources import open_comparisons
    from prefrl.formats.signature import is_text
    from prefrl.text.files import write_pairs

    source = open_comparisons(run_dir)
    if file.suffix == ".npz":
        return f"Wrote {write_comparisons(file, source.signature, source):,} comparisons to {file}"
    if not is_text(source.signature):
        raise UsageError(f"JSONL is for text, which {run_dir} does not hold. Name the file {file.stem}.npz.")
    counts = write_pairs(file, source)
    left = f"\nLeft out {counts['ties']:,} ties and {counts['skips']:,} skips, which only NPZ can hold"
    left *= bool(counts["ties"] or counts["skips"])
    left += f"\nLeft out {counts['alone']:,} ratings that have no other for their prompt" * bool(counts["alone"])
    return f"Wrote {counts['written']:,} comparisons to {file}{left}"
