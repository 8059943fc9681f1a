import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest
from gymnasium import spaces

from prefrl import UsageError
from prefrl.config.compose import compose
from prefrl.config.resolving import draft
from prefrl.episodes import open_episodes
from prefrl.episodes.pointers import LabelTable


def flat(rows=30, **changes):
    """Episodes of ten steps whose observations count the rows. The first one terminates."""
    count = np.arange(rows, dtype=np.float32)
    arrays = {"observations": np.stack([count, -count], axis=1), "actions": np.sin(count)[:, None], "rewards": count}
    arrays |= {"terminals": count == 9, "timeouts": count % 10 == 9}
    return {name: array for name, array in (arrays | changes).items() if array is not None}


def save(arrays, kind="npz"):
    if kind == "hdf5":
        with h5py.File("steps.hdf5", "w") as file:
            file.update(arrays)
        return Path("steps.hdf5")
    (np.savez if kind == "npz" else np.savez_compressed)("steps.npz", **arrays)
    return Path("steps.npz")


@pytest.mark.parametrize("kind", ["npz", "compressed", "hdf5"])
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"observations": np.asfortranarray(flat()["observations"]).astype(">f8"), "rewards": np.arange(30)[:, None]},
        {"terminals": None, "timeouts": None, "Dones": np.arange(30) == 9.0, "truncations": np.arange(30) % 10 // 9},
    ],
)
def test_flat_arrays_give_the_same_steps_however_they_are_stored(kind, changes):
    episodes = open_episodes(save(flat(**changes), kind))
    assert episodes.signature.action_space == spaces.Box(-1, 1, (1,)) and episodes.lengths.tolist() == [10] * 3
    assert [episodes.layout.ending(x) for x in range(3)] == ["terminal", "unknown", "unknown"]
    steps = episodes.cut(1, 7, 10)
    assert steps.observations[:, 0].tolist() == [17, 18, 19, 19]
    assert steps.privileged["true_reward"].tolist() == [17, 18, 19]


def test_next_observations_end_the_episodes_that_no_flag_does():
    following = flat()["observations"] + np.where(np.arange(30) == 4, 100, 1)[:, None] * [1, -1]
    episodes = open_episodes(save(flat(next_observations=following, terminals=None, timeouts=None)))
    assert episodes.lengths.tolist() == [5, 25] and episodes.cut(0, 4, 5).observations[:, 0].tolist() == [4, 104]


def test_images_and_discrete_actions_are_told_from_the_arrays():
    frames = np.zeros((30, 8, 9, 3), np.uint8)
    signature = open_episodes(save(flat(observations=frames, actions=np.arange(30) % 5))).signature
    assert (signature.observation_space.shape, signature.action_space) == ((3, 8, 9), spaces.Discrete(5))


@pytest.mark.parametrize("kind", ["npz", "hdf5"])
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rewards": np.zeros(29)}, r"'rewards' has the shape \(29,\), but 'actions' has 30 rows"),
        ({"actions": np.where(np.arange(30) == 23, np.nan, 0)}, "row 23: 'action' contains NaN"),
        ({"rewards": np.where(np.arange(30) == 11, np.inf, 0)}, "row 11: 'true_reward' must be"),
        ({"timeouts": np.where(np.arange(30) == 3, np.nan, 0)}, "row 3: 'timeouts' is nan"),
        ({"actions": None}, "needs the arrays 'observations' and 'actions'"),
        (None, "is cut off"),
    ],
)
def test_a_bad_file_is_refused_by_its_place(kind, changes, message):
    path = save(flat(**changes or {}), kind)
    path.write_bytes(path.read_bytes()[: None if changes else -200])
    with pytest.raises(UsageError, match=f"{path}.*{message}"):
        open_episodes(path)


@pytest.mark.parametrize("kind", ["compressed", "hdf5"])
def test_memory_does_not_follow_the_files_size(kind):
    path = save(flat(100_000, observations=np.zeros((100_000, 100), np.float32), timeouts=None), kind)
    tracemalloc.start()
    open_episodes(path).cut(1, 5, 55)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000_000  # The observations take 40 MB.


def table(text, overflow="error", arrays=None, **settings):
    Path("labels.csv").write_bytes(text.encode())
    settings = draft(compose({}, {"fragment_length": 4, "overflow": overflow, **settings}, "fit"))
    return LabelTable(Path("labels.csv"), open_episodes(save(arrays or flat())), settings)


def test_a_fragment_that_is_kept_runs_on_into_the_next_episode():
    (comparison,) = table("first,second,p_first\n8,0,1\n", "keep")
    assert comparison.query.first.observations[:, 0].tolist() == [8, 9, 10, 11, 12]


def test_rows_can_be_counted_without_the_timeouts_and_a_table_that_fits_only_so_is_noticed():
    arrays = flat(60, terminals=np.arange(60) == 9, timeouts=(np.arange(60) % 10 == 9) & (np.arange(60) > 9))
    kept = np.flatnonzero(~arrays["timeouts"])
    starts = [(6, 19), (28, 37), (46, 51)]
    text = "first,second,p_first\n" + "".join(f"{a},{b},1\n" for a, b in starts)
    found = [
        [x.observations[:4, 0].tolist() for x in c.query.open()] for c in table(text, "error", arrays, rows="qlearning")
    ]
    assert found == [[kept[x : x + 4].tolist() for x in pair] for pair in starts]
    for overflow in ("error", "skip", "keep"):
        with pytest.raises(UsageError, match="add rows=qlearning"):
            table(text, overflow, arrays)
    assert table(text, "skip", arrays, rows="all").counts["overrunning_pairs"] == 2


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffFirst;Second;P_First\r\n0;12;0,25\r\n;;\r\n21;3;\r\n",
        'My labels,,\n\n"p_first","second","first",author\n25%,12.0,0.00,someone\n,3,21,\n',
        "first\tsecond\tp_first\n0\t12\t.25\n21\t3\t\n",
    ],
)
def test_labels_as_a_spreadsheet_saves_them_are_the_same_labels(text):
    clean = list(table("first,second,p_first\n0,12,0.25\n21,3,\n"))
    assert [c.p_first for c in clean] == [0.25, None] and clean[0].query.second.observations[0, 0] == 12
    assert list(table(text)) == clean


@pytest.mark.parametrize(("overflow", "lengths"), [("skip", [4]), ("truncate", [2, 4]), ("keep", [4, 4])])
def test_a_fragment_over_an_episodes_end_is_handled_as_asked_and_counted(overflow, lengths):
    labels = table("first,second,p_first\n0,18,1\n0,16,1\n", overflow)
    assert [len(c.query.first) for c in labels] == lengths and labels.counts["overrunning_pairs"] == 1


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("0,18,1", "row 18 runs over the end of its episode"),
        ("0,30,1", "second=30 go past the end of steps.npz"),
        ("-1,3,1", "'first' must be a row's number"),
        ("2.000,3,1", "'first' must be a row's number"),
        ("0,3,2", "'p_first' must be a number from 0 to 1"),
        ("0,3,nan", "'p_first' must be a number from 0 to 1"),
    ],
)
def test_a_bad_label_is_refused_by_its_line(row, message):
    with pytest.raises(UsageError, match=f"labels.csv, line 3: .*{message}"):
        table(f"first,second,p_first\n0,1,1\n{row}\n")
