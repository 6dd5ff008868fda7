"""Where the data are taken.

A design is a function that names what it needs of `n`, `domain` ((2,), or (d, 2)) and `rng`, and returns
x (n,) or (n, d). One that names `rng` is redrawn for every replicate; if it names `size` = (B, n) in place
of `n`, it draws a whole batch at once.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from simstudy.errors import InputError, whole
from simstudy.numerics.arrays import Array
from simstudy.numerics.quadrature import lattice, to_domain


@dataclass(frozen=True)
class Midpoint:
    """The midpoints of n equal cells."""

    def __call__(self, n: int, domain: Array) -> Array:
        return lattice(n, domain.reshape(-1, 2), ends=False)


@dataclass(frozen=True)
class Grid:
    """Equally spaced, ends included."""

    def __call__(self, n: int, domain: Array) -> Array:
        return lattice(n, domain.reshape(-1, 2), ends=True)


@dataclass(frozen=True)
class Random:
    """Uniform, and redrawn for every replicate. Sorted by the first input, so that AR(1) noise runs along it."""

    def __call__(self, rng: np.random.Generator, size: tuple[int, int], domain: Array) -> Array:
        domain = domain.reshape(-1, 2)
        unit = rng.random((*size, len(domain)))
        unit[..., 0].sort(axis=-1)
        return to_domain(unit, domain)


@dataclass(frozen=True)
class Uniform:
    """Uniform, drawn once from the design's own `seed`."""

    seed: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "seed", whole("design.seed", self.seed, least=0))

    def __call__(self, n: int, domain: Array) -> Array:
        return Random()(np.random.default_rng(self.seed), (1, n), domain)[0]


@dataclass(frozen=True)
class Given:
    """The points `x`, each repeated if n is a multiple of their number."""

    x: Sequence[float] | Sequence[Sequence[float]]

    def __post_init__(self) -> None:
        as_points(self.x, "design.x")

    def __call__(self, n: int) -> Array:
        x = as_points(self.x, "design.x")
        if n % len(x):
            raise InputError(f"The design has {len(x)} points, so `n` must be a multiple of that, not {n}.")
        return np.repeat(x, n // len(x), axis=0)


def as_points(values: object, name: str) -> Array:
    """A list of numbers, or of rows of numbers, as (m, d)."""
    try:
        x = np.array(values, float)
    except (TypeError, ValueError):
        x = np.empty(0)
    if x.ndim not in (1, 2) or not x.size or not np.isfinite(x).all():
        raise InputError(f"`{name}` must be a list of finite numbers, or of rows of them, not {str(values)[:60]}.")
    return x.reshape(len(x), -1)
