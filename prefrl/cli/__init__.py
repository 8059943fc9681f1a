"""The command line. Commands import torch late, so that help and mistakes are instant."""

import logging
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from prefrl.errors import TrainingError, TransientError, UsageError, suggestion

_COMMANDS = {
    "train": "learn from comparisons: prefrl train env=cartpole [key=value ...]",
    "offline": "learn from recorded episodes, without playing: prefrl offline episodes=FILE [key=value ...]",
    "judge": "whether a run did what you want, and what to do next: prefrl judge RUN_DIR ... [labels=N]",
    "teach": "correct a finished run, or give it more labels: prefrl teach RUN_DIR labels=N [key=value ...]",
    "resume": "go on with a stopped run, under its own settings: prefrl resume RUN_DIR [key=value ...]",
    "eval": "the true return of a saved agent, and a video: prefrl eval RUN_DIR",
    "label": "the labelling page of a stopped run: prefrl label RUN_DIR",
    "report": "curves and clips as one HTML file: prefrl report RUN_DIR ...",
    "fit": "a reward model from stored comparisons: prefrl fit data=FILE [key=value ...]",
    "diagnose": "what a reward model depends on, and how right it is: prefrl diagnose RUN_DIR",
    "relabel": "a copy of episodes with a run's learned reward: prefrl relabel RUN_DIR FILE OUT",
    "export": "a run's comparisons, agent or reward model: prefrl export RUN_DIR FILE [--agent | --reward]",
    "doctor": "whether this machine can train: prefrl doctor [--device cuda] [--run-dir DIR]",
}
_TRAINING = ("train", "offline", "resume", "teach")
"""These share a module. Each other command has one of its name."""
_TRY_AGAIN = 75
"""EX_TEMPFAIL of sysexits.h."""


def main(argv: Sequence[str] | None = None) -> None:
    command, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if command in ("-h", "--help"):
        print("Usage: prefrl COMMAND ...   (prefrl COMMAND --help says more)\n")
        print("\n".join(f"  {name:10}{purpose}" for name, purpose in _COMMANDS.items()))
        return
    if os.getpid() == 1:  # The first process of a container would otherwise ignore SIGTERM outside of a run.
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    logging.basicConfig(format="%(levelname)s: %(message)s")
    # As with `python -m prefrl`, the script finds a user's modules in the working directory.
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        if command not in _COMMANDS:
            raise UsageError(
                f"There is no command '{command}'.{suggestion(command, _COMMANDS)} Choose from: {', '.join(_COMMANDS)}."
            )
        module, function = ("train", command) if command in _TRAINING else (command, "main")
        getattr(import_module(f"prefrl.cli.{module}"), function)(arguments)
    except (UsageError, TrainingError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(_TRY_AGAIN if isinstance(error, TransientError) else 2 if isinstance(error, UsageError) else 1)
    except BrokenPipeError:  # As after `| head`. Python would complain once more when it flushes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
