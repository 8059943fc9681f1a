"""Stopped runs of 0.1.0 with a model and with scripts at the page. Never regenerate them."""

import shutil
from pathlib import Path

import pytest

from prefrl.feedback.answers import read_answers, read_open_queries, read_replies
from prefrl.feedback.archive import Archive
from prefrl.feedback.kinds import Pairs
from prefrl.teachers.slow.query_queue import QueryQueue
from tests.teachers.endpoint import endpoint

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _copied(tmp_path):
    shutil.copytree(Path(__file__).parent / "slow_teachers_v1", tmp_path, dirs_exist_ok=True)


def test_a_models_run_is_reported_and_resumes_with_its_replies(cli):
    archive = Archive(Path("model/labels.sqlite"))
    labels, replies = list(archive), read_replies(archive)
    assert cli("report model")[0] == 0 and "Hard to say." in Path("model/report.html").read_text()
    with endpoint(lambda request: "Answer: tie") as server:
        assert cli(f"resume model teacher.base_url={server.url}")[0] == 0
    assert (len(archive), len(server.requests)) == (8, 2)
    assert (list(archive)[:6], read_replies(archive)[:6]) == (labels, replies)


def test_a_run_of_the_page_keeps_its_authors_and_resumes(cli):
    assert (
        cli("report people --clips 0")[0] == 0 and "guest-1 (3), script (3)" in Path("people/report.html").read_text()
    )
    queue = QueryQueue(Archive(Path("people/labels.sqlite")), Pairs(), 0, 60)
    queue.rename("guest-1", "first")
    while ticket := queue.lease("guest-1", ()):
        assert queue.clips.are_whole(ticket.key, queue.sides(ticket))
        queue.answer(ticket, "guest-1", 0.5)
    assert queue.figures()["authors"] == {"first": 5, "script": 3}
    assert cli("resume people")[0] == 0 and Path("people/summary.json").exists()


@pytest.mark.parametrize("run", ["model", "people"])
def test_an_old_archive_is_read_without_a_change_and_keeps_all_when_it_is_first_written_to(run):
    def content():
        own = Archive(path)
        return list(own), read_open_queries(own), read_answers(own), read_replies(own)

    path = Path(run, "labels.sqlite")
    stored, before = path.read_bytes(), content()
    assert path.read_bytes() == stored and [len(own) for own in before[:3]] == [6, 2, 6]
    assert [c.authors for c in before[0]] == [(x.author,) * bool(x.marks) for x in before[2]]
    with pytest.raises(KeyboardInterrupt), Archive(path).writing():
        raise KeyboardInterrupt
    assert content() == before
    Archive(path).record([])
    assert path.read_bytes() != stored and content() == before
