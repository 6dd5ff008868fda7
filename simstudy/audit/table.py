"""A table of data, whose columns are found by name and read as numbers or labels."""

import re
import unicodedata
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from simstudy.audit.numbers import OTHER_MARK, plain_numbers, proven_marks, read_numbers, tidy
from simstudy.errors import InputError, unknown
from simstudy.expressions import Node, evaluate, names, parse, walk
from simstudy.numerics.arrays import Array

_ROWS_OF_EVIDENCE = 2000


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
    whole: pd.DataFrame | None = None  # before rows were selected

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def names(self) -> list[str]:
        return [str(name) for name in self.frame.columns]

    def select(self, rows: np.ndarray) -> "Table":
        return replace(self, frame=self.frame[rows], whole=self.frame)

    def matches(self, name: str) -> list[int]:
        """The columns called exactly `name`; failing that, those that differ from it in case or spacing."""
        exact = [index for index, each in enumerate(self.names) if each.strip() == name]
        return exact or [index for index, each in enumerate(self.names) if loosely(each) == loosely(name)]

    def column(self, name: str) -> pd.Series:
        found = self.matches(name)
        if not found:
            raise unknown("column", name, filter(None, self.names))
        if len(found) > 1:
            raise InputError(f"Columns {found[0] + 1} and {found[1] + 1} are both called `{name}`; rename one.")
        return self.frame.iloc[:, found[0]]

    def labels(self, name: str) -> np.ndarray:
        """A column as text, with None where the cell is empty."""
        text = self.column(name).astype("string").str.strip().str.normalize("NFC")
        return text.mask(text.isin(["", "NA"])).to_numpy(object, na_value=None)

    def numbers(self, name: str) -> Array:
        """A column as float64, with NaN where a value is missing."""
        cells = self.column(name)
        if cells.dtype.kind in "biuf":
            return cells.to_numpy(float, na_value=np.nan)
        if cells.dtype.kind in "mMc":
            raise InputError(f"`{name}` holds {cells.dtype} values; convert it to real numbers, such as days.")
        cells = cells.astype(object) if isinstance(cells.dtype, pd.CategoricalDtype) else cells
        values = plain_numbers(cells)
        if values is not None and (self.decimal or self.usual_mark) == "." and "," not in self._marks:
            return values
        values, is_text = np.full(len(cells), np.nan), _is_text(cells)
        values[~is_text] = cells[~is_text].to_numpy(float)
        values[is_text] = self._from_text(name, tidy(cells[is_text]))
        return values

    def _from_text(self, name: str, text: pd.Series) -> Array:
        readings = {mark: read_numbers(text, mark) for mark in self.decimal or OTHER_MARK}
        sound = [values for values, bad in readings.values() if not bad.any()]
        if not sound:
            first = min((bad for _, bad in readings.values()), key=np.sum).argmax()
            raise InputError(
                f"Row {text.index[first]} has `{text.iloc[first][:40]}` in the column `{name}`, which is not a number "
                "like the others; correct it, or leave the cell empty."
            )
        differs = np.abs(np.nan_to_num(sound[0]) - np.nan_to_num(sound[-1])) > 0
        if not differs.any():
            return sound[0]
        # The table's other cells decide, except that they cannot turn the usual decimal mark into thousands.
        example, usual = text.iloc[differs.argmax()], self.usual_mark
        if usual and usual in example:
            if self._marks != {OTHER_MARK[usual]}:
                return readings[usual][0]
        elif len(self._marks) == 1:
            return readings[min(self._marks)][0]
        raise InputError(
            f"`{example}` in row {text.index[differs.argmax()]} of the column `{name}` could be a decimal or "
            "thousands; say which mark is the decimal one, as in `--decimal ,` or decimal='.'."
        )

    @cached_property
    def _marks(self) -> set[str]:
        """The decimal marks that the first rows prove."""
        head = (self.frame if self.whole is None else self.whole).head(_ROWS_OF_EVIDENCE)
        return set().union(*(proven_marks(tidy(cells[_is_text(cells)])) for _, cells in head.items()))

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
            kinds = {argument.kind: argument.value for argument in node.arguments}
            if "text" in kinds:
                if "name" not in kinds or node.kind not in ("==", "!="):
                    raise InputError(f"Text can only be compared with a column, as in group == '{kinds['text']}'.")
                self._check_label(kinds["name"], kinds["text"])
                found.append(kinds["name"])
        return list(dict.fromkeys(found))

    def _check_label(self, name: str, label: str) -> None:
        everything = self if self.whole is None else Table(self.whole)
        levels = sorted(set(everything.labels(name)) - {None})
        if label not in levels:
            raise unknown(f"value of `{name}`:", label, levels)
        for level in levels:
            if level != label and len(label) > 2 and loosely(level).rstrip(".") == loosely(label).rstrip("."):
                raise InputError(f"The column `{name}` has both `{label}` and `{level}`; spell them one way.")

    def evaluate(self, text: str, *, infinite: bool = False) -> Array:
        """An expression's value in each row; NaN where a column that it uses is missing."""
        root = self.parse(text)
        labelled = self.label_columns(root)
        columns = {name: self.labels(name) if name in labelled else self.numbers(name) for name in names(root)}
        if root.kind == "text":
            raise InputError(f"{text} is text; name a column without quotes, or in backticks.")
        values = np.broadcast_to(np.asarray(evaluate(root, columns), float), len(self))
        if root.kind == "name" and np.isfinite(values).all():
            return values
        missing = np.zeros(len(self), bool)
        for column in columns.values():
            missing |= pd.isna(column)
        bad = ~missing & (np.isnan(values) if infinite else ~np.isfinite(values))
        if bad.any():
            raise InputError(
                f"`{text.replace('`', '')}` is not finite in row {self.frame.index[bad.argmax()]}; "
                "correct that row, or leave it out with `where`."
            )
        return np.where(missing, np.nan, values)


def _is_text(cells: pd.Series) -> np.ndarray:
    """Which cells are not numbers already; a workbook's column can hold both kinds."""
    if cells.dtype != object:
        return np.full(len(cells), cells.dtype.kind not in "biuf")
    return np.array([not isinstance(cell, Real | np.bool_) for cell in cells], bool)


def as_frame(data: Any, name: str) -> pd.DataFrame:
    """A DataFrame from a mapping of columns, a list of records, or another library's table."""
    try:
        if isinstance(data, dict) and not any(map(np.ndim, data.values())):
            return pd.DataFrame([data])
        return pd.DataFrame(data.to_pandas() if hasattr(data, "to_pandas") else data)
    except (TypeError, ValueError):
        raise InputError(f"`{name}` must be a file, a DataFrame or a dict of equally long columns.") from None
