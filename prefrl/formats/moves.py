"""Import paths that a release offered, and where they lead today.

Stored configs, saved models and users' `_target_` lines name classes by their import path. To move a module, or a class
that one of those may name, add a line here.
"""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

MOVED: dict[str, str] = {
    **{f"prefrl.{name}": f"prefrl.formats.{name}" for name in ("codec", "signature", "state", "storage")},
    **{f"prefrl.{name}": f"prefrl.compute.{name}" for name in ("encoders", "hardware", "randomness")},
    **{
        f"prefrl.agents.{name}": f"prefrl.agents.sb3.{name}"
        for name in ("cloning", "exploring", "models", "off_policy", "on_policy", "overlapped", "replay")
    },
    "prefrl.teachers.human.clips": "prefrl.teachers.slow.clips",
    "prefrl.rewards.loss": "prefrl.losses.bradley_terry",
}
"""The present path of each module or class that has moved, by its old one."""


def present_path(path: str) -> str:
    """Returns today's path of the object that `path` named when it was written."""
    for old in sorted(MOVED, key=len, reverse=True):
        if f"{path}.".startswith(f"{old}."):
            return MOVED[old] + path.removeprefix(old)
    return path


class MovedModules(MetaPathFinder, Loader):
    """Lets `import` find a moved module, which stable-baselines3 needs to load a zip file that a user saved."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(MOVED[module.__name__])
