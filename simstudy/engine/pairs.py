"""A user's `generate` and `analyse`, adapted to the engine."""

import traceback
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from simstudy.engine.binding import Step
from simstudy.engine.cells import Needs, Output
from simstudy.engine.messages import failure_text, warning_text
from simstudy.engine.rows import Call, Failure, scalar_columns, vector_columns
from simstudy.engine.streams import Scope, deep_copy


class _Method(NamedTuple):
    function: Callable[..., Any]
    name: str | None
    purpose: str  # names its random stream
    takes_rng: bool


class _Prepared(NamedTuple):
    generate: Callable[..., Any]
    methods: list[_Method]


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

    def prepare(self) -> _Prepared:
        methods = [
            _Method(step.bound(), step.method, f"analyse {step.method}", "rng" in step.signature.takes)
            for step in self.methods
        ]
        return _Prepared(self.generate.bound(), methods)

    def draw(self, prepared: _Prepared, rng: np.random.Generator, scope: Scope) -> _Drawn:
        signature = self.generate.signature
        scope.enter("generate")
        try:
            if signature.has_first:
                data = prepared.generate(rng)
            elif "rng" in signature.takes:
                data = prepared.generate(rng=rng)
            else:
                data = prepared.generate()
            return _Drawn(data, None, _warning(scope))
        except Exception as error:
            if scope.foreground:
                raise
            return _Drawn(None, _failure(error, "generate: "), _warning(scope))

    def analyse(self, prepared: _Prepared, data: _Drawn, scope: Scope) -> list[Call]:
        """Methods fail independently, and each gets its own copy of the data if another will see them."""
        results = []
        shared = scope.shared or len(self.methods) > 1
        for function, method, purpose, takes_rng in prepared.methods:
            rows: list[dict[str, Any]] = []
            failure = data.failure
            if failure is None:
                scope.enter(purpose)
                try:
                    own = _private(data.data) if shared else data.data
                    result = function(own, rng=scope.rng(purpose)) if takes_rng else function(own)
                    if type(result) is dict:  # the usual case, at the least cost
                        rows.append(result.copy())
                    else:
                        for row in _as_rows(result):  # rows yielded before an exception are kept
                            rows.append(row)
                except Exception as error:
                    if scope.foreground:
                        raise
                    failure = _failure(error)
            warning = _warning(scope) or data.warning
            results.append((scope.start, scope.stop, method, rows, failure, warning))
        return results

    def collect(self, prepared: _Prepared, results: list[list[Call]]) -> Output:
        calls = [call for batch in results for call in batch]
        first = next((failure.traceback for *_, failure, _ in calls if failure), None)
        columns = vector_columns(calls, self.needs.batch) if self.vectorised else scalar_columns(calls)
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
    return Failure(failure_text(error, prefix), text)


def _warning(scope: Scope) -> str | None:
    """The warnings since this was last asked."""
    if not scope.warnings:
        return None
    text = warning_text(scope.warnings)
    scope.warnings.clear()
    return text
