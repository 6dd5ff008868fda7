"""The penalised cubic regression spline."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from simstudy.errors import InputError, number, whole
from simstudy.models.linear import LinearModel
from simstudy.models.model import Batch, Curve, Setting, Target, stack
from simstudy.models.selection import check_criterion
from simstudy.numerics.arrays import Array
from simstudy.numerics.fits import Fits
from simstudy.numerics.quadrature import Quadrature, fine_enough, gauss


@dataclass(frozen=True, kw_only=True)
class Spline(LinearModel):
    """Minimises Σ (y - g(x))² + λ ∫ g″² dx over cubic splines with equally spaced interior `knots`.

    λ is solved so that tr S = `size`. With several inputs g is a sum of one spline per input.
    """

    size: float = 15
    knots: int = 250
    select: str | None = None
    least_size: ClassVar[int] = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        number("model_size", self.size, least=self.least_size)
        object.__setattr__(self, "knots", whole("model.knots", self.knots, least=0, most=2000))
        check_criterion(self.select)

    def _b_splines(self, limits: Array) -> Any:
        from scipy.interpolate import BSpline

        knots = np.pad(np.linspace(limits[0], limits[1], self.knots + 2), 3, mode="edge")
        return BSpline(knots, np.eye(self.knots + 4), 3)

    def basis(self, x: Array, domain: Array) -> Array:
        # B-splines sum to one, so each input after the first drops one to keep the sum identifiable.
        return np.vstack([self._b_splines(limits)(x[:, j]).T[min(j, 1) :] for j, limits in enumerate(domain)])

    def _roughness_root(self, domain: Array) -> Array:
        """P (p, r) with ‖Pᵀθ‖² = ∫ g″² dx. Two Gauss nodes per piece are exact, as g″ is linear there."""
        from scipy.linalg import block_diag

        blocks = []
        for j, limits in enumerate(domain):
            rule = gauss(2, limits[None], self.knots + 1)
            curvature = self._b_splines(limits)(rule.x[:, 0], nu=2).T
            blocks.append(curvature[min(j, 1) :] * np.sqrt(rule.weights * (limits[1] - limits[0])))
        return block_diag(*blocks)

    def smoothing(self, basis: Array, domain: Array) -> float:
        """The λ at which tr S = size, for the basis (p, n) at the design.

        In the basis that diagonalises both the Gram matrix G and the penalty Ω, with μ the share of
        G + cΩ that is penalty, tr S = Σ (1 - μ) / (1 - μ + μ λ/c).
        """
        from scipy.linalg import LinAlgError, eigh
        from scipy.optimize import brentq

        root, straight = self._roughness_root(domain), len(domain) + 1
        gram, roughness = basis @ basis.T, root @ root.T
        balance = np.trace(gram) / np.trace(roughness)
        try:
            shares = eigh(balance * roughness, gram + balance * roughness, eigvals_only=True)[straight:]
        except LinAlgError:
            raise InputError("A spline needs a design in which every input varies on its own.") from None
        shares = np.maximum(shares[shares < 1 - 1e-10], 1e-18)
        if not straight <= self.size <= straight + len(shares):
            raise InputError(
                f"A spline's `model_size` must lie between {straight} and {straight + len(shares)} "
                f"for this design and {self.knots} knots, not {self.size:g}."
            )
        if not len(shares):
            return float(balance)
        wanted = np.clip(self.size - straight, 1e-7, len(shares) - 1e-7)

        def excess(log_ratio: float) -> float:
            return np.sum((1 - shares) / (1 - shares + shares * np.exp(log_ratio))) - wanted

        return float(balance * np.exp(brentq(excess, -80, 80, xtol=1e-13)))

    def penalty_root(self, basis: Array, domain: Array) -> Array | None:
        root = np.sqrt(self.smoothing(basis, domain)) * self._roughness_root(domain)
        ridge = super().penalty_root(basis, domain)
        return root if ridge is None else np.hstack([root, ridge])

    def parameter_count(self, inputs: int) -> int:
        return inputs * (self.knots + 3) + 1

    def seconds_per_fit(self, n: int, inputs: int, redrawn: bool) -> float | None:
        return 0.05 if redrawn else 2e-5 + 5e-8 * n

    def quadrature(self, truth: Curve, domain: Array) -> Quadrature:
        return fine_enough(lambda x: truth(x)[None], domain, 4, pieces=self.knots + 1)

    def distance(self, target: Target) -> float:
        return np.nan

    def _fit_redrawn(self, setting: Setting, at_points: Array, typical: Array, batch: Batch) -> Fits:
        assert batch.x is not None
        if len(batch.x) == 1:
            return super()._fit_redrawn(setting, at_points, typical, batch)
        fitters = (self._on_design(setting, at_points, typical, batch.x[row]) for row in batch.wanted)
        singles = (Batch(batch.y[row : row + 1], detail=batch.detail) for row in batch.wanted)
        return stack([fitter(single) for fitter, single in zip(fitters, singles, strict=True)])
