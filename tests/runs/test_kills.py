import pytest

from experiments import kills

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("kind", ["ppo", "sac", "text", "slow teacher"])
def test_kills_lose_no_label_and_change_no_weight(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(kills, "_SHARE_OF_FULL_DISKS", 0.4)
    counts = kills.survive(kills.kinds(tmp_path)[kind], 3, tmp_path, None, seed=1)
    assert (counts["kills"], counts["labels lost"], counts["runs with all labels"]) == (3, 0, counts["runs"])
    if kind != "slow teacher":  # When its answers arrive is up to the clock.
        assert counts["runs with the unbroken weights"] == counts["runs"]
