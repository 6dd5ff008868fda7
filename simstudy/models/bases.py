"""The built-in linear bases. With several inputs, a basis holds products, ordered by total degree."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice
from typing import ClassVar

import numpy as np

from simstudy.errors import InputError, whole
from simstudy.expressions import evaluate, parse
from simstudy.models.inputs import as_users_x, named_inputs
from simstudy.models.linear import LinearModel
from simstudy.models.model import Fitter, Model, Setting
from simstudy.models.selection import check_criterion
from simstudy.numerics.arrays import Array
from simstudy.numerics.batch import evaluate_kernel
from simstudy.numerics.kernels import fourier_kernel, legendre_kernel
from simstudy.numerics.problem import Kernel
from simstudy.numerics.quadrature import to_unit


@dataclass(frozen=True, kw_only=True)
class SizedBasis(LinearModel):
    """The first `size` functions of a sequence. `select` ("aic" or "bic") lets each fit choose fewer."""

    size: int = 11
    select: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "size", whole("model_size", self.size, least=self.least_size, most=5000))
        check_criterion(self.select)

    def sequence(self, x: Array, domain: Array, size: int) -> Array:
        """The first `size` functions (size, n) of one input x (n,) on its domain (2,)."""
        raise NotImplementedError

    def basis(self, x: Array, domain: Array) -> Array:
        if len(domain) == 1:
            return self.sequence(x[:, 0], domain[0], self.size)
        degrees = self.degrees(len(domain))
        factors = [
            self.sequence(column, limits, degree.max() + 1)[degree]
            for column, limits, degree in zip(x.T, domain, degrees.T, strict=True)
        ]
        return np.prod(factors, axis=0)

    def degrees(self, inputs: int) -> Array:
        """Each function's position in each input's sequence, as (size, d)."""
        every = (each for total in count() for each in _compositions(total, inputs))
        return np.array(list(islice(every, self.size)))


def _compositions(total: int, parts: int) -> Iterator[tuple[int, ...]]:
    if parts == 1:
        yield (total,)
        return
    for first in range(total, -1, -1):
        for rest in _compositions(total - first, parts - 1):
            yield (first, *rest)


@dataclass(frozen=True, kw_only=True)
class Recurrence(SizedBasis):
    """A sequence that a compiled kernel works out from x, with the domain mapped to [0, 1]."""

    def recurrence(self) -> Kernel:
        raise NotImplementedError

    def sequence(self, x: Array, domain: Array, size: int) -> Array:
        return evaluate_kernel(self.recurrence(), np.zeros(size), to_unit(x, domain[None])[None], (), 0)[:size]

    def parameter_count(self, inputs: int) -> int:
        return self.size

    def kernel(self, inputs: int) -> Kernel:
        return self.recurrence() if inputs == 1 else super().kernel(inputs)

    def features(self, x: Array, domain: Array) -> Array:
        return to_unit(x, domain).transpose(0, 2, 1) if len(domain) == 1 else super().features(x, domain)


@dataclass(frozen=True, kw_only=True)
class Fourier(Recurrence):
    """1, √2 cos u, √2 sin u, √2 cos 2u, ..., with the domain mapped to u in [0, 2π]. Orthonormal."""

    def recurrence(self) -> Kernel:
        return fourier_kernel()


@dataclass(frozen=True, kw_only=True)
class Legendre(Recurrence):
    """√(2j + 1) Pⱼ(u), with the domain mapped to u in [-1, 1]. Orthonormal."""

    def recurrence(self) -> Kernel:
        return legendre_kernel()


@dataclass(frozen=True, kw_only=True)
class Polynomial(SizedBasis):
    """1, x, x², ...

    Least squares depends only on the span, so it is computed in Legendre's basis, which stays accurate
    at any degree. A penalty or a minimum norm depends on the coefficients, and uses the powers themselves.
    """

    size: int = 3

    def sequence(self, x: Array, domain: Array, size: int) -> Array:
        with np.errstate(over="ignore"):
            return np.asarray(np.polynomial.polynomial.polyvander(x, size - 1).T, float)

    def _is_span_alone(self, n: int) -> bool:
        return not self.penalty and self.size <= n

    def as_fitted(self, domain: Array, n: int) -> tuple[Model, Array]:
        if self.select or not self._is_span_alone(n):
            return super().as_fitted(domain, n)
        return Legendre(size=self.size), _powers_from_legendre(self.degrees(len(domain)), domain)

    def bind(self, setting: Setting) -> Fitter:
        return Legendre(size=self.size).bind(setting) if self._is_span_alone(setting.n) else super().bind(setting)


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


@dataclass(frozen=True, kw_only=True)
class Linear(LinearModel):
    """b0 + b1·x1 + b2·x2 + ..., without b0 unless `intercept`.

    As with a polynomial, where only the span matters it is fitted in a basis that keeps its digits.
    """

    intercept: bool = True
    names_its_parameters: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.intercept, bool | np.bool_):
            raise InputError(f"`model.intercept` must be true or false, not {self.intercept!r}.")

    def parameters(self, inputs: int) -> tuple[str, ...]:
        return tuple(f"b{j}" for j in range(0 if self.intercept else 1, inputs + 1))

    def basis(self, x: Array, domain: Array) -> Array:
        return np.vstack([np.ones(len(x)), x.T]) if self.intercept else x.T.copy()

    def as_fitted(self, domain: Array, n: int) -> tuple[Model, Array]:
        if self.penalty or not self.intercept or n <= len(domain):
            return super().as_fitted(domain, n)
        reported = np.eye(len(domain) + 1)
        reported[0, 1:] = -domain.mean(axis=1)
        return _Centred(), reported

    def bind(self, setting: Setting) -> Fitter:
        fitted, _ = self.as_fitted(setting.target.domain, setting.n)
        return super().bind(setting) if fitted is self else fitted.bind(setting)


@dataclass(frozen=True, kw_only=True)
class _Centred(LinearModel):
    """1, and each input less the centre of its domain."""

    def basis(self, x: Array, domain: Array) -> Array:
        return np.vstack([np.ones(len(x)), (x - domain.mean(axis=1)).T])


@dataclass(frozen=True, kw_only=True)
class Sigmoids(SizedBasis):
    """Malmström's eq. 28-29: s(-40x + 0.0061), s(-6.8x + 0.0036), 1, then s(kx + k) for k = 1, 2, ..."""

    size: int = 3
    least_size: ClassVar[int] = 3

    def basis(self, x: Array, domain: Array) -> Array:
        if len(domain) > 1:
            raise InputError("`model=sigmoids` is defined for one input; `model=mlp` takes several.")
        extra = np.arange(1.0, self.size - 2)
        slopes, offsets = np.r_[-40, -6.8, 0, extra], np.r_[0.0061, 0.0036, np.inf, extra]
        with np.errstate(over="ignore"):
            return 1 / (1 + np.exp(-np.outer(slopes, x) - offsets[:, None]))


@dataclass(frozen=True, kw_only=True)
class Basis(LinearModel):
    """One function per expression in `terms`, in x or x1, x2, ... They need not be independent."""

    terms: Sequence[str | float]

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.terms, str) or not isinstance(self.terms, Sequence) or not self.terms:
            raise InputError(f"`model.terms` must be a list such as [1, x, x**2], not {self.terms!r}.")
        object.__setattr__(self, "terms", tuple(str(term) for term in self.terms))

    def parameters(self, inputs: int) -> tuple[str, ...]:
        is_distinct = len(set(self.terms)) == len(self.terms)
        return tuple(map(str, self.terms)) if is_distinct else super().parameters(inputs)

    def basis(self, x: Array, domain: Array) -> Array:
        inputs = named_inputs(x)
        return np.array([np.broadcast_to(evaluate(parse(term), inputs), len(x)) for term in self.terms], float)


@dataclass(frozen=True, kw_only=True)
class FunctionBasis(SizedBasis):
    """A user's own basis: `function(x, size)` gives (n, size), for x (n,) or (n, d)."""

    function: Callable[[Array, int], Array]

    def parameter_count(self, inputs: int) -> int:
        return self.size

    def basis(self, x: Array, domain: Array) -> Array:
        try:
            values = np.asarray(self.function(as_users_x(x), self.size), float)
        except (TypeError, ValueError, IndexError) as error:
            raise not_a_basis(self.function, f"this one raised {type(error).__name__} ({error})") from error
        if values.shape != (len(x), self.size):
            raise not_a_basis(self.function, f"it must have shape {len(x), self.size}, not {values.shape}")
        return values.T


def not_a_basis(function: Callable[..., object], fault: str) -> InputError:
    name = getattr(function, "__name__", "f")
    return InputError(
        f"A bare function as `model` is a basis(x, size) that returns (n, size), and {fault}; for a curve, write "
        f'model={{"name": "function", "function": {name if name.isidentifier() else "f"}, "start": {{...}}}}.'
    )
