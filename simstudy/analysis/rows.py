"""A row of a summary, whose measures are worked out when asked for."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from simstudy.analysis.estimates import Estimate, with_failures


@dataclass(frozen=True)
class Row:
    """`exact` holds the columns that have no Monte Carlo error, such as counts; `columns` orders them all."""

    labels: Mapping[str, Any]
    exact: Mapping[str, Any]
    measures: Mapping[str, Callable[[], Estimate]]
    columns: tuple[str, ...]
    settings: Mapping[str, Any] = field(default_factory=dict)

    def estimate(self, name: str) -> Estimate:
        if name in self.measures:
            return with_failures(self.measures[name](), self.exact["n_failed"])
        return Estimate(self.exact[name])

    def record(self) -> dict[str, Any]:
        record = dict(self.labels)
        for name in self.columns:
            if name in self.measures:
                estimate = self.measures[name]()
                record[name], record[f"{name}_mcse"] = estimate.value, estimate.mcse
            else:
                record[name] = self.exact[name]
        return record
