import numpy as np
import pytest

from prefrl.core import Comparison, Fragment, Query, Trajectory
from prefrl.feedback.contradiction import Corrected

SPEED, ELBOW = 4, 1


def near(values, at, width):
    return 1 / (1 + ((values - at) / width) ** 2)


def sweeps(speed, stretched=True):
    return lambda obs: near(obs[:, SPEED], speed, 1.5) * near(obs[:, ELBOW], 0, 0.8) ** stretched


def clip(rng, speed, spread):
    """Six numbers, of which the speed lies around `speed` and the others around 0."""
    centre = spread * rng.normal(size=6) + speed * (np.arange(6) == SPEED)
    obs = (centre + 0.1 * rng.normal(size=(6, 6))).astype(np.float32)
    return Fragment.copy_of(Trajectory({"obs": obs}, np.zeros((5, 1), np.float32)))


def prefers_first(taste, query):
    return taste(query.first.observations).sum() > taste(query.second.observations).sum()


def answers(rng, taste, speeds, spread):
    """A tenth of them is wrong."""
    queries = [Query(clip(rng, x, spread), clip(rng, x, spread)) for x in speeds]
    return [Comparison(x, float(prefers_first(taste, x) != (rng.random() < 0.1))) for x in queries]


def corrected(earlier, later):
    dataset = Corrected(5_000, 10**9)
    dataset.inherit(earlier)
    dataset.extend(later)
    return dataset


@pytest.mark.parametrize("seed", range(3))
def test_a_teacher_who_has_not_changed_overrules_nothing_though_both_stages_err(seed):
    rng = np.random.default_rng(seed)
    dataset = corrected(answers(rng, sweeps(3), np.linspace(0, 3, 100), 1.2), answers(rng, sweeps(3), [3] * 50, 0.4))
    assert len(dataset) == 150


@pytest.mark.parametrize("stretched", [True, False], ids=["still wants the arm", "looks at the speed alone"])
def test_answers_about_what_was_corrected_are_overruled_and_those_about_the_rest_stay(stretched):
    rng = np.random.default_rng(0)
    earlier = answers(rng, sweeps(3), np.linspace(0, 3, 200), 1.2)
    dataset = corrected(earlier, answers(rng, sweeps(1, stretched), np.linspace(3, 1, 60), 0.5))
    assert dataset.verdict().inputs == (f"obs[{SPEED}]",)
    sound = [c for c in earlier if prefers_first(sweeps(3), c.query) == c.p_first]
    still_true = np.array([prefers_first(sweeps(1), c.query) == c.p_first for c in sound])
    counts = np.array([c.query.id not in dataset.verdict().overruled for c in sound])
    assert counts[still_true].mean() > 0.75 and counts[~still_true].mean() < 0.3
    assert len(dataset) == len(list(dataset)) == 260 - len(dataset.verdict().overruled) and dataset.added == 260


@pytest.mark.parametrize("seed", range(3))
def test_the_wild_clips_of_a_warm_up_neither_hide_a_change_nor_feign_one(seed):
    rng = np.random.default_rng(seed)
    earlier = answers(rng, sweeps(3), [*np.linspace(-150, 150, 20), *np.linspace(0, 3, 80)], 0.6)
    assert not corrected(earlier, answers(rng, sweeps(3), np.linspace(5, 3, 50), 0.6)).verdict().overruled
    slower = corrected(earlier, answers(rng, sweeps(1), np.linspace(3, 1, 50), 0.6)).verdict()
    assert slower.inputs == (f"obs[{SPEED}]",) and len(slower.overruled) > 15


def test_earlier_answers_count_again_once_the_later_ones_are_taken_back():
    rng = np.random.default_rng(0)
    later = answers(rng, sweeps(-3), [0] * 40, 1)
    dataset = corrected(answers(rng, sweeps(3), [0] * 60, 1), later)
    assert len(dataset.verdict().overruled) > 15
    for answer in later:
        dataset.remove(answer.query.id)
    assert len(dataset) == 60


def picture(rng, level):
    frames = np.zeros((3, 1, 32, 32), np.uint8)
    frames[:, :, :16], frames[:, :, 16:] = 25 * level, 25 * rng.integers(10)
    return Trajectory({"obs": frames}, np.zeros(2, np.int64))


def reply(rng, level):
    tokens = np.concatenate([np.full(level, 7), rng.integers(100, 50_000, 12 - level)]).astype(np.int32)
    return Trajectory({"obs.token": tokens[::-1].copy(), "obs.reply": np.ones(12, bool)}, tokens[::-1][1:].copy())


@pytest.mark.parametrize("make", [picture, reply])
@pytest.mark.parametrize("kind", ["pairs", "ranking", "rating"])
def test_a_reversed_taste_is_noticed_in_pictures_and_text_and_for_any_kind(make, kind):
    rng = np.random.default_rng(0)

    def answer(sign):
        levels = rng.permutation(10)[: {"pairs": 2, "ranking": 3, "rating": 1}[kind]]
        marks = float(sign * levels[0] > sign * levels[1]) if kind == "pairs" else 0.5 + sign * (levels / 10 - 0.5)
        return Comparison(Query.of(Fragment.copy_of(make(rng, x)) for x in levels), marks, kind, [str(sign)])

    earlier = [answer(1) for _ in range(60)]
    assert len(corrected(earlier, [answer(1) for _ in range(40)]).verdict().overruled) == 0
    assert len(corrected(earlier, [answer(-1) for _ in range(40)]).verdict().overruled) > 30
