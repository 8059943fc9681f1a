from types import SimpleNamespace

import numpy as np
import pytest

from prefrl.core import Comparison
from prefrl.data.dataset import Dataset
from prefrl.queries.candidates import RecentPlay
from prefrl.rewards.augmentation import PseudoLabels, crop
from prefrl.rewards.filtering import NoiseFilter
from tests import toys


def test_crops_are_equally_long_windows_from_places_of_their_own():
    rng, whole = np.random.default_rng(0), toys.trajectory(8)
    pairs = [crop((whole, whole), 0.75, rng) for _ in range(200)]
    assert {(len(a), len(b)) for a, b in pairs} == {(6, 6), (7, 7), (8, 8)}
    assert {(a.start, b.start) for a, b in pairs} == {(a, b) for a in range(3) for b in range(3)}


def test_only_confident_guesses_become_labels():
    candidates = SimpleNamespace(pairs=lambda count, rng: list(range(count)))
    ensemble = SimpleNamespace(prefer=lambda pairs: np.array([[0.999, 0.6, 0.001, 0.98]]))
    assert PseudoLabels(candidates, 2, 0.99).draw(2, ensemble, None) == [(0, 1), (2, 0)]


@pytest.mark.parametrize("method", [{"crop": 0.5}, {"pseudo_labels": 2, "confidence": 0.6}])
def test_each_part_changes_what_is_learned_and_the_reward_is_still_found(method):
    play, fresh, rewards = RecentPlay((5, 5), 1000), toys.trajectory(300, seed=999), []
    play.add([toys.trajectory(500, seed=998)])
    for setting in (None, method):
        reward, dataset = (
            toys.trainer(method=setting, candidates=play, members=1, updates_per_label=0.4),
            Dataset(999, 10**7),
        )
        for seed in (0, 75):
            dataset.extend(toys.comparisons(75, seed=seed))
            reward.fit(dataset)
        rewards.append(reward.score([fresh])[0])
    assert not np.allclose(*rewards, atol=1e-3)
    assert np.corrcoef(rewards[1], fresh.privileged["true_reward"])[0, 1] > 0.85


def test_the_filter_drops_doubtful_labels_and_flips_absurd_ones():
    given = [Comparison(c.query, 1.0) for c in toys.comparisons(43)]
    predicted = np.array([0.6] * 40 + [0.4, 0.002, 0.0005])
    ensemble, keep = SimpleNamespace(version=60, predict=lambda x: predicted[: len(x)]), NoiseFilter()
    assert keep(given[:40], ensemble) == given[:40]
    assert keep(given, ensemble) == [*given[:41], Comparison(given[42].query, 0.0)]
