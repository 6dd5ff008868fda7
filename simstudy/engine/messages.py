"""What users' code raised or warned of, in the words that the `failure` and `warning` columns hold."""

from collections.abc import Iterable
from warnings import WarningMessage

_LONGEST = 500


def failure_text(error: Exception, prefix: str = "") -> str:
    return f"{prefix}{type(error).__name__}: {error}"[:_LONGEST]


def warning_text(caught: Iterable[WarningMessage]) -> str | None:
    """Each distinct warning once, or None if there were none."""
    messages = dict.fromkeys(f"{each.category.__name__}: {each.message}" for each in caught)
    return "; ".join(messages)[:_LONGEST] or None
