"""Reading CSV, TSV, Excel and Parquet files as people save them."""

import codecs
import csv
import io
import os
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice, zip_longest
from pathlib import Path
from statistics import mode
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from simstudy.audit.numbers import tidy
from simstudy.audit.table import Table, as_frame, loosely
from simstudy.errors import InputError, one_of, unknown

_HEAD = 200  # rows in which the delimiter and the header are looked for
_DELIMITERS = "\t;|,"  # a comma comes last, because the others leave it free to be a decimal mark
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_NUMBER = r"[-+\d.,eE\s]*\d"
_TOTAL = re.compile(r"((grand |sub)?totals?|sum|mean|average):?", re.IGNORECASE)

Rows = Sequence[Sequence[Any]]


@dataclass(frozen=True)
class FileOptions:
    """What a file may leave open."""

    sheet: str | None = None
    decimal: str | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        if self.decimal is not None:
            one_of("decimal", self.decimal, [".", ","])
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise unknown("encoding", self.encoding, ["utf-8", "utf-16", "cp1250", "cp1251", "shift-jis"]) from None


def load_table(data: Any, wanted: Collection[str], options: FileOptions, name: str = "data") -> Table:
    """A table from a path or from memory. The `wanted` names tell a header from a title, and sheets apart."""
    if not isinstance(data, str | os.PathLike):
        return Table(as_frame(data, name), options.decimal)
    path, wanted = Path(data), {loosely(each) for each in wanted}
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path} ({error.strerror}); name a CSV, TSV, Excel or Parquet file.") from None
    if content.startswith(b"PAR1"):
        return Table(_parquet(content, path), options.decimal)
    if content.startswith(_WORKBOOKS):
        rows, delimiter = _sheet(content, path, wanted, options.sheet), None
        top = _header_row(rows, wanted, path)
        header, body = rows[top], pd.DataFrame(rows[top + 1 :], dtype=object)
    else:
        header, body, top, delimiter = _delimited(_decoded(content, path, options.encoding), path, wanted)
    body.index += top + 2
    frame, notes = _without_furniture(body, [str(cell).strip() for cell in header], path)
    return Table(frame, options.decimal, {";": ",", None: None}.get(delimiter, "."), notes)


def _parquet(content: bytes, path: Path) -> pd.DataFrame:
    try:
        frame = pd.read_parquet(io.BytesIO(content))
    except (pa.ArrowException, OSError):
        raise InputError(f"{path} is a damaged Parquet file; save it again.") from None
    frame = frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)
    return frame.set_axis(frame.index + 1)


def _sheet(content: bytes, path: Path, wanted: set[str], chosen: str | None) -> Rows:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        if chosen is not None and chosen not in book.sheet_names:
            raise unknown("sheet", chosen, book.sheet_names)
        titles = book.sheet_names if chosen is None else [chosen]
        opened = {title: book.get_sheet_by_name(title, load_merged_cells=False) for title in titles}
        sheets = {title: sheet.to_python(skip_empty_area=False) for title, sheet in opened.items()}
    except CalamineError:
        raise InputError(f"{path} is not a workbook that can be read; save it as .xlsx, without a password.") from None
    found = {title: max(_found(row, wanted) for row in rows[:_HEAD]) for title, rows in sheets.items() if rows}
    best = [title for title in found if found[title] == max(found.values())]
    if len(best) > 1 and found[best[0]]:
        raise InputError(f"The sheets {', '.join(best)} of {path} all have those columns; choose one with `sheet`.")
    return sheets[best[0]] if best else []


def _decoded(content: bytes, path: Path, encoding: str | None) -> str:
    """A byte-order mark decides, then UTF-8, then Windows. Statistical guessers mistake short UTF-8 files."""
    from bs4.dammit import UnicodeDammit

    decoded = UnicodeDammit(content or b" ", [encoding] if encoding else [], user_encodings=["utf-8", "cp1252"])
    text = decoded.unicode_markup or ""
    if "\0" in text:
        raise InputError(f"{path} is not text in a usual encoding; save it as UTF-8, or set `encoding`.")
    return text.strip("\ufeff\x1a")


def _delimited(text: str, path: Path, wanted: set[str]) -> tuple[Sequence[str], pd.DataFrame, int, str]:
    """The header, the rows below it, how many lie above it, and the delimiter."""
    lines = list(islice(io.StringIO(text[: 2**22], newline=None), _HEAD))

    def merit(delimiter: str) -> tuple[int, bool]:
        rows = [row for row in _split(lines, delimiter) if _filled(row)]
        return max((_found(row, wanted) for row in rows), default=0), 2 * sum(len(row) > 1 for row in rows) > len(rows)

    try:
        delimiter = max(_DELIMITERS + " ", key=merit)
        head = _split(lines, delimiter)
        top = _header_row(head, wanted, path)
        body = _regular_rows(text, delimiter, top, len(head[top])) if delimiter != " " else None
        if body is None:
            rows = _split(io.StringIO(text, newline=None), delimiter, strict_from=top)
            body = pd.DataFrame(dict(enumerate(zip_longest(*rows[top + 1 :], fillvalue=""))), dtype="string")
    except csv.Error as error:
        raise InputError(f"{path} cannot be read as a table ({error}); check its quotation marks.") from None
    return head[top], body, top, delimiter


def _split(lines: Iterable[str], delimiter: str, strict_from: int | None = None) -> list[list[str]]:
    """Rows of cells. A quotation mark left open would swallow the rows after it, so `strict_from` refuses one."""
    lines = (line.strip() for line in lines) if delimiter == " " else lines
    rows = list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
    for index in range(len(rows) if strict_from is None else strict_from, len(rows)):
        if any(cell.count("\n") and cell.count(delimiter) >= len(rows[strict_from or 0]) for cell in rows[index]):
            raise csv.Error(f"a quotation opened in row {index + 1} runs over other rows")
    return rows


def _regular_rows(text: str, delimiter: str, top: int, width: int) -> pd.DataFrame | None:
    """The quick way, for rows that are all as wide as the header and hold no quotation marks."""
    from pyarrow import csv as arrow

    content, columns = text.encode(), [str(index) for index in range(width)]
    if b'"' in content:
        return None
    try:
        table = arrow.read_csv(
            pa.BufferReader(content),
            arrow.ReadOptions(skip_rows=top + 1, column_names=columns),
            arrow.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
            arrow.ConvertOptions(column_types=dict.fromkeys(columns, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    return table.to_pandas()


def _filled(row: Sequence[Any]) -> int:
    return sum(bool(str(cell).strip()) for cell in row)


def _found(row: Sequence[Any], wanted: set[str]) -> int:
    return len(wanted & {loosely(cell) for cell in row if isinstance(cell, str)})


def _header_row(rows: Rows, wanted: set[str], path: Path) -> int:
    """The first row with the most of the wanted names, among them the first that is as full as most rows."""
    head = rows[:_HEAD]
    if not any(map(_filled, head)):
        raise InputError(f"{path} is empty; it needs a row of column names, then the data.")
    usual = mode(filter(None, map(_filled, reversed(head))))
    top = max(range(len(head)), key=lambda index: (_found(head[index], wanted), min(_filled(head[index]), usual)))
    if all(re.fullmatch(f"{_NUMBER}|", str(cell).strip()) for cell in head[top]):
        raise InputError(f"{path} starts with numbers; add a row of column names above them.")
    return top


def _is_units(first: pd.Series, second: pd.Series) -> bool:
    """Whether the first row has words, and no number, in the two or more columns where the second has numbers."""
    above = first[second.str.fullmatch(_NUMBER)]
    return len(above) > 1 and not above.str.fullmatch(_NUMBER).any() and bool(tidy(above).notna().any())


def _without_furniture(body: pd.DataFrame, header: list[str], path: Path) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """The data alone: no blank rows, comments, units or repeated headers, and no totals or remarks below it."""
    if body.empty:
        raise InputError(f"{path} has column names but no data; add some rows.")
    text, width = body.astype("string[pyarrow]").apply(lambda cells: cells.str.strip()), len(header)
    columns = [cells for _, cells in text.items()]
    filled = np.array([(cells != "").to_numpy(bool) for cells in columns]).T
    is_comment = (columns[0].str.startswith(("# ", "##")) | (columns[0] == "#")).to_numpy(bool)
    is_header = np.all([(cells == name).to_numpy(bool) for cells, name in zip(columns, header, strict=False)], axis=0)
    kept = filled.any(axis=1) & ~is_comment & ~is_header
    rows = kept.nonzero()[0]
    left_out = [rows[0]] if len(rows) > 1 and _is_units(text.iloc[rows[0]], text.iloc[rows[1]]) else []
    for row in rows[:0:-1]:
        cells = [cell for cell in text.iloc[row] if cell]
        is_remark = len(cells) == 1 < _filled(header) and re.search(r"[^\W\d_]{3}|```", cells[0])
        is_total = any(_TOTAL.fullmatch(cell) and (text == cell).sum().sum() == 1 for cell in cells)
        if not (is_remark or is_total):
            break
        left_out.append(row)
    kept[left_out] = False
    notes = [
        f"Row {body.index[row]} ({' '.join(filter(None, text.iloc[row]))[:40]}) is not data, and was left out."
        for row in sorted(left_out)
    ]
    if (too_wide := kept & filled[:, width:].any(axis=1)).any():
        raise InputError(
            f"Row {body.index[too_wide.argmax()]} of {path} has more cells than the header has names; "
            "put quotation marks around values that hold the delimiter."
        )
    frame = body.set_axis(range(body.shape[1]), axis=1).reindex(columns=range(width), fill_value="")
    return (frame if kept.all() else frame[kept]).set_axis(header, axis=1), tuple(notes)
