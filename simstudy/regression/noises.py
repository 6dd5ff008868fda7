"""Noise with mean 0 and a mean variance of 1, which a study scales by `sigma`.

A noise is `noise(rng, size)`, with size = (B, n); it may also name `x`, or `inputs` for x with its last
axis always there: (n, d), or (B, n, d) if the design is redrawn. With a `covariance_times(rows, x)`,
which multiplies rows (k, n) by its covariance matrix, linear smoothers get an exact IMSE.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from simstudy.errors import number
from simstudy.numerics.arrays import Array, frozen
from simstudy.numerics.draws import accumulate, standard_exponential, standard_normal, standard_t

Size = tuple[int, int]


@dataclass(frozen=True)
class _White:
    is_white: ClassVar[bool] = True

    def covariance_times(self, rows: Array, x: Array) -> Array:
        return rows


@dataclass(frozen=True)
class Normal(_White):
    def __call__(self, rng: np.random.Generator, size: Size) -> Array:
        return standard_normal(rng, size)


@dataclass(frozen=True)
class Student(_White):
    """Student's t, rescaled. With df ≤ 4 squared errors have no variance, and their means no honest MCSE."""

    df: float = 5

    def __post_init__(self) -> None:
        number("noise.df", self.df, above=2)

    @property
    def has_fourth_moment(self) -> bool:
        return self.df > 4

    def __call__(self, rng: np.random.Generator, size: Size) -> Array:
        return standard_t(rng, self.df, size) * np.sqrt(1 - 2 / self.df)


@dataclass(frozen=True)
class Skewed(_White):
    """A centred exponential."""

    def __call__(self, rng: np.random.Generator, size: Size) -> Array:
        return standard_exponential(rng, size) - 1


@dataclass(frozen=True)
class Heteroscedastic:
    """Normal, with a standard deviation that is linear in the first input and `ratio` times larger at its top."""

    ratio: float = 5

    def __post_init__(self) -> None:
        number("noise.ratio", self.ratio, above=0)

    def _scales(self, x: Array, points: Array | None = None) -> Array:
        """At the design x, over which their mean square is 1, or at other points on the same line."""
        first = x[..., 0]
        low, span = first.min(axis=-1, keepdims=True), np.ptp(first, axis=-1, keepdims=True)

        def line(at: Array) -> Array:
            return 1 + (self.ratio - 1) * (at - low) / np.where(span > 0, span, 1)

        scales = line(first)
        return (scales if points is None else line(points[:, 0])) / np.sqrt(np.mean(scales**2, axis=-1, keepdims=True))

    def __call__(self, rng: np.random.Generator, size: Size, inputs: Array) -> Array:
        return standard_normal(rng, size) * self._scales(inputs)

    def beyond_design(self, rng: np.random.Generator, size: Size, inputs: Array, design: Array) -> Array:
        return standard_normal(rng, size) * self._scales(design, inputs)

    def covariance_times(self, rows: Array, x: Array) -> Array:
        return rows * self._scales(x) ** 2


@dataclass(frozen=True)
class AR1:
    """Stationary normal noise with correlation rho^|i - j| between rows i and j."""

    rho: float = 0.5

    def __post_init__(self) -> None:
        number("noise.rho", self.rho, above=-1, below=1)

    def _accumulate(self, rows: Array) -> Array:
        return accumulate(frozen(rows), float(self.rho))

    def __call__(self, rng: np.random.Generator, size: Size) -> Array:
        shocks = standard_normal(rng, size)
        shocks[:, 1:] *= np.sqrt(1 - self.rho**2)
        return self._accumulate(shocks)

    def covariance_times(self, rows: Array, x: Array) -> Array:
        return self._accumulate(rows) + self._accumulate(rows[:, ::-1])[:, ::-1] - rows
