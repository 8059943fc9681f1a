"""What the user asks for, and which of it they said themselves."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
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
    open_keys: frozenset[str] = frozenset()
    """The keys that nobody has set, and that follow from the task. `agent` stands for that group's option."""
    recompose: Callable[[str | None, Mapping[str, Any]], "Request"] | None = None
    key_of_ppo: str | None = None
    """A typed key that makes the agent PPO, where the task would otherwise have decided."""

    def with_derived(self, agent: str | None, derived: Mapping[str, Any]) -> "Request":
        """Returns it with these values for its open keys, and with this agent if that is open."""
        if not self.recompose:
            return self
        own = self.recompose(agent if "agent" in self.open_keys else None, derived)
        return replace(self, values=own.values | {"run_dir": self.values["run_dir"]}, choices=own.choices)

    def typed(self, key: str) -> bool:
        return within(key, self.typed_keys)
