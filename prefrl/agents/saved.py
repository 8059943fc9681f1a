"""Loads the agent that a run saved, whichever library it comes from."""

from pathlib import Path
from typing import Any

from prefrl.agents import custom
from prefrl.agents.sb3 import saved as sb3
from prefrl.compute.hardware import Hardware
from prefrl.formats.signature import Signature
from prefrl.formats.storage import AGENT_FILE, load_weights
from prefrl.play.roles import Policy


def load_policy(
    location: str | Path, hardware: Hardware, trained: bool = True, into: Any = None
) -> tuple[Policy, Signature]:
    """Loads a run's policy, into the model `into` if one is given. Without `trained` it gets fresh weights."""
    path = Path(location).expanduser()
    header, weights = load_weights(path if path.is_file() else path / AGENT_FILE, ("agent", custom.FORMAT), 1)
    restore = custom.restore_policy if "learner" in header else sb3.restore_policy
    return restore(header, weights if trained else None, hardware, into), Signature.from_json(header["signature"])
