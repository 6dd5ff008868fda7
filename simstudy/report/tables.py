"""Tables for people: "estimate (MCSE)" rounded to what the MCSE supports, as CSV, Markdown or LaTeX."""

import math
import re
from pathlib import Path
from typing import Any

import pandas as pd

from simstudy.errors import one_of

_FORMATS = {".csv": "csv", ".md": "markdown", ".tex": "latex"}
_LATEX_ESCAPES = str.maketrans(
    {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",
        **{symbol: "\\" + symbol for symbol in "&%$#_{}"},
    }
)
_MARKDOWN_MARKUP = re.compile(r"[\\|*`<>\[\]&$~]|\b_|_\b")
_FORMULA_START = re.compile(r"\s*[=+\-@]|[\t\r]")
_NEGATIVE_NUMBER = re.compile(r"-([\d.]+(e[-+]\d+)?|inf)")


def plain(value: Any, digits: int = 4) -> str:
    """A value as text; empty if it is missing."""
    if value is None or value is pd.NA or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() and abs(value) < 1e12 else f"{value:.{digits}g}"
    return str(value)


def with_error(value: float, mcse: float) -> str:
    """Both are rounded at the MCSE's second digit: 0.9512 (0.0048), or 1.76e-05 (1.2e-06)."""
    if not (math.isfinite(value) and 1e-13 * abs(value) < mcse < math.inf):
        return plain(value)
    last = math.floor(math.log10(float(f"{mcse:.1e}"))) - 1  # the power of ten of the last digit kept
    exponent = math.floor(math.log10(max(abs(value), mcse)))
    if -4 < exponent < 6:
        decimals = max(-last, 0)
        rounded = round(value, -last) + 0  # adding 0 turns -0.0 into 0.0
        return f"{rounded:.{decimals}f} ({round(mcse, -last):.{decimals}f})"
    decimals = max(exponent - last, 0)
    return f"{value / 10.0**exponent:.{decimals}f}e{exponent:+03d} ({mcse:.1e})"


def formatted(table: pd.DataFrame) -> pd.DataFrame:
    """Text in every cell, with each `_mcse` column folded into its measure and empty columns left out."""
    errors = {f"{name}_mcse" for name in table}
    is_label = any(
        str(name).endswith("_mcse") for name in table
    )  # a summary starts with labels, which keep their digits
    columns = {}
    for name in table:
        has_error = f"{name}_mcse" in table
        if has_error or name == "reps":
            is_label = False
        if has_error:
            columns[name] = [with_error(*pair) for pair in zip(table[name], table[f"{name}_mcse"], strict=True)]
        elif name not in errors:
            columns[name] = [plain(value, 12 if is_label else 4) for value in table[name].tolist()]
    return pd.DataFrame({name: texts for name, texts in columns.items() if any(texts) or not texts}, dtype=object)


def text_rows(cells: pd.DataFrame) -> list[list[str]]:
    """The header and the rows of a table, with each cell on one line."""
    return [[" ".join(str(each).split()) for each in row] for row in [cells.columns, *cells.to_numpy()]]


def to_csv(table: pd.DataFrame) -> str:
    """CSV in which a spreadsheet takes no text for a formula: such text gets a leading apostrophe."""
    safe = table.copy(deep=False)
    for name in table:
        if not pd.api.types.is_numeric_dtype(table[name]):
            safe[name] = table[name].map(_defused)
    return safe.rename(columns=_defused).to_csv(index=False, lineterminator="\n")


def _defused(value: Any) -> Any:
    if isinstance(value, str) and _FORMULA_START.match(value) and not _NEGATIVE_NUMBER.fullmatch(value):
        return "'" + value
    return value


def _to_markdown(cells: pd.DataFrame) -> str:
    rows = [[_MARKDOWN_MARKUP.sub(r"\\\g<0>", text) for text in row] for row in text_rows(cells)]
    header, *body = ["| " + " | ".join(row) + " |" for row in rows]
    return "\n".join([header, "|" + "---|" * len(cells.columns), *body, ""])


def _to_latex(cells: pd.DataFrame) -> str:
    rows = [[text.translate(_LATEX_ESCAPES) for text in row] for row in text_rows(cells)]
    header, *body = [" & ".join(row) + r" \\" for row in rows]
    start = r"\begin{tabular}{" + "r" * len(cells.columns) + "}"
    return "\n".join([start, r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}", ""])


def export(table: pd.DataFrame, to: str | Path = "markdown") -> str:
    """A summary as "estimate (MCSE)". `to` is "csv", "markdown" or "latex", or a .csv, .md or .tex file to write."""
    style = _FORMATS.get(Path(to).suffix, to)
    one_of("to", style, _FORMATS.values())
    write = {"csv": to_csv, "markdown": _to_markdown, "latex": _to_latex}[str(style)]
    text = write(formatted(table))
    if style != to:
        Path(to).write_text(text, encoding="utf-8")
    return text
