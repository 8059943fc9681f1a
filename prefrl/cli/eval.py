"""`prefrl eval`."""

import argparse
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from prefrl.core import Trajectory
from prefrl.errors import UsageError
from prefrl.runs.directory import plays_text, read_config
from prefrl.settings.checks import check


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("prefrl eval", description="Plays the saved agent of a run.")
    parser.add_argument("run_dir", type=Path)
    parser.add_argument("--episodes", type=int, help="default: the run's eval.episodes; 0 for the video alone")
    parser.add_argument("--seed", type=int, help="default: the run's, which repeats its final evaluation")
    parser.add_argument("--deterministic", action=argparse.BooleanOptionalAction, help="take the likeliest action")
    parser.add_argument("--max-steps", type=int, metavar="N", help="of an episode, and of the video")
    parser.add_argument("--video", type=Path, metavar="FILE", help="write one episode as .mp4, .webm or .gif")
    parser.add_argument("--record", type=Path, metavar="FILE", help="write the episodes as .npz, for demos=FILE")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    args = parser.parse_args(arguments)

    config = read_config(args.run_dir)
    if "env" not in config:
        raise UsageError(f"{args.run_dir} has a reward model but no agent. Train one with reward=frozen.")
    if args.record and args.record.suffix != ".npz":
        raise UsageError(f"Episodes are recorded as NPZ. Name the file {args.record.stem}.npz.")
    if args.record and args.record.exists():
        raise UsageError(f"{args.record} exists. Choose another name.")
    config |= {
        "device": args.device,
        "threads": None,
        "seed": config["seed"] if args.seed is None else args.seed,
    }
    config["eval"] |= {k: v for k, v in vars(args).items() if k in config["eval"] and v is not None}
    check(config)
    if str(config["env"].get("factory")).startswith("__main__") or "<" in str(config["env"].get("factory")):
        raise UsageError(
            f"This run's environment came from {config['env']['factory']}, which cannot be imported. "
            "Evaluate prefrl.load_agent(RUN_DIR) in that script instead."
        )
    result = _text(config, args) if plays_text(config) else _control(config, args)

    from prefrl.runs.run import describe_evaluation

    if args.json:
        returns = result["true_returns"]
        print(json.dumps({"true_return": sum(returns) / len(returns) if returns else None, **result}))
        return
    for path in filter(None, (args.video, args.record)):
        print(f"Wrote {path}")
    for line in describe_evaluation(result):
        print(line)


def _text(config: dict[str, Any], args: argparse.Namespace) -> dict[str, Any]:
    if args.video or args.record or not config["eval"]["episodes"]:
        raise UsageError("A text task has no video or recording. Its evaluation prints samples: use --episodes N.")

    from prefrl.build.text import build_rloo, evaluate_text
    from prefrl.hardware import choose_hardware
    from prefrl.text.loading import POLICY_FOLDER, load
    from prefrl.text.model import LanguageModel

    hardware = choose_hardware(args.device, "auto")
    policy = LanguageModel(load("AutoModelForCausalLM", args.run_dir.absolute() / POLICY_FOLDER).to(hardware.device))
    return evaluate_text(config, build_rloo(config, hardware), policy)


def _control(config: dict[str, Any], args: argparse.Namespace) -> dict[str, Any]:
    if not (args.video or ((config["env"]["has_reward"] or args.record) and config["eval"]["episodes"])):
        raise UsageError("With no reward or no episodes there is nothing to measure. Use --video or --episodes.")

    from prefrl.agents.saved import load_model
    from prefrl.build import build_task
    from prefrl.data.episodes import write_episodes
    from prefrl.hardware import choose_hardware
    from prefrl.randomness import derive_seed
    from prefrl.runs.evaluation import evaluate, film, record

    model, signature = load_model(args.run_dir, choose_hardware(args.device, "auto"))
    task = build_task(config)
    task.signature.require(signature, f"The agent in {args.run_dir}")
    seed, settings = derive_seed(config["seed"], "eval"), config["eval"]
    if args.video:
        film(model, task, seed, settings["deterministic"], settings["max_steps"], args.video)
    returns: list[float] = []
    if args.record:

        def scored() -> Iterator[Trajectory]:
            for episode in record(model, task, seed, **settings):
                returns.extend(float(rewards.sum()) for rewards in episode.privileged.values())
                yield episode

        write_episodes(args.record, task.signature, scored())
    elif task.has_reward and settings["episodes"]:
        returns = evaluate(model, task, seed, **settings)
    return {"true_returns": returns}
