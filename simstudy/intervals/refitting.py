"""What the methods that fit again have in common: refits to new noise, and residuals of rows that a fit left out."""

from dataclasses import replace

import numpy as np

from simstudy.intervals.method import Intervals, Problem
from simstudy.models import selection
from simstudy.models.linear import LinearModel
from simstudy.models.model import Batch, Model, Setting
from simstudy.models.nonlinear import NamedParameters, NonlinearModel
from simstudy.numerics.arrays import Array, Integers
from simstudy.numerics.fits import NOT_FINITE, Fits, VarianceRule

VALUES_AT_ONCE = 2**20
_FOLDS = 10


def around(estimate: Array, variance: Array, level: float) -> Intervals:
    """estimate ± z √variance, both (B, k), for a variance that comes with no degrees of freedom."""
    ones = np.ones(len(estimate))
    return Intervals(estimate, variance, ones, VarianceRule("known").quantile(ones, level))


def refit(problem: Problem, batch: Batch, fits: Fits, index: int, noise: Array, detail: bool = False) -> Fits:
    """Fits to one replicate's fitted values plus each row of noise (k, n), which is weighted as residuals are."""
    assert fits.detail
    row, start = batch.wanted[index], fits.theta[index] if fits.theta.size else None
    x = None if batch.x is None else batch.x[row % len(batch.x)][None]
    own = None if batch.root_weights is None else batch.root_weights[row]
    weights = problem.setting.root_weights if own is None else np.where(own > 0, own, 1.0)
    divisor = 1.0 if weights is None else weights
    y = batch.y[row] - fits.detail.residuals[index] / divisor + noise / divisor
    held = None if own is None else np.broadcast_to(own, noise.shape)
    streams = batch.branch(f"refit {row}").rng
    return problem.fitter(
        Batch(y, streams, x, start=start, detail=detail, lean=problem.targets is None, root_weights=held)
    )


def shuffled(batch: Batch, purpose: str) -> Integers:
    """0 to n - 1 in a random order, for each row of the whole batch (B, n)."""
    return batch.rng(purpose).permuted(np.broadcast_to(np.arange(batch.y.shape[1]), batch.y.shape), axis=1)


def fit_without(problem: Problem, batch: Batch, left_out: Integers) -> tuple[Fits, Array]:
    """The wanted rows' fits without the observations `left_out` (B, k), and the residuals (wanted, k) of those."""
    kept = np.ones(batch.y.shape)
    np.put_along_axis(kept, left_out, 0.0, axis=1)
    # A network takes the scale of its starts from all of y, which must tell it nothing of what is left out.
    mean = np.einsum("bn,bn->b", batch.y, kept) / (batch.y.shape[1] - left_out.shape[1])
    weights = problem.setting.root_weights if batch.root_weights is None else batch.root_weights
    training = Batch(
        np.where(kept, batch.y, mean[:, None]),
        batch.rng,
        batch.x,
        batch.rows,
        batch.start,
        detail=batch.detail or not problem.model.has_jacobian,
        root_weights=kept if weights is None else kept * weights,
    )
    fits, left_out = problem.fitter(training), batch.take(left_out)
    y = np.take_along_axis(batch.take(batch.y), left_out, axis=1)
    if not problem.model.has_jacobian:
        assert fits.detail
        return fits, y - np.take_along_axis(batch.take(training.y) - fits.detail.residuals, left_out, axis=1)
    designs = np.asarray(problem.setting.x)[None] if batch.x is None else batch.take(batch.x)
    if not problem.model.is_rowwise:  # it has values only for its whole column
        curves = np.array(
            [problem.model.values(theta, designs[0], problem.setting.target.domain) for theta in fits.theta]
        )
        return fits, y - np.take_along_axis(curves, left_out, axis=1)
    return fits, _residuals(problem, training, fits, np.take_along_axis(designs, left_out[..., None], axis=1), y)


@np.errstate(all="ignore")
def _residuals(problem: Problem, batch: Batch, fits: Fits, x: Array, y: Array) -> Array:
    """y (B, k) less each fit's values at its own x (B, k, d)."""
    setting, residuals = replace(problem.setting, points=problem.setting.points[:1]), np.full(y.shape, np.nan)
    for candidate in selection.candidates(problem.model):
        rows, theta = np.flatnonzero(fits.status != NOT_FINITE), fits.theta
        if fits.selected_size is not None:
            rows = rows[fits.selected_size[rows] == candidate.size]
        if not len(rows):
            continue
        if fits.selected_size is not None:  # a selection keeps no θ
            theta = candidate.bind(setting)(batch).theta
        model = candidate.as_fitted(setting.target.domain, setting.n)[0]
        step = max(1, VALUES_AT_ONCE // (y.shape[1] * theta.shape[1]))
        for some in np.split(rows, range(step, len(rows), step)):
            residuals[some] = _residuals_at(model, setting, theta[some], x[some], y[some])
    return residuals


def _residuals_at(model: Model, setting: Setting, theta: Array, x: Array, y: Array) -> Array:
    domain, residuals, unsettled = setting.target.domain, np.empty(y.shape), np.arange(len(y))
    if isinstance(model, LinearModel):
        basis = model.basis(x.reshape(-1, x.shape[2]), domain).reshape(-1, *y.shape)
        # Term by term, as the order of a matrix product's sums would depend on how many rows there are.
        return y - sum(term * weight[:, None] for term, weight in zip(basis, theta.T, strict=True))
    if isinstance(model, NonlinearModel) and model.seconds_per_fit(y.shape[1], len(domain), True) is not None:
        # A fit that takes no step evaluates a whole batch in compiled code. With a start, it searches for none.
        if isinstance(model, NamedParameters):
            model = replace(model, start=dict(zip(model.parameters(len(domain)), theta[0].tolist(), strict=True)))
        fitter = replace(model, max_iter=0).bind(replace(setting, n=y.shape[1], x=None, root_weights=None))
        fits = fitter(Batch(y, x=x, start=theta, detail=True))
        assert fits.detail
        residuals, unsettled = fits.detail.residuals, unsettled[fits.status == NOT_FINITE]
    for row in unsettled:
        residuals[row] = y[row] - model.values(theta[row], x[row], domain)
    return residuals


def cross_fitted_residuals(problem: Problem, batch: Batch) -> Array:
    """y less the prediction of a fit that left out a random tenth of the data, with that observation in it (B, n).

    A flexible estimator's own residuals understate the noise, and a full tree has none at all.
    """
    setting = replace(problem.setting, points=problem.setting.points[:1])
    problem = replace(problem, setting=setting, fitter=selection.bind(problem.model, setting))
    residuals = np.empty((len(batch.wanted), setting.n))
    for fold, left_out in enumerate(np.array_split(shuffled(batch, "folds"), min(_FOLDS, setting.n), axis=1)):
        _, found = fit_without(problem, batch.branch(f"fold {fold}"), left_out)
        np.put_along_axis(residuals, batch.take(left_out), found, axis=1)
    return residuals


def noise_variance(problem: Problem, batch: Batch, fits: Fits) -> Array:
    """s² (B,): RSS/df, or for an estimator the mean square of its cross-fitted residuals."""
    if problem.model.has_jacobian:
        return VarianceRule().multiplier(fits.rss, fits.df, batch.observed)
    return np.mean(cross_fitted_residuals(problem, batch) ** 2, axis=1)


def cost_of_noise(has_jacobian: bool) -> int:
    """The fits that `noise_variance` takes."""
    return 0 if has_jacobian else _FOLDS
