import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from prefrl import UsageError
from prefrl.compute import hardware
from prefrl.compute.hardware import available_cpus, choose_hardware, patient_threads


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000"}, 8),
        ({"cpu.max": "150000 100000"}, 2),
        ({"slurm/cpu.max": "300000 100000", "slurm/job/cpu.max": "max 100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}, 4),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
    ],
)
def test_threads_follow_affinity_and_quotas(files, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    for name, text in {**files, "own": "0::/slurm/job"}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert available_cpus(tmp_path, tmp_path / "own") == expected


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has the policy.")
def test_patient_threads_leave_their_maker_as_it_was():
    before = os.sched_getscheduler(0)
    with pytest.raises(KeyError), patient_threads(), ThreadPoolExecutor(1) as pool:
        makers, made = os.sched_getscheduler(0), pool.submit(os.sched_getscheduler, 0).result()
        raise KeyError
    assert made == makers and os.sched_getscheduler(0) == before


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has the policy.")
@pytest.mark.parametrize(("own", "expected"), [("OTHER", ["BATCH", "OTHER"]), ("IDLE", [])])
def test_patient_threads_keep_a_policy_that_the_user_chose(own, expected, monkeypatch):
    asked = []
    monkeypatch.setattr(os, "sched_getscheduler", lambda _: getattr(os, f"SCHED_{own}"))
    monkeypatch.setattr(os, "sched_setscheduler", lambda _, policy, __: asked.append(policy))
    with patient_threads():
        pass
    assert asked == [getattr(os, f"SCHED_{name}") for name in expected]


def test_bfloat16_is_never_emulated(monkeypatch):
    monkeypatch.setattr(hardware, "_cpu_has_bfloat16", lambda: False)
    assert not choose_hardware("cpu", "auto").bfloat16
    with pytest.raises(UsageError, match="would emulate"):
        choose_hardware("cpu", "bfloat16")


@pytest.mark.parametrize(("capability", "expected"), [((7, 5), False), ((8, 0), True)])
def test_auto_takes_cuda_and_its_native_precision(capability, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    assert choose_hardware("auto", "auto") == hardware.Hardware(torch.device("cuda"), expected)
