"""A model written as an expression, with exact derivatives."""

import math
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
        for key, value, example in (
            ("start", self.start, "{a:1,b:2}"),
            ("bounds", self.bounds, "{a:[0,inf]}"),
        ):
            if not isinstance(value, Mapping | None):
                raise InputError(f"`{key}` must map parameter names to values, as in {example}, not {value!r}.")
        for name, guess in (self.start or {}).items():
            number(f"start.{name}", guess)

    def parameters(self, inputs: int) -> tuple[str, ...]:
        """The parameters' names: in the start's order if there is one, otherwise as they first appear."""
        data = list(named_inputs(np.empty((0, inputs)), self.inputs))
        found = [name for name in names(parse(self.expr)) if name not in data]
        for name in found:
            if self.start is not None and name not in self.start:
                raise InputError(
                    f"`{name}` in the formula is neither an input ({', '.join(self.inputs or input_names(inputs))}) "
                    f"nor in the start ({', '.join(map(str, self.start))}); correct it, or give it a start."
                )
            if self.inputs is None and name[0] == "x" and (name[1:].isdigit() or name == "x"):
                raise unknown("input", name, input_names(inputs))
        for name in [*(self.start or ()), *(self.bounds or ())]:
            if name not in found:
                raise unknown("parameter", name, found)
        if not found:
            raise InputError(f"`{self.expr}` has no parameter to fit; write one in, as in a*x.")
        return tuple(self.start or found)

    def parameter_count(self, inputs: int) -> int:
        self.limits(inputs)
        return len(self.parameters(inputs))

    def seconds_per_fit(self, n: int, inputs: int, redrawn: bool) -> float | None:
        return 2e-6 + 3e-9 * n * len(list(walk(parse(self.expr))))

    def limits(self, inputs: int) -> tuple[Array, Array]:
        limits = dict.fromkeys(self.parameters(inputs), (-math.inf, math.inf))
        for name, pair in (self.bounds or {}).items():
            try:
                low, high = pair
                limits[name] = (
                    -math.inf if low is None else float(low),
                    math.inf if high is None else float(high),
                )
            except (TypeError, ValueError):
                raise InputError(f"The bounds of `{name}` must be [low, high], not {pair!r}.") from None
            low, high = limits[name]
            if not low < high:
                raise InputError(f"The bounds of `{name}` must have low < high, not {pair!r}.")
            if self.start and not low <= self.start[name] <= high:
                raise InputError(f"The start of `{name}`, {self.start[name]:g}, lies outside its bounds {pair!r}.")
        lower, upper = np.array(list(limits.values())).T
        return lower, upper

    def compiled(self, inputs: int) -> Compiled:
        parameters = self.parameters(inputs)
        kernel, _ = compile_formula(parse(self.expr), parameters)
        return Compiled(kernel, len(parameters), bounds=self.limits(inputs))

    def features(self, x: Array, domain: Array) -> Array:
        _, expressions = compile_formula(parse(self.expr), self.parameters(x.shape[-1]))
        features, inputs = (
            np.empty((*x.shape[:-2], len(expressions), x.shape[-2])),
            named_inputs(x, self.inputs),
        )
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
