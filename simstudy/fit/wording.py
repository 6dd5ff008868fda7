"""Lists, shares and tables of intervals as text."""

import math
import shutil
import textwrap

import numpy as np
import pandas as pd

from simstudy.report.tables import formatted, plain


def listed(names: list[str], most: int = 6) -> str:
    """As in "a, b and c", or "a, b and 7 more"."""
    if len(names) == 1:
        return names[0]
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1} more"]
    separator = "; " if any(", " in name for name in names) else ", "
    return f"{separator.join(names[:-1])} and {names[-1]}"


def percent(share: float) -> str:
    return f"{round(100 * share, 6):g}%"


def wrapped(paragraphs: list[str]) -> str:
    width = min(shutil.get_terminal_size((120, 24)).columns, 120)
    return "\n".join(textwrap.fill(each, width, break_on_hyphens=False) for each in paragraphs)


def interval_cells(table: pd.DataFrame) -> pd.DataFrame:
    """A table of intervals as text, with enough digits to tell an estimate from its limits."""
    text = table.copy()
    for name in table.filter(regex="(estimate|lower|upper)$").columns:
        text[name] = [_to_precision(value, se) for value, se in zip(table[name], table["se"], strict=True)]
    text["estimate"] = text["estimate"].mask(np.isinf(table["se"]), "not determined")
    return formatted(text)


def _to_precision(value: float, se: float) -> str:
    """Six digits, or as many as reach the third digit of the standard error."""
    needed = math.log10(abs(value) / se) + 3 if 0 < se < abs(value) < math.inf else 0
    return plain(float(value), int(min(15, max(6, needed))))


def table_text(table: pd.DataFrame) -> str:
    return interval_cells(table).to_string(index=False)
