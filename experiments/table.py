"""The published tasks with our defaults: python -m experiments.table PART... [KEY=VALUE...].

Each part is one Hydra sweep, which resumes. Further words go to that sweep, and replace its own, as in `seed=0` or
`hydra/launcher=submitit_slurm hydra.launcher.timeout_min=60`. `prefrl report` then writes the table of all runs so far
into runs/table/paper. A tenth of the labels is wrong, and no run plays more of the simulator's steps than the papers'.
The parts on Meta-World need the `metaworld` extra, and those on DeepMind Control the `dmc` extra.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import yaml

from experiments.record import write
from prefrl import cli
from prefrl.runs.directory import read_summary
from prefrl.runs.scores import find_runs

FOLDER = Path("runs/table")
_RECORDED = ("true_return", "success_rate", "untrained_return", "labels", "steps", "wall_s", "commit")


@dataclass(frozen=True)
class Row:
    suite: str
    labels: int
    steps: int | str = "auto"


# Both suites play each action twice. The arms' steps fit into a quarter of an hour of one core.
ROWS = {
    "window-open": Row("metaworld", 100, steps=150_000),
    "button-press": Row("metaworld", 500, steps=150_000),
    "door-open": Row("metaworld", 750, steps=150_000),
    "drawer-open": Row("metaworld", 1_000, steps=150_000),
    "sweep-into": Row("metaworld", 1_000, steps=150_000),
    "hammer": Row("metaworld", 1_000, steps=300_000),
    "walker-walk": Row("dmc", 100, steps=249_600),
    "cheetah-run": Row("dmc", 100),
    "quadruped-walk": Row("dmc", 250),
}
_GAMES = "breakout,qbert,seaquest,spaceinvaders,beamrider,enduro"
_METHODS = "christiano,prefppo,pebble,surf,rune,rime,qpa"
_TAUGHT = {"teacher": "mistake", "seed": "0"}


def _tasks(suite: str) -> str:
    return ",".join(name for name, row in ROWS.items() if row.suite == suite)


PARTS = {
    "arms": _TAUGHT | {"env": _tasks("metaworld"), "seed": "0,1,2"},
    "control": _TAUGHT | {"env": _tasks("dmc"), "seed": "0,1,2"},
    "pong": _TAUGHT | {"env": "pong", "labels": "550", "seed": "0,1,2"},
    "games": _TAUGHT | {"env": _GAMES},
    "games_true": {"env": _GAMES, "reward": "true", "seed": "0"},
    "methods_arms": _TAUGHT | {"env": "button-press", "method": _METHODS},
    "methods_control": _TAUGHT | {"env": "walker-walk", "method": _METHODS},
}


def write_options(folder: Path) -> None:
    """Makes each row an option of `env`, so that one sweep can give each task its own budget."""
    (folder / "env").mkdir(parents=True, exist_ok=True)
    for name, row in ROWS.items():
        option = {"defaults": [row.suite, "_self_"], "env": {"task": name}, "labels": row.labels, "steps": row.steps}
        (folder / "env" / f"{name}.yaml").write_text("# @package _global_\n" + yaml.safe_dump(option))


def sweep(part: str, further: dict[str, str]) -> None:
    write_options(FOLDER / "options")
    words = PARTS[part] | {"run_dir": str(FOLDER / "runs"), "progress": "false"} | further
    cli.main(["train", "-m", f"--config-dir={FOLDER / 'options'}", *map("=".join, words.items())])


def record() -> None:
    """The result file keeps the runs that are not in the folder, so that machines can each add theirs."""
    cli.main(["report", str(FOLDER / "runs"), f"--figures={FOLDER / 'paper'}", "--clips=0"])
    finished = {x.name: summary for x in find_runs([FOLDER / "runs"]) if (summary := read_summary(x))}
    runs = {name: {key: x[key] for key in _RECORDED if x.get(key) is not None} for name, x in finished.items()}
    write("table", runs, keep_others=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m experiments.table", description=__doc__)
    parser.add_argument("words", nargs="*", metavar="PART or KEY=VALUE", help=f"the parts are {', '.join(PARTS)}")
    given = parser.parse_args().words
    parts = [word for word in given if "=" not in word]
    if unknown := {*parts} - {*PARTS}:
        parser.error(f"There is no part {unknown.pop()}. Choose from {', '.join(PARTS)}.")
    for name in parts:
        sweep(name, dict(word.split("=", 1) for word in given if "=" in word))
    record()
