"""Reaching the least-squares solution: from the user's start if that works, otherwise by a search."""

from dataclasses import dataclass, replace

import numpy as np

from simstudy.audit.observations import Observations
from simstudy.audit.shapes import Shape, bind, shape_of
from simstudy.engine.limits import check_memory
from simstudy.errors import InputError
from simstudy.models.model import Batch
from simstudy.numerics.arrays import Array
from simstudy.numerics.fits import CAPPED, CONVERGED, NOT_FINITE, Fits, VarianceRule
from simstudy.numerics.smoother import smoother

_PILOT_ROWS = 10_000
_POOR = 0.8  # of the sum of squares about the mean: a fit that leaves more may be in the wrong valley


@dataclass(frozen=True)
class Solution:
    shape: Shape
    fits: Fits  # one fit, with its detail
    note: str | None = None


def solve(shape: Shape, data: Observations, rule: VarianceRule, *, may_stop_early: bool) -> Solution:
    """With `may_stop_early` the user has set the iteration cap, so reaching it is no reason to search."""
    p, n = shape.reported.shape[1], len(data.y)
    check_memory(f"A fit of {p:,} parameters to {n:,} rows", 8 * (3 * n + 4 * p) * (p + 2))
    if not shape.takes_start:
        solution = _built_in(shape, data, rule)
    elif shape.is_linear_formula:
        note = "No start was given, and a model that is linear in its parameters needs no search for one."
        fits = _fit(shape if shape.model.start else shape.starting_at(_inside_bounds(shape)), data, rule)
        solution = Solution(shape, fits, None if shape.model.start else note)
    elif shape.model.start is None:
        solution = Solution(shape, _searched(shape, data, rule), "No start was given, so one was found by a search.")
    else:
        solution = _from_start(shape, data, rule, may_stop_early)
    if solution.fits.status[0] == NOT_FINITE:
        raise InputError(
            f"The model or its derivatives are not finite{_first_bad_row(solution, data)} from any start that was "
            "tried; check for a logarithm, root or division that the data do not allow, or give a better `start`."
        )
    return solution


def _fit(shape: Shape, data: Observations, rule: VarianceRule) -> Fits:
    start = None
    if shape.takes_start and len(data.y) > 5 * _PILOT_ROWS:  # most of the steps can be taken on a sample
        rows = np.random.default_rng(0).integers(len(data.y), size=_PILOT_ROWS)
        pilot = _fit(shape, data.take(rows), rule)
        start = pilot.theta[0] if pilot.status[0] == CONVERGED and pilot.q[0] == len(shape.names) else None
    elif shape.is_linear_formula:
        start = _linear_solution(shape, data)
    return bind(shape.model, shape.domain, data, data.x[:1], rule)(Batch(data.y[None], start=start, detail=True))


def _inside_bounds(shape: Shape) -> Array:
    return np.clip(0.0, *shape.model.limits(len(shape.domain)))


def _linear_solution(shape: Shape, data: Observations) -> Array | None:
    """One QR step from zero. It keeps digits that a solver which compares sums of squares cannot see."""
    offset, basis = shape.evaluate(np.zeros(len(shape.names)), data.x)
    lengths = np.abs(basis).max(axis=1, keepdims=True)
    if not (np.isfinite(lengths).all() and np.isfinite(offset).all()):
        return None
    lengths[lengths == 0] = 1.0
    basis, no_floor = basis / lengths, np.zeros(len(basis))
    linear = smoother(basis, basis[:, :1], VarianceRule(), least_scale=no_floor, root_weights=data.root_weights)
    return linear.fit((data.y - offset)[None]).theta[0] / lengths[:, 0]


def _built_in(shape: Shape, data: Observations, rule: VarianceRule) -> Solution:
    fits = _fit(shape, data, rule)
    if fits.selected_size is None:
        return Solution(shape, fits)
    size = int(fits.selected_size[0])
    chosen = shape_of(replace(shape.model, size=size, select=None), shape.domain, len(data.y))
    note = f"{shape.model.select.upper()} chose the size {size}; the intervals ignore that, but an audit does not."
    return Solution(replace(chosen, chooser=shape.model), _fit(chosen, data, rule), note)


def _searched(shape: Shape, data: Observations, rule: VarianceRule) -> Fits:
    theta = replace(shape.model, start=None).search(data.target(shape.domain))
    return _fit(shape.starting_at(np.nan_to_num(theta)), data, rule)


def _from_start(shape: Shape, data: Observations, rule: VarianceRule, may_stop_early: bool) -> Solution:
    own = _fit(shape, data, rule)
    status, weights = own.status[0], data.target(shape.domain).weights
    spread = (data.y - np.average(data.y, weights=weights)) ** 2 @ weights
    is_sound = status == CONVERGED and own.q[0] == len(shape.names) and own.rss[0] <= _POOR * spread
    if is_sound or (status == CAPPED and may_stop_early):
        return Solution(shape, own)
    found = _searched(shape, data, rule)
    round_off = 1e-24 * (data.y**2 @ weights)
    is_better = found.rss[0] < 0.999 * own.rss[0] - round_off
    is_as_good = found.status[0] == CONVERGED != status and found.rss[0] <= (1 + 1e-9) * own.rss[0] + round_off
    if not (is_better or is_as_good or (status == NOT_FINITE != found.status[0])):
        return Solution(shape, own)
    fault = {NOT_FINITE: "the model is not finite", CONVERGED: "the fit was worse"}.get(status, "it did not converge")
    return Solution(shape, found, f"From the start given {fault}, so another was found by a search.")


def _first_bad_row(solution: Solution, data: Observations) -> str:
    values, _ = solution.shape.evaluate(solution.fits.theta[0], data.x)
    bad = ~np.isfinite(values)
    return f" in row {data.rows[bad.argmax()]}" if bad.any() and not bad.all() else ""
