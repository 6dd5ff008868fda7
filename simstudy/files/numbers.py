"""Numbers as people write them: 1.5, 1,5, 1 234,5 or 1,234.5."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from simstudy.numerics.arrays import Array

OTHER_MARK = {".": ",", ",": "."}
MISSING = ("", "na", "n/a", "n.a.", "nan", "null", "none", "<na>", "#n/a", "\\n", "-", "--", "–", "—", ".", "?")
_SPACING = " '’\u00a0\u202f\u2009"  # between groups of three digits, whatever the decimal mark


def tidy(cells: pd.Series) -> pd.Series:
    """Text without its padding, and missing where it says so."""
    text = cells.astype("string[pyarrow]").str.strip()
    return text.mask(text.str.lower().isin(MISSING))


def plain_numbers(cells: pd.Series) -> Array | None:
    """The values if every cell is a number as a program writes it, which is far quicker to find out."""
    try:
        return pc.cast(pa.array(cells), pa.float64()).to_numpy(zero_copy_only=False)
    except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError):
        return None


def read_numbers(text: pd.Series, mark: str) -> tuple[Array, np.ndarray]:
    """Tidy text read with a decimal `mark`: the values, and which cells are neither numbers nor missing."""
    grouping = f"[{OTHER_MARK[mark]}{_SPACING}]"
    whole = rf"(?:[1-9][0-9]{{0,2}}(?:{grouping}[0-9]{{3}})+|[0-9]+)"
    decimal = rf"(?:{whole}(?:[{mark}][0-9]*)?|[{mark}][0-9]+)"
    number = rf"(?i)[-+]?(?:{decimal}(?:e[-+]?[0-9]+)?|inf|infinity)"

    text = text.str.replace("−", "-")
    is_number = text.str.fullmatch(number).fillna(False).to_numpy(bool)
    ungrouped = text.where(is_number).str.replace(grouping, "", regex=True)
    values = plain_numbers(ungrouped.str.replace(",", "."))
    assert values is not None
    return values, ~is_number & text.notna().to_numpy()


def proven_marks(text: pd.Series) -> set[str]:
    """The decimal marks that some cell needs: 1,5 and 0,125 prove a comma, but 1,250 proves nothing."""
    bad = {mark: read_numbers(text, mark)[1] for mark in OTHER_MARK}
    return {mark for mark, other in OTHER_MARK.items() if (bad[other] & ~bad[mark]).any()}
