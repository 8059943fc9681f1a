"""Keeps keys and passwords out of the settings, which are stored, logged and reported."""

import os
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qsl

from prefrl.config.keys import leaves
from prefrl.errors import UsageError

KEY_VARIABLE = "OPENAI_API_KEY"
"""It holds the key of `teacher=model`. As a value in that teacher's address or request, this name stands for it."""

_NAME = re.compile(
    r"(api|access|secret|subscription|private|auth|license)[-_]?key|password|passwd|secret|authorization|credentials?"
    r"|(^|api|access|auth|bearer|hf|hub|refresh|session|security)[-_]?token",
    re.IGNORECASE,
)
_NAME_IN_A_CALL = re.compile(r"(^|[-_])(key|code|sig|signature|auth|cookie)$", re.IGNORECASE)
_ISSUED = re.compile(r"\b(sk-|hf_|gsk_|xai-|AIza)(?=[\w-]*[A-Z\d])[\w-]{20,}|\bBearer \S{8,}")
"""The keys of the common services, which are known by their beginnings."""
_SHORTEST = 8


def refuse_secrets(settings: Mapping[str, Any]) -> None:
    """Names the first setting that holds a secret, and never its value."""
    for key, value in leaves(settings).items():
        if not is_secret(key, value):
            continue
        if key.startswith(("teacher.base_url", "teacher.request")):
            remedy = (
                f"Put the key into the variable {KEY_VARIABLE}. If the server wants it in the address or the request, "
                f"write the word {KEY_VARIABLE} in its place."
            )
        else:
            remedy = "Have it read from an environment variable, as the Hugging Face hub reads HF_TOKEN."
        raise UsageError(f"{key} must not hold a password or a key, since settings are stored and logged. {remedy}")


def without_secrets(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Returns a copy that is safe to show, even of a stored run whose config holds a secret."""
    hidden = {name: "[secret]" for name, value in settings.items() if is_secret(prefix + name, value)}
    inner = {name: without_secrets(x, f"{prefix}{name}.") for name, x in settings.items() if isinstance(x, Mapping)}
    return {**settings, **hidden, **inner}


def is_secret(key: str, value: Any) -> bool:
    if isinstance(value, Mapping):
        return any(is_secret(f"{key}.{name}", item) for name, item in value.items())
    if isinstance(value, list | tuple):
        return any(is_secret(key, item) for item in value)
    if not isinstance(value, str) or value in ("", KEY_VARIABLE):
        return False
    in_use = os.environ.get(KEY_VARIABLE, "").strip()
    if _ISSUED.search(value) or (len(in_use) >= 2 * _SHORTEST and in_use in value):
        return True
    if url := re.fullmatch(r"\w+://([^/?#]*)[^?]*\??(\S*)", value):
        return "@" in url[1] or any(_is_in_a_query(*field) for field in parse_qsl(url[2]))
    name = key.rpartition(".")[2]
    if key.startswith("teacher.request."):
        return _is_secret_name(name, in_a_call=not name.endswith("cache_key"))
    return len(value) >= _SHORTEST and _is_secret_name(name, in_a_call=False)


def _is_in_a_query(name: str, value: str) -> bool:
    return value != KEY_VARIABLE and (_is_secret_name(name, in_a_call=True) or bool(re.search(r"[^\W_]{20}", value)))


def _is_secret_name(name: str, in_a_call: bool) -> bool:
    """`api_key` names a secret, and `api_key_file` does not."""
    ends_so = any(found.end() == len(name) for found in _NAME.finditer(name))
    return ends_so or (in_a_call and bool(_NAME_IN_A_CALL.search(name)))
