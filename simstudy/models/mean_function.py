"""A model on its domain, with the names under which its parameters are reported."""

from dataclasses import dataclass, replace
from typing import Any

from simstudy.models.model import Model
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
        return bool(self.model.takes_start)

    @property
    def is_rowwise(self) -> bool:
        return bool(self.model.is_rowwise)

    @property
    def is_linear_formula(self) -> bool:
        return self.takes_start and self.model.is_linear(len(self.domain))

    @property
    def is_penalised(self) -> bool:
        return bool(self.model.is_penalised)

    @property
    def limits(self) -> tuple[Array, Array]:
        """The lower and upper bounds (p,)."""
        return self.model.limits(len(self.domain))

    def values(self, theta: Array, x: Array) -> Array:
        """The curve (m,) at x (m, d)."""
        return self.model.values(theta, x, self.domain)

    def evaluate(self, theta: Array, x: Array) -> tuple[Array, Array]:
        """Values (m,) and gradients (p, m) at x (m, d)."""
        return self.model.evaluate(theta, x, self.domain)

    def on_column(self, x: Array) -> "MeanFunction":
        """The curve that can be evaluated at the rows of a new table."""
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


def mean_function(model: Model, domain: Array, n: int) -> MeanFunction:
    """That of a model which is to be fitted to n rows."""
    fitted, reported = model.as_fitted(domain, n)
    return MeanFunction(fitted, domain, model.parameters(len(domain)), reported)
