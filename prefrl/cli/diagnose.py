"""`prefrl diagnose`."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

from prefrl.errors import UsageError


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("prefrl diagnose", description="Examines the reward model of a run.")
    parser.add_argument("run_dir", type=Path)
    parser.add_argument("--data", type=Path, help="comparisons to test on; default: those that the run trained on")
    parser.add_argument("--against", metavar="OTHER", help="for EPIC: a run, `true`, or a function's import path")
    parser.add_argument("--discount", type=float, default=0.99, help="of the shaping that EPIC ignores")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    args = parser.parse_args(arguments)
    if not 0 <= args.discount <= 1:
        raise UsageError(f"--discount must lie between 0 and 1; got {args.discount}.")

    from prefrl.runs.diagnosis import diagnose

    result, explanation = diagnose(args.run_dir, args.data, args.against, args.discount)
    if args.json:
        print(json.dumps(result))
        return
    if result["accuracy"] is not None:
        which = f"those of {args.data}" if args.data else "its own training data; --data gives a fair test"
        print(f"Accuracy {result['accuracy']:.0%}, calibration error {result['calibration_error']:.2f} ({which})")
        print("confidence  right  pairs")
        for row in result["reliability"]:
            print(f"{row['confidence']:10.0%} {row['right']:6.0%} {row['pairs']:6,}")
    for key, unit in (("correlation", "steps"), ("return_correlation", "fragments")):
        if result[key] is not None:
            print(f"Correlation with the true reward over the labelled {unit}: {result[key]:.2f}")
    for line in explanation:
        print(line)
    if args.against and result["epic"] is None:
        print("EPIC needs the true reward as a function. Give --against my_module.reward, of obs, action and next_obs.")
    elif args.against:
        print(f"EPIC distance to {args.against}: {result['epic']:.3f} (0 is equivalent, 0.7 unrelated, 1 opposite)")
