"""A user's `generate` and `analyse`, adapted to the engine."""

import traceback
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from simstudy.engine.binding import Step
from simstudy.engine.cells import Workload
from simstudy.engine.rows import PER_REPLICATE, Call, Failure, scalar_columns, vector_columns
from simstudy.engine.streams import Scope
from simstudy.errors import InputError
from simstudy.store.columns import Output
from simstudy.user_code import deep_copy, failure_text, printable, warning_text

_OTHER_BATCHES = 3  # in which a vectorised pair's single numbers must stay the same
_USUALLY_CONSTANT = {"estimand", "df"}


@dataclass(frozen=True)
class _Prepared:
    generate: Callable[..., Any]
    analyse: Callable[..., Any]
    purpose: str  # names the method's random stream
    takes_rng: bool
    singles: dict[Any, float] = field(default_factory=dict)  # the numbers that were given for a whole batch


class _Drawn(NamedTuple):
    data: Any
    failure: Failure | None
    warning: str | None


@dataclass(frozen=True)
class Pair:
    """One method in one cell of a user's study. A batch is one replicate, unless the pair is vectorised."""

    generator: Step
    analyser: Step
    method: str | None
    workload: Workload
    vectorised: bool
    code: Mapping[str, Any]

    def prepare(self) -> _Prepared:
        takes_rng = "rng" in self.analyser.signature.takes
        return _Prepared(self.generator.bound(), self.analyser.bound(), f"analyse {self.method}", takes_rng)

    prepare_to_draw = prepare

    def draw(self, prepared: _Prepared, rng: np.random.Generator, scope: Scope) -> _Drawn:
        signature = self.generator.signature
        scope.enter("generate")
        try:
            if signature.has_first:
                data = prepared.generate(rng)
            elif "rng" in signature.takes:
                data = prepared.generate(rng=rng)
            else:
                data = prepared.generate()
            return _Drawn(data, None, _warning(scope))
        except BaseException as error:
            return _Drawn(None, _failure(error, scope, "generate: "), _warning(scope))

    def analyse(self, prepared: _Prepared, data: _Drawn, scope: Scope) -> Call:
        rows, failure = ([], data.failure) if data.failure else self._call(prepared, data.data, scope)
        warning = _warning(scope, data.warning) if scope.warnings else data.warning
        if self.vectorised:
            self._check_singles(prepared, rows, scope)
        return scope.start, scope.stop, rows, failure, warning

    def _call(self, prepared: _Prepared, data: Any, scope: Scope) -> tuple[list[dict[str, Any]], Failure | None]:
        """A method gets its own copy of the data if another will see them."""
        rows: list[dict[str, Any]] = []
        scope.enter(prepared.purpose)
        try:
            own, analyse = _private(data) if scope.shared else data, prepared.analyse
            result = analyse(own, rng=scope.rng(prepared.purpose)) if prepared.takes_rng else analyse(own)
            if type(result) is dict:  # the usual case, at the least cost
                return [result.copy()], None
            for row in _as_rows(result):  # rows yielded before an exception are kept
                rows.append(row)
        except BaseException as error:
            return rows, _failure(error, scope)
        return rows, None

    def _check_singles(self, prepared: _Prepared, rows: list[dict[str, Any]], scope: Scope) -> None:
        """One number for a whole batch must be a constant. A batch's mean would pass for replicates with no spread."""
        if _note_singles(prepared.singles, rows) <= _USUALLY_CONSTANT:
            return
        for batch in range(scope.batch + 1, scope.batch + 1 + _OTHER_BATCHES):
            with scope.untimed():
                other = replace(scope, batch=batch, seeds_globals=True, foreground=False)
                drawn = self.draw(prepared, other.rng("data"), other)
                _note_singles(prepared.singles, [] if drawn.failure else self._call(prepared, drawn.data, other)[0])
        scope.warnings.clear()
        scope.forget_seeding()

    def collect(self, prepared: _Prepared, results: list[Call]) -> Output:
        first = next((failure.traceback for *_, failure, _ in results if failure), None)
        method, batch = self.method, self.workload.batch
        columns = vector_columns(results, method, batch) if self.vectorised else scalar_columns(results, method)
        rows = next((rows for _, _, rows, _, _ in results if rows), [])
        booleans = {str(name) for row in rows for name, value in row.items() if _is_boolean(value)}
        return Output(columns, traceback=first, booleans=booleans)

    def show(self, data: _Drawn, row: int) -> Any:
        """Just what `generate` returned: for a vectorised pair, that is the whole batch."""
        return data.data


def _is_boolean(value: Any) -> bool:
    return isinstance(value, bool) or (isinstance(value, np.ndarray | np.generic) and value.dtype == bool)


def _note_singles(known: dict[Any, float], rows: list[dict[str, Any]]) -> set[str]:
    """Refuse a single number that differs from an earlier batch's. Returns the names not seen before."""
    new = set()
    for row in rows:
        labels = tuple(value for value in row.values() if isinstance(value, str))
        for name, value in row.items():
            is_single = isinstance(value, Real | np.bool_) or getattr(value, "shape", None) == ()
            if not is_single or isinstance(value, str) or name in PER_REPLICATE or value != value:
                continue
            if (labels, name) not in known:
                new.add(name)
            if known.setdefault((labels, name), value) != value:
                raise InputError(
                    f"`analyse` gives one `{name}` for a whole batch, and another for the next; "
                    "give one number for each data set, as with axis=-1."
                )
    return new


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


def _failure(error: BaseException, scope: Scope, prefix: str = "") -> Failure:
    """Anything but Ctrl-C fails just this replicate, `sys.exit` included."""
    if scope.foreground or isinstance(error, KeyboardInterrupt):
        raise error
    frames = error.__traceback__.tb_next if error.__traceback__ else None  # from the user's own code on
    text = "".join(traceback.format_exception(type(error), error, frames))
    return Failure(failure_text(error, prefix), printable(text))


def _warning(scope: Scope, earlier: str | None = None) -> str | None:
    """The `earlier` warnings, and those since this was last asked."""
    if not scope.warnings:
        return earlier
    lines = f"{earlier or ''}\n{warning_text(scope.warnings)}".strip().split("\n")
    scope.warnings.clear()
    return "\n".join(dict.fromkeys(lines))
