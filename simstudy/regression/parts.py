"""Turning a name, a mapping or a callable, with its options, into a truth, design, noise, model or method."""

import copy
import inspect
from collections.abc import Callable, Mapping
from dataclasses import MISSING, fields, is_dataclass, replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

from simstudy.engine.describe import describe
from simstudy.engine.fingerprint import holds_code
from simstudy.errors import InputError, unknown
from simstudy.intervals import bootstrap, calibrated, conformal, delta, ensemble, hc0, hc1, hc2, hc3, model_std, profile
from simstudy.intervals.function import OFFERED, UsersFunction
from simstudy.models import bases, estimator, formula, network, spline
from simstudy.models.function import CurveFunction
from simstudy.regression import designs, noises, truths
from simstudy.store.columns import digest

# The first of each kind is its default. The files in conf/ carry the same names.
BUILT_IN: dict[str, dict[str, type]] = {
    "truth": {
        "sine": truths.Sine,
        "magic": truths.Magic,
        "quadratic": truths.Quadratic,
        "formula": truths.Formula,
        "series": truths.Series,
    },
    "design": {
        "midpoint": designs.Midpoint,
        "grid": designs.Grid,
        "uniform": designs.Uniform,
        "random": designs.Random,
        "given": designs.Given,
    },
    "noise": {
        "normal": noises.Normal,
        "student": noises.Student,
        "skewed": noises.Skewed,
        "heteroscedastic": noises.Heteroscedastic,
        "ar1": noises.AR1,
    },
    "model": {
        "fourier": bases.Fourier,
        "legendre": bases.Legendre,
        "polynomial": bases.Polynomial,
        "linear": bases.Linear,
        "sigmoids": bases.Sigmoids,
        "basis": bases.Basis,
        "spline": spline.Spline,
        "formula": formula.Formula,
        "function": CurveFunction,
        "mlp": network.Network,
    },
    "method": {
        "delta": delta.Delta,
        "hc0": hc0.HC0,
        "hc1": hc1.HC1,
        "hc2": hc2.HC2,
        "hc3": hc3.HC3,
        "bootstrap": bootstrap.Bootstrap,
        "profile": profile.Profile,
        "calibrated": calibrated.Calibrated,
        "ensemble": ensemble.Ensemble,
        "conformal": conformal.Conformal,
        "model": model_std.ModelStd,
    },
}
_NAMES = {cls: name for kind in BUILT_IN.values() for name, cls in kind.items()}
# What the study supplies to a function that names it.
_SUPPLIED = {
    "truth": ("x", "domain"),
    "design": ("rng", "n", "size", "domain"),
    "noise": ("rng", "size", "x", "inputs"),
    "method": OFFERED,
}


class Part(NamedTuple):
    value: Any
    settings: dict[str, Any]  # {"truth": "magic", "truth.C": 0.1, ...}
    code: dict[str, Any]  # the user's own, by role


def build_part(kind: str, choice: Any, options: Mapping[str, Any]) -> Part:
    """`choice` is a built-in name, a class, a callable, or a mapping of "name" or "_target_" and options."""
    label = None
    if isinstance(choice, Mapping):
        own = {name: value for name, value in choice.items() if name not in ("name", "_target_")}
        label = choice.get("name") if "_target_" in choice else None
        choice, options = choice.get("_target_", choice.get("name")), {**own, **options}
    options = {name: value for name, value in options.items() if value is not None}
    if choice is None or isinstance(choice, str):
        name = choice or next(iter(BUILT_IN[kind]))
        if name not in BUILT_IN[kind]:
            raise unknown(kind, name, BUILT_IN[kind])
        choice = BUILT_IN[kind][name]
    elif kind == "design" and not callable(choice):
        choice, options = designs.Given, {"x": choice, **options}
    value, settings = _configure(kind, choice, options)
    if kind == "method" and callable(value) and not hasattr(value, "rule"):
        value = UsersFunction(function=value)
    is_own = (choice if isinstance(choice, type) else type(choice)) not in _NAMES
    anonymous = describe(choice) if isinstance(choice, partial) else type(choice).__name__
    name = str(label or _NAMES.get(type(value)) or getattr(choice, "__name__", anonymous))
    _check_kind(kind, name, value)
    described = {_key(kind, option): describe(each) for option, each in settings.items()}
    # A class or function is one role whatever its options, and the part with those options is another.
    code = {f"{kind} {name}": choice if hasattr(choice, "__name__") else type(choice)} if is_own else {}
    if is_own or any(map(holds_code, options.values())):
        code[f"{kind} {name}={digest(described)}"] = value
    return Part(value, {kind: name, **described}, code)


def _key(kind: str, option: str) -> str:
    return "model_size" if (kind, option) == ("model", "size") else f"{kind}.{option}"


def _configure(kind: str, choice: Any, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The part with its options set, and every option's value."""
    name = _NAMES.get(choice if isinstance(choice, type) else type(choice)) or getattr(choice, "__name__", kind)
    if kind == "model" and hasattr(choice, "fit") and hasattr(choice, "predict"):
        return _estimator(name, choice, options)
    if isinstance(choice, type):
        _check_options(kind, name, options, _parameters(choice), required=True)
        value = choice(**options)
    elif is_dataclass(choice):
        _check_options(kind, name, options, dict.fromkeys((field.name for field in fields(choice)), None))
        value = replace(choice, **options) if options else choice  # type: ignore[type-var]
    elif not callable(choice):
        raise InputError(f"`{kind}` must be a name ({', '.join(BUILT_IN[kind])}) or a callable, not {choice!r}.")
    elif kind == "model":
        _check_is_basis(choice, options)
        _check_options(kind, name, options, _parameters(bases.SizedBasis))
        value = bases.FunctionBasis(function=choice, **options)
    else:
        return _function(kind, name, choice, options)
    if is_dataclass(value):
        held = {field.name: getattr(value, field.name) for field in fields(value)}
        return value, held | {name: each for name, each in options.items() if name not in held}
    return value, options


def _function(kind: str, name: str, function: Any, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """A plain function; or a factory, which is one that needs nothing beyond its options."""
    parameters, offered = _parameters(function), _SUPPLIED.get(kind, ())
    lacking = [key for key, default in parameters.items() if default is MISSING and key not in options]
    if parameters and not lacking and not set(offered) & set(parameters):
        _check_options(kind, name, options, parameters)
        return function(**options), options
    # A truth's first parameter is x, whatever it is called.
    supplied = [*offered, *list(parameters)[:1]] if kind == "truth" else offered
    own = {key: default for key, default in parameters.items() if key not in supplied}
    _check_options(kind, name, options, own)
    for key in lacking:
        if key not in supplied:
            raise InputError(f"`{kind}={name}` needs `{kind}.{key}`; set it, or take only {', '.join(offered)}.")
    return partial(function, **options) if options else function, own | options


def _check_is_basis(function: Any, options: Mapping[str, Any]) -> None:
    needed = [name for name, default in _parameters(function).items() if default is MISSING]
    if len(needed) > 2:
        raise bases.not_a_basis(function, f"this one needs {', '.join(needed)}")
    if {"start", "bounds"} & set(options):
        raise bases.not_a_basis(function, "has no `start` or `bounds`")


def _estimator(name: str, choice: Any, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    if isinstance(choice, type):
        _check_options("model", name, options, _parameters(choice), required=True)
        choice = choice(**options)
    elif options:
        _check_options("model", type(choice).__name__, options, getattr(choice, "get_params", dict)())
        choice = copy.deepcopy(choice).set_params(**options)
    settings = choice.get_params(deep=False) if hasattr(choice, "get_params") else vars(choice)
    return estimator.Estimator(choice), settings | options


def _parameters(function: Callable[..., Any]) -> dict[str, Any]:
    """Each named parameter's default, or MISSING."""
    if type(function).__name__ == "ufunc":
        return {}
    try:
        every = inspect.signature(function).parameters.values()
    except ValueError:
        return {}
    named = (each for each in every if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY))
    return {each.name: MISSING if each.default is each.empty else each.default for each in named}


def _check_options(
    kind: str, name: str, options: Mapping[str, Any], known: Mapping[str, Any], required: bool = False
) -> None:
    for option in options:
        if (kind, option) == ("model", "size") and option not in known:
            raise InputError(
                f"`model={name}` has no `model_size`; drop it, or set it only for other models with `cases`."
            )
        if option not in known:
            raise unknown(f"option of `{kind}={name}`:", _key(kind, option), [_key(kind, each) for each in known])
    for option, default in known.items():
        if required and default is MISSING and option not in options:
            raise InputError(f"`{kind}={name}` needs `{_key(kind, option)}`; set it.")


def _check_kind(kind: str, name: str, value: Any) -> None:
    needed = {"model": "bind", "method": "rule"}.get(kind, "__call__")
    if not hasattr(value, needed):
        raise InputError(f"`{name}` cannot serve as a {kind}; choose from {', '.join(BUILT_IN[kind])}.")


def call(function: Callable[..., Any], *arguments: Any, **available: Any) -> Any:
    """Call a part with the arguments, and with those of the `available` values that it names."""
    names = list(argument_names(function))[len(arguments) :]
    return function(*arguments, **{name: value for name, value in available.items() if name in names})


def argument_names(function: Callable[..., Any]) -> tuple[str, ...]:
    """Instances of one class share their answer, so it is looked up once per class."""
    if is_dataclass(function):
        return _method_arguments(type(function).__call__)
    return tuple(_parameters(function))


@lru_cache(maxsize=64)
def _method_arguments(method: Callable[..., Any]) -> tuple[str, ...]:
    return tuple(_parameters(method))[1:]
