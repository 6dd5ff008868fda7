"""What a store is given and gives back: tables as columns of NumPy arrays, under keys that are digests."""

import hashlib
import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from simstudy.store.sums import Partial

Columns = dict[str, np.ndarray]
Range = tuple[int, int]  # of replicates or rows, without its end

ROLES = ("estimate", "estimand", "se", "df", "lower", "upper", "p_value")
AS_TEXT = " (text)"  # ends the name of a column's text, where it also holds numbers


def digest(value: Any) -> str:
    """16 hex digits for a JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Output:
    """What a range of one cell's replicates leaves behind.

    `replicates` has equally long columns, sorted by "replicate". A "failure" column, needed only when
    something failed, holds the reason or None.
    """

    replicates: Columns
    constants: Mapping[str, Any] = field(default_factory=dict)  # numbers, text and 1-D arrays
    sums: Sequence[Partial] = ()
    sum_names: Sequence[str] = ()
    samples: Sequence[Mapping[str, Any]] = ()
    traceback: str | None = None  # of the first failure
    notice: str | None = None  # what the user should be told of their code
    booleans: Collection[str] = ()  # the columns that were given as true or false
    checksum: float | None = None  # of replicate 0's data, if that is among these
    processor: str | None = None  # a digest of what decides its round-off
    timeout: float | None = None  # the limit that it ran into
    writes: Collection[Any] = ()  # the changes that the code made outside itself

    @property
    def successes(self) -> int:
        failures = self.replicates.get("failure")
        return len(self.replicates["replicate"]) if failures is None else failures.tolist().count(None)


def concatenate(pieces: Sequence[tuple[int, Columns]]) -> Columns:
    """Tables end to end, each given with its length. What one lacks is NaN, or None in a column of text.

    Where a column is numbers in one table and text in another, the text gets a column of its own.
    """
    if len(pieces) == 1:
        return pieces[0][1]
    kinds = dict.fromkeys((name, values.dtype == object) for _, columns in pieces for name, values in columns.items())
    if mixed := {name for name, is_text in kinds if is_text and (name, False) in kinds}:
        return concatenate([(length, _text_apart(columns, mixed)) for length, columns in pieces])
    joined = {}
    for name, is_text in kinds:
        blank = None if is_text else np.nan
        parts = [columns[name] if name in columns else np.full(length, blank) for length, columns in pieces]
        joined[name] = np.concatenate(parts)
    return joined


def _text_apart(columns: Columns, names: set[str]) -> Columns:
    return {name + AS_TEXT * (name in names and each.dtype == object): each for name, each in columns.items()}


def of_one_kind(columns: Columns) -> Columns:
    """One method's rows, with each column as the kind that it mostly is. A row with the other kind has failed."""
    for apart in [name for name in columns if name.endswith(AS_TEXT)]:
        name, texts = apart.removesuffix(AS_TEXT), columns[apart]
        numbers = columns.get(name, np.full(len(texts), np.nan))
        is_text, is_number = np.not_equal(texts, None), ~np.isnan(numbers)  # type: ignore[call-overload]
        if is_number.any() and (name in ROLES or is_number.sum() >= is_text.sum()):
            kept, odd, reason = numbers, is_text, f"`{name}` is text, where other replicates give a number"
        else:
            kept, odd, reason = texts, is_number, f"`{name}` is a number, where other replicates give text"
        columns = {name if key == apart else key: each for key, each in columns.items()} | {name: kept}
        columns = fail(columns, np.where(odd, reason, None) if odd.any() else None)  # type: ignore[call-overload]
    return columns


def fail(columns: Columns, reasons: np.ndarray | None) -> Columns:
    """The table with these further failures. A row that has failed already keeps its reason."""
    if reasons is None:
        return columns
    earlier = columns.get("failure")
    return columns | {"failure": reasons if earlier is None else np.where(earlier.astype(bool), earlier, reasons)}


def in_order(columns: Columns) -> Columns:
    """The rows by replicate, and within one as they were."""
    if not (np.diff(columns["replicate"]) < 0).any():
        return columns
    order = np.argsort(columns["replicate"], kind="stable")
    return {name: values[order] for name, values in columns.items()}
