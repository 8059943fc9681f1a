import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from prefrl import UsageError
from prefrl.queries.schedule import Schedule

shapes = st.sampled_from(["constant", "hyperbolic", "inverse_quadratic", "math.exp", lambda t: t > 0.9])


@given(st.integers(0, 10**6), st.integers(2, 10**7), st.floats(0, 1), st.floats(0, 1), shapes)
def test_every_schedule_rises_to_exactly_the_budget(labels, steps, initial, until, shape):
    schedule = Schedule(labels, steps, steps // 4, initial, until, shape)
    due = [schedule(step) for step in np.linspace(steps // 4, steps, 20).round()]
    assert due == sorted(due)
    assert due[-1] == labels == schedule(2 * steps)


@pytest.mark.parametrize(
    ("shape", "halfway"),
    [("constant", 0.5), ("hyperbolic", math.log2(1.5)), ("inverse_quadratic", math.atan(0.5) / math.atan(1))],
)
def test_labels_follow_the_integral_of_the_rate(shape, halfway):
    assert Schedule(10_000, 100, 0, 0, 1, shape)(50) == pytest.approx(10_000 * halfway, abs=1.5)


@pytest.mark.parametrize("shape", [lambda t: 0, lambda t: t - 0.5, lambda t: math.nan])
def test_a_rate_that_cannot_be_followed_is_refused(shape):
    with pytest.raises(UsageError, match="finite rates"):
        Schedule(10, 100, 0, 0, 1, shape)
