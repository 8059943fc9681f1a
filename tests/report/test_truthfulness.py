"""What the report says of runs without a reward, of short and stopped runs, and of those of earlier releases."""

import csv
import json
import re
import shutil
from pathlib import Path

import pytest

from prefrl.feedback.answers import Reply, ReplyBook, read_replies
from prefrl.feedback.archive import ARCHIVE_FILE, Archive
from prefrl.report.exhibits import exhibit
from prefrl.report.figures import styles, task_figures
from prefrl.report.groups import grouped
from prefrl.report.papers import Subject, _file_names
from prefrl.report.statistics import aggregates, curves, not_normalised
from prefrl.report.stored import read_runs
from prefrl.runs.directory import Origin, write_config, write_summary
from prefrl.runs.scores import sweeper_value
from tests import toys

FORMATS = Path(__file__).parents[1] / "formats"


def stored(name, summary, rounds=(), settings=None, **choices):
    """Writes a run without training it. Its rounds are 100 steps apart, and without a summary it is unfinished."""
    (folder := Path("sweep", name)).mkdir(parents=True)
    typed = toys.settings({"steps": 1_000, **(settings or {})}, env="pendulum", **choices)
    write_config(folder, typed, Origin({}, {}, [], None, "", [*(settings or {})]))
    lines = [{"steps": 100 * number, "labels": 5, **line} for number, line in enumerate(rounds, 1)]
    (folder / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    if summary:
        write_summary(folder, {"steps": 1_000, "labels": 5, "true_return": None, **summary})


def groups():
    return grouped(read_runs([Path("sweep")]))


def table(name):
    return list(csv.DictReader(Path("paper", name).read_text().splitlines()))


def test_the_table_counts_the_steps_of_the_simulator(cli):
    stored("repeating", {"true_return": 1.0}, settings={"env.action_repeat": 3})
    assert cli("report sweep --clips 0 --figures paper")[0] == 0
    assert [(x["labels"], x["simulator_steps"]) for x in table("results.csv")] == [("5", "3000")]


def test_the_success_rate_stands_wherever_a_return_would(cli):
    for labels, rate in ((10, 0.0), (90, 0.95)):
        stored(str(labels), {"success_rate": rate}, settings={"labels": labels, "env.has_reward": False})
    assert cli("report sweep --clips 0 --figures paper")[0] == 0
    page = Path("sweep/report.html").read_text()
    assert "Final true return" not in page and re.findall(r"labels=\d+\s+<td>(\d+)", page) == ["0", "95"]
    assert [(x["true_return"], x["success_rate"]) for x in table("results.csv")] == [("", "0.0"), ("", "0.95")]
    assert [x["value"] for x in table("metrics.csv") if x["metric"] == "final_success_rate"] == ["0.0", "0.95"]
    assert [x["probability"] for x in table("improvement.csv")] == ["0.0", "1.0"]
    assert re.search(r"(?s)Seeds & Success rate.*\$0.95\$", Path("paper/results.tex").read_text())
    assert Path("paper/pendulum-v1-success_against_labels.pdf").exists()


@pytest.mark.parametrize(
    ("true_return", "success_rate", "value"),
    [(-3.0, 0.5, -3.0), (None, 0.5, 0.5), (None, 0.0, 0.0), (0.0, 0.5, 0.5), (0.0, None, 0.0), (None, None, 0.8)],
)
def test_a_sweeper_gets_the_return_or_else_the_success_rate_or_else_the_accuracy(true_return, success_rate, value):
    assert sweeper_value({"true_return": true_return, "success_rate": success_rate, "reward_accuracy": 0.8}) == value


@pytest.mark.parametrize(
    ("values", "ended", "drawn"),
    [
        ([None, -900.5, -900.5, -700.5], None, [200, 400]),
        ([500.0, 500.0, 500.0], None, [100, 200, 300]),
        ([-200.0, -200.0, -200.0, -200.0], [4, 0, 4, 0], [100, 300]),
    ],
)
def test_a_measurement_is_drawn_once_and_the_final_evaluation_beside_it(values, ended, drawn):
    counts = [{"episodes_ended": x} for x in ended] if ended else [{}] * len(values)
    stored("a", {"true_return": -120.0}, [{"true_return": x, **count} for x, count in zip(values, counts, strict=True)])
    curve, final = task_figures(groups(), styles(groups()))["true_return"].axes[0].lines
    assert (curve.get_xdata().tolist(), final.get_xydata().tolist()) == (drawn, [[1_000, -120]])


@pytest.mark.slow
def test_a_return_that_never_changes_is_drawn_whenever_episodes_have_ended(train):
    config = {"env.kwargs.horizon": 64, "round_steps": 32, "warmup_steps": 32, "fragment_length": 4}
    result = train(toys.Counter, config, labels=4, run_dir="sweep/a")
    assert sum(line["episodes_ended"] for line in result.metrics) == 4
    assert curves(*groups(), "true_return")[0].tolist() == [128, 256]


def test_accuracy_is_drawn_only_while_labels_come():
    stored("a", None, [{"labels": labels, "reward_accuracy": 0.75} for labels in (4, 8, 8, 8)])
    assert curves(*groups(), "reward_accuracy")[0].tolist() == [100, 200]


def test_the_score_starts_at_the_untrained_return_and_both_ends_are_printed(cli):
    stored("true", {"true_return": -200.0, "untrained_return": -1200.0}, [{"true_return": -400.0}], reward="true")
    stored("learned", {"true_return": -450.0})
    assert [row.score for row in aggregates(groups())] == [0.75]
    assert "from -1,200, the untrained policy's return, to -200" in cli("report sweep --clips 0 --figures paper")[1]
    assert "<td>-1,200<td>-200<" in Path("sweep/report.html").read_text()
    assert [(x["untrained_return"], x["baseline_return"]) for x in table("scales.csv")] == [("-1200.0", "-200.0")]


def test_a_baseline_whose_untrained_return_cannot_be_known_gives_no_score():
    stored("true", {"true_return": -200.0}, [{"true_return": -400.0}], reward="true")
    stored("learned", {"true_return": -300.0})
    assert not aggregates(groups()) and "untrained policy of sweep/true cannot be played" in not_normalised(groups())[0]


@pytest.mark.slow
def test_the_untrained_return_is_that_of_chance_whether_stored_or_played_for_the_report(train):
    result = train(toys.Match, {"eval.episodes": 20}, reward="true", labels=0, run_dir="run")
    write_summary(Path("run"), {**result.summary, "untrained_return": None})
    assert read_runs([Path("run")])[0].untrained_return == result.summary["untrained_return"]
    assert result.summary["untrained_return"] == pytest.approx(5, abs=1.5)


def test_every_setting_has_files_of_its_own():
    settings = ["goal=-1", "goal=1", "a=1.5", "a=1_5", "a=X", "a=x", "名", "前", "x" * 200 + "a", "x" * 200 + "b"]
    names = list(_file_names([Subject("Task-v1", setting, "reward_inputs") for setting in settings]).values())
    assert len(set(names)) == len(settings)
    assert names[:2] == ["task-v1-goal-minus-1-reward_inputs", "task-v1-goal-1-reward_inputs"]


def test_a_finished_seed_stands_for_its_setting_and_what_is_incomplete_is_said(cli):
    stored("0", None, [{"true_return": -9.5}], {"seed": 0})
    stored("1", {"true_return": -5.0, "steps": 300, "stopped_by_callback": True}, settings={"seed": 1})
    stored("2", {"true_return": -1.0, "cut_episodes": 3, "cut_at": 50}, settings={"seed": 2})
    printed, page = cli("report sweep --figures paper")[1], Path("sweep/report.html").read_text()
    said = ["A callback stopped sweep/1 at 300 of 1,000 steps", "sweep/2 had to cut 3 episodes", "Seed 0 is unfinished"]
    said += ["The reward model cannot be shown", "The agent cannot be shown"]
    assert [x for x in said if x not in page or x not in printed] == [] and "From sweep/2, which is seed 2." in page
    assert [(x["stopped_seeds"], x["cut_episodes"]) for x in table("results.csv")] == [("1", "3")]
    assert "A callback stopped a run early" in Path("paper/results.tex").read_text()


def test_a_long_reply_is_whole_and_the_reply_in_the_other_order_follows(cli):
    shutil.copytree(FORMATS / "slow_teachers_v1/model", "run")
    archive, text = Archive(Path("run", ARCHIVE_FILE)), "It is close. " * 300 + "Answer: B"
    first = [x for x in read_replies(archive) if archive.labels().get(x.id)][-1]
    ReplyBook(archive).add(Reply(first.id, not first.first_on_left, False, "judge", text, True, 1, 1))
    assert cli("report run")[0] == 0
    latest = Path("run/report.html").read_text().partition("The latest replies")[2].partition("<h4>")[0]
    assert text in latest.partition("shown again, in reverse order")[2]


def test_the_runs_of_earlier_releases_get_a_report(cli):
    shutil.copytree(FORMATS, "old")
    assert cli("report old --clips 0")[0] == 0
    page = Path("old/report.html").read_text()
    assert page.count(" unfinished") >= sum(not x.summary for x in read_runs([Path("old")])) > 10


def test_a_part_that_fails_is_named_and_costs_no_other(monkeypatch):
    monkeypatch.setattr("prefrl.report.exhibits._from_play", lambda *_: 1 / 0)
    monkeypatch.setattr("prefrl.runs.diagnosis._final_play", lambda *_: 1 / 0)
    shown = exhibit(*read_runs([Path(shutil.copytree(FORMATS / "v1/finished", "run"))]))
    assert shown.explanation and shown.disputes and not shown.has_play
    assert ["division by zero" in note for note in shown.notes] == [True, True]
