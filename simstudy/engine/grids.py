"""From grids and cases to a table of cells."""

import math
from collections.abc import Iterable, Mapping
from itertools import product
from typing import Any

import numpy as np

from simstudy.errors import InputError

MAX_CELLS = 100_000

Settings = dict[str, Any]


def check_count(cells: int) -> None:
    if cells > MAX_CELLS:
        raise InputError(f"A study can have at most {MAX_CELLS:,} cells, and this one has {cells:,}.")


def check_names(names: Iterable[Any], where: str) -> None:
    for name in names:
        if not isinstance(name, str):
            raise InputError(f"The names in {where} must be text, not {name!r}; put it in quotes, or rename it.")


def expand(grid: Any) -> list[Settings]:
    """One row per cell. A mapping's lists are crossed; a DataFrame or a list of mappings is taken as it is."""
    if grid is None:
        return [{}]
    if hasattr(grid, "to_dict") and hasattr(grid, "columns"):
        grid = grid.to_dict("records")
    if isinstance(grid, list | tuple) and grid and all(isinstance(row, Mapping) for row in grid):
        check_count(len(grid))
        check_names({name for row in grid for name in row}, "`grid`")
        return [dict(row) for row in grid]
    if not isinstance(grid, Mapping):
        raise InputError(f"`grid` must map each factor to its levels, or be a table of cells, not {grid!r}.")
    check_names(grid, "`grid`")
    levels = {name: _levels(name, values) for name, values in grid.items()}
    check_count(math.prod(map(len, levels.values())))
    return [dict(zip(levels, values, strict=True)) for values in product(*levels.values())]


def _levels(name: str, values: Any) -> Any:
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        return [values]
    if not isinstance(values, range):
        values = [value.item() if isinstance(value, np.generic) else value for value in values]
    if not len(values):
        raise InputError(f"`{name}` has no levels in the grid; give it at least one.")
    return values


def table_of_cells(
    base: Settings, grid: Any, cases: Mapping[str, Any] | None, forced: Settings | None = None
) -> list[Settings]:
    """`base`, overridden by each row of the grid, by each case and its own grid, and last by `forced`.

    Choosing a part, such as "model", drops the options chosen for the previous one, such as "model.start",
    unless they came with the grid.
    """
    if cases is not None and not (
        isinstance(cases, Mapping) and all(isinstance(case, Mapping | None) for case in cases.values())
    ):
        raise InputError("`cases` must map each case's name to its overrides, with an optional `grid`.")
    forced = forced or {}
    check_names(base, "the settings")
    rows: list[Settings] = []
    for name, case in cases.items() if cases else [(None, None)]:
        overrides = dict(case or {})
        check_names(overrides, "`cases`")
        own_grid = overrides.pop("grid", None)
        own_rows = expand(_without(own_grid, forced))
        settled = {*forced, *overrides, *(own_grid if isinstance(own_grid, Mapping) else ())}
        shared_rows = expand(_without(grid, settled))
        check_count(len(rows) + len(shared_rows) * len(own_rows))
        inherited = {key: value for key, value in base.items() if key.partition(".")[0] not in overrides}
        label = {} if name is None else {"case": str(name)}
        rows += [label | inherited | row | overrides | own | forced for row in shared_rows for own in own_rows]
    return rows


def _without(grid: Any, names: Iterable[str]) -> Any:
    return {name: levels for name, levels in grid.items() if name not in names} if isinstance(grid, Mapping) else grid


def swept_names(grid: Any, cases: Mapping[str, Any] | None) -> list[str]:
    """The factors that a grid, or any case's grid, names."""
    grids = [grid, *((case or {}).get("grid") for case in (cases or {}).values())]
    rows = (row for each in grids for row in ([each] if isinstance(each, Mapping) else expand(each)))
    return list(dict.fromkeys(name for row in rows for name in row))
