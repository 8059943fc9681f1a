from pathlib import Path

import numpy as np
import pytest

from prefrl import UsageError
from prefrl.episodes.pointers import _parse
from prefrl.formats.tables import read_rows

ROWS = np.array([[0, 107, 1], [7, 1234567, 0.25], [21, 3, np.nan]])


def labels():
    return [_parse(row) for _, row in read_rows(Path("labels.txt"), ("first", "second", "p_first"))]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"header": "first second p_first"},
        {"header": "first second p_first", "comments": ""},
        {"header": "first, second, p_first", "delimiter": ", "},
        {"delimiter": ","},
        {"delimiter": ",", "comments": "", "header": '"# first","second","p_first"'},
        {"delimiter": ",", "comments": ""},
        {"delimiter": ";", "comments": "#", "newline": "\r\n"},
        {"delimiter": "\t", "fmt": ["%d", "%d", "%g"]},
        {"fmt": "%12.3f", "header": "The first sitting\nfirst second p_first", "footer": "3 labels, by me, today"},
    ],
    ids=str,
)
def test_a_table_of_numpys_savetxt_is_read(options, caplog):
    np.savetxt("labels.txt", ROWS, **{"header": "first,second,p_first", **options})
    assert labels() == [([0, 107], 1), ([7, 1234567], 0.25), ([21, 3], None)] and not caplog.text


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        (ROWS, {"header": ""}, "header='first second p_first'"),
        (ROWS, {"fmt": "%g"}, r"1.23457e\+06, which may have been rounded"),
        (ROWS / 2, {}, "must be a row's number"),
    ],
)
def test_a_table_that_does_not_say_which_rows_it_means_is_refused(rows, options, cause):
    np.savetxt("labels.txt", rows, **{"header": "first second p_first", **options})
    with pytest.raises(UsageError, match=cause):
        labels()


def test_a_row_of_text_may_begin_with_a_hash():
    Path("pairs.csv").write_text("# prompt,chosen,rejected\n# Title,1.0,nan\n")
    assert list(read_rows(Path("pairs.csv"), ("chosen", "rejected"))) == [
        ("line 2", {"prompt": "# Title", "chosen": "1.0", "rejected": "nan"})
    ]
