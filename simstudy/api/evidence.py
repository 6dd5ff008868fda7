"""A store seen as evidence for claims."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from typing import Any

from simstudy.analysis import pointwise, regression
from simstudy.analysis.catalogue import Entry
from simstudy.analysis.claims import Claim
from simstudy.analysis.estimates import Estimate
from simstudy.analysis.naming import Naming
from simstudy.analysis.rows import SummaryRow
from simstudy.analysis.verdicts import Evidence, judge, used_names
from simstudy.api.summariser import Summariser
from simstudy.errors import InputError
from simstudy.expressions.parser import CONSTANTS

# Influence values are kept between comparisons for this many cells, or replicates, whichever is fewer.
_CELLS_KEPT, _REPLICATES_KEPT = 256, 4_000_000


@dataclass(frozen=True)
class Judge:
    """Claims that are judged together, so that one pass finds the measures that they name, and no others."""

    reading: Summariser
    claims: Sequence[Claim]

    def verdict(self, claim: Claim) -> dict[str, Any]:
        return judge(claim, self._at_points if claim.pointwise else self._summarised)

    @cached_property
    def _summarised(self) -> Evidence:
        wanted = {name for claim in self.claims if not claim.pointwise for name in used_names(claim, CONSTANTS)}
        return _summary_evidence(self.reading, wanted)

    @cached_property
    def _at_points(self) -> Evidence:
        return _pointwise_evidence(self.reading)


@dataclass(frozen=True)
class _Line:
    """A row of the summary, and where to find it again."""

    cell: int
    position: int  # among that cell's rows
    labels: Mapping[str, Any]
    values: Mapping[str, Any]


def _summary_evidence(reading: Summariser, wanted: set[str]) -> Evidence:
    largest = max(1, *(cell.count for cell in reading.cells))

    @lru_cache(maxsize=min(_CELLS_KEPT, max(2, _REPLICATES_KEPT // largest)))
    def rows_of(cell: int) -> list[SummaryRow]:
        return reading.rows_of(reading.cells[cell], paired=True)

    found = [
        _Line(cell, position, row.labels, row.record(wanted))
        for cell in range(len(reading.cells))
        for position, row in enumerate(rows_of(cell))
    ]
    lines = list(_with_lost_rows(found, reading.entries[0].labels))
    blank = dict.fromkeys(column_names(reading.kind, reading.entries, at_points=False))
    # A column of the summary comes before a setting of its name, even in a row that lacks the column.
    columns = dict.fromkeys(summary_columns(reading.kind, reading.entries))
    columns |= dict.fromkeys(name for line in lines for name in line.values)
    blank |= columns
    values = [{**blank, **reading.entries[line.cell].settings, **columns, **line.values} for line in lines]

    def estimate(index: int, name: str) -> Estimate | None:
        line = lines[index]
        return rows_of(line.cell)[line.position].estimate(name)

    return Evidence(
        list(blank), [line.labels for line in lines], values.__getitem__, estimate, reading.kind == "regression"
    )


def _with_lost_rows(lines: Sequence[_Line], factors: Mapping[str, Any]) -> Iterator[_Line]:
    """Where everything failed, a row lacks its method or target. It stands for each that it might have had,
    so that no `where` passes over it."""

    def returned(line: _Line) -> tuple[tuple[str, Any], ...]:
        return tuple((name, value) for name, value in line.labels.items() if name not in factors)

    seen = sorted({returned(line) for line in lines if line.values.get("nsim")}, key=str)

    @cache
    def seen_by(names: tuple[str, ...]) -> dict[tuple[Any, ...], list[dict[str, Any]]]:
        found = defaultdict(list)
        for labels in map(dict, seen):
            found[tuple(map(labels.get, names))].append(labels)
        return found

    for line in lines:
        guesses = []
        if line.values.get("nsim") == 0:
            given = {name: value for name, value in returned(line) if value is not None}
            guesses = seen_by(tuple(given)).get(tuple(given.values()), [])
        for guess in guesses:
            yield replace(line, labels={**line.labels, **guess}, values={**line.values, **guess})
        if not guesses:
            yield line


def _pointwise_evidence(reading: Summariser) -> Evidence:
    known = column_names(reading.kind, reading.entries, at_points=True)

    @lru_cache(maxsize=_CELLS_KEPT)
    def values(index: int) -> dict[str, Any]:
        cell = reading.cells[index]
        return {**dict.fromkeys(known), **cell.entry.settings, **cell.entry.labels, **pointwise.pointwise_columns(cell)}

    return Evidence(known, [entry.labels for entry in reading.entries], values, is_regression=True)


def column_names(kind: str, entries: Sequence[Entry], at_points: bool) -> list[str]:
    """What a claim may name, as far as is known before a run."""
    if at_points and kind != "regression":
        raise InputError("Only a regression study has points; drop `pointwise`.")
    factors = dict.fromkeys(name for entry in entries for name in (*entry.labels, *entry.settings))
    if at_points:
        # A domain is stored as text, with two numbers for each input.
        inputs = max(str(entry.settings["domain"]).count(",") + 1 for entry in entries) // 2
        axes = ["x"] if inputs == 1 else ["x", *(f"x{j + 1}" for j in range(inputs))]
        return [*pointwise.MEASURES, *axes, "true_value", "weight", "reps", "n_failed", *factors]
    return [*summary_columns(kind, entries), *factors]


def summary_columns(kind: str, entries: Sequence[Entry]) -> Sequence[str]:
    """simstudy's own."""
    if kind == "regression":
        return regression.columns(*(entry.settings for entry in entries))
    return list(Naming(entries[0].labels, ()).ours.values())
