"""The measures of a regression study's parameters, which are those of a user's study."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from simstudy.analysis.catalogue import Entry
from simstudy.analysis.cells import CellData, read_cells
from simstudy.analysis.estimates import UNDEFINED, Estimate
from simstudy.analysis.measures import NAMES, Options
from simstudy.analysis.naming import COUNTS, Naming
from simstudy.analysis.outcomes import Outcomes, method_rows, sort_outcomes
from simstudy.analysis.pointwise import HEAVY_TAILS
from simstudy.analysis.regression import is_deterministic
from simstudy.analysis.summariser import Summariser, SummaryRow
from simstudy.errors import InputError
from simstudy.store.columns import Columns
from simstudy.store.reading import Store

_STORED = ("estimate", "se", "lower", "upper")
_ROUND_OFF = 1e-8  # relative to a true value
_SQUARES = ("empse", "mse", "modelse", "relerror", "se2mean")  # their MCSE needs a fourth moment
_OF_CHANCE = ("coverage", "becover", "power", "relerror")  # only round-off would decide them if nothing is random


@dataclass(frozen=True)
class ParameterSummariser(Summariser):
    """Its entries are those of `by_target`, and each has one row."""

    def __post_init__(self) -> None:
        if not self.entries:
            raise InputError(
                "No parameters were recorded; run a regression study with `parameters=True` or `derive`, "
                "and a model that has parameters."
            )
        if "level" in self.options:
            raise InputError("A regression study's intervals are made as it runs, so give `level` to the study.")
        if "reference" in self.options:
            raise InputError("A regression study's methods are cells; compare them by a claim with ratio(e, method).")
        self._naming.check_own(self.own_measures or (), ["true_value"])

    @cached_property
    def _naming(self) -> Naming:
        return Naming(self.entries[0].labels, (*_STORED, "estimand"))

    @cached_property
    def columns(self) -> Sequence[str]:
        return [self._naming.ours.get(name, name) for name in (*COUNTS, "true_value", *NAMES) if name != "relprec"]

    @cached_property
    def cells(self) -> list[CellData]:
        targets = dict.fromkeys(entry.labels["target"] for entry in self.entries)
        stored = [f"{role}[{target}]" for target in targets for role in _STORED]
        return read_cells(_recording(self.store), self.entries, [*stored, "quantile", "ise", "failure", "warning"])

    def rows_of(self, cell: CellData, paired: bool = False) -> list[SummaryRow]:
        constants, target = cell.constants, cell.entry.labels["target"]
        true_value = float(constants.true_values[json.loads(constants.targets).index(target)])
        ids, events = cell.ids(), cell.stored(["failure", "warning"])
        failed, warned = (pd.notna(events.get(name, np.full(len(ids), None))) for name in ("failure", "warning"))
        numbers = _numbers(cell, target) | {"estimand": np.broadcast_to(true_value, len(ids))}
        if is_exact := is_deterministic(cell):
            scale = abs(true_value) or np.nanmax(np.abs(constants.true_values))
            numbers = _without_round_off(numbers, _ROUND_OFF * scale)
        failed |= ~np.isfinite(numbers["estimate"])
        options = Options(level=float(constants.level), **self.options)
        groups = sort_outcomes(Outcomes({}, numbers, ids, failed, warned), options, paired)
        [row] = method_rows(groups, [], [], self._naming, self.own_measures)

        measures = dict(row.measures)
        if is_exact:
            measures = {name: partial(_exact, measure) for name, measure in measures.items()}
            measures |= dict.fromkeys(_OF_CHANCE, lambda: UNDEFINED)
        elif constants.heavy_tails:
            measures |= {name: partial(_without_mcse, measures[name]) for name in _SQUARES if name in measures}
        shown = tuple(dict.fromkeys([*self.columns, *map(str, self.own_measures or ())]))
        measures = dict.fromkeys(set(shown) - {"true_value", *row.exact}, lambda: UNDEFINED) | measures
        exact = {**row.exact, "true_value": true_value}
        return [replace(row, labels=cell.entry.labels, exact=exact, measures=measures, columns=shown)]


def by_target(entries: Sequence[Entry], targets: Mapping[str, Sequence[str]]) -> list[Entry]:
    """An entry for each of a cell's `targets`, which are given by its keys."""
    return [
        replace(entry, labels=entry.labels | {"target": target})
        for entry in entries
        for target in dict.fromkeys(name for key in entry.keys for name in targets.get(key, ()))
    ]


def recorded_targets(store: Store, entries: Sequence[Entry]) -> dict[str, list[str]]:
    """By key."""
    tables = store.read("cells", [key for entry in entries for key in entry.keys], ["targets"])
    stated = {key: next(filter(pd.notna, table.get("targets", ())), "[]") for key, table in tables.items()}
    return {key: json.loads(text) for key, text in stated.items()}


def _recording(store: Store) -> Store:
    """Without the replicates from a version of simstudy that recorded no parameters, which are not failures."""
    kept = {
        key: [each for each in stretches if "width" in each.column_names] for key, stretches in store.stretches.items()
    }
    return replace(store, stretches=kept)


@np.errstate(invalid="ignore", over="ignore")
def _numbers(cell: CellData, target: str) -> Columns:
    """A target's columns (R,) by role. Its limits are estimate ± quantile·se unless they are stored."""
    stored = cell.stored([*(f"{role}[{target}]" for role in _STORED), "quantile"])
    missing = np.broadcast_to(math.nan, cell.count)
    numbers = {role: stored.get(f"{role}[{target}]", missing) for role in _STORED}
    if "quantile" in stored:
        half_width, is_given = stored["quantile"] * numbers["se"], ~np.isnan(numbers["lower"])
        for role, sign in (("lower", -1), ("upper", 1)):
            numbers[role] = np.where(is_given, numbers[role], numbers["estimate"] + sign * half_width)
    return numbers


def _without_round_off(numbers: Columns, tolerance: float) -> Columns:
    ideal = dict.fromkeys(numbers, numbers["estimand"]) | {"se": np.zeros(1)}
    return {role: np.where(abs(each - ideal[role]) <= tolerance, ideal[role], each) for role, each in numbers.items()}


def _exact(measure: Callable[[], Estimate]) -> Estimate:
    return Estimate(measure().value)


def _without_mcse(measure: Callable[[], Estimate]) -> Estimate:
    return Estimate(measure().value, loose=math.nan, caveat=HEAVY_TAILS)
