"""The errors a user is meant to read, and the checks that raise them."""

import difflib
import math
from collections.abc import Iterable
from numbers import Real
from typing import Any


class InputError(ValueError):
    """Bad input. The message is one sentence naming the cause and what would work."""


class RunError(RuntimeError):
    """A run could not go on. What it had finished is saved."""


def counted(count: int, noun: str) -> str:
    """As in "1 cell" or "2,000 cells"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def unknown(what: str, name: object, known: Iterable[object]) -> InputError:
    """The error for a name that is not among `known`, with the nearest one."""
    names = [str(option) for option in known]
    by_lower_case = {option.lower(): option for option in names}
    close = difflib.get_close_matches(str(name).lower(), by_lower_case, n=1)
    if close:
        return InputError(f"Unknown {what} `{name}`; did you mean `{by_lower_case[close[0]]}`?")
    listed = ", ".join(names[:30]) + (", ..." if len(names) > 30 else "")
    return InputError(f"Unknown {what} `{name}`; " + (f"choose from {listed}." if names else "there are none."))


def one_of(name: str, value: Any, options: Iterable[Any]) -> None:
    options = list(options)
    if value not in options:
        raise unknown(f"`{name}` value", value, options)


def number(
    name: str, value: Any, *, least: float = -math.inf, above: float = -math.inf, below: float = math.inf
) -> float:
    """`value` as a finite float with least ≤ value and above < value < below."""
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if is_number and least <= value and above < value < below:
        return float(value)
    limits = {"at least": least, "above": above, "below": below}
    rule = " and ".join(f"{words} {limit:g}" for words, limit in limits.items() if math.isfinite(limit))
    raise InputError(f"`{name}` must be a finite number{rule and ' that is ' + rule}, not {value!r}.")


def whole(name: str, value: Any, *, least: int = 1, most: int | None = None) -> int:
    """`value` as an int; 1e4 counts as one."""
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_number and math.isfinite(value) and value == int(value) and value >= least):
        raise InputError(f"`{name}` must be a whole number of at least {least}, not {value!r}.")
    if most is not None and value > most:
        raise InputError(f"`{name}` can be at most {most:,}, not {int(value):,}.")
    return int(value)
