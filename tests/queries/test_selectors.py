import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from prefrl.feedback.sources import open_comparisons
from prefrl.queries.selectors import Disagreement, Entropy
from tests import toys

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("selector", "version", "expected"), [(Disagreement, 1, 7), (Entropy, 1, 4), (Entropy, 0, 1)])
def test_the_most_doubtful_of_ten_times_as_many_is_asked(selector, version, expected):
    candidates = SimpleNamespace(
        pairs=lambda n, rng: [(toys.trajectory(i + 1), toys.trajectory(i + 1, 1)) for i in range(n)]
    )
    p_first = np.full((2, 10), 0.9)
    p_first[:, 3], p_first[:, 6] = (0.5, 0.52), (0.3, 0.99)
    reward = SimpleNamespace(version=version, prefer=lambda pairs: p_first[:, : len(pairs)])
    (query,) = selector(oversample=10).select(candidates, 1, reward, None, np.random.default_rng(0))
    assert len(query.first) == expected


def test_changing_the_selector_changes_nothing_else(train):
    uniform, picky = (train("pendulum", {"queries": name}, labels=20) for name in ("uniform", "disagreement"))
    first, second = ([c.query.first for c in open_comparisons(x.run_dir)] for x in (uniform, picky))
    assert first[:4] == second[:4]
    assert first[4:] != second[4:]
    assert [(x["steps"], x["labels"]) for x in uniform.metrics] == [(x["steps"], x["labels"]) for x in picky.metrics]
    assert uniform.metrics[1]["learned_reward"] == picky.metrics[1]["learned_reward"]


def test_a_selector_outside_the_repository_runs_and_sweeps(cli):
    shutil.copy(Path(__file__).parents[2] / "examples/favourites.py", "my_selectors.py")
    line = "train -m env=pendulum steps=256 labels=10 queries._target_=my_selectors.Favourites +queries.pool=1,20"
    assert cli(f"{line} run_dir=sweep", tiny=True)[0] == 0
    first, second = ([c.query.first for c in open_comparisons(job)] for job in Path("sweep").iterdir())
    assert len(first) == len(second) == 10
    assert first != second
