import json
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pytest

import prefrl
from prefrl.compute.randomness import derive_seed
from prefrl.episodes import open_episodes
from prefrl.feedback.sources import open_comparisons

pytestmark = pytest.mark.slow


def test_eval_repeats_the_final_evaluation(cli):
    cli("train env=pendulum steps=64 labels=2 eval.deterministic=false run_dir=run", tiny=True)
    expected = json.loads(Path("run/summary.json").read_text())["true_returns"]
    assert json.loads(cli("eval run --json")[1])["true_returns"] == expected
    assert json.loads(cli("eval run --json --seed 1")[1])["true_returns"] != expected


@pytest.mark.parametrize(("env", "name", "size"), [("cartpole", "a.mp4", (600, 400)), ("pong", "a.gif", (160, 210))])
def test_eval_films_an_episode(env, name, size, cli):
    cli(f"train env={env} steps=64 labels=2 eval.max_steps=20 run_dir=run", tiny=True)
    assert cli(f"eval run --episodes 0 --video {name}")[0] == 0
    description, *frames = imageio_ffmpeg.read_frames(name)
    assert description["size"] == size
    assert len(set(frames)) > 5


def test_an_export_feeds_a_new_run(cli):
    cli("train env=pendulum steps=64 labels=5 run_dir=first", tiny=True)
    assert cli("export first labels.npz")[:2] == (0, "Wrote 5 comparisons to labels.npz\n")
    assert "--force" in cli("export first labels.npz")[2]
    cli("train env=pendulum steps=64 labels=2 labels_from=labels.npz run_dir=second", tiny=True)
    stored = list(open_comparisons("second"))
    assert (len(stored), stored[:5]) == (7, list(open_comparisons("first")))


@pytest.mark.parametrize("line", ["eval nowhere", "export nowhere a.npz", "evaluate run"])
def test_a_mistake_gets_one_line(line, cli):
    status, _, errors = cli(line)
    assert (status, len(errors.splitlines())) == (2, 1)


def test_episodes_that_are_recorded_and_relabelled_together_equal_single_ones(train, cli):
    """They end at different steps, and the last of the five has no partner."""
    train("CartPole-v1", {"eval.deterministic": True}, run_dir="run")
    assert cli("eval run --episodes 5 --record play.npz")[0] == cli("relabel run play.npz again.npz")[0] == 0
    agent, reward, env = prefrl.load_agent("run"), prefrl.load_reward("run"), prefrl.make_env("run")
    episodes = open_episodes("again.npz")
    assert len(episodes) == 5
    for number, length in enumerate(episodes.lengths):
        episode, seen = episodes.cut(number, 0, length), [env.reset(seed=derive_seed(0, "eval") + number)[0]]
        for _ in range(length):
            observation, _, terminated, truncated, _ = env.step(agent.predict(seen[-1], deterministic=True)[0])
            seen.append(observation)
        assert (terminated or truncated) and episode.observations == pytest.approx(np.array(seen))
        assert episode.privileged["true_reward"] == pytest.approx(reward.score([episode]).mean(axis=0), abs=1e-4)
