"""Points on a box, and integrals over it under the uniform probability measure.

A domain is an array (d, 2) of lows and highs; points are (m, d).
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from simstudy.numerics.arrays import Array

_MOST_NODES = 1024  # where refining stops for a function with a kink or a jump
_NODES_PER_AXIS = {2: 32, 3: 12}
_SOBOL_POINTS = 2048


@dataclass(frozen=True)
class Quadrature:
    x: Array  # (m, d)
    weights: Array  # (m,), summing to 1


def equally_weighted(x: Array) -> Quadrature:
    return Quadrature(x, np.full(len(x), 1 / len(x)))


def to_domain(unit: Array, domain: Array) -> Array:
    """Points of the unit cube (..., d), stretched over the domain."""
    return domain[:, 0] + unit * (domain[:, 1] - domain[:, 0])


def to_unit(x: Array, domain: Array) -> Array:
    return (x - domain[:, 0]) / (domain[:, 1] - domain[:, 0])


def _crossed(axis: Array, inputs: int) -> Array:
    return np.stack(np.meshgrid(*[axis] * inputs, indexing="ij"), axis=-1).reshape(-1, inputs)


def lattice(count: int, domain: Array, *, ends: bool) -> Array:
    """`count` evenly spread points: cell midpoints, or a grid that includes the ends.

    With d inputs they are the full crossing when count = kᵈ. Otherwise each input takes `count` evenly
    spaced values, matched up in the order of a Halton sequence.
    """
    inputs = len(domain)

    def axis(k: int) -> Array:
        return np.arange(k) / (k - 1) if ends and k > 1 else (np.arange(k) + 0.5) / k

    side = round(count ** (1 / inputs))
    if side**inputs == count:
        return to_domain(_crossed(axis(side), inputs), domain)
    from scipy.stats import qmc

    ranks = qmc.Halton(inputs, rng=0).random(count).argsort(axis=0).argsort(axis=0)
    return to_domain(axis(count)[ranks[ranks[:, 0].argsort()]], domain)


@lru_cache(maxsize=64)
def _unit_gauss(nodes: int) -> tuple[Array, Array]:
    from scipy.special import roots_legendre

    x, weights = roots_legendre(nodes)
    return (x + 1) / 2, weights / 2


def gauss(nodes: int, domain: Array, pieces: int = 1) -> Quadrature:
    """Gauss-Legendre with `nodes` nodes on each of `pieces` equal pieces of every axis."""
    x, weights = _unit_gauss(nodes)
    x, weights = (np.arange(pieces)[:, None] + x).ravel() / pieces, np.tile(weights, pieces) / pieces
    return Quadrature(to_domain(_crossed(x, len(domain)), domain), _crossed(weights, len(domain)).prod(axis=1))


def fine_enough(functions: Callable[[Array], Array], domain: Array, nodes: int, pieces: int = 1) -> Quadrature:
    """A rule with at least `nodes` nodes per piece that integrates the squares of functions(x) (k, m).

    One input: nodes are doubled until the functions' variances settle to 12 digits. Two or three: a product
    rule. More: scrambled Sobol points.
    """
    inputs = len(domain)
    if inputs > 3:
        from scipy.stats import qmc

        return equally_weighted(to_domain(qmc.Sobol(inputs, rng=0).random(_SOBOL_POINTS), domain))
    if inputs > 1:
        return gauss(max(nodes, _NODES_PER_AXIS[inputs]), domain)

    def moments(rule: Quadrature) -> tuple[Array, Array]:
        values = functions(rule.x)
        mean = values @ rule.weights
        return mean, (values - mean[:, None]) ** 2 @ rule.weights

    rule = gauss(nodes, domain, pieces)
    with np.errstate(all="ignore"):
        _, coarse = moments(rule)
        while len(rule.x) < _MOST_NODES:
            nodes *= 2
            finer = gauss(nodes, domain, pieces)
            mean, fine = moments(finer)
            if not (np.abs(fine - coarse) > 1e-12 * (fine + np.abs(mean) * np.sqrt(fine)) + 1e-28 * mean**2).any():
                break
            rule, coarse = finer, fine
    return rule
