from itertools import permutations

import numpy as np
import pytest
import torch

from prefrl import Comparison, Query, UsageError
from prefrl.feedback.kinds import Pairs, Ranking, Rating, Strength
from prefrl.feedback.kinds.scale import Scale
from prefrl.feedback.likelihood import Likelihood
from prefrl.feedback.losses import BradleyTerry, RaoKupper
from prefrl.feedback.orders import count_decided, implied_pairs
from prefrl.rewards.basis.inference import Sites, fit_weights
from tests import toys


def loss(kind, marks, returns, sittings=None):
    terms = torch.tensor(kind.terms(np.array(marks, float), sittings or [0] * len(marks))).double()
    return kind.loss(torch.tensor(returns).double(), terms)


def test_a_ranking_is_one_answer_whose_orders_share_a_probability_of_one():
    orders, returns = list(permutations(range(4))), [0.3, -1.0, 2.0, 0.5]
    assert (-loss(Ranking(), orders, [returns] * 24)).exp().sum().item() == pytest.approx(1)
    pair = BradleyTerry()(torch.tensor([0.3]), torch.tensor([-1.0]), torch.tensor([1.0]))
    assert loss(Ranking(), [[1, 0]], [returns[:2]]).item() == pytest.approx(pair.item())


def test_tied_clips_are_drawn_together_and_above_those_below_them():
    ranking, marks = Ranking(), np.array([[1, 1, 0]] * 50 + [[2, 1, 0]] * 50)
    ranking.calibrate(marks, [0] * 100, np.random.default_rng(0).normal(size=(4, 100, 3)))
    together, apart, below = loss(ranking, [[1, 1, 0]] * 3, [[4, 4, 0], [7, 1, 0], [4, 4, 6]]).tolist()
    assert together < min(apart, below) - 1


def test_thresholds_are_found_whatever_the_grades_are_called():
    rng = np.random.default_rng(0)
    values = rng.normal(0, 6, 20_000)
    grades = np.searchsorted([-7.0, 1.0, 3.0], values + rng.logistic(size=len(values)))
    bands = Scale(grades**3, values).bands(np.arange(4) ** 3)
    assert bands[1:, 0] == pytest.approx([-7, 1, 3], abs=0.2) == bands[:-1, 1]
    assert bands[0, 0] < -100 < 100 < bands[-1, 1]


def test_a_slight_preference_is_as_large_as_the_teacher_makes_it():
    strength, gaps = Strength(), np.linspace(-30, 30, 601)
    marks = np.array([[p, 1 - p] for p in (strength.judge(np.array([gap / 20, 0])) for gap in gaps)])
    strength.calibrate(marks, [0] * 601, np.c_[gaps, 0 * gaps][None])
    losses = loss(strength, [[0.75, 0.25]] * 601, np.c_[gaps, 0 * gaps])
    assert gaps[losses.argmin()] == pytest.approx(12.5, abs=1)


def test_each_author_has_a_scale_of_their_own():
    rating, returns = Rating(), np.tile(np.linspace(-10, 10, 40), 2)[:, None]
    marks = np.r_[1 + (returns[:40] > 0), 2 + (returns[40:] > 0)]
    rating.calibrate(marks, ["harsh"] * 40 + ["kind"] * 40, returns[None])
    harsh, kind, stranger = loss(rating, [[2]] * 3, [[5.0]] * 3, ["harsh", "kind", "stranger"]).tolist()
    assert harsh < 0.1 and kind > 4 and stranger == 0


def test_rankings_are_read_and_written_alike_and_can_be_averaged():
    ranking = Ranking()
    assert ranking.read("C>A=D>B", 4) == pytest.approx((0.5, 0, 1, 0.5)) == ranking.checked((7, -1e9, 8, 7))
    assert ranking.write(ranking.read("C>A=D>B", 4)) == "C>A=D>B"
    assert [ranking.read(x, 3) for x in ("A>B", "A>B>B", "A>B>D", "A>>B>C", "ABC", "")] == [None] * 6


def test_answers_of_every_kind_imply_pairs():
    a, b, c = (own.query.first for own in toys.comparisons(3))
    answers = [
        Comparison(Query.of([a, b, c]), [0, 5, 0], "ranking"),
        Comparison(Query(a, b), 0.75),
        Comparison(Query(a, c), None),
        *(Comparison(Query(x), mark, "rating", [by]) for x, mark, by in ((a, 2, "x"), (b, 5, "y"), (c, 3, "x"))),
    ]
    pairs = [(*own.query.fragments, own.p_first) for own in implied_pairs(answers)]
    assert pairs == [(a, b, 0), (a, c, 0.5), (b, c, 1), (a, b, 0.75), (a, c, 0)]
    assert count_decided(answers) == 3 and [own.p_first for own in answers[:4]] == [0, 0.75, None, None]


@pytest.mark.parametrize("marks", [0.5, [1, 2], [1, 2, np.nan], "abc", [[1], [2], [3]], {"a": 1}])
def test_an_answer_that_does_not_fit_its_query_is_refused(marks):
    with pytest.raises(UsageError, match="a finite number for each fragment, here 3"):
        Comparison(Query.of(own.query.first for own in toys.comparisons(3)), marks)


def answered(marks, kind):
    fragment = toys.comparisons(1)[0].query.first
    return [Comparison(Query.of([fragment] * len(own)), own, kind) for own in marks]


@pytest.mark.parametrize(("clips", "flip_rate"), [(2, 0.0), (4, 0.0), (4, 0.05), (8, 0.0)])
def test_expectation_propagation_matches_the_exact_posterior(clips, flip_rate):
    rng, count = np.random.default_rng(0), 24 // clips
    features = torch.tensor(rng.normal(0, 2, (count * clips, 2)))
    seen = (features @ torch.tensor([0.8, -0.3]).double()).numpy() + rng.gumbel(size=count * clips)
    kind = Pairs() if clips == 2 else Ranking()
    answers = answered(
        [[own[0] > own[1], own[0] < own[1]] if clips == 2 else own for own in seen.reshape(count, -1)], kind.name
    )
    likelihood = Likelihood(kind, BradleyTerry(), flip_rate)
    grid = torch.cartesian_prod(*[torch.linspace(-4, 4, 101).double()] * 2)
    exact = (
        -grid.square().sum(dim=1) / 2
        - likelihood.losses(answers, (grid @ features.T).view(-1, count, clips)).sum(dim=1)
    ).softmax(dim=0)
    rows = likelihood.form_of(answers[0]).to_rows(features)
    mean, root = fit_weights(rows, 0 * rows[:, 0], Sites(likelihood, answers, "cpu"), torch.eye(2).double(), 20)
    assert mean.tolist() == pytest.approx((exact @ grid).tolist(), abs=0.03)
    deviations = (exact @ (grid - exact @ grid).square()).sqrt()
    assert root.square().sum(dim=1).sqrt().tolist() == pytest.approx(deviations.tolist(), rel=0.15)


def test_a_mixed_batch_has_the_losses_of_its_answers_alone():
    answers = [*answered([[0, 2, 1]], "ranking"), *answered([[1, 0]], "pairs"), *answered([[2, 1, 0]], "ranking")]
    likelihood, returns = Likelihood(Pairs(), RaoKupper(), 0.0), torch.arange(8.0)[None] ** 1.5
    alone = [
        likelihood.losses([x], own[:, None]).item() for x, own in zip(answers, returns.split([3, 2, 3], 1), strict=True)
    ]
    assert likelihood.of_batch(answers)(returns)[0].tolist() == pytest.approx(alone)
