"""From a job to its cells. The layers, last strongest: the config, its grid, a case, and what was typed.

Interpolations are resolved after all of them, so they see the values of their own cell.
"""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from hydra.core.override_parser.types import Override, OverrideType, ValueType

from simstudy.cli.choosing import Chooser, without_default_parts
from simstudy.cli.editing import Config, Editor, check_given, has_interpolation
from simstudy.cli.interpolation import Resolver, cell_scope
from simstudy.cli.overrides import NOT_FACTORS, NULL_IS_DEFAULT, PARTS, RUN_KEYS, is_merge, root_of
from simstudy.cli.sweeper import Sweep, SweepPoint
from simstudy.engine.grids import Settings, swept_names, table_of_cells
from simstudy.errors import InputError, unknown

ENVIRONMENT = "hydra.job.env_set"
_OPEN = ("derive",)  # a regression study's mappings, whose new entries need no `+`
_UNSET: Any = object()
_DOT = "\N{ONE DOT LEADER}"  # stands for a dot within a name, which OmegaConf would take for nesting


@dataclass(frozen=True)
class Layered:
    """A job's config with the typed values in it, except those that depend on the cell."""

    job: SweepPoint
    config: Config
    replaced: list[str]  # keys that were typed whole, so that their levels in a grid or case no longer count
    per_cell: list[Override]

    @property
    def is_users(self) -> bool:
        return self.config.get("study") is not None


@dataclass(frozen=True)
class CellConfig:
    factors: Settings
    shared: Config  # the run's keys, the study, its claims and its environment
    shown: list[str]  # the factors that were typed or are in a grid


class Cells:
    def __init__(self, sweep: Sweep) -> None:
        self._sweep, self._composer = sweep, sweep.composer
        self._editor, self._resolver = Editor(), Resolver()

    def layered(self, job: SweepPoint) -> Layered:
        os.environ.update({name: text for name, text in job.hydra["job"]["env_set"].items() if "${" not in text})
        config = self._with_structure(job.config, [each for each in job.typed if root_of(each) in NOT_FACTORS])
        is_users = config.get("study") is not None
        typed = [each for each in job.typed if root_of(each) not in NOT_FACTORS]
        files: dict[str, str] = {}
        if is_users:
            # A part's name is then a plain key, unless the user has a config group of that name.
            files = {root_of(each): str(each.value()) for each in typed if each.key_or_group in PARTS}
            files = {group: choice for group, choice in files.items() if self._composer.is_own(group, choice)}
            config = without_default_parts(config) | {
                group: self._composer.option(group, files[group]) for group in files
            }
        replaced = [each.key_or_group for each in typed if not is_merge(each)]
        varied = _varied(self._with_levels(config, job, replaced))
        by_cell = {*(() if is_users else PARTS), *(varied - set(replaced))}
        now = [each for each in typed if root_of(each) not in by_cell and each.key_or_group not in files]
        now = [each for each in now if not _deletes_nothing(each, config, {*varied, *NULL_IS_DEFAULT}, typed)]
        config = self._editor.overridden(config, now, () if is_users else _OPEN)
        return Layered(job, config, replaced, [each for each in typed if root_of(each) in by_cell])

    def _with_structure(self, config: Config, typed: Sequence[Override]) -> Config:
        typed = [each for each in typed if not _deletes_nothing(each, config, NOT_FACTORS, typed)]
        tables = [_with_whole_name(each, config) for each in typed if root_of(each) in ("grid", "cases")]
        others = [each for each in typed if root_of(each) not in ("grid", "cases")]
        config = self._editor.overridden(config, others, NOT_FACTORS)
        if tables:
            config = _renamed(self._editor.overridden(_renamed(config, ".", _DOT), tables, NOT_FACTORS), _DOT, ".")
        return config

    def _with_levels(self, config: Config, job: SweepPoint, replaced: Collection[str]) -> Config:
        """The grid and cases, with each interpolation that stands for a list of levels or a mapping resolved."""
        unsettled = _varied(config) - set(replaced)

        def container(node: Any, own: Any = None) -> Any:
            if isinstance(node, str) and has_interpolation(node):
                settled = {key: value for key, value in config.items() if key == own or key not in unsettled}
                with suppress(InputError):  # it may need a cell's values, and is tried again with them
                    value = self._resolver.value(node, "grid", settled, job)
                    return value if isinstance(value, list | dict) else node
            return node

        def entries(node: Any, of_entry: Any) -> Any:
            node = container(node)
            return {key: of_entry(key, each) for key, each in node.items()} if isinstance(node, dict) else node

        def grid(node: Any) -> Any:
            return entries(node, lambda key, levels: container(levels, key))

        def case(_: str, node: Any) -> Any:
            return entries(node, lambda key, each: grid(each) if key == "grid" else each)

        return {"grid": grid(config.get("grid")), "cases": entries(config.get("cases"), case)}

    def of(self, layered: Layered) -> Iterator[CellConfig]:
        config, job = layered.config, layered.job
        tables = self._with_levels(config, job, layered.replaced)
        for key, table in tables.items():
            if isinstance(table, str):
                check_given({key: table})
                self._resolver.value(table, key, config, job)
        rows = _rows(layered, **tables)
        shown = [*_typed_names(job.typed), *map(_column, swept_names(**tables))]
        shared = {key: config.get(key) for key in NOT_FACTORS if key not in tables}
        shared |= {"out": self._sweep.folder(config.get("out")), ENVIRONMENT: job.hydra["job"]["env_set"]}
        for row in rows:
            factors = self._typed_into(self._with_entries(row, layered), layered)
            values = factors | shared
            check_given(values)
            if has_interpolation(values):
                keys = [key for key, value in values.items() if has_interpolation(value)]
                values |= self._resolver.resolved(cell_scope(config, values), keys, job)
            yield CellConfig({key: values[key] for key in factors}, {key: values[key] for key in shared}, shown)

    def _with_entries(self, row: Settings, layered: Layered) -> Settings:
        """A grid's or a case's opts.a or domain.1 sets one entry, as it does when typed."""
        entries = [
            Override(OverrideType.CHANGE, key, ValueType.ELEMENT, value, input_line=f"{key}={value}")
            for key, value in row.items()
            if "." in key and isinstance(row.get(root := key.partition(".")[0]), dict | list)
            if (layered.is_users or root not in PARTS)
        ]
        done = {each.key_or_group for each in entries}
        kept = [each for each in entries if root_of(each) not in layered.replaced]
        return self._editor.overridden(
            {key: value for key, value in row.items() if key not in done}, kept, () if layered.is_users else _OPEN
        )

    def _typed_into(self, row: Settings, layered: Layered) -> Settings:
        """The cell with the overrides that act on its own values."""
        config, job = layered.config, layered.job
        # A `+` is checked against the config, as Hydra would. What only a grid or a case has set gives way to it.
        typed = [
            replace(each, type=OverrideType.FORCE_ADD)
            if each.is_add() and row.get(root_of(each)) is not config.get(root_of(each))
            else each
            for each in layered.per_cell
        ]
        if layered.is_users:
            return self._editor.overridden(row, typed, ())
        row = self._editor.overridden(row, [each for each in typed if root_of(each) not in PARTS], _OPEN)
        scope, options = cell_scope(config, row), []
        for kind in PARTS:
            own = [each for each in typed if root_of(each) == kind]
            resolve = partial(self._resolver.value, key=kind, values=scope, job=job)
            chooser = Chooser(
                kind, config.get(kind), job.hydra["runtime"]["choices"].get(kind), self._composer, resolve
            )
            row[kind] = chooser.part(row.get(kind), own)
            if isinstance(row[kind], dict):
                flat = [key for key in row if key.startswith(f"{kind}.")]
                row[kind] = row[kind] | {key.partition(".")[2]: row.pop(key) for key in flat}
            options += [_as_option(each) for each in own if each.key_or_group != kind or is_merge(each)]
        return self._editor.overridden(row, options, PARTS)


def _rows(layered: Layered, grid: Any, cases: Any) -> list[Settings]:
    config = layered.config
    base = {key: value for key, value in config.items() if value is not None or key not in NULL_IS_DEFAULT}
    base = {key: value for key, value in base.items() if key not in NOT_FACTORS}
    _check_names(base)
    forced = {key: _UNSET if "." in key else config.get(key, _UNSET) for key in layered.replaced}
    if "case" in forced:
        name = base.pop("case", forced.pop("case"))
        if not isinstance(cases, dict) or name not in list(cases):
            raise unknown("case", name, cases or ())
        cases = {name: cases[name]}
    if layered.is_users:  # the column of a typed key with a part's name goes after the grid's
        base = {key: value for key, value in base.items() if not (key in PARTS and key in forced)}
    rows = table_of_cells(base, grid, cases, forced)
    _check_names(dict.fromkeys(key for row in rows for key in row))
    return [{key: value for key, value in row.items() if value is not _UNSET} for row in rows]


def _check_names(row: Settings) -> None:
    for key in row:
        if not isinstance(key, str):
            raise InputError(f"A factor's name must be text, not {key!r}; put it in quotes.")
        if key in RUN_KEYS:
            raise InputError(f"`{key}` belongs to the whole run, so it cannot be in a grid or a case.")


def _column(name: str) -> str:
    root = name.partition(".")[0]
    return name if root in (*PARTS, *_OPEN) else root


def _varied(tables: Config) -> set[str]:
    """The keys that a grid or a case sets."""
    cases = tables["cases"].values() if isinstance(tables.get("cases"), dict) else ()
    mappings = [case for case in cases if isinstance(case, dict)]
    for grid in [tables.get("grid"), *(case.get("grid") for case in mappings)]:
        mappings += [row for row in (grid if isinstance(grid, list) else [grid]) if isinstance(row, dict)]
    return {str(key).partition(".")[0] for mapping in mappings for key in mapping}


def _deletes_nothing(override: Override, config: Config, known: Collection[str], typed: Sequence[Override]) -> bool:
    """Hydra will not delete a null, which here stands for a default or for a grid's levels."""
    key = override.key_or_group
    if not (override.is_delete() and override.value() is None and key in known and config.get(key) is None):
        return False
    return next(each for each in typed if root_of(each) == key) is override


def _as_option(override: Override) -> Override:
    """Deleting a part's option restores its default, whether or not it was set."""
    if override.is_delete() and override.value() is None and override.key_or_group.count(".") == 1:
        return replace(override, type=OverrideType.FORCE_ADD)
    return override


def _typed_names(typed: Sequence[Override]) -> Iterator[str]:
    """The columns that show what was typed: a key, or a part's option."""
    for override in typed:
        root, *path = override.key_or_group.split(".")
        value: Any = override.value()
        if root in PARTS:
            options = path[:1] or (list(value) if is_merge(override) else [])
            names = ("x" if str(each).isdigit() else each for each in options)
            yield from (f"{root}.{each}" for each in names if each != "name" and not each.startswith("_"))
        elif root not in (*NOT_FACTORS, "case"):
            yield _column(".".join([root, *path[:1]]))


def _with_whole_name(override: Override, config: Mapping[str, Any]) -> Override:
    """In grid.model.penalty.0 or cases.a.truth.C, the name of the factor has a dot of its own."""
    key = override.key_or_group
    match = re.fullmatch(r"(grid|cases\.([^.]+)(\.grid)?)\.([^\d.][^.]*(?:\.[^\d.][^.]*)+)(\..*)?", key)
    if match:
        table, case, own_grid, name, rest = match.groups()
        entries: Any = config.get("cases") if case and not own_grid else None
        entries = entries.get(case) if isinstance(entries, dict) else None
        root = name.partition(".")[0]
        is_nested = isinstance(entries, dict) and name not in entries and isinstance(entries.get(root), dict)
        if not is_nested and root != "grid":
            key = f"{table}.{name.replace('.', _DOT)}{rest or ''}"
    return replace(override, key_or_group=key, _value=_renamed(override.value(), ".", _DOT))


def _renamed(node: Any, old: str, new: str) -> Any:
    if not isinstance(node, dict):
        return node
    return {
        key.replace(old, new) if isinstance(key, str) else key: _renamed(each, old, new) for key, each in node.items()
    }
