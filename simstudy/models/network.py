"""A fully connected network with one output: Malmström's eq. 4.

θ lists the layers from first to last, and within a layer each node's weights followed by its bias.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from simstudy.errors import number, one_of, whole
from simstudy.models.model import Batch, Target
from simstudy.models.nonlinear import Compiled, NonlinearModel
from simstudy.models.selection import check_criterion
from simstudy.numerics.arrays import Array
from simstudy.numerics.kernels import network_kernel


@dataclass(frozen=True, kw_only=True)
class Network(NonlinearModel):
    """`layers` hidden layers of `size` nodes. Each fit keeps the best of `n_starts` starts.

    `start` is "near" (the best fit to the target) or "random". Near starts are moved by `jitter` times a
    random start's spread; with no jitter, the first is the best fit itself and any others are random.
    """

    size: int = 2
    layers: int = 1
    activation: str = "sigmoid"
    start: str = "near"
    n_starts: int = 1
    jitter: float = 0.0
    select: str | None = None
    max_iter: int = 200
    damping: str = "identity"

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "size", whole("model_size", self.size))
        object.__setattr__(self, "layers", whole("model.layers", self.layers, most=100))
        object.__setattr__(self, "n_starts", whole("model.n_starts", self.n_starts, most=1000))
        one_of("model.activation", self.activation, ["sigmoid", "tanh"])
        one_of("model.start", self.start, ["near", "random"])
        number("model.jitter", self.jitter, least=0)
        check_criterion(self.select)

    def _widths(self, inputs: int) -> list[int]:
        return [inputs, *[self.size] * self.layers, 1]

    def parameter_count(self, inputs: int) -> int:
        return sum((fan_in + 1) * width for fan_in, width in pairwise(self._widths(inputs)))

    def seconds_per_fit(self, n: int, inputs: int, redrawn: bool) -> float | None:
        p = self.parameter_count(inputs)
        return self.n_starts * (self.max_iter + 5) * 5e-11 * (n + p) * p * (p + 10)

    def compiled(self, inputs: int) -> Compiled:
        shape = (self.layers, self.size, self.activation == "tanh")
        return Compiled(network_kernel(), self.parameter_count(inputs), shape, (self.layers - 1) * self.size)

    def features(self, x: Array, domain: Array) -> Array:
        """Inputs less the domain's centre: far from the origin, a weight and its bias could not be told apart."""
        return np.swapaxes(x - domain.mean(axis=1), -1, -2)

    def random_starts(self, rng: np.random.Generator, domain: Array, y: Array, count: int) -> Array:
        """Starts (B, count, p) for responses y (B, n): nodes that turn inside the domain, at y's scale."""
        gain, layers = 1.0 if self.activation == "tanh" else 2.0, []
        spans = domain[:, 1] - domain[:, 0]
        for depth, (fan_in, width) in enumerate(pairwise(self._widths(len(domain)))):
            weights = rng.standard_normal((len(y), count, width, fan_in)) / np.sqrt(fan_in)
            if depth == 0:
                weights *= gain * (6.0 if fan_in == 1 else 2.0) / spans
                biases = -np.sum(weights * rng.uniform(-spans / 2, spans / 2, weights.shape), axis=-1)
            else:
                last = depth == self.layers
                weights *= y.std(axis=1)[:, None, None, None] if last else gain
                biases = -weights.sum(axis=-1) * (0.0 if self.activation == "tanh" else 0.5)
                biases += y.mean(axis=1)[:, None, None] if last else 0.0
            layers.append(np.concatenate([weights, biases[..., None]], axis=-1).reshape(len(y), count, -1))
        return np.concatenate(layers, axis=-1)

    def starter(self, target: Target) -> Callable[[Batch], Array]:
        def random(batch: Batch) -> Array:
            return self.random_starts(batch.rng("starts"), target.domain, batch.y, self.n_starts)

        if self.start == "random":
            return random
        best = self.best_fit(target)[0]
        spread = self.random_starts(np.random.default_rng(0), target.domain, target.y[None], 64)[0].std(axis=0)

        def near(batch: Batch) -> Array:
            if self.jitter:
                shape = (len(batch.y), self.n_starts, len(best))
                return best + self.jitter * spread * batch.rng("starts").standard_normal(shape)
            starts = random(batch) if self.n_starts > 1 else np.empty((1, 1, len(best)))
            starts[:, 0] = best
            return starts

        return near

    def model_set(self) -> Any:
        return replace(super().model_set(), start="near", n_starts=1, jitter=0.0)

    def search(self, target: Target) -> Array:
        p = self.parameter_count(len(target.domain))
        count = int(np.clip(4e6 / (len(target.x) * p**2), 2, 32))
        starts = self.random_starts(np.random.default_rng(0), target.domain, target.y[None], count)[0]
        return self.descend(target, self.descend(target, starts, 150, 1e-8).theta[:1], 300, 1e-22).theta[0]
