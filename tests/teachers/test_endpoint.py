import json
import time
from contextlib import closing, contextmanager
from types import SimpleNamespace

import pytest

from prefrl import TrainingError
from prefrl.teachers.model.endpoint import Declined, Endpoint
from tests.teachers.endpoint import endpoint, said

FRAME = {"type": "image_url", "image_url": {"url": "data:image/png;base64,"}}


@contextmanager
def connected(server, retries=1):
    settings = SimpleNamespace(base_url=server.url, model="judge", request={}, timeout_seconds=30, retries=retries)
    with closing(Endpoint(settings)) as client:
        client.check()
        yield client


def pair(content="A or B?"):
    return [{"role": "system", "content": "Judge."}, {"role": "user", "content": content}]


def over_quota(quota):
    details = [{"violations": [{"quotaId": quota}]}, {"retryDelay": "37s"}]
    return 429, [{"error": {"code": 429, "status": "RESOURCE_EXHAUSTED", "details": details}}], {"server": "gemini"}


@pytest.mark.parametrize(
    "failure",
    [
        (200, {"choices": [{"finish_reason": "content_filter: PROHIBITED_CONTENT", "index": 0}]}),
        (200, {"choices": [{"finish_reason": "SAFETY", "message": None}]}),
        (200, {"choices": []}),
        500,
    ],
    ids=str,
)
def test_a_pair_that_is_filtered_or_always_fails_is_declined(failure):
    with endpoint(lambda request: failure) as server, connected(server) as client, pytest.raises(Declined):
        client.complete(pair())


def test_a_model_that_thinks_until_its_tokens_run_out_has_a_reply_that_is_cut_off():
    with endpoint(lambda _: (200, {"choices": [{"finish_reason": "length"}]})) as server, connected(server) as client:
        assert client.complete(pair()).cut_by == "length"


def test_a_delay_in_the_body_is_waited_for(monkeypatch):
    waits = []
    monkeypatch.setattr(time, "sleep", waits.append)
    limited = over_quota("RequestsPerMinutePerModel")
    with endpoint(lambda _: "A" if sum(waits) >= 37 else limited) as server, connected(server) as client:
        assert client.complete(pair()).text == "A"
    assert sum(waits) == pytest.approx(38, abs=0.5)


def test_a_quota_for_the_day_is_not_waited_for():
    with endpoint(lambda _: over_quota("RequestsPerDayPerModel")) as server, connected(server) as client:
        with pytest.raises(TrainingError, match="Resume tomorrow"):
            client.complete(pair())
        assert len(server.requests) == 1


def test_a_call_outlasts_a_rate_limit_through_which_others_get():
    def reply(request):
        if request["messages"] == pair("Other.") or len(server.requests) > 12:
            return "A"
        client.complete(pair("Other."))
        return 429

    with endpoint(reply) as server, connected(server) as client:
        assert client.complete(pair()).text == "A"


def cutting(context, halves):
    """Returns a server that keeps the end of a prompt, where a word has two tokens and a frame has 300."""

    def reply(request):
        costs = []
        for content in (message["content"] for message in request["messages"]):
            for part in [{"text": content}] if isinstance(content, str) else content:
                costs += [1] * 2 * len(part["text"].split()) if "text" in part else [300]
        room, tokens = context // 2 if halves and sum(costs) > context else context, 0
        while costs and tokens + costs[-1] <= room:
            tokens += costs.pop()
        status, body = said("A")
        return status, {**body, "usage": {"prompt_tokens": tokens}}

    return reply


@pytest.mark.parametrize("halves", [False, True])
@pytest.mark.parametrize(
    ("prompt", "fits", "too_long"),
    [(lambda words: "word " * words, (200, 1020, 400), (1030, 5000)), (lambda n: [FRAME] * n, (2, 6, 6), (7, 8))],
    ids=["text", "frames"],
)
def test_a_prompt_that_the_server_has_cut_is_declined(prompt, fits, too_long, halves):
    with endpoint(cutting(2048, halves)) as server, connected(server) as client:
        server.judges_all = True
        assert [client.complete(pair(prompt(size))).text for size in fits] == ["A"] * 3
        assert len(server.requests) == 5  # Only the two that were the longest so far were sent again.
        for size in too_long:
            with pytest.raises(Declined, match="OLLAMA_CONTEXT_LENGTH"):
                client.complete(pair(prompt(size)))
        assert client.complete(pair(prompt(fits[0]))).text == "A"


def test_a_follow_up_of_which_the_server_drops_the_pair_is_declined():
    with endpoint(lambda _: "A") as server, connected(server) as client, pytest.raises(Declined, match="to 100 tok"):
        client.complete(pair(), earlier_tokens=2000)


def test_a_server_that_counts_every_prompt_alike_is_believed():
    status, body = said("A")
    constant = status, json.dumps({**body, "usage": {"prompt_tokens": 1000}}).encode()
    with endpoint(lambda _: constant, probed=lambda: constant) as server, connected(server) as client:
        assert client.complete(pair("word " * 5000)).text == "A"
