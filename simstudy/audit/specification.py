"""What a user's formula, function or model name says: the response, the predictors and the model."""

import difflib
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from simstudy.audit.function import Function
from simstudy.audit.predictors import Predictors, predictors_of
from simstudy.audit.table import Table, loosely
from simstudy.errors import InputError, unknown
from simstudy.expressions import names
from simstudy.models.estimator import Estimator
from simstudy.models.formula import Formula
from simstudy.regression.parts import BUILT_IN, build_part

_EXAMPLE = "`rate ~ Vm*conc/(K+conc)`"
_QUOTED = r"""`[^`]+`|'[^']*'|"[^"]*\""""
# A fit of real data is made once, so it can afford every digit.
_THOROUGH = {"max_iter": 5000, "tol": 1e-22}
# Scaled damping makes a network's fit the same in any units.
_NETWORK = {"max_iter": 2000, "tol": 1e-10, "damping": "scaled"}


@dataclass(frozen=True)
class Request:
    """The user's words for the model."""

    model: Any
    x: str | Sequence[str] | None
    y: str | None
    start: Mapping[str, float] | None
    bounds: Mapping[str, Sequence[float | None]] | None
    options: Mapping[str, Any]  # `size`, `max_iter`

    def __post_init__(self) -> None:
        if not isinstance(self.start, Mapping | None):
            raise InputError(f"`start` must map parameter names to numbers, as in {{'a': 1}}, not {self.start!r}.")
        if not (isinstance(self.y, str | None) and all(isinstance(each, str) for each in self.inputs)):
            raise InputError("`x` and `y` name columns of the data; pass arrays as data={'x': ..., 'y': ...}.")

    @property
    def inputs(self) -> list[str]:
        return [] if self.x is None else list(self.x) if isinstance(self.x, list | tuple) else [self.x]  # type: ignore[list-item]

    @property
    def words(self) -> set[str]:
        """Everything that might be a column's name."""
        texts = [self.y or "y", *self.inputs]
        if isinstance(self.model, str):
            texts = [self.model, self.model.partition("~")[0]] if "~" in self.model else [*texts, "x"]
        elif inspect.isfunction(self.model):
            texts += inspect.signature(self.model).parameters
        found = (word.strip("`") for text in texts for word in re.findall(r"`[^`]+`|[^\W\d][\w.]*", text))
        return {*texts, *found} - set(self.start or ())


@dataclass(frozen=True)
class Specification:
    title: str
    response: str
    predictors: Predictors
    model: Any
    notes: tuple[str, ...] = ()


def specify(request: Request, table: Table) -> Specification:
    choice = request.model
    if isinstance(choice, str) and choice not in BUILT_IN["model"]:
        return _formula(choice, request, table)
    if callable(choice) and not isinstance(choice, type):
        return _function(choice, request, table)
    return _built_in(request, table)


def _settings(request: Request) -> dict[str, Any]:
    if "size" in request.options:
        raise InputError("`model_size` belongs to built-in models such as `spline`; drop it.")
    return {**_THOROUGH, **request.options, "bounds": request.bounds}


def _formula(text: str, request: Request, table: Table) -> Specification:
    tildes = [match.start() for match in re.finditer(f"{_QUOTED}|~", text) if match[0] == "~"]
    if len(tildes) != 1 or not text[: tildes[0]].strip() or not text[tildes[0] + 1 :].strip():
        models = ", ".join(name for name in BUILT_IN["model"] if name != "formula")
        raise InputError(f"Write the model as response ~ expression, such as {_EXAMPLE}, or name one of {models}.")
    if request.x is not None or request.y is not None:
        raise InputError("A formula names its own columns; drop `x` and `y`.")
    response, expression = text[: tildes[0]].strip(), text[tildes[0] + 1 :].strip()
    left, root = names(table.parse(response)), table.parse(expression)
    if not left:
        raise InputError(f"The left of ~ must use a column, as in {_EXAMPLE}.")
    for name in left:
        table.column(name)
    inputs, notes = _inputs(names(root), left, request.start, table)
    if len(inputs) == len(names(root)):
        raise InputError(f"Every name on the right of ~ is a column; write the parameters in, as in {_EXAMPLE}.")
    predictors = predictors_of(table, inputs, table.label_columns(root))

    def coded(match: re.Match[str]) -> str:
        return match[0] if match[0][0] == "`" else f" {predictors.levels.index(match[0][1:-1])} "

    expression = re.sub(_QUOTED, coded, expression)
    model = Formula(expr=expression, inputs=predictors.names, start=request.start, **_settings(request))
    return Specification(text.strip(), response, predictors, model, tuple(notes))


def _inputs(
    used: list[str], left: list[str], start: Mapping[str, float] | None, table: Table
) -> tuple[list[str], list[str]]:
    """Which of a formula's names are columns, and notes on those that could be taken another way."""
    columns = [name.strip() for name in table.names if name.strip()]
    spare = [name for name in columns if name not in (*used, *left)]
    all_loose = not set(columns) & {*used, *left}
    inputs, notes = [], []
    for name in used:
        similar = [each for each in spare if loosely(each) == loosely(name)]
        if start is not None and name in start:
            if name in columns:
                notes.append(f"`{name}` has a start, so it is a parameter and not the column of that name.")
        elif name in columns:
            inputs.append(name)
        elif similar and not any(loosely(each) == loosely(name) for each in left):
            if start is None and len(name) == 1 and name not in "xt" and not all_loose:
                raise InputError(
                    f"`{name}` could be a parameter or the column `{similar[0]}`; give a start for every "
                    "parameter, or spell the column as the data do."
                )
            inputs.append(name)
        elif start is not None:
            raise _neither(name, columns, start)
        elif len(name) > 2 and (close := difflib.get_close_matches(name, spare, 1, 0.7)):
            notes.append(f"`{name}` is not a column, so it is a parameter; did you mean `{close[0]}`?")
    if not inputs and len(used) > 1:
        raise InputError(f"No name on the right of ~ is a column; the data have {', '.join(columns[:30])}.")
    return inputs, notes


def _neither(name: str, columns: list[str], start: Mapping[str, float]) -> InputError:
    nearest = str(unknown("name", name, [*columns, *start])).partition("; ")[2]
    return InputError(f"`{name}` is neither a column nor in the start; give it a start, or {nearest}")


def _function(function: Callable[..., Any], request: Request, table: Table) -> Specification:
    """The function takes its inputs first. An argument with a default is fitted only if it has a start."""
    start, arguments = request.start, inspect.signature(function).parameters.values()
    named = [each for each in arguments if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    inputs = request.inputs or [each.name for each in named[:1]]
    for each in () if request.inputs else named[1:]:
        if each.name not in table.names or each.name in (start or ()):
            break
        inputs.append(each.name)
    rest = named[len(inputs) :]
    needed = [each.name for each in rest if each.default is each.empty]
    if not (inputs and (needed or start)):
        raise InputError("The function must name its inputs and then its parameters, as in f(x, a, b).")
    for name in needed:
        if start is not None and name not in start:
            raise InputError(f"The function's `{name}` has no start; give it one, or list it in `x` as an input.")
    for name in start or ():
        if name not in [each.name for each in rest] and not any(each.kind == each.VAR_KEYWORD for each in arguments):
            raise unknown("parameter", name, [each.name for each in rest])
    model = Function(function=function, names=tuple(start or needed), start=start, **_settings(request))
    model.limits()
    return _described(getattr(function, "__name__", "function"), model, inputs, request, table)


def _built_in(request: Request, table: Table) -> Specification:
    choice = request.model
    name = choice.get("name") if isinstance(choice, Mapping) else choice
    if name == "formula" or isinstance(choice, Formula):
        raise InputError(f"Give the formula itself, such as {_EXAMPLE}.")
    if request.start or request.bounds:
        raise InputError("`start` and `bounds` belong to formulas and functions; drop them.")
    if name == "mlp":
        choice = {"name": name, **_NETWORK, **(choice if isinstance(choice, Mapping) else {})}
    part = build_part("model", choice, request.options)
    if isinstance(part.value, Estimator):
        raise InputError("An estimator has no error bars to check; compare it with others in a regression study.")
    return _described(part.settings["model"], part.value, request.inputs or ["x"], request, table)


def _described(name: str, model: Any, inputs: list[str], request: Request, table: Table) -> Specification:
    response = request.y or "y"
    for key, given, column in (("y", request.y, response), ("x", request.x, inputs[0])):
        if given is None and not table.matches(column):
            raise InputError(f"Say which column is `{key}`; the data have {', '.join(table.names[:30])}.")
    return Specification(f"{response} ~ {name}({', '.join(inputs)})", response, predictors_of(table, inputs, []), model)
