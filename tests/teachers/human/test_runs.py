import json
import shutil
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError

import gymnasium as gym
import numpy as np
import pytest

import prefrl
from examples.scripted import call, teach, watch
from prefrl import UsageError
from prefrl.config.compose import compose, options
from prefrl.feedback.answers import read_answers
from prefrl.feedback.archive import Archive
from prefrl.feedback.kinds import Pairs
from prefrl.runs.directory import read_metrics
from prefrl.teachers.slow.query_queue import QueryQueue
from tests import toys
from tests.teachers.human.people import ARCHIVE, SMALL, answer_left, attended, status_once, wait_for

pytestmark = pytest.mark.slow

CORRIDOR = (
    "train env=gym env.factory=tests.toys.Corridor env.has_reward=false env.horizon=30 teacher=human run_dir=run "
    "agent=ppo fragment_length=8 env.num_envs=4 agent.n_steps=64 agent.n_epochs=4 round_steps=512 warmup_steps=1024"
)
BRIEF = "steps=2048 reward.members=1 reward.updates_per_label=1 eval.episodes=0"
"""For the runs whose learning no test looks at."""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        return listening.getsockname()[1]


def rightwards(clip):
    return np.mean(toys.places(clip))


def test_a_script_that_sees_only_clips_teaches_over_three_sittings(cli):
    def begin(link):
        teach(link, rightwards, until=12)
        return link, status_once(link, lambda x: x["open"] >= 2 and not x["drawing"])["open"]

    def correct(link):
        assert call(link, "status")["state"] == "finished"
        call(link, "answer", author="script", id=call(link, "undo", author="script")["pair"]["id"], choice="skip")

    command = f"{CORRIDOR} steps=8192 labels=36 schedule.initial=0.4"
    with attended(begin, then=signal.SIGTERM) as first:
        assert cli(f"{command} teacher.port={free_port()}")[0] == 128 + signal.SIGTERM
    link, left_open = first.result()

    previous = signal.signal(signal.SIGINT, signal.SIG_IGN)  # As a script's background jobs inherit it.
    try:
        with attended(lambda link: teach(link, rightwards), then=signal.SIGINT):
            said = cli("label run")[1]
    finally:
        signal.signal(signal.SIGINT, previous)
    assert f"Teach at {link}\n" in said and f"Stored {left_open} new labels" in said

    with attended(lambda link: teach(link, rightwards)):
        status, said, _ = cli(command)
    assert status == 0 and f"Teach at {link}\n" in said
    with attended(correct, then=signal.SIGTERM):
        assert "Stored 0 new labels, changed 1 and took back 0.\nThe run learns no more" in cli("label run")[1]
    summary = json.loads(Path("run/summary.json").read_text())
    assert (summary["labels"], summary["true_return"], len(Archive(ARCHIVE))) == (36, None, 36)
    agent, env = prefrl.load_agent("run"), gym.wrappers.TimeLimit(toys.Corridor(), 30)
    for seed in range(5):  # A random walk ends near its start, at about 7 of 15.
        observation, _ = env.reset(seed=seed)
        for _ in range(25):
            observation = env.step(int(agent.predict(observation, deterministic=True)[0]))[0]
        assert env.unwrapped.place >= 12


def test_eight_clients_and_a_kill_lose_and_double_nothing(start, cli, monkeypatch):
    command = f"{CORRIDOR} {BRIEF} labels=90 schedule.initial=1 teacher.overlap=0.3 teacher.port={free_port()}"
    process, link = start(command)
    acknowledged, finished = [], threading.Event()

    def client(author):
        pair = None
        while not finished.is_set():
            answered = False
            try:
                if pair := pair or call(link, "next", author=author)["pair"]:
                    call(link, "answer", author=author, id=pair["id"], choice="left")
                    acknowledged.append((author, float(pair["id"].endswith("a"))))
                    answered = True
                pair = None
            except (OSError, HTTPException) as error:  # It sends the same answer again, unless that was refused.
                pair = None if hasattr(error, "code") else pair
            time.sleep(0.03 if answered else 0.3)

    with ThreadPoolExecutor(8) as pool:
        clients = [pool.submit(client, f"client {number}") for number in range(8)]
        try:
            wait_for(lambda: len(acknowledged) >= 40)
            process.kill()
            process.wait()
            assert len(Archive(ARCHIVE)) < 90
            # Nobody looks at the clips, so the resumed run need not spend its time on them.
            monkeypatch.setattr("prefrl.teachers.slow.clips.write_video", lambda path, *_: path.write_bytes(b"clip"))
            monkeypatch.setattr("prefrl.teachers.slow.clips.is_playable", Path.exists)
            monkeypatch.setattr("prefrl.teachers.human.server._FAREWELL_SECONDS", 1.5)
            assert cli(command)[0] == 0
        finally:
            finished.set()
    assert [x.exception() for x in clients] == [None] * 8
    assert sorted((x.author, x.marks and x.marks[0]) for x in read_answers(Archive(ARCHIVE))) == sorted(acknowledged)
    assert len(acknowledged) > len(Archive(ARCHIVE)) == read_metrics(Path("run"))[-1]["labels"] == 90


def test_training_waits_when_ahead_and_an_undone_answer_leaves_the_dataset(train):
    def person(link):
        teach(link, rightwards, until=4)
        wait_for(lambda: rounds and (x := call(link, "status"))["state"] == "paused" and x["open"] >= 2)
        paused = len(rounds)
        time.sleep(0.5)
        assert len(rounds) == paused
        undone = call(link, "undo", author="script")["pair"]
        time.sleep(0.5)
        call(link, "answer", author="script", id=undone["id"], choice="skip")
        teach(link, rightwards)

    rounds, config = [], {**SMALL, "schedule.initial": 0.4}
    with attended(person):
        train(toys.Corridor, config, teacher="human", labels=10, steps=512, run_dir="run", on_round=rounds.append)
    assert (rounds[0]["dataset_pairs"], rounds[-1]["labels"], rounds[-1]["dataset_pairs"]) == (4, 10, 9)


def test_the_run_waits_for_a_second_opinion_that_is_on_a_screen_and_fits_it(train, capsys):
    def people(link):
        teach(link, lambda clip: 0, until=1)
        second = call(link, "next", author="slow")["pair"]
        teach(link, lambda clip: 0)
        wait_for(lambda: "on somebody's screen" in capsys.readouterr().out)
        call(link, "answer", author="slow", id=second["id"], choice="left")

    config = {**SMALL, "teacher.overlap": 1, "schedule.initial": 1}
    with attended(people):
        result = train(toys.Corridor, {**config, "progress": True}, teacher="human", labels=3, run_dir="run")
    assert (result.summary["teacher"]["authors"], result.reward.version) == ({"script": 3, "slow": 1}, 2)


def test_with_nobody_answering_nothing_piles_up_and_nothing_is_fitted(train):
    config = {**SMALL, "teacher.lead": None, "max_pending": 3}
    config["wait_seconds"] = 0
    result = train(toys.Corridor, config, teacher="human", labels=500, steps=2048)
    assert {(line["pending"], line["reward_version"]) for line in result.metrics} == {(3, 0)}
    assert len(list(result.run_dir.glob("clips/*"))) == 6 == 2 * result.summary["open_queries"]


def test_a_busy_port_is_refused_before_anything_is_written(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        status, _, error = cli(f"train env=demo teacher.port={taken.getsockname()[1]} run_dir=run")
    assert (status, "is busy" in error, Path("run").exists()) == (2, True, False)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"rollouts": "ray"}, "needs pictures"),
        ({"teacher.lead": 2}, "lead should be less than or equal to 1"),
        ({"teacher.port": 70_000}, "over the limit of 65,535"),
        ({"teacher.prot": 1}, "Did you mean 'port'"),
    ],
)
def test_settings_that_cannot_work_are_refused(config, cause, train):
    with pytest.raises(UsageError, match=cause):
        train("demo", config)


def test_label_refuses_a_run_that_people_did_not_teach(cli):
    shutil.copytree(Path(__file__).parents[2] / "formats/runs_v5/sac_started", "run")
    assert "not trained with teacher=human" in cli("label run")[2]


def test_stopping_while_waiting_spends_no_steps_and_a_corrected_answer_is_fitted(train):
    def sitting(answers):
        def person(link):
            status_once(link, lambda x: x["open"])
            answer_left(link, answers)
            status_once(link, lambda x: x["state"] == "paused" and x["open"])

        with attended(person, then=signal.SIGTERM), pytest.raises(SystemExit):
            train(toys.Corridor, config, teacher="human", labels=10, steps=512, run_dir="run")
        return read_metrics(Path("run"))[-1]["steps"]

    config = {**SMALL, "schedule.initial": 0.5, "max_pending": 2}
    assert [sitting(0), sitting(0), sitting(4)] == [128] * 3  # The last needs new pairs from the same play.
    assert sitting(1) > 128

    def finish(run_dir):
        quick = {**config, "teacher.lead": None, "wait_seconds": 0}
        return train(toys.Corridor, quick, teacher="human", labels=10, steps=512, run_dir=run_dir).reward

    shutil.copytree("run", "corrected")
    queue = QueryQueue(Archive(Path("corrected/labels.sqlite")), Pairs(), 0, 60)
    ticket, label = queue.undo("a", None)
    queue.answer(ticket, "a", label[::-1])
    assert finish("corrected").version == finish("run").version + 1


def test_every_preset_has_instructions_of_its_own():
    presets = [name for name in options("env") if name not in ("gym", "atari", "prompts", "dmc", "metaworld")]
    said = {name: compose({"env": name, "teacher": "human"}).values["teacher"]["instructions"] for name in presets}
    assert "green paddle on the right" in said["pong"] and all(len(text) > 25 for text in said.values())
    assert (
        compose({"env": "gym", "teacher": "human"}).values["teacher"]["instructions"]
        == "Judge how well the agent does."
    )


def test_a_person_teaches_environments_that_step_in_workers(cli):
    with attended(lambda link: teach(link, rightwards)):
        assert cli(f"{CORRIDOR} {BRIEF} labels=6 env.workers=2 teacher.port=0")[0] == 0
    assert len(Archive(ARCHIVE)) == 6
    for stored in Archive(ARCHIVE):  # The clips showed the very steps that were stored.
        first, second = (side.observations["place"][1:].mean() for side in stored.query.open())
        assert any(x.terminated for x in stored.query.fragments) or stored.p_first == (1 + np.sign(first - second)) / 2


def test_that_is_it_ends_the_asking_for_good_and_the_agent_trains_on(train, caplog):
    def person(link):
        status_once(link, lambda x: x["open"] == 5 and x["watchable"])
        with pytest.raises(HTTPError, match="409"):  # There is nothing to learn from yet.
            call(link, "asking", author="a", asking=False)
        places = toys.places(watch(link, f"/api/present?{link.partition('?')[2]}"))
        assert places and set(np.abs(np.diff(places))) <= {0, 1}
        answer_left(link, 3)
        call(link, "undo", author="a")
        assert call(link, "asking", author="a", asking=False)["status"]["open"] == 0
        assert call(link, "next", author="a")["pair"] is None

    def fail(metrics):
        sitting.result()
        raise KeyboardInterrupt

    arguments = {"teacher": "human", "labels": 10, "steps": 512, "run_dir": "run"}
    config = {**SMALL, "schedule.initial": 0.5}
    with attended(person) as sitting, pytest.raises(KeyboardInterrupt):
        train(toys.Corridor, config, **arguments, on_round=fail)
    summary = train(toys.Corridor, config, **arguments).summary
    assert (summary["steps"], summary["labels"], summary["open_queries"], len(Archive(ARCHIVE))) == (512, 2, 0, 2)
    assert summary["teacher"]["ended_the_asking"] and "Only 2 of" not in caplog.text
    assert read_metrics(Path("run"))[-1]["dataset_pairs"] == 2 and not Path("run/asking_ended").exists()
