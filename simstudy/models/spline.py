"""The penalised cubic regression spline."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from simstudy.errors import InputError, number, whole
from simstudy.models.linear import LinearModel
from simstudy.models.model import Batch, Curve, Fitter, Setting, Target, stack
from simstudy.models.selection import check_criterion
from simstudy.numerics.arrays import Array
from simstudy.numerics.banded import WIDTH, Band, Smoothing, SplineFit, fit_spline, triangle
from simstudy.numerics.fits import CONVERGED, NOT_FINITE, Fits, VarianceRule
from simstudy.numerics.quadrature import Quadrature, fine_enough, gauss, lattice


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

    def _knots(self, limits: Array) -> Array:
        return np.pad(np.linspace(limits[0], limits[1], self.knots + 2), 3, mode="edge")

    def _b_splines(self, limits: Array) -> Any:
        from scipy.interpolate import BSpline

        return BSpline(self._knots(limits), np.eye(self.knots + 4), 3)

    def _band(self, x: Array, limits: Array) -> Band:
        """The basis of one input at x (n,), without its zeros."""
        from scipy.interpolate import BSpline

        sparse = BSpline.design_matrix(x, self._knots(limits), 3, extrapolate=True)
        return Band(sparse.indices[::WIDTH].astype(np.int64), sparse.data.reshape(-1, WIDTH))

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
        # Across a gap in the design, round-off can pass for a direction that the data see; their rank rules it out.
        shares = shares[: max(np.linalg.matrix_rank(gram, hermitian=True) - straight, 0)]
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

    def parameters(self, inputs: int) -> tuple[str, ...]:
        return ()

    @property
    def is_penalised(self) -> bool:
        return True

    def seconds_per_fit(self, n: int, inputs: int, redrawn: bool) -> float | None:
        if not redrawn:
            return 2e-5 + 5e-8 * n
        return 5e-4 + 2e-7 * n if self._is_banded(inputs) else 0.05

    def _is_banded(self, inputs: int) -> bool:
        return inputs == 1 and not self.penalty and self.size > 2.01

    def quadrature(self, truth: Curve, domain: Array) -> Quadrature:
        return fine_enough(lambda x: truth(x)[None], domain, 4, pieces=self.knots + 1)

    def misfit(self, own: Target, target: Target) -> Array:
        return np.full(len(target.y), np.nan)

    def _on_own_designs(self, setting: Setting, at_points: Array, typical: Array) -> Fitter:
        def dense(batch: Batch) -> Fits:
            assert batch.x is not None
            designs, weights = batch.take(batch.x), batch.wanted_weights
            settings = (
                [setting] * len(designs) if weights is None else [replace(setting, root_weights=w) for w in weights]
            )
            fitters = (self._on_design(own, at_points, typical, x) for own, x in zip(settings, designs, strict=True))
            singles = (Batch(y[None], detail=batch.detail) for y in batch.take(batch.y))
            return stack([fitter(single) for fitter, single in zip(fitters, singles, strict=True)])

        domain = setting.target.domain
        if not self._is_banded(len(domain)):
            return dense
        first = np.arange(self.knots + 1).repeat(2)  # each piece has two nodes, and begins at its own B-spline
        curvature = np.take_along_axis(self._roughness_root(domain).T, first[:, None] + np.arange(WIDTH), axis=1)
        penalty = Band(first, np.ascontiguousarray(curvature))
        roughness = triangle(penalty, len(at_points), np.ones(len(first)), np.zeros(len(first)))
        even = lattice(max(min(setting.n, 5000), 2 * self.knots + 8), domain, ends=False)
        total_weight = setting.n if setting.root_weights is None else float(np.sum(setting.root_weights**2))
        guess = self.smoothing(self.basis(even, domain), domain) * total_weight / len(even)
        band = partial(self._band, limits=domain[0])
        smoothing = Smoothing(roughness, float(self.size), guess)
        return partial(_fit_banded, band, band(setting.points[:, 0]), smoothing, setting.rule, dense)


def _fit_banded(
    band: Callable[[Array], Band], points: Band, smoothing: Smoothing, rule: VarianceRule, dense: Fitter, batch: Batch
) -> Fits:
    """One input's splines, each on its own design. The `dense` fit gives any detail, and copes at the limits."""
    assert batch.x is not None
    if batch.detail:
        return dense(batch)
    x, y = batch.take(batch.x)[..., 0], batch.take(batch.y)
    order = np.argsort(x, axis=1, kind="stable")
    x, y = np.take_along_axis(x, order, axis=1), np.take_along_axis(y, order, axis=1)
    first, values = band(x.ravel())
    values, weighted, weights = values.reshape(*x.shape, WIDTH), y, batch.wanted_weights
    if weights is not None:
        weights = np.take_along_axis(weights, order, axis=1)
        values, weighted = values * weights[..., None], y * weights
    results = []
    for row, columns in enumerate(first.reshape(x.shape)):
        kept = slice(None) if weights is None else weights[row] > 0
        result = fit_spline(
            Band(columns[kept], values[row, kept]), weighted[row, kept], points, smoothing, rule.compiled_power
        )
        if np.isnan(result.q):
            own = None if weights is None else weights[row, None]
            fits = dense(Batch(y[row, None], x=x[row, None, :, None], root_weights=own))
            result = SplineFit(*(getattr(fits, name)[0] for name in SplineFit._fields))
        results.append(result)
    theta, prediction, unit, rss, q, df = map(np.array, zip(*results, strict=True))
    status = np.where(np.isfinite(rss), CONVERGED, NOT_FINITE)
    return Fits(
        theta, prediction, unit, rule.multiplier(rss, df, batch.observed), rss, q, df, status, np.zeros_like(status)
    )
