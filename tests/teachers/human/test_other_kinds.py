import json
from pathlib import Path
from urllib.error import HTTPError

import pytest

from examples.scripted import call
from prefrl.feedback.answers import read_answers
from prefrl.feedback.archive import Archive
from prefrl.feedback.kinds import Ranking, Rating, Strength
from prefrl.teachers.slow.query_queue import QueryQueue
from tests.teachers.human.people import wait_for


@pytest.mark.parametrize(
    ("kind", "choice", "marks", "wrong"),
    [
        (Strength(), "B>A", (0.25, 0.75), "left"),
        (Ranking(3), "B>A=C", (0.25, 1, 0.25), "B>A"),
        (Ranking(3), "C>B>A", (0, 0.5, 1), "A>A>B"),
        (Rating(), 4, (4,), 6),
    ],
)
def test_an_answer_is_stored_for_the_clips_as_they_were_shown_and_can_be_undone(kind, choice, marks, wrong, office):
    served = office(8, kind=kind)
    for _ in range(8):
        pair = call(served.link, "next", author="a")["pair"]
        with pytest.raises(HTTPError, match="400"):
            call(served.link, "answer", author="a", id=pair["id"], choice=wrong)
        call(served.link, "answer", author="a", id=pair["id"], choice=choice)
        stored = list(served.archive)[-1]
        assert (len(pair["clips"]), stored.kind, stored.authors) == (kind.clips, kind.name, ("a",))
        assert stored.marks == (marks if pair["id"].endswith("a") else marks[::-1])
    assert served.queue.changes(0) == list(served.archive) and all(x.seconds > 0 for x in read_answers(served.archive))
    assert call(served.link, "undo", author="a")["choice"] == str(choice)
    assert (len(served.archive), QueryQueue(served.archive, kind, 0, 60).figures()["open"]) == (7, 1)


@pytest.mark.slow
def test_a_kill_loses_no_ranking(start):
    line = "train env=demo feedback=ranking labels=4 steps=512 agent=ppo fragment_length=3 teacher.port=0 run_dir=run"
    for sitting in range(2):
        process, link = start(f"{line} agent.n_steps=16 env.num_envs=4 reward.members=1 reward.updates_per_label=1")
        assert call(link, "status")["labels"] == 2 * sitting
        for _ in range(2):
            pair = wait_for(lambda link=link: call(link, "next", author="a")["pair"])
            call(link, "answer", author="a", id=pair["id"], choice="A>B=C>D")
        process.wait() if sitting else process.kill()
        process.wait()
    summary = json.loads(Path("run/summary.json").read_text())
    assert (summary["labels"], summary["clips_shown"], summary["minutes"] > 0) == (4, 16, True)
    assert [sorted(c.marks) for c in Archive(Path("run/labels.sqlite"))] == [[0, 0.5, 0.5, 1]] * 4
