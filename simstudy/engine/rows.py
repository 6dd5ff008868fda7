"""What a user's `analyse` returned, as columns. Text labels a row; everything else must be a number."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from simstudy.errors import InputError
from simstudy.store.columns import AS_TEXT, ROLES, Columns, concatenate, fail, in_order
from simstudy.user_code import printable


class Failure(NamedTuple):
    reason: str
    traceback: str


# One call of one method: start, stop, its rows, its failure and its warnings.
# It is a bare tuple because a named one is slower to make, and there is one for every replicate.
Call = tuple[int, int, list[dict[str, Any]], Failure | None, str | None]

CHECKSUM = "data_checksum"
RESERVED = ("cell", "replicate", "failure", "warning", CHECKSUM)
MAY_BE_INFINITE = ("lower", "upper", "df")
MALFORMED = "`analyse` must give "  # how the reason begins when a result has the wrong form
PER_REPLICATE = ("estimate", "lower", "upper", "p_value")  # one number for a batch is a forgotten axis
_ABSENT: Any = type("Absent", (), {})()
_RESERVED = frozenset(RESERVED)
_PLAIN = {float, int, bool, np.float64, np.float32, np.int64, np.int32, np.bool_, type(None)}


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


def _taken(name: str) -> InputError:
    return InputError(f"`{name}` is the name of one of simstudy's own columns; return another name.")


def _name(key: object) -> str:
    if str(key).endswith(AS_TEXT):
        raise _taken(str(key))
    return printable(str(key))


def _labelled(call: Call, method: str | None) -> list[dict[str, Any]]:
    """A call's rows with its method and warning, then a row for its failure."""
    _, _, rows, failure, warning = call
    reason = failure and failure.reason
    for row in rows:
        if not _RESERVED.isdisjoint(row):
            raise _taken(next(name for name in RESERVED if name in row))
    if len(rows) > 1:
        labels = {frozenset((name, value) for name, value in row.items() if isinstance(value, str)) for row in rows}
        if len(labels) < len(rows):
            rows, reason = [], f"{MALFORMED}no two rows with the same labels; name each, as in target='slope'"
    if reason or not any(rows):
        rows = [*filter(None, rows), {"failure": reason or "analyse gave no result"}]
    if method is not None:
        rows = [_of_method(row, method) if "method" in row else {"method": method, **row} for row in rows]
    return [{**row, "warning": warning} for row in rows] if warning else rows


def _of_method(row: dict[str, Any], method: str) -> dict[str, Any]:
    """A named method's row that has a `method` of its own, which must not replace that name."""
    if isinstance(row["method"], str) and row["method"] == method:
        return row
    name = "method_returned"
    while name in row:
        name += "_returned"
    return {"method": method} | {name if key == "method" else key: value for key, value in row.items()}


def scalar_columns(calls: Sequence[Call], method: str | None) -> Columns:
    """A number that a row lacks is NaN, which unlike a NaN that was returned is never a failure."""
    rows: list[dict[str, Any]] = []
    replicates: list[int] = []
    for call in calls:
        new = _labelled(call, method)
        rows += new
        replicates += [call[0]] * len(new)
    columns: Columns = {"replicate": np.array(replicates, np.int64)}
    given, malformed = {}, np.full(len(rows), None)
    layouts = dict.fromkeys(map(tuple, rows))
    for key in dict.fromkeys(key for keys in layouts for key in keys):
        name, values = _name(key), [row.get(key, _ABSENT) for row in rows]
        kinds = set(map(type, values))
        if type(_ABSENT) in kinds:
            given[name] = np.array([each is not _ABSENT for each in values])
            values = [None if each is _ABSENT else each for each in values]
        numbers, texts, bad = _column(values, kinds - {type(_ABSENT)})
        if name == "estimate" and texts is not None:  # it cannot be a label, so there is no need to see the others
            bad += np.flatnonzero(np.not_equal(texts, None)).tolist()  # type: ignore[call-overload]
            numbers, texts = np.full(len(rows), np.nan) if numbers is None else numbers, None
        if numbers is not None and (texts is None or name in ROLES or not np.isnan(numbers).all()):
            columns[name] = numbers
        if texts is not None:
            columns[name + AS_TEXT * (name in columns)] = texts
            given[name] = given.get(name, True) & np.equal(texts, None)  # type: ignore[call-overload]
        malformed[bad] = (
            f"{MALFORMED}`{name}` as a single number{' or text' * (name != 'estimate')}; yield a row for each"
        )
    return fail(fail(columns, malformed if malformed.any() else None), faults(columns, given))


def _column(values: list[Any], kinds: set[type]) -> tuple[np.ndarray | None, np.ndarray | None, list[int]]:
    """The numbers and the texts, each None if there are none; and the positions of values that are neither."""
    if kinds <= _PLAIN:
        with suppress(OverflowError):
            return np.array(values, np.float64), None, []
    if kinds == {str}:
        shown = {each: each and printable(each) for each in set(values)}
        return None, np.array([shown[each] for each in values], object), []
    texts = [printable(str(each)) if isinstance(each, str) else None for each in values]
    converted = [None if isinstance(each, str) else _number(each) for each in values]
    numbers = np.array([None if each is _ABSENT else each for each in converted], np.float64)
    bad = [position for position, each in enumerate(converted) if each is _ABSENT]
    if texts.count(None) == len(texts):
        return numbers, None, bad
    return numbers, np.array(texts, object), bad


def _number(value: Any) -> Any:
    """A float, or _ABSENT for what is no single real number. Every library's "missing" is NaN."""
    if value is None or value is np.ma.masked or type(value).__name__ in ("NAType", "NaTType"):
        return np.nan
    try:
        single = value.item() if hasattr(value, "item") else np.asarray(value).item()
        return _ABSENT if isinstance(single, str | bytes) else float(single)
    except Exception:
        return _ABSENT


def vector_columns(calls: Sequence[Call], method: str | None, batch: int) -> Columns:
    """The same for a vectorised pair, whose numbers are arrays over the whole batch."""
    pieces = []
    for call in calls:
        start, stop = call[:2]
        for row in _labelled(call, method):
            columns, malformed = {"replicate": np.arange(start, stop)}, None
            for key, value in row.items():
                name = _name(key)
                if isinstance(value, str):
                    columns[name] = np.full(stop - start, printable(value), object)
                elif (values := _batch_of_numbers(name, value, batch)) is not None:
                    columns[name] = values[start % batch :][: stop - start]
                else:
                    reason = f"{MALFORMED}`{name}` as text, or one number for each of `size` = {batch}"
                    malformed = np.full(stop - start, reason, object)
            pieces.append((stop - start, fail(fail(columns, malformed), faults(columns))))
    return in_order(concatenate(pieces))


def _batch_of_numbers(name: str, value: Any, batch: int) -> np.ndarray | None:
    try:
        if np.iscomplexobj(value):
            return None
        if np.ndim(value) == 0 and name not in PER_REPLICATE:
            return np.full(batch, _number(value), np.float64)
        if np.ma.isMaskedArray(value):
            value = np.ma.filled(value.astype(np.float64), np.nan)
        return np.array(value, np.float64).reshape(batch)
    except (TypeError, ValueError, OverflowError):
        return None
