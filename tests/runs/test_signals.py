"""A signal stops a run promptly, even in a round that would never end."""

import ctypes
import multiprocessing
import os
import signal
import threading
from pathlib import Path

import pytest

from prefrl.feedback.sources import open_comparisons
from prefrl.runs import signals
from tests import toys

pytestmark = pytest.mark.slow

PROMPT = {"checkpoint.grace_seconds": 0}


def test_a_teacher_that_hangs_is_interrupted_and_its_answers_are_kept(train):
    answers = []

    def teacher(first, second):
        if len(answers) == 5 and not Path("hung").exists():
            Path("hung").touch()
            os.kill(os.getpid(), signal.SIGTERM)
            threading.Event().wait()
        answers.append(1)
        return 1

    with pytest.raises(SystemExit, match=str(128 + signal.SIGTERM)):
        train(toys.Match, PROMPT, teacher=teacher, run_dir="run")
    assert len(list(open_comparisons("run"))) == 5
    assert train(toys.Match, PROMPT, teacher=teacher, run_dir="run").summary["labels"] == len(answers) == 12


def test_an_environment_that_hangs_in_native_code_ends_the_process(train, monkeypatch):
    monkeypatch.setattr(signals, "_EXIT_SECONDS", 0.2)
    context = multiprocessing.get_context("fork")
    hanging = context.Event()

    def deadlock(*_):
        libc, mutex = ctypes.CDLL(None), ctypes.create_string_buffer(64)
        libc.pthread_mutex_lock(mutex)
        hanging.set()
        libc.pthread_mutex_lock(mutex)

    def on_round(metrics):
        toys.Match.step = deadlock

    job = context.Process(target=train, args=(toys.Match, PROMPT), kwargs={"on_round": on_round, "run_dir": "run"})
    job.start()
    try:
        assert hanging.wait(120)
        job.terminate()
        job.join(120)
        assert job.exitcode == 128 + signal.SIGTERM
    finally:
        job.kill()
    assert len(list(open_comparisons("run"))) > 0
    assert train(toys.Match, PROMPT, run_dir="run").summary["labels"] == 12
