import gc
import itertools

import pytest
import torch
from hypothesis import settings

import prefrl
from prefrl.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)
TINY = {
    "env.num_envs": 2,
    "agent.batch_size": 16,
    "eval.episodes": 2,
    "threads": 1,
    "progress": False,
}


def pytest_collection_finish():
    """Spares the garbage collector a million objects of imported libraries, which it would walk again and again."""
    gc.freeze()


@pytest.fixture(autouse=True)
def _in_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def train(tmp_path):
    """`prefrl.train` at the smallest budget that still has several rounds."""
    numbers = itertools.count()

    def run(env, config=None, **arguments):
        arguments = {"steps": 256, "labels": 12, "run_dir": tmp_path / f"run{next(numbers)}", **arguments}
        tiny = {k: v for k, v in TINY.items() if "agent" not in arguments or not k.startswith("agent.")}
        return prefrl.train(env, config={**tiny, **(config or {})}, **arguments)

    return run


@pytest.fixture
def cli(capsys):
    """Runs a command line, and returns its exit status and both outputs."""

    def run(line, tiny=False):
        arguments = line.split() + ([f"{key}={value}" for key, value in TINY.items()] if tiny else [])
        capsys.readouterr()
        try:
            main(arguments)
            status = 0
        except SystemExit as stop:
            status = stop.code or 0
        return status, *capsys.readouterr()

    return run
