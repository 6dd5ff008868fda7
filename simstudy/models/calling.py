"""Functions written as `curve_fit` calls them, adapted to take one array for each input and parameters by name."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from simstudy.errors import InputError, unknown


@dataclass(frozen=True)
class Adapted:
    function: Callable[..., Any]
    by_position: tuple[str, ...]  # the parameters that it cannot take by name, in its order
    stacks_inputs: bool  # it takes them all as one argument (d, n)

    def __call__(self, /, *inputs: Any, **parameters: Any) -> Any:
        if self.stacks_inputs:
            inputs = (np.array(inputs) if isinstance(inputs[0], np.ndarray) else inputs,)  # a tuple while it is traced
        in_order = [parameters.pop(name) for name in self.by_position]
        return self.function(*inputs, *in_order, **parameters)


@dataclass(frozen=True)
class InOrder:
    """For a function that takes only distinct rows in ascending order, as an ODE solver does."""

    function: Callable[..., Any]

    def __call__(self, /, *inputs: Any, **parameters: Any) -> Any:
        if (inputs[0][1:] > inputs[0][:-1]).all():
            return self.function(*inputs, **parameters)
        rows, positions = np.unique(np.column_stack(inputs), axis=0, return_inverse=True)
        return np.broadcast_to(self.function(*rows.T.copy(), **parameters), len(rows))[positions.ravel()]


def adapt(
    function: Callable[..., Any], inputs: int, start: Mapping[str, float] | None
) -> tuple[Callable[..., Any], tuple[str, ...]]:
    """The function as f(*inputs, **parameters), and the parameters' names.

    It takes its inputs first. An argument with a default is fitted only if it has a start.
    """
    named = named_arguments(function)
    kinds = {each.kind for each in _arguments(function)}
    takes_any = inspect.Parameter.VAR_KEYWORD in kinds
    takes_more = inspect.Parameter.VAR_POSITIONAL in kinds and not takes_any
    stacks_inputs = any(each.name in (start or ()) for each in named[1:inputs]) or (
        takes_more and len(named) == 1 < inputs
    )
    rest = named[1 if stacks_inputs else inputs :]
    offered = [each.name for each in rest]
    needed = [each.name for each in rest if each.default is each.empty]
    if takes_more and not (needed or start):
        raise InputError("The function does not name its parameters; list them in `start`, in the order it takes them.")
    if not (inputs and (needed or start)):
        raise InputError("The function must name its inputs and then its parameters, as in f(x, a, b).")
    if start is not None:
        for name in needed:
            if name not in start:
                raise InputError(f"The function's `{name}` has no start; give it one, or list it in `x` as an input.")
        for name in start:
            if name not in offered and not takes_any and not takes_more:
                raise unknown("parameter", name, offered)
    fitted = tuple(start or needed)
    by_position = _by_position(rest, fitted, [name for name in fitted if takes_more and name not in offered])
    return Adapted(function, by_position, stacks_inputs) if by_position or stacks_inputs else function, fitted


def named_arguments(function: Callable[..., Any]) -> list[inspect.Parameter]:
    return [each for each in _arguments(function) if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]


def _arguments(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """A ufunc, such as `numba.vectorize` makes, takes no names, and may show none."""
    kind = inspect.Parameter
    try:
        arguments = list(inspect.signature(function).parameters.values())
    except ValueError:
        arguments = []
    if not hasattr(function, "nin") and arguments:
        return arguments
    if arguments and not isinstance(function, np.ufunc) and arguments[0].kind != kind.VAR_POSITIONAL:
        return [each.replace(kind=kind.POSITIONAL_ONLY) for each in arguments]
    return [kind("x", kind.POSITIONAL_ONLY), kind("parameters", kind.VAR_POSITIONAL)]


def _by_position(named: list[inspect.Parameter], fitted: tuple[str, ...], unnamed: list[str]) -> tuple[str, ...]:
    """The parameters that cannot be passed by name, in the function's order; those for its `*args` come last."""
    order = [
        each.name for each in named if each.kind == each.POSITIONAL_ONLY or (unnamed and each.kind != each.KEYWORD_ONLY)
    ] + unnamed
    given = tuple(name for name in order if name in fitted)
    for name in order[: len(given)]:
        if name not in fitted:
            raise InputError(
                f"The function takes `{name}` by position, before others that are fitted; give it a start."
            )
    return given
