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
    headers = [name if isinstance(name, tuple) else (name,) for name in table.columns]
    columns = [column for _, column in table.items()]
    numeric = {header: k for k, header in enumerate(headers) if _holds_numbers(columns[k])}
    errors = {k: numeric[name] for header, k in numeric.items() for name in _error_names(header) if name in numeric}
    is_label = bool(errors)  # a summary starts with labels, which keep their digits
    texts = {}
    for k, column in enumerate(columns):
        is_label = is_label and k not in errors and "reps" not in headers[k]
        if k in errors:
            values, mcses = (each.to_numpy(float, na_value=math.nan).tolist() for each in (column, columns[errors[k]]))
            texts[k] = list(map(with_error, values, mcses))
        elif k not in errors.values():
            texts[k] = [plain(value, 12 if is_label else 4) for value in column.tolist()]
    cells = pd.DataFrame({k: each for k, each in texts.items() if any(each) or not each}, dtype=object)
    return cells.set_axis(table.columns[list(cells.columns)], axis="columns")


def _holds_numbers(column: pd.Series) -> bool:
    return pd.api.types.is_numeric_dtype(column) or pd.api.types.is_numeric_dtype(column.dropna().infer_objects())


def _error_names(header: tuple[Any, ...]) -> list[tuple[Any, ...]]:
    """A measure's name may be in any tier of the header."""
    return [(*header[:tier], f"{name}_mcse", *header[tier + 1 :]) for tier, name in enumerate(header)]


def _with_row_labels(table: pd.DataFrame) -> pd.DataFrame:
    """`formatted`, after a column for each level of the index that says more than where a row once was."""
    cells, index, tiers = formatted(table), table.index, table.columns.nlevels
    for level in reversed(range(index.nlevels)):
        labels, name = index.get_level_values(level), index.names[level]
        is_position = index.nlevels == 1 and name is None and pd.api.types.is_integer_dtype(labels)
        header = plain(name) if tiers == 1 else (*[""] * (tiers - 1), plain(name))
        is_repeated = tiers == 1 and name in table and table[name].to_numpy().tolist() == labels.tolist()
        if not (is_position or is_repeated):
            cells.insert(0, header, [plain(label, 12) for label in labels.tolist()], allow_duplicates=True)
    return cells


def quiet_columns(summary: pd.DataFrame) -> list[str]:
    """simstudy's own columns that count mishaps, where there were none."""
    measures = list(summary.columns[summary.columns.get_loc("reps") :])
    mishaps = ["n_failed", "failure_rate" if "failure_rate" in measures else "failure_rate_measured"]
    mishaps += ["n_warned"] if "nsim" in measures else ["n_capped", "non_estimable"]
    quiet = [name for name in mishaps if name in measures and not summary[name].fillna(0).any()]
    return [name for name in measures if name.removesuffix("_mcse") in quiet]


def text_rows(cells: pd.DataFrame) -> list[list[str]]:
    """A row for each tier of the header and then the table's rows, with each cell on one line."""
    tiers = [cells.columns.get_level_values(tier) for tier in range(cells.columns.nlevels)]
    return [[" ".join(plain(each, 12).split()) for each in row] for row in [*tiers, *cells.to_numpy()]]


def to_csv(table: pd.DataFrame) -> str:
    """CSV in which a spreadsheet takes no text for a formula: such text gets a leading apostrophe."""
    safe = table.copy(deep=False)
    for position, (_, column) in enumerate(table.items()):
        if not pd.api.types.is_numeric_dtype(column):
            safe.isetitem(position, column.map(_defused))
    return safe.rename(columns=_defused).to_csv(index=False, lineterminator="\n")


def _defused(value: Any) -> Any:
    if isinstance(value, str) and _FORMULA_START.match(value) and not _NEGATIVE_NUMBER.fullmatch(value):
        return "'" + value
    return value


def _to_markdown(cells: pd.DataFrame) -> str:
    """Markdown has room for one row of headers, so their tiers are joined."""
    rows, tiers = text_rows(cells), cells.columns.nlevels
    rows[:tiers] = [[", ".join(filter(None, names)) for names in zip(*rows[:tiers], strict=True)]]
    rows = [[_MARKDOWN_MARKUP.sub(r"\\\g<0>", text) for text in row] for row in rows]
    header, *body = ["| " + " | ".join(row) + " |" for row in rows]
    return "\n".join([header, "|" + "---|" * len(cells.columns), *body, ""])


def _to_latex(cells: pd.DataFrame) -> str:
    rows = [[text.translate(_LATEX_ESCAPES) for text in row] for row in text_rows(cells)]
    lines, tiers = [" & ".join(row) + r" \\" for row in rows], cells.columns.nlevels
    start = r"\begin{tabular}{" + "r" * len(cells.columns) + "}"
    return "\n".join([start, r"\hline", *lines[:tiers], r"\hline", *lines[tiers:], r"\hline", r"\end{tabular}", ""])


def export(table: pd.DataFrame, to: str | Path = "markdown") -> str:
    """Write a summary as "estimate (MCSE)", rounded to what the MCSE supports.

    Parameters
    ----------
    table : DataFrame
        Each column `c_mcse` is folded into `c`.
    to : str or Path
        "csv", "markdown" or "latex", or a .csv, .md or .tex file to write.

    Returns
    -------
    str
        The table's text.

    Examples
    --------
    >>> print(export(pd.DataFrame({"n": [10], "bias": 0.12345, "bias_mcse": 0.0123}), "csv"), end="")
    n,bias
    10,0.123 (0.012)
    """
    style = _FORMATS.get(Path(to).suffix, to)
    one_of("to", style, _FORMATS.values())
    write = {"csv": to_csv, "markdown": _to_markdown, "latex": _to_latex}[str(style)]
    text = write(_with_row_labels(pd.DataFrame(table)))
    if style != to:
        Path(to).write_text(text, encoding="utf-8")
    return text
