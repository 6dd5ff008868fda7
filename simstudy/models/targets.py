"""What a fit estimates beside its curve: parameters, and functions of them."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from simstudy.errors import InputError, unknown
from simstudy.expressions import Node, evaluate, gradient, names, parse
from simstudy.models.differences import five_point
from simstudy.models.mean_function import MeanFunction
from simstudy.numerics.arrays import Array
from simstudy.numerics.delta import variance_of
from simstudy.numerics.fits import Fits


class Quantity(Protocol):
    """k functions of θ."""

    def values(self, thetas: Array) -> Array:
        """(B, k), for thetas (B, p)."""

    def gradients(self, thetas: Array) -> Array:
        """(B, p, k), or (p, k) if they do not depend on θ."""


@dataclass(frozen=True)
class Parameters:
    """The parameters that users see, or those of them that are `chosen`."""

    curve: MeanFunction
    chosen: tuple[str, ...] | None = None

    @cached_property
    def _matrix(self) -> Array:
        if self.chosen is None:
            return self.curve.reported
        return self.curve.reported[[self.curve.names.index(name) for name in self.chosen]]

    def values(self, thetas: Array) -> Array:
        return np.einsum("bp,kp->bk", thetas, self._matrix)

    def gradients(self, thetas: Array) -> Array:
        return self._matrix.T


@dataclass(frozen=True)
class Points:
    """The curve at m points."""

    curve: MeanFunction
    x: Array  # (m, d)

    def values(self, thetas: Array) -> Array:
        return np.array([self.curve.values(theta, self.x) for theta in thetas])

    def gradients(self, thetas: Array) -> Array:
        return np.array([self.curve.evaluate(theta, self.x)[1] for theta in thetas])


@dataclass(frozen=True)
class Expression:
    """An expression in the parameters, with exact derivatives."""

    curve: MeanFunction
    root: Node

    def _evaluate(self, roots: list[Node], thetas: Array) -> Array:
        parameters = dict(zip(self.curve.names, Parameters(self.curve).values(thetas).T, strict=True))
        return np.stack([np.broadcast_to(evaluate(root, parameters), len(thetas)) for root in roots], axis=1)

    def values(self, thetas: Array) -> Array:
        return self._evaluate([self.root], thetas)

    def gradients(self, thetas: Array) -> Array:
        slopes = self._evaluate(gradient(self.root, self.curve.names), thetas)
        return np.einsum("bk,kp->bp", slopes, self.curve.reported)[..., None]


@dataclass(frozen=True)
class Computed:
    """A Python function of the parameters, differenced over `steps` (p,)."""

    curve: MeanFunction
    function: Callable[..., Any]
    takes: tuple[str, ...] | None  # the parameters that it names, or None if it takes one dict of them all
    steps: Array
    forgiving: bool = False  # a refit that the function cannot handle is a failed one, not an error

    def _value(self, theta: Array) -> float:
        given = dict(zip(self.curve.names, self.curve.reported @ theta, strict=True))
        try:
            with np.errstate(all="ignore"):
                if self.takes is None:
                    value = self.function(given)
                else:
                    value = self.function(**{name: given[name] for name in self.takes})
        except Exception:
            if not self.forgiving:
                raise
            return np.nan
        if np.size(value) != 1 or np.asarray(value).dtype.kind not in "iuf":
            raise InputError(f"A function of the parameters must return one number, not {str(value)[:60]}.")
        return float(np.ravel(value)[0])

    def values(self, thetas: Array) -> Array:
        return np.array([[self._value(theta)] for theta in thetas])

    def gradients(self, thetas: Array) -> Array:
        return np.array([self._gradient(theta) for theta in thetas])[..., None]

    def _gradient(self, theta: Array) -> list[Array]:
        return [five_point(self._value, theta, j, step)[0] for j, step in enumerate(self.steps)]


@dataclass(frozen=True)
class Joined:
    """Several quantities side by side."""

    parts: tuple[Quantity, ...]

    def values(self, thetas: Array) -> Array:
        return np.hstack([part.values(thetas) for part in self.parts])

    def gradients(self, thetas: Array) -> Array:
        each = [part.gradients(thetas) for part in self.parts]
        if all(one.ndim == 2 for one in each):
            return np.hstack(each)
        return np.concatenate([np.broadcast_to(one, (len(thetas), *one.shape[-2:])) for one in each], axis=2)


def for_replicates(quantities: Iterable[Quantity]) -> Quantity | None:
    """Side by side, or None for none. Where a user's function cannot handle a replicate's θ, it has no value."""
    parts = tuple(replace(each, forgiving=True) if isinstance(each, Computed) else each for each in quantities)
    return Joined(parts) if len(parts) > 1 else parts[0] if parts else None


def derived(given: Any, curve: MeanFunction, fits: Fits) -> dict[str, Quantity]:
    """Named quantities, from an expression, a function, a list of them or a mapping of names to them."""
    named = by_name(given)
    if named and not curve.names:
        raise InputError("This model reports no parameters to take a function of; use `predict`.")
    return {name: _quantity(name, each, curve, fits) for name, each in named.items()}


def by_name(given: Any) -> dict[str, Any]:
    if given is None:
        return {}
    if isinstance(given, Mapping):
        return {str(name): each for name, each in given.items()}
    listed = given if isinstance(given, list | tuple) else [given]
    named = {str(getattr(each, "__name__", each)): each for each in listed}
    if len(named) < len(listed):
        raise InputError("Two functions of the parameters have the same name; give a dict of names and functions.")
    return named


def in_parameters(expression: Any, known: tuple[str, ...]) -> Node:
    """The tree of an expression in some of the `known` parameters, and in nothing else."""
    root = parse(expression)
    if not names(root):
        raise InputError(f"`{expression}` is a constant; derive a function of the parameters ({', '.join(known)}).")
    for used in names(root):
        if used not in known:
            raise unknown("parameter", used, known)
    return root


def _quantity(name: str, given: Any, curve: MeanFunction, fits: Fits) -> Quantity:
    if not callable(given):
        return Expression(curve, in_parameters(given, curve.names))
    quantity = Computed(curve, given, _taken(given, curve.names), _steps(fits))
    if not quantity.gradients(fits.theta).any():
        raise InputError(
            f"`{name}` does not change when the parameters move a little, so it has no standard error; "
            "make it smooth, with an optimiser in place of a grid, say."
        )
    return quantity


def _taken(function: Callable[..., Any], known: tuple[str, ...]) -> tuple[str, ...] | None:
    """The parameters that a function names; None if its one argument is no parameter, and so takes them all."""
    arguments = list(inspect.signature(function).parameters.values())
    if any(each.kind == each.VAR_KEYWORD for each in arguments):
        return known
    strangers = [each.name for each in arguments if each.name not in known and each.default is each.empty]
    if strangers and len(arguments) > 1:
        raise unknown("parameter", strangers[0], known)
    return None if strangers else tuple(each.name for each in arguments if each.name in known)


def _steps(fits: Fits) -> Array:
    """A fiftieth of a standard error: the same in any units, and wide enough to hide an optimiser's tolerance.

    A parameter that is barely determined moves by at most 1% of itself, or by what it could with the rest held.
    """
    assert fits.detail
    size = np.abs(fits.theta[0])
    se = np.sqrt(variance_of(fits, np.eye(len(size)))[0])
    se_alone = np.sqrt(fits.rss[0] / fits.detail.residuals.shape[1]) / fits.detail.column_scale[0]
    longest = np.maximum(size / 100, se_alone / 50)
    shortest = np.minimum(1e-6 * size, se)  # or round-off would swamp the difference
    steps = np.maximum(np.minimum(se / 50, longest), shortest)
    without_se = 1e-3 * np.where(size > 0, size, 1.0)
    return np.where(np.isfinite(se) & (steps > 1e-11 * size), steps, without_se)
