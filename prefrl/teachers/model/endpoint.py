"""A chat endpoint that speaks OpenAI's protocol. The client retries what may pass, and we name what will not."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl

import openai

from prefrl.config.parts import ModelSettings
from prefrl.config.secrets import KEY_VARIABLE
from prefrl.errors import TrainingError, UsageError, suggestion
from prefrl.teachers.model.truncation import Truncation

_PROBE = [{"role": "user", "content": "Say OK."}]
_LIST_SECONDS = 10
_FINISHED = ("stop", "eos", "eos_token", "end_turn", "stop_sequence")
_OUT_OF_TOKENS = ("length", "max_tokens")
_OF_THE_CONTENT = (400, 403, 413, 422, 500, 502)
"""The statuses with which services refuse one request, or keep failing on it. A plain call tells if they do on all."""
_SPENT = re.compile("insufficient_quota|spend_limit_reached")
"""OpenAI and Anthropic give an account that is spent the status of a rate limit, but waiting does not help it."""
_SPENT_FOR_TODAY = re.compile(r'"quotaId":\s*"[^"]*PerDay')
_RETRY_DELAY = re.compile(r'"retryDelay":\s*"(\d+(?:\.\d+)?)s"')
"""Gemini names the time to wait in the body, rounded down to seconds, and sends no Retry-After."""


class Declined(Exception):
    """The service works, but refuses this one request or reads only a part of it. The message is a sentence."""


@dataclass(frozen=True)
class Completion:
    text: str
    cut_by: str | None
    """The `finish_reason` of a reply that the model did not end by itself."""
    prompt_tokens: int
    completion_tokens: int


class Endpoint:
    def __init__(self, settings: ModelSettings) -> None:
        self._settings, self._key = settings, os.environ.get(KEY_VARIABLE, "").strip()
        self._address, _, query = str(settings.base_url).partition("?")
        self._request = self._with_key(settings.request)
        self._answered = 0
        """The number of calls that have succeeded."""
        self._truncation = Truncation(self._count_tokens)
        self._client = openai.OpenAI(
            base_url=self._address,
            default_query=self._with_key(dict(parse_qsl(query))),
            api_key=self._key or "none",  # The client insists on one, though a local server may not.
            timeout=settings.timeout_seconds,
            max_retries=settings.retries,
            http_client=openai.DefaultHttpxClient(event_hooks={"response": [_correct_status]}),
        )

    def check(self) -> None:
        """Refuses a wrong address, key or model. Only a chat call shows them: a list of models has other rules."""
        try:
            impatient = self._client.with_options(max_retries=min(self._settings.retries, 1))
            self._truncation.probe_tokens = self._call(_PROBE, impatient).prompt_tokens
        except (openai.RateLimitError, openai.InternalServerError, openai.APITimeoutError):
            self._probe()  # Something is there, and deserves as much patience as during the run.
        except openai.APIError as error:
            raise self._failure(error) from None

    def complete(self, messages: list[Any], earlier_tokens: int = 0) -> Completion:
        """Returns the reply. Raises `Declined` if only this request fails, and otherwise stops the run.

        `earlier_tokens` are the `prompt_tokens` of a request that these messages continue.
        """
        try:
            reply = self._call_in_turn(messages)
        except openai.APIError as error:
            if getattr(error, "status_code", None) not in _OF_THE_CONTENT:
                raise self._failure(error) from None
            self._probe()
            raise Declined(f"The service refused it: {self._cause(error)}") from None
        if not reply.text and reply.cut_by not in (None, *_OUT_OF_TOKENS):
            raise Declined(f"The service withheld its reply, with the finish_reason {reply.cut_by!r}.")
        if 0 < reply.prompt_tokens < earlier_tokens or self._truncation.has_cut(messages, reply.prompt_tokens):
            raise Declined(
                f"The server cut the prompt to {reply.prompt_tokens:,} tokens, so the model saw only a part of it. "
                "Give the model a longer context, in Ollama with the server's variable OLLAMA_CONTEXT_LENGTH."
            )
        return reply

    def close(self) -> None:
        self._client.close()

    def _probe(self) -> None:
        try:
            self._truncation.probe_tokens = self._call_in_turn(_PROBE).prompt_tokens
        except openai.APIError as error:
            raise self._failure(error) from None

    def _count_tokens(self, messages: list[Any]) -> int | None:
        with suppress(openai.APIError):
            return self._call(messages, self._client.with_options(max_retries=0)).prompt_tokens
        return None

    def _call_in_turn(self, messages: list[Any]) -> Completion:
        """Outlasts a rate limit for as long as other calls get through it, since this one has only lost its turns."""
        while True:
            answered = self._answered
            try:
                return self._call(messages, self._client)
            except openai.RateLimitError:
                if self._answered == answered:
                    raise

    def _call(self, messages: list[Any], client: openai.OpenAI) -> Completion:
        body = client.chat.completions.with_raw_response.create(
            model=str(self._settings.model), messages=messages, extra_body=self._request
        ).http_response.json()
        self._answered += 1
        choice, usage = body["choices"][0], body.get("usage") or {}
        text = (choice.get("message") or {}).get("content") or ""
        if isinstance(text, list):  # Its other parts are the model's reasoning.
            text = "".join(x.get("text") or "" for x in text if isinstance(x, dict) and x.get("type", "text") == "text")
        reason = str(choice.get("finish_reason") or "stop").lower()
        return Completion(
            self._without_key(str(text).encode(errors="replace").decode()),
            None if reason in _FINISHED else reason,
            *(usage.get(name) or 0 for name in ("prompt_tokens", "completion_tokens")),
        )

    def _failure(self, error: openai.APIError) -> UsageError | TrainingError:
        settings, cause, kept = (
            self._settings,
            self._cause(error),
            "No label was spent on that, and all answers are kept.",
        )
        if not isinstance(error, openai.APIStatusError):
            return TrainingError(f"Cannot reach teacher.base_url={self._address}: {cause} {kept}")
        status, wait = error.status_code, error.response.headers.get("retry-after")
        if status == 402 or _SPENT.search(error.response.text):
            return TrainingError(f"The account at {self._address} is spent: {cause} {kept} Add credit, and resume.")
        if _SPENT_FOR_TODAY.search(error.response.text):
            return TrainingError(f"Today's quota at {self._address} is spent: {cause} {kept} Resume tomorrow.")
        if status in (408, 409, 429) or status >= 500:
            when = f"It says Retry-After: {wait}. Resume then" if wait else "Resume later"
            return TrainingError(f"{self._address} keeps failing: {cause} {kept} {when}, or lower teacher.concurrency.")
        if status in (401, 403):
            advice = (
                f"Check the key in {KEY_VARIABLE}." if self._key else f"Put its key into the variable {KEY_VARIABLE}."
            )
        elif status in (404, 405):
            advice = f"Check teacher.model={settings.model}, and the address, which usually ends in /v1.{self._hint()}"
        else:
            advice = f"Check the account's credit, teacher.model={settings.model} and teacher.request.{self._hint()}"
        return UsageError(f"{self._address} refuses the request: {cause} {advice} {kept}")

    def _hint(self) -> str:
        with suppress(openai.APIError, AttributeError, TypeError, ValueError):  # Not every server has this list.
            names = [x.id for x in self._client.with_options(max_retries=0, timeout=_LIST_SECONDS).models.list().data]
            return "" if self._settings.model in names else suggestion(str(self._settings.model), names)
        return ""

    def _cause(self, error: Exception) -> str:
        cause = error.__cause__ if isinstance(error, openai.APIConnectionError) else None
        return f"{self._without_key(str(cause or error))[:400].rstrip('.')}."

    def _with_key(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: self._with_key(x) if isinstance(x, Mapping) else self._key if x == KEY_VARIABLE else x
            for name, x in fields.items()
        }

    def _without_key(self, text: str) -> str:
        """Hides the key in a text, unless it is as short as `A` or `none`, which may well be a word of the reply."""
        return text.replace(self._key, "[the key]") if len(self._key) > len("unsure") else text


def _correct_status(response: Any) -> None:
    """Gives a chat call the status that its body amounts to, so that the client retries just what may pass.

    OpenRouter sends its 200 before the model has begun, and a proxy may send one with a page of its own.
    """
    if response.request.method != "POST":
        return
    response.read()
    if response.is_success and (status := _hidden_failure(response)):
        response.status_code = status
    if response.is_error and (_SPENT.search(response.text) or _SPENT_FOR_TODAY.search(response.text)):
        response.headers["x-should-retry"] = "false"
    elif response.is_error and (delay := _RETRY_DELAY.search(response.text)):
        response.headers.setdefault("retry-after", f"{float(delay[1]) + 1:g}")
    elif response.status_code == 402 and "retry-after" in response.headers:  # OpenRouter's limit on calls under way.
        response.headers["x-should-retry"] = "true"


def _hidden_failure(response: Any) -> int | None:
    try:
        body = response.json()
        error = body.get("error") or (choice := body["choices"][0]).get("error")
        if not error and (reason := choice.get("finish_reason")) not in ("error", "abort"):
            # Gemini sends a reason and no message where it has filtered the reply, or thought for too long.
            message = choice.get("message")
            return None if isinstance(message, dict) or (reason and message is None) else 502
        code = int(error["code"])
    except (AttributeError, LookupError, TypeError, ValueError):
        return 502
    return code if 400 <= code < 600 else 502
