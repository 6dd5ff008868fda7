"""Which factor goes along the axis, which gets colours and which gets panels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from simstudy.report import factors
from simstudy.report.factors import MOST_PANELS, Factors
from simstudy.report.style import PALETTE

_MOST_CATEGORIES = 24
_RIVALS = ("method", "case", "model")  # a reader compares these, so they are the first to get colours


@dataclass(frozen=True)
class Panel:
    title: str
    x: str | None  # None if nothing varies
    series: Mapping[str, pd.DataFrame]  # each colour's rows, by its label

    @cached_property
    def rows(self) -> pd.DataFrame:
        return pd.concat(self.series.values())

    @cached_property
    def is_flipped(self) -> bool:
        """Levels that are text run down the side, where there is room to read them."""
        return not factors.is_number(self.rows, self.x)


@dataclass(frozen=True)
class _Roles:
    along: str | None
    coloured: list[str]
    panelled: list[str]


def arrange(
    summary: pd.DataFrame, x: str | None = None, colour: Factors = None, panels: Factors = None
) -> tuple[list[Panel], int]:
    """A summary's panels and their number of columns. Every factor that varies gets a role, so nothing is averaged."""
    names = factors.names_in(summary)
    factors.known(x, summary.columns, "column")
    panelled = factors.known(panels, names)
    coloured = None if colour is None else factors.known(colour, names)
    families = _families(summary, names)
    if x is not None:
        families = [rows for rows in families if factors.level_count(rows, x) > 1] or families
    families = [families[index] for index in factors.spread(len(families), MOST_PANELS)]

    found: list[Panel] = []
    for position, rows in enumerate(families):
        roles = _roles(rows, names, x, coloured, panelled)
        room = (MOST_PANELS - len(found)) // (len(families) - position)
        found += _panels(_thinned(rows, roles, room), roles, name_the_case=len(families) > 1)
    grid = roles.panelled if len(families) == 1 else []
    return found, factors.column_count([panel.rows for panel in found], grid)


def _families(summary: pd.DataFrame, names: Sequence[str]) -> list[pd.DataFrame]:
    """Cases that sweep the same factors over the same range can share axes; the others cannot."""
    if "case" not in names:
        return [summary]
    sweeps: dict[Any, list[pd.DataFrame]] = {}
    for rows in factors.split(summary, ["case"]):
        swept = factors.distinguishing(rows, names)
        along = _along(rows, swept)
        reach = rows[along].max() if factors.is_number(rows, along) else None
        sweeps.setdefault((*swept, reach), []).append(rows)
    return [pd.concat(cases) for cases in sweeps.values()]


def _roles(
    rows: pd.DataFrame, names: Sequence[str], along: str | None, coloured: list[str] | None, panelled: list[str]
) -> _Roles:
    """The roles that the user gave, and one for every other factor that varies."""
    if along is None:
        along = _along(rows, [name for name in names if name not in (*(coloured or ()), *panelled)])
    if along is not None and along in names:
        rest = factors.distinguishing(rows, names, [*panelled, along])
    else:
        rest = _without_driver(rows, factors.distinguishing(rows, names, panelled), along)
    if coloured is None:
        coloured = _coloured(rows, rest)
    return _Roles(along, coloured, [*(name for name in rest if name not in coloured), *panelled])


def _along(rows: pd.DataFrame, names: Sequence[str]) -> str | None:
    """The size of the model if it has some range, else the number with most levels, else a text."""
    given = ["case"] if "case" in names else []
    varying = [name for name in names if factors.distinguishing(rows, [name], given)] or factors.distinguishing(
        rows, names
    )

    def merit(name: str) -> tuple[bool, bool, int, bool]:
        levels = factors.level_count(rows, name)
        return factors.is_number(rows, name), name == "model_size" and levels > 2, levels, name == "model_size"

    return max(varying, key=merit, default=None)


def _without_driver(rows: pd.DataFrame, names: list[str], measure: str | None) -> list[str]:
    """With a measure such as `q` on the axis, a curve runs along the factor that moves it, which needs no role."""
    if measure is None or not names:
        return names

    def spread_within_levels(name: str) -> float:
        return rows.groupby(factors.codes(rows, [name]))[measure].std().fillna(0).mean()

    driver = min(names, key=spread_within_levels)
    return [name for name in names if name != driver]


def _coloured(rows: pd.DataFrame, names: Sequence[str]) -> list[str]:
    """Of the factors that the palette can hold: a rival, else `sigma`, else the one with most levels."""
    fitting = [name for name in names if name != "target" and factors.level_count(rows, name) <= len(PALETTE)]
    for name in (*_RIVALS, "sigma"):
        if name in fitting:
            return [name]
    return sorted(fitting, key=lambda name: factors.level_count(rows, name))[-1:]


def _thinned(rows: pd.DataFrame, roles: _Roles, most_panels: int) -> pd.DataFrame:
    rows = factors.thin(factors.ordered(rows, roles.panelled), roles.panelled, most_panels)
    rows = factors.thin(rows, roles.coloured, len(PALETTE))
    if roles.along and not factors.is_number(rows, roles.along):
        rows = factors.thin(rows, [roles.along], _MOST_CATEGORIES)
    return rows


def _panels(rows: pd.DataFrame, roles: _Roles, name_the_case: bool) -> list[Panel]:
    heading = roles.panelled
    if name_the_case and "case" not in (*roles.panelled, *roles.coloured) and factors.level_count(rows, "case") == 1:
        heading = ["case", *heading]
    panels = []
    for own in factors.split(rows, roles.panelled):
        parts = factors.split(factors.ordered(own, roles.coloured), roles.coloured)
        series = {factors.label(part.iloc[0], roles.coloured): part for part in parts}
        panels.append(Panel(factors.label(own.iloc[0], heading), roles.along, series))
    return panels
