"""Turns a request into typed settings."""

from typing import Any

from prefrl.config.request import Request
from prefrl.config.sections import settings_of


def draft(request: Request) -> Any:
    """Returns the typed settings that a request gives while nothing is known of its task."""
    return settings_of(request.values, request.command)
