"""What each parameter does to a curve, found from the curve's values alone.

A change of units, or of the origin of x, can usually be undone by a change of parameters. That change tells a
position from a width, a rate or a phase, and so says what values are worth trying.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from simstudy.numerics.arrays import Array, Integers

Curves = Callable[[Array, Array], Array]  # parameters (k, p) and x (n, d) to values (k, n)

_PROBES, _PROBE_ROWS, _STEP = 6, 40, 1e-5


@dataclass(frozen=True)
class Role:
    """How the parameters answer to one input. A part is None where no change of parameters makes up for it."""

    powers: Array | None  # (p,): of the input's unit in each parameter's; 1 for a width and -1 for a rate
    positions: Array | None  # (p,): how far each moves when the input moves by 1
    phases: Array  # (p, p): θⱼ moves by a further Σₖ phases[j, k] θₖ^-powers[k], as p does in sin(wx + p)


@dataclass(frozen=True)
class Roles:
    linear: Integers  # parameters in which the curve is jointly linear
    inputs: dict[int, Role]  # by column of x
    y_powers: Array  # (p,): of the response's unit in each parameter's


def find_roles(curves: Curves, x: Array, p: int) -> Roles:
    """Probes with inputs and parameters near 1, where every part of a usual curve is alive."""
    rng = np.random.default_rng(0)
    measured = [c for c, column in enumerate(x.T) if x.shape[1] == 1 or len(np.unique(column)) > 4]  # not groups
    probe = x[rng.integers(len(x), size=_PROBE_ROWS)]
    probe[:, measured] = rng.uniform(0.3, 3, (_PROBE_ROWS, len(measured)))
    thetas = rng.uniform(0.6, 1.8, (_PROBES, p))
    linear, values = linear_parameters(curves, thetas, probe), curves(thetas, probe)
    slopes = np.stack([curves(thetas + h, probe) - curves(thetas - h, probe) for h in _STEP * np.eye(p)], axis=2)
    slopes /= 2 * _STEP
    if not np.isfinite(slopes).any():
        return Roles(linear, {}, np.zeros(p))
    free, stretches = slopes[:, :, linear], slopes * thetas[:, None]
    inputs = {}
    for c in measured:
        h = _STEP * np.eye(x.shape[1])[c]
        along = (curves(thetas, probe + h) - curves(thetas, probe - h)) / (2 * _STEP)
        powers = _combination(stretches, -along * probe[:, c], free)
        known = np.zeros(p) if powers is None else powers
        j, k = np.nonzero(np.outer(known == 0, np.abs(known) == 1))
        shifts = _combination(np.dstack([slopes, slopes[:, :, j] * (thetas**-known)[:, None, k]]), -along, free)
        phases = np.zeros((p, p))
        if shifts is not None:
            phases[j, k] = shifts[p:]
        inputs[c] = Role(powers, None if shifts is None else shifts[:p], phases)
    y_powers = _combination(stretches, values, free)
    return Roles(linear, inputs, np.zeros(p) if y_powers is None else y_powers)


def linear_parameters(curves: Curves, thetas: Array, x: Array) -> Integers:
    """Parameters that move the curve, and along any mixture of which it has no bend, at the thetas (k, p)."""
    moves = thetas * np.random.default_rng(0).uniform(0.1, 0.4, thetas.shape)
    middle, linear = curves(thetas, x), np.zeros(thetas.shape[1], bool)
    for j in range(len(linear)):
        alone = np.arange(len(linear)) == j
        above, below = (curves(thetas + sign * moves * (linear | alone), x) for sign in (1, -1))
        round_off = 1e-11 * (np.abs(above) + np.abs(below)) + 1e-290
        if not (np.abs(above + below - 2 * middle) > round_off).any():
            linear[j] = (np.abs(curves(thetas + moves * alone, x) - middle) > 1e6 * round_off).any()
    return np.flatnonzero(linear)


def _combination(terms: Array, wanted: Array, free: Array) -> Array | None:
    """The c (m,) with terms (k, n, m) @ c = wanted (k, n), but for any mixture of free (k, n, l) in each of the k."""
    system = np.dstack([terms, wanted])
    is_finite = np.isfinite(system).all(axis=2, keepdims=True)
    system, free = np.where(is_finite, system, 0), np.where(is_finite, free, 0)
    sizes = np.linalg.norm(system, axis=(0, 1)) + 1e-150
    if free.size:
        system = system - free @ (np.linalg.pinv(free, 1e-9) @ system)
    rows = system.reshape(-1, len(sizes)) / sizes
    rows[:, np.linalg.norm(rows, axis=0) < 1e-7] = 0
    c = np.linalg.lstsq(rows[:, :-1], rows[:, -1], rcond=1e-7)[0]
    if np.linalg.norm(rows[:, :-1] @ c - rows[:, -1]) > 1e-6:
        return None
    c *= sizes[-1] / sizes[:-1]
    return np.where(np.abs(c - np.round(c)) < 1e-3, np.round(c), c)
