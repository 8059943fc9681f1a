from contextlib import ExitStack

import pytest

from prefrl import UsageError
from prefrl.runs import lock
from prefrl.runs.lock import locked
from tests import toys


@pytest.fixture(autouse=True)
def _quick_beats(monkeypatch):
    monkeypatch.setattr(lock, "_BEAT_SECONDS", 0.1)


def test_a_second_run_cannot_enter_a_live_directory(train):
    def intrude(metrics):
        with pytest.raises(UsageError, match=r"Another run is using run \(process \d+ on "):
            train(toys.Match, run_dir="run")

    assert train(toys.Match, run_dir="run", on_round=intrude).summary["labels"] == 12


@pytest.mark.parametrize("granted", [True, None])
def test_a_live_owner_on_another_host_is_seen_where_file_locks_do_not_carry(granted, tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "_try_lock", lambda file: granted)
    with ExitStack() as stack:
        monkeypatch.setattr(lock.socket, "gethostname", lambda: "first")
        stack.enter_context(locked(tmp_path))
        monkeypatch.setattr(lock.socket, "gethostname", lambda: "second")
        with pytest.raises(UsageError, match="on first"):
            stack.enter_context(locked(tmp_path))


def test_a_dead_owner_on_another_host_is_no_obstacle(tmp_path):
    (tmp_path / "owner").write_text("elsewhere 1 abc")
    with locked(tmp_path):
        assert "elsewhere" not in (tmp_path / "owner").read_text()
    assert not (tmp_path / "owner").exists()
