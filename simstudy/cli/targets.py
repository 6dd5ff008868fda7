"""The functions and objects that a config names."""

import inspect
from collections.abc import Mapping
from functools import partial
from typing import Any

from hydra._internal.utils import _locate
from hydra.utils import instantiate

from simstudy.cli.composer import plain_errors
from simstudy.errors import InputError, one_of

_CURVE = "simstudy.models.function.CurveFunction"
_HYDRAS_KEYS = ("_target_", "_partial_", "_convert_", "_recursive_", "_args_")


def find(path: Any) -> Any:
    if not isinstance(path, str):
        raise InputError(f"A function is named as module.name, not as {path!r}.")
    try:
        return _locate(path)
    except (ImportError, ValueError) as error:
        cause = error.__cause__ or error
        if isinstance(cause, InputError):
            raise cause from None
        raise InputError(
            f"Cannot load `{path}` ({type(cause).__name__}: {' '.join(str(cause).split())}); write module.name, "
            "with the module in the working folder, the config folder or the environment."
        ) from None


def objects_of(node: Any) -> Any:
    """A nested `_target_` is called with its options, as anywhere in Hydra."""
    if isinstance(node, dict) and "_target_" in node:
        with plain_errors():
            return instantiate(node, _convert_="all")
    if isinstance(node, list):
        return [objects_of(each) for each in node]
    return {key: objects_of(each) for key, each in node.items()} if isinstance(node, dict) else node


def without_nulls(node: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in node.items() if value is not None}


def _arguments_of(node: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """What a node passes to its `_target_`, by position and by name."""
    positional, convert = node.get("_args_", []), node.get("_convert_", "all")
    named = {key: each for key, each in node.items() if key not in _HYDRAS_KEYS}
    if not isinstance(positional, list):
        raise InputError(f"`_args_` must be a list, not {positional!r}.")
    one_of("_convert_", convert, ("none", "partial", "object", "all"))
    one_of("_recursive_", node.get("_recursive_", True), (True, False))
    if convert == "none" and any(isinstance(each, dict | list) for each in (*positional, *named.values())):
        raise InputError(f"`{node['_target_']}` is given plain lists and dicts, so drop its `_convert_: none`.")
    return (objects_of(positional), objects_of(named)) if node.get("_recursive_", True) else (positional, named)


def part_of(node: Mapping[str, Any]) -> dict[str, Any]:
    """A part as the Python layer takes it. Its `_args_` become the options that they stand for."""
    target = find(node["_target_"])
    node = without_nulls(node)
    if "function" in node and node["_target_"] == _CURVE:  # it is named, not called
        node["function"] = function_of(node["function"])
    positional, options = _arguments_of(node)
    if not positional:
        return {"_target_": target, **options}
    label = {"name": options.pop("name")} if "name" in options else {}
    try:
        signature = inspect.signature(target)
        bound = signature.bind_partial(*positional, **options).arguments
    except (TypeError, ValueError) as error:
        raise InputError(f"`{node['_target_']}` cannot take those `_args_`: {error}.") from None
    names = list(bound)[: len(positional)]
    if all(signature.parameters[name].kind is inspect.Parameter.POSITIONAL_OR_KEYWORD for name in names):
        return {"_target_": target, **label, **dict(zip(names, positional, strict=True)), **options}
    return {"_target_": target(*positional, **options), **label}  # such as make_pipeline(*steps)


def function_of(node: Any) -> Any:
    """module.name; {_target_: module.name, option: value}; or a mapping of names to those."""
    if not isinstance(node, dict):
        return find(node)
    if "_target_" not in node:
        return {name: function_of(each) for name, each in node.items()}
    target = find(node["_target_"])
    positional, options = _arguments_of(node)
    if isinstance(target, type):
        return target(*positional, **options)
    return partial(target, *positional, **options) if positional or options else target
