"""Tables for people: "estimate (MCSE)" rounded to what the MCSE supports, as CSV, Markdown or LaTeX."""

import math
import re
from pathlib import Path
from typing import Any

import pandas as pd

from simstudy.errors import one_of

_FORMATS = {".csv": "csv", ".md": "markdown", ".tex": "latex"}
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}"}
_LATEX |= {symbol: "\\" + symbol for symbol in "&%$#_{}"}


def plain(value: Any, digits: int = 4) -> str:
    """A value as text; empty if it is missing."""
    if value is None or value is pd.NA or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() and abs(value) < 1e12 else f"{value:.{digits}g}"
    return str(value)


def with_error(value: float, mcse: float) -> str:
    """Both are rounded at the MCSE's second digit: 0.9512 (0.0048), or 1.76e-05 (0.12e-05)."""
    if not (math.isfinite(value) and 1e-13 * abs(value) < mcse < math.inf):
        return plain(value)
    last = math.floor(math.log10(float(f"{mcse:.1e}"))) - 1
    exponent = math.floor(math.log10(max(abs(value), mcse)))
    if -4 < exponent < 6:
        return f"{round(value, -last) + 0:.{max(-last, 0)}f} ({round(mcse, -last):.{max(-last, 0)}f})"
    decimals, unit = exponent - last, 10.0**exponent
    return f"{value / unit:.{max(decimals, 0)}f}e{exponent:+03d} ({mcse:.1e})"


def formatted(table: pd.DataFrame) -> pd.DataFrame:
    """Text in every cell, with each `_mcse` column folded into its measure and empty columns left out."""
    columns, is_label = {}, any(str(name).endswith("_mcse") for name in table)
    for name in table:
        is_label = is_label and name != "reps" and f"{name}_mcse" not in table
        if f"{name}_mcse" in table:
            columns[name] = [with_error(*pair) for pair in zip(table[name], table[f"{name}_mcse"], strict=True)]
        elif not (str(name).endswith("_mcse") and str(name)[:-5] in table):
            columns[name] = [plain(value, 12 if is_label else 4) for value in table[name].tolist()]
    return pd.DataFrame({name: values for name, values in columns.items() if any(values) or not values}, dtype=object)


def to_csv(table: pd.DataFrame) -> str:
    """CSV in which a spreadsheet takes no text for a formula: such text gets a leading apostrophe."""

    def defused(value: Any) -> Any:
        is_number = isinstance(value, str) and re.fullmatch(r"-([\d.]+(e[-+]\d+)?|inf)", value)
        return (
            "'" + value if isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value) and not is_number else value
        )

    texts = {name: table[name].map(defused) for name in table if not pd.api.types.is_numeric_dtype(table[name])}
    safe = table.copy(deep=False)
    for name, values in texts.items():
        safe[name] = values
    return safe.rename(columns=defused).to_csv(index=False, lineterminator="\n")


def export(table: pd.DataFrame, to: str | Path = "markdown") -> str:
    """A summary as "estimate (MCSE)". `to` is "csv", "markdown" or "latex", or a .csv, .md or .tex file to write."""
    style = _FORMATS.get(Path(to).suffix, to)
    one_of("to", style, _FORMATS.values())
    cells = formatted(table)
    rows = [[" ".join(str(each).split()) for each in row] for row in [cells.columns, *cells.to_numpy()]]
    if style == "csv":
        text = to_csv(cells)
    elif style == "markdown":
        lines = [
            "| " + " | ".join(re.sub(r"([\\|*`<>\[\]&$~]|\b_|_\b)", r"\\\1", each) for each in row) + " |"
            for row in rows
        ]
        text = "\n".join([lines[0], "|" + "---|" * len(rows[0]), *lines[1:], ""])
    else:
        lines = [" & ".join(each.translate(str.maketrans(_LATEX)) for each in row) + r" \\" for row in rows]
        start = r"\begin{tabular}{" + "r" * len(rows[0]) + "}"
        text = "\n".join([start, r"\hline", lines[0], r"\hline", *lines[1:], r"\hline", r"\end{tabular}", ""])
    if style != to:
        Path(to).write_text(text, encoding="utf-8")
    return text
