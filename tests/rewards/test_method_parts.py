from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from prefrl.core import Comparison
from prefrl.feedback.dataset import Dataset
from prefrl.queries.candidates import RecentPlay
from prefrl.rewards.augmentation import Crops, PseudoLabels
from prefrl.rewards.sampling import Bootstrap, NoiseFilter, Priorities
from tests import toys


def test_only_confident_guesses_become_labels():
    candidates = SimpleNamespace(pairs=lambda count, rng: list(range(count)))
    ensemble = SimpleNamespace(prefer=lambda pairs: np.array([[0.999, 0.6, 0.001, 0.98]]))
    guesses = PseudoLabels(candidates, 2, 0.99).draw(2, ensemble, None)
    assert [(pair, guess.marks) for pair, guess in guesses] == [(0, (1, 0)), (2, (0, 1))]


@pytest.mark.slow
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


def test_crops_are_equally_long_windows_from_places_of_their_own():
    first, second = Crops(0.5, 200).returns(2.0 ** torch.arange(8), [4, 4], [2], 1.0, np.random.default_rng(0)).T
    assert not first.equal(second / 16)
    assert set(first.tolist()) == set((second / 16).tolist()) == {3, 6, 12, 7, 14, 15}
    assert [int(x).bit_count() for x in first] == [int(x).bit_count() for x in second]


def test_each_member_keeps_its_own_resample_and_overfitting_raises_the_decay():
    pool, bootstrap = [Comparison(c.query, 1.0) for c in toys.comparisons(300, 1)], Bootstrap(3, seed=0)
    bootstrap.keep_only(pool[:200])
    earlier = bootstrap.counts(pool[:200])
    bootstrap.keep_only(pool)
    counts = bootstrap.counts(pool)
    assert np.array_equal(counts[:, :200], earlier) and not np.array_equal(*counts[:2])
    assert (counts == 0).mean() == pytest.approx(1 / np.e, abs=0.05)
    assert [bootstrap.adapted(1.0, pool, np.where(counts, 0.8, unseen)) for unseen in (0.5, 0.75, 0.8)] == [2, 1, 0.5]


def test_pairs_that_still_surprise_are_drawn_more_often():
    pool, priorities, rng = toys.comparisons(50, 1), Priorities(0.9), np.random.default_rng(0)
    priorities.note(pool, [1.0] + [0.0] * 49)
    drawn = Counter(c.query.id for _ in range(400) for c in priorities.draw(pool, 2, rng))
    assert drawn.pop(pool[0].query.id) > 3 * max(drawn.values())


def test_a_warm_start_makes_the_model_a_copy_of_the_intrinsic_reward():
    reward, play = toys.trainer(basis=False), [toys.trajectory(50, seed) for seed in range(9)]
    reward.imitate([replace(x, learned_rewards=x.states["obs"][1:, 1]) for x in play[1:]])
    assert np.corrcoef(reward.score(play[:1]).mean(axis=0), play[0].states["obs"][1:, 1])[0, 1] > 0.9
