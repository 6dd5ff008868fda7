"""A model as the search sees it: curves and descents, with the parameters in the order of their names."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from simstudy.models.guessing import aimed_guesses, guesses
from simstudy.models.model import Target
from simstudy.models.roles import Roles, find_roles, linear_parameters
from simstudy.numerics.arrays import Array


class Landscape:
    """The model needs `parameters`, `limits`, `seconds_per_fit`, `descend`, and `compiled` or `values_at`."""

    def __init__(self, model: Any, target: Target) -> None:
        n, inputs = target.x.shape
        self.model, self.domain = model, target.domain
        self.by_name = np.argsort(model.parameters(inputs))
        self.as_model = np.argsort(self.by_name)
        self.p = len(self.by_name)
        self.lower, self.upper = (limit[self.by_name] for limit in model.limits(inputs))
        self.is_rowwise = model.is_rowwise
        self.is_slow = model.seconds_per_fit(n, inputs, False) is None
        self.compiled = None if self.is_slow else model.compiled(inputs)

    def roles(self, target: Target) -> Roles:
        if self.is_rowwise:
            with suppress(Exception):  # a user's function may refuse the probes, which lie outside its data
                return find_roles(self.curves, target.x, self.p)
        unknown = Roles(np.empty(0, np.int64), {}, np.zeros(self.p))
        aimed = aimed_guesses(target, target.y - np.median(target.y), unknown, 40, np.random.default_rng(0))
        thetas = np.clip(np.vstack([guesses(target, 10, self.p), aimed]), self.lower, self.upper)
        linear = linear_parameters(self.curves, thetas, target.x)
        # They are solved for by a step up from 0, and such a function has no values beyond its bounds.
        linear = linear[(self.lower[linear] <= 0) & np.isinf(self.upper[linear])]
        return replace(unknown, linear=linear)

    def curves(self, thetas: Array, x: Array) -> Array:
        """Values (k, n) at thetas (k, p)."""
        if self.compiled is None:
            return self.model.values_at(thetas[:, self.as_model], x)
        features = np.ascontiguousarray(self.model.features(x, self.domain))
        return np.array([self.compiled.evaluate(theta, features)[0] for theta in thetas.take(self.as_model, axis=1)])

    def descend(self, target: Target, starts: Array, max_iter: int, tol: float) -> tuple[Array, Array]:
        """Where the starts (k, p) lead, and the sums of squares (k,) there, best first."""
        fits = self.model.descend(target, starts.take(self.as_model, axis=1), max_iter, tol)
        return fits.theta[:, self.by_name], np.where(np.isfinite(fits.rss), fits.rss, np.inf)

    def with_linear_solved(self, target: Target, thetas: Array, roles: Roles) -> tuple[Array, Array]:
        """The thetas (k, p) with their linear parameters at least squares, and the sums of squares (k,)."""
        linear, root_weights = roles.linear, np.sqrt(target.weights)
        thetas = np.clip(thetas, self.lower, self.upper)
        thetas[:, linear] = 0.0
        offsets, bases = self._linear_parts(thetas, target, roles)
        left, bases = (target.y - offsets) * root_weights, bases * root_weights
        lengths = np.sqrt(np.einsum("kln,kln->kl", bases, bases))
        is_finite = np.isfinite(lengths.sum(axis=1) + np.einsum("kn,kn->k", left, left))
        left[~is_finite], bases[~is_finite] = 0, 0
        lengths = np.where(is_finite[:, None] & (lengths > 1e-150), lengths, np.inf)
        units = bases / lengths[:, :, None]
        normal = units @ units.transpose(0, 2, 1) + 1e-13 * np.eye(len(linear))
        solved = np.linalg.solve(normal, units @ left[:, :, None])[:, :, 0] / lengths
        thetas[:, linear] = np.clip(solved, self.lower[linear], self.upper[linear])
        rss = np.sum((left - np.einsum("kl,kln->kn", thetas[:, linear], bases)) ** 2, axis=1)
        return thetas, np.where(is_finite & np.isfinite(rss), rss, np.inf)

    def _linear_parts(self, thetas: Array, target: Target, roles: Roles) -> tuple[Array, Array]:
        """Values (k, n), and slopes (k, l, n) in the linear parameters."""
        offsets = np.empty((len(thetas), len(target.y)))
        bases = np.empty((len(thetas), len(roles.linear), len(target.y)))
        if self.compiled is None:
            offsets, step = self.curves(thetas, target.x), np.abs(target.y).max() or 1.0
            for row, j in enumerate(roles.linear):
                bases[:, row] = (self.curves(thetas + step * np.eye(self.p)[j], target.x) - offsets) / step
            return offsets, bases
        features = np.ascontiguousarray(self.model.features(target.x, self.domain))
        rows = self.by_name[roles.linear]
        for k, theta in enumerate(thetas.take(self.as_model, axis=1)):
            offsets[k], slopes = self.compiled.evaluate(theta, features)
            bases[k] = slopes[rows]
        return offsets, bases
