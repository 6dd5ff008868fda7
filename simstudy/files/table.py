"""A table of data, whose columns are found by name and read as numbers or labels."""

import re
import unicodedata
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from simstudy.errors import InputError, unknown
from simstudy.expressions import Node, evaluate, names, parse, walk
from simstudy.files.numbers import OTHER_MARK, plain_numbers, proven_marks, read_numbers, tidy
from simstudy.numerics.arrays import Array

_ROWS_OF_EVIDENCE = 2000  # in which to look for the decimal mark


def loosely(name: object) -> str:
    """A name without its letter case and spacing."""
    return re.sub(r"[\s_\u200b\ufeff]+", " ", unicodedata.normalize("NFKC", str(name))).strip().casefold()


@dataclass(frozen=True)
class Table:
    """`frame` is indexed by what a message should call each row: in a file, its number there."""

    frame: pd.DataFrame
    decimal: str | None = None  # the decimal mark, if the user has said
    usual_mark: str | None = "."  # in this kind of source; a workbook's text cells have none
    notes: tuple[str, ...] = ()
    source: "Table | None" = None  # the table that these rows were selected from
    selected: np.ndarray | None = None  # which of its rows they are

    def __len__(self) -> int:
        return len(self.frame)

    @cached_property
    def names(self) -> list[str]:
        return [str(key) for key in self._keys]

    @cached_property
    def _keys(self) -> list[Any]:
        return self.frame.columns.tolist()

    @property
    def whole(self) -> "Table":
        """The table before any rows were selected."""
        return self if self.source is None else self.source

    def select(self, rows: np.ndarray) -> "Table":
        return replace(self, frame=self.frame[rows], source=self, selected=rows)

    def matches(self, name: str) -> list[int]:
        """The columns called exactly `name`; failing that, those that differ from it in case or spacing."""
        if exact := [index for index, each in enumerate(self.names) if each.strip() == name]:
            return exact
        loose = loosely(name)
        return [index for index, each in enumerate(self._loose_names) if each == loose]

    @cached_property
    def _loose_names(self) -> list[str]:
        return [loosely(name) for name in self.names]

    def position(self, name: str) -> int:
        """Of the one column that `name` matches."""
        found = self.matches(name)
        if not found:
            raise unknown("column", name, filter(None, self.names))
        if len(found) > 1:
            raise InputError(f"Columns {found[0] + 1} and {found[1] + 1} are both called `{name}`; rename one.")
        return found[0]

    def column(self, name: str) -> pd.Series:
        position = self.position(name)
        if self.frame.columns.is_unique and self.frame.columns.nlevels == 1:  # by label is three times as fast
            return self.frame[self._keys[position]]
        return self.frame.iloc[:, position]

    def labels(self, name: str) -> np.ndarray:
        """A column as text, with None where the cell is empty."""
        text = self.column(name).astype("string").str.strip().str.normalize("NFC")
        return text.mask(text.isin(["", "NA"])).to_numpy(object, na_value=None)

    def levels(self, name: str) -> list[str]:
        """A column's distinct labels, in the rows that were not selected too."""
        return sorted(set(self.whole.labels(name)) - {None})

    def numbers(self, name: str) -> Array:
        """A column as float64, with NaN where a value is missing. It is a copy, so the user may go on editing."""
        cells = self.column(name)
        if cells.dtype.kind in "biuf":
            return cells.to_numpy(float, na_value=np.nan, copy=True)
        if cells.dtype.kind in "mMc":
            raise InputError(f"`{name}` holds {cells.dtype} values; convert it to real numbers, such as days.")
        if isinstance(cells.dtype, pd.CategoricalDtype):
            cells = cells.astype(object)
        values = plain_numbers(cells)
        if values is not None and (self.decimal or self.usual_mark) == "." and "," not in self.whole._proven_marks:
            return values
        is_text = _is_text(cells)
        values = np.full(len(cells), np.nan)
        values[~is_text] = cells[~is_text].to_numpy(float)
        values[is_text] = self._from_text(name, tidy(cells[is_text]))
        return values

    def _from_text(self, name: str, text: pd.Series) -> Array:
        """Read the text with each possible decimal mark. If both work and disagree, the rest of the table decides."""
        marks = [self.decimal] if self.decimal else [".", ","]
        readings = {mark: read_numbers(text, mark) for mark in marks}
        sound = [values for values, unreadable in readings.values() if not unreadable.any()]
        if not sound:
            fewest = min((unreadable for _, unreadable in readings.values()), key=np.sum)
            row = fewest.argmax()
            found = f"Row {text.index[row]} has `{text.iloc[row][:40]}` in the column `{name}`, which is not a number"
            if fewest.all() and len(text) > 1:
                raise InputError(f"{found}; correct it, or compare labels, as in ({name} == {text.iloc[row][:40]!r}).")
            raise InputError(f"{found} like the others; correct it, or leave the cell empty.")
        differs = np.nan_to_num(sound[0]) != np.nan_to_num(sound[-1])
        if not differs.any():
            return sound[0]
        row = differs.argmax()
        mark = self._likely_mark(text.iloc[row])
        if mark is None:
            raise InputError(
                f"`{text.iloc[row]}` in row {text.index[row]} of the column `{name}` could be a decimal or "
                "thousands; say which mark is the decimal one, as in `--decimal ,` or decimal='.'."
            )
        return readings[mark][0]

    def _likely_mark(self, cell: str) -> str | None:
        """The decimal mark for a cell such as 1.250. Other cells cannot turn the usual mark into thousands."""
        proven, usual = self.whole._proven_marks, self.usual_mark
        if usual and usual in cell:
            return None if proven == {OTHER_MARK[usual]} else usual
        return min(proven) if len(proven) == 1 else None

    @cached_property
    def _proven_marks(self) -> set[str]:
        """The decimal marks that some cell in the first rows needs."""
        marks: set[str] = set()
        for _, cells in self.frame.head(_ROWS_OF_EVIDENCE).items():
            marks |= proven_marks(tidy(cells[_is_text(cells)]))
        return marks

    def parse(self, text: str) -> Node:
        """An expression in the columns. A column's name alone needs no backticks."""
        if isinstance(text, str) and "`" not in text and self.matches(text.strip()):
            return parse(f"`{text.strip()}`")
        try:
            return parse(text)
        except InputError:
            for name in self.names:
                if name and not name.isidentifier() and name in str(text) and f"`{name}`" not in text:
                    raise InputError(f"Put the column name in backticks, as in `{name}`.") from None
            raise

    def label_columns(self, root: Node) -> list[str]:
        """The columns that an expression compares with text, each of which must hold that text."""
        found = []
        for node in walk(root):
            operands = {argument.kind: argument.value for argument in node.arguments}
            if "text" not in operands:
                continue
            if "name" not in operands or node.kind not in ("==", "!="):
                raise InputError(f"Text can only be compared with a column, as in group == '{operands['text']}'.")
            self._check_label(operands["name"], operands["text"])
            found.append(operands["name"])
        if found:
            _check_only_compared(root, found)
        return list(dict.fromkeys(found))

    def _check_label(self, name: str, label: str) -> None:
        """The label must occur, and in one spelling. Short ones such as Aa and AA may well differ only in case."""
        levels = self.levels(name)
        if label not in levels:
            raise unknown(f"value of `{name}`:", label, levels)
        for level in levels:
            if level != label and len(label) > 2 and loosely(level).rstrip(".") == loosely(label).rstrip("."):
                raise InputError(f"The column `{name}` has both `{label}` and `{level}`; spell them one way.")

    def evaluate(self, text: str, *, allow_infinite: bool = False) -> Array:
        """An expression's value in each row; NaN where a column that it uses is missing."""
        root = self.parse(text)
        if root.kind == "text":
            raise InputError(f"{text} is text; name a column without quotes, or in backticks.")
        labelled = self.label_columns(root)
        columns = {name: self.labels(name) if name in labelled else self.numbers(name) for name in names(root)}
        if root.kind == "name" and np.isfinite(columns[root.value]).all():
            return columns[root.value]
        values = np.broadcast_to(np.asarray(evaluate(root, columns), float), len(self))
        missing = np.zeros(len(self), bool)
        for column in columns.values():
            missing |= pd.isna(column)
        bad = ~missing & (np.isnan(values) if allow_infinite else ~np.isfinite(values))
        if bad.any():
            raise InputError(
                f"`{text.replace('`', '')}` is not finite in row {self.frame.index[bad.argmax()]}; "
                "correct that row, or leave it out with `where`."
            )
        return np.where(missing, np.nan, values)


def _check_only_compared(root: Node, labelled: list[str]) -> None:
    """Labels reach the solver as codes, on which arithmetic would run, and mean nothing."""
    for node in walk(root):
        columns = [each.value for each in node.arguments if each.kind == "name" and each.value in labelled]
        texts = [each for each in node.arguments if each.kind == "text"]
        compares_labels = node.kind in ("==", "!=") and len(columns) + len(texts) == 2
        if columns and not compares_labels:
            raise InputError(
                f"`{columns[0]}` is compared with text and also used as a number; "
                "if it holds numbers, drop the quotation marks."
            )


def _is_text(cells: pd.Series) -> np.ndarray:
    """Which cells are not numbers already; a workbook's column can hold both kinds."""
    if cells.dtype != object:
        return np.full(len(cells), cells.dtype.kind not in "biuf")
    return np.array([not isinstance(cell, Real | np.bool_) for cell in cells], bool)


def as_frame(data: Any, argument: str) -> pd.DataFrame:
    """A DataFrame from a mapping of columns, a list of records, or another library's table."""
    if isinstance(data, pd.DataFrame):
        return data
    try:
        if isinstance(data, dict) and not any(map(np.ndim, data.values())):  # a single row
            return pd.DataFrame([data])
        return pd.DataFrame(data.to_pandas() if hasattr(data, "to_pandas") else data)
    except (TypeError, ValueError):
        raise InputError(f"`{argument}` must be a file, a DataFrame or a dict of equally long columns.") from None
