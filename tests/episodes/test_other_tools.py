"""Episodes as other tools save them."""

import json
from pathlib import Path

import gymnasium as gym
import h5py
import minari
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer
from stable_baselines3 import SAC
from stable_baselines3.common.env_util import make_vec_env

import prefrl
from prefrl import UsageError
from prefrl.episodes import open_episodes
from prefrl.formats.signature import Signature
from tests.episodes.test_episodes import flat, save

ROW = np.arange(30)
FIT = "fit data=labels.csv fragment_length=4 holdout=0 learner=classic reward.updates_per_label=1 threads=1"


@pytest.fixture(autouse=True)
def _labels(_in_empty_directory, monkeypatch):
    Path("labels.csv").write_text("first,second,p_first\n0,12,1\n3,21,0\n")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("minari").absolute()))


def read(arrays):
    episodes = open_episodes(save(arrays))
    return episodes.lengths.tolist(), [episodes.layout.ending(x) == "terminal" for x in range(len(episodes))]


def walk(steps, envs, seed=0):
    """The arrays of a vector environment, as (steps, envs, ...). Each episode lasts for all steps."""
    rng = np.random.default_rng(seed)
    actions = rng.uniform(-1, 1, (steps, envs, 2))
    states = np.concatenate([rng.normal(0, 30, (1, envs, 2)), actions]).cumsum(axis=0).astype(np.float32)
    timeouts = np.tile(np.arange(steps)[:, None] == steps - 1, envs)
    return {"observations": states[:-1], "next_observations": states[1:], "actions": actions, "timeouts": timeouts}


def end_to_end(arrays):
    return {name: x.swapaxes(0, 1).reshape(-1, *x.shape[2:]) for name, x in arrays.items()}


@pytest.mark.parametrize(
    ("flags", "terminal"),
    [
        ({"dones": ROW % 10 == 9, "timeouts": ROW > 9}, [True, False, False]),
        ({"terminals": ROW % 10 == 9, "timeouts": ROW > 9}, [True, False, False]),
        ({"dones": ROW % 10 == 9, "terminals": ROW == 19}, [False, True, False]),
        ({"terminated": ROW < 20, "Truncated": ROW > 9}, [True, True, False]),
        ({"done": ROW % 10 == 9}, [False] * 3),
    ],
)
def test_a_time_limit_is_a_cut_however_it_is_flagged(flags, terminal):
    flags = {name: x & (ROW % 10 == 9) for name, x in flags.items()}
    assert read(flat(**{"terminals": None, "timeouts": None, **flags})) == ([10] * 3, terminal)


@pytest.mark.parametrize("envs", [1, 3])
def test_a_replay_buffer_of_stable_baselines3_gives_its_episodes_and_takes_new_rewards(envs, cli):
    env = make_vec_env(lambda: gym.make("Pendulum-v1", max_episode_steps=20), envs, seed=0)
    buffer = SAC("MlpPolicy", env, buffer_size=40 * envs, learning_starts=999).learn(40 * envs).replay_buffer
    names = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")
    assert read({name: getattr(buffer, name) for name in names}) == ([20] * 2 * envs, [False] * 2 * envs)
    last = open_episodes("steps.npz").cut(2 * envs - 1, 0, 20)
    assert (last.observations[1:] == buffer.next_observations[20:, -1]).all()
    assert cli(f"{FIT} episodes=steps.npz run_dir=run")[0] == cli("relabel run steps.npz new.npz")[0] == 0
    assert "has scaled its actions" in cli("train env=pendulum reward=frozen reward.path=run")[2]
    expected = prefrl.load_reward("run").score([last]).mean(axis=0)
    assert np.load("new.npz")["rewards"][20:, -1] == pytest.approx(expected, abs=1e-5)


def test_a_buffer_that_is_not_full_gives_its_play_alone_in_the_tasks_own_units(cli):
    buffer = SAC("MlpPolicy", make_vec_env("Pendulum-v1", 2, seed=0), buffer_size=900, learning_starts=999).learn(60)
    names = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")
    assert read({name: getattr(buffer.replay_buffer, name) for name in names})[0] == [30, 30]
    assert "scaled back" in cli(f"{FIT} episodes=steps.npz env=pendulum run_dir=run")[1]
    steps, env = open_episodes("steps.npz", prefrl.load_reward("run").signature).cut(1, 3, 4), gym.make("Pendulum-v1")
    env.reset()
    cos, sin, speed = steps.observations[0]
    env.unwrapped.state = np.array([np.arctan2(sin, cos), speed])
    assert env.step(steps.actions[0])[0] == pytest.approx(steps.observations[1], abs=1e-4)
    assert cli("relabel run steps.npz new.npz")[0] == 0
    assert np.flatnonzero(np.load("new.npz")["rewards"][:, 1]).tolist() == list(range(30))


def vector_loop(task, mode, steps=450):
    """The arrays of a plain loop over three environments, as (steps, envs, ...)."""
    env, rows = gym.make_vec(task, 3, "sync", {"autoreset_mode": mode}), []
    env.action_space.seed(0)
    observations = env.reset(seed=0)[0]
    for _ in range(steps):
        following, *outcome, _ = env.step(actions := env.action_space.sample())
        rows.append([observations, actions, following, *outcome])
        observations = following
    names = ("observations", "actions", "next_observations", "rewards", "terminated", "truncated")
    return {name: np.array(column) for name, column in zip(names, zip(*rows, strict=True), strict=True)}


@pytest.mark.parametrize("has_next", [False, True])
@pytest.mark.parametrize("task", ["Pendulum-v1", "CartPole-v1"])
def test_no_reset_of_a_vector_environment_is_read_as_a_step(task, has_next):
    def saved(arrays):
        return {name: x for name, x in arrays.items() if has_next or "next" not in name}

    arrays = vector_loop(task, "NextStep")
    with pytest.raises(UsageError, match="no step but its reset"):
        read(saved(arrays))
    ended = arrays["terminated"] | arrays["truncated"]
    kept, arrays["truncated"][-1] = ~np.r_[[[False] * 3], ended[:-1]], True
    assert sum(read(saved({name: x.swapaxes(0, 1)[kept.T] for name, x in arrays.items()}))[0]) == kept.sum()

    arrays = saved(vector_loop(task, "SameStep"))
    length = read(arrays)[0][0]
    assert (
        open_episodes("steps.npz").cut(0, length - 1, length).observations == arrays["observations"][length - 1, 0]
    ).all()
    with pytest.raises(UsageError, match="3 environments in turn"):
        read({name: x.reshape(-1, *x.shape[2:]) for name, x in arrays.items()})


@pytest.mark.parametrize("known", ["timeouts", "next_observations", None])
def test_runs_of_terminal_rows_at_a_goal_end_no_episode(known):
    arrays = {**end_to_end(walk(40, 3)), "terminals": np.arange(120) % 40 >= 30}
    arrays = {name: x for name, x in arrays.items() if name == known or name not in ("timeouts", "next_observations")}
    if known:
        assert read(arrays)[0] == [40] * 3
    else:
        with pytest.raises(UsageError, match="as D4RL's antmaze"):
            read(arrays)


@pytest.mark.parametrize("has_next", [False, True])
def test_a_task_whose_episodes_often_have_one_step_keeps_them(has_next):
    rng = np.random.default_rng(0)
    terminals, states = np.r_[rng.random(299) < 0.65, False], rng.normal(size=(301, 2))
    arrays = {"observations": states[:-1], "actions": np.zeros(300), "terminals": terminals}
    arrays |= {"next_observations": states[1:] + terminals[:, None]} if has_next else {}
    assert sum(read({**arrays, "timeouts": np.arange(300) == 299})[1]) == terminals.sum()


@pytest.mark.parametrize("has_next", [False, True])
def test_rows_of_several_environments_in_turn_are_refused_with_a_remedy_that_works(has_next):
    arrays = {name: x.reshape(-1, *x.shape[2:]) for name, x in walk(60, 4).items() if has_next or "next" not in name}
    with pytest.raises(UsageError, match=r"rows of 4 environments in turn.*x\.reshape\(-1, 4, \*x\.shape\[1:\]\)"):
        read(arrays)
    assert read({name: x.reshape(-1, 4, *x.shape[1:]) for name, x in arrays.items()})[0] == [60] * 4


@pytest.mark.parametrize("period", [2.1, 5.05, 9.02, 30.1])
def test_a_gait_is_not_taken_for_several_environments(period):
    phases = np.random.default_rng(0).uniform(0, 6, (8, 1, 2)) + 2 * np.pi / period * np.arange(100)[:, None]
    arrays = {"observations": np.sin(phases).reshape(-1, 2), "actions": np.zeros(800)}
    assert read({**arrays, "timeouts": np.arange(800) % 100 == 99})[0] == [100] * 8


def test_rounded_next_observations_end_no_episode_and_shuffled_rows_are_refused():
    arrays = end_to_end(walk(40, 3))
    assert read({**arrays, "next_observations": arrays["next_observations"].astype(np.float16)})[0] == [40] * 3
    order = np.random.default_rng(0).permutation(120)
    shuffled = {name: x[order] for name, x in arrays.items()}
    with pytest.raises(UsageError, match=r"may be shuffled.*flag all in 'timeouts'"):
        read(shuffled)
    assert read({**shuffled, "timeouts": np.ones(120)})[0] == [1] * 120


class Bomb:
    def __reduce__(self):
        return pytest.fail, ("The file was unpickled.",)


@pytest.mark.parametrize("tool", ["imitation", "stable-baselines"])
def test_the_files_of_imitation_and_stable_baselines_are_read_and_relabelled_without_pickle(tool, cli):
    own, infos = flat(), np.array([Bomb()] * 30)
    if tool == "imitation":
        obs = np.insert(own["observations"], [10, 20, 30], -1, axis=0)
        arrays = {"obs": obs, "acts": own["actions"], "rews": ROW, "indices": [10, 20], "terminal": [True] * 3}
    else:
        arrays = {"obs": own["observations"], "actions": own["actions"], "rewards": ROW * 1.0}
        arrays |= {"episode_starts": ROW % 10 == 0, "episode_returns": np.zeros(3)}
    assert read({**arrays, "infos": infos}) == ([10] * 3, [False] * 3)
    steps = open_episodes("steps.npz").cut(2, 8, 10)
    assert steps.observations[:, 0].tolist() == [28, 29, -1 if tool == "imitation" else 29]
    assert steps.privileged["true_reward"].tolist() == [28, 29]
    assert cli(f"{FIT} episodes=steps.npz run_dir=run")[0] == cli("relabel run steps.npz new.npz")[0] == 0
    with np.load("new.npz") as new:
        rewards = new["rews" if tool == "imitation" else "rewards"]
        assert list(new) == [*arrays, "infos"] and rewards.dtype.kind == "f" and np.ptp(rewards) < 29
        assert tool == "imitation" or new["episode_returns"] == pytest.approx(rewards.reshape(3, 10).sum(1), abs=1e-5)
    with pytest.raises(UsageError, match="'obs' holds pickled objects"):
        read({**arrays, "obs": infos})


@pytest.mark.parametrize(("name", "episodes"), [("stable-baselines-pendulum", 100), ("imitation-pendulum", 56)])
def test_the_published_files_of_those_tools(name, episodes):
    if not (path := Path(__file__).parents[3] / f"shared/real/{name}.npz").exists():
        pytest.skip("The file is not here.")
    assert open_episodes(path).lengths.tolist() == [200] * episodes


def test_whole_numbers_saved_as_floats_are_choices_and_fit_says_what_it_read(cli):
    save(flat(actions=(ROW % 3).astype(float)))
    out = cli(f"{FIT} episodes=steps.npz run_dir=run")[1]
    assert "3 episodes of 10 steps, of which 1 terminate" in out and "actions Discrete(3)" in out
    assert prefrl.load_reward("run").signature.action_space == spaces.Discrete(3)


@pytest.mark.slow
def test_fit_takes_the_spaces_of_a_task_where_the_file_does_not_show_them(cli):
    save(flat(observations=np.zeros((30, 2)), actions=ROW % 2))
    use = "train env=mountaincar method=plain reward=frozen steps=64 eval.episodes=0 run_dir=agent reward.path="
    assert cli(f"{FIT} episodes=steps.npz run_dir=guessed")[0] == 0
    assert "give env= to `prefrl fit`" in cli(f"{use}guessed", tiny=True)[2]
    assert "actions Discrete(3)" in cli(f"{FIT} episodes=steps.npz env=mountaincar run_dir=told")[1]
    assert cli(f"{use}told", tiny=True)[0] == cli("resume told")[0] == cli("report told")[0] == 0
    assert "no agent" in cli("eval told")[2]


@pytest.mark.parametrize("command", ["fit", "offline"])
def test_a_preset_does_not_say_how_long_the_fragments_of_a_table_are(command, cli):
    save(flat(observations=np.zeros((30, 3))))
    assert "Say how many steps" in cli(f"{command} data=labels.csv episodes=steps.npz env=pendulum")[2]


def test_actions_far_outside_a_tasks_bounds_are_refused_and_a_few_just_outside_are_named(caplog):
    signature = Signature(spaces.Box(-99, 99, (2,)), spaces.Box(-2, 2, (1,)))
    actions = 2 * np.sin(ROW)
    with pytest.raises(UsageError, match="far outside the bounds"):
        open_episodes(save(flat(actions=5 * actions)), signature)
    open_episodes(save(flat(actions=1.2 * actions)), signature)
    assert "lie outside the bounds" in caplog.text


def minari_dataset(name, kind, seed=0):
    rng = np.random.default_rng(seed)
    flags = {"terminations": [False] * 15, "truncations": [False] * 14 + [True], "infos": {"near": [False] * 16}}
    buffers = [
        EpisodeBuffer(
            id=number,
            seed=7,
            observations=rng.integers(256, size=(16, 32, 32, 3), dtype=np.uint8),
            actions=np.arange(15) % 2,
            rewards=[1.0] * 15,
            **flags,
        )
        for number in range(2)
    ]
    own = {"observation_space": spaces.Box(0, 255, (32, 32, 3), np.uint8), "action_space": spaces.Discrete(2)}
    dataset = minari.create_dataset_from_buffers(name, buffers, **own, data_format=kind, description="Noise.")
    dataset.storage.update_episode_metadata([{"robot": "second", "rewards_sum": 15.0}] * 2)
    return dataset


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", ["hdf5", "arrow", "parquet"])
def test_relabelling_a_minari_dataset_changes_its_rewards_alone(kind, cli):
    Path("labels.csv").write_text("first,second,p_first\n0,16,1\n3,21,0\n")
    old = minari_dataset("old-v0", kind)
    assert cli(f"{FIT} episodes=old-v0 reward=cnn run_dir=run")[0] == cli("relabel run old-v0 new-v0")[0] == 0
    new = minari.load_dataset("new-v0")
    for before, after, about in zip(old, new, new.storage.get_episode_metadata([0, 1]), strict=True):
        np.testing.assert_equal({**vars(after), "rewards": None}, {**vars(before), "rewards": None})
        assert np.ptp(after.rewards) > 0 and about["rewards_sum"] == pytest.approx(after.rewards.sum())
        assert (about["robot"], about["seed"]) == ("second", 7)
    first, second = (json.loads(Path(f"minari/{x}-v0/data/metadata.json").read_text()) for x in ("old", "new"))
    assert second == {**first, "dataset_id": "new-v0"}


def test_relabelling_hdf5_keeps_the_storage_and_attributes_of_the_rewards(cli):
    with h5py.File(save(flat(rewards=None), "hdf5"), "r+") as file:
        file.create_dataset("rewards", data=ROW * 1.0, compression="gzip").attrs["unit"] = "metres"
    assert cli(f"{FIT} episodes=steps.hdf5 run_dir=run")[0] == cli("relabel run steps.hdf5 new.hdf5")[0] == 0
    with h5py.File("new.hdf5") as file:
        own = file["rewards"]
        assert (own.compression, own.attrs["unit"], own.dtype) == ("gzip", "metres", float) and np.ptp(own) < 29


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("change", ["edited", "added", "episodes"])
def test_a_finished_fit_notices_that_a_folder_has_changed(change, cli):
    Path("labels").mkdir()
    Path("labels/a.csv").write_text("first,second,p_first\n0,16,1\n")
    minari_dataset("own-v0", "hdf5")
    command = f"{FIT.replace('labels.csv', 'labels')} episodes=own-v0 reward=cnn run_dir=labels/run"
    assert cli(command)[0] == 0 and "Already finished" in cli(command)[1]
    if change == "episodes":
        minari.delete_dataset("own-v0")
        minari_dataset("own-v0", "hdf5", seed=1)
    else:
        Path("labels", "a.csv" if change == "edited" else "b.csv").write_text("first,second,p_first\n0,16,0\n")
    assert "has changed since the model" in cli(command)[2]
