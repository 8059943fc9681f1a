"""What a cluster's file systems, drivers and launchers do to a run."""

import errno
import fcntl
import os
import signal
import tempfile
from pathlib import Path

import pytest
import torch

from prefrl import UsageError
from prefrl.compute import hardware
from prefrl.runs.lock import locked
from tests import toys

SHORT = "train env=cartpole steps=64 labels=2 run_dir=run"


@pytest.fixture
def without_locks(monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    return lambda: monkeypatch.setattr(fcntl, "lockf", refuse)


@pytest.fixture
def old_driver(monkeypatch):
    Path("driver").write_text("NVRM version: NVIDIA UNIX x86_64 Kernel Module  550.54.15  Tue Mar  5\n")
    monkeypatch.setattr(hardware, "_DRIVER", Path("driver"))
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def test_a_file_system_without_locks_is_named_with_its_remedy(cli, without_locks):
    assert cli(SHORT, tiny=True)[0] == 0
    without_locks()
    for command in (f"{SHORT}2", "export run labels.npz"):
        status, _, error = cli(command)
        assert (status, "has no locks" in error, "-o flock" in error) == (2, True, True)
    assert not Path("run2").exists()


@pytest.mark.parametrize("demand", [("PREFRL_REQUIRE_CUDA", "1"), ("PREFRL_IMAGE", "cuda"), ("PREFRL_IMAGE", "cuda12")])
def test_an_old_driver_is_named_and_stops_a_run_that_demands_cuda(old_driver, monkeypatch, caplog, demand):
    monkeypatch.setenv("PREFRL_IMAGE", "cpu")
    assert hardware.choose_hardware("auto", "auto").device.type == "cpu"
    assert "550.54.15 is too old for CUDA 13.0" in caplog.text
    monkeypatch.setenv(*demand)
    with pytest.raises(UsageError, match="cuda12"):
        hardware.choose_hardware("auto", "auto")
    assert hardware.choose_hardware("cpu", "auto").device.type == "cpu"


@pytest.mark.slow
def test_troubles_that_pass_have_a_status_of_their_own(cli, monkeypatch):
    Path("run").mkdir()
    with locked(Path("run")):
        assert cli(SHORT, tiny=True)[0] == 75
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert cli("train env=dialogue env.model=nobody/not-in-the-cache")[0] == 75
    assert cli("train env=dialogue env.model=./nowhere")[0] == 2


def test_under_submitit_sigterm_writes_a_checkpoint_and_the_run_goes_on(train):
    from submitit.core.job_environment import SignalHandler

    def preempt(metrics):
        saved.append(len(list(Path("run/checkpoints").iterdir())))
        if len(saved) == 2:
            os.kill(os.getpid(), signal.SIGTERM)

    saved, previous = [], signal.signal(signal.SIGTERM, SignalHandler.__new__(SignalHandler).bypass)
    try:
        assert train(toys.Match, {"checkpoint.keep": 9}, run_dir="run", on_round=preempt).summary["labels"] == 12
    finally:
        signal.signal(signal.SIGTERM, previous)
    assert saved == [1, 1, 2, 2]


def test_rays_sockets_fit_under_a_long_tmpdir(tmp_path, monkeypatch):
    from prefrl.remote.cluster import _home

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with _home.__wrapped__() as home:
        assert len(f"{home}/ray/session_2030-12-31_23-59-59_123456_1234567/sockets/plasma_store") <= 107


def test_what_nfs_leaves_among_the_checkpoints_is_no_obstacle(train):
    train(toys.Match, run_dir="run")
    Path("run/checkpoints/.nfs000000000001").write_text("held open")
    assert train(toys.Match, run_dir="run", steps=512).summary["steps"] == 512
    assert Path("run/checkpoints/.nfs000000000001").exists()


@pytest.mark.slow
def test_doctor_passes_here_and_leaves_nothing_behind(cli):
    status, out, error = cli("doctor")
    assert (status, out.count(" ok "), os.listdir()) == (0, 7, []), out + error


def test_doctor_gives_each_failure_with_its_remedy(cli, old_driver, without_locks):
    without_locks()
    status, out, _ = cli("doctor --device cuda")
    assert (status, out.count("FAILED"), "cuda12" in out, "-o flock" in out) == (1, 2, True, True)


@pytest.mark.parametrize(("kernel", "remedy"), [("nn.functional.conv2d", "CUDA libraries"), ("bmm", "NATIVE_JIT=1")])
def test_doctor_notices_a_kernel_that_cannot_run(kernel, remedy, cli, monkeypatch, without_locks):
    def broken(*inputs):
        raise RuntimeError("Unable to run it")

    without_locks()  # This spares the training.
    monkeypatch.setattr(f"torch.{kernel}", broken)
    status, out, _ = cli("doctor")
    assert status == 1 and "kernels    FAILED" in out and remedy in out
