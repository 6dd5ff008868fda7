"""Tables of failures and warnings. `kind` is the column that holds them: "failure" or "warning"."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from simstudy.analysis.catalogue import Entry
from simstudy.analysis.cells import CellData, read_cells
from simstudy.api.frames import stacked
from simstudy.store.columns import Columns, in_order
from simstudy.store.reading import Store


def list_events(store: Store, entries: Sequence[Entry], kind: str, columns: Sequence[str] | None) -> pd.DataFrame:
    """One row per event, with its cell's labels and any text among the `columns`."""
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
