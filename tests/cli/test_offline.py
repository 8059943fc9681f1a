import json
from pathlib import Path

import gymnasium as gym
import h5py
import minari
import numpy as np
import pytest
from minari.data_collector import EpisodeBuffer

import prefrl
from prefrl.envs.drawing import Posing
from prefrl.episodes import open_episodes
from prefrl.recipes import fit
from tests import toys
from tests.episodes.test_episodes import save
from tests.runs.test_resuming import signal_at
from tests.teachers.endpoint import endpoint

pytestmark = pytest.mark.slow

SMALL = "agent.hidden=[32] agent.batch_size=64 threads=1 progress=false"
MATCH = "env=gym env.factory=tests.toys.Match eval.episodes=20"


def play(env, count):
    """Returns random episodes, as Minari buffers them."""
    env.action_space.seed(0)
    for seed in range(count):
        seen, steps = [env.reset(seed=seed)[0]], []
        while not steps or not any(steps[-1][2:]):
            action = env.action_space.sample()
            observation, *rest, _ = env.step(action)
            seen.append(observation)
            steps.append((action, *rest))
        actions, rewards, terminations, truncations = map(list, zip(*steps, strict=True))
        own = {"rewards": rewards, "terminations": terminations, "truncations": truncations, "infos": {}}
        yield EpisodeBuffer(seed=seed, observations=seen, actions=actions, **own)


def recorded(env, count, kind="npz"):
    episodes = list(play(env, count))
    names = {"actions": "actions", "rewards": "rewards", "timeouts": "truncations"}
    arrays = {name: np.concatenate([getattr(x, own) for x in episodes]) for name, own in names.items()}
    return save({**arrays, "observations": np.concatenate([x.observations[:-1] for x in episodes])}, kind)


def summary(run_dir):
    return json.loads(Path(run_dir, "summary.json").read_text())


def test_iql_learns_the_task_from_random_play_and_labels_where_its_baselines_cannot(cli):
    """Random play earns 5 of 20, and so does an agent that only follows it."""
    common = f"offline episodes={recorded(toys.Match(), 40)} {MATCH} {SMALL} steps=150 agent.learning_rate=0.01"
    runs = {"iql": "labels=120 fragment_length=3 teacher=mistake agent.gamma=0.3", "bc": "agent=bc"}
    for name, own in runs.items():
        assert cli(f"{common} {own} run_dir={name}")[0] == 0
    assert summary("iql")["true_return"] == 20 and summary("bc")["true_return"] < 13
    assert (summary("iql")["labels"], summary("bc")["labels"]) == (120, 0)
    assert "true return 20.0" in cli("eval iql")[1] and cli("report iql bc --clips 0")[0] == 0


@pytest.fixture
def pendulum():
    """Records episodes, and labels that point into them."""
    path, rng = recorded(gym.make("Pendulum-v1", max_episode_steps=20), 12, "hdf5"), np.random.default_rng(0)
    episodes, starts = open_episodes(path), 20 * rng.integers(12, size=(80, 2)) + rng.integers(16, size=(80, 2))
    rewards = np.concatenate([episode.cut(0, 20).privileged["true_reward"] for episode in episodes])
    returns = [[rewards[x : x + 4].sum() for x in pair] for pair in starts]
    rows = (f"{a},{b},{int(first > second)}" for (a, b), (first, second) in zip(starts, returns, strict=True))
    Path("labels.csv").write_text("\n".join(["first,second,p_first", *rows]))
    return f"data=labels.csv episodes={path} fragment_length=4 reward.updates_per_label=0.2"


def test_fit_measures_on_other_episodes_and_keeps_a_model_of_all_labels(pendulum, cli, monkeypatch):
    def seen(comparisons):
        return {row.tobytes() for c in comparisons for side in c.query.open() for row in side.observations}

    splits, by_episode = [], fit.by_episode
    monkeypatch.setattr(fit, "by_episode", lambda *arguments: splits.append(by_episode(*arguments)) or splits[0])
    assert "from 4 held-out episodes" in cli(f"fit {pendulum} run_dir=model")[1]
    assert splits[0].held_out and not seen(splits[0].held_out) & seen(splits[0].training)
    assert summary("model")["labels"] == 80 and "Accuracy" in cli("diagnose model")[1]
    prefrl.LearnedReward(gym.make("Pendulum-v1"), "model")

    assert cli("relabel model steps.hdf5 copy.hdf5")[0] == 0
    with h5py.File("steps.hdf5") as old, h5py.File("copy.hdf5") as new:
        obs, actions = old["observations"][:20], old["actions"][:19]
        np.testing.assert_allclose(
            new["rewards"][:19], prefrl.load_reward("model")(obs[:-1], actions, obs[1:]), atol=1e-5
        )
        assert np.corrcoef(old["rewards"], new["rewards"])[0, 1] > 0.9 and np.array_equal(
            old["actions"], new["actions"]
        )
    assert "exists" in cli("relabel model steps.hdf5 copy.hdf5")[2]


@pytest.mark.parametrize("memory", [10**6, 3000])
def test_without_an_environment_it_takes_a_table_and_resumes_to_the_same_weights(memory, pendulum, cli, monkeypatch):
    monkeypatch.setattr("prefrl.agents.offline.transitions._STEPS_PER_SAMPLE", 5)
    line = f"offline {pendulum} {SMALL} steps=24 agent.memory_bytes={memory} learner=classic"
    assert cli(f"{line} run_dir=unbroken")[0] == 0
    with monkeypatch.context() as patch:
        patch.setattr("prefrl.runs.display.Display.show", lambda _, x, stop=signal_at(3): stop(x))  # noqa: B008
        assert cli(f"{line} run_dir=run")[0] == 143
    assert cli("resume run")[0] == 0
    assert toys.same_weights(*(prefrl.load_agent(x).policy for x in ("run", "unbroken")))
    assert (summary("run")["imported_labels"], summary("run")["true_return"]) == (80, None)
    assert "without an environment" in cli("eval run")[2] and cli("report run")[0] == 0


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_minari_dataset_goes_through_offline_and_relabel_and_minari_loads_the_result(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    env = gym.make("CartPole-v1")
    old = minari.create_dataset_from_buffers("cart/random-v0", list(play(env, 6)), env, algorithm_name="random")
    assert cli(f"offline episodes=cart/random-v0 {SMALL} steps=4 labels=6 fragment_length=4 run_dir=run")[0] == 0
    assert cli("relabel run cart/random-v0 cart/learned-v0")[0] == cli("relabel run minari/cart/random-v0 copy")[0] == 0
    for new in (minari.load_dataset("cart/learned-v0"), minari.MinariDataset("copy/data")):
        assert (new.total_steps, new.env_spec.id) == (old.total_steps, "CartPole-v1")
        steps = new[5]
        assert np.array_equal(steps.observations, old[5].observations) and steps.terminations[-1]
        expected = prefrl.load_reward("run")(
            steps.observations[:-1], steps.actions, steps.observations[1:], steps.terminations
        )
        np.testing.assert_allclose(steps.rewards, expected, atol=1e-5)


def test_a_teacher_who_looks_is_shown_the_recorded_images(cli):
    frames = np.random.default_rng(0).integers(256, size=(30, 12, 12, 3), dtype=np.uint8)
    path = save({"observations": frames, "actions": np.arange(30) % 2, "timeouts": np.arange(30) % 10 == 9})
    with endpoint(lambda request: "A") as server:
        teacher = f"teacher=model teacher.base_url={server.url} teacher.model=judge"
        status, _, errors = cli(f"offline episodes={path} {teacher} {SMALL} steps=4 labels=3 run_dir=run")
    assert (status, summary("run")["labels"]) == (0, 3), errors


@pytest.mark.parametrize("env", ["pendulum", "cartpole", "demo", "halfcheetah"])
def test_a_task_draws_recorded_steps_as_it_drew_them_in_play(env):
    task = toys.task(env=env)
    with task.make_one(render=True) as played:
        seen, actions = [played.reset(seed=1)[0]], [played.action_space.sample() * 0 for _ in range(3)]
        seen += [played.step(action)[0] for action in actions]
        if env == "halfcheetah":  # After a step, MuJoCo's picture lags behind its state.
            played.unwrapped.set_state(played.unwrapped.data.qpos, played.unwrapped.data.qvel)
        expected = played.render()
    posing = Posing(lambda: task.make_one(render=True))
    (frame,) = posing.frames(prefrl.Trajectory({"obs": np.array(seen)}, np.array(actions)), [2])
    posing.close()
    assert np.abs(frame.astype(int) - expected).mean() < 1


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("offline", "Name the episodes"),
        ("offline episodes=steps.npz agent=ppo", "takes agent=iql or agent=bc"),
        ("offline episodes=steps.npz", "needs 'rewards' in steps.npz"),
        ("offline episodes=steps.npz teacher=human teacher.port=0", "Add env=NAME to draw them"),
        ("offline episodes=steps.npz env=pendulum", r"row 0: Rows of 'obs'"),
        ("offline episodes=none/there-v0", "minari download none/there-v0"),
        ("train env=pendulum agent=iql", "prefrl offline"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_written(line, cause, cli):
    save({"observations": np.zeros((9, 2)), "actions": np.zeros((9, 1)), "timeouts": np.zeros(9)})
    status, _, errors = cli(f"{line} run_dir=run")
    assert (status, cause in errors, Path("run").exists()) == (2, True, False), errors
