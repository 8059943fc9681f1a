"""The manual's examples run: Python as written, and training commands at a tiny budget."""

import re
import shlex
from pathlib import Path

import pytest

from prefrl.cli import main
from tests.conftest import TINY

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TEXT = "\n".join(page.read_text() for page in PAGES)
SNIPPETS = re.findall(r"```python\n(.*?)```", TEXT, re.DOTALL)
COMMANDS = sorted(set(re.findall(r"^(?:python -m )?prefrl (train [^#\n]*)", TEXT, re.MULTILINE)))


@pytest.mark.parametrize("code", SNIPPETS, ids=range(len(SNIPPETS)))
def test_python_examples_run_and_show_something(code, capsys):
    exec(code, {"__name__": "example"})
    assert "assert " in code or capsys.readouterr().out


@pytest.mark.parametrize("command", [command for command in COMMANDS if not re.search(r"runs/|\.npz", command)])
def test_training_commands_run(command, capsys):
    tiny = {**TINY, "steps": 128, "eval.max_steps": 10, "run_dir": "run"}
    if re.search("agent=(sac|dqn|custom)|method=(pebble|surf|rune|rime)", command):
        tiny = {key: value for key, value in tiny.items() if not key.startswith("agent.")}
    words = shlex.split(command)
    main([words[0], *(f"{key}={value}" for key, value in tiny.items()), "labels=4", *words[1:]])
    assert list(Path().glob("run/**/summary.json")) or "fragment_length" in capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#:]+)[)#]", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
