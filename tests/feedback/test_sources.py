import io
import json
import sqlite3
import zipfile
from contextlib import closing

import numpy as np
import pytest

from prefrl import Comparison, UsageError
from prefrl.feedback.archive import Archive
from prefrl.feedback.npz import write_comparisons
from prefrl.feedback.sources import checked, open_comparisons
from tests import toys


@pytest.fixture
def given():
    labels = [1.0, 0.0, 0.5, None, np.float32(0.25)] * 15
    return [Comparison(c.query, label) for c, label in zip(toys.comparisons(75), labels, strict=True)]


@pytest.fixture(params=["labels.sqlite", "labels.npz"])
def stored(request, given, tmp_path):
    path = tmp_path / request.param
    if path.suffix == ".npz":
        write_comparisons(path, toys.VECTORS, given)
    else:
        Archive.create(path, toys.VECTORS).record(given)
    return path


def rewrite(path, given, changes):
    write_comparisons(path, toys.VECTORS, given[:2])
    with np.load(path) as file:
        arrays = {**file, **changes}
    np.savez(path, **{name: array for name, array in arrays.items() if array is not None})
    return path


def test_comparisons_come_back_whole(stored, given):
    source = open_comparisons(stored)
    assert source.signature == toys.VECTORS
    assert list(checked(source)) == given


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.95])
def test_a_cut_off_file_is_refused(stored, share):
    stored.write_bytes(stored.read_bytes()[: int(stored.stat().st_size * share)])
    with pytest.raises(UsageError, match="cut off"):
        list(open_comparisons(stored))


def test_numpy_alone_reads_an_export(given, tmp_path):
    write_comparisons(tmp_path / "x.npz", toys.VECTORS, given)
    with np.load(tmp_path / "x.npz", allow_pickle=False) as file:
        np.testing.assert_array_equal(file["p_first"][:5], [1, 0, 0.5, np.nan, 0.25])
        assert np.array_equal(file["3/second/obs"], given[3].query.second.observations)
        assert json.loads(str(file["header"]))["version"] == 3


def test_an_array_that_claims_100_gb_is_refused_unread(given, tmp_path):
    path = rewrite(tmp_path / "x.npz", given, {"0/first/obs": None})
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "|u1", "fortran_order": False, "shape": (10**11,)})
    with zipfile.ZipFile(path, "a") as file:
        file.writestr("0/first/obs.npy", header.getvalue())
    with pytest.raises(UsageError, match="100,000,000,000 bytes, over the limit"):
        list(open_comparisons(path))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"p_first": np.array([1, 7])}, "comparison 1: p_first must lie"),
        ({"id": np.array(["a", "a"])}, "'a' 2 times"),
        ({"1/first/obs": np.full((6, 3), np.nan, np.float32)}, "comparison 1: 'obs' contains NaN"),
        ({"1/first/obs": np.zeros((6, 4), np.float32)}, "comparison 1: Rows of 'obs'"),
        ({"0/first/action": np.full(5, 2)}, "comparison 0: 'action' has values outside"),
        ({"0/first/action": None}, "no array '0/first/action'"),
        ({"0/first/action": np.array([{}] * 5)}, "damaged"),
        ({"header": None}, "not a prefrl comparisons file"),
    ],
)
def test_a_bad_entry_is_named(changes, message, given, tmp_path):
    with pytest.raises(UsageError, match=message):
        list(checked(open_comparisons(rewrite(tmp_path / "x.npz", given, changes))))


def test_the_archive_avoids_wal_and_refuses_a_newer_version(tmp_path):
    path = Archive.create(tmp_path / "labels.sqlite", toys.VECTORS).path
    with closing(sqlite3.connect(path)) as database, database:
        assert database.execute("PRAGMA journal_mode").fetchone() == ("delete",)
        database.execute("UPDATE header SET json = json_set(json, '$.version', 99)")
    with pytest.raises(UsageError, match=r"version 99.*Upgrade"):
        open_comparisons(tmp_path)
