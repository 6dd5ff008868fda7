"""A user's `generate` and `analyse`, adapted to the engine."""

import inspect
import traceback
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from simstudy.engine.cells import Needs, Output
from simstudy.engine.rows import Failure, Rows, scalar_columns, vector_columns
from simstudy.engine.streams import Scope, deep_copy
from simstudy.errors import InputError


class Signature(NamedTuple):
    """The names a function takes after its first argument, the generator or the data."""

    takes: frozenset[str]
    requires: tuple[str, ...]
    takes_any: bool
    has_first: bool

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
    named = [each for each in every[has_first:] if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
    return Signature(
        frozenset(each.name for each in named),
        tuple(each.name for each in named if each.default is each.empty and each.name != "rng"),
        any(each.kind == each.VAR_KEYWORD for each in every),
        has_first,
    )


class Step(NamedTuple):
    """A user's function with its factors bound. `method` is its label, if it is one of several."""

    function: Callable[..., Any]
    keywords: Mapping[str, Any]
    signature: Signature
    method: str | None = None

    def bound(self) -> Callable[..., Any]:
        """No call may change what the next one gets: arrays are read-only, and other objects are copied."""
        safe = {name: _read_only(value) for name, value in self.keywords.items()}
        loose = [name for name, value in safe.items() if not _is_constant(value) and _can_copy(value)]
        function = partial(self.function, **safe)
        if not loose:
            return function
        return lambda *first, **given: function(*first, **given, **{name: deep_copy(safe[name]) for name in loose})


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


class _Drawn(NamedTuple):
    data: Any
    failure: Failure | None
    warning: str | None


@dataclass(frozen=True)
class Pair:
    """One cell of a user's study. A batch is one replicate, unless the pair is vectorised."""

    generate: Step
    methods: tuple[Step, ...]
    needs: Needs
    vectorised: bool
    code: Mapping[str, Any]

    def prepare(self) -> tuple[Callable[..., Any], list[tuple[Any, ...]]]:
        return self.generate.bound(), [
            (step.bound(), step.method, f"analyse {step.method}", "rng" in step.signature.takes)
            for step in self.methods
        ]

    def draw(self, prepared: Any, rng: np.random.Generator, scope: Scope) -> _Drawn:
        generate, names = prepared[0], self.generate.signature
        scope.enter("generate")
        try:
            data = generate(rng) if names.has_first else generate(rng=rng) if "rng" in names.takes else generate()
            return _Drawn(data, None, _warning(scope) if scope.warnings else None)
        except Exception as error:
            if scope.foreground:
                raise
            return _Drawn(None, _failure(error, "generate: "), _warning(scope))

    def analyse(self, prepared: Any, data: _Drawn, scope: Scope) -> list[Rows]:
        """Methods fail independently, and each gets its own copy of the data if another will see them."""
        results = []
        shared = scope.shared or len(self.methods) > 1
        for function, method, purpose, takes_rng in prepared[1]:
            rows: list[dict[str, Any]] = []
            failure = data.failure
            if failure is None:
                scope.enter(purpose)
                try:
                    own = _private(data.data) if shared else data.data
                    result = function(own, rng=scope.rng(purpose)) if takes_rng else function(own)
                    if type(result) is dict:
                        rows.append(result.copy())
                    else:
                        for row in _as_rows(result):  # rows yielded before an exception are kept
                            rows.append(row)
                except Exception as error:
                    if scope.foreground:
                        raise
                    failure = _failure(error)
            warning = _warning(scope) if scope.warnings else None
            results.append((scope.start, scope.stop, method, rows, failure, warning or data.warning))
        return results

    def collect(self, prepared: Any, results: list[list[Rows]]) -> Output:
        flat = [rows for replicate in results for rows in replicate]
        first = next((failure.traceback for *_, failure, _ in flat if failure), None)
        columns = vector_columns(flat, self.needs.batch) if self.vectorised else scalar_columns(flat)
        return Output(columns, traceback=first)

    def show(self, data: _Drawn, row: int) -> Any:
        """Just what `generate` returned: for a vectorised pair, that is the whole batch."""
        return data.data


def _private(data: Any) -> Any:
    if isinstance(data, np.ndarray) and data.dtype != object:
        return data.copy(order="K")
    return tuple(map(_private, data)) if type(data) is tuple else deep_copy(data)


def _as_rows(result: Any) -> Iterable[dict[str, Any]]:
    if isinstance(result, Real | np.ndarray | np.bool_):
        yield {"estimate": result}
    elif hasattr(result, "columns"):
        yield from result.to_dict("records")
    elif hasattr(result, "_asdict"):
        yield result._asdict()
    elif hasattr(result, "keys"):
        yield dict(result)
    elif isinstance(result, Iterable) and not isinstance(result, str):
        for each in result:
            if not (hasattr(each, "keys") or hasattr(each, "_asdict")):
                raise TypeError(f"analyse must return a dict or yield dicts, not a series of {type(each).__name__}")
            yield from _as_rows(each)
    else:
        raise TypeError(f"analyse must return a dict or yield dicts, not {type(result).__name__}")


def _failure(error: Exception, prefix: str = "") -> Failure:
    frames = error.__traceback__.tb_next if error.__traceback__ else None  # from the user's own code on
    text = "".join(traceback.format_exception(type(error), error, frames))
    return Failure(f"{prefix}{type(error).__name__}: {error}"[:500], text)


def _warning(scope: Scope) -> str | None:
    messages = dict.fromkeys(f"{each.category.__name__}: {each.message}" for each in scope.warnings)
    scope.warnings.clear()
    return "; ".join(messages)[:500] or None
