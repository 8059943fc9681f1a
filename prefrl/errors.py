"""The failures that the command line reports without a traceback."""

import difflib
from collections.abc import Iterable


class UsageError(ValueError):
    """A setting, file or object from the user cannot work. The message says what to do instead."""


class TransientError(UsageError):
    """Something stands in the way for now, such as a lock or a failed download. The same command may work later."""


class TrainingError(RuntimeError):
    """A run cannot go on. Its labels and its last saved models are kept."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """Returns a sentence that suggests the closest known word, or an empty string."""
    spellings = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word.lower(), spellings, n=1)
    return f" Did you mean '{spellings[close[0]]}'?" if close else ""


def missing_extra(purpose: str, extra: str) -> UsageError:
    return UsageError(
        f'{purpose} needs the `{extra}` extra. In a clone of prefrl: pip install -e ".[{extra}]". '
        f'Elsewhere: pip install "prefrl[{extra}] @ git+URL", or "WHEEL[{extra}]".'
    )
