"""Reading CSV, TSV, Excel and Parquet files as people save them."""

import csv
import io
import os
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from simstudy.errors import InputError, one_of, unknown
from simstudy.files.layout import (
    HEAD,
    Layout,
    Naming,
    Row,
    count_filled,
    count_wanted,
    data_rows,
    find_layout,
    is_number,
    xy_names,
)
from simstudy.files.table import Table, as_frame, loosely

_DELIMITERS = ("\t", ";", "|", ",", " ")  # a tie goes to the earlier, which leaves the comma to be a decimal mark
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # how .xlsx and .xls files begin
_PADDING = re.compile(r"(?<=[^\0\r\n])\0+(?![^\r\n])|(?<![^\r\n])\0+(?=[^\W\d])")  # after a line, or before a word
_HARMLESS_PADDING = re.compile(r"(?<=[^\W\d])\0+(?![^\r\n])|(?<![^\r\n])\0+(?=[^\W\d]|\Z)")  # it hides no digits
_WIDE_TEXT = re.compile(r"\0[^\0]\0{1,3}[^\0]\0")  # UTF-16 or UTF-32, read a byte at a time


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
            "".encode(self.encoding or "utf-8")
        except (LookupError, TypeError, ValueError):
            raise unknown("encoding", self.encoding, ["utf-8", "utf-16", "cp1250", "cp1251", "shift-jis"]) from None


def load_table(
    data: Any, wanted: Collection[str], options: FileOptions, argument: str = "data", naming: Naming = xy_names
) -> Table:
    """A table from a path or from memory.

    The `wanted` names tell a header from a title, and sheets apart. `naming` names the columns if there is no header.
    """
    if isinstance(data, str | os.PathLike):
        return _read_file(Path(data), {loosely(each) for each in wanted}, options, naming)
    return Table(as_frame(data, argument), options.decimal)


def _read_file(path: Path, wanted: set[str], options: FileOptions, naming: Naming) -> Table:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path} ({error.strerror}); name a CSV, TSV, Excel or Parquet file.") from None
    if _is_parquet(content):
        return Table(_parquet(content, path), options.decimal)
    if content.startswith(_WORKBOOKS):
        rows = _sheet(content, path, wanted, options.sheet)
        layout = find_layout(rows, wanted, naming, path)
        body = pd.DataFrame(rows[layout.start :], dtype=object)
        usual_mark = None
    else:
        text = _decoded(content, path, options.encoding)
        layout, body, delimiter = _delimited(text, path, wanted, naming)
        usual_mark = "," if delimiter == ";" else "."
    body.index += layout.start + 1  # as an editor numbers the rows
    frame, notes = data_rows(body, layout.header, path)
    return Table(frame, options.decimal, usual_mark, layout.notes + notes)


def _is_parquet(content: bytes) -> bool:
    """PAR1 may be a column's name, so the control byte that follows it, or precedes the closing one, counts too."""
    return content.startswith(b"PAR1") and (content[4:5] == b"\x15" or content.endswith(b"\0PAR1"))


def _parquet(content: bytes, path: Path) -> pd.DataFrame:
    try:
        frame = pd.read_parquet(io.BytesIO(content))
    except (pa.ArrowException, OSError):
        raise InputError(f"{path} is a damaged Parquet file; save it again.") from None
    frame = frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)
    return frame.set_axis(frame.index + 1)


def _sheet(content: bytes, path: Path, wanted: set[str], chosen: str | None) -> Sequence[Row]:
    """The rows of the chosen sheet, or of the one with the most of the wanted names."""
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
    found = {title: _most_wanted(rows[:HEAD], wanted) for title, rows in sheets.items() if rows}
    most = max(found.values(), default=0)
    best = [title for title, count in found.items() if count == most]
    if len(best) > 1 and most > 0:
        raise InputError(f"The sheets {', '.join(best)} of {path} all have those columns; choose one with `sheet`.")
    if len(best) > 1:
        best = [title for title in best if any(is_number(cell) for row in sheets[title][:HEAD] for cell in row)] or best
    if len(best) > 1:
        raise InputError(
            f"None of the sheets {', '.join(best)} of {path} names those columns; choose one with `sheet`."
        )
    return sheets[best[0]] if best else []


def _most_wanted(rows: Iterable[Row], wanted: set[str]) -> int:
    return max((count_wanted(row, wanted) for row in rows), default=0)


def _decoded(content: bytes, path: Path, encoding: str | None) -> str:
    """With no encoding named: a byte-order mark, UTF-8, then Windows. Statistical guessers mistake short files."""
    from bs4.dammit import UnicodeDammit

    try:
        if encoding:
            text = content.decode(encoding)
        else:
            text = UnicodeDammit(content or b" ", user_encodings=["utf-8", "cp1252"]).unicode_markup or ""
    except UnicodeError as error:
        raise InputError(f"{path} is not {encoding} text ({error}); correct it, or name its `encoding`.") from None
    text = text.lstrip("\ufeff\x1a\0")  # a byte-order mark, and padding
    if "\0" in text and _WIDE_TEXT.search(text, max(len(text) - 20, 0)):
        if encoding:
            raise InputError(f"{path} is not {encoding} text; it may be utf-16, so correct `encoding`.")
        raise InputError(f"{path} is not text in a usual encoding; save it as UTF-8, or set `encoding`.")
    if "\0" in text:
        text = _HARMLESS_PADDING.sub("", re.sub(r"\x1a[\x1a\0]*\Z", "", text))
    return text.rstrip("\ufeff\x1a")  # the end-of-file mark of DOS


def _delimited(text: str, path: Path, wanted: set[str], naming: Naming) -> tuple[Layout, pd.DataFrame, str]:
    """The layout, the rows from its start on, and the delimiter."""
    lines = list(islice(io.StringIO(text[: 2**22], newline=None), HEAD))
    if "\0" in text:  # among the data a NUL may stand for lost digits, so it stays, as a sign that messages can show
        lines, text = [_PADDING.sub("", line) for line in lines], text.replace("\0", "␀")
    try:
        delimiter = max(_DELIMITERS, key=lambda each: _merit(_split(lines, each), wanted))
        layout = find_layout(_split(lines, delimiter), wanted, naming, path)
        for number, line in enumerate(lines[layout.titles :], start=layout.titles + 1):
            if "\0" in line:
                raise InputError(f"Row {number} has NUL bytes, so {path} is not text; correct it, or save it as UTF-8.")
        if not layout.has_header and len(wanted) == 1 and _may_be_one_column(lines[layout.start :]):
            raise InputError(f"The commas in {path} could be decimal marks or part columns; add a row of column names.")
        body = _regular_rows(text, delimiter, layout)
        if body is None:
            body = _ragged_rows(text, delimiter, layout)
    except csv.Error as error:
        raise InputError(f"{path} cannot be read as a table ({error}); check its quotation marks.") from None
    return layout, body, delimiter


def _may_be_one_column(lines: list[str]) -> bool:
    """Whether lines such as 1,5 could each be a single number."""
    return any("," in line for line in lines) and all(re.fullmatch(r"\s*(-?\d+(,\d+)?)?\s*", line) for line in lines)


def _split(lines: Iterable[str], delimiter: str) -> list[list[str]]:
    if delimiter == " ":
        lines = (line.strip() for line in lines)
    return list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))


def _merit(rows: list[list[str]], wanted: set[str]) -> tuple[int, bool, bool]:
    """Of a delimiter: how many of the wanted names it finds, whether it splits most rows, and into numbers alone.

    Names count only if it splits numbers or the last row too, since spaces find words such as `a` in any title.
    """
    rows = [row for row in rows if count_filled(row)]
    split = [row for row in rows if len(row) > 1]
    numbers = [[is_number(cell) for cell in row if cell] for row in split]
    names = _most_wanted(rows, wanted) if sum(map(any, numbers)) > 1 or split[-1:] == rows[-1:] else 0
    return names, len(split) > len(rows) / 2, sum(map(all, numbers)) > len(rows) / 2 and not names


def _regular_rows(text: str, delimiter: str, layout: Layout) -> pd.DataFrame | None:
    """The quick way, for rows that are all as wide as the header and hold no quotation marks."""
    from pyarrow import csv as arrow

    content, columns = text.encode(), [str(index) for index in range(len(layout.header))]
    if delimiter == " " or b'"' in content:
        return None
    try:
        table = arrow.read_csv(
            pa.BufferReader(content),
            arrow.ReadOptions(skip_rows=layout.start, column_names=columns),
            arrow.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
            arrow.ConvertOptions(column_types=dict.fromkeys(columns, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    return table.to_pandas()


def _ragged_rows(text: str, delimiter: str, layout: Layout) -> pd.DataFrame:
    """The rows below the header, padded to the widest. A quotation left open would swallow rows, so it is refused."""
    rows = _split(io.StringIO(text, newline=None), delimiter)
    top, width = layout.titles, len(layout.header)
    for number, row in enumerate(rows[top:], start=top + 1):
        if any("\n" in cell and cell.count(delimiter) >= width for cell in row):
            raise csv.Error(f"a quotation opened in row {number} runs over other rows")
    columns = zip_longest(*rows[layout.start :], fillvalue="")
    return pd.DataFrame(dict(enumerate(columns)), dtype="string")
