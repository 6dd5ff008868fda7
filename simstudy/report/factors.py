"""Sorting, splitting, labelling and thinning the rows of a summary by their factors."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from simstudy.analysis.groups import group_codes
from simstudy.errors import InputError, unknown
from simstudy.numerics.arrays import evenly_spaced
from simstudy.report.tables import plain

MOST_PANELS = 12
MOST_COLUMNS = 4
_SELF_EXPLAINING = ("case", "method", "model", "target")  # their levels need no name in front

Factors = str | Sequence[str] | None


def names_in(summary: pd.DataFrame) -> list[str]:
    """The columns that label a summary's rows, which are those ahead of `reps`."""
    if "reps" not in summary:
        raise InputError("That table has no `reps` column; pass one from `summary()` or `ss.performance`.")
    return list(summary.columns[: list(summary.columns).index("reps")])


def known(given: Factors, valid: Collection[str], what: str = "factor") -> list[str]:
    """One name or several as a list, all of them known."""
    names = [given] if isinstance(given, str) else list(given or ())
    for name in names:
        if name not in valid:
            raise unknown(what, name, valid)
    return names


def codes(table: pd.DataFrame, names: Sequence[str]) -> np.ndarray:
    """A number for each row, counting the distinct combinations of `names` as they first appear."""
    return group_codes([table[name] for name in names], len(table))


def level_count(table: pd.DataFrame, *names: str) -> int:
    """How many distinct combinations of `names` there are."""
    return int(codes(table, names).max(initial=-1)) + 1


def split(table: pd.DataFrame, names: Sequence[str]) -> list[pd.DataFrame]:
    """The rows of each combination of `names`, as they first appear."""
    return [rows for _, rows in table.groupby(codes(table, names))]


def ordered(table: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """Numbers by size, and text as it first appears."""
    keys = [table[name].to_numpy(float) if is_number(table, name) else codes(table, [name]) for name in names]
    return table.iloc[np.lexsort(keys[::-1])] if keys else table


def is_number(table: pd.DataFrame, name: str | None) -> bool:
    return name is not None and table[name].dtype.kind in "iuf" and bool(np.isfinite(table[name]).all())


def distinguishing(table: pd.DataFrame, names: Iterable[str], given: Sequence[str] = ()) -> list[str]:
    """Those of `names` that tell apart rows which `given` and the earlier names do not."""
    kept, groups = list(given), level_count(table, *given)
    for name in names:
        if groups == len(table):
            break
        finer = level_count(table, *kept, name)
        if finer > groups:
            kept.append(name)
            groups = finer
    return kept[len(given) :]


def label(row: Mapping[str, Any] | pd.Series, names: Iterable[str]) -> str:
    """A factor that the row lacks is mentioned only if there is nothing else to say."""
    texts = {name: plain(row[name], 6) for name in names}
    words = [text if name in _SELF_EXPLAINING else f"{name}={text}" for name, text in texts.items() if text]
    return ", ".join(words or (f"{name}=none" for name in texts))


def label_within_case(cell: pd.DataFrame, table: pd.DataFrame, names: Sequence[str]) -> str:
    """The label of a table's row, without the factors that its case holds constant."""
    row = cell.iloc[0]
    if "case" in names:
        table = table[table["case"] == row["case"]]
    return label(row, [name for name in names if name == "case" or level_count(table, name) > 1])


def spread(total: int, wanted: int) -> np.ndarray:
    """Up to `wanted` evenly spaced positions, with both ends; a single one is the middle."""
    if wanted <= 1:
        return np.array([total // 2])
    return evenly_spaced(total, wanted)


def thin(table: pd.DataFrame, names: Sequence[str], most: int) -> pd.DataFrame:
    """The rows of at most `most` combinations of `names`: some of every case, and a full crossing if there was one."""
    total = level_count(table, *names)
    if total <= most:
        return table
    levels = {name: level_count(table, name) for name in names}
    if total == math.prod(levels.values()):
        return _thin_crossing(table, levels, most)
    if 1 < levels.get("case", 0) <= most:
        return _thin_cases(table, [name for name in names if name != "case"], most)
    return table[np.isin(codes(table, names), spread(total, most))]


def _thin_cases(table: pd.DataFrame, names: Sequence[str], most: int) -> pd.DataFrame:
    """The cases share the room equally, and the smaller ones pass on what they do not need."""
    cases = sorted(split(table, ["case"]), key=lambda rows: level_count(rows, *names))
    kept, room = [], most
    for position, rows in enumerate(cases):
        kept.append(thin(rows, names, room // (len(cases) - position)))
        room -= level_count(kept[-1], *names)
    return table[table.index.isin(pd.concat(kept).index)]


def _thin_crossing(table: pd.DataFrame, levels: Mapping[str, int], most: int) -> pd.DataFrame:
    """Take a level from the factor that has most, until the crossing fits."""
    wanted = {name: min(number, most) for name, number in levels.items() if number > 1}
    down_and_across = list(wanted)[-2:]  # these shape the page, so they give way last
    while math.prod(wanted.values()) > most:
        spare = [name for name in wanted if wanted[name] > 1 and name != "case"]
        spare = [name for name in spare if name not in down_and_across] or spare
        wanted[max(spare, key=lambda name: wanted[name])] -= 1
    chosen = [np.isin(codes(table, [name]), spread(levels[name], wanted[name])) for name in wanted]
    return table[np.all(chosen, axis=0)]


def column_count(panels: Sequence[pd.DataFrame], names: Sequence[str]) -> int:
    """One column per level of the last factor if the panels form such a grid, else a compact shape."""
    firsts = pd.concat([rows.head(1) for rows in panels])
    varying = [name for name in names if level_count(firsts, name) > 1]
    down, across = level_count(firsts, *varying[:-1]), level_count(firsts, *varying[-1:])
    if down > 1 and down * across == len(panels) and max(down, across) <= MOST_COLUMNS:
        return across
    if len(panels) == 4:
        return 2
    return min(len(panels), 3 if len(panels) <= 9 else MOST_COLUMNS)


def shown_note(drawn: int, total: int, what: str = "cells") -> str:
    return f"Only {drawn:,} of {total:,} {what} are drawn." if drawn < total else ""
