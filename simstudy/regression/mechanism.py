"""How a regression study's data come about: y = truth(x) + sigma · noise."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from simstudy.errors import InputError
from simstudy.models.inputs import as_users_x
from simstudy.numerics.arrays import Array, frozen
from simstudy.regression.parts import argument_names, call

# MCSEs of squared errors take fourth powers, which must stay within float64.
SMALLEST, LARGEST = 1e-60, 1e60
_LEAST_NOISE = 1e-13  # as a share of the truth


@dataclass(frozen=True)
class Mechanism:
    truth: Callable[..., Any]
    design: Callable[..., Any]
    noise: Callable[..., Any]
    domain: Array  # (d, 2)
    n: int
    sigma: float

    @property
    def redrawn(self) -> bool:
        return "rng" in argument_names(self.design)

    @property
    def _users_domain(self) -> Array:
        return self.domain[0] if len(self.domain) == 1 else self.domain

    def values(self, x: Array) -> Array:
        """The truth (m,) at x (m, d)."""
        try:
            with np.errstate(all="ignore"):
                values = np.asarray(call(self.truth, as_users_x(x), domain=self._users_domain), float)
        except TypeError as error:
            raise InputError(f"The truth must take an array of x, as NumPy's functions do ({error}).") from error
        values = _shaped("truth", np.broadcast_to(values, len(x)) if values.ndim == 0 else values, (len(x),))
        if not np.isfinite(values).all():
            where = as_users_x(x)[~np.isfinite(values)][0]
            raise InputError(f"The truth is not finite at x = {np.round(where, 6)}; change it, or the `domain`.")
        if max(values.max(), -values.min()) > LARGEST:
            raise InputError(f"The truth reaches {np.abs(values).max():.3g}, beyond {LARGEST:g}; use larger units.")
        return values

    def check_scale(self, truth: Array, weights: Array) -> None:
        """Refuse a study whose figures would be round-off, given the truth (m,) at a rule's nodes."""
        if not self.sigma and 0 < np.abs(truth).max() < SMALLEST:
            raise InputError(f"The truth is nowhere above {SMALLEST:g} in size; use smaller units.")
        size = np.abs(truth) @ weights
        if 0 < self.sigma < _LEAST_NOISE * size:
            raise InputError(
                f"Noise of `sigma`={self.sigma:g} is lost in the round-off of a truth of size {size:.3g}; "
                f"use 0, or at least {2 * _LEAST_NOISE * size:.0e}."
            )

    def fixed_design(self) -> Array | None:
        """x (n, d), unless it is redrawn."""
        if self.redrawn:
            return None
        x = call(self.design, n=self.n, domain=self._users_domain)
        return frozen(_shaped("design", x, (self.n, len(self.domain))))

    def typical_design(self) -> Array:
        """x (n, d): the fixed design, or one draw that is the same for every seed."""
        x = self.fixed_design()
        return self.draw_design(np.random.default_rng(0), 1)[0] if x is None else x

    def draw_design(self, rng: np.random.Generator, count: int) -> Array:
        """x (B, n, d)."""
        available = {"rng": rng, "n": self.n, "size": (count, self.n), "domain": self._users_domain}
        # Reading a signature costs more than a draw, so it is done once for the batch.
        taken = {name: available[name] for name in argument_names(self.design) if name in available}
        x = self.design(**taken) if "size" in taken else [self.design(**taken) for _ in range(count)]
        return frozen(_shaped("design", x, (count, self.n, len(self.domain))))

    def signal(self, x: Array) -> Array:
        """The truth (..., n) at x (..., n, d)."""
        return self.values(x.reshape(-1, x.shape[-1])).reshape(x.shape[:-1])

    def draw_noise(self, rng: np.random.Generator, count: int, x: Array) -> Array:
        """sigma · noise (B, n)."""
        noise = call(self.noise, rng=rng, size=(count, self.n), x=as_users_x(x), inputs=x)
        return self.sigma * _shaped("noise", noise, (count, self.n))

    def draw_new_noise(self, rng: np.random.Generator, count: int, x: Array, points: Array) -> Array:
        """sigma · noise (B, m) of new observations at the points (m, d), independent of that on the design x."""
        size, noise = (count, len(points)), getattr(self.noise, "beyond_design", self.noise)
        drawn = call(noise, rng=rng, size=size, x=as_users_x(points), inputs=points, design=x)
        return self.sigma * _shaped("noise", drawn, size)


def _shaped(part: str, values: Any, shape: tuple[int, ...]) -> Array:
    values = np.asarray(values, float)
    if [length for length in values.shape if length != 1] != [length for length in shape if length != 1]:
        raise InputError(f"The {part} gave an array of shape {values.shape} where {shape} was needed.")
    return values.reshape(shape)
