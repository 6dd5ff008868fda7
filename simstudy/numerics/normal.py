"""Normal random numbers by Box and Muller's method, which vectorises: twice as fast as NumPy's ziggurat."""

import math

import numpy as np

from simstudy.numerics.arrays import Array
from simstudy.numerics.elementary import cos, log, sin
from simstudy.numerics.jit import jit
from simstudy.numerics.vectors import LANES, load_cut, sqrt, store_cut


def standard_normal(rng: np.random.Generator, shape: tuple[int, int]) -> Array:
    count = math.prod(shape)
    pairs = rng.random((2, (count + 1) // 2))
    _to_normal(pairs)
    return pairs.reshape(-1)[:count].reshape(shape)


@jit
def _to_normal(pairs: Array) -> None:
    """Uniforms (u, v) become √(-2 log(1 - u)) · (sin 2πv, cos 2πv)."""
    for t in range(0, pairs.shape[1], LANES):
        store_cut(pairs, 0, t, sqrt(-2.0 * log(1.0 - load_cut(pairs, 0, t))))
    for t in range(0, pairs.shape[1], LANES):
        radius, angle = load_cut(pairs, 0, t), 2.0 * math.pi * load_cut(pairs, 1, t)
        store_cut(pairs, 0, t, radius * sin(angle))
        store_cut(pairs, 1, t, radius * cos(angle))
