"""What figures know about each measure: its name in words, the value it should have, and its scale."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from simstudy.errors import InputError
from simstudy.numerics.arrays import Array
from simstudy.report.factors import Factors, known, names_in
from simstudy.report.scales import Estimates, Scale, scale_for, steady

Level = float | str  # the intervals' nominal level, or the column that holds each row's
USUAL_LEVEL = 0.95

_WORDS = {
    "imse": "IMSE",
    "imse_median": "Median ISE",
    "imse_theory": "Theory: L + qσ²/n",
    "imse_exact": "Exact",
    "bias2": "Bias²",
    "var_empirical": "Empirical variance",
    "var_estimated": "Estimated variance",
    "var_estimated_median": "Median estimated variance",
    "var_ratio": "Estimated / empirical variance",
    "coverage": "Coverage",
    "width": "Interval width",
    "interval_score": "Interval score",
    "failure_rate": "Failure rate",
    "non_estimable": "Share not estimable",
    "selected_size": "Selected size",
    "bias": "Bias",
    "rbias": "Relative bias",
    "empse": "Empirical SE",
    "modelse": "Model SE",
    "mse": "MSE",
    "relprec": "% gain in precision",
    "relerror": "% error in model SE",
    "becover": "Bias-eliminated coverage",
    "power": "Rejection rate",
}
_SQUARED = ("imse", "mse", "var_empirical", "var_estimated", "var_ratio")  # a wild fit can own these
_PROPORTIONS = ("coverage", "becover", "power", "non_estimable", "failure_rate")


def in_words(measure: str) -> str:
    return _WORDS.get(measure, measure)


def nominal_levels(rows: pd.DataFrame, level: Level) -> Array:
    """Each row's. Cells that were stored without a level had the usual one."""
    if isinstance(level, str):
        known(level, rows.columns, "column")
        return rows[level].astype(float).fillna(USUAL_LEVEL).to_numpy()
    return np.full(len(rows), level)


def ideals(rows: pd.DataFrame, measure: str, level: Level) -> Array:
    """The value that a measure should have in each row, or none. For `power`, when the null is true."""
    levels = nominal_levels(rows, level)
    if measure in ("bias", "rbias", "relprec", "relerror"):
        return np.zeros(len(rows))
    values = {"var_ratio": np.ones(len(rows)), "coverage": levels, "becover": levels, "power": 1 - levels}
    return values.get(measure, np.empty(0))


def is_proportion(measure: str) -> bool:
    return measure in _PROPORTIONS


def scale_of(measure: str, series: Sequence[Estimates], references: Array, log: bool | None) -> Scale:
    """A proportion gets a log scale only on request, and a squared error is not scaled by its wild values."""
    if log is None and is_proportion(measure):
        log = False
    return scale_for(steady(series) if measure in _SQUARED else series, references, log)


def is_regression(summary: pd.DataFrame) -> bool:
    """A user's study may return an `imse` too, but it always has `nsim`."""
    return "imse_theory" in summary and "nsim" not in summary


def has_values(summary: pd.DataFrame, measure: str) -> bool:
    return measure in summary and not np.isnan(summary[measure].to_numpy(float)).all()


def is_skewed(summary: pd.DataFrame, measure: str) -> bool:
    """Whether a few wild fits own the mean somewhere."""
    return measure in summary and bool((summary[measure] > 2.5 * summary[f"{measure}_median"]).any())


def measure_names(summary: pd.DataFrame) -> list[str]:
    return [name for name in summary.columns[len(names_in(summary)) :] if summary[name].dtype.kind in "iuf"]


def checked(summary: pd.DataFrame, measures: Factors) -> list[str]:
    """The measures asked for, if there is something to draw."""
    names = known(measures, measure_names(summary), "measure")
    if not any(has_values(summary, name) for name in names):
        raise InputError(
            f"`{', '.join(names)}` is empty in every row; choose a measure that `summary()` has values for."
        )
    return names
