from contextlib import closing
from itertools import count

import numpy as np
import pytest

from prefrl import TrainingError, UsageError
from prefrl.core import Trajectory
from prefrl.envs.frames import SCREEN, score_mask
from prefrl.play.recorder import Recorder
from tests import toys


def filmed(env, steps, replay=True, **settings):
    """The camera, and two rollouts of random play on three environments, two of them with live cameras."""
    camera = toys.task({"env": settings}, env=env).camera(2, replay)
    with closing(Recorder(camera.make(3), 0, True)) as recorder:
        recorder.action_space.seed(0)
        recorder.reset()
        pieces = []
        for _ in range(2):
            for _ in range(steps):
                recorder.step(np.array([recorder.action_space.sample() for _ in range(3)]))
            pieces += recorder.take()
    return camera, pieces


@pytest.mark.parametrize(("replay", "seeded", "envs"), [(True, True, 3), (False, True, 2), (True, False, 2)])
def test_frames_show_exactly_the_steps_even_the_last_of_an_episode(replay, seeded, envs, caplog):
    camera, pieces = filmed("gym", 40, replay, factory=toys.Corridor, kwargs={"seeded": seeded})
    shown = [piece for piece in pieces if piece.render_states is not None]
    assert sum(map(len, shown)) == 80 * envs
    assert ("filmed live" in caplog.text) is not seeded
    episodes = [Trajectory.stitch([x for x in shown if x.episode == number]) for number in {x.episode for x in shown}]
    for view in (episode.cut(len(episode) // 3, len(episode)) for episode in episodes):
        assert toys.places(camera.frames(view)) == ((view.observations["place"][1:, 0] + 1) * 8).tolist()


class Flickering(toys.Corridor):
    """One early step shows which copy of the environment this is. The episode then goes on as in any other."""

    copies = count()

    def __init__(self, render_mode=None):
        super().__init__(render_mode)
        self.copy = next(self.copies)

    def observe(self):
        return super().observe() | ({"lit": self.copy % 2} if self.steps == 1 else {})


class Ageing(toys.Corridor):
    """Shows how many episodes it has begun."""

    episodes = 0

    def reset(self, **options):
        self.episodes += 1
        return super().reset(**options)

    def observe(self):
        return super().observe() | {"lit": int(self.episodes > 1)}


@pytest.mark.parametrize("factory", [Flickering, Ageing])
def test_an_environment_that_repeats_only_in_part_is_filmed_live(factory, caplog):
    _, pieces = filmed("gym", 2, factory=factory)
    assert "filmed live" in caplog.text
    assert [piece.render_states is not None for piece in pieces[:3]] == [True, True, False]


def test_a_replay_that_strays_is_never_shown():
    camera, pieces = filmed("gym", 5, factory=toys.Corridor)
    pieces[0].states["obs.place"][2] += 1
    with pytest.raises(TrainingError, match=r"teacher\.replay=false"):
        list(camera.frames(pieces[0]))


def test_atari_is_in_colour_at_full_size_without_its_score_and_in_step_with_the_observations():
    camera, pieces = filmed("pong", 60, size=84, subtract_background=False)
    assert [piece.render_states is not None for piece in pieces[:3]] == [True, True, False]
    frames = np.stack(list(camera.frames(pieces[4])))
    assert frames.shape == (60, *SCREEN, 3)
    assert np.ptp(frames[0, 100, 80]) > 50
    assert not frames[:, score_mask("pong", *SCREEN)].any()

    def paddle(column):
        """The mean row of what stands out, as a share of the court."""
        weights = np.abs(column - np.median(column, axis=1, keepdims=True))
        return (weights * np.linspace(0, 1, column.shape[1])).sum(axis=1) / weights.sum(axis=1).clip(1)

    drawn, seen = paddle(frames[:, 35:193, 141, 1]), paddle(pieces[4].observations[1:, -1, 14:77, 74])
    assert np.median(np.abs(drawn - seen)) < 0.01 < np.median(np.abs(drawn[1:] - seen[:-1]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "shape"), [("cartpole", (400, 600)), ("halfcheetah", (480, 480)), ("demo", (240, 240))]
)
def test_tasks_are_drawn_with_no_display(env, shape, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    camera, pieces = filmed(env, 3)
    with closing(camera):
        frames = np.stack(list(camera.frames(pieces[-1])))
    assert frames.shape == (3, *shape, 3)
    assert (frames[0] != frames[2]).any()


@pytest.mark.parametrize("env", [toys.Counter, "recall"])
def test_a_task_that_cannot_be_drawn_is_refused_before_training(env, train, tmp_path):
    with pytest.raises(UsageError, match="cannot be filmed"):
        train(env, teacher="human", config={"teacher.port": 0})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("place", [-1e9, 0.0, 3.0])
def test_cartpoles_cart_is_always_in_the_picture_which_is_red_off_the_track(place):
    env = toys.task(env="cartpole").make_one(render=True)
    env.reset(seed=0)
    env.unwrapped.state = state = np.array([place, 0, 0, 0])
    frame = env.render()
    assert np.flatnonzero(frame[308].max(axis=1) < 60).mean() == pytest.approx(300 + 270 * np.sign(place), abs=3)
    assert (frame[0, 0, 2] < 235) == bool(place) and env.unwrapped.state is state
