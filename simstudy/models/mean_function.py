"""One face for every kind of model: its parameters' names, its values and its gradients."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from simstudy.expressions import gradient, names, parse
from simstudy.expressions.derivatives import ZERO
from simstudy.models.bases import Basis, Legendre, Polynomial
from simstudy.models.formula import Formula
from simstudy.models.linear import LinearModel
from simstudy.models.nonlinear import NamedParameters
from simstudy.models.spline import Spline
from simstudy.numerics.arrays import Array


@dataclass(frozen=True)
class MeanFunction:
    """f(x, θ). The parameters that users see are `reported` θ, which is θ itself except for a polynomial."""

    model: Any
    domain: Array  # (d, 2)
    names: tuple[str, ...]
    reported: Array  # (len(names), p)
    chooser: Any = None  # the model with `select`, if that chose this one's size

    @property
    def takes_start(self) -> bool:
        return isinstance(self.model, NamedParameters)

    @property
    def is_rowwise(self) -> bool:
        """If not, the model is a function of one whole column, and each row of an x ends with its position there."""
        return getattr(self.model, "is_rowwise", True)

    @property
    def is_linear_formula(self) -> bool:
        return isinstance(self.model, Formula) and _is_linear(self.model.expr, self.names)

    @property
    def is_penalised(self) -> bool:
        return isinstance(self.model, Spline) or bool(getattr(self.model, "penalty", 0))

    @property
    def limits(self) -> tuple[Array, Array]:
        """The lower and upper bounds (p,) of a model that takes a start."""
        return self.model.limits(len(self.domain))

    def values(self, theta: Array, x: Array) -> Array:
        """The curve (m,) at x (m, d). A Python function is spared the differences that its gradients take."""
        return self.model.values(theta, x, self.domain) if self.takes_start else self.evaluate(theta, x)[0]

    def evaluate(self, theta: Array, x: Array) -> tuple[Array, Array]:
        """Values (m,) and gradients (p, m) at x (m, d)."""
        if isinstance(self.model, LinearModel):
            basis = self.model.basis(x, self.domain)
            return theta @ basis, basis
        return self.model.compiled(len(self.domain)).evaluate(theta, self.model.features(x, self.domain))

    def on_column(self, x: Array) -> "MeanFunction":
        """The shape that can be evaluated at the rows of a new table."""
        return self if self.is_rowwise else replace(self, model=replace(self.model, column=x[:, :-1]))

    def on_bounds(self, theta: Array) -> list[str]:
        if not (self.takes_start and self.model.bounds):
            return []
        lower, upper = self.limits
        return [name for name, held in zip(self.names, (theta <= lower) | (theta >= upper), strict=True) if held]

    def starting_at(self, theta: Array) -> "MeanFunction":
        if not self.takes_start:
            return self
        start = dict(zip(self.names, theta.tolist(), strict=True))
        return replace(self, model=replace(self.model, start=start))

    def for_refits(self, theta: Array) -> Any:
        """The model as a simulation fits it: from θ, to a study's tolerance, and choosing its size again."""
        if self.takes_start:
            return replace(self.starting_at(theta).model, tol=1e-8, max_iter=500)
        return self.chooser or self.model


@lru_cache(maxsize=256)
def _is_linear(expression: str, parameters: tuple[str, ...]) -> bool:
    """Whether every parameter has a slope, and no slope depends on a parameter."""
    slopes = gradient(parse(expression), parameters)
    return ZERO not in slopes and not set(names(*slopes)) & set(parameters)


def mean_function(model: Any, domain: Array, n: int) -> MeanFunction:
    """The shape of a model that is to be fitted to n rows."""
    inputs = len(domain)
    p = model.parameter_count(inputs)
    if isinstance(model, Spline):  # hundreds of coefficients, none of which means anything alone
        return MeanFunction(model, domain, (), np.empty((0, p)))
    labels = _parameter_names(model, inputs, p)
    if isinstance(model, Polynomial) and not (model.penalty or model.select) and model.size <= n:
        # Legendre functions span the same curves as the powers, without their loss of digits.
        return MeanFunction(Legendre(size=p), domain, labels, _powers_from_legendre(model.degrees(inputs), domain))
    return MeanFunction(model, domain, labels, np.eye(p))


def _parameter_names(model: Any, inputs: int, p: int) -> tuple[str, ...]:
    if isinstance(model, NamedParameters):
        return model.parameters(inputs)
    if isinstance(model, Basis) and len(set(model.terms)) == p:
        return tuple(map(str, model.terms))
    return tuple(f"b{j}" for j in range(p))


def _powers_from_legendre(degrees: Array, domain: Array) -> Array:
    """The matrix (p, p) whose column j holds the coefficients of the powers in the j-th Legendre function.

    `degrees` (p, d) gives each term's degree in each input. A term is a product over the inputs, so the matrix is too.
    """
    matrix = np.ones((len(degrees), len(degrees)))
    for limits, degree in zip(domain, degrees.T, strict=True):
        single = np.zeros((degree.max() + 1, degree.max() + 1))
        for j in range(len(single)):
            powers = np.polynomial.Legendre.basis(j, limits).convert(kind=np.polynomial.Polynomial).coef
            single[: len(powers), j] = np.sqrt(2 * j + 1) * powers
        matrix *= single[np.ix_(degree, degree)]
    return matrix
