"""The measures of a regression study at each scored point, from sums over replicates."""

import re

import numpy as np

from simstudy.analysis.cells import CellData
from simstudy.engine.cells import Columns

MEASURES = (
    "prediction",
    "bias",
    "imse",
    "bias2",
    "var_empirical",
    "var_estimated",
    "var_ratio",
    "coverage",
    "non_estimable",
)
PROPORTIONS = ("coverage", "non_estimable")


def coordinates(columns: Columns) -> list[str]:
    return [name for name in columns if re.fullmatch(r"x\d*", name) and columns[name] is not None]


def pointwise_columns(data: CellData) -> Columns:
    """Each measure and its MCSE (m,). `imse` here is the mean squared error at the point.

    With z a prediction less its mean, the influence of the variance is z², of the squared error
    z² + 2 z·bias, and of the variance ratio (v - ratio·z²)/variance; their variances follow from moments.
    """
    constants, sums = data.constants(), data.sums()
    count = int(np.count_nonzero(~np.isnan(data.columns(["ise"]).get("ise", np.empty(0)))))
    if not count:
        return {}
    floor = constants["round_off"]
    with np.errstate(all="ignore"):
        d, d2, d3, d4, v, v2, vd, vd2 = (sums[name] / count for name in ("d", "d2", "d3", "d4", "v", "v2", "vd", "vd2"))
        bias, free = constants["centre"] - constants["truth"] + d, count - 1 or np.nan
        second = d2 - d**2
        random = second > np.maximum(floor, 1e-13 * d2)
        second = np.where(random, second, 0)
        third = np.where(random, d3 - 3 * d * d2 + 2 * d**3, 0)
        excess = np.where(random, d4 - 4 * d * d3 + 6 * d**2 * d2 - 3 * d**4 - second**2, 0)  # Var z²
        variance, mse = second * count / free, second + bias**2
        spread = np.where(v2 - v**2 <= 1e-13 * v2, 0, v2 - v**2)  # Var v
        covariance = np.where(spread > 0, vd2 - 2 * d * vd + d**2 * v - v * second, 0)  # of v and z²
        ratio = np.where(random, v / variance, np.nan)
        lost = sums["non_estimable"] / count
        coverage = np.where(random & ~np.isnan(v), sums["covered"] / (count - sums["non_estimable"]), np.nan)
        measures = {
            "prediction": (constants["centre"] + d, second),
            "bias": (np.where(mse <= floor, 0, bias), second),
            "imse": (np.where(mse <= floor, 0, mse), excess + 4 * bias * third + 4 * bias**2 * second),
            "bias2": (
                np.where(mse <= floor, 0, mse - variance),
                4 * bias**2 * second + 2 * second**2 / count,
            ),
            "var_empirical": (variance, excess),
            "var_estimated": (np.where(v <= floor, 0, v), np.where(v <= floor, 0, spread)),
            "var_ratio": (ratio, (spread - 2 * ratio * covariance + ratio**2 * excess) / variance**2),
            "coverage": (coverage, coverage * (1 - coverage) / (1 - lost)),
            "non_estimable": (lost, lost * (1 - lost)),
        }
        columns = {name: constants[name] for name in coordinates(constants)}
        columns |= {
            "weight": constants["weights"],
            "true_value": constants["truth"],
            "reps": np.full(len(d), data.count),
        }
        columns["n_failed"] = np.full(len(d), data.count - count)
        for name, (value, influence_variance) in measures.items():
            mcse = np.sqrt(np.maximum(influence_variance, 0) / free)
            columns[name], columns[f"{name}_mcse"] = value, np.where(np.isfinite(value), mcse, np.nan)
    return columns
