"""What a batch of fits returns, and the rule that turns residuals into a variance."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from simstudy.numerics.arrays import Array, Integers

CONVERGED, CAPPED, STALLED, NOT_FINITE = range(4)

STATUS_MESSAGES = {
    CONVERGED: "converged",
    CAPPED: "stopped at the iteration cap",
    STALLED: "stopped where no step lowers the sum of squares, although its gradient is not zero",
    NOT_FINITE: "the model, its derivatives or its predictions are not finite",
}


@dataclass(frozen=True)
class VarianceRule:
    """The noise scales s in Var f̂(x) = ‖a(x)∘s‖², where a(x) holds the prediction's weights on y.

    With `leverage_power` k, sᵢ = rᵢ/(1 - hᵢ)ᵏ: HC0 for k = 0, HC3 for k = 1. Without, s² is one number:
    RSS/df ("unbiased"), RSS/n ("mle") or sigma² ("known"). `drop_null_space` ignores the part of a
    gradient that the data do not determine, which otherwise makes the variance infinite.
    """

    scale: str = "unbiased"
    sigma: float = 1.0
    leverage_power: float | None = None
    drop_null_space: bool = False

    @property
    def compiled_power(self) -> float:
        """`leverage_power` for compiled code: negative for a constant scale."""
        return -1.0 if self.leverage_power is None else float(self.leverage_power)

    def multiplier(self, rss: Array, df: Array, n: int | Integers) -> Array:
        """The factor (B,) on each fit's unit variance; NaN where no residual is left to estimate it."""
        if self.scale == "known":
            return np.full(len(rss), self.sigma**2)
        df = df if df.min() > 1e-6 else np.where(df > 1e-6, df, np.nan)
        if self.leverage_power is not None:
            return df / df
        return rss / df if self.scale == "unbiased" else rss / n * (df / df)

    def quantile(self, df: Array, level: float = 0.95) -> Array:
        """Half-widths (B,) in standard errors: Student's t for the unbiased scale, otherwise normal."""
        if self.scale != "unbiased":
            return np.full(len(df), _quantile(np.inf, level))
        if (df == df[0]).all():
            return np.full(len(df), _quantile(float(df[0]), level))
        distinct, positions = np.unique(df, return_inverse=True)
        return np.array([_quantile(float(each), level) for each in distinct])[positions]


@lru_cache(maxsize=256)
def _quantile(df: float, level: float) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(df, 0.5 + level / 2)) if df > 1e-6 else np.nan


@dataclass(frozen=True)
class Detail:
    """What a fit keeps only on request.

    The first `rank` rows W of a root give a gradient g its unit variance ‖Wg‖²; the other rows span the
    directions that the data do not determine. See `delta.variance_of`.
    """

    residuals: Array  # (B, n), times √weight
    leverage: Array  # (B, n)
    root: Array  # (B, p, p)
    rank: Integers  # (B,)
    column_scale: Array  # (B, p)


@dataclass(frozen=True)
class Fits:
    """B fits of p parameters, each predicting at m points."""

    theta: Array  # (B, p)
    prediction: Array  # (B, m)
    unit_variance: Array  # (B, m), or (1, m) when shared; inf where not estimable
    multiplier: Array  # (B,)
    rss: Array  # (B,)
    q: Array  # (B,) tr S, which is the rank when there is no penalty
    df: Array  # (B,) residual degrees of freedom, n - 2 tr S + tr SSᵀ
    status: Integers  # (B,)
    iterations: Integers  # (B,)
    detail: Detail | None = None
    selected_size: Integers | None = None  # (B,)
    failure: np.ndarray | None = None  # (B,) reasons, where the status is not reason enough
    warning: np.ndarray | None = None  # (B,)

    @property
    def variance(self) -> Array:
        """The estimated variance (B, m) of each prediction."""
        return scaled_variance(self.unit_variance, self.multiplier)


def scaled_variance(unit_variance: Array, multiplier: Array) -> Array:
    """unit_variance (B, m) times multiplier (B,); what is not estimable stays infinite."""
    if (multiplier > 0).all():
        return unit_variance * multiplier[:, None]
    with np.errstate(invalid="ignore"):
        return np.where(np.isinf(unit_variance), np.inf, unit_variance * multiplier[:, None])
