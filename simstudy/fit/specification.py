"""What a user's formula, function or model name says: the response, the predictors and the model."""

import difflib
import inspect
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from simstudy.errors import InputError, unknown
from simstudy.expressions import names
from simstudy.files.table import Table, loosely
from simstudy.fit.observations import select
from simstudy.fit.predictors import Predictors, WholeColumn, predictors_of
from simstudy.models.calling import named_arguments
from simstudy.models.estimator import Estimator
from simstudy.models.formula import Formula
from simstudy.models.function import CurveFunction, Function
from simstudy.models.model import Model
from simstudy.numerics.arrays import Array
from simstudy.regression.parts import BUILT_IN, build_part

_EXAMPLE = "`rate ~ Vm*conc/(K+conc)`"
_QUOTED = r"""`[^`]+`|'[^']*'|"[^"]*\""""  # a name in backticks, or text
_WORD = r"`[^`]+`|[^\W\d][\w.]*"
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
    size: float | None
    max_iter: int | None

    def __post_init__(self) -> None:
        if not isinstance(self.start, Mapping | None):
            raise InputError(f"`start` must map parameter names to numbers, as in {{'a': 1}}, not {self.start!r}.")
        if not (isinstance(self.y, str | None) and all(isinstance(each, str) for each in self.inputs)):
            raise InputError("`x` and `y` name columns of the data; pass arrays as data={'x': ..., 'y': ...}.")

    @property
    def inputs(self) -> list[str]:
        if self.x is None:
            return []
        if isinstance(self.x, str) or not isinstance(self.x, Sequence):
            return [self.x]
        return list(self.x)

    @property
    def possible_columns(self) -> set[str]:
        """Everything that might be a column's name."""
        if isinstance(self.model, str) and "~" in self.model:
            texts = [self.model, self.model.partition("~")[0]]
        else:
            texts = [self.y or "y", *self.inputs]
            if isinstance(self.model, str):
                texts.append("x")
            elif inspect.isfunction(getattr(self.model, "py_func", self.model)):
                texts += inspect.signature(self.model).parameters
        words = {word.strip("`") for text in texts for word in re.findall(_WORD, text)}
        return {*texts, *words} - set(self.start or ())


@dataclass(frozen=True)
class Specification:
    """A request, once the data have settled which names are columns."""

    title: str
    response: str
    predictors: Predictors
    model: Model
    notes: tuple[str, ...] = ()
    may_stack: bool = False  # a function f(t, u, k) could as well be f(X, a, k), for all that its arguments say


def specify(request: Request, table: Table) -> Specification:
    choice = request.model
    if isinstance(choice, str) and choice not in BUILT_IN["model"]:
        return _formula(choice, request, table)
    if callable(choice) and not isinstance(choice, type):
        return _function(choice, request, table)
    return _built_in(request, table)


def on_rows(specification: Specification, table: Table, where: str | None) -> Specification:
    """A function meets its column: all the rows that `where` selects, even those that will not count in the fit."""
    if not isinstance(specification.model, Function):
        return specification
    predictors = specification.predictors
    table = table if where is None else select(table, where)[0]
    column = predictors.read(table)
    if specification.may_stack and _takes_rows_apart(specification.model, column):
        raise InputError(
            f"The function's first argument may be one column, or all {column.shape[1]} as in `curve_fit`, since it "
            "is taken apart; give a `start` that names every parameter."
        )
    model = specification.model.on(column)
    if not model.is_rowwise:
        has_ties = len(np.unique(column, axis=0)) < len(column)
        positions = np.full(len(table.whole), np.nan)
        positions[slice(None) if table.selected is None else table.selected] = np.arange(len(table))
        predictors = WholeColumn(predictors.names, predictors.columns, has_ties=has_ties, positions=positions)
    return replace(specification, model=model, predictors=predictors)


def _settings(request: Request) -> dict[str, Any]:
    """What a formula and a function both take."""
    if request.size is not None:
        raise InputError("`model_size` belongs to built-in models such as `spline`; drop it.")
    settings = {**_THOROUGH, "start": request.start, "bounds": request.bounds}
    if request.max_iter is not None:
        settings["max_iter"] = request.max_iter
    return settings


def _formula(text: str, request: Request, table: Table) -> Specification:
    response, expression = _sides(text)
    if request.x is not None or request.y is not None:
        raise InputError("A formula names its own columns; drop `x` and `y`.")
    left, root = names(table.parse(response)), table.parse(expression)
    if not left:
        raise InputError(f"The left of ~ must use a column, as in {_EXAMPLE}.")
    for name in left:
        table.position(name)  # a misspelt response is the first thing to tell
    if "pi" in table.names and "pi" in re.findall(f"{_QUOTED}|{_WORD}", expression):
        raise InputError("`pi` could be the number or the column; write 3.141592653589793, or `pi` in backticks.")
    inputs, notes = _formula_inputs(names(root), left, request.start, table)
    predictors = predictors_of(table, inputs, table.label_columns(root))
    model = Formula(expr=_with_codes(expression, predictors.levels), inputs=predictors.names, **_settings(request))
    return Specification(text.strip(), response, predictors, model, tuple(notes))


def _sides(formula: str) -> tuple[str, str]:
    """What stands to the left and right of the one ~ that is outside quotes."""
    tildes = [match.start() for match in re.finditer(f"{_QUOTED}|~", formula) if match[0] == "~"]
    if len(tildes) == 1:
        left, right = formula[: tildes[0]].strip(), formula[tildes[0] + 1 :].strip()
        if left and right:
            return left, right
    models = ", ".join(name for name in BUILT_IN["model"] if name not in ("formula", "function"))
    raise InputError(f"Write the model as response ~ expression, such as {_EXAMPLE}, or name one of {models}.")


def _with_codes(expression: str, levels: tuple[str, ...]) -> str:
    """The expression with each label replaced by its position among the levels."""

    def code(match: re.Match[str]) -> str:
        quoted = match[0]
        return quoted if quoted.startswith("`") else f" {levels.index(quoted[1:-1])} "

    return re.sub(_QUOTED, code, expression)


def _formula_inputs(
    right: list[str], left: list[str], start: Mapping[str, float] | None, table: Table
) -> tuple[list[str], list[str]]:
    """Which names on the right of ~ are columns, and notes on those that could be taken another way."""
    columns = [name.strip() for name in table.names if name.strip()]
    spare = [name for name in columns if name not in right and name not in left]
    spells_exactly = len(spare) < len(columns)
    inputs, notes = [], []
    for name in right:
        if start is not None and name in start:
            if name in columns:
                notes.append(f"`{name}` has a start, so it is a parameter and not the column of that name.")
        elif name in columns:
            inputs.append(name)
        elif (similar := _similar(name, spare)) and not _similar(name, left):
            # A lone k beside a column K is as likely a parameter, from someone who spells other columns exactly.
            if start is None and spells_exactly and len(name) == 1 and name not in ("x", "t"):
                raise InputError(
                    f"`{name}` could be a parameter or the column `{similar[0]}`; give a start for every "
                    "parameter, or spell the column as the data do."
                )
            inputs.append(name)
        elif start is not None:
            raise _neither(name, columns, start)
        elif len(name) > 2 and (close := difflib.get_close_matches(name, spare, n=1, cutoff=0.7)):
            notes.append(f"`{name}` is not a column, so it is a parameter; did you mean `{close[0]}`?")
    if not inputs and len(right) > 1:
        raise InputError(f"No name on the right of ~ is a column; the data have {', '.join(columns[:30])}.")
    if len(inputs) == len(right):
        raise InputError(f"Every name on the right of ~ is a column; write the parameters in, as in {_EXAMPLE}.")
    return inputs, notes


def _similar(name: str, others: list[str]) -> list[str]:
    return [each for each in others if loosely(each) == loosely(name)]


def _neither(name: str, columns: list[str], start: Mapping[str, float]) -> InputError:
    nearest = str(unknown("name", name, [*columns, *start])).partition("; ")[2]
    return InputError(f"`{name}` is neither a column nor in the start; give it a start, or {nearest}")


def _function(function: Callable[..., Any], request: Request, table: Table) -> Specification:
    named = [each.name for each in named_arguments(function)]
    inputs = request.inputs or _function_inputs(named, request.start, table)
    model = CurveFunction(function=function, **_settings(request)).of_inputs(len(inputs))
    specification = _described(getattr(function, "__name__", "function"), model, inputs, request, table)
    are_columns = all(table.matches(name) for name in named[: len(inputs)])
    return replace(specification, may_stack=request.start is None and len(inputs) > 1 and not are_columns)


def _takes_rows_apart(model: Function, column: Array) -> bool:
    """Whether, given one array for each of the d inputs, it reads just items 0 to d - 1 of the first, or unpacks it."""
    read: list[Any] = []

    class Watched(np.ndarray):
        def __getitem__(self, key: Any) -> Any:
            read.append(key)
            return np.asarray(self)[key]

        def __iter__(self) -> Iterator[Any]:
            return (self[j] for j in range(len(self)))

    inputs, (first, *others) = column.shape[1], column.T.copy()
    parameters = dict(zip(model.names, np.clip(1.0, *model.limits(inputs)), strict=True))
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            getattr(model.function, "py_func", model.function)(first.view(Watched), *others, **parameters)
    except Exception as error:  # any other is the fit's to report
        return bool(read) and (isinstance(error, IndexError) or "unpack" in str(error))
    return {key for key in read if type(key) is int} == set(range(inputs))


def _function_inputs(arguments: list[str], start: Mapping[str, float] | None, table: Table) -> list[str]:
    """The first argument, and those straight after it that are columns and have no start."""
    inputs = arguments[:1]
    for name in arguments[1:]:
        if name not in table.names or name in (start or ()):
            break
        inputs.append(name)
    return inputs


def _built_in(request: Request, table: Table) -> Specification:
    choice = request.model
    name = choice.get("name") if isinstance(choice, Mapping) else choice
    if name == "formula" or isinstance(choice, Formula):
        raise InputError(f"Give the formula itself, such as {_EXAMPLE}.")
    if name == "function" or isinstance(choice, CurveFunction):
        raise InputError("Give the function itself, as in fit(f, data, start).")
    if request.start or request.bounds:
        raise InputError("`start` and `bounds` belong to formulas and functions; drop them.")
    if name == "mlp":
        own = choice if isinstance(choice, Mapping) else {"name": name}
        choice = {**_NETWORK, **own}
    options = {"size": request.size, "max_iter": request.max_iter}
    part = build_part("model", choice, {key: value for key, value in options.items() if value is not None})
    if isinstance(part.value, Estimator):
        raise InputError("An estimator has no error bars to check; compare it with others in a regression study.")
    return _described(part.settings["model"], part.value, request.inputs or ["x"], request, table)


def _described(name: str, model: Model, inputs: list[str], request: Request, table: Table) -> Specification:
    """A model that does not name its own columns, under a title that does."""
    response = request.y or "y"
    for key, given, column in (("y", request.y, response), ("x", request.x, inputs[0])):
        if given is None and not table.matches(column):
            raise InputError(f"Say which column is `{key}`; the data have {', '.join(table.names[:30])}.")
    return Specification(f"{response} ~ {name}({', '.join(inputs)})", response, predictors_of(table, inputs, []), model)
