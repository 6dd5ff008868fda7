"""Expanding Hydra's overrides into jobs.

The stock sweeper composes the whole config twice per job, which costs 120 ms a cell. This one composes once
per experiment, and sets plain values on a copy.
"""

import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, Override, QuotedString
from hydra.errors import HydraException
from omegaconf import OmegaConf

from simstudy.cli.composer import Composer, plain_errors
from simstudy.engine.grids import check_count
from simstudy.errors import InputError

PARTS = ("truth", "design", "noise", "model", "method")
DELETE: Any = object()  # the value of ~key
_HYDRA_SYNTAX = ("[", "{", "range(", "glob(", "choice(")


@dataclass(frozen=True)
class Axis:
    """One override: a key and the values it takes."""

    key: str
    values: Sequence[Any]
    override: Override


@dataclass(frozen=True)
class Job:
    """A resolved config, and what was typed for it, which outranks an experiment's grid and cases."""

    config: dict[str, Any]
    typed: dict[str, Any]
    choices: Mapping[str, Any]


def parse_overrides(texts: Sequence[str], composer: Composer) -> list[Axis]:
    axes: dict[str, Axis] = {}
    for text in texts:
        override = _parse(text)
        key = override.get_key_element().lstrip("+~")
        if key in axes:
            raise InputError(f"`{key}` is given twice; give it once, with commas between its values.")
        axes[key] = Axis(key, _values(override, composer), override)
    return list(axes.values())


def _parse(text: str) -> Override:
    """A value that Hydra's grammar rejects, such as a*exp(-b*x), is taken as the text it is. So is a folder."""
    key, _, value = text.partition("=")
    attempts = [text]
    if not ("'" in value or '"' in value or value.startswith(_HYDRA_SYNTAX)):
        is_folder = key == "out" and "${" not in value and value != "null"
        quoted = f"{key}='{value}'"
        attempts = [quoted, text] if is_folder else [text, quoted]
    for attempt in attempts:
        try:
            return OverridesParser.create().parse_override(attempt)
        except HydraException:
            continue
    raise InputError(
        f"Hydra cannot read `{text}`; check its brackets, and quote text that holds ( ) or ^, "
        "as in \"model.terms=[1,'sin(x)']\"."
    )


def _values(override: Override, composer: Composer) -> list[Any]:
    value: Any = override._value
    if override.is_delete():
        return [DELETE]
    if isinstance(value, Glob):
        return value.filter(composer.options(override.key_or_group))
    if not override.is_sweep_override():
        return [override.value()]
    if not override.is_discrete_sweep():
        raise InputError(f"`{override.input_line}` is not a list of levels; use commas or range().")
    if override.is_range_sweep() and value.step:
        check_count(math.ceil((value.stop - value.start) / value.step))
    values = [_unquoted(each) for each in override.sweep_iterator()]
    if not values:
        raise InputError(f"`{override.input_line}` has no levels; give it at least one.")
    return values


def _unquoted(value: Any) -> Any:
    if isinstance(value, list):
        return [_unquoted(each) for each in value]
    if isinstance(value, dict):
        return {_unquoted(key): _unquoted(each) for key, each in value.items()}
    return value.text if isinstance(value, QuotedString) else value


def needs_composing(axis: Axis, composer: Composer) -> bool:
    """Parts are swapped in afterwards; other groups, and Hydra's own settings, go through composition."""
    group = axis.override.key_or_group
    return group not in PARTS and (group.startswith(("hydra.", "hydra/")) or bool(composer.options(group)))


def as_override(axis: Axis, value: Any) -> str:
    if not axis.override.is_sweep_override():
        return str(axis.override.input_line)
    prefix = "+" if axis.override.is_add() else ""
    return f"{prefix}{axis.key}={'null' if value is None else value}"


def hydra_settings(axes: Sequence[Axis], composer: Composer) -> dict[str, Any]:
    """Hydra's own part of the config, as the first job has it."""
    first = tuple(as_override(axis, axis.values[0]) for axis in axes if needs_composing(axis, composer))
    return composer.compose(first).hydra


def with_declared_sweep(axes: list[Axis], composer: Composer) -> list[Axis]:
    """Adds the `hydra.sweeper.params` of an experiment; what is typed wins."""
    declared = hydra_settings(axes, composer)["sweeper"].get("params") or {}
    extra = parse_overrides([f"{key}={value}" for key, value in declared.items()], composer)
    return [*(axis for axis in extra if all(axis.key != typed.key for typed in axes)), *axes]


def expand(axes: Sequence[Axis], composer: Composer) -> Iterator[Job]:
    check_count(math.prod(len(axis.values) for axis in axes))
    composed_by = [needs_composing(axis, composer) for axis in axes]
    for values in product(*(axis.values for axis in axes)):
        chosen = list(zip(axes, values, composed_by, strict=True))
        composed = composer.compose(tuple(as_override(axis, value) for axis, value, composes in chosen if composes))
        typed = {axis.key: value for axis, value, composes in chosen if not composes}
        yield make_job(composed.job, typed, composed.hydra["runtime"]["choices"])


def make_job(base: Mapping[str, Any], typed: Mapping[str, Any], choices: Mapping[str, Any]) -> Job:
    """A part's typed options stay apart from the config, since a grid or a case may yet choose another part."""
    config, flat = dict(base), {}
    for key, value in typed.items():
        root, *path = key.split(".")
        if root in PARTS and len(path) < 2:
            flat[key] = None if value is DELETE else value
        elif root in PARTS:  # model.start.a changes one entry of the option model.start
            option = f"{root}.{path[0]}"
            nested = config[root].get(path[0]) if isinstance(config.get(root), dict) else None
            flat[option] = _with(flat.get(option, config.get(option, nested)), path[1:], value, key)
        else:
            if root == "grid" and path:  # a factor's name may have dots of its own
                path = [".".join(path)]
            config[root] = _with(config.get(root), path, value, key)
            if not path:
                flat[root] = config[root]
    if "${" in repr((config, flat)):
        config, flat = _resolved(config, flat)
    return Job(config, flat, choices)


def _with(node: Any, path: Sequence[str], value: Any, key: str) -> Any:
    """A copy of a nested mapping, with one entry set or deleted."""
    if not path:
        return None if value is DELETE else value
    changed = dict(node) if isinstance(node, dict) else {}
    if value is DELETE and path[0] not in changed:
        raise InputError(f"There is no `{key}` to delete.")
    changed[path[0]] = _with(changed.get(path[0]), path[1:], value, key)
    if value is DELETE and len(path) == 1:
        del changed[path[0]]
    return changed


def _resolved(config: dict[str, Any], flat: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Interpolations see what was typed."""
    seen = copy.deepcopy(config)
    for key, value in flat.items():
        root, _, option = key.partition(".")
        if option and isinstance(seen.get(root), dict):
            seen[root][option] = value
    with plain_errors():
        both = OmegaConf.create({**seen, "_config": config, "_typed": flat})
        plain: Any = OmegaConf.to_container(both, resolve=True)
    return plain["_config"], plain["_typed"]
