"""True regression functions. A truth is `truth(x)`, for x (n,) or (n, d); it may also name `domain`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from simstudy.errors import InputError, number, one_of
from simstudy.expressions import evaluate, names, parse
from simstudy.models import bases
from simstudy.models.inputs import named_inputs
from simstudy.numerics.arrays import Array

Interval = tuple[float, float]


def _check_numbers(truth: object) -> None:
    for name, value in vars(truth).items():
        number(f"truth.{name}", value)


@dataclass(frozen=True)
class Sine:
    """Zhu's signal: amplitude · sin(frequency · x) + offset."""

    amplitude: float = 0.5
    frequency: float = 5
    offset: float = 0
    domain: ClassVar[Interval] = (0, 2 * math.pi)
    inputs: ClassVar[int] = 1

    def __post_init__(self) -> None:
        _check_numbers(self)

    def __call__(self, x: Array) -> Array:
        return self.amplitude * np.sin(self.frequency * x) + self.offset


@dataclass(frozen=True)
class Magic:
    """The tyre model of Malmström's eq. 25, as printed: D sin(C arctan(Bx - E(Bx - arctan Bx)))."""

    B: float = 14
    C: float = 0.1
    D: float = 0.6
    E: float = -0.2
    domain: ClassVar[Interval] = (-0.6, 0.6)
    inputs: ClassVar[int] = 1

    def __post_init__(self) -> None:
        _check_numbers(self)

    def __call__(self, x: Array) -> Array:
        slip = self.B * x
        return self.D * np.sin(self.C * np.arctan(slip - self.E * (slip - np.arctan(slip))))


@dataclass(frozen=True)
class Quadratic:
    """Malmström's eq. 13: 1 + 6x + x²."""

    domain: ClassVar[Interval] = (-0.6, 0.6)
    inputs: ClassVar[int] = 1

    def __call__(self, x: Array) -> Array:
        return 1 + 6 * x + x**2


@dataclass(frozen=True)
class Formula:
    """An expression in x, or in x1, x2, ..."""

    expr: str
    domain: ClassVar[Interval] = (0, 1)

    def __post_init__(self) -> None:
        for name in names(parse(self.expr)):
            if not (name == "x" or (name[0] == "x" and name[1:].isdigit() and 0 < int(name[1:]) <= 100)):
                raise InputError(f"Unknown name `{name}` in `truth.expr`; a truth is written in x, or x1, x2, ...")

    @property
    def least_inputs(self) -> int:
        return max((int(name[1:] or 1) for name in names(parse(self.expr))), default=1)

    def __call__(self, x: Array) -> Array:
        return np.broadcast_to(evaluate(parse(self.expr), named_inputs(x.reshape(len(x), -1))), len(x))


_SERIES = {
    "fourier": (bases.Fourier, (0, 2 * math.pi)),
    "legendre": (bases.Legendre, (-1, 1)),
    "polynomial": (bases.Polynomial, (-1, 1)),
    "sigmoids": (bases.Sigmoids, (-0.6, 0.6)),
}


@dataclass(frozen=True)
class Series:
    """Σ coefficientⱼ φⱼ(x), in the basis of the model of that name."""

    coefficients: Sequence[float]
    basis: str = "fourier"

    def __post_init__(self) -> None:
        one_of("truth.basis", self.basis, _SERIES)
        if np.ndim(self.coefficients) != 1 or not len(self.coefficients):
            raise InputError(f"`truth.coefficients` must be a list of numbers, not {self.coefficients!r}.")
        values = tuple(number("truth.coefficients", each) for each in self.coefficients)
        object.__setattr__(self, "coefficients", values)

    @property
    def domain(self) -> Interval:
        return _SERIES[self.basis][1]

    def __call__(self, x: Array, domain: Array) -> Array:
        family, count = _SERIES[self.basis][0], len(self.coefficients)
        basis = family(size=max(count, family.least_size)).basis(x.reshape(len(x), -1), domain.reshape(-1, 2))
        return np.array(self.coefficients) @ basis[:count]
