"""A model written as an expression, with exact derivatives."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from simstudy.errors import InputError, number, unknown
from simstudy.expressions import evaluate, names, parse, walk
from simstudy.models.codegen import compile_formula
from simstudy.models.inputs import input_names, named_inputs
from simstudy.models.model import Batch, Target
from simstudy.models.nonlinear import Compiled, NonlinearModel
from simstudy.models.search import search_start
from simstudy.numerics.arrays import Array


@dataclass(frozen=True, kw_only=True)
class Formula(NonlinearModel):
    """`expr` in the `inputs` (by default x, or x1, x2, ...); its other names are parameters.

    Every fit begins at `start`; without one, at the best fit to the target that a search finds.
    `bounds` maps a parameter to [low, high].
    """

    expr: str
    start: Mapping[str, float] | None = None
    bounds: Mapping[str, Sequence[float | None]] | None = None
    inputs: Sequence[str] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        parse(self.expr)
        _check_mapping("start", self.start, "{a:1,b:2}")
        _check_mapping("bounds", self.bounds, "{a:[0,inf]}")
        for name, guess in (self.start or {}).items():
            number(f"start.{name}", guess)

    def parameters(self, inputs: int) -> tuple[str, ...]:
        """The parameters' names: in the start's order if there is one, otherwise as they first appear."""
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

    def parameter_count(self, inputs: int) -> int:
        lower, _ = self.limits(inputs)  # which checks the bounds too, before any work
        return len(lower)

    def seconds_per_fit(self, n: int, inputs: int, redrawn: bool) -> float | None:
        return 2e-6 + 3e-9 * n * len(walk(parse(self.expr)))

    def limits(self, inputs: int) -> tuple[Array, Array]:
        """The lower and upper bounds (p,), infinite where there are none."""
        lower, upper = np.array([self._limits_of(name) for name in self.parameters(inputs)]).T
        return lower, upper

    def _limits_of(self, name: str) -> tuple[float, float]:
        if not self.bounds or name not in self.bounds:
            return -math.inf, math.inf
        pair = self.bounds[name]
        try:
            low, high = pair
            low = -math.inf if low is None else float(low)
            high = math.inf if high is None else float(high)
        except (TypeError, ValueError):
            raise InputError(f"The bounds of `{name}` must be [low, high], not {pair!r}.") from None
        if not low < high:
            raise InputError(f"The bounds of `{name}` must have low < high, not {pair!r}.")
        if self.start and not low <= self.start[name] <= high:
            raise InputError(f"The start of `{name}`, {self.start[name]:g}, lies outside its bounds {pair!r}.")
        return low, high

    def compiled(self, inputs: int) -> Compiled:
        parameters = self.parameters(inputs)
        kernel, _ = compile_formula(parse(self.expr), parameters)
        return Compiled(kernel, len(parameters), bounds=self.limits(inputs))

    def features(self, x: Array, domain: Array) -> Array:
        """The k parts of the formula that no parameter touches (..., k, n), at x (..., n, d)."""
        _, expressions = compile_formula(parse(self.expr), self.parameters(x.shape[-1]))
        inputs = named_inputs(x, self.inputs)
        features = np.empty((*x.shape[:-2], len(expressions), x.shape[-2]))
        for row, expression in enumerate(expressions):
            try:
                features[..., row, :] = evaluate(expression, inputs)
            except (TypeError, ValueError):
                raise InputError(f"`{self.expr}` does arithmetic on text; only numbers can be fitted.") from None
        return features

    def starter(self, target: Target) -> Callable[[Batch], Array]:
        start = np.array(list(self.start.values()), float) if self.start else self.best_fit(target)[0]
        return lambda batch: start[None, None]

    def search(self, target: Target) -> Array:
        given = np.array([list(self.start.values())], float) if self.start else None
        return search_start(self, target, given)


def _check_mapping(key: str, value: object, example: str) -> None:
    if value is not None and not isinstance(value, Mapping):
        raise InputError(f"`{key}` must map parameter names to values, as in {example}, not {value!r}.")
