"""A callback of one's own.

prefrl train env=pendulum eval.every=10_000 'callbacks=[{_target_: examples.patience.Patience, evaluations: 3}]'
"""

from dataclasses import dataclass

from prefrl import RunView


@dataclass
class Patience:
    """Stops the run once so many evaluations in a row have failed to beat the best one."""

    evaluations: int = 5
    best: float | None = None
    waited: int = 0

    def __call__(self, run: RunView) -> dict[str, float | None]:
        if (latest := run.metrics.get("eval_return")) is not None:
            improved = self.best is None or latest > self.best
            self.best, self.waited = (latest, 0) if improved else (self.best, self.waited + 1)
            if self.waited >= self.evaluations:
                run.stop()
        return {"best_eval_return": self.best}

    def state_dict(self) -> dict[str, float | None]:
        return {"best": self.best, "waited": self.waited}

    def load_state_dict(self, state: dict[str, float | None]) -> None:
        vars(self).update(state)
