"""A Python function as a model: scipy minimises, and its derivatives come from differences."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from simstudy.errors import InputError
from simstudy.models.formula import Formula
from simstudy.models.model import Batch, Curve, Fitter, Setting, Target, stack
from simstudy.models.search import guesses, thinned
from simstudy.numerics.arrays import Array
from simstudy.numerics.fits import CAPPED, CONVERGED, NOT_FINITE, STALLED, Fits
from simstudy.numerics.quadrature import Quadrature, fine_enough
from simstudy.numerics.smoother import smoother

_DIFFERENCING_ERROR = 1e-10  # a scaled singular value below this share of the largest is no evidence of rank


def five_point(function: Callable[[Array], Any], theta: Array, j: int, step: float) -> tuple[Array, Array]:
    """∂function/∂θⱼ with an error of order step⁴, and the two-point estimate's distance from it."""
    step = (theta[j] + step) - theta[j]
    move = step * (np.arange(len(theta)) == j)
    near = (function(theta + move) - function(theta - move)) / (2 * step)
    far = (function(theta + 2 * move) - function(theta - 2 * move)) / (4 * step)
    return near + (near - far) / 3, (near - far) / 3


def _derivative(function: Callable[[Array], Array], theta: Array, j: int, values: Array) -> Array:
    """The step grows until the change clears round-off, and shrinks where the function bends within it."""
    step, size, may_grow = 1e-3 * (abs(theta[j]) or 1.0), np.linalg.norm(values), True
    for _ in range(14):
        slope, error = five_point(function, theta, j, step)
        change = step * np.linalg.norm(slope)
        if not step * np.linalg.norm(error) <= 1e-6 * change + 1e-13 * size:
            step, may_grow = step / 10, False
        elif may_grow and change <= 1e-4 * size:
            step *= 30
        else:
            return slope
    for sign in (1, -1):  # the function may exist on one side only
        step = sign * 1e-8 * (abs(theta[j]) or 1.0)
        if not np.isfinite(slope).all():
            slope = (function(theta + step * (np.arange(len(theta)) == j)) - values) / step
    return slope


@dataclass(frozen=True, kw_only=True)
class Function:
    """`function(*inputs, **parameters)`, with one array for each input."""

    function: Callable[..., Any]
    names: tuple[str, ...]
    start: Mapping[str, float] | None = None
    bounds: Mapping[str, Sequence[float | None]] | None = None
    max_iter: int = 500
    tol: float = 1e-8

    def limits(self) -> tuple[Array, Array]:
        """The bounds as arrays. A formula in the same parameters checks them, with the start and the settings."""
        checked = Formula(
            expr="+".join(self.names), inputs=["1"], start=self.start, bounds=self.bounds, max_iter=self.max_iter
        )
        return checked.limits(1)

    def values(self, theta: Array, x: Array) -> Array:
        with np.errstate(all="ignore"):
            values = np.asarray(self.function(*x.T.copy(), **dict(zip(self.names, theta, strict=True))), float)
        if values.shape not in ((), (len(x),)):
            raise InputError(f"The function must give one number per row, not an array of shape {values.shape}.")
        return np.broadcast_to(values, len(x))

    def evaluate(self, theta: Array, x: Array) -> tuple[Array, Array]:
        """Values (m,) and gradients (p, m)."""
        values = self.values(theta, x)
        finite, gradients = np.isfinite(values), np.full((len(theta), len(x)), np.nan)
        with np.errstate(all="ignore"):
            for j in range(len(theta) if finite.any() else 0):
                gradients[j, finite] = _derivative(partial(self.values, x=x[finite]), theta, j, values[finite])
        return values, gradients

    def parameter_count(self, inputs: int) -> int:
        return len(self.names)

    def seconds_per_fit(self, n: int, inputs: int, redrawn: bool) -> float | None:
        return None

    def quadrature(self, truth: Curve, domain: Array) -> Quadrature:
        return fine_enough(lambda x: truth(x)[None], domain, 200 if len(domain) == 1 else 1)

    def distance(self, target: Target) -> float:
        return self._descend(target, self._start(target))[1]

    def search(self, target: Target) -> Array:
        """Short descents from the most promising of many random starts; the best of them."""
        sample, brief = thinned(target), replace(self, max_iter=40, tol=1e-6)
        starts = np.clip(guesses(sample, 1000, len(self.names)), *self.limits())
        with np.errstate(all="ignore"):
            misfit = [(sample.y - self.values(start, sample.x)) ** 2 @ sample.weights for start in starts]
        chosen = [starts[0], *starts[np.argsort(misfit)[:24]]]
        return min((brief._descend(sample, start) for start in chosen), key=lambda found: found[1])[0]

    def _start(self, target: Target) -> Array:
        return np.array([self.start[name] for name in self.names], float) if self.start else self.search(target)

    def _descend(self, target: Target, start: Array) -> tuple[Array, float]:
        return self._minimise(target.x, target.y, np.sqrt(target.weights), start)[:2]

    def _minimise(self, x: Array, y: Array, scale: Any, start: Array) -> tuple[Array, float, int, int]:
        """θ, the sum of squares, the status and the steps taken.

        scipy sees u = 1 + (θ - start)/unit, where a unit moves the fit by the size of its first residuals. Its
        tolerances and first step then depend neither on the user's units nor on how small the start is.
        """
        from scipy.optimize import least_squares

        (lower, upper), (values, gradients) = self.limits(), self.evaluate(start, x)
        with np.errstate(all="ignore"):
            size, lengths = np.linalg.norm(scale * (y - values)) or 1.0, np.linalg.norm(scale * gradients, axis=1)
            if not np.isfinite(size + lengths.sum()):
                return start, np.inf, NOT_FINITE, 0
            unit = np.where(lengths > 0, size / lengths, np.where(start == 0, 1.0, np.abs(start)))

            def theta_at(u: Array) -> Array:
                return np.clip(start + unit * (u - 1), lower, upper)

            result = least_squares(
                lambda u: scale * (self.values(theta_at(u), x) - y) / size,
                np.ones(len(start)),
                lambda u: np.nan_to_num(scale * self.evaluate(theta_at(u), x)[1]).T * unit / size,
                (1 + (lower - start) / unit, 1 + (upper - start) / unit),
                x_scale="jac",
                ftol=max(self.tol, 1e-15),
                xtol=1e-15,
                gtol=1e-15,
                max_nfev=max(self.max_iter, 1),
            )
            theta = theta_at(result.x)
            # scipy stays strictly inside the bounds, so one that it is pressing on is a hair away.
            held = np.where(result.grad > 0, lower, upper)
            is_held = np.abs(theta - held) < 1e-7 * unit
            promise = np.where(is_held, 0, result.grad**2) / np.maximum(np.sum(result.jac**2, axis=0), 1e-300)
            is_flat = promise.max() <= 1e-5 * result.cost + 1e-24 * np.sum((scale * y / size) ** 2)
        status = CAPPED if result.status == 0 else CONVERGED if is_flat else STALLED
        return np.where(is_held, held, theta), 2 * result.cost * size**2, status, result.nfev

    def bind(self, setting: Setting) -> Fitter:
        return partial(self._fit_rows, setting, self._start(setting.target))

    def _fit_rows(self, setting: Setting, start: Array, batch: Batch) -> Fits:
        start = start if batch.start is None else batch.start
        designs: Any = [setting.x] if batch.x is None else batch.x
        weights: Any = [setting.root_weights] if batch.root_weights is None else batch.root_weights
        settings = {row: replace(setting, root_weights=weights[row % len(weights)]) for row in batch.wanted}
        fits = stack(
            [self._fit(own, designs[row % len(designs)], batch.y[row], start) for row, own in settings.items()]
        )
        return fits if batch.detail else replace(fits, detail=None)

    def _fit(self, setting: Setting, x: Array, y: Array, start: Array) -> Fits:
        """The variances are those of the linear model that touches the function at the solution."""
        scale = 1.0 if setting.root_weights is None else setting.root_weights
        theta, _, status, steps = self._minimise(x, y, scale, start)
        values, gradients = self.evaluate(theta, np.vstack([x, setting.points]))
        if status == NOT_FINITE or not np.isfinite(gradients).all():
            status, values, gradients = NOT_FINITE, np.full_like(values, np.nan), np.ones_like(gradients)
        tangent = smoother(
            _without_noise(gradients[:, : len(x)] * scale),
            gradients[:, len(x) :],
            setting.rule,
            least_scale=np.zeros(len(theta)),
        )
        residuals = (y - values[: len(x)]) * scale
        fits = tangent.fit(residuals[None], detail=True)
        assert fits.detail
        rss, weightless = np.array([residuals @ residuals]), int(np.sum(scale == 0))
        return replace(
            fits,
            theta=theta[None],
            prediction=values[None, len(x) :],
            rss=rss,
            df=fits.df - weightless,
            multiplier=setting.rule.multiplier(rss, fits.df - weightless, len(x) - weightless),
            status=np.array([status]),
            iterations=np.array([steps]),
            detail=replace(fits.detail, residuals=residuals[None]),
        )


def _without_noise(jacobian: Array) -> Array:
    """The Jacobian (p, n) without the directions that only the error of differencing gives it."""
    lengths = np.linalg.norm(jacobian, axis=1, keepdims=True)
    left, singular, right = np.linalg.svd(jacobian / np.where(lengths > 0, lengths, 1), full_matrices=False)
    is_real = singular > _DIFFERENCING_ERROR * singular[0]
    return jacobian if is_real.all() else lengths * ((left * (singular * is_real)) @ right)
