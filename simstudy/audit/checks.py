"""An audit takes the fitted model as true. These tests of the residuals ask whether it may."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from simstudy.audit.observations import Observations
from simstudy.numerics.arrays import Array, Integers

ALPHA = 0.01  # for each of three checks, so a sound model fails one about 3% of the time
_LEAST_DF, _FEW_DF = 4, 25
_SELF_FITTED = 1e-8


@dataclass(frozen=True)
class Check:
    name: str
    p_value: float  # NaN where the data are too few to tell
    finding: str = "too few rows to tell"

    @property
    def failed(self) -> bool:
        return self.p_value < ALPHA


@dataclass(frozen=True)
class Residuals:
    """The weighted residuals r = (I - QᵀQ) y, where the k orthonormal rows of Q span what the model can fit."""

    data: Observations  # sorted
    fitted: Array  # (n,)
    values: Array  # (n,)
    span: Array  # Q (k, n)

    @property
    def df(self) -> int:
        return len(self.values) - len(self.span)

    @cached_property
    def unfitted(self) -> Array:
        """1 - hᵢ, the share of each row's noise variance that is left in its residual."""
        return 1 - np.sum(self.span**2, axis=0)

    @property
    def standardised(self) -> Array:
        """rᵢ/√(1 - hᵢ), which all have the noise's variance; 0 where a row fits itself."""
        return self.values / np.sqrt(np.where(self.unfitted > _SELF_FITTED, self.unfitted, np.inf))

    def project(self, rows: Array) -> Array:
        """What a fit leaves of rows (..., n)."""
        return rows - rows @ self.span.T @ self.span


def check_residuals(residuals: Residuals, known_scale: bool) -> list[Check]:
    checks = [lack_of_fit(residuals), unequal_variance(residuals), serial_correlation(residuals)]
    return [*checks, _stated_sigma(residuals)] if known_scale else checks


def _f_test(gain: float, terms: int, total: float, df: int) -> float:
    """The p-value of `terms` that take `gain` from a sum of squares `total` with `df` degrees of freedom."""
    from scipy.special import fdtrc

    if terms < 1 or df - terms < 2 or not total > 0:
        return np.nan
    return float(fdtrc(terms, df - terms, max(gain, 0) / terms / (max(total - gain, 1e-30 * total) / (df - terms))))


def _orthonormal(terms: Array, size: float) -> Array:
    """Rows that span terms (k, n), whose lengths were about `size` before something was projected out of them."""
    _, singular, directions = np.linalg.svd(terms, full_matrices=False)
    return directions[singular > 1e-6 * size]


def _least(p_values: list[float]) -> float:
    """Bonferroni's p-value for the smallest of several."""
    found = [each for each in p_values if not np.isnan(each)]
    return min(1.0, min(found) * len(found)) if found else np.nan


def _ranks(values: Array) -> Array:
    """Positions in (0, 1), shared by ties. They make a test the same on any scale of x, a logarithmic one too."""
    _, positions, counts = np.unique(values, return_inverse=True, return_counts=True)
    return ((np.cumsum(counts) - counts / 2) / len(values))[positions]


def _directions(residuals: Residuals) -> list[Array]:
    x = residuals.data.x
    return [_ranks(column) for column in (x.T if x.shape[1] == 1 else [*x.T, residuals.fitted])]


def lack_of_fit(residuals: Residuals) -> Check:
    """F tests against the scatter of repeated x, and of slow waves along each input added to the model."""
    data, values, df = residuals.data, residuals.values, residuals.df
    scale = np.broadcast_to(data.scale, len(values))
    groups = np.r_[0, np.cumsum(np.diff(data.x, axis=0).any(axis=1))]
    between = np.sum(np.bincount(groups, values * scale) ** 2 / np.bincount(groups, scale**2))
    p_values = [_f_test(between, groups[-1] + 1 - len(residuals.span), float(values @ values), df)]
    count = min(len(residuals.span) + 2, df // 2, 40) if data.x.shape[1] == 1 else min(3, df // 2)
    for ranks in _directions(residuals) if df >= _LEAST_DF else ():
        waves = np.cos(np.pi * np.outer(np.arange(1, count + 1), ranks)) * scale
        gains = _orthonormal(residuals.project(waves), float(np.linalg.norm(scale))) @ values
        p_values.append(_f_test(float(gains @ gains), len(gains), float(values @ values), df))
    return _worded("lack of fit", _least(p_values), "the residuals follow a pattern that the model misses")


def unequal_variance(residuals: Residuals) -> Check:
    """Glejser's test: does the size of the residuals change along the fitted values or the inputs?

    Few residuals are too closely tied to each other for its F distribution, so simulated ones stand in for it.
    """
    free = residuals.unfitted > _SELF_FITTED
    ranks = [_ranks(column) for column in (*residuals.data.x.T, residuals.fitted)]
    terms, p_value = np.array([*ranks, ranks[0] ** 2])[:, free], np.nan
    if residuals.df >= _LEAST_DF and residuals.values.any():
        basis = _orthonormal(terms - terms.mean(axis=1, keepdims=True), np.sqrt(len(free)))

        def explained(values: Array) -> Array:
            sizes = np.abs(values[..., free]) / np.sqrt(residuals.unfitted[free])
            sizes -= sizes.mean(axis=-1, keepdims=True)
            return np.sum((sizes @ basis.T) ** 2, axis=-1) / np.maximum(np.sum(sizes**2, axis=-1), 1e-300)

        share = float(explained(residuals.values))
        p_value = _f_test(share, len(basis), 1.0, terms.shape[1] - 1)
        if residuals.df < _FEW_DF and not np.isnan(p_value):
            simulated = explained(residuals.project(np.random.default_rng(0).standard_normal((1999, len(free)))))
            p_value = (1 + np.count_nonzero(simulated >= share)) / (1 + len(simulated))
    return _worded("unequal variance", p_value, "the noise is larger in some places than in others")


def lag_one(rows: Array) -> Array:
    """Σ rᵢ rᵢ₊₁ / Σ rᵢ² along the last axis."""
    return np.sum(rows[..., 1:] * rows[..., :-1], axis=-1) / np.maximum(np.sum(rows**2, axis=-1), 1e-300)


def sequences(data: Observations) -> list[Integers]:
    """The orders in which noise might carry over: the data's own, and that of the first input if it has no ties.

    Rows that were sorted by the response say nothing by their order.
    """
    assert data.position is not None
    own, along = np.argsort(data.position), np.arange(len(data.y))
    steps = np.diff(data.y[own])
    orders = [along] if np.diff(data.x[:, 0]).all() else []
    is_along = bool(orders) and (np.array_equal(own, along) or np.array_equal(own[::-1], along))
    is_by_response = ((steps >= 0).all() or (steps <= 0).all()) and (np.diff(data.x[own, 0]) < 0).any()
    return orders if is_along or is_by_response else [own, *orders]


def serial_correlation(residuals: Residuals) -> Check:
    """The lag-one correlation rᵀAr/rᵀr, against its exact mean and variance after fitting (Durbin and Watson).

    With M = I - QᵀQ, the mean is tr(MA)/df and the variance 2(df tr(MAMA) - tr(MA)²)/(df²(df + 2)).
    """
    from scipy.special import ndtr

    df, found = residuals.df, []
    for order in sequences(residuals.data) if df >= _LEAST_DF else ():
        span = residuals.span[:, order]
        padded = np.pad(span, ((0, 0), (1, 1)))
        shifted = (padded[:, 2:] + padded[:, :-2]) / 2  # QA
        inner = shifted @ span.T
        trace, square_trace = -np.trace(inner), (len(order) - 1) / 2 - 2 * np.sum(shifted**2) + np.sum(inner**2)
        spread = np.sqrt(2 * (df * square_trace - trace**2) / (df**2 * (df + 2)))
        correlation = float(lag_one(residuals.values[order]))
        found.append((2 * ndtr(-abs(correlation - trace / df) / spread), correlation))
    correlation = min(found)[1] if found else np.nan
    finding = f"neighbouring residuals have a correlation of {correlation:.2f}"
    return _worded("serial correlation", _least([p_value for p_value, _ in found]), finding)


def _stated_sigma(residuals: Residuals) -> Check:
    """Absolute sigmas make the sum of squares a χ² variable."""
    from scipy.special import chdtr, chdtrc

    rss, df = residuals.values @ residuals.values, residuals.df
    p_value = 2 * min(chdtr(df, rss), chdtrc(df, rss)) if df else np.nan
    return _worded("stated sigma", p_value, f"the scatter is {np.sqrt(rss / max(df, 1)):.2g} times the stated sigma")


def _worded(name: str, p_value: float, finding: str) -> Check:
    if np.isnan(p_value):
        return Check(name, np.nan)
    return Check(name, float(p_value), finding if p_value < ALPHA else "no sign of it")
