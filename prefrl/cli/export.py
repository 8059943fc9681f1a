"""`prefrl export`."""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from prefrl.errors import UsageError


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("prefrl export", description="Writes a run's comparisons, agent or reward model.")
    parser.add_argument("run_dir", type=Path, help="or RUN_DIR/stages/N, for an earlier stage")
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

    from prefrl.exporting import graphs, stock

    agent = stock.stock_agent(run_dir)
    if file.suffix == ".zip":
        stock.write_zip(agent, file)
        masks = ", action_masks=MASKS" * agent.obeys_masks
        call = f"{'policy.' * agent.obeys_masks}predict(obs, deterministic={agent.deterministic}{masks})"
        lines = [f"Wrote the agent to {file}, for {agent.algorithm}.load and {call}"]
    else:
        graphs.write_agent(agent, file)
        mode = "takes the likeliest actions" if agent.deterministic else "samples its actions"
        lines = [f"Wrote the agent to {file}. It {mode}, as in the run's evaluation."]
        lines += ["Its input action_masks says which actions are allowed."] * agent.obeys_masks
    lines += ["It has a state: give predict its last `state`, and `episode_start`."] * agent.has_state
    if agent.frames > 1:
        lines.append(
            f"It takes its last {agent.frames} observations at once, as "
            f"VecFrameStack(env, {agent.frames}, channels_order='first') stacks those of prefrl.make_env."
        )
    return "\n".join([*lines, *_conditions(agent.signature.preprocessing, run_dir)])


def _conditions(preprocessing: Mapping[str, Any], run_dir: Path) -> list[str]:
    """Returns a sentence for each way in which the run's environment was more than the bare task."""
    from prefrl.envs.task import STATISTICS_FILE

    lines = []
    if repeat := preprocessing.get("action_repeat"):
        lines.append(f"Each of its steps repeats one action for {repeat} steps of the task (env.action_repeat).")
    if "game" in preprocessing:
        lines.append("It takes the frames of prefrl.make_env(run_dir).")
    elif (run_dir / STATISTICS_FILE).exists():
        lines.append("It takes observations after the run's wrappers, whose running_statistics the file states.")
    elif preprocessing.get("wrappers"):
        lines.append("It takes observations after the run's env.wrappers.")
    return lines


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
    write_reward(reward, run_dir, file)
    lines = [f"Wrote the reward model to {file}"]
    lines += ["It has learned what an ending is worth, so it needs the input `terminated`."] * reward.knows_endings
    if (features := reward.features) and not features.takes_tensors(reward.signature.observation_space):
        lines.append(f"torch cannot trace {features.function}, so give its results as `features` and `next_features`.")
    return "\n".join([*lines, *_conditions(reward.signature.preprocessing, run_dir)])


def _comparisons(run_dir: Path, file: Path) -> str:
    if file.suffix in (".zip", ".onnx"):
        raise UsageError(f"To write {file}, add --agent{' or --reward' * (file.suffix == '.onnx')}.")
    if file.suffix not in (".npz", ".jsonl"):
        raise UsageError(f"Comparisons are exported as NPZ, or text as JSONL. Name the file {file.stem}.npz.")

    from prefrl.feedback.archive import Archive
    from prefrl.feedback.npz import write_comparisons
    from prefrl.feedback.sources import open_comparisons
    from prefrl.formats.signature import is_text
    from prefrl.text.files import write_pairs

    source = open_comparisons(run_dir)
    overruled = len(source.ids("overruled")) if isinstance(source, Archive) else 0
    left = f"\nLeft out {overruled:,} answers of earlier stages that later ones have overruled" * bool(overruled)
    if file.suffix == ".npz":
        return f"Wrote {write_comparisons(file, source.signature, source):,} comparisons to {file}{left}"
    if not is_text(source.signature):
        raise UsageError(f"JSONL is for text, which {run_dir} does not hold. Name the file {file.stem}.npz.")
    counts = write_pairs(file, source)
    if counts["ties"] or counts["skips"]:
        left += f"\nLeft out {counts['ties']:,} ties and {counts['skips']:,} skips, which only NPZ can hold"
    left += f"\nLeft out {counts['alone']:,} ratings that have no other for their prompt" * bool(counts["alone"])
    return f"Wrote {counts['written']:,} comparisons to {file}{left}"
