"""A store seen as evidence for claims."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from typing import Any

from simstudy.analysis.claims import Claim
from simstudy.analysis.estimates import Estimate
from simstudy.analysis.summariser import Summariser, SummaryRow
from simstudy.analysis.verdicts import Evidence, Verdict, judge, used_names
from simstudy.expressions.parser import CONSTANTS

# Influence values are kept between comparisons for this many cells, or replicates, whichever is fewer.
_CELLS_KEPT, _REPLICATES_KEPT = 256, 4_000_000


@dataclass(frozen=True)
class Judge:
    """Claims that are judged together, so that one pass finds the measures that they name, and no others."""

    summariser: Callable[[Claim], Summariser]
    claims: Sequence[Claim]
    _evidence: dict[tuple[bool, bool], Evidence] = field(default_factory=dict)  # by table

    def verdict(self, claim: Claim) -> Verdict:
        table = claim.pointwise, claim.parameters
        if table not in self._evidence:
            alike = [each for each in self.claims if (each.pointwise, each.parameters) == table]
            wanted = {name for each in alike for name in used_names(each, CONSTANTS)}
            reading = self.summariser(claim)
            self._evidence[table] = (
                _pointwise_evidence(reading) if claim.pointwise else _summary_evidence(reading, wanted)
            )
        return judge(claim, self._evidence[table])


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
    blank = dict.fromkeys(reading.names())
    # A column of the summary comes before a setting of its name, even in a row that lacks the column.
    columns = dict.fromkeys(reading.columns)
    columns |= dict.fromkeys(name for line in lines for name in line.values)
    blank |= columns
    values = [{**blank, **reading.entries[line.cell].settings, **columns, **line.values} for line in lines]

    def estimate(index: int, name: str) -> Estimate | None:
        line = lines[index]
        return rows_of(line.cell)[line.position].estimate(name)

    return Evidence(list(blank), [line.labels for line in lines], values.__getitem__, estimate, reading.has_parts)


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
    known = reading.names(at_points=True)

    @lru_cache(maxsize=_CELLS_KEPT)
    def values(index: int) -> dict[str, Any]:
        cell = reading.cells[index]
        return {**dict.fromkeys(known), **cell.entry.settings, **cell.entry.labels, **reading.at_points(cell)}

    return Evidence(known, [entry.labels for entry in reading.entries], values, has_parts=reading.has_parts)
