"""Stopped runs of 0.1.0 with a model and with scripts at the page. Never regenerate them."""

import shutil
from pathlib import Path

import pytest

from prefrl.feedback.archive import Archive
from prefrl.feedback.kinds import Pairs
from prefrl.feedback.replies import read_replies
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
        assert queue.clips.are_whole(ticket.key)
        queue.answer(ticket, "guest-1", 0.5)
    assert queue.figures()["authors"] == {"first": 5, "script": 3}
    assert cli("resume people")[0] == 0 and Path("people/summary.json").exists()
