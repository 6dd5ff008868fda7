"""What users' code raised or warned of, in the words that the `failure` and `warning` columns hold."""

from collections.abc import Iterable
from warnings import WarningMessage

_LONGEST, _MOST_WARNINGS = 500, 20


def printable(text: str) -> str:
    """Text that UTF-8 can hold: a file name, for one, may contain lone surrogates."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _said(error: object) -> str:
    try:
        return printable(str(error))
    except Exception:
        return "(its message cannot be shown)"


def failure_text(error: BaseException, prefix: str = "") -> str:
    return f"{prefix}{type(error).__name__}: {_said(error)}"[:_LONGEST]


def warning_text(caught: Iterable[WarningMessage]) -> str | None:
    """Each distinct warning on a line of its own, or None if there were none."""
    lines = dict.fromkeys(" ".join(f"{each.category.__name__}: {_said(each.message)}".split()) for each in caught)
    return "\n".join(line[:_LONGEST] for line in list(lines)[:_MOST_WARNINGS]) or None
