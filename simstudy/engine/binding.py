"""Giving a user's function the factors that it names."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from simstudy.engine.digests import generators_in
from simstudy.errors import InputError
from simstudy.user_code import deep_copy


class Signature(NamedTuple):
    """The names a function takes after its first argument, the generator or the data."""

    takes: frozenset[str]
    requires: tuple[str, ...]
    takes_any: bool  # it has **keywords
    has_first: bool  # it takes that first argument

    def pick(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in values.items() if self.takes_any or name in self.takes}


def signature(function: Any, role: str, known: Iterable[str]) -> Signature:
    """`known` names the factors. A `generate` whose first argument is one of them takes no generator."""
    if not callable(function):
        raise InputError(f"`{role}` must be a function, not {function!r}.")
    try:
        every = list(inspect.signature(function).parameters.values())
    except ValueError:  # some built-ins do not say
        return Signature(frozenset(), (), False, True)
    has_first = bool(every) and every[0].kind <= every[0].VAR_POSITIONAL
    if role == "generate":
        has_first = has_first and every[0].name not in known and all(each.name != "rng" for each in every[1:])
    elif not has_first:
        raise InputError(f"`{role}` must take the data as its first argument.")
    rest = every[1:] if has_first else every
    named = [each for each in rest if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
    return Signature(
        frozenset(each.name for each in named),
        tuple(each.name for each in named if each.default is each.empty and each.name != "rng"),
        any(each.kind == each.VAR_KEYWORD for each in every),
        has_first,
    )


class Step(NamedTuple):
    """A user's function with its factors bound."""

    function: Callable[..., Any]
    keywords: Mapping[str, Any]
    signature: Signature

    def bound(self) -> Callable[..., Any]:
        """No call may change what the next one gets: arrays are read-only, and other objects are copied."""
        safe = {name: _read_only(value) for name, value in self.keywords.items()}
        loose = [name for name, value in safe.items() if not _is_constant(value) and _can_copy(value)]
        function = partial(self.function, **safe)
        if not loose:
            return function
        # A generator is not copied, so that a draw from it shows, and is refused, instead of being repeated.
        generators = generators_in([safe[name] for name in loose])

        def with_copies(*first: Any, **given: Any) -> Any:
            return function(*first, **given, **{name: deep_copy(safe[name], generators) for name in loose})

        return with_copies


def _read_only(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        value = value.view()
        value.flags.writeable = False
    return value


def _is_constant(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(not isinstance(each, np.ndarray) and _is_constant(each) for each in value)
    is_distribution = type(value).__module__.startswith("scipy.stats")
    return is_distribution or inspect.isroutine(value) or isinstance(value, Real | str | np.ndarray | None)


def _can_copy(value: Any) -> bool:
    try:
        deep_copy(value)
    except TypeError:  # a connection, a lock or a module
        return False
    return True
