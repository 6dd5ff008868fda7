"""What every model offers, and what it is given."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, TypeVar

import numpy as np

from simstudy.errors import number
from simstudy.numerics.arrays import Array, Integers
from simstudy.numerics.fits import Detail, Fits, VarianceRule
from simstudy.numerics.quadrature import Quadrature

Curve = Callable[[Array], Array]  # x (m, d) to values (m,)
T = TypeVar("T", Fits, Detail)


@dataclass(frozen=True)
class Target:
    """Weighted values that a model's best fit approximates: the truth at quadrature nodes, or real data."""

    domain: Array  # (d, 2)
    x: Array  # (m, d)
    y: Array  # (m,)
    weights: Array  # (m,)

    def setting(self) -> "Setting":
        """That of a weighted fit to these very values."""
        return Setting(self, len(self.x), self.x, self.x[:1], VarianceRule(scale="known"), np.sqrt(self.weights))


@dataclass(frozen=True)
class Setting:
    """Everything about a fit that all replicates share."""

    target: Target
    n: int
    x: Array | None  # the design (n, d), or None when each replicate has its own
    points: Array  # (m, d)
    rule: VarianceRule
    root_weights: Array | None = None  # √w (n,)


def _fixed_stream(purpose: str) -> np.random.Generator:
    return np.random.default_rng(list(purpose.encode()))


@dataclass(frozen=True)
class Batch:
    """A whole batch of data, of which `rows` are to be fitted.

    A row's fit must not depend on which others are asked for, so matrix products and random draws
    cover the whole batch. `rng(purpose)` opens a stream that belongs to this batch.
    """

    y: Array  # (B, n)
    rng: Callable[[str], np.random.Generator] = _fixed_stream
    x: Array | None = None  # (B, n, d) or (1, n, d), when the setting has no design
    rows: slice | None = None
    start: Array | None = None  # (p,), or (B, p) for each row, in place of the model's own starts
    detail: bool = False
    lean: bool = False  # no need for residuals with the detail, nor for parameters without it
    root_weights: Array | None = None  # √w (B, n), in place of the setting's; a row of weight 0 does not count
    # Where a model leaves what it solved, for fits of these very data that differ only in their points or rule.
    solved: dict[int, Any] | None = None

    @property
    def wanted(self) -> range:
        return range(len(self.y))[self.rows or slice(None)]

    @property
    def wanted_weights(self) -> Array | None:
        return None if self.root_weights is None else self.take(self.root_weights)

    @property
    def wanted_starts(self) -> Array | None:
        """(B or 1, 1, p)."""
        return None if self.start is None else self.take(np.atleast_2d(self.start))[:, None]

    @property
    def observed(self) -> int | Integers:
        """How many observations count in each wanted row."""
        weights = self.wanted_weights
        return self.y.shape[1] if weights is None else np.count_nonzero(weights, axis=1)

    def asks_same_fit(self, other: "Batch") -> bool:
        """Whether it holds the other's very data, streams, rows and starts, whatever it wants kept of the fits."""
        deciding = "y", "x", "rng", "rows", "start", "root_weights"
        return all(getattr(self, name) is getattr(other, name) for name in deciding)

    def branch(self, name: str) -> "Batch":
        """The same data with other streams."""
        return replace(self, rng=lambda purpose: self.rng(f"{name}/{purpose}"))

    def take(self, array: np.ndarray) -> np.ndarray:
        """The wanted rows of an array that has one row per replicate, or one for all."""
        return array if len(array) == 1 or self.rows is None else array[self.rows]


Fitter = Callable[[Batch], Fits]


class Model:
    """f(x, θ): its parameters' names, its values and Jacobian at any θ, and a fitter for a batch."""

    takes_start: ClassVar[bool] = False  # by the names of its parameters
    names_its_parameters: ClassVar[bool] = False  # so they mean something, and a study records them unasked
    select: str | None = None  # the criterion by which each fit chooses its size, if it does

    def parameter_count(self, inputs: int) -> int:
        """p, for d inputs. Raises `InputError` if the model cannot take that many."""
        raise NotImplementedError

    def parameters(self, inputs: int) -> tuple[str, ...]:
        """The names of the parameters that users see; none if no one of them means anything alone."""
        return tuple(f"b{j}" for j in range(self.parameter_count(inputs)))

    def limits(self, inputs: int) -> tuple[Array, Array]:
        """The lower and upper bounds (p,), infinite where there are none."""
        endless = np.full(self.parameter_count(inputs), np.inf)
        return -endless, endless

    def for_study(self, design: Callable[[], Array], domain: Array, stays_on_design: bool) -> "Model":
        """The model, ready for a study whose x (n, d) are like `design()`, or are always just those."""
        return self

    def check_noise(self, sigma: float, truth: Target) -> None:
        """Refuse a study whose noise the fits could not follow."""

    def as_fitted(self, domain: Array, n: int) -> tuple["Model", Array]:
        """The model whose θ a fit to n rows gives, and the matrix (k, p) from that θ to the `parameters`."""
        return self, np.eye(len(self.parameters(len(domain))), self.parameter_count(len(domain)))

    def evaluate(self, theta: Array, x: Array, domain: Array) -> tuple[Array, Array]:
        """Values (m,) and gradients (p, m) at x (m, d)."""
        raise NotImplementedError

    def values(self, theta: Array, x: Array, domain: Array) -> Array:
        """The curve (m,) at x (m, d)."""
        return self.evaluate(theta, x, domain)[0]

    def bind(self, setting: Setting) -> Fitter:
        """Do the work that all replicates share."""
        raise NotImplementedError

    def closest(self, target: Target, nodes: Target) -> Fits:
        """The one fit, with its detail, that is closest to the target without a penalty.

        Of fits that tie it is the one that replicates reach, which start as they do for the truth at the `nodes`.
        """
        raise NotImplementedError

    def distance(self, target: Target) -> float:
        """L = min Σ w (y - f(x, θ))²; NaN where a penalty or a selection makes it beside the point."""
        return np.nan

    def misfit(self, own: Target, target: Target) -> Array:
        """The squared errors (m,) of the closest fit to the target, given the truth at the model's `own` nodes."""
        return np.full(len(target.y), self.distance(target))

    def quadrature(self, truth: Curve, domain: Array) -> Quadrature:
        """A rule fine enough for the model's squared error."""
        raise NotImplementedError

    def seconds_per_fit(self, n: int, inputs: int, redrawn: bool) -> float | None:
        """A rough guess that sizes the first blocks; None for a model that runs as Python code."""
        return None

    def is_linear(self, inputs: int) -> bool:
        """Whether the gradient does not depend on θ."""
        return False

    def without_penalty(self) -> "Model":
        return self

    @property
    def is_penalised(self) -> bool:
        return False

    @property
    def is_rowwise(self) -> bool:
        """If not, the model is a function of one whole column, and each row of an x ends with its position there."""
        return True

    @property
    def has_jacobian(self) -> bool:
        """If not, it can only be fitted and asked for predictions."""
        return True


@dataclass(frozen=True, kw_only=True)
class Penalised(Model):
    """`penalty` adds penalty·‖θ‖² to the sum of squares: ridge, or weight decay."""

    penalty: float = 0.0
    least_size: ClassVar[int] = 1

    def __post_init__(self) -> None:
        number("model.penalty", self.penalty, least=0)

    def without_penalty(self) -> "Model":
        return replace(self, penalty=0.0) if self.penalty else self

    @property
    def is_penalised(self) -> bool:
        return bool(self.penalty)


def take_rows(fits: T, rows: slice | Integers | None) -> T:
    """Some rows of a batch of fits. An array with one row for all stays as it is."""
    if rows is None:
        return fits
    taken = {}
    for field in fields(fits):
        value = getattr(fits, field.name)
        if isinstance(value, Detail):
            taken[field.name] = take_rows(value, rows)
        elif value is not None and len(value) > 1:
            taken[field.name] = value[rows]
    return replace(fits, **taken)  # type: ignore[arg-type]


def stack(parts: list[T]) -> T:
    """Batches of fits end to end. Each must have one row of variances per fit."""
    joined = {}
    for field in fields(parts[0]):
        values = [getattr(part, field.name) for part in parts]
        if values[0] is not None:
            joined[field.name] = stack(values) if isinstance(values[0], Detail) else np.concatenate(values)
    return replace(parts[0], **joined)  # type: ignore[arg-type]
