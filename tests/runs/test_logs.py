from pathlib import Path

import pytest

from tests import toys

pytestmark = pytest.mark.slow


def test_wandb_logs_each_round_offline(train, monkeypatch, tmp_path):
    for name in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path))
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    import wandb

    config = {"wandb.project": "test", "wandb.mode": "offline"}
    train(toys.Match, config, run_dir="run")
    wandb.teardown()
    (log,) = Path("run/wandb").glob("offline-run-*/*.wandb")
    assert log.read_bytes().count(b"dataset_pairs") >= 4
    assert b"fragment_length" in log.read_bytes()
