"""Reaching the least-squares solution: from the user's start if that works, otherwise by a search."""

from dataclasses import dataclass, replace

import numpy as np

from simstudy.engine.limits import check_memory
from simstudy.errors import InputError
from simstudy.fit.observations import Observations, bind
from simstudy.models.bases import Basis
from simstudy.models.mean_function import MeanFunction, mean_function
from simstudy.models.model import Batch
from simstudy.models.patterns import pattern
from simstudy.models.ties import ALIASED, wiggle
from simstudy.numerics.arrays import Array
from simstudy.numerics.fits import CAPPED, CONVERGED, NOT_FINITE, Fits, VarianceRule
from simstudy.numerics.smoother import smoother

_PILOT_ROWS = 10_000  # with far more rows than this, most of the steps are taken on a sample
_POOR = 0.8  # of the sum of squares about the mean: a fit that leaves more may be in the wrong valley
_FEW_DF = 15  # with fewer, the residuals of a wrong valley may show no pattern


@dataclass(frozen=True)
class Solution:
    curve: MeanFunction
    fits: Fits  # one fit, with its detail
    notes: tuple[str, ...] = ()


def solve(curve: MeanFunction, data: Observations, rule: VarianceRule, *, may_stop_early: bool) -> Solution:
    """With `may_stop_early` the user has set the iteration cap, so reaching it is no reason to search."""
    p, n = curve.reported.shape[1], len(data.y)
    check_memory(f"A fit of {p:,} parameters to {n:,} rows", 8 * (3 * n + 4 * p) * (p + 2))
    if not curve.takes_start:
        solution = _built_in(curve, data, rule)
    elif curve.is_linear_formula:
        solution = _linear_formula(curve, data, rule)
    elif curve.model.start is None:
        note = "No start was given, so one was found by a search."
        solution = Solution(curve, _searched(curve, data, rule), (note,))
    else:
        solution = _from_start(curve, data, rule, may_stop_early)
    if solution.fits.status[0] == NOT_FINITE:
        raise InputError(
            f"The model or its derivatives are not finite{_first_bad_row(solution, data)} from any start that was "
            "tried; check for a logarithm, root or division that the data do not allow, or give a better `start`."
        )
    return solution


def _fit(curve: MeanFunction, data: Observations, rule: VarianceRule) -> Fits:
    """One fit, from the model's own start unless a better one is cheap to find."""
    start = None
    if curve.takes_start and curve.is_rowwise and len(data.y) > 5 * _PILOT_ROWS:
        start = _pilot_solution(curve, data, rule)
    elif curve.is_linear_formula:
        start = _linear_solution(curve, data)
    fitter = bind(curve.model, curve.domain, data, data.x[:1], rule)
    return fitter(Batch(data.y[None], start=start, detail=True))


def _is_determined(curve: MeanFunction, fits: Fits) -> bool:
    """Whether the fit converged at full rank."""
    return bool(fits.status[0] == CONVERGED and fits.q[0] == len(curve.names))


def _pilot_solution(curve: MeanFunction, data: Observations, rule: VarianceRule) -> Array | None:
    rows = np.random.default_rng(0).integers(len(data.y), size=_PILOT_ROWS)
    pilot = _fit(curve, data.take(rows), rule)
    return pilot.theta[0] if _is_determined(curve, pilot) else None


def _linear_solution(curve: MeanFunction, data: Observations) -> Array | None:
    """One QR step from zero. It keeps digits that a solver which compares sums of squares cannot see."""
    offset, basis = curve.evaluate(np.zeros(len(curve.names)), data.x)
    lengths = np.abs(basis).max(axis=1, keepdims=True)
    if not (np.isfinite(lengths).all() and np.isfinite(offset).all()):
        return None
    lengths[lengths == 0] = 1.0
    basis = basis / lengths
    no_floor = np.zeros(len(basis))
    linear = smoother(basis, basis[:, :1], VarianceRule(), least_scale=no_floor, root_weights=data.root_weights)
    return linear.fit((data.y - offset)[None]).theta[0] / lengths[:, 0]


def _linear_formula(curve: MeanFunction, data: Observations, rule: VarianceRule) -> Solution:
    if curve.model.start:
        return Solution(curve, _fit(curve, data, rule))
    nearest_to_zero = np.clip(0.0, *curve.limits)
    note = "No start was given, and a model that is linear in its parameters needs no search for one."
    return Solution(curve, _fit(curve.starting_at(nearest_to_zero), data, rule), (note,))


def _built_in(curve: MeanFunction, data: Observations, rule: VarianceRule) -> Solution:
    """A model that selects its size is fitted again at that size, which gives it parameters to report."""
    # Built-in models map the domain to a standard interval; the user's own terms need none.
    if not isinstance(curve.model, Basis) and not np.ptp(curve.domain, axis=1).all():
        raise InputError("A built-in model needs predictors that vary; drop the one that is constant.")
    fits = _fit(curve, data, rule)
    if fits.selected_size is None:
        return Solution(curve, fits)
    size = int(fits.selected_size[0])
    chosen = mean_function(replace(curve.model, size=size, select=None), curve.domain, len(data.y))
    note = f"{curve.model.select.upper()} chose the size {size}; the intervals ignore that, but an audit does not."
    return Solution(replace(chosen, chooser=curve.model), _fit(chosen, data, rule), (note,))


def _searched(curve: MeanFunction, data: Observations, rule: VarianceRule) -> Fits:
    unstarted = replace(curve.model, start=None)  # which may list its parameters in another order
    order = unstarted.parameters(len(curve.domain))
    found = dict(zip(order, np.nan_to_num(unstarted.search(data.target(curve.domain))), strict=True))
    return _fit(curve.starting_at(np.array([found[name] for name in curve.names])), data, rule)


def _from_start(curve: MeanFunction, data: Observations, rule: VarianceRule, may_stop_early: bool) -> Solution:
    """The fit from the user's start, unless that is in doubt and a search does better."""
    own = _fit(curve, data, rule)
    if own.status[0] == CAPPED and may_stop_early:
        return Solution(curve, own)
    sample = data
    if len(data.y) > _PILOT_ROWS and curve.is_rowwise:
        sample = data.take(np.unique(np.random.default_rng(0).integers(len(data.y), size=_PILOT_ROWS // 5)))
    is_near = _starts_near(curve, sample)
    # A start that is near an alias asks for it, as when a known frequency is undersampled.
    own_wiggle = 0.0 if is_near or own.status[0] == NOT_FINITE else _wiggle(curve, own, data)
    if _is_determined(curve, own) and own_wiggle < ALIASED and _is_convincing(curve, own, sample, is_near):
        return Solution(curve, own)
    found = _searched(curve, data, rule)
    if _improves(found, own, data):
        faults = {NOT_FINITE: "the model is not finite", CONVERGED: "the fit was worse"}
        fault = faults.get(own.status[0], "it did not converge")
    elif own_wiggle >= ALIASED and not _improves(own, found, data) and _wiggle(curve, found, data) < 0.9 * own_wiggle:
        fault = "the curve swung between the rows"
    else:
        return Solution(curve, own)
    return Solution(curve, found, (f"From the start given {fault}, so another was found by a search.",))


def _residuals(curve: MeanFunction, theta: Array, data: Observations) -> Array:
    return (data.y - curve.values(theta, data.x)) * data.scale


def _starts_near(curve: MeanFunction, data: Observations) -> bool:
    """Whether the curve at the start already explains half of the variance."""
    with np.errstate(all="ignore"):
        residuals = _residuals(curve, np.array([curve.model.start[name] for name in curve.names], float), data)
        return bool(residuals @ residuals <= 0.5 * _squares_about_mean(data))


def _is_convincing(curve: MeanFunction, fits: Fits, data: Observations, started_near: bool) -> bool:
    """Whether the fit explains much and leaves only noise. One from a distant start must show that more clearly."""
    residuals = _residuals(curve, fits.theta[0], data)
    rss, total = residuals @ residuals, _squares_about_mean(data)
    if rss <= 1e-16 * total:
        return True
    if rss > _POOR * total:
        return False
    if len(residuals) - len(curve.names) < _FEW_DF and rss > (0.05 if started_near else 0.001) * total:
        return False
    return pattern(data.x, residuals) < (2.5 if started_near else 1.5)


def _wiggle(curve: MeanFunction, fits: Fits, data: Observations) -> float:
    if not curve.is_rowwise:
        return 0.0
    return float(wiggle(lambda x: curve.values(fits.theta[0], x)[None], data.x[:_PILOT_ROWS])[0])


def _squares_about_mean(data: Observations) -> float:
    """Σ w (y - ȳ)², with ȳ the weighted mean."""
    if data.root_weights is None:
        deviations = data.y - data.y.mean()
    else:
        deviations = (data.y - np.average(data.y, weights=data.root_weights**2)) * data.root_weights
    return float(deviations @ deviations)


def _improves(found: Fits, own: Fits, data: Observations) -> bool:
    """Whether the search's fit is clearly closer, or as close and converged, or the only one that is finite."""
    round_off = 1e-24 * data.sum_of_squares
    if found.rss[0] < 0.999 * own.rss[0] - round_off:
        return True
    is_as_close = found.rss[0] <= (1 + 1e-9) * own.rss[0] + round_off
    if is_as_close and found.status[0] == CONVERGED and own.status[0] != CONVERGED:
        return True
    return bool(own.status[0] == NOT_FINITE and found.status[0] != NOT_FINITE)


def _first_bad_row(solution: Solution, data: Observations) -> str:
    values = solution.curve.values(solution.fits.theta[0], data.x)
    bad = ~np.isfinite(values)
    return f" in row {data.rows[bad.argmax()]}" if bad.any() and not bad.all() else ""
