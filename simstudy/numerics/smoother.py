"""A linear model on a fixed design: factorised once, after which a batch is a few matrix products."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import qr

from simstudy.numerics.arrays import Array, frozen
from simstudy.numerics.delta import invert, noise_scale, to_minimum_norm, unit_variances, weigh_root
from simstudy.numerics.factor import row_dot
from simstudy.numerics.fits import CONVERGED, NOT_FINITE, Detail, Fits, VarianceRule
from simstudy.numerics.jit import jit
from simstudy.numerics.resampling import resampled_variances

_CHUNK = 4096  # observations whose weights at all points are held at once


@dataclass(frozen=True)
class Smoother:
    """θ = Wᵀ U y and ŷ = Uᵀ U y. The k rows of U are orthogonal; without a penalty they have length 1."""

    root: Array  # (p, p): W, then the null space
    column_scale: Array  # (p,)
    hat_basis: Array  # U (k, n)
    shrinkage: Array  # (k,) the squared lengths of U's rows, which are the hat matrix's eigenvalues
    at_points: Array  # W times the basis at the points (k, m)
    unit_variance: Array  # (1, m) for a constant noise scale
    root_weights: Array | None
    rule: VarianceRule

    @cached_property
    def leverage(self) -> Array:
        return np.einsum("kn,kn->n", self.hat_basis, self.hat_basis)

    def fit(self, y: Array, detail: bool = False, parameters: bool = True) -> Fits:
        """Fit each row of y (B, n)."""
        (count, n), rank = y.shape, len(self.hat_basis)
        y = y if self.root_weights is None else y * self.root_weights
        coordinates, power = y @ self.hat_basis.T, self.rule.leverage_power
        rss, unit, kept = np.empty(count), self.unit_variance, None
        if detail or power is not None or not _rss_by_pythagoras(frozen(y), coordinates, self.shrinkage, rss):
            residuals = coordinates @ self.hat_basis
            np.subtract(y, residuals, out=residuals)
            rss = np.einsum("bn,bn->b", residuals, residuals)
            scales = None if power is None else residuals * noise_scale(1.0, self.leverage, power)
            unit = unit if scales is None else self._sandwich(scales)
            kept = self._detail(residuals, scales) if detail else None
        n = n if self.root_weights is None else int(np.count_nonzero(self.root_weights))
        df = np.full(count, n - self.shrinkage @ (2 - self.shrinkage))
        return Fits(
            theta=coordinates @ self.root[:rank] if parameters else np.empty((count, 0)),
            prediction=coordinates @ self.at_points,
            unit_variance=unit,
            multiplier=self.rule.multiplier(rss, df, n),
            rss=rss,
            q=np.full(count, self.shrinkage.sum()),
            df=df,
            status=np.where(np.isfinite(rss), CONVERGED, NOT_FINITE),
            iterations=np.zeros(count, np.int64),
            detail=kept,
        )

    def resampled_variance(self, bits: np.ndarray, resamples: int, scales: Array) -> Array:
        """The variance (B, m) of the predictions over refits to ±scales (B, n), which are weighted already."""
        arrays = frozen(scales), frozen(self.hat_basis), frozen(self.at_points)
        return resampled_variances(frozen(bits, np.uint8), resamples, *arrays)

    def _squared_weights(self, first: int) -> Array:
        return (self.hat_basis[:, first : first + _CHUNK].T @ self.at_points) ** 2

    @cached_property
    def _first_squared_weights(self) -> Array:
        return self._squared_weights(0)

    def _sandwich(self, scales: Array) -> Array:
        """‖a(x)∘s‖² (B, m). All fits share the weights a, so it is a product of matrices."""
        squares = scales * scales
        variance = squares[:, :_CHUNK] @ self._first_squared_weights
        for first in range(_CHUNK, scales.shape[1], _CHUNK):
            variance += squares[:, first : first + _CHUNK] @ self._squared_weights(first)
        variance[:, np.isinf(self.unit_variance[0])] = np.inf
        return variance

    def _detail(self, residuals: Array, scales: Array | None) -> Detail:
        count, rank = len(residuals), len(self.hat_basis)
        roots = np.tile(self.root, (1 if scales is None else count, 1, 1))
        if scales is None:
            roots[0, :rank] *= np.sqrt(self.shrinkage)[:, None]
        else:
            for root, scale in zip(roots, scales, strict=True):
                weigh_root(root, rank, self.hat_basis, scale)
        shared = self.leverage, roots[0], self.column_scale
        leverage, root, column_scale = (np.broadcast_to(each, (count, *each.shape)) for each in shared)
        return Detail(residuals, leverage, root if scales is None else roots, np.full(count, rank), column_scale)


@jit
def _rss_by_pythagoras(y: Array, coordinates: Array, shrinkage: Array, out: Array) -> bool:
    """‖y‖² - Σ (2 - shrinkage) c² spares the residuals. False unless the subtraction keeps eleven digits."""
    for b in range(len(y)):
        total, fitted = row_dot(y, b, b, y.shape[1]), 0.0
        for j in range(len(shrinkage)):
            fitted += (2.0 - shrinkage[j]) * coordinates[b, j] ** 2
        out[b] = total - fitted
        if not out[b] > 1e-5 * total:
            return False
    return True


def smoother(
    basis: Array,
    at_points: Array,
    rule: VarianceRule,
    *,
    least_scale: Array,
    penalty_root: Array | None = None,
    root_weights: Array | None = None,
) -> Smoother:
    """Minimise ‖√w∘(y - basisᵀθ)‖² + ‖penalty_rootᵀθ‖², for basis (p, n) and penalty_root (p, r).

    Where θ is not unique it is the one of least norm. `least_scale` (p,) is the length each row would
    have on a fair design, so that a row of round-off is not scaled up and counted.
    """
    p, n = basis.shape
    system = basis if root_weights is None else basis * root_weights
    system = system if penalty_root is None else np.hstack([system, penalty_root])
    orthogonal, upper = qr(system.T, mode="economic", check_finite=False)
    lower, root, scale = np.zeros((p, p)), np.empty((p, p)), np.empty(p)
    lower[:, : len(upper)] = upper.T
    rank = invert(lower, frozen(least_scale), system.shape[1], root, scale)
    hat_basis = orthogonal[:n].T
    if rank < p or np.triu(root, 1).any():  # W came from the SVD, whose coordinates are not the QR's
        rotation = np.linalg.qr((root[:rank] @ upper.T).T)
        hat_basis = (rotation.Q * np.sign(np.diag(rotation.R))).T @ hat_basis
    if rank < p:
        to_minimum_norm(root, rank)
    shrinkage = np.ones(rank)
    if penalty_root is not None:  # to the Demmler-Reinsch basis
        turn = np.linalg.eigh(hat_basis @ hat_basis.T).eigenvectors.T
        hat_basis, root[:rank] = turn @ hat_basis, turn @ root[:rank]
        shrinkage = np.einsum("kn,kn->k", hat_basis, hat_basis)
    weights = root[:rank] @ at_points
    unit = (shrinkage @ weights**2)[None]
    if rank < p:
        roots, ranks, scales = frozen(root[None]), frozen([rank], np.int64), frozen(scale[None])
        unit[np.isinf(unit_variances(roots, ranks, scales, rule.drop_null_space, frozen(at_points[None])))] = np.inf
    return Smoother(root, scale, np.ascontiguousarray(hat_basis), shrinkage, weights, unit, root_weights, rule)
