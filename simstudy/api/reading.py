"""A store seen as summary rows, and as evidence for claims."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from simstudy.analysis import pointwise, regression
from simstudy.analysis.cells import CellData, Entry, read_cells
from simstudy.analysis.claims import Claim
from simstudy.analysis.measures import Options
from simstudy.analysis.performance import STUDY_COLUMNS, OwnMeasures, study_rows
from simstudy.analysis.rows import Row
from simstudy.analysis.verdicts import Evidence, judge
from simstudy.engine.schedule import gaps
from simstudy.engine.store import Store
from simstudy.errors import InputError


@dataclass(frozen=True)
class Reading:
    """Some of a store's entries, and how to summarise them."""

    store: Store
    kind: str
    entries: Sequence[Entry]
    options: Options
    own_measures: OwnMeasures | None = None

    @cached_property
    def cells(self) -> list[CellData]:
        return read_cells(self.store, self.entries)

    def rows_of(self, cell: CellData, paired: bool = False) -> list[Row]:
        if self.kind == "regression":
            return [regression.regression_row(cell, paired)]
        return study_rows(cell, self.options, self.own_measures)

    def records(self) -> Iterator[dict[str, Any]]:
        return (row.record() for cell in self.cells for row in self.rows_of(cell))

    def verdict(self, claim: Claim) -> dict[str, Any]:
        return judge(claim, *(self._pointwise if claim.pointwise else self._integrated))

    @cached_property
    def _integrated(self) -> tuple[Evidence, list[str]]:
        found = [
            ((index, position), row.labels, {**row.settings, **row.record()})
            for index, cell in enumerate(self.cells)
            for position, row in enumerate(self.rows_of(cell))
        ]
        places, labels, values = map(list, zip(*self._with_lost_rows(found), strict=True))
        known = list(
            dict.fromkeys([*column_names(self.kind, self.entries, False), *(name for row in values for name in row)])
        )
        values = [dict.fromkeys(known) | row for row in values]
        paired = lru_cache(maxsize=2 if any(cell.is_large for cell in self.cells) else 256)(
            lambda index: self.rows_of(self.cells[index], paired=True)
        )

        def estimate(row: int, name: str) -> Any:
            index, position = places[row]
            return paired(index)[position].estimate(name)

        return Evidence(labels, values.__getitem__, estimate), known

    def _with_lost_rows(self, found: list[Any]) -> Iterator[Any]:
        """Where everything failed, a row lacks its method or target. It stands for each that it might have had,
        so that no `where` passes over it."""
        factors = self.entries[0].labels
        returned = [{name: value for name, value in labels.items() if name not in factors} for _, labels, _ in found]
        kinds = {tuple(own.items()) for own, (_, _, values) in zip(returned, found, strict=True) if values.get("nsim")}
        for own, (place, labels, values) in zip(returned, found, strict=True):
            known = {pair for pair in own.items() if pair[1] is not None}
            options = [
                dict(kind) for kind in sorted(kinds, key=str) if not values.get("nsim", 1) and known <= set(kind)
            ]
            yield from ((place, labels | option, values | option) for option in options or [{}])

    @cached_property
    def _pointwise(self) -> tuple[Evidence, list[str]]:
        known = column_names(self.kind, self.entries, True)

        @lru_cache(maxsize=256)
        def values(row: int) -> dict[str, Any]:
            entry = self.entries[row]
            return dict.fromkeys(known) | {
                **entry.settings,
                **entry.labels,
                **pointwise.pointwise_columns(self.cells[row]),
            }

        return Evidence([entry.labels for entry in self.entries], values), known


def column_names(kind: str, entries: Sequence[Entry], at_points: bool) -> list[str]:
    """What a claim may name, as far as is known before a run."""
    if at_points and kind != "regression":
        raise InputError("Only a regression study has points; drop `pointwise`.")
    factors = dict.fromkeys(name for entry in entries for name in (*entry.labels, *entry.settings))
    if at_points:
        inputs = max(str(entry.settings["domain"]).count(",") + 1 for entry in entries) // 2
        axes = ["x"] if inputs == 1 else ["x", *(f"x{j + 1}" for j in range(inputs))]
        return [*pointwise.MEASURES, *axes, "true_value", "weight", "reps", "n_failed", *factors]
    if kind != "regression":
        return [*STUDY_COLUMNS, *factors]
    return [*regression.columns(*(entry.settings for entry in entries)), *factors]


def shard_range(reps: int, shard: Sequence[int] | None) -> tuple[int, int]:
    """The replicates of shard i of N. Shard 0 is shard N, so arrays may count from either 0 or 1."""
    if shard is None:
        return 0, reps
    position, count = (shard[0] - 1) % shard[1], shard[1]
    return reps * position // count, reps * (position + 1) // count


def shortfall(store: Store) -> str | None:
    """What was asked for but is not in the store, in a sentence."""
    wanted: dict[str, Mapping[str, Any]] = {}
    for manifest in store.manifests:
        wanted |= {cell["key"]: manifest for cell in manifest["cells"]}
    lacking = {key: gaps((0, each["reps"]), store.ranges(key)) for key, each in wanted.items() if not each["until"]}
    missing = sum(stop - start for ranges in lacking.values() for start, stop in ranges)
    if not missing:
        return None
    first = 0 if any(each["shard"] and each["shard"][0] == 0 for each in store.manifests) else 1
    shards = {
        (index, shard[1])
        for key, ranges in lacking.items()
        if (shard := wanted[key]["shard"])
        for index in range(first, first + shard[1])
        for low, high in [shard_range(wanted[key]["reps"], (index, shard[1]))]
        if any(max(start, low) < min(stop, high) for start, stop in ranges)
    }
    named = ", ".join(f"{index}/{count}" for index, count in sorted(shards))
    which = f" (missing or unfinished shards: {named})" if shards else ""
    return f"{missing:,} of the replicates asked for are not there{which}; `reps` gives the true counts."
