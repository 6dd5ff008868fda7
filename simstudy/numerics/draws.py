"""Noise made from NumPy's uniform numbers by formulas that vectorise, which its own samplers do not."""

import math

import numpy as np

from simstudy.numerics.arrays import Array
from simstudy.numerics.elementary import cos, exp, log, sin
from simstudy.numerics.jit import jit
from simstudy.numerics.vectors import LANES, load_cut, sqrt, store_cut, where


def standard_normal(rng: np.random.Generator, shape: tuple[int, int]) -> Array:
    count = math.prod(shape)
    pairs = rng.random((2, (count + 1) // 2))
    _to_exponential(pairs[0])
    _to_normal(pairs)
    return pairs.reshape(-1)[:count].reshape(shape)


def standard_exponential(rng: np.random.Generator, shape: tuple[int, int]) -> Array:
    values = rng.random(math.prod(shape))
    _to_exponential(values)
    return values.reshape(shape)


def standard_t(rng: np.random.Generator, df: float, shape: tuple[int, int]) -> Array:
    pairs = rng.random((2, math.prod(shape)))
    _to_exponential(pairs[0])
    _to_student(pairs, float(df))
    return pairs[0].reshape(shape)


@jit
def _to_exponential(values: Array) -> None:
    """A uniform u becomes -log(1 - u)."""
    for t in range(0, len(values), LANES):
        store_cut(values, t, -log(1.0 - load_cut(values, t)))


@jit
def _to_normal(pairs: Array) -> None:
    """An exponential e and a uniform v become √(2e) · (sin 2πv, cos 2πv) (Box and Muller, 1958)."""
    for t in range(0, pairs.shape[1], LANES):
        radius, angle = sqrt(2.0 * load_cut(pairs, 0, t)), 2.0 * math.pi * load_cut(pairs, 1, t)
        store_cut(pairs, 0, t, radius * sin(angle))
        store_cut(pairs, 1, t, radius * cos(angle))


@jit
def _to_student(pairs: Array, df: float) -> None:
    """An exponential e, with a uniform v, becomes √(df (exp(2e/df) - 1)) · cos 2πv (Bailey, 1994)."""
    for t in range(0, pairs.shape[1], LANES):
        power = load_cut(pairs, 0, t) * (2.0 / df)
        growth = where(power < 1e-5, power + 0.5 * power * power, exp(power) - 1.0)
        store_cut(pairs, 0, t, sqrt(df * growth) * cos(2.0 * math.pi * load_cut(pairs, 1, t)))


@jit
def accumulate(rows: Array, rho: float) -> Array:
    """The recursion zₜ = rho zₜ₋₁ + rowₜ, along each row."""
    out = np.empty(rows.shape)
    for i in range(len(rows)):
        value = 0.0
        for t in range(rows.shape[1]):
            value = out[i, t] = rho * value + rows[i, t]
    return out
