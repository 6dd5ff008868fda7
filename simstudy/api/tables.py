"""Choosing cells and their summariser, and turning what they hold into DataFrames."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from simstudy.analysis.catalogue import Entry
from simstudy.analysis.cells import CellData, read_cells
from simstudy.analysis.regression import CurveSummariser
from simstudy.analysis.study import StudySummariser
from simstudy.analysis.summariser import Summariser
from simstudy.engine.rows import CHECKSUM
from simstudy.errors import InputError
from simstudy.expressions import evaluate, parse
from simstudy.report.source import Where
from simstudy.store.columns import Columns, concatenate, in_order
from simstudy.store.reading import Store


def summariser_of(kind: str) -> type[Summariser]:
    """What makes the `summary()` of this kind of study."""
    return CurveSummariser if kind == "regression" else StudySummariser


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


def list_events(store: Store, entries: Sequence[Entry], kind: str, columns: Sequence[str] | None) -> pd.DataFrame:
    """One row per event, of the `kind` "failure" or "warning", with its labels and any text among the `columns`."""
    table = stacked((cell, _events(cell, kind)) for cell in read_cells(store, entries, columns))
    return pd.DataFrame(columns=[*entries[0].labels, "replicate", "reason"]) if table.empty else table


def tally_events(store: Store, entries: Sequence[Entry], kind: str) -> pd.DataFrame:
    """One row per method and reason, the commonest first. A replicate counts once, however many rows it has."""
    counts: Counter[tuple[object, str]] = Counter()
    has_methods = "method" in entries[0].labels
    for cell in read_cells(store, entries, [kind, "method"]):
        if events := _events(cell, kind):
            has_methods |= "method" in events
            methods = events.get("method", [cell.entry.labels.get("method")] * len(events["reason"]))
            found = dict.fromkeys(zip(events["replicate"].tolist(), methods, events["reason"], strict=True))
            counts.update((method, reason) for _, method, reason in found)
    rows = [(method, reason, count) for (method, reason), count in counts.most_common()]
    table = pd.DataFrame(rows, columns=["method", "reason", "count"]).astype({"count": np.int64})
    return table if has_methods else table.drop(columns="method")


def _events(cell: CellData, kind: str) -> Columns:
    reasons = cell.columns([kind]).get(kind, np.empty(0))
    rows = np.flatnonzero(pd.notna(reasons))
    if not len(rows):
        return {}
    reasons = reasons[rows]
    if kind == "warning":  # a line each
        lines = [each.split("\n") for each in reasons]
        rows = np.repeat(rows, [len(each) for each in lines])
        reasons = np.array([line for each in lines for line in each], object)
    events = {"replicate": cell.columns(["replicate"])["replicate"][rows]}
    for name, values in cell.each_column():
        if values.dtype == object and name not in ("failure", "warning"):
            events["reason_returned" if name == "reason" else name] = values[rows]
    return in_order(events | {"reason": reasons})
