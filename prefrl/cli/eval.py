"""`prefrl eval`."""

import argparse
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, cast

from prefrl.config.parts import ControlSettings, GymSettings, TextSettings
from prefrl.config.sections import TrainSettings, validated
from prefrl.core import Trajectory
from prefrl.errors import UsageError
from prefrl.runs.directory import read_settings


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("prefrl eval", description="Plays the saved agent of a run.")
    parser.add_argument("run_dir", type=Path, help="or RUN_DIR/stages/N, for an earlier stage")
    parser.add_argument("--episodes", type=int, help="default: the run's eval.episodes; 0 for the video alone")
    parser.add_argument("--seed", type=int, help="default: the run's, which repeats its final evaluation")
    parser.add_argument(
        "--deterministic",
        action=argparse.BooleanOptionalAction,
        help="take the likeliest action; default: as the run chose",
    )
    parser.add_argument("--max-steps", type=int, metavar="N", help="of an episode, and of the video")
    parser.add_argument("--video", type=Path, metavar="FILE", help="write one episode as .mp4, .webm or .gif")
    parser.add_argument("--record", type=Path, metavar="FILE", help="write the episodes as .npz, for demos=FILE")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    args = parser.parse_args(arguments)

    settings = read_settings(args.run_dir)
    if not isinstance(settings, TrainSettings):
        raise UsageError(f"{args.run_dir} has a reward model but no agent. Train one with reward=frozen.")
    if not settings.env.target_:
        raise UsageError(
            f"{args.run_dir} was trained without an environment. Play prefrl.load_agent(RUN_DIR) in yours."
        )
    if args.record and args.record.suffix != ".npz":
        raise UsageError(f"Episodes are recorded as NPZ. Name the file {args.record.stem}.npz.")
    if args.record and args.record.exists():
        raise UsageError(f"{args.record} exists. Choose another name.")
    if isinstance(settings.env, GymSettings) and re.search("^__main__|<", factory := str(settings.env.factory)):
        raise UsageError(
            f"This run's environment came from {factory}, which cannot be imported. "
            "Evaluate prefrl.load_agent(RUN_DIR) in that script instead."
        )
    values, flags = settings.as_dict(), {name: value for name, value in vars(args).items() if value is not None}
    values["eval"] |= {name: flags[name] for name in flags.keys() & values["eval"].keys()}
    if args.episodes is not None:
        values["eval"]["steps"] = None
    settings = validated(type(settings), values | {name: flags[name] for name in flags.keys() & {"device", "seed"}})
    result = _text(settings, args) if settings.plays_text else _control(settings, args)

    from prefrl.runs.display import describe_evaluation

    if args.json:
        returns = result["true_returns"]
        print(json.dumps({"true_return": sum(returns) / len(returns) if returns else None, **result}))
        return
    for path in filter(None, (args.video, args.record)):
        print(f"Wrote {path}")
    for line in describe_evaluation(result):
        print(line)


def _text(settings: TrainSettings, args: argparse.Namespace) -> dict[str, Any]:
    if args.video or args.record or not settings.eval.episodes:
        raise UsageError("A text task has no video or recording. Its evaluation prints samples: use --episodes N.")

    from prefrl.compute.hardware import choose_hardware, tuned_for
    from prefrl.compute.randomness import derive_seed
    from prefrl.text.building import build_text_agent
    from prefrl.text.evaluation import evaluate
    from prefrl.text.loading import POLICY_FOLDER, load
    from prefrl.text.model import LanguageModel

    hardware, evaluation, seed = choose_hardware(args.device, "auto"), settings.eval, derive_seed(settings.seed, "eval")
    policy = LanguageModel(load("AutoModelForCausalLM", args.run_dir.absolute() / POLICY_FOLDER).to(hardware.device))
    with tuned_for(heavy=True, threads=None):
        agent, _, player = build_text_agent(cast(TextSettings, settings.env), settings.agent, hardware, seed)
        return evaluate(
            policy, agent.reference, player, agent.samplers, seed, evaluation.episodes, bool(evaluation.deterministic)
        )


def _control(settings: TrainSettings, args: argparse.Namespace) -> dict[str, Any]:
    env = cast(ControlSettings, settings.env)
    if not (args.video or ((env.has_reward or env.success or args.record) and settings.eval.episodes)):
        raise UsageError("With no reward or no episodes there is nothing to measure. Use --video or --episodes.")

    from prefrl.agents.saved import load_policy
    from prefrl.compute.hardware import choose_hardware
    from prefrl.compute.randomness import derive_seed
    from prefrl.envs.task import build_task
    from prefrl.episodes import write_episodes
    from prefrl.runs.evaluation import Evaluator, film, record, with_mode_of

    policy, signature = load_policy(args.run_dir, choose_hardware(args.device, "auto"))
    task, seed = build_task(env, run_dir=args.run_dir), derive_seed(settings.seed, "eval")
    evaluation = with_mode_of(args.run_dir, settings.eval)
    task.signature.require(signature, f"The agent in {args.run_dir}")
    if args.video:
        film(policy, task, seed, evaluation, args.video)
    if not args.record:
        return Evaluator(policy, task, seed, evaluation)()
    returns: list[float] = []

    def scored() -> Iterator[Trajectory]:
        for episode in record(policy, task, seed, evaluation):
            returns.extend(float(rewards.sum()) for rewards in episode.privileged.values())
            yield episode

    write_episodes(args.record, task.signature, scored())
    return {"true_returns": returns}
