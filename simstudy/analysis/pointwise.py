"""The measures of a regression study at each scored point, from sums over replicates."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from simstudy.analysis.cells import CellData, Constants
from simstudy.analysis.estimates import Estimate
from simstudy.store.columns import Columns

MEASURES = (
    "prediction",
    "bias",
    "imse",
    "bias2",
    "var_empirical",
    "var_estimated",
    "var_ratio",
    "coverage",
    "width",
    "interval_score",
    "non_estimable",
)
_PROPORTIONS = ("coverage", "non_estimable")
_SIGNED = ("prediction", "bias", "bias2")  # their MCSE may well exceed them
_SQUARES = ("imse", "var_empirical", "var_estimated", "var_ratio")  # their MCSE needs a fourth moment
HEAVY_TAILS = "the noise has no fourth moment"
_POWERS = ("d", "d2", "d3", "d4", "v", "v2", "vd", "vd2")
TOKEN_WEIGHT = 1e-15  # of a model's own nodes together, in a rule that has replaced them
_CANCELLED = 1e-13  # a variance this small beside its mean square is round-off


def at_common_points(cells: Mapping[int, Mapping[str, Any]]) -> Mapping[int, Mapping[str, Any]]:
    """The columns of cells that are to be compared point by point.

    Where `points=auto` gave them different points, each is cut to its model's own nodes. A refined rule keeps
    those, with next to no weight.
    """
    weights = [columns.get("weight") for columns in cells.values()]
    if any(each is None for each in weights) or all(np.array_equal(weights[0], each) for each in weights):  # type: ignore[arg-type]
        return cells

    def own_nodes(columns: Mapping[str, Any]) -> Mapping[str, Any]:
        kept = columns["weight"] <= TOKEN_WEIGHT
        if not kept.any():
            return columns
        return {name: value[kept] if isinstance(value, np.ndarray) else value for name, value in columns.items()}

    return {row: own_nodes(columns) for row, columns in cells.items()}


def pointwise_columns(data: CellData) -> Columns:
    """Each measure and its MCSE (m,). `imse` here is the mean squared error at the point."""
    ise = data.columns(["ise"]).get("ise", np.empty(0))
    count = int(np.count_nonzero(~np.isnan(ise)))
    if not count:
        return {}
    constants = data.constants
    points = len(constants.weights)
    columns = constants.inputs | {
        "weight": constants.weights,
        "true_value": constants.truth,
        "reps": np.full(points, data.count),
        "n_failed": np.full(points, data.count - count),
    }
    sums = data.sums(*_POWERS, "covered", "non_estimable", "w", "w2", "s", "s2")
    with np.errstate(all="ignore"):
        for name, (value, influence_variance) in _measures(sums, constants, count).items():
            mcse = np.sqrt(np.maximum(influence_variance, 0) / (count - 1 or np.nan))
            if name in _SQUARES and constants.heavy_tails:
                mcse = np.where(mcse == 0, 0, np.nan)
            columns[name] = value
            columns[f"{name}_mcse"] = np.where(np.isfinite(value), mcse, np.nan)
    return columns


def _measures(sums: Columns, constants: Constants, count: int) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Each measure (m,), and the variance of its influence over the `count` replicates (m,).

    The sums are of powers of d, a prediction less the centre, and of v, its estimated variance. With
    z = d - mean d, the influence of the variance is z², of the squared error z² + 2 z·bias, and of the
    variance ratio (v - ratio·z²)/variance; their variances follow from moments.
    """
    d, d2, d3, d4, v, v2, vd, vd2 = (sums[name] / count for name in _POWERS)
    floor = constants.round_off

    is_random = d2 - d**2 > np.maximum(floor, _CANCELLED * d2)
    z2 = np.where(is_random, d2 - d**2, 0)
    z3 = np.where(is_random, d3 - 3 * d * d2 + 2 * d**3, 0)
    var_z2 = np.where(is_random, d4 - 4 * d * d3 + 6 * d**2 * d2 - 3 * d**4 - z2**2, 0)
    var_v = _variance(v, v2)
    cov_v_z2 = np.where(var_v > 0, vd2 - 2 * d * vd + d**2 * v - v * z2, 0)

    bias = constants.centre - constants.truth + d
    variance = z2 * count / (count - 1 or np.nan)
    mse = z2 + bias**2
    is_exact = mse <= floor
    ratio = np.where(is_random, v / variance, np.nan)
    lost = sums["non_estimable"] / count
    w, w2, s, s2 = (sums[name] / count for name in ("w", "w2", "s", "s2"))
    is_judged = (is_random | constants.holds_noise) & ~(np.isnan(v) & np.isnan(w))
    coverage = np.where(is_judged, sums["covered"] / (count - sums["non_estimable"]), np.nan)
    return {
        "prediction": (constants.centre + d, z2),
        "bias": (np.where(is_exact, 0, bias), z2),
        "imse": (np.where(is_exact, 0, mse), var_z2 + 4 * bias * z3 + 4 * bias**2 * z2),
        "bias2": (np.where(is_exact, 0, mse - variance), 4 * bias**2 * z2 + 2 * z2**2 / count),
        "var_empirical": (variance, var_z2),
        "var_estimated": (np.where(v <= floor, 0, v), np.where(v <= floor, 0, var_v)),
        "var_ratio": (ratio, (var_v - 2 * ratio * cov_v_z2 + ratio**2 * var_z2) / variance**2),
        "coverage": (coverage, coverage * (1 - coverage) / (1 - lost)),
        "width": (np.where(w**2 <= floor, 0, w), np.where(w**2 <= floor, 0, _variance(w, w2))),
        "interval_score": (np.where(is_exact & (w**2 <= floor), 0, s), np.where(is_exact, 0, _variance(s, s2))),
        "non_estimable": (lost, lost * (1 - lost)),
    }


def _variance(mean: np.ndarray, mean_square: np.ndarray) -> np.ndarray:
    return np.where(mean_square - mean**2 <= _CANCELLED * mean_square, 0, mean_square - mean**2)


def estimate_at(columns: Mapping[str, Any], name: str, point: int) -> Estimate:
    """One figure of `pointwise_columns`, for a claim.

    Sums hold no pairs, so errors at a point add as if perfectly correlated, which is the safe side.
    """
    value, mcse = float(columns[name][point]), float(columns[f"{name}_mcse"][point])
    failed = int(columns["n_failed"][point])
    usable = int(columns["reps"][point]) - failed
    resolution = 1 / usable if name in _PROPORTIONS else 0.0
    # One replicate's influence is at most the MCSE; it is nearly all of a mean only when it dominates.
    is_noisy = name not in (*_PROPORTIONS, *_SIGNED) and mcse > max(0.3, 20 / usable) * abs(value)
    is_sometimes_infinite = math.isinf(value) and columns["non_estimable"][point] < 1
    if name in _SQUARES and usable > 1 and math.isfinite(value) and math.isnan(mcse):
        return Estimate(value, loose=math.nan, caveat=HEAVY_TAILS)
    return Estimate(
        value,
        loose=mcse if math.isfinite(value) else 0.0,
        resolution=resolution,
        slack=failed * (resolution or mcse) if failed else 0.0,
        caveat="a few replicates dominate it" if is_noisy or is_sometimes_infinite else None,
    )
