"""A teacher of one's own: prefrl train env=pendulum teacher._target_=examples.calm.calmer +teacher.margin=0.5"""

from prefrl import Fragment


def calmer(first: Fragment, second: Fragment, margin: float = 0.0) -> float:
    """Prefers the fragment with the smaller actions, and calls a tie if they differ by no more than `margin`."""
    gap = abs(second.actions).sum() - abs(first.actions).sum()
    return 0.5 if abs(gap) <= margin else float(gap > 0)
