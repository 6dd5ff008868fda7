"""Finding the data among the rows of a file: past titles, units and comments, and short of totals and remarks."""

import re
from collections.abc import Sequence
from pathlib import Path
from statistics import mode
from typing import Any

import numpy as np
import pandas as pd

from simstudy.audit.numbers import tidy
from simstudy.audit.table import loosely
from simstudy.errors import InputError

HEAD = 200  # rows in which the delimiter and the header are looked for

Row = Sequence[Any]

_NUMBER = r"[-+\d.,eE\s]*\d"
_TOTAL = re.compile(r"((grand |sub)?totals?|sum|mean|average):?", re.IGNORECASE)
_REMARK = re.compile(r"[^\W\d_]{3}|```")  # a word, or the end of a pasted block


def count_filled(row: Row) -> int:
    return sum(bool(str(cell).strip()) for cell in row)


def count_wanted(row: Row, wanted: set[str]) -> int:
    """How many of the `wanted` column names, written `loosely`, the row holds."""
    return len(wanted & {loosely(cell) for cell in row if isinstance(cell, str)})


def header_row(rows: Sequence[Row], wanted: set[str], path: Path) -> int:
    """Among the rows with the most of the wanted names, the first that is as full as most rows."""
    head = rows[:HEAD]
    widths = [count_filled(row) for row in head]
    if not any(widths):
        raise InputError(f"{path} is empty; it needs a row of column names, then the data.")
    usual = mode(width for width in reversed(widths) if width)  # a tie goes to the later rows, which are data
    merits = [(count_wanted(row, wanted), min(width, usual)) for row, width in zip(head, widths, strict=True)]
    top = merits.index(max(merits))
    cells = [str(cell).strip() for cell in head[top]]
    if all(re.fullmatch(_NUMBER, cell) for cell in cells if cell):
        raise InputError(f"{path} starts with numbers; add a row of column names above them.")
    return top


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
    return (first.str.startswith(("# ", "##")) | (first == "#")).to_numpy(bool)


def _repeats(header: list[str], text: pd.DataFrame) -> np.ndarray:
    """Which rows are the header again, as where files were joined."""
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
