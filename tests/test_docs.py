"""The manual's examples run: Python as written, and commands at a tiny budget."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

from prefrl.cli import main
from tests import tiny
from tests.conftest import TINY
from tests.teachers.endpoint import endpoint

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TEXT = "\n".join(page.read_text() for page in PAGES)
SNIPPETS = re.findall(r"```python\n(.*?)```", TEXT, re.DOTALL)


@pytest.fixture
def model():
    with endpoint(lambda request: "Answer: A") as server:
        yield server


def commands(page):
    return re.findall(r"^(?:python -m )?prefrl ([^#\n]*)", page.read_text(), re.MULTILINE)


@pytest.mark.parametrize("code", SNIPPETS, ids=range(len(SNIPPETS)))
def test_python_examples_run_and_show_something(code, capsys):
    exec(code, {"__name__": "example"})
    assert "assert " in code or capsys.readouterr().out


def shrunk(command, url):
    """The command's words, with a tiny budget, tiny models and nobody to wait for."""
    verb, *words = shlex.split(command)
    settings = {}
    if verb == "train":
        settings = {**TINY, "steps": 128, "labels": 4, "eval.max_steps": 10, "run_dir": "run"}
        if re.search("agent=custom|env=(sentiment|prompts)", command):
            settings = {key: value for key, value in settings.items() if not key.startswith("agent.")}
        if re.search("env=demo|teacher=human", command):
            settings |= {"teacher.lead": "null", "teacher.port": 0, "wait_seconds": 0}
        if "teacher=model" in command:
            words = [word for word in words if not word.startswith(("teacher.base_url=", "teacher.model="))]
            settings |= {"teacher.base_url": url, "teacher.model": "judge"}
            settings = {key: value for key, value in settings.items() if key != "teacher.port"}
        if re.search("env=(sentiment|prompts)", command):
            words = [word for word in words if not word.startswith("env.model=")]
            settings |= {"env.model": tiny.save("model")}
        if "env=sentiment" in command:
            settings |= {"env.classifier": tiny.save_classifier("judge")}
        words = [word for word in words if not re.match("steps=|labels=", word)]
    elif verb == "offline":
        settings = {"steps": 8, "eval.episodes": 1, "progress": False, "run_dir": "run"}
        words = [word.replace("labels=500", "labels=4") for word in words]
    elif verb in ("teach", "judge"):
        settings = {"labels": 4} | ({"steps": 64} if verb == "teach" else {})
        if command.startswith("judge runs/ball"):  # It would wait for a person for as long as it takes.
            settings |= {"teacher": "model", "teacher.base_url": url, "teacher.model": "judge"}
        elif re.search("teacher=human|runs/ball", command):
            settings |= {"teacher.lead": "null", "teacher.port": 0, "wait_seconds": 0}
        return [
            verb,
            *(x for x in words if not re.match("steps=|labels=", x)),
            *(f"{k}={x}" for k, x in settings.items()),
        ]
    elif verb == "resume":
        words = [re.sub("^steps=.*", "steps=320", word) for word in words]
    elif ".jsonl" in command and verb == "fit":
        settings = {"reward.network.model": tiny.save("model")}
    return [verb, *(f"{key}={value}" for key, value in settings.items()), *words]


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda page: page.name)
def test_a_pages_commands_run_in_order(page, train, model, capsys):
    Path("prompts.txt").write_text("One\nTwo\n")
    Path("pairs.jsonl").write_text('{"prompt": "A", "chosen": " b", "rejected": " c"}\n')
    Path("labels.csv").write_text("first,second,p_first\n0,100,1\n20,130,0\n")
    steps = {"observations": np.random.default_rng(0).random((200, 3)), "actions": np.zeros((200, 1))}
    np.savez("steps.npz", **steps, rewards=np.arange(200), timeouts=np.arange(200) == 99)
    for command in commands(page):
        for folder in re.findall(r"(?<!run_dir=)runs/\w+", command):  # The runs that the reader is assumed to have.
            if not Path(folder).exists():
                train("pendulum", {"eval.max_steps": 30}, run_dir=folder)
        shutil.rmtree("run", ignore_errors=True)
        main(shrunk(command, model.url) + (["--clips=0"] if re.match("report runs/(pong|sweep|NAME)", command) else []))
        output = capsys.readouterr().out
        if command.startswith(("train", "offline")):
            made = re.search(r"run_dir=(\S+)|$", command)[1] or "run"
            assert list(Path(made).glob("**/summary.json")) or "fragment_length" in output, command
        elif command.startswith("resume"):
            assert list(Path(command.split()[1]).glob("summary-*.json"))
        elif command.startswith("teach"):
            assert list(Path(command.split()[1]).glob("stages/*/summary.json"))
        elif command.startswith("judge"):
            assert list(Path(command.split()[1]).glob("**/judging/*/labels.sqlite"))
        else:
            assert re.search("Wrote|Fitted|Accuracy", output), command


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#:]+)[)#]", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
