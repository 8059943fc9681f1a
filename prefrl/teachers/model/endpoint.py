"""A chat endpoint that speaks OpenAI's protocol. The client retries what may pass, and we name what will not."""

import os
from dataclasses import dataclass
from typing import Any

import openai

from prefrl.config.parts import ModelSettings
from prefrl.errors import TrainingError, UsageError, suggestion

_KEY = "OPENAI_API_KEY"
_CHECK_SECONDS = 10


@dataclass(frozen=True)
class Completion:
    text: str
    prompt_tokens: int = 0
    completion_tokens: int = 0


class Endpoint:
    def __init__(self, settings: ModelSettings) -> None:
        self._settings, self._key = settings, os.environ.get(_KEY, "").strip()
        self._client = openai.OpenAI(
            base_url=settings.base_url,
            api_key=self._key or "none",  # The client insists on one, though a local server may not.
            timeout=settings.timeout_seconds,
            max_retries=settings.retries,
        )
        self._models: list[str] = []
        self._has_replied = False

    def check(self) -> None:
        """Refuses a wrong address, key or model, as far as the server's list of models shows them."""
        try:
            listing = self._client.with_options(max_retries=1, timeout=_CHECK_SECONDS).models.list()
            self._models = [model.id for model in listing.data or ()]
        except openai.AuthenticationError as error:
            raise self._refusal(error) from None
        except openai.APIConnectionError as error:
            cause = error.__cause__ or error
            raise TrainingError(f"Cannot reach teacher.base_url={self._settings.base_url}: {cause}.") from None
        except (openai.APIError, AttributeError, ValueError):
            return  # Not every server has that list.
        if self._models and self._settings.model not in self._models:  # It may still be an alias.
            self.complete([{"role": "user", "content": "Say OK."}])
            self._has_replied = False

    def complete(self, messages: list[Any]) -> Completion:
        """Returns the reply. A request that the server refuses for its content alone gets an empty one."""
        own = self._settings
        try:
            response = self._client.chat.completions.create(
                model=str(own.model), messages=messages, extra_body=own.request
            )
        except (openai.APIConnectionError, openai.RateLimitError, openai.InternalServerError) as error:
            raise TrainingError(
                f"{own.base_url} failed {own.retries + 1} times in a row: {self._cause(error)} All answers so far are "
                "kept. Resume later, or lower teacher.concurrency."
            ) from None
        except openai.APIStatusError as error:
            if error.status_code in (400, 413, 422) and self._has_replied:
                return Completion(f"The request was refused: {self._cause(error)}")
            raise self._refusal(error) from None
        except ValueError:  # The body was not JSON.
            return Completion("")
        self._has_replied = True
        choices, usage = getattr(response, "choices", None), getattr(response, "usage", None)
        text = getattr(choices[0].message, "content", None) if choices else None
        tokens = (getattr(usage, name, None) or 0 for name in ("prompt_tokens", "completion_tokens"))
        return Completion(text.encode(errors="replace").decode() if isinstance(text, str) else "", *tokens)

    def close(self) -> None:
        self._client.close()

    def _refusal(self, error: openai.APIStatusError) -> UsageError:
        own = self._settings
        if error.status_code in (401, 403):
            advice = f"Check the key in {_KEY}." if self._key else f"Put its key into the variable {_KEY}."
        elif error.status_code == 404:
            advice = f"Check teacher.model={own.model}, and the address, which usually ends in /v1."
            advice += suggestion(str(own.model), self._models)
        else:
            advice = f"Check teacher.model={own.model}, that it can read what it is sent, and teacher.request."
        return UsageError(f"{own.base_url} refuses the request: {self._cause(error)} {advice}")

    def _cause(self, error: Exception) -> str:
        text = str(error).replace(self._key, "[the key]") if self._key else str(error)
        return f"{text[:400].rstrip('.')}."
