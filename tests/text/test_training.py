import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urljoin
from urllib.request import urlopen

import numpy as np
import pytest
import torch
import transformers

import prefrl
from examples.scripted import call
from prefrl import UsageError
from prefrl.feedback.sources import open_comparisons
from prefrl.text import Executor, LanguageModel
from prefrl.text.agent import leave_one_out
from prefrl.text.chat import Chat
from prefrl.text.loading import load
from tests import tiny, toys


def test_each_fork_is_judged_against_the_others_of_its_prompt():
    assert leave_one_out(np.array([[1.0, 2, 6], [5, 5, 5]])) == pytest.approx(np.array([[-3, -1.5, 4.5], [0, 0, 0]]))


@pytest.mark.slow
def test_the_kl_stays_near_its_target(settings):
    settings |= {"agent.layers": None, "eval.episodes": 32, "agent.kl_penalty": 0.01, "warmup_steps": 0}
    free, held = (
        prefrl.train("prompts", reward="true", steps=5_000, config={**settings, "agent.kl_target": target}).summary[
            "kl"
        ]
        for target in (None, 1.0)
    )
    assert held < 2 < 4 < free


@pytest.mark.slow
@pytest.mark.parametrize("floor", [0.0, 0.001])
def test_a_kl_that_passes_its_target_settles_there_and_keeps_what_was_learned(floor, settings):
    settings |= {"agent.layers": None, "agent.anneal": False, "agent.kl_penalty": floor, "agent.kl_target": 3.0}
    settings |= {"env.num_envs": 8, "round_steps": 1_200, "eval.episodes": 0}
    late = prefrl.train("prompts", reward="true", steps=16_000, config=settings).metrics[3:]
    assert all(2.5 < line["kl"] < 6 and line["true_return"] > 0.4 for line in late)  # Random bytes earn 0.2.


@pytest.mark.slow
def test_a_model_learns_from_comparisons_and_loads_with_from_pretrained(settings, cli):
    settings |= {"agent.layers": None, "env.num_envs": 8, "eval.episodes": 64, "agent.kl_penalty": 0.0}
    result = prefrl.train("prompts", steps=20_000, labels=600, config={**settings, "agent.kl_target": None})
    summary = result.summary
    assert summary["starting_return"] < 0.27 < 0.4 < summary["true_return"]
    assert toys.same_weights(
        transformers.AutoModelForCausalLM.from_pretrained(result.run_dir / "policy"), result.agent.cpu()
    )
    assert toys.same_weights(prefrl.load_agent(result.run_dir), result.agent)
    assert json.loads(cli(f"eval {result.run_dir} --json")[1])["true_return"] == pytest.approx(summary["true_return"])
    assert all(c.query.first.messages[0] == c.query.second.messages[0] for c in open_comparisons(result.run_dir))
    held_out = {x["after"][0]["content"] for x in summary["samples"]}
    assert held_out.isdisjoint(c.query.first.messages[0]["content"] for c in open_comparisons(result.run_dir))


@pytest.mark.slow
@pytest.mark.parametrize("more", [{}, {"reward.network.frozen": False, "reward.learning_rate": 1e-3}], ids=str)
def test_a_resumed_run_equals_an_unbroken_one(more, settings):
    def stop(metrics):
        if metrics["reward_version"] > 1:
            raise KeyboardInterrupt

    arguments = {"steps": 1000, "labels": 30, "config": {**settings, **more, "checkpoint.seconds": 0}}
    with pytest.raises(KeyboardInterrupt):
        prefrl.train("prompts", run_dir="broken", on_round=stop, **arguments)
    resumed, unbroken = (prefrl.train("prompts", run_dir=name, **arguments) for name in ("broken", "whole"))
    assert resumed.summary["samples"] == unbroken.summary["samples"]
    assert resumed.summary["kl"] == pytest.approx(unbroken.summary["kl"], abs=1e-3)
    pair = next(iter(open_comparisons("whole"))).query.open()
    assert prefrl.load_reward("whole").prefer([pair]) == pytest.approx(unbroken.reward.prefer([pair]), abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["plain", "chat"])
def test_dialogues_have_several_turns_unless_a_reply_is_cut_off(kind, folders, settings, monkeypatch):
    monkeypatch.setattr("prefrl.text.tasks.Dialogue.finished", lambda _, reply: "a" <= reply[-1:] <= "z")
    settings |= {"env.model": folders[kind], "env.prompts": None, "env.reply_tokens": 12}
    result = prefrl.train("dialogue", steps=3000, labels=20, config=settings)
    sides = [c.query.first.open() for c in open_comparisons(result.run_dir)]
    assert {2, 6} <= {len(x.messages) for x in sides} <= {2, 4, 6}
    assert all(np.sum(np.diff(x.observations["reply"]) == 1) == len(x.messages) / 2 for x in sides)
    assert 0 < result.metrics[-1]["truncated_share"] < 1


@pytest.mark.slow
def test_sentiment_asks_a_classifier_and_sweeps(folders, cli):
    tiny.save_classifier("judge")
    line = f"env.model={folders['plain']} env.classifier=judge steps=300 labels=9 eval.episodes=9 env.num_envs=1"
    status, out, error = cli(f"train env=sentiment {line} run_dir=sweep -m reward=tokens,true")
    assert (status, out.count("unpicked")) == (0, 2), error
    summaries = [json.loads(path.read_text()) for path in Path().glob("sweep/*/summary.json")]
    assert sorted(x["labels"] for x in summaries) == [0, 9]
    assert all(set(x["true_returns"]) <= {0, 1} for x in summaries)
    assert cli("report sweep")[0] == 0
    page = Path("sweep/report.html").read_text()
    assert all(x in page for x in ("Best by the reward model", "<small>completion</small>", 'alt="kl"'))


@pytest.mark.slow
def test_people_are_served_conversations(settings):
    def person():
        while not Path("run/page.json").exists():
            time.sleep(0.05)
        link, seen = json.loads(Path("run/page.json").read_text())["link"], []
        while len(seen) < 3:
            if pair := call(link, "next", author="script")["pair"]:
                with urlopen(urljoin(link, pair["left"])) as response:
                    seen.append(json.load(response)["messages"])
                call(link, "answer", author="script", id=pair["id"], choice="left")
        return seen

    settings |= {"env.score": None, "teacher.port": 0}
    with ThreadPoolExecutor(1) as pool:
        seen = pool.submit(person)
        result = prefrl.train("prompts", teacher="human", steps=400, labels=3, run_dir="run", config=settings)
    assert [(c.query.first if c.p_first else c.query.second).messages for c in open_comparisons("run")] == seen.result()
    assert result.summary["true_return"] is None


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ({"agent": "ppo"}, "needs agent=rloo"),
        ({"reward": "mlp"}, "needs reward=tokens"),
        ({"fragment_length": 5}, "rules out fragment_length"),
        ({"agent.forks": 1}, "greater than or equal to 2"),
        ({"env.model": "./nowhere"}, "no model at"),
        ({"env.prompts": "missing.txt"}, "Cannot read missing.txt"),
        ({"env.reply_tokens": 399}, "the model reads 400"),
        ({"env.score": None}, "teacher=human"),
    ],
)
def test_what_cannot_work_is_refused_before_training(more, cause, settings):
    with pytest.raises(UsageError, match=cause):
        prefrl.train("prompts", run_dir="run", config={**settings, **more})
    assert not Path("run").exists()


@pytest.mark.parametrize("more", [{"agent": "rloo"}, {"reward": "tokens"}], ids=str)
def test_the_parts_for_text_refuse_other_tasks(more, train):
    with pytest.raises(UsageError, match=r"stable-baselines3|reads text"):
        train("pendulum", **more)


@pytest.mark.slow
@pytest.mark.download
def test_a_real_model_continues_as_generate_does():
    module, chat = (
        load("AutoModelForCausalLM", "distilbert/distilgpt2"),
        Chat(load("AutoTokenizer", "distilbert/distilgpt2")),
    )
    tokens, executor = chat.opening([{"role": "prompt", "content": "The film was"}]), Executor(LanguageModel(module))
    root = executor.start(tokens)
    turns = executor.reply([root.fork(), root.fork()], 6, samplers=[prefrl.text.TopP(0)])
    expected = module.generate(torch.tensor([tokens]), max_new_tokens=6, do_sample=False)[0, len(tokens) :].tolist()
    assert [turn.response for turn in turns] == [expected, expected]


@pytest.mark.slow
def test_the_tasks_own_score_teaches_beside_labels_that_say_nothing(settings):
    settings |= {"agent.layers": None, "agent.kl_target": None, "agent.kl_penalty": 0.01, "reward.task_weight": 5}
    own = prefrl.train(
        "prompts", teacher=lambda a, b: 0.5, labels=4, steps=6_000, config=settings | {"warmup_steps": 0}
    )
    assert own.summary["true_return"] > 0.4  # Random bytes earn 0.2.


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["ranking", "rating"])
def test_a_prompts_forks_are_ranked_or_rated_and_exported_as_the_pairs_that_they_imply(kind, settings, cli):
    result = prefrl.train("prompts", feedback=kind, steps=600, labels=12, config=settings, run_dir="run")
    answers = list(open_comparisons("run"))
    assert result.reward.version and {len(c.marks) for c in answers} == {4 if kind == "ranking" else 1}
    assert all(len({x.messages[0]["content"] for x in c.query.fragments}) == 1 for c in answers)
    assert cli("export run pairs.jsonl")[0] == 0
    rows = [json.loads(line) for line in Path("pairs.jsonl").read_text().splitlines()]
    scores = [
        [tiny.letters([{"role": "completion", "content": x[side]}]) for side in ("chosen", "rejected")] for x in rows
    ]
    assert rows and all(chosen > rejected for chosen, rejected in scores)
    assert kind == "rating" or len(rows) == sum(a > b for c in answers for a in c.marks for b in c.marks)


def test_a_ranking_needs_as_many_forks(settings):
    with pytest.raises(UsageError, match=r"agent\.forks=4 gives fewer"):
        prefrl.train("prompts", feedback="ranking", config={**settings, "feedback.clips": 5})
