"""Fitting a model that is linear in its parameters, f(x) = Σ θⱼ φⱼ(x)."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from simstudy.errors import InputError
from simstudy.models.model import Batch, Curve, Fitter, Penalised, Setting, Target, stack, take_rows
from simstudy.numerics.arrays import Array
from simstudy.numerics.batch import fit_batch
from simstudy.numerics.fits import Fits
from simstudy.numerics.kernels import linear_kernel
from simstudy.numerics.problem import Kernel, objective
from simstudy.numerics.quadrature import Quadrature, fine_enough
from simstudy.numerics.smoother import Smoother, smoother

_FEATURES_AT_ONCE = 2**18


@dataclass(frozen=True, kw_only=True)
class LinearModel(Penalised):
    """A subclass gives `basis`, and gets the rest."""

    def basis(self, x: Array, domain: Array) -> Array:
        """φⱼ(xᵢ) as (p, n), for x (n, d)."""
        raise NotImplementedError

    def kernel(self, inputs: int) -> Kernel:
        """What fits redrawn designs. The usual one reads the basis itself; another may work it out."""
        return linear_kernel()

    def features(self, x: Array, domain: Array) -> Array:
        """What the kernel reads (B, k, n), for x (B, n, d)."""
        basis = self.basis(x.reshape(-1, x.shape[2]), domain)
        return basis.reshape(len(basis), *x.shape[:2]).transpose(1, 0, 2)

    def parameter_count(self, inputs: int) -> int:
        return len(self.basis(np.full((1, inputs), 0.5), np.tile([0.0, 1.0], (inputs, 1))))

    def seconds_per_fit(self, n: int, inputs: int, redrawn: bool) -> float | None:
        p = self.parameter_count(inputs)
        return 1e-6 + n * (1e-8 + 2e-10 * p * (p + 20 if redrawn else 1))

    def quadrature(self, truth: Curve, domain: Array) -> Quadrature:
        def functions(x: Array) -> Array:
            return np.vstack([truth(x), self.basis(x, domain)])

        return fine_enough(functions, domain, self._least_nodes(len(domain)))

    def _least_nodes(self, inputs: int) -> int:
        """Enough for squared sines at the highest frequency that p functions can reach."""
        return 2 * round(self.parameter_count(inputs) ** (1 / inputs)) + 32 // inputs**2

    def evaluate(self, theta: Array, x: Array, domain: Array) -> tuple[Array, Array]:
        basis = self.basis(x, domain)
        return theta @ basis, basis

    def is_linear(self, inputs: int) -> bool:
        return True

    def closest(self, target: Target, nodes: Target) -> Fits:
        return replace(self, penalty=0.0).bind(target.setting())(Batch(target.y[None], detail=True))

    def distance(self, target: Target) -> float:
        return np.nan if self.penalty else float(self.misfit(target, target) @ target.weights)

    def misfit(self, own: Target, target: Target) -> Array:
        """The squared errors (m,) of the closest fit to the target."""
        detail = self.closest(target, own).detail
        assert detail
        return detail.residuals[0] ** 2 / target.weights

    def penalty_root(self, basis: Array, domain: Array) -> Array | None:
        """P (p, r) in the penalty ‖Pᵀθ‖², given the weighted basis at the design."""
        return np.sqrt(self.penalty) * np.eye(len(basis)) if self.penalty else None

    def bind(self, setting: Setting) -> Fitter:
        target = setting.target
        at_points = self._finite_basis(setting.points, target.domain, "scored point")
        mean_squares = self._finite_basis(target.x, target.domain, "point of the domain") ** 2 @ target.weights
        typical = np.sqrt(mean_squares / target.weights.sum())
        if setting.x is not None:
            return self._on_design(setting, at_points, typical, setting.x)
        on_own_designs = self._on_own_designs(setting, at_points, typical)

        def fit(batch: Batch) -> Fits:
            assert batch.x is not None
            fitter = self._on_design(setting, at_points, typical, batch.x[0]) if len(batch.x) == 1 else on_own_designs
            return fitter(batch)

        return fit

    def _finite_basis(self, x: Array, domain: Array, where: str) -> Array:
        basis = self.basis(x, domain)
        if not np.isfinite(basis).all():
            term, point = np.argwhere(~np.isfinite(basis))[0]
            raise InputError(f"Term {term + 1} of the model is not finite at the {where} x = {x[point]}.")
        return basis

    def _on_design(self, setting: Setting, at_points: Array, typical: Array, x: Array) -> "OnDesign":
        weights, domain = setting.root_weights, setting.target.domain
        basis = self._finite_basis(x, domain, "design point")
        fitted = smoother(
            basis,
            at_points,
            setting.rule,
            least_scale=typical * _root_of_total_weight(weights, len(x)),
            penalty_root=self.penalty_root(basis if weights is None else basis * weights, domain),
            root_weights=weights,
        )
        return OnDesign(fitted, x, cache(partial(self._on_own_designs, setting, at_points, typical)))

    def _on_own_designs(self, setting: Setting, at_points: Array, typical: Array) -> Fitter:
        """The fitter of batches in which each replicate has a design of its own."""
        domain, p = setting.target.domain, len(at_points)
        kernel, points = self.kernel(len(domain)), self.features(setting.points[None], domain)[0]
        problem, start = objective(p, penalty=self.penalty), np.zeros((1, 1, p))
        step = max(1, _FEATURES_AT_ONCE // (setting.n * len(points)))

        def fit(batch: Batch) -> Fits:
            assert batch.x is not None
            x, y, weights = batch.take(batch.x), batch.take(batch.y), batch.wanted_weights
            parts = [
                fit_batch(
                    kernel,
                    problem,
                    self.features(x[first : first + step], domain),
                    y[first : first + step],
                    start,
                    points,
                    rule=setting.rule,
                    detail=batch.detail,
                    residuals=batch.detail,
                    linear_scale=typical * _root_of_total_weight(setting.root_weights, setting.n),
                    root_weights=None if weights is None else weights[first : first + step],
                )
                for first in range(0, len(y), step)
            ]
            return parts[0] if len(parts) == 1 else stack(parts)

        return fit


def _root_of_total_weight(root_weights: Array | None, n: int) -> float:
    return float(np.sqrt(n) if root_weights is None else np.linalg.norm(root_weights))


@dataclass(frozen=True)
class OnDesign:
    """The fitter of a linear model on a fixed design, whose weights on y are known."""

    smoother: Smoother
    x: Array  # (n, d)
    on_own_designs: Callable[[], Fitter]  # made when first needed

    def __call__(self, batch: Batch) -> Fits:
        if batch.root_weights is not None:  # such replicates share no factorisation, as if their designs differed
            return self.on_own_designs()(replace(batch, x=np.broadcast_to(self.x, (len(batch.y), *self.x.shape))))
        fits = self.smoother.fit(batch.y, batch.detail, batch.detail or not batch.lean)
        return fits if len(batch.wanted) == len(batch.y) else take_rows(fits, batch.rows)
