"""Reading CSV, TSV, Excel and Parquet files as people save them."""

import codecs
import csv
import io
import os
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from simstudy.audit.layout import HEAD, Row, count_filled, count_wanted, data_rows, header_row
from simstudy.audit.table import Table, as_frame, loosely
from simstudy.errors import InputError, one_of, unknown

_DELIMITERS = ("\t", ";", "|", ",", " ")  # a tie goes to the earlier, which leaves the comma to be a decimal mark
_PARQUET = b"PAR1"
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # how .xlsx and .xls files begin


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


def load_table(data: Any, wanted: Collection[str], options: FileOptions, argument: str = "data") -> Table:
    """A table from a path or from memory. The `wanted` names tell a header from a title, and sheets apart."""
    if isinstance(data, str | os.PathLike):
        return _read_file(Path(data), {loosely(each) for each in wanted}, options)
    return Table(as_frame(data, argument), options.decimal)


def _read_file(path: Path, wanted: set[str], options: FileOptions) -> Table:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path} ({error.strerror}); name a CSV, TSV, Excel or Parquet file.") from None
    if content.startswith(_PARQUET):
        return Table(_parquet(content, path), options.decimal)
    if content.startswith(_WORKBOOKS):
        rows = _sheet(content, path, wanted, options.sheet)
        top = header_row(rows, wanted, path)
        header, body = rows[top], pd.DataFrame(rows[top + 1 :], dtype=object)
        usual_mark = None
    else:
        text = _decoded(content, path, options.encoding)
        header, body, top, delimiter = _delimited(text, path, wanted)
        usual_mark = "," if delimiter == ";" else "."
    body.index += top + 2  # as an editor numbers the rows
    frame, notes = data_rows(body, [str(cell).strip() for cell in header], path)
    return Table(frame, options.decimal, usual_mark, notes)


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
    return sheets[best[0]] if best else []


def _most_wanted(rows: Iterable[Row], wanted: set[str]) -> int:
    return max((count_wanted(row, wanted) for row in rows), default=0)


def _decoded(content: bytes, path: Path, encoding: str | None) -> str:
    """A byte-order mark decides, then UTF-8, then Windows. Statistical guessers mistake short UTF-8 files."""
    from bs4.dammit import UnicodeDammit

    named = [encoding] if encoding else []
    text = UnicodeDammit(content or b" ", named, user_encodings=["utf-8", "cp1252"]).unicode_markup or ""
    if "\0" in text:
        raise InputError(f"{path} is not text in a usual encoding; save it as UTF-8, or set `encoding`.")
    return text.strip("\ufeff\x1a")  # a byte-order mark, and the end-of-file mark of DOS


def _delimited(text: str, path: Path, wanted: set[str]) -> tuple[Row, pd.DataFrame, int, str]:
    """The header, the rows below it, how many lie above it, and the delimiter."""
    lines = list(islice(io.StringIO(text[: 2**22], newline=None), HEAD))
    try:
        delimiter = max(_DELIMITERS, key=lambda each: _merit(_split(lines, each), wanted))
        head = _split(lines, delimiter)
        top = header_row(head, wanted, path)
        body = _regular_rows(text, delimiter, top, len(head[top]))
        if body is None:
            body = _ragged_rows(text, delimiter, top)
    except csv.Error as error:
        raise InputError(f"{path} cannot be read as a table ({error}); check its quotation marks.") from None
    return head[top], body, top, delimiter


def _split(lines: Iterable[str], delimiter: str) -> list[list[str]]:
    if delimiter == " ":
        lines = (line.strip() for line in lines)
    return list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))


def _merit(rows: list[list[str]], wanted: set[str]) -> tuple[int, bool]:
    """Of a delimiter: how many of the wanted names it finds, and then whether it splits most rows."""
    rows = [row for row in rows if count_filled(row)]
    split = sum(len(row) > 1 for row in rows)
    return _most_wanted(rows, wanted), split > len(rows) / 2


def _regular_rows(text: str, delimiter: str, top: int, width: int) -> pd.DataFrame | None:
    """The quick way, for rows that are all as wide as the header and hold no quotation marks."""
    from pyarrow import csv as arrow

    content, columns = text.encode(), [str(index) for index in range(width)]
    if delimiter == " " or b'"' in content:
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


def _ragged_rows(text: str, delimiter: str, top: int) -> pd.DataFrame:
    """The rows below the header, padded to the widest. A quotation left open would swallow rows, so it is refused."""
    rows = _split(io.StringIO(text, newline=None), delimiter)
    width = len(rows[top])
    for number, row in enumerate(rows[top:], start=top + 1):
        if any("\n" in cell and cell.count(delimiter) >= width for cell in row):
            raise csv.Error(f"a quotation opened in row {number} runs over other rows")
    columns = zip_longest(*rows[top + 1 :], fillvalue="")
    return pd.DataFrame(dict(enumerate(columns)), dtype="string")
