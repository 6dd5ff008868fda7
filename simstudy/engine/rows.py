"""What a user's `analyse` returned, as columns. Text labels a row; everything else must be a number."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from simstudy.engine.cells import Columns
from simstudy.errors import InputError


class Failure(NamedTuple):
    reason: str
    traceback: str


# One call of one method: start, stop, the method's name, its rows, its failure and its warnings.
# It is a bare tuple because a named one is slower to make, and there is one for every replicate.
Call = tuple[int, int, str | None, list[dict[str, Any]], Failure | None, str | None]

ROLES = ("estimate", "estimand", "se", "df", "lower", "upper", "p_value")
RESERVED = ("cell", "replicate", "failure", "warning")
MAY_BE_INFINITE = ("lower", "upper", "df")
_PER_REPLICATE = ("estimate", "lower", "upper", "p_value")  # one number for a batch is a forgotten axis
_ABSENT: Any = object()


def concatenate(pieces: Sequence[tuple[int, Columns]]) -> Columns:
    """Tables end to end, each given with its length. What one lacks is NaN, or None in a column of text."""
    if len(pieces) == 1:
        return pieces[0][1]
    joined = {}
    for name in dict.fromkeys(name for _, columns in pieces for name in columns):
        is_text = any(columns[name].dtype == object for _, columns in pieces if name in columns)
        blank = None if is_text else np.nan
        parts = [columns[name] if name in columns else np.full(length, blank) for length, columns in pieces]
        joined[name] = np.concatenate(parts)
    return joined


def faults(columns: Mapping[str, np.ndarray], given: Mapping[str, np.ndarray] | None = None) -> np.ndarray | None:
    """Why each row's result is impossible or not finite, or None for a sound row; None if all are sound.

    `given` marks the rows that gave a column, where not all did: in the others a NaN is no fault.
    """
    roles = {name: columns[name] for name in ROLES if name in columns and columns[name].dtype != object}
    found = {}
    for name, values in roles.items():
        bad = np.isnan(values) if name in MAY_BE_INFINITE else ~np.isfinite(values)
        found[f"`{name}` is not finite"] = bad & given[name] if given and name in given else bad
    if "se" in roles:
        found["`se` is negative"] = roles["se"] < 0
    if "df" in roles:
        found["`df` is not above 0"] = roles["df"] <= 0
    if "lower" in roles and "upper" in roles:
        found["`lower` is above `upper`"] = roles["lower"] > roles["upper"]
    if "p_value" in roles:
        found["`p_value` is outside [0, 1]"] = (roles["p_value"] < 0) | (roles["p_value"] > 1)
    reasons = None
    for reason, bad in reversed(found.items()):  # the first reason stands
        if bad.any():
            reasons = np.full(len(bad), None) if reasons is None else reasons
            reasons[bad] = reason
    return reasons


def _labelled(call: Call) -> list[dict[str, Any]]:
    """A call's rows with its method and warning, then a row for its failure."""
    _, _, method, rows, failure, warning = call
    for row in rows:
        for name in RESERVED:
            if name in row:
                raise InputError(f"`{name}` is the name of one of simstudy's own columns; return another name.")
    if len(rows) > 1:
        labels = {tuple((name, value) for name, value in row.items() if isinstance(value, str)) for row in rows}
        if len(labels) < len(rows):
            raise InputError("`analyse` gave two rows with the same labels; name each, as in target='slope'.")
    if failure or not rows:
        rows = [*rows, {"failure": failure.reason if failure else "analyse gave no result"}]
    if method is not None:
        rows = [{"method": method, **row} for row in rows]
    return [{**row, "warning": warning} for row in rows] if warning else rows


def scalar_columns(calls: Sequence[Call]) -> Columns:
    """A number that a row lacks is NaN, which unlike a NaN that was returned is no failure."""
    rows: list[dict[str, Any]] = []
    replicates: list[int] = []
    for call in calls:
        new = _labelled(call)
        rows += new
        replicates += [call[0]] * len(new)
    columns: Columns = {"replicate": np.array(replicates, np.int64)}
    present = {}
    layouts = dict.fromkeys(map(tuple, rows))
    for name in dict.fromkeys(name for names in layouts for name in names):
        values = [row.get(name, _ABSENT) for row in rows]
        kinds = set(map(type, values))
        if any(issubclass(kind, str) for kind in kinds):
            if not all(issubclass(kind, str) or kind in (object, type(None)) for kind in kinds):
                raise InputError(f"`{name}` is text in some replicates and a number in others; keep to one kind.")
            columns[str(name)] = np.array([str(each) if isinstance(each, str) else None for each in values], object)
            continue
        if object in kinds:  # the type of _ABSENT
            present[str(name)] = np.array([each is not _ABSENT for each in values])
            values = [None if each is _ABSENT else each for each in values]
        columns[str(name)] = _numbers(name, values, (len(rows),), "a single number or text; yield a row for each")
    return _flag_non_finite(columns, present)


def vector_columns(calls: Sequence[Call], batch: int) -> Columns:
    """The same for a vectorised pair, whose numbers are arrays over the whole batch."""
    pieces = []
    for call in calls:
        start, stop = call[:2]
        for row in _labelled(call):
            columns = {"replicate": np.arange(start, stop)}
            for name, value in row.items():
                if isinstance(value, str):
                    columns[str(name)] = np.full(stop - start, value, object)
                else:
                    values = np.full(batch, value) if np.ndim(value) == 0 and name not in _PER_REPLICATE else value
                    values = _numbers(name, values, (batch,), f"text, or one number for each of `size` = {batch}")
                    columns[str(name)] = values[start % batch :][: stop - start]
            pieces.append((stop - start, _flag_non_finite(columns, {})))
    joined = concatenate(pieces)
    if (np.diff(joined["replicate"]) < 0).any():
        order = np.argsort(joined["replicate"], kind="stable")
        return {name: values[order] for name, values in joined.items()}
    return joined


def _numbers(name: str, values: Any, shape: tuple[int], expected: str) -> np.ndarray:
    try:
        return np.array(values, np.float64).reshape(shape)
    except (TypeError, ValueError):
        raise InputError(f"`analyse` must give `{name}` as {expected}.") from None


def _flag_non_finite(columns: Columns, present: dict[str, np.ndarray]) -> Columns:
    if (reasons := faults(columns, present)) is not None:
        earlier = columns.get("failure")
        columns["failure"] = reasons if earlier is None else np.where(earlier.astype(bool), earlier, reasons)
    return columns
