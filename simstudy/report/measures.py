"""What figures know about each measure: its name in words, and the value it should have."""

import numpy as np
import pandas as pd

from simstudy.errors import InputError
from simstudy.report.layout import Factors, factors, named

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
SQUARED = ("imse", "mse", "var_empirical", "var_estimated", "var_ratio")  # a wild fit can own these
PROPORTIONS = ("coverage", "becover", "power", "non_estimable")


def in_words(measure: str) -> str:
    return _WORDS.get(measure, measure)


def ideal(measure: str, level: float) -> float | None:
    """For `power`, what it should be when the null is true."""
    zeros = dict.fromkeys(("bias", "rbias", "relprec", "relerror"), 0.0)
    return (zeros | {"var_ratio": 1.0, "coverage": level, "becover": level, "power": 1 - level}).get(measure)


def has_values(summary: pd.DataFrame, measure: str) -> bool:
    return measure in summary and not np.isnan(summary[measure].to_numpy(float)).all()


def measure_names(summary: pd.DataFrame) -> list[str]:
    return [name for name in summary.columns[len(factors(summary)) :] if summary[name].dtype.kind in "iuf"]


def checked(summary: pd.DataFrame, measures: Factors) -> list[str]:
    """The measures asked for, if there is something to draw."""
    names = named(measures, measure_names(summary), "measure")
    if not any(has_values(summary, name) for name in names):
        raise InputError(
            f"`{', '.join(names)}` is empty in every row; choose a measure that `summary()` has values for."
        )
    return names
