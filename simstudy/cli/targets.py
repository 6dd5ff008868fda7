"""The functions and objects that a config names."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from hydra._internal.utils import _locate
from hydra.utils import instantiate

from simstudy.cli.composer import plain_errors
from simstudy.errors import InputError


def find(path: Any) -> Any:
    if not isinstance(path, str):
        raise InputError(f"A function is named as module.name, not as {path!r}.")
    try:
        return _locate(path)
    except (ImportError, ValueError) as error:
        cause = error.__cause__ or error
        raise InputError(
            f"Cannot load `{path}` ({type(cause).__name__}: {' '.join(str(cause).split())}); write module.name, "
            "with the module in the working folder, the config folder or the environment."
        ) from None


def objects_of(node: Any) -> Any:
    """A nested `_target_` is called with its options, as anywhere in Hydra."""
    if isinstance(node, dict) and "_target_" in node:
        with plain_errors():
            return instantiate(node, _convert_="all")
    return {key: objects_of(each) for key, each in node.items()} if isinstance(node, dict) else node


def options_of(node: Mapping[str, Any]) -> dict[str, Any]:
    """What a node passes to its `_target_`."""
    return {key: objects_of(each) for key, each in node.items() if key not in ("_target_", "_partial_")}


def function_of(node: Any) -> Any:
    """module.name; {_target_: module.name, option: value}; or a mapping of names to those."""
    if not isinstance(node, dict):
        return find(node)
    if "_target_" not in node:
        return {name: function_of(each) for name, each in node.items()}
    target = find(node["_target_"])
    options = options_of(node)
    if isinstance(target, type):
        return target(**options)
    return partial(target, **options) if options else target
