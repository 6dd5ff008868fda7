"""A model written as an expression, with exact derivatives."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from simstudy.errors import InputError, unknown
from simstudy.expressions import gradient, names, parse
from simstudy.expressions.derivatives import ZERO
from simstudy.models.codegen import compile_formula, feature_rows, seconds_per_formula_fit
from simstudy.models.inputs import input_names, named_inputs
from simstudy.models.model import Target
from simstudy.models.nonlinear import Compiled, NamedParameters
from simstudy.models.search import search_start
from simstudy.numerics.arrays import Array


@dataclass(frozen=True, kw_only=True)
class Formula(NamedParameters):
    """`expr` in the `inputs` (by default x, or x1, x2, ...); its other names are parameters."""

    expr: str
    inputs: Sequence[str] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        parse(self.expr)

    def parameters(self, inputs: int) -> tuple[str, ...]:
        """The parameters' names: in the start's order if there is one, otherwise as they first appear."""
        if inputs not in self._names:
            self._names[inputs] = self._checked_names(inputs)
        return self._names[inputs]

    @cached_property
    def _names(self) -> dict[int, tuple[str, ...]]:
        return {}

    def _checked_names(self, inputs: int) -> tuple[str, ...]:
        columns = named_inputs(np.empty((0, inputs))) if self.inputs is None else self.inputs
        found = [name for name in names(parse(self.expr)) if name not in columns]
        for name in found:
            if self.start is not None and name not in self.start:
                raise InputError(
                    f"`{name}` in the formula is neither an input ({', '.join(self.inputs or input_names(inputs))}) "
                    f"nor in the start ({', '.join(map(str, self.start))}); correct it, or give it a start."
                )
            if self.inputs is None and re.fullmatch(r"x\d*", name):
                raise unknown("input", name, input_names(inputs))
        for name in [*(self.start or ()), *(self.bounds or ())]:
            if name not in found:
                raise unknown("parameter", name, found)
        if not found:
            raise InputError(f"`{self.expr}` has no parameter to fit; write one in, as in a*x.")
        return tuple(self.start or found)

    def is_linear(self, inputs: int) -> bool:
        return _is_linear(self.expr, self.parameters(inputs))

    def seconds_per_fit(self, n: int, inputs: int, redrawn: bool) -> float | None:
        return seconds_per_formula_fit(parse(self.expr), n)

    def compiled(self, inputs: int) -> Compiled:
        parameters = self.parameters(inputs)
        kernel, _ = compile_formula(parse(self.expr), parameters)
        return Compiled(kernel, len(parameters), bounds=self.limits(inputs))

    def features(self, x: Array, domain: Array) -> Array:
        """The k parts of the formula that no parameter touches (..., k, n), at x (..., n, d)."""
        _, expressions = compile_formula(parse(self.expr), self.parameters(x.shape[-1]))
        try:
            return feature_rows(expressions, named_inputs(x, self.inputs), x.shape[:-1])
        except (TypeError, ValueError):
            raise InputError(f"`{self.expr}` does arithmetic on text; only numbers can be fitted.") from None

    def search(self, target: Target) -> Array:
        given = np.array([list(self.start.values())], float) if self.start else None
        return search_start(self, target, given)


@lru_cache(maxsize=256)
def _is_linear(expression: str, parameters: tuple[str, ...]) -> bool:
    """Whether every parameter has a slope, and no slope depends on a parameter."""
    slopes = gradient(parse(expression), parameters)
    return ZERO not in slopes and not set(names(*slopes)) & set(parameters)
