"""A row of a summary, whose measures are worked out when asked for."""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field
from typing import Any

from simstudy.analysis.estimates import UNDEFINED, Estimate, with_failures


@dataclass(frozen=True)
class Row:
    """`exact` holds the columns that have no Monte Carlo error, such as counts; `columns` orders them all."""

    labels: Mapping[str, Any]
    exact: Mapping[str, Any]
    measures: Mapping[str, Callable[[], Estimate]]
    columns: tuple[str, ...]
    settings: Mapping[str, Any] = field(default_factory=dict)

    def estimate(self, name: str) -> Estimate:
        """Undefined for a column that only other rows have."""
        if name in self.measures:
            return with_failures(self.measures[name](), self.exact["n_failed"])
        return Estimate(self.exact[name]) if name in self.exact else UNDEFINED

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


def _figures(estimate: Estimate) -> tuple[float, float]:
    """Just the two numbers, so that one measure's influence values are freed before the next has any."""
    return estimate.value, estimate.mcse
