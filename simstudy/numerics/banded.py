"""A penalised cubic spline on a design of its own, by Givens rotations that keep its matrices banded.

With B the basis at the design and P the roughness, ‖y - Bθ‖² + λ‖Pθ‖² has the triangular factor R of
[B; √λ P], and a prediction with gradient g has the weights a = B (RᵀR)⁻¹ g on y.
"""

import math
from typing import NamedTuple

import numpy as np

from simstudy.numerics.arrays import Array, Integers
from simstudy.numerics.delta import noise_scale
from simstudy.numerics.jit import jit, jit_inner
from simstudy.numerics.vectors import LANES, broadcast, lane, load, store

WIDTH = 4  # cubic B-splines that meet at any one point
_MOST_TRIALS = 40
_LEAST_SHARE = 1e-8  # of the guess at λ; below it, round-off would pass for freedom that the design lacks


class Band(NamedTuple):
    """Rows that are zero but for WIDTH values, in order of their first column."""

    first: Integers  # (k,)
    values: Array  # (k, WIDTH)


class Smoothing(NamedTuple):
    roughness: Array  # the triangle of P
    size: float  # the trace of S to be reached
    guess: float  # at λ


class SplineFit(NamedTuple):
    theta: Array  # (p,)
    prediction: Array  # (m,)
    unit_variance: Array  # (m,)
    rss: float
    q: float  # tr S; NaN if no λ was found
    df: float


@jit_inner
def _rotate_in(upper: Array, first: int, values: Array, weight: float, response: float) -> None:
    """Add a weighted row to a triangle (p + WIDTH, WIDTH + 1), whose last column is its right-hand side."""
    v0, v1, v2, v3 = weight * values[0], weight * values[1], weight * values[2], weight * values[3]
    for j in range(first, first + WIDTH):
        length = math.sqrt(upper[j, 0] ** 2 + v0**2)
        c, s = (upper[j, 0] / length, v0 / length) if length > 0.0 else (1.0, 0.0)
        u1, u2, u3, side = upper[j, 1], upper[j, 2], upper[j, 3], upper[j, WIDTH]
        upper[j, 0], upper[j, 1], upper[j, 2], upper[j, 3] = length, c * u1 + s * v1, c * u2 + s * v2, c * u3 + s * v3
        upper[j, WIDTH], response = c * side + s * response, c * response - s * side
        v0, v1, v2, v3 = c * v1 - s * u1, c * v2 - s * u2, c * v3 - s * u3, 0.0


@jit
def triangle(band: Band, p: int, weights: Array, y: Array) -> Array:
    """The factor (p + WIDTH, WIDTH + 1) of a band's weighted rows, with the projections of y in its last column."""
    upper = np.zeros((p + WIDTH, WIDTH + 1))
    for i in range(len(y)):
        _rotate_in(upper, band.first[i], band.values[i], weights[i], y[i])
    return upper


@jit
def _penalised(data: Array, roughness: Array, smoothing: float) -> Array:
    """R, from the triangles of B and of P."""
    upper, weight = np.zeros(data.shape), math.sqrt(smoothing)
    for j in range(len(data) - WIDTH):
        _rotate_in(upper, j, data[j], 1.0, data[j, WIDTH])
        _rotate_in(upper, j, roughness[j], weight, 0.0)
    return upper


@jit
def _squared_norms(upper: Array, first: Integers, values: Array, outer: Array) -> Array:
    """‖R⁻ᵀg‖² for each row g of a band; or ‖T (RᵀR)⁻¹ g‖², if `outer` holds a triangle T. A lane takes a row."""
    p, count = len(upper) - WIDTH, len(first)
    out, inverse, z = np.zeros(count), 1.0 / upper[:p, 0], np.zeros((p + WIDTH, LANES))
    for start in range(0, count, LANES):
        lanes, top, squares = min(LANES, count - start), p, broadcast(0.0)
        for j in range(len(z)):
            store(z, j, 0, 0.0)
        for k in range(lanes):
            top = min(top, first[start + k])
            for j in range(WIDTH):
                z[first[start + k] + j, k] = values[start + k, j]
        due1 = due2 = due3 = broadcast(0.0)  # what the next three rows owe to those already solved
        for j in range(top, p):
            value = (load(z, j, 0) - due1) * inverse[j]
            due1, due2, due3 = due2 + upper[j, 1] * value, due3 + upper[j, 2] * value, upper[j, 3] * value
            store(z, j, 0, value)
            squares += value * value
        if len(outer):
            z1 = z2 = z3 = squares = broadcast(0.0)
            for j in range(p - 1, -1, -1):
                z0 = (load(z, j, 0) - upper[j, 3] * z3 - upper[j, 2] * z2 - upper[j, 1] * z1) * inverse[j]
                weight = outer[j, 0] * z0 + outer[j, 1] * z1 + outer[j, 2] * z2 + outer[j, 3] * z3
                z1, z2, z3, squares = z0, z1, z2, squares + weight * weight
        for k in range(lanes):
            out[start + k] = lane(squares, k)
    return out


@jit
def _leverages(upper: Array, first: Integers, values: Array) -> Array:
    return _squared_norms(upper, first, values, upper[:0])


@jit
def _with_trace(data: Array, roughness: Array, size: float, guess: float) -> tuple[Array, float]:
    """R at the λ where tr S = size, and that trace; NaN if the search fails.

    log(tr S - 2) is nearly a line in log λ, of slope -1/4, so the secant method needs few trials.
    """
    rows, position, slope = np.arange(len(data) - WIDTH), math.log(guess), -0.25
    last_position = last_miss = math.nan
    for trial in range(_MOST_TRIALS):
        upper = _penalised(data, roughness, math.exp(position))
        if position < math.log(_LEAST_SHARE * guess):
            break
        trace = _leverages(upper, rows, data).sum()
        miss = math.log((trace - 2.0) / (size - 2.0))
        if abs(miss) < 1e-10:
            return upper, trace
        slope = min((miss - last_miss) / (position - last_position), -1e-3) if trial else slope
        last_position, last_miss, position = position, miss, position - max(min(miss / slope, 4.0), -4.0)
    return upper, math.nan


@jit
def _evaluate(band: Band, theta: Array) -> Array:
    out = np.zeros(len(band.first))
    for i in range(len(out)):
        for j in range(WIDTH):
            out[i] += band.values[i, j] * theta[band.first[i] + j]
    return out


@jit
def fit_spline(design: Band, y: Array, points: Band, smoothing: Smoothing, leverage_power: float) -> SplineFit:
    """Fit y (n,). A negative `leverage_power` means a constant scale."""
    roughness, size, guess = smoothing
    n, p = len(y), len(roughness) - WIDTH
    data = triangle(design, p, np.ones(n), y)
    upper, trace = _with_trace(data, roughness, size, guess)
    theta = np.zeros(p + WIDTH)
    for j in range(p - 1, -1, -1):
        known = upper[j, 1] * theta[j + 1] + upper[j, 2] * theta[j + 2] + upper[j, 3] * theta[j + 3]
        theta[j] = (upper[j, WIDTH] - known) / upper[j, 0]
    residuals, outer = y - _evaluate(design, theta), data
    if leverage_power >= 0.0:
        leverage = _leverages(upper, design.first, design.values)
        outer = triangle(design, p, noise_scale(residuals, leverage, leverage_power), residuals)
    df = n - 2.0 * trace + _squared_norms(upper, np.arange(p), data, data).sum()
    unit_variance = _squared_norms(upper, points.first, points.values, outer)
    return SplineFit(theta[:p], _evaluate(points, theta), unit_variance, (residuals * residuals).sum(), trace, df)
