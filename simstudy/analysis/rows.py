"""A row of a summary, whose measures are worked out when asked for."""

from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from simstudy.analysis.estimates import UNDEFINED, Estimate, combine, with_failures


@dataclass(frozen=True)
class SummaryRow:
    """`exact` holds the columns that are shown without an MCSE; `columns` orders them all.

    counts: the Monte Carlo error of the columns that count replicates, for claims.
    lacking: for the mean of each extra number, how many usable replicates are without it.
    echoes: columns that are shown only if they differ somewhere from the column named here.
    """

    labels: Mapping[str, Any]
    exact: Mapping[str, Any]
    measures: Mapping[str, Callable[[], Estimate]]
    columns: tuple[str, ...]
    counts: Mapping[str, Callable[[], Estimate]] = field(default_factory=dict)
    lacking: Mapping[str, int] = field(default_factory=dict)
    echoes: Mapping[str, str] = field(default_factory=dict)

    def estimate(self, name: str) -> Estimate | None:
        """None for what is no Monte Carlo figure of this row."""
        if name in self.counts:
            return self.counts[name]()
        if name in self.measures:
            return with_failures(self.measures[name](), self.exact["n_failed"] + self.lacking.get(name, 0))
        return None

    def record(self, wanted: Container[str] | None = None) -> dict[str, Any]:
        """The labels and columns. A measure that is not `wanted` is left as None, and costs nothing."""
        record = dict(self.labels)
        for name in self.columns:
            if name not in self.measures:
                record[name] = self.exact[name]
            elif wanted is None or name in wanted or f"{name}_mcse" in wanted:
                record[name], record[f"{name}_mcse"] = _figures(self.measures[name]())
            else:
                record[name] = record[f"{name}_mcse"] = None
        return record


def failure_rate(n_failed: Callable[[], Estimate], reps: int) -> Estimate:
    if not reps:
        return UNDEFINED
    count = n_failed()
    return combine(count.value / reps, [(1 / reps, count)])


def summary_table(rows: Iterable[SummaryRow]) -> pd.DataFrame:
    """Every label is ahead of the counts, even if the first row lacks some."""
    records, echoes, telling = [], set[str](), set[str]()
    labels: dict[str, Any] = {}
    for row in rows:
        record = row.record()
        records.append(record)
        labels.update(row.labels)
        echoes.update(row.echoes)
        telling.update(name for name, other in row.echoes.items() if record[name] != record.get(other))
        del row  # its replicates go before the next cell is read
    silent = {column for name in echoes - telling for column in (name, f"{name}_mcse")}
    columns = labels | dict.fromkeys(name for names in dict.fromkeys(map(tuple, records)) for name in names)
    return pd.DataFrame(records, columns=[name for name in columns if name not in silent])


def _figures(estimate: Estimate) -> tuple[float, float]:
    """Just the two numbers, so that one measure's influence values are freed before the next has any."""
    return estimate.value, estimate.mcse
