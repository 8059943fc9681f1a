import json
from pathlib import Path

from prefrl.envs.probe import PROBE_FILE, Findings

HERE = Path(__file__).parent


def test_the_findings_of_each_version_load():
    assert Findings.load(HERE / "probe_v2", 7) == Findings([12, 31], terminates=True, limit=500)
    first = json.loads((HERE / "runs_v5/sac_started" / PROBE_FILE).read_text())
    assert "reward_size" in first["findings"]
    assert Findings.load(HERE / "runs_v5/sac_started", first["task"]).lengths == first["findings"]["lengths"]
