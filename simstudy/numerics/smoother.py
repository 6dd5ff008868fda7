"""A linear model on a fixed design: factorised once, after which a batch is a few matrix products."""

from dataclasses import dataclass

import numpy as np

from simstudy.numerics.arrays import Array, frozen
from simstudy.numerics.delta import invert, noise_scale, to_minimum_norm, unit_variances, weigh_root
from simstudy.numerics.fits import CONVERGED, NOT_FINITE, Detail, Fits, VarianceRule

_CHUNK = 4096  # observations whose weights at all points are held at once


@dataclass(frozen=True)
class Smoother:
    """θ = Wᵀ U y and ŷ = Uᵀ U y. Without a penalty the k rows of U are orthonormal."""

    root: Array  # (p, p): W, then the null space
    column_scale: Array  # (p,)
    hat_basis: Array  # U (k, n)
    at_points: Array  # W times the basis at the points (k, m)
    constant_root: Array  # (p, p): the root for a constant noise scale
    unit_variance: Array  # (1, m) for a constant noise scale
    root_weights: Array | None
    q: float
    df: float
    penalised: bool
    rule: VarianceRule

    def fit(self, y: Array, detail: bool = False) -> Fits:
        """Fit each row of y (B, n)."""
        (count, n), rank = y.shape, len(self.hat_basis)
        y = y if self.root_weights is None else y * self.root_weights
        coordinates = y @ self.hat_basis.T
        power, total = self.rule.leverage_power, np.einsum("bn,bn->b", y, y)
        # Pythagoras spares the residuals, as long as the subtraction keeps eleven digits.
        rss = total - np.einsum("bk,bk->b", coordinates, coordinates)
        unit, kept = self.unit_variance, None
        if detail or power is not None or self.penalised or not (rss > 1e-5 * total).all():
            residuals = coordinates @ self.hat_basis
            np.subtract(y, residuals, out=residuals)
            rss = np.einsum("bn,bn->b", residuals, residuals)
            if detail or power is not None:
                leverage = np.einsum("kn,kn->n", self.hat_basis, self.hat_basis)
                scales = None if power is None else noise_scale(residuals, leverage, power)
                unit = unit if scales is None else self._sandwich(scales)
                kept = self._detail(residuals, leverage, scales) if detail else None
        df = np.full(count, self.df)
        return Fits(
            theta=coordinates @ self.root[:rank],
            prediction=coordinates @ self.at_points,
            unit_variance=unit,
            multiplier=self.rule.multiplier(rss, df, n),
            rss=rss,
            q=np.full(count, self.q),
            df=df,
            status=np.where(np.isfinite(rss), CONVERGED, NOT_FINITE),
            iterations=np.zeros(count, np.int64),
            detail=kept,
        )

    def _sandwich(self, scales: Array) -> Array:
        """‖a(x)∘s‖² (B, m). All fits share the weights a, so it is a product of matrices."""
        variance = np.zeros((len(scales), self.at_points.shape[1]))
        for first in range(0, scales.shape[1], _CHUNK):
            rows = slice(first, first + _CHUNK)
            variance += scales[:, rows] ** 2 @ (self.hat_basis[:, rows].T @ self.at_points) ** 2
        return np.where(np.isinf(self.unit_variance), np.inf, variance)

    def _detail(self, residuals: Array, leverage: Array, scales: Array | None) -> Detail:
        count, rank = len(residuals), len(self.hat_basis)
        roots = np.broadcast_to(self.constant_root, (count, *self.root.shape))
        if scales is not None:
            roots = np.tile(self.root, (count, 1, 1))
            for root, scale in zip(roots, scales, strict=True):
                weigh_root(root, rank, self.hat_basis.copy(), scale)
        column_scale = np.broadcast_to(self.column_scale, (count, len(self.root)))
        leverages = np.broadcast_to(leverage, residuals.shape)
        return Detail(residuals, leverages, roots, np.full(count, rank), column_scale)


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
    from scipy.linalg import qr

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
    hat_basis, constant_root = np.ascontiguousarray(hat_basis), root.copy()
    trace = square_trace = float(rank)
    if penalty_root is not None:
        overlap = hat_basis @ hat_basis.T
        trace, square_trace = float(np.trace(overlap)), float(np.sum(overlap**2))
        weigh_root(constant_root, rank, hat_basis.copy(), np.ones(n))
    roots, ranks, scales = frozen(constant_root[None]), frozen([rank], np.int64), frozen(scale[None])
    return Smoother(
        root=root,
        column_scale=scale,
        hat_basis=hat_basis,
        at_points=root[:rank] @ at_points,
        constant_root=constant_root,
        unit_variance=unit_variances(roots, ranks, scales, rule.drop_null_space, frozen(at_points[None])),
        root_weights=root_weights,
        q=trace,
        df=n - 2 * trace + square_trace,
        penalised=penalty_root is not None,
        rule=rule,
    )
