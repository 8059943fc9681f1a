from types import SimpleNamespace

import numpy as np
import pytest

from prefrl.feedback.dataset import Dataset
from prefrl.play.objective import Scorer, Weighing
from tests import toys


def test_the_bonus_follows_disagreement_and_falls_to_zero():
    reward = SimpleNamespace(version=1, context=1, score=lambda _: np.array([[1.0, 0], [1, 4]]))
    early, soon, late = (Weighing(0, bonus=0.5).objective(reward, done, 100) for done in (0, 5, 99))
    assert [x.score([])[0].tolist() for x in (early, soon, late)] == [[1, 3], [1, 3], [1, 2]]
    assert early.version == soon.version != late.version


def test_the_play_keeps_the_learned_term_and_the_learner_gets_the_sum():
    played, weighing = [toys.trajectory(32)], Weighing(0, task_weight=0.75)
    weighing.observe(played)
    reward = toys.true_reward(gain=10.0)
    (piece,), rewards = Scorer().score(weighing.objective(reward), played)
    assert piece.learned_rewards == pytest.approx(reward.score(played)[0])
    assert rewards == pytest.approx(1.75 / 1.25 * piece.learned_rewards, rel=1e-4)


def test_no_fit_changes_an_objective():
    reward, dataset, played, weighing = (
        toys.trainer(updates_per_label=0.2),
        Dataset(99, 10**9),
        [toys.trajectory()],
        Weighing(0),
    )
    dataset.extend(toys.comparisons(10))
    reward.fit(dataset)
    objective = weighing.objective(reward)
    before = objective.score(played)
    dataset.extend(toys.comparisons(10, seed=10))
    reward.fit(dataset)
    assert np.array_equal(objective.score(played), before)
    assert weighing.objective(reward).score(played)[0] == pytest.approx(reward.score(played).mean(0))
    assert not np.allclose(reward.score(played).mean(0), before)
