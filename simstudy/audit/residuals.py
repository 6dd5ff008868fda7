"""A fit's residuals, with what the fit has taken out of them. The checks test them and the noises imitate them."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from simstudy.fit.observations import Observations, bind
from simstudy.fit.result import Fit
from simstudy.models.linear import OnDesign
from simstudy.models.targets import Quantity
from simstudy.numerics.arrays import Array, Integers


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

    @property
    def rss(self) -> float:
        return float(self.values @ self.values)

    @property
    def show_noise(self) -> bool:
        """Whether there are two or more to compare, and they are more than round-off."""
        return self.df >= 2 and self.rss > 1e-26 * self.data.sum_of_squares

    @cached_property
    def unfitted(self) -> Array:
        """1 - hᵢ, the share of each row's noise variance that is left in its residual."""
        return 1 - np.sum(self.span**2, axis=0)

    @property
    def is_free(self) -> np.ndarray:
        """Which rows do not fit themselves, as the only row of a group would."""
        return self.unfitted > 1e-8

    @property
    def standardised(self) -> Array:
        """rᵢ/√(1 - hᵢ), which all have the noise's variance; 0 where a row fits itself."""
        return self.values / np.sqrt(np.where(self.is_free, self.unfitted, np.inf))

    @cached_property
    def ranks(self) -> list[Array]:
        """The rows' places in (0, 1) along each input, then along the fitted values.

        They make a test the same on any scale of x, a logarithmic one too.
        """
        return [_ranks(column) for column in (*self.data.x.T, self.fitted)]

    def project(self, rows: Array) -> Array:
        """What a fit leaves of rows (..., n)."""
        return rows - rows @ self.span.T @ self.span

    def sequences(self) -> list[Integers]:
        """The orders in which noise might carry over: the data's own, and that of the first input if it has no ties."""
        x, own = self.data.x[:, 0], self.data.own_order
        along_x = [np.arange(len(x))] if np.diff(x).all() else []
        if along_x and _is_monotone(own):
            return along_x
        is_sorted_by_response = _is_monotone(self.data.y[own]) and (np.diff(x[own]) < 0).any()
        if is_sorted_by_response:  # so their order says nothing about the noise
            return along_x
        return [own, *along_x]


def residuals_of(fit: Fit) -> Residuals:
    data = fit.data.sorted()
    fitted, gradients = fit.curve.evaluate(fit.theta, data.x)
    span = _span(fit, data, gradients)
    values = (data.y - fitted) * data.scale
    return Residuals(data, np.array(fitted), values - span @ values @ span, span)


def _span(fit: Fit, data: Observations, gradients: Array) -> Array:
    """Q (k, n). A penalised fit takes only a share of some directions; those it takes a tenth of count as fitted."""
    if fit.curve.is_penalised:
        fitter = bind(fit.curve.model, fit.curve.domain, data, data.x[:1], fit.rule)
        if isinstance(fitter, OnDesign):
            _, shares, directions = np.linalg.svd(fitter.smoother.hat_basis, full_matrices=False)
            return directions[shares**2 > 0.1]
    assert fit.fits.detail
    scaled = gradients * data.scale / fit.fits.detail.column_scale[0][:, None]
    _, _, directions = np.linalg.svd(scaled, full_matrices=False)
    return directions[: round(fit.rank)]


def deciding_rows(fit: Fit, residuals: Residuals, quantities: Sequence[Quantity], count: int) -> dict[int, Hashable]:
    """For those of the first `count` targets that have one, the row whose loss would add over half to its variance.

    If the target is Σ cᵢ yᵢ on the tangent plane, losing row i adds cᵢ²/(1 - hᵢ) to Σ c². An error in that row of
    three deleted t, which the check for a wild row lets pass, then moves the target by over two standard errors.
    """
    assert fit.fits.detail
    data, scale = residuals.data, fit.fits.detail.column_scale[0][:, None]
    tangents = (fit.curve.evaluate(fit.theta, data.x)[1] * data.scale / scale) @ residuals.span.T
    inverse, left = np.linalg.pinv(tangents), np.maximum(residuals.unfitted, 1e-8)
    found = {}
    with np.errstate(all="ignore"):
        slopes = [each.gradients(fit.theta[None]) for each in quantities]
        for j, slope in enumerate(np.hstack([each.reshape(each.shape[-2:]) / scale for each in slopes]).T[:count]):
            squares = (inverse @ slope @ residuals.span) ** 2
            added = squares / left
            if added.max() > 0.5 * squares.sum():
                found[j] = data.rows[int(added.argmax())]
    return found


def lag_one(rows: Array) -> Array:
    """Σ rᵢ rᵢ₊₁ / Σ rᵢ² along the last axis."""
    return np.sum(rows[..., 1:] * rows[..., :-1], axis=-1) / np.maximum(np.sum(rows**2, axis=-1), 1e-300)


def _ranks(values: Array) -> Array:
    """Positions in (0, 1), shared by ties."""
    _, positions, counts = np.unique(values, return_inverse=True, return_counts=True)
    return ((np.cumsum(counts) - counts / 2) / len(values))[positions]


def _is_monotone(values: np.ndarray) -> bool:
    steps = np.diff(values)
    return bool((steps >= 0).all() or (steps <= 0).all())
