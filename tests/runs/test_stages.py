"""Stages of a tiny run. Whether a correction is learned is measured by `experiments/correcting.py`, and once here."""

import itertools
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

import prefrl
from prefrl.errors import UsageError
from prefrl.feedback.archive import Archive
from prefrl.feedback.sources import open_comparisons
from prefrl.runs import directory
from prefrl.runs.directory import read_run, read_summary
from tests import tiny, toys
from tests.conftest import TINY

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("stages")]

FORMATS = Path(__file__).parents[1] / "formats"
RUN = Path("run")
CHEAP = {**TINY, "env.has_reward": False, "learner": "classic", "reward.members": 1, "agent.n_steps": 16}
CHEAP |= {"env.horizon": 16, "fragment_length": 4, "round_steps": 64, "agent.n_epochs": 1}


class Killed(BaseException):
    pass


def right(first, second):
    return float(first.observations[:, 0].sum() > second.observations[:, 0].sum())


def left(first, second):
    return 1 - right(first, second)


def rightness(clip):
    return float(clip.observations[:, 0].mean() + 1) / 2


def rightwards(reward):
    """Returns how much more the reward likes the right of the table than its left."""
    places = np.array([[0.7, 0], [-0.7, 0]], np.float32)
    return -np.diff(reward(places, np.zeros_like(places), places)).item()


def ids(run, origin=None):
    return Archive(run / "labels.sqlite").ids(origin)


def same_agent(first, second):
    return toys.same_weights(*(prefrl.load_agent(x).policy for x in (first, second)))


def begin(run_dir):
    return prefrl.train(
        "prefrl/Ball-v0", agent="ppo", teacher=right, steps=256, labels=60, run_dir=run_dir, config=CHEAP
    )


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return begin(tmp_path_factory.mktemp("stages") / "run").run_dir


@pytest.fixture
def run(finished):
    shutil.copytree(finished, RUN)
    return RUN


def test_new_answers_win_the_run_says_so_and_the_earlier_stage_is_kept(run, finished, caplog, cli):
    result = prefrl.teach(run, teacher=left, labels=30, steps=192)
    summary, kept = result.summary, run / "stages/1"
    assert (summary["stage"], summary["labels"], summary["steps"], summary["earlier_answers"]) == (2, 30, 192, 60)
    assert summary == read_summary(run) and result.metrics[0]["labels"] < 30
    assert result.metrics[0]["reward_accuracy"] is None, "The earlier taste is not tested on the correction."
    overruled = summary["overruled_answers"]
    assert overruled > 40 and f"contradict {overruled} of the 60 earlier ones, about obs[0]" in caplog.text
    assert rightwards(prefrl.load_reward(run)) < 0 < rightwards(prefrl.load_reward(kept))
    assert same_agent(kept, finished) and not same_agent(run, finished) and read_summary(kept) == read_summary(finished)

    assert f"Left out {overruled} answers" in cli("export run now.npz")[1]
    assert len(list(open_comparisons("now.npz"))) == 90 - overruled
    assert "Wrote 60 comparisons" in cli("export run/stages/1 then.npz")[1]
    assert cli("eval run/stages/1 --record then-played.npz --episodes 1")[0] == 0
    assert begin(run).summary == read_summary(kept), "The command that began the run finds its stage."

    third = prefrl.teach(kept, labels=0, steps=64)
    assert third.run_dir == run and rightwards(third.reward) > 0 and third.summary["earlier_answers"] == 60
    assert (read_run(run)[1].parent, read_run(run)[1].earlier_steps) == (1, 256)
    assert read_summary(run / "stages/2") == summary
    assert yaml.safe_load(cli("teach run dry_run=true")[1])["labels"] == 60, "The last stage that asked had 60."


@pytest.mark.parametrize("reward", ["mlp", "cnn"])
def test_another_network_gets_what_its_file_leaves_open_and_keeps_the_learner(run, cli, reward):
    prefrl.teach(run, labels=2, steps=32, config={"reward": "transformer"})
    status, output, errors = cli(f"teach run reward={reward} dry_run=true")
    assert status == 0, errors
    planned = yaml.safe_load(output)["reward"]
    assert planned["network"]["_target_"].lower().endswith(reward) and planned["network"]["encoder"]["convs"]
    assert planned["loss"]["_target_"].endswith("BradleyTerry")


def test_a_stage_starts_from_the_agent_and_has_the_answers_of_a_judging(run, finished):
    stored, seen = Archive(run / "labels.sqlite"), []
    (run / "judging/1").mkdir(parents=True)
    judged = [prefrl.Comparison(prefrl.Query(c.query.second, c.query.first), 1 - c.p_first) for c in stored][:5]
    Archive.create(run / "judging/1/labels.sqlite", stored.signature).record(judged)
    config = {"feedback": "rating", "schedule.initial": 1.0}
    result = prefrl.teach(run, teacher=rightness, labels=8, steps=64, config=config, on_round=seen.append)
    assert seen[0]["labels"] == 8 and result.summary["overruled_answers"] == 0
    assert [c.kind for c in open_comparisons(run)] == ["pairs"] * 65 + ["rating"] * 8
    assert (run / "stages/1/judging").is_dir() and not (run / "judging/1").exists()
    before, after = (
        torch.cat([x.flatten() for x in prefrl.load_agent(y).policy.parameters()]) for y in (finished, run)
    )
    assert 0 < (before - after).abs().max() < 0.05 and result.agent.num_timesteps == 256 + 64


def test_a_kill_at_any_step_of_the_handover_loses_nothing(finished, monkeypatch):
    """Each copy dies at another change to its directory, and the last not at all."""
    with monkeypatch.context() as patch:
        for changes in itertools.count():
            shutil.copytree(finished, run := Path(f"run{changes}"))
            left_to_make = itertools.count(changes, -1)

            def dying(change, left_to_make=left_to_make):
                def call(*arguments):
                    if not next(left_to_make):
                        raise Killed
                    return change(*arguments)

                return call

            patch.undo()
            patch.setattr(Path, "rename", dying(Path.rename))
            patch.setattr(directory, "write_text", dying(directory.write_text))
            try:
                prefrl.teach(run, labels=0, steps=32)
                break
            except Killed:
                prefrl.teach(run, labels=0, steps=32)
            assert [x.name for x in (run / "stages").iterdir()] == ["1"] and same_agent(run / "stages/1", finished)
            assert ids(run / "stages/1") == ids(finished) == ids(run, "earlier")
            assert read_summary(run / "stages/1") == read_summary(finished) and read_summary(run)["stage"] == 2
    assert changes > 7


@pytest.mark.parametrize("checkpointed", [False, True])
def test_a_killed_stage_keeps_its_answers_and_the_same_call_resumes_it(run, checkpointed):
    def die(metrics):
        if metrics["steps"] >= 128:
            raise Killed

    call = {"teacher": left, "labels": 12, "steps": 256, "config": {"checkpoint.seconds": 0}}
    with pytest.raises(Killed):
        prefrl.teach(run, **call, on_round=die)
    given = ids(run, "teacher")
    if not checkpointed:
        shutil.rmtree(run / "checkpoints")
    with pytest.raises(UsageError, match=r"has not finished.*prefrl teach run/stages/1"):
        prefrl.teach(run, teacher=right)
    summary = prefrl.teach(run, **call).summary
    assert (summary["stage"], summary["labels"], summary["earlier_answers"]) == (2, 12, 60)
    assert set() < given < ids(run, "teacher") and len(ids(run, "teacher")) == 12


def test_a_stage_whose_teacher_failed_at_once_can_be_given_another(run, cli):
    with pytest.raises(Exception, match="division"):
        prefrl.teach(run, teacher=lambda first, second: 1 / 0, labels=4, steps=64)
    status, _, errors = cli(f"teach run labels=4 steps=64 teacher._target_={left.__module__}.left")
    assert status == 0, errors
    assert read_run(run)[1].parent == 1 and read_summary(run)["labels"] == 4
    assert "set aside before it had finished" in cli("teach run/stages/2")[2]


def test_people_can_take_over_from_a_function(run, cli):
    line = "teach run labels=5 steps=64 teacher=human teacher.instructions=Slower teacher.lead=null teacher.port=0"
    planned = yaml.safe_load(cli(f"{line} dry_run=true")[1])
    assert (planned["teacher"]["instructions"], planned["max_pending"], planned["labels"]) == ("Slower", 16, 5)
    assert not (run / "stages").exists()
    status, output, errors = cli(f"{line} wait_seconds=0")
    assert status == 0 and "Teach at" in output, errors
    assert json.loads((run / "summary.json").read_text())["open_queries"] > 0


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("teach run agent.gamma=0.5", "cannot take another agent.gamma"),
        ("teach run agent=sac", "cannot take another agent=sac"),
        ("teach run env.horizon=9", "cannot take another env.horizon"),
        ("teach run reward=true", "learns its reward"),
        ("teach run reward.task_weight=1", "cannot take another reward.task_weight"),
        ("teach run lables=5", "Did you mean 'labels'"),
        ("teach run labels=-1", "labels should"),
        ("teach run labels=1,2", "cannot sweep"),
        ("teach run 50", "Write key=value"),
        ("teach run teacher=nobody", "There is no teacher=nobody"),
        ("teach run teacher=noisy", "needs the true reward"),
        ("teach run teacher._target_=nowhere.prefer", "Cannot import"),
        ("teach run run_dir=other", "teach a copy"),
        ("teach nowhere labels=5", "not a run directory"),
        ("resume run labels=70", "prefrl teach"),
    ],
)
def test_a_mistake_is_refused_and_leaves_the_run_as_it_was(run, cli, line, words):
    before = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    status, _, errors = cli(line)
    assert status == 2 and words in errors
    assert before == {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}


def test_a_run_without_its_checkpoints_starts_from_its_saved_policy(run, caplog):
    shutil.rmtree(run / "checkpoints")
    assert prefrl.teach(run, labels=2, steps=32).summary["stage"] == 2 and "lacks its last checkpoint" in caplog.text


@pytest.mark.parametrize("stored", ["v1/finished", "runs_v3/started", "runs_v5/sac_methods"])
def test_a_run_of_an_earlier_release_takes_a_stage(stored, cli):
    shutil.copytree((FORMATS / stored).parent, ".", dirs_exist_ok=True)
    run = Path(Path(stored).name)
    if not read_summary(run):
        assert "has not finished" in cli(f"teach {run}")[2] and cli(f"resume {run}")[0] == 0
    earlier = ids(run)
    status, _, errors = cli(f"teach {run} labels=4 steps=64")
    assert status == 0, errors
    assert ids(run) - ids(run, "teacher") == earlier == ids(run / "stages/1") and read_summary(run)["labels"] == 4


def test_a_run_on_recorded_episodes_takes_a_stage(cli):
    steps = {"observations": np.random.default_rng(0).random((200, 3)), "actions": np.zeros((200, 1))}
    np.savez("steps.npz", **steps, rewards=np.arange(200), timeouts=np.arange(200) == 99)
    first = "offline episodes=steps.npz labels=6 steps=8 learner=classic agent.hidden=[8] threads=1 run_dir=run"
    for line in (first, "teach run labels=3 teacher=noisy"):
        status, _, errors = cli(line)
        assert status == 0, errors
    assert (len(ids(RUN)), len(ids(RUN, "teacher"))) == (9, 3) and not same_agent(RUN, RUN / "stages/1")


def test_a_language_model_takes_a_stage_and_keeps_its_earlier_policy():
    Path("prompts.txt").write_text("".join(f"Prompt {number}:\n" for number in range(10)))
    config = {"env.model": tiny.save("model"), "env.prompts": "prompts.txt", "env.score": "tests.tiny.letters"}
    config |= {"env.reply_tokens": 6, "env.num_envs": 2, "eval.episodes": 0, "threads": 1, "precision": "float32"}
    first = prefrl.train("prompts", steps=256, labels=6, run_dir=RUN, config=config)
    second = prefrl.teach(RUN, labels=4, steps=128)
    assert toys.same_weights(first.agent, prefrl.load_agent(RUN / "stages/1"))
    assert toys.same_weights(second.agent, prefrl.load_agent(RUN)) and not toys.same_weights(first.agent, second.agent)
    assert (len(ids(RUN)), len(ids(RUN, "teacher"))) == (10, 4)
