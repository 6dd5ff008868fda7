"""Which factor goes along the axis, which gets colours and which gets panels, and what is left out for room."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from simstudy.errors import InputError, unknown
from simstudy.report.style import PALETTE
from simstudy.report.tables import plain

MOST_PANELS = 12
MOST_COLUMNS = 4
_MOST_CATEGORIES = 24
_SELF_EXPLAINING = ("case", "method", "model", "target")  # their levels need no name in front

Factors = str | Sequence[str] | None


@dataclass(frozen=True)
class Panel:
    title: str
    x: str | None  # None if nothing varies
    series: Mapping[str, pd.DataFrame]  # each colour's rows, by its label

    @property
    def rows(self) -> pd.DataFrame:
        return pd.concat(self.series.values())


def factors(summary: pd.DataFrame) -> list[str]:
    """The columns that label a summary's rows, which are those ahead of `reps`."""
    if "reps" not in summary:
        raise InputError("That table has no `reps` column; pass one from `summary()` or `ss.performance`.")
    return list(summary.columns[: list(summary.columns).index("reps")])


def named(given: Factors, known: Iterable[str], what: str = "factor") -> list[str]:
    """One name or several as a list, all of them known."""
    names, known = [given] if isinstance(given, str) else list(given or ()), list(known)
    for name in names:
        if name not in known:
            raise unknown(what, name, known)
    return names


def codes(table: pd.DataFrame, names: Sequence[str]) -> np.ndarray:
    """A number for each row, counting the distinct combinations of `names` as they first appear."""
    combined = np.zeros(len(table), np.int64)
    for name in names:
        own, levels = pd.factorize(table[name], use_na_sentinel=False)
        combined = pd.factorize(combined * len(levels) + own)[0]
    return combined


def count(table: pd.DataFrame, *names: str) -> int:
    return int(codes(table, names).max(initial=-1)) + 1


def split(table: pd.DataFrame, names: Sequence[str]) -> list[pd.DataFrame]:
    return [rows for _, rows in table.groupby(codes(table, names))]


def ordered(table: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """Numbers by size, and text as it first appears."""
    keys = [table[name].to_numpy(float) if is_number(table, name) else codes(table, [name]) for name in names]
    return table.iloc[np.lexsort(keys[::-1])] if keys else table


def is_number(table: pd.DataFrame, name: str | None) -> bool:
    return name is not None and table[name].dtype.kind in "iuf" and bool(np.isfinite(table[name]).all())


def telling(table: pd.DataFrame, names: Iterable[str], given: Sequence[str] = ()) -> list[str]:
    """Those of `names` that tell apart rows which `given` and the earlier names do not."""
    kept, groups = list(given), count(table, *given)
    for name in names:
        if groups < len(table) and (finer := count(table, *kept, name)) > groups:
            kept, groups = [*kept, name], finer
    return kept[len(given) :]


def label(row: Mapping[str, Any] | pd.Series, names: Iterable[str]) -> str:
    """A factor that the row lacks is mentioned only if there is nothing else to say."""
    texts = {name: plain(row[name], 6) for name in names}
    words = [text if name in _SELF_EXPLAINING else f"{name}={text}" for name, text in texts.items() if text]
    return ", ".join(words or (f"{name}=none" for name in texts))


def spread(total: int, wanted: int) -> np.ndarray:
    """Up to `wanted` evenly spaced positions, with both ends; a single one is the middle."""
    return np.linspace(0, total - 1, min(total, wanted)).round().astype(int) if wanted > 1 else np.array([total // 2])


def thin(table: pd.DataFrame, names: Sequence[str], most: int) -> pd.DataFrame:
    """The rows of at most `most` combinations of `names`: some of every case, and a full crossing if there was one."""
    total, levels = count(table, *names), {name: count(table, name) for name in names}
    if total <= most:
        return table
    if 1 < levels.get("case", 0) <= most and total < math.prod(levels.values()):
        cases, rest, room = split(table, ["case"]), [name for name in names if name != "case"], most
        kept = []
        for position, rows in enumerate(sorted(cases, key=lambda rows: count(rows, *rest))):
            kept.append(thin(rows, rest, room // (len(cases) - position)))
            room -= count(kept[-1], *rest)
        return table[table.index.isin(pd.concat(kept).index)]
    if total < math.prod(levels.values()):
        return table[np.isin(codes(table, names), spread(total, most))]
    wanted = {name: min(number, most) for name, number in levels.items() if number > 1}
    while math.prod(wanted.values()) > most:  # the last two run down and across the page, so they give way last
        spare = [name for name in wanted if wanted[name] > 1 and name != "case"]
        spare = [name for name in spare if name not in list(wanted)[-2:]] or spare
        wanted[max(spare, key=wanted.__getitem__)] -= 1
    chosen = [np.isin(codes(table, [name]), spread(levels[name], wanted[name])) for name in wanted]
    return table[np.all(chosen, axis=0)]


def column_count(panels: Sequence[pd.DataFrame], names: Sequence[str]) -> int:
    """One column per level of the last factor if the panels form such a grid, else a compact shape."""
    firsts = pd.concat([rows.head(1) for rows in panels])
    varying = [name for name in names if count(firsts, name) > 1]
    down, across = count(firsts, *varying[:-1]), count(firsts, *varying[-1:])
    if down > 1 and down * across == len(panels) and max(down, across) <= MOST_COLUMNS:
        return across
    return 2 if len(panels) == 4 else min(len(panels), 3 if len(panels) <= 9 else MOST_COLUMNS)


def shown_note(drawn: int, total: int, what: str = "cells") -> str:
    return f"Only {drawn:,} of {total:,} {what} are drawn." if drawn < total else ""


def arrange(
    summary: pd.DataFrame, x: str | None = None, colour: Factors = None, panels: Factors = None
) -> tuple[list[Panel], int]:
    """A summary's panels and their number of columns. Every factor that varies gets a role, so nothing is averaged."""
    names = factors(summary)
    named(x, summary.columns, "column")
    split_by = named(panels, names)
    families = _families(summary, names)
    if x is not None:
        families = [rows for rows in families if count(rows, x) > 1] or families
    families = [families[index] for index in spread(len(families), MOST_PANELS)]
    found: list[Panel] = []
    for position, rows in enumerate(families):
        room = (MOST_PANELS - len(found)) // (len(families) - position)
        along = x or _along(rows, [name for name in names if name not in (*named(colour, names), *split_by)])
        given = [*split_by, *([along] if along in names else [])]
        rest = telling(rows, names, given) if along in names else _beside(rows, names, along, given)
        coloured = _coloured(rows, rest) if colour is None else named(colour, names)
        by = [*(name for name in rest if name not in coloured), *split_by]
        rows = thin(thin(ordered(rows, by), by, room), coloured, len(PALETTE))
        if along and not is_number(rows, along):
            rows = thin(rows, [along], _MOST_CATEGORIES)
        heading = ["case"] * (len(families) > 1 and "case" not in (*by, *coloured) and count(rows, "case") == 1) + by
        for each in split(rows, by):
            series = {label(part.iloc[0], coloured): part for part in split(ordered(each, coloured), coloured)}
            found.append(Panel(label(each.iloc[0], heading), along, series))
    return found, column_count([panel.rows for panel in found], by if len(families) == 1 else [])


def _families(summary: pd.DataFrame, names: Sequence[str]) -> list[pd.DataFrame]:
    """Cases that sweep the same factors over the same range can share axes; the others cannot."""
    if "case" not in names:
        return [summary]
    sweeps: dict[Any, list[pd.DataFrame]] = {}
    for rows in split(summary, ["case"]):
        swept = telling(rows, names)
        along = _along(rows, swept)
        reach = rows[along].max() if is_number(rows, along) else None
        sweeps.setdefault((*swept, reach), []).append(rows)
    return [pd.concat(cases) for cases in sweeps.values()]


def _along(rows: pd.DataFrame, names: Sequence[str]) -> str | None:
    """The size of the model if it has some range, else the number with most levels, else a text."""
    given = ["case"] if "case" in names else []
    varying = [name for name in names if telling(rows, [name], given)] or telling(rows, names)

    def merit(name: str) -> tuple[bool, bool, int, bool]:
        levels = count(rows, name)
        return is_number(rows, name), name == "model_size" and levels > 2, levels, name == "model_size"

    return max(varying, key=merit, default=None)


def _beside(rows: pd.DataFrame, names: Sequence[str], along: str | None, given: Sequence[str]) -> list[str]:
    """The factors left when a measure, such as `q`, is on the axis: a curve runs along the one that moves it."""
    rest = telling(rows, names, given)
    if along is None or not rest:
        return rest
    driver = min(rest, key=lambda name: rows.groupby(codes(rows, [name]))[along].std().fillna(0).mean())
    return [name for name in rest if name != driver]


def _coloured(rows: pd.DataFrame, names: Sequence[str]) -> list[str]:
    fitting = [name for name in names if count(rows, name) <= len(PALETTE) and name != "target"]
    rivals: list[str] = [name for name in ("method", "case", "model") if name in fitting]
    return rivals[:1] or sorted(fitting, key=lambda name: (name == "sigma", count(rows, name)))[-1:]
