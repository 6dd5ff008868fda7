"""Normal random numbers by Box and Muller's method, which vectorises: twice as fast as NumPy's ziggurat."""

import math

import numpy as np

from simstudy.numerics.arrays import Array
from simstudy.numerics.elementary import cos, log, sin
from simstudy.numerics.jit import jit


def standard_normal(rng: np.random.Generator, shape: tuple[int, int]) -> Array:
    count = math.prod(shape)
    pairs = rng.random((2, (count + 1) // 2))
    _to_normal(pairs)
    return pairs.reshape(-1)[:count].reshape(shape)


@jit
def _to_normal(pairs: Array) -> None:
    """Uniforms (u, v) become √(-2 log(1 - u)) · (sin 2πv, cos 2πv)."""
    for i in range(pairs.shape[1]):
        pairs[0, i] = math.sqrt(-2.0 * log(1.0 - pairs[0, i]))
    for i in range(pairs.shape[1]):
        radius, angle = pairs[0, i], 2.0 * math.pi * pairs[1, i]
        pairs[0, i], pairs[1, i] = radius * sin(angle), radius * cos(angle)
