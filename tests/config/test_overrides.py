"""Whatever a user types either takes effect, or is refused by name."""

import json
from dataclasses import dataclass
from pathlib import Path

import pytest

from prefrl.cli import main
from prefrl.feedback.npz import write_comparisons
from prefrl.feedback.sources import open_comparisons
from prefrl.runs.directory import read_settings
from tests import toys
from tests.conftest import TINY

pytestmark = pytest.mark.slow

SHORT = ["env=pendulum", "steps=64", "labels=2", "eval.max_steps=5", *(f"{k}={v}" for k, v in TINY.items())]


def graded(first, second, discount=0.25):
    return discount


@dataclass
class Graded:
    discount: float = 0.25

    def __call__(self, first, second):
        return self.discount


@pytest.mark.parametrize(
    "name", ["données", "run (1)", "a${b", "${nowhere}", "2026", "007", "1e3", "true", "a,b", "it's"]
)
def test_any_name_serves_as_a_run_dir_and_resumes(name, capsys):
    main(["train", *SHORT, f"run_dir={name}"])
    assert read_settings(Path(name)).run_dir == name
    main(["resume", name, "steps=128"])
    assert json.loads(Path(name, "summary.json").read_text())["steps"] == 128


@pytest.mark.parametrize("name", ["a${b", "${nowhere}", Path("${seed}")])
def test_python_takes_such_names_too(name, train):
    assert train(toys.Match, run_dir=name).run_dir == Path(name)
    assert train(toys.Match, run_dir=name, on_round=pytest.fail).summary["labels"] == 12


def test_an_interpolation_that_resolves_names_each_job_of_a_sweep():
    main(["train", "-m", *SHORT, "seed=3,4", "run_dir=jobs/${seed}"])
    assert {path.parent.name for path in Path("jobs").glob("*/summary.json")} == {"3", "4"}


@pytest.mark.parametrize("name", ["données.npz", "pairs (1).npz", "a=b [2].npz"])
def test_any_name_serves_as_data(name):
    write_comparisons(Path(name), toys.VECTORS, toys.comparisons(4))
    main(["fit", f"data={name}", "run_dir=fitted"])
    assert read_settings(Path("fitted")).data == name


@pytest.mark.parametrize("target", ["graded", "Graded"])
@pytest.mark.parametrize(
    ("typed", "label"), [([], 0.25), (["teacher.discount=1.0"], 1), (["+teacher.discount=1.0"], 1)]
)
def test_a_teacher_gets_what_is_typed_and_not_the_oracles_defaults(target, typed, label):
    main(["train", *SHORT, f"+teacher._target_={__name__}.{target}", *typed, "run_dir=run"])
    main(["resume", "run", "steps=128", "labels=4"])
    assert [c.p_first for c in open_comparisons("run")] == [label] * 4


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("agent=sac agent.tau=abc", "agent.tau should be a valid number"),
        ("agent=dqn agent.exploration_fraction=abc", "agent.exploration_fraction should be a number"),
        ("agent=ppo +agent.use_sde=maybe", "agent.use_sde should be true or false"),
        (f"teacher._target_={__name__}.graded teacher.mistake=0.0", "has no setting 'teacher.mistake'"),
        (f"teacher._target_={__name__}.Graded teacher.discount=abc", "teacher.discount should be a number"),
        ("labels=1e12", "labels is 1000000000000.0, over the limit of 10,000,000"),
        ("env.num_envs=1e6", "over the limit of 4,096"),
        ("agent=sac agent.buffer_size=1e12", "over the limit of 100,000,000"),
        ("agent=ppo agent.n_steps=1e9", "over the limit of 1,000,000"),
        ("agent=ppo agent.n_steps=1e6 env.num_envs=4000", "over the limit of this machine's"),
        ("reward.members=1e9", "over the limit"),
        ("reward.network.hidden=[1e9]", "over the limit"),
        ("eval.episodes=1e12", "over the limit"),
        ("threads=1e6", "over the limit"),
        ("steps=1e30", "over the limit"),
        ("eval=3", "eval should be a mapping"),
        ("~eval.episodes", "'eval.episodes' is missing"),
        ("window=${nowhere}", "Cannot resolve 'window'"),
        ("callbacks=[os.sep]", "neither a class nor a function"),
        ("precision=float", "Did you mean 'float32'"),
        ("seed=true", "seed should be a valid integer; got True"),
        ("fragment_length=[9,3]", "fragment_length should be [shortest, longest]"),
        ("fragment_length=0", "fragment_length should be greater than or equal to 1"),
        ("reward.discount=nan", "reward.discount should be a finite number"),
        ("--config-name other", "has no flag --config-name"),
        ("--config-dir nowhere", "is not a folder"),
    ],
)
def test_a_value_that_cannot_work_is_refused_in_one_line(typed, message, cli, tmp_path):
    status, _, errors = cli(f"train env=cartpole {typed}")
    assert (status, len(errors.splitlines())) == (2, 1) and message in errors
    assert not list(tmp_path.iterdir())
