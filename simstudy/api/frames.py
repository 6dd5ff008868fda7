"""Choosing cells, and turning their columns into DataFrames."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from simstudy.analysis.catalogue import Entry
from simstudy.analysis.cells import CellData
from simstudy.engine.rows import CHECKSUM
from simstudy.errors import InputError
from simstudy.expressions import evaluate, parse
from simstudy.report.source import Where
from simstudy.store.columns import Columns, concatenate, in_order


def select(entries: Sequence[Entry], where: Where) -> list[Entry]:
    """In a condition, a setting that a cell lacks is NaN."""
    if where is None:
        return list(entries)
    if isinstance(where, pd.DataFrame):
        return _matching(entries, where)
    blank = dict.fromkeys((name for entry in entries for name in entry.settings), np.nan)
    condition = parse(where, known={*blank, *entries[0].labels})

    def holds(entry: Entry) -> bool:
        values = {name: value for name, value in {**entry.settings, **entry.labels}.items() if value is not None}
        return bool(evaluate(condition, blank | dict.fromkeys(entry.labels, np.nan) | values) == 1)

    chosen = [entry for entry in entries if holds(entry)]
    if not chosen:
        raise InputError(f"No cell has `{where}`.")
    return chosen


def _matching(entries: Sequence[Entry], rows: pd.DataFrame) -> list[Entry]:
    """The entries that agree with one of the rows in every factor that the rows have."""
    names = [name for name in entries[0].labels if name in rows]
    wanted = {tuple(None if pd.isna(each) else each for each in row) for row in rows[names].to_numpy(object)}
    chosen = [entry for entry in entries if tuple(map(entry.labels.get, names)) in wanted]
    if not chosen:
        raise InputError("No cell matches the table given as `where`; pass rows of this study's `summary()`.")
    return chosen


def early(columns: Columns, first: int | None) -> Columns:
    """The rows of the `first` replicates, or all of them, with each replicate's methods together."""
    if not columns:
        return columns
    columns = in_order({name: values for name, values in columns.items() if name != CHECKSUM})
    if first is None:
        return columns
    kept = columns["replicate"] < first
    return {name: values[kept] for name, values in columns.items()}


def stacked(pieces: Iterable[tuple[CellData, Columns]]) -> pd.DataFrame:
    """Each cell's columns, with its labels repeated down them."""
    labels, tables = [], []
    for cell, columns in pieces:
        if columns:
            labels.append(cell.entry.labels)
            tables.append((len(next(iter(columns.values()))), columns))
    if not tables:
        return pd.DataFrame()
    owners = np.repeat(np.arange(len(tables)), [length for length, _ in tables])
    repeated = pd.DataFrame(labels).take(owners).reset_index(drop=True)
    return pd.concat([repeated, pd.DataFrame(concatenate(tables))], axis=1)
