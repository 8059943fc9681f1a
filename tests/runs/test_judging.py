import csv
import io
import json
import re
import shlex
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np
import pytest

import prefrl
from examples import scripted
from prefrl.feedback.archive import Archive
from prefrl.runs.directory import read_settings
from prefrl.runs.judging.advice import advise
from prefrl.runs.judging.evidence import Chance, Evidence
from prefrl.runs.judging.ratings import Game, most_telling, ratings, win_chances
from prefrl.runs.judging.stored import kept_policies, read_judgings
from tests import tiny, toys
from tests.teachers.endpoint import endpoint, judging

FORMATS = Path(__file__).parents[1] / "formats"
SETTINGS = {"env.has_reward": False, "env.num_envs": 8, "fragment_length": 8, "warmup_steps": 256, "round_steps": 256}
SETTINGS |= {"agent.n_steps": 16, "agent.learning_rate": 3e-3, "reward.basis": False, "reward.updates_per_label": 3}
SETTINGS |= {"schedule.initial": 0.7, "eval.episodes": 0, "threads": 1}


def rightwards(first, second):
    return (1 + np.sign(first.observations["place"].sum() - second.observations["place"].sum())) / 2


def leftwards(first, second):
    return rightwards(second, first)


def mark(clip):
    return float(clip.observations["place"].mean())


def marks(*clips):
    return [mark(clip) for clip in clips]


def rated(games, leads):
    return ratings(win_chances(games, leads, np.zeros(leads.shape, bool)))


def test_ratings_recover_known_chances_and_their_intervals_narrow():
    rng, strengths = np.random.default_rng(0), np.array([-1.5, 0.0, 0.3, 1.2])
    chances = 1 / (1 + np.exp(strengths - strengths[:, None]))
    pairs = [rng.choice(4, 2, replace=False) for _ in range(600)]
    games = [Game(a, b, 0.0, float(rng.random() < chances[a, b])) for a, b in pairs]
    few, many = (rated(games[:n], np.zeros((4, 4, 1))) for n in (30, 600))
    assert many[:, 0] == pytest.approx((chances.sum(axis=1) - 0.5) / 3, abs=0.07)
    assert (np.ptp(many, axis=1) < np.ptp(few, axis=1) / 2).all()


def test_the_answers_overrule_a_reward_that_ranks_the_policies_backwards():
    learned = np.array([2.0, 1.0, 0.0])[:, None] + np.random.default_rng(0).normal(0, 0.2, (3, 8))
    leads = learned[:, None] - learned
    games = [Game(a, b, leads[a, b, start], 0.0) for a, b in ((0, 1), (1, 2), (0, 2)) for start in range(8)]
    assert np.argsort(rated(games, leads)[:, 0]).tolist() == [0, 1, 2]


def test_a_pair_whose_winner_is_known_is_not_chosen():
    played = [Game(0, other, 0.0, 0.0) for other in (1, 2)] * 6
    assert most_telling([(0, 1), (1, 2), (0, 2)], played, [], np.zeros((3, 3, 1))) == (1, 2)


SOUND = Evidence(
    **{"decided": 40, "attentive_odds": 99.0, "labels": 100, "foreseen": 0.75, "agreement": 0.9},
    **{"over_previous": Chance(0.4, 0.5, 0.6), "over_rival": Chance(0.4, 0.5, 0.6), "rise": 0.02, "reach": 0.9},
    over_untrained=Chance(0.9, 0.95, 1.0),
    is_sparse=False,
)


@pytest.mark.parametrize(
    ("changes", "advice"),
    [
        ({}, "settled"),
        ({"labels": 8}, "label_more"),
        ({"reach": 1.2}, "settled"),
        ({"reach": 1.2, "over_previous": None, "rise": None}, "train_more"),
        ({"agreement": 0.5}, "label_more"),
        ({"over_rival": Chance(0.1, 0.2, 0.3)}, "label_more"),
        ({"reach": 0.2, "over_untrained": Chance(0.6, 0.7, 0.8)}, "train_more"),
        ({"reach": 0.2}, "train_more"),
        ({"reach": 0.2, "is_sparse": True}, "settled"),
        ({"reach": 0.2, "attentive_odds": 0.2}, "train_more"),
        ({"foreseen": 0.5, "over_untrained": Chance(0.0, 0.1, 0.2)}, "check_inputs"),
        ({"reach": 0.2, "is_sparse": True, "rise": None, "over_previous": None}, "unknown"),
        ({"rise": 0.5, "over_previous": Chance(0.7, 0.8, 0.9)}, "train_more"),
        ({"foreseen": 0.5, "agreement": 0.5}, "check_inputs"),
        ({"foreseen": 0.5, "agreement": 0.5, "labels": 30}, "label_more"),
        ({"foreseen": 0.5, "agreement": 0.5, "attentive_odds": 0.2}, "unknown"),
        ({"foreseen": 0.55}, "settled"),
        ({"agreement": 0.75}, "label_more"),
        ({"decided": 3}, "unknown"),
        ({"over_untrained": Chance(0.3, 0.6, 0.8)}, "unknown"),
    ],
)
def test_each_symptom_gets_its_advice(changes, advice):
    given, sentence = advise(replace(SOUND, **changes))
    assert given == advice and ("not known" in sentence) == (advice == "unknown")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A run without a reward that has learned to go right, and what it printed."""
    folder = tmp_path_factory.mktemp("judged") / "run"
    with redirect_stdout(io.StringIO()) as printed:
        budgets = {"steps": 2_048, "labels": 30, "run_dir": folder}
        prefrl.train(toys.Corridor, agent="ppo", teacher=rightwards, config=SETTINGS, **budgets)
    return folder, printed.getvalue()


@pytest.fixture
def run(trained):
    return Path(shutil.copytree(trained[0], "run"))


def answers_of(run):
    return [answer for path in sorted(run.glob("judging/*/labels.sqlite")) for answer in Archive(path)]


@pytest.mark.slow
class TestWithARun:
    def test_a_run_without_a_reward_ends_with_what_is_known_and_what_to_type(self, trained):
        *_, improved, last = trained[1].splitlines()
        assert "By the learned reward, the agent has improved" in improved
        assert "is not known yet" in last and last.endswith(f"prefrl judge {trained[0]}")

    def test_the_runs_own_teacher_rates_its_policies_blind_from_the_same_starts(self, run, cli):
        status, output, errors = cli("judge run labels=24 --json")
        assert status == 0, errors
        untrained, *between, final = (result := json.loads(output))["ratings"]
        assert [x["steps"] for x in (untrained, *between, final)] == [0, *kept_policies(run), 2_048] and between[1:]
        assert untrained["low"] <= untrained["rating"] <= untrained["high"] < final["low"] and result["learned"]
        assert result["sentence"].endswith(result["command"]) and result["sentence"] in errors
        answers = answers_of(run)
        assert len(answers) == result["answers"] == 24
        for first, second in (answer.query.fragments for answer in answers):
            assert first.observations["place"][0] == second.observations["place"][0]
            assert len(first) == len(second) and first.public != second.public and first.true_rewards is None
        assert {answer.p_first for answer in answers} >= {0, 1}  # The better one is not always on one side.
        assert prefrl.judge(run, labels=24)["evidence"] == result["evidence"] and len(answers_of(run)) == 24

    def test_a_teacher_who_wants_the_opposite_is_not_told_that_it_has_settled(self, run):
        result = prefrl.judge(run, teacher=leftwards, labels=24)
        assert result["advice"] == "label_more" and result["learned"] is False

    @pytest.mark.parametrize("answer", [1.0, 0.5, None])
    def test_answers_that_tell_nothing_leave_it_not_known(self, run, answer):
        result = prefrl.judge(run, teacher=lambda first, second: answer, labels=24)
        assert result["advice"] == "unknown" and "not known" in result["sentence"]

    def test_two_functions_of_one_name_are_each_asked(self, run):
        results = [prefrl.judge(run, teacher=lambda a, b, side=x: side, labels=2) for x in (0.0, 1.0)]
        assert [x.p_first for x in answers_of(run)] == [0, 0, 1, 1] and results[0] != results[1]

    def test_a_stopped_judging_loses_no_answer_and_ends_as_an_unbroken_one(self, run):
        calls = count(1)

        def tiring(first, second):
            if next(calls) == 6:
                raise KeyboardInterrupt
            return rightwards(first, second)

        shutil.copytree(run, "unbroken")
        with pytest.raises(KeyboardInterrupt):
            prefrl.judge(run, teacher=tiring, labels=12)
        before = answers_of(run)
        resumed, unbroken = prefrl.judge(run, teacher=tiring, labels=12), prefrl.judge("unbroken", labels=12)
        assert len(before) == 5 and answers_of(run)[:5] == before and next(calls) == 14
        assert [x["rating"] for x in resumed["ratings"]] == [x["rating"] for x in unbroken["ratings"]]

    @pytest.mark.parametrize(("feedback", "teacher"), [("rating", mark), ("ranking", marks)])
    def test_other_kinds_of_answer_rate_too(self, run, feedback, teacher):
        result = prefrl.judge(run, teacher=teacher, labels=24, config={"feedback": feedback})
        assert {x.kind for x in answers_of(run)} == {feedback} and result["answers"] == 24
        assert result["ratings"][0]["rating"] < result["ratings"][-1]["rating"]

    def test_the_next_stage_learns_from_the_answers_and_is_judged_beside_its_parent(self, run):
        prefrl.judge(run, labels=6)
        judged = {answer.query.id for answer in answers_of(run)}
        prefrl.teach(run, labels=0, steps=256)
        assert judged <= Archive(run / "labels.sqlite").ids()
        rows = prefrl.judge(run, labels=4)["ratings"]
        assert (rows[1]["run"], rows[1]["steps"], rows[-1]["steps"]) == ("run/stages/1", 2_048, 2_304)

    def test_a_model_judges_by_frames(self, run, cli):
        with endpoint(judging(lambda frames: np.mean(toys.places(frames)))) as server:
            line = f"judge run labels=10 teacher=model teacher.base_url={server.url} teacher.model=judge --json"
            status, output, errors = cli(line)
        assert status == 0, errors
        untrained, *_, final = json.loads(output)["ratings"]
        assert untrained["rating"] < final["rating"] and {x.authors for x in answers_of(run)} == {("judge",)}

    def test_a_person_judges_at_the_runs_page(self, run):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            config = {"teacher.port": probe.getsockname()[1], "fragment_length": 6}
        with ThreadPoolExecutor(1) as thread:
            judged = thread.submit(prefrl.judge, run, teacher="human", labels=4, config=config)
            while not (judged.done() or any(run.glob("judging/1/clips/*.mp4"))):
                with pytest.raises(TimeoutError):
                    judged.result(0.05)
            link = json.loads((run / "page.json").read_text())["link"]
            scripted.teach(link, lambda clip: np.mean(toys.places(clip)))
        assert judged.result()["answers"] == 4
        assert all(x.p_first == rightwards(*x.query.fragments) and x.authors == ("script",) for x in answers_of(run))

    def test_the_report_opens_with_whether_it_learned_and_a_command_that_makes_the_run(self, run, cli):
        def opening():
            assert cli("report run --clips 0")[0] == 0
            page = (run / "report.html").read_text()
            return re.search('class="headline">([^<]*)', page)[1], re.search("<pre>([^<]*)", page)[1], page

        headline, command, _ = opening()
        assert headline.startswith("Whether the agent learned is not known")
        status, _, errors = cli(" ".join(shlex.split(command)[1:]))
        assert status == 0 and read_settings(run).steps == 2_048, errors
        result = prefrl.judge(run, labels=24)
        headline, _, page = opening()
        assert headline.startswith("The agent learned") and result["sentence"].partition(":")[0] in page
        assert 'alt="rating against steps"' in page and 'alt="rating against labels"' in page

    def test_a_sweep_without_a_reward_is_compared_by_ratings(self, trained, cli):
        shutil.copytree(trained[0], "sweep/teacher=right")
        budgets = {"steps": 1_024, "labels": 20, "run_dir": "sweep/teacher=left"}
        prefrl.train(toys.Corridor, agent="ppo", teacher=leftwards, config=SETTINGS, **budgets)
        status, output, errors = cli("judge sweep/teacher=right sweep/teacher=left labels=12")
        assert status == 0 and "The agent of sweep/teacher=right is preferred." in output, errors
        assert answers_of(Path("sweep/teacher=left")) == answers_of(Path("sweep/teacher=right"))
        assert cli("report sweep --clips 0 --figures paper")[0] == 0
        left, right = csv.DictReader(Path("paper/results.csv").read_text().splitlines())
        assert float(left["rating_low"]) < float(left["rating"]) < float(left["rating_high"]) < float(right["rating"])
        assert "Rating" in Path("paper/results.tex").read_text()
        assert "<th>Rating, %" in Path("sweep/report.html").read_text()
        chances = csv.DictReader(Path("paper/improvement.csv").read_text().splitlines())
        assert [x["probability"] for x in chances] == ["0.0", "1.0"]

    @pytest.mark.parametrize(
        ("words", "cause"),
        [
            ("teacher=oracle", "needs the true reward"),
            ("steps=9", "no setting 'steps'"),
            ("labels=0", "at least 1"),
            ("teacher.bogus=1", "bogus"),
            ("nowhere", "not a run directory"),
        ],
    )
    def test_a_mistake_is_named_before_anything_is_asked(self, run, words, cause, cli):
        status, _, errors = cli(f"judge run {words}")
        assert status == 2 and cause in errors and not read_judgings(run)

    def test_an_unfinished_run_is_refused(self, run):
        (run / "summary.json").unlink()
        with pytest.raises(prefrl.UsageError, match="prefrl resume run"):
            prefrl.judge(run)


class Lottery(toys.Match):
    """Its reward is whatever the class says, so that the same run can be judged under two."""

    SIGN = 1.0

    def __init__(self):
        super().__init__(self.SIGN)


@pytest.mark.slow
def test_only_a_simulated_teacher_reads_the_true_reward(train, monkeypatch):
    run = train(Lottery, {"env.num_envs": 8, "reward.basis": False}, agent="ppo", steps=512).run_dir
    results = {}
    for sign in (1.0, -1.0):
        monkeypatch.setattr(Lottery, "SIGN", sign)
        shutil.rmtree("copy", ignore_errors=True)
        shutil.copytree(run, "copy")
        for name, teacher in {"simulated": None, "function": lambda a, b: a.actions.sum() > b.actions.sum()}.items():
            results[name, sign] = prefrl.judge("copy", teacher=teacher, labels=10)
    assert results["function", 1] == results["function", -1] and results["simulated", 1] != results["simulated", -1]


@pytest.mark.slow
def test_a_run_of_the_first_release_is_judged_against_its_untrained_self():
    shutil.copytree(FORMATS / "v1/finished", "run")
    result = prefrl.judge("run", labels=10, config={"fragment_length": 10})
    assert [x["steps"] > 0 for x in result["ratings"]] == [False, True] and result["answers"] == 10


@pytest.mark.slow
def test_a_language_model_is_judged_against_its_start_on_the_same_prompts():
    Path("prompts.txt").write_text("One\nTwo\n")
    config = {"env.model": tiny.save("model"), "env.prompts": "prompts.txt", "env.score": "tests.tiny.letters"}
    config |= {"env.reply_tokens": 6, "env.num_envs": 2, "eval.episodes": 0, "agent.learning_rate": 0.01}
    prefrl.train("prompts", teacher="oracle", steps=128, labels=4, run_dir="run", config=config)
    assert len(prefrl.judge("run", labels=4)["ratings"]) == 2
    assert all(x.query.first.messages[0] == x.query.second.messages[0] for x in answers_of(Path("run")))
