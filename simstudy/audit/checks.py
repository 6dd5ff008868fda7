"""An audit takes the fitted model as true. These tests of the residuals ask whether it may."""

from dataclasses import dataclass

import numpy as np

from simstudy.audit.residuals import Residuals, lag_one
from simstudy.numerics.arrays import Array, Integers

_ALPHA = 0.01  # for each of four checks, so a sound model fails one about 4% of the time
_LEAST_DF = 4  # to look for a pattern in
_FEW_DF = 25  # below which Glejser's test is simulated


@dataclass(frozen=True)
class Check:
    name: str
    p_value: float  # NaN where the data are too few to tell
    fault: str  # what a failure would mean

    @property
    def failed(self) -> bool:
        return self.p_value < _ALPHA

    @property
    def finding(self) -> str:
        if np.isnan(self.p_value):
            return "too few rows to tell"
        return self.fault if self.failed else "no sign of it"


def check_residuals(residuals: Residuals, known_scale: bool) -> list[Check]:
    checks = [
        _lack_of_fit(residuals),
        _unequal_variance(residuals),
        _serial_correlation(residuals),
        _wild_row(residuals),
    ]
    if known_scale:
        checks.append(_stated_sigma(residuals))
    return checks


def _lack_of_fit(residuals: Residuals) -> Check:
    p_values = [_test_repeats(residuals)]
    if residuals.df >= _LEAST_DF:
        p_values += _test_waves(residuals)
    return Check("lack of fit", _bonferroni(p_values), "the residuals follow a pattern that the model misses")


def _test_repeats(residuals: Residuals) -> float:
    """The F test of a mean for each distinct x, against the scatter among its repeats."""
    data = residuals.data
    scale = np.broadcast_to(data.scale, len(data.y))
    groups = np.cumsum(data.starts_group) - 1
    between = np.sum(np.bincount(groups, residuals.values * scale) ** 2 / np.bincount(groups, scale**2))
    return _f_test(between, groups[-1] + 1 - len(residuals.span), residuals.rss, residuals.df)


def _test_waves(residuals: Residuals) -> list[float]:
    """F tests of slow waves added to the model: many along a lone input, or a few along each and along the fit."""
    if residuals.data.x.shape[1] == 1 or residuals.data.predictors.form_an_axis:
        directions, count = residuals.ranks[:1], min(len(residuals.span) + 2, residuals.df // 2, 40)
    else:
        directions, count = residuals.ranks, min(3, residuals.df // 2)
    scale = np.broadcast_to(residuals.data.scale, len(residuals.values))
    p_values = []
    for ranks in directions:
        waves = np.cos(np.pi * np.outer(np.arange(1, count + 1), ranks)) * scale
        gains = _orthonormal(residuals.project(waves), float(np.linalg.norm(scale))) @ residuals.values
        p_values.append(_f_test(float(gains @ gains), len(gains), residuals.rss, residuals.df))
    return p_values


def _unequal_variance(residuals: Residuals) -> Check:
    can_tell = residuals.df >= _LEAST_DF and residuals.values.any()
    p_value = _test_glejser(residuals) if can_tell else np.nan
    return Check("unequal variance", p_value, "the noise is larger in some places than in others")


def _test_glejser(residuals: Residuals) -> float:
    """Glejser's test: does the size of the residuals change along the inputs or the fitted values?

    Few residuals are too closely tied to each other for its F distribution, so simulated ones stand in for it.
    """
    n, free = len(residuals.values), residuals.is_free
    terms = np.array([*residuals.ranks, residuals.ranks[0] ** 2])[:, free]
    basis = _orthonormal(terms - terms.mean(axis=1, keepdims=True), np.sqrt(n))

    def explained(values: Array) -> Array:
        """R² of the standardised sizes of residuals (..., n) on the terms."""
        sizes = np.abs(values[..., free]) / np.sqrt(residuals.unfitted[free])
        sizes -= sizes.mean(axis=-1, keepdims=True)
        return np.sum((sizes @ basis.T) ** 2, axis=-1) / np.maximum(np.sum(sizes**2, axis=-1), 1e-300)

    share = float(explained(residuals.values))
    p_value = _f_test(share, len(basis), 1.0, terms.shape[1] - 1)
    if residuals.df >= _FEW_DF or np.isnan(p_value):
        return p_value
    simulated = explained(residuals.project(np.random.default_rng(0).standard_normal((1999, n))))
    return float(1 + np.count_nonzero(simulated >= share)) / (1 + len(simulated))


def _serial_correlation(residuals: Residuals) -> Check:
    orders = residuals.sequences() if residuals.df >= _LEAST_DF else []
    tests = [_test_lag_one(residuals, order) for order in orders]
    _, correlation, _ = min(tests, default=(np.nan,) * 3)
    fault = f"neighbouring residuals have a correlation of {correlation:.2f}"
    return Check("serial correlation", _bonferroni([p_value for p_value, _, _ in tests]), fault)


def excess_correlation(residuals: Residuals) -> tuple[float, float, Integers]:
    """The one-sided p-value of positive correlation, its excess over what fitting leaves, and the order it is in."""
    orders = residuals.sequences() if residuals.df >= _LEAST_DF else []
    tests = [(_test_lag_one(residuals, order), order) for order in orders]
    found = [(p_value * len(tests) / 2, excess, order) for (p_value, _, excess), order in tests if excess > 0]
    return min(found, key=lambda each: each[0], default=(1.0, 0.0, np.arange(len(residuals.values))))


def _test_lag_one(residuals: Residuals, order: Integers) -> tuple[float, float, float]:
    """The p-value, size and excess of the correlation rᵀAr/rᵀr, by its exact moments (Durbin and Watson).

    A averages a row's two neighbours. With M = I - QᵀQ, the mean is tr(MA)/df and the variance
    2(df tr(MAMA) - tr(MA)²)/(df²(df + 2)).
    """
    from scipy.special import ndtr

    df, q = residuals.df, residuals.span[:, order]
    qa = np.zeros_like(q)
    qa[:, 1:] += q[:, :-1] / 2
    qa[:, :-1] += q[:, 1:] / 2
    qaq = qa @ q.T
    trace_ma = -np.trace(qaq)
    trace_mama = (len(order) - 1) / 2 - 2 * np.sum(qa**2) + np.sum(qaq**2)
    sd = np.sqrt(2 * (df * trace_mama - trace_ma**2) / (df**2 * (df + 2)))
    correlation = float(lag_one(residuals.values[order]))
    excess = float(correlation - trace_ma / df)
    return float(2 * ndtr(-abs(excess) / sd)), correlation, excess


def _wild_row(residuals: Residuals) -> Check:
    """The largest deleted t, which sets a row against the fit without it, with Bonferroni's correction."""
    from scipy.special import stdtr

    df, rss = residuals.df, residuals.rss
    if not residuals.show_noise:
        return Check("wild row", np.nan, "")
    squares = residuals.standardised**2
    row = int(squares.argmax())
    t = np.sqrt(squares[row] * (df - 1) / max(rss - squares[row], 1e-30 * rss))
    p_value = min(1.0, 2 * float(stdtr(df - 1, -t)) * int(residuals.is_free.sum()))
    fault = f"row {residuals.data.rows[row]} lies {t:.1f} standard errors from the fit to the others"
    return Check("wild row", p_value, fault)


def _stated_sigma(residuals: Residuals) -> Check:
    """Absolute sigmas make the sum of squares a χ² variable."""
    from scipy.special import chdtr, chdtrc

    rss, df = residuals.rss, residuals.df
    p_value = float(2 * min(chdtr(df, rss), chdtrc(df, rss))) if df else np.nan
    return Check("stated sigma", p_value, f"the scatter is {np.sqrt(rss / max(df, 1)):.2g} times the stated sigma")


def _f_test(gain: float, terms: int, total: float, df: int) -> float:
    """The p-value of `terms` that take `gain` from a sum of squares `total` with `df` degrees of freedom."""
    from scipy.special import fdtrc

    if terms < 1 or df - terms < 2 or not total > 0:
        return np.nan
    explained = max(gain, 0) / terms
    unexplained = max(total - gain, 1e-30 * total) / (df - terms)
    return float(fdtrc(terms, df - terms, explained / unexplained))


def _orthonormal(terms: Array, size: float) -> Array:
    """Rows that span terms (k, n), whose lengths were about `size` before something was projected out of them."""
    _, singular, directions = np.linalg.svd(terms, full_matrices=False)
    return directions[singular > 1e-6 * size]


def _bonferroni(p_values: list[float]) -> float:
    """The p-value of the smallest of several, leaving out the tests that could not be made."""
    made = [each for each in p_values if not np.isnan(each)]
    return min(1.0, min(made) * len(made)) if made else np.nan
