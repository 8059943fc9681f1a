"""What the user asks for, and which of it they said themselves."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from prefrl.config.keys import within


@dataclass(frozen=True)
class Request:
    command: str
    """One of `train`, `offline` and `fit`."""
    values: dict[str, Any]
    """All settings as today's YAML files give them, with the user's overrides."""
    choices: Mapping[str, str]
    """The option of each group, whether the user or the task chose it."""
    typed_groups: frozenset[str]
    typed_keys: frozenset[str]
    objects: Mapping[str, Any] = field(default_factory=dict)
    """By role, the finished objects that a Python caller gave in place of settings."""

    def typed(self, key: str) -> bool:
        return within(key, self.typed_keys)
