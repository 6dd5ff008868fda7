"""Finding the data among the rows of a file: past titles, units and comments, and short of totals and remarks."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import mode
from typing import Any

import numpy as np
import pandas as pd

from simstudy.errors import InputError
from simstudy.files.numbers import MISSING, tidy
from simstudy.files.table import loosely

HEAD = 200  # rows in which the delimiter and the header are looked for

Row = Sequence[Any]
Naming = Callable[[int], list[str]]  # the names of so many columns with no header; none if they cannot be told

_NUMBER = r"[-+\d.,eE\s]*\d"
_ONE_NUMBER = re.compile(r"[-+−]?(\d+([ '’\u00a0\u202f\u2009.,]\d{3})*([.,]\d*)?|[.,]\d+)(e[-+−]?\d+)?|[-+]?inf", re.I)
_COMMENT = ("# ", "##")
_TOTAL = re.compile(r"((grand |sub)?totals?|sum|mean|average):?", re.IGNORECASE)
_REMARK = re.compile(r"[^\W\d_]{3}|```")  # a word, or the end of a pasted block


@dataclass(frozen=True)
class Layout:
    """What the columns are called, and where the data begin."""

    header: list[str]
    titles: int  # rows above the table
    has_header: bool = True
    notes: tuple[str, ...] = ()

    @property
    def start(self) -> int:
        return self.titles + self.has_header


def xy_names(width: int) -> list[str]:
    """x and y, or x1, x2, ... and y."""
    return ["x", "y"] if width == 2 else [*(f"x{index}" for index in range(1, width)), "y"]


def is_number(cell: Any) -> bool:
    return bool(_ONE_NUMBER.fullmatch(_text(cell)))


def _text(cell: Any) -> str:
    """A workbook keeps the year 2020 as 2020.0."""
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell).strip()


def count_filled(row: Row) -> int:
    return sum(bool(str(cell).strip()) for cell in row)


def count_wanted(row: Row, wanted: set[str]) -> int:
    """How many of the `wanted` column names, written `loosely`, the row holds."""
    return len(wanted & {loosely(_text(cell)) for cell in row})


def find_layout(rows: Sequence[Row], wanted: set[str], naming: Naming, path: Path) -> Layout:
    """The header is the first full row with the most of the wanted names. A row of data is one only by such names."""
    head = [[_text(cell) for cell in row] for row in rows[:HEAD]]
    if not any(map(any, head)):
        raise InputError(f"{path} is empty; it needs a row of column names, then the data.")
    usual = mode(count_filled(row) for row in reversed(head) if any(row))  # a tie goes to later rows, which are data
    data = _rows_of_numbers(head, usual)
    full = [index for index in data if count_filled(head[index]) >= usual]
    amid_data = {index for index in full[1:] if all(is_number(cell) for cell in head[index] if cell)}
    headers = {index: _uncommented(row, wanted, usual) for index, row in enumerate(head) if index not in amid_data}
    top = max(headers, key=lambda index: (count_wanted(headers[index], wanted), min(count_filled(head[index]), usual)))
    headed = Layout(headers[top], top)
    if not data:
        return headed

    filled = [column for index in data for column, cell in enumerate(head[index]) if cell]
    width, above = max(filled) - min(filled) + 1, head[: data[0]]
    names = naming(width)
    found, offered = count_wanted(headed.header, wanted), count_wanted(names, wanted)
    if found >= max(offered, 1) and not (_is_remark(headed.header) and count_filled(headed.header) != usual):
        return headed
    rivals = [index for index, row in enumerate(above) if count_filled(row) == width and not _is_remark(row)]
    if rivals and offered and not found and any(map(is_number, row := above[rivals[-1]])):
        raise InputError(
            f"Row {rivals[-1] + 1} of {path} ({' '.join(row)[:40]}) could be a header or faulty data; "
            "correct it, or put a row of column names above the data."
        )
    if rivals or (top < data[0] and not offered):
        return headed
    if not names:
        raise InputError(f"{path} has {width} columns and no header to say which is which; add a row of column names.")
    called = f"columns are called {', '.join(names[:-1])} and {names[-1]}" if width > 1 else f"column is {names[0]}"
    if not offered:
        raise InputError(f"{path} has no header, so its {called}; use those names, or add a row of column names.")
    note = f"{path.name} has no header, so its {called}; the data start in row {data[0] + 1}."
    return Layout([""] * min(filled) + names, data[0], has_header=False, notes=(note,))


def _rows_of_numbers(head: list[list[str]], usual: int) -> list[int]:
    """The rows that have a number, and no word, in the columns where most full rows have numbers."""
    full = [row for row in head if count_filled(row) >= usual and any(map(is_number, row))]
    counts = Counter(column for row in full for column, cell in enumerate(row) if is_number(cell))
    columns = [column for column, count in counts.items() if count >= len(full) / 2]
    found = []
    for index, row in enumerate(head):
        cells = [row[column] for column in columns if column < len(row)]
        others = [cell for cell in cells if not is_number(cell) and cell.lower() not in MISSING]
        has_words = any(_REMARK.search(cell) or cell.isalpha() for cell in others)
        if any(map(is_number, cells)) and not has_words and not _is_remark(row):
            found.append(index)
    return found


def _is_remark(row: list[str]) -> bool:
    return bool(row) and (row[0] == "#" or row[0].startswith(_COMMENT))


def _uncommented(row: list[str], wanted: set[str], usual: int) -> list[str]:
    """Without the # that numpy and gnuplot put before a header. One above a column of its own is that column's name."""
    if not (row and row[0].startswith("#")) or loosely(row[0]) in wanted:
        return row
    first = row[0].lstrip("# ")
    bare = [first, *row[1:]] if first else row[1:]
    return bare if count_filled(bare) == usual and count_wanted(bare, wanted) else row


def data_rows(body: pd.DataFrame, header: list[str], path: Path) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """The data in the rows below the header, and notes on the rows left out that a user might miss."""
    if body.empty:
        raise InputError(f"{path} has column names but no data; add some rows.")
    text = body.astype("string[pyarrow]").apply(lambda cells: cells.str.strip())
    filled = np.array([(cells != "").to_numpy(bool) for _, cells in text.items()]).T
    kept = filled.any(axis=1) & ~_is_comment(text) & ~_repeats(header, text)

    rows = np.flatnonzero(kept)
    left_out = [*_units(text, rows), *_footer(text, rows, header)]
    kept[left_out] = False
    notes = [
        f"Row {body.index[row]} ({' '.join(_cells(text, row))[:40]}) is not data, and was left out." for row in left_out
    ]

    too_wide = kept & filled[:, len(header) :].any(axis=1)
    if too_wide.any():
        raise InputError(
            f"Row {body.index[too_wide.argmax()]} of {path} has more cells than the header has names; "
            "put quotation marks around values that hold the delimiter."
        )
    numbered = body.set_axis(range(body.shape[1]), axis=1)
    frame = numbered.reindex(columns=range(len(header)), fill_value="").set_axis(header, axis=1)
    return frame if kept.all() else frame[kept], tuple(notes)


def _cells(text: pd.DataFrame, row: int) -> list[str]:
    return [cell for cell in text.iloc[row] if cell]


def _is_comment(text: pd.DataFrame) -> np.ndarray:
    """A # needs a space after it, since #3 may name a sample and #N/A is a missing value."""
    first = text.iloc[:, 0]
    return (first.str.startswith(_COMMENT) | (first == "#")).to_numpy(bool)


def _repeats(header: list[str], text: pd.DataFrame) -> np.ndarray:
    """Which rows are the header again, as where files were joined. A row like a header of numbers may be data."""
    if all(is_number(name) for name in header if name):
        return np.zeros(len(text), bool)
    agree = [(cells == name).to_numpy(bool) for name, (_, cells) in zip(header, text.items(), strict=False)]
    return np.all(agree, axis=0)


def _units(text: pd.DataFrame, rows: np.ndarray) -> list[int]:
    """The first row, if it has words and no number in the two or more columns where the second has numbers."""
    if len(rows) < 2:
        return []
    first, second = text.iloc[rows[0]], text.iloc[rows[1]]
    above = first[second.str.fullmatch(_NUMBER)]
    is_units = len(above) > 1 and not above.str.fullmatch(_NUMBER).any() and tidy(above).notna().any()
    return [rows[0]] if is_units else []


def _footer(text: pd.DataFrame, rows: np.ndarray, header: list[str]) -> list[int]:
    """The remarks and totals that end the rows. A word such as "mean" that occurs twice is a label instead."""
    footer: list[int] = []
    for row in reversed(rows[1:]):
        cells = _cells(text, row)
        is_remark = len(cells) == 1 and count_filled(header) > 1 and _REMARK.search(cells[0])
        is_total = any(_TOTAL.fullmatch(cell) and (text == cell).sum().sum() == 1 for cell in cells)
        if not (is_remark or is_total):
            break
        footer.append(row)
    return footer[::-1]
