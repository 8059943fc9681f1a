"""How long a clip lasts, and which frames it has."""

from contextlib import closing
from types import SimpleNamespace

import gymnasium as gym
import imageio_ffmpeg
import numpy as np
import pytest
import yaml

from prefrl.core import Fragment, Trajectory
from prefrl.envs.camera import fps_of, simplify_scene
from prefrl.envs.drawing import film
from prefrl.teachers.slow.clips import Videos
from tests import toys


def counting(fps):
    """Returns a camera whose frames have the shade of their step, and which notes the steps that it draws."""

    def frames(trajectory, steps):
        for step in filter(steps.__contains__, range(len(trajectory))):
            camera.drawn.append(step)
            yield np.full((64, 64, 3), step, np.uint8)

    camera = SimpleNamespace(fps=fps, frames=frames, drawn=[])
    return camera


def steps_of(length, **ending):
    return Trajectory({"obs": np.zeros((length + 1, 1))}, np.zeros(length), **ending)


@pytest.mark.parametrize(
    ("line", "steps"),
    [
        ("env=gym env.id=Hopper-v5", 125),
        ("env=gym env.id=Hopper-v5 env.action_repeat=2", 63),
        ("env=gym env.id=Hopper-v5 env.horizon=100", 100),
        ("env=gym env.id=CartPole-v1", 50),
        ("env=pendulum", 25),
    ],
)
def test_people_and_models_get_a_second_of_the_tasks_time_or_a_whole_episode(line, steps, cli):
    for teacher in ("human", "model teacher.base_url=http://localhost:1/v1 teacher.model=any"):
        assert yaml.safe_load(cli(f"train {line} teacher={teacher} dry_run=true")[1])["fragment_length"] == steps


def test_the_pace_follows_from_the_time_step_or_else_the_frame_rate_and_counts_repeats():
    pendulum = gym.make("Pendulum-v1")  # Its steps last 0.05 s, and it asks to be played at 30 frames a second.
    assert fps_of(pendulum) == fps_of(gym.wrappers.StickyAction(pendulum, 0.1)) == 20
    assert fps_of(gym.wrappers.MaxAndSkipObservation(pendulum, 4)) == 5
    corridor = toys.Corridor()
    corridor.dt = 3600.0
    assert fps_of(corridor) == 10


@pytest.mark.parametrize(
    ("fps", "steps", "frames", "seconds"), [(125, 125, 25, 1), (50, 75, 38, 1.5), (20, 25, 25, 1.25), (125, 20, 20, 1)]
)
def test_a_video_keeps_the_tasks_pace_with_few_frames_and_is_drawn_once(fps, steps, frames, seconds, tmp_path):
    camera, fragment = counting(fps), Fragment.copy_of(steps_of(steps))
    videos = Videos(camera)
    for name in "ab":
        videos.draw(fragment, tmp_path / name)
    assert (len(camera.drawn), camera.drawn[-1], len(set(np.diff(camera.drawn)))) == (frames, steps - 1, 1)
    with closing(imageio_ffmpeg.read_frames(str(tmp_path / "b.mp4"))) as reader:
        assert next(reader)["duration"] == pytest.approx(seconds, abs=0.02)


def test_an_ending_between_two_frames_is_shown():
    camera = counting(125)
    frames = list(film(camera, steps_of(12, terminated=True).padded(113))[0])
    assert camera.drawn == [4, 9, 11] and [frame[-1, 0, 0] for frame in frames] == [4, 9, *[11] * 23]


@pytest.mark.parametrize("sees_pictures", [False, True])
def test_a_scene_is_simplified_unless_the_agent_sees_it(sees_pictures):
    with gym.Wrapper(gym.make("Hopper-v5")) as env:
        if sees_pictures:
            env.observation_space = gym.spaces.Box(0, 255, (3, 64, 64), np.uint8)
        simplify_scene(env)
        model = env.unwrapped.model
        assert bool(model.vis.quality.offsamples) == model.mat_reflectance.any() == sees_pictures
