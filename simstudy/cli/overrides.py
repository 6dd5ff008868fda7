"""Reading the command's overrides with Hydra's parser, as one override per level."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, Override, Quote, QuotedString, RangeSweep, ValueType
from hydra.errors import HydraException

from simstudy.cli.composer import Composer
from simstudy.engine.grids import check_count
from simstudy.errors import InputError

PARTS = ("truth", "design", "noise", "model", "method")
RUN_KEYS = ("reps", "n_jobs", "out", "report", "until", "shard", "timeout", "dry_run", "backend")
NOT_FACTORS = (*RUN_KEYS, "grid", "cases", "claims", "study", "description")
_ESTIMANDS = ("points", "level", "interval", "parameters", "derive")
NULL_IS_DEFAULT = ("n", "sigma", "model_size", "seed", "domain", *_ESTIMANDS, *NOT_FACTORS)
_FOLDER_KEYS = ("out", "hydra.run.dir", "hydra.sweep.dir")
_HYDRA_SYNTAX = re.compile(r"[\[{]|(range|glob|choice|interval|sort|shuffle|tag)\(")

Axis = list[Override]  # the levels of one key


def key_of(override: Override) -> str:
    return override.get_key_element().lstrip("+~")


def root_of(override: Override) -> str:
    return override.key_or_group.partition(".")[0]


def is_merge(override: Override) -> bool:
    return isinstance(override._value, dict) and not override.is_delete()


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def parse_overrides(texts: Sequence[str], composer: Composer) -> list[Axis]:
    axes, assigned = [], set()
    for text in texts:
        axis = _levels(_parse(text), composer)
        key = key_of(axis[0])
        if axis[0].is_delete():
            assigned.discard(key)
        elif not is_merge(axis[0]):
            if key in assigned:
                raise InputError(f"`{key}` is given twice; give it once, with commas between its values.")
            assigned.add(key)
        axes.append(axis)
    return axes


def needs_composing(override: Override, composer: Composer) -> bool:
    """Parts are swapped in afterwards; other groups, and Hydra's own settings, go through composition."""
    if override.is_hydra_override() or override.package is not None:
        return True
    group = override.key_or_group
    return group not in PARTS and not is_merge(override) and bool(composer.options(group))


def _parse(text: str) -> Override:
    """A value that Hydra's grammar rejects, such as a*exp(-b*x), is taken as the text it is. So is a folder."""
    key, _, value = text.partition("=")
    as_text = f"{key}={quoted(value)}"
    if key.lstrip("+") in _FOLDER_KEYS and value != "null" and not value.startswith(("'", '"')):
        attempts = [as_text]
    elif "'" in value or '"' in value or _HYDRA_SYNTAX.match(value):
        attempts = [text]
    else:
        attempts = [text, as_text]
    for attempt in attempts:
        try:
            return OverridesParser.create().parse_override(attempt)
        except HydraException:
            continue
    raise InputError(
        f"Hydra cannot read `{text}`; check its brackets, and quote text that holds ( ) or ^, "
        "as in \"model.terms=[1,'sin(x)']\"."
    )


def _levels(override: Override, composer: Composer) -> Axis:
    if not override.is_sweep_override():
        return [override]
    if override.is_hydra_override():
        raise InputError(f"Hydra's own settings cannot be swept; give `{key_of(override)}` one value, or quote it.")
    if not override.is_discrete_sweep():
        raise InputError(
            f"`{override.input_line}` is not a list of levels, and sweepers that search, such as hydra/sweeper=optuna, "
            "are not supported; use commas or range()."
        )
    sweep: Any = override._value
    values: Sequence[Any]
    if isinstance(sweep, Glob):
        values = sweep.filter(composer.options(override.key_or_group))
    else:
        # Not shuffled, even on request: a launcher's jobs find their levels by position.
        values = _range(sweep, override) if isinstance(sweep, RangeSweep) else sweep.list
    if not values:
        raise InputError(f"`{override.input_line}` has no levels; give it at least one.")
    key, text = override.get_key_element(), Override._get_value_element_as_str
    return [
        replace(override, value_type=ValueType.ELEMENT, _value=value, input_line=f"{key}={text(value)}")
        for value in values
    ]


def _range(sweep: RangeSweep, override: Override) -> list[Any]:
    """In the decimals that were typed. Hydra adds up floats, so its range(0.1,0.4,0.1) reaches 0.4."""
    bounds: list[Any] = [sweep.start, sweep.stop, sweep.step]
    if not (sweep.step and all(map(math.isfinite, bounds))):
        raise InputError(f"`{override.input_line}` needs finite ends and a step that is not 0.")
    start, stop, step = (Fraction(str(each)) for each in bounds)
    count = math.ceil((stop - start) / step)
    check_count(count)
    kind = int if all(isinstance(each, int) for each in bounds) else float
    return [kind(start + index * step) for index in range(count)]
