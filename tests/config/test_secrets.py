import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from examples.scripted import call
from prefrl.config.secrets import is_secret
from tests.conftest import TINY
from tests.teachers.endpoint import endpoint

pytestmark = pytest.mark.slow

KEY = "c0ffee-and-cake-4711"
DEMO = "train env=demo steps=256 labels=4 learner=classic"


def holders(secret):
    return [
        str(x) for x in Path().rglob("*") if secret in str(x) or (x.is_file() and secret.encode() in x.read_bytes())
    ]


def started(line):
    env = {**os.environ, "WANDB_ERROR_REPORTING": "false", "OPENAI_API_KEY": KEY}
    env |= {f"WANDB_{name}_DIR": os.path.abspath("home") for name in ("CONFIG", "CACHE", "DATA")}
    words = [*line.split(), *(f"{k}={x}" for k, x in TINY.items() if k != "progress")]
    words += ["wandb.project=p", "wandb.mode=offline"]
    return subprocess.Popen([sys.executable, "-m", "prefrl", *words], env=env, stdout=subprocess.PIPE, text=True)


def test_nothing_that_a_run_writes_holds_a_key_or_the_pages_token(cli):
    with endpoint(lambda request: f"I was sent {request['api_key']}.\nAnswer: tie", KEY) as server:
        model = f"teacher=model teacher.model=judge teacher.base_url={server.url}?api-version=1&key=OPENAI_API_KEY"
        with started(f"{DEMO} {model} +teacher.request.api_key=OPENAI_API_KEY run_dir=runs/model") as run:
            assert KEY not in run.communicate()[0] and run.returncode == 0
    assert server.paths[0] == f"/v1/chat/completions?api-version=1&key={KEY}" and server.requests[0]["api_key"] == KEY

    with started(f"{DEMO} teacher.port=0 run_dir=runs/people") as run:
        link = next(line for line in run.stdout if line.startswith("Teach at")).split()[-1]
        assert "page.json" in next(line for line in run.stdout if "waits" in line)
        while call(link, "status")["labels"] < 4:
            if pair := call(link, "next", author="a")["pair"]:
                call(link, "answer", author="a", id=pair["id"], choice="tie")
        assert run.wait() == 0
    assert cli("report runs --figures paper")[0] == 0 and len(list(Path("runs").glob("*/wandb/*run-*/*.wandb"))) == 2
    assert holders(KEY) == []
    assert holders(json.loads(Path("runs/people/page.json").read_text())["token"]) == ["runs/people/page.json"]


@pytest.mark.parametrize(
    "words",
    [
        f"teacher=model teacher.base_url=http://127.0.0.1:1/v1?api-key={KEY}",
        f"teacher=model teacher.base_url=http://me:{KEY}@127.0.0.1:1/v1",
        f"teacher=model +teacher.request.extra_headers.Authorization={KEY}",
        "teacher=model +teacher.request.user=${oc.env:OPENAI_API_KEY}",
        f"+env.kwargs.token={KEY}",
        f"callbacks=[{{_target_:mine.Notify,password:{KEY}}}]",
        f"-m seed=0,1 +teacher.api_key={KEY}",
        f"-m teacher=model teacher.base_url=http://127.0.0.1:1/v1,http://127.0.0.1:1/v1?key={KEY}",
    ],
)
def test_a_secret_among_the_settings_is_refused_unseen(words, cli, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY if "oc.env" in words else "")
    status, out, error = cli(f"train env=pendulum {words}")
    assert status == 2 and "must not hold a password or a key" in error
    assert KEY not in out + error and holders(KEY) == []


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("env.kwargs.eos_token", "<|endoftext|>"),
        ("env.kwargs.token", True),
        ("env.kwargs.key", "observation"),
        ("teacher.api_key_file", "/run/secrets/key"),
        ("teacher.request.prompt_cache_key", "judge"),
        ("teacher.base_url", "https://host/openai/deployments/judge?api-version=2024-10-21"),
        ("run_dir", "runs/task-with-a-rather-long-name-2"),
    ],
)
def test_ordinary_settings_are_no_secrets(key, value):
    assert not is_secret(key, value)


def test_a_stored_run_with_a_key_in_its_config_resumes_and_keeps_it_out_of_reports(cli):
    with endpoint(lambda request: "Answer: tie") as server:
        for run_dir in ("runs/a", "runs/b"):
            cli(f"{DEMO} teacher=model teacher.model=judge teacher.base_url={server.url} run_dir={run_dir}", tiny=True)
        config = yaml.safe_load(Path("runs/a/config.yaml").read_text())
        config["teacher"]["request"] = {"api_key": KEY}
        Path("runs/a/config.yaml").write_text(yaml.safe_dump(config))
        assert cli("resume runs/a steps=512 labels=8")[0] == 0
    assert cli("report runs --clips 0 --figures paper")[0] == 0
    assert server.requests[-1]["api_key"] == KEY and holders(KEY) == ["runs/a/config.yaml"]
