"""`performance`: the summary of a table of estimates that was made elsewhere."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from simstudy.analysis.groups import Key, group_rows
from simstudy.analysis.measures import ROLES, Options, Sample
from simstudy.analysis.methods import Group, OwnMeasures, method_rows
from simstudy.engine.rows import MAY_BE_INFINITE
from simstudy.errors import InputError, unknown


def performance(
    table: pd.DataFrame,
    *,
    estimate: str = "estimate",
    se: str | None = None,
    estimand: float | str | None = None,
    method: str | None = None,
    by: str | Sequence[str] = (),
    replicate: str | None = None,
    reference: Any = None,
    lower: str | None = None,
    upper: str | None = None,
    df: str | None = None,
    p_value: str | None = None,
    measures: OwnMeasures | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Performance measures with MCSEs, for a table with one row per estimate.

    The arguments name its columns; `estimand` may be a number. A row that lacks any of them counts as failed.
    Methods are paired by `replicate`; without it they count as independent. `options` are `level`, `null`,
    `mcse` and `power`, whose default here is rsimsum's Wald test.
    """
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"`table` must be a pandas DataFrame, not {type(table).__name__}.")
    if (lower is None) != (upper is None):
        raise InputError("Give both `lower` and `upper`, or neither.")
    names = [by] if isinstance(by, str) else list(by)
    if method:
        names.append(method)
    given = dict(zip(ROLES, (estimate, estimand, se, df, lower, upper, p_value), strict=True))
    for name in [*names, replicate, *given.values()]:
        if isinstance(name, str) and name not in table:
            raise unknown("column", name, table.columns)
    if method and reference is not None and not (table[method] == reference).any():
        raise unknown("reference method", reference, table[method].unique())
    if replicate and table.duplicated([*names, replicate]).any():
        raise InputError(f"`{replicate}` repeats within a method; add the columns that tell those rows apart to `by`.")

    settings = Options(**{"power": "wald", "reference": reference, **options})
    columns = {role: _numbers(table, source) for role, source in given.items() if source is not None}
    usable = np.ones(len(table), bool)
    for role, values in columns.items():
        usable &= ~np.isnan(values) if role in MAY_BE_INFINITE else np.isfinite(values)
    ids = pd.factorize(table[replicate], sort=True, use_na_sentinel=False)[0] if replicate else np.arange(len(table))
    groups = {}
    for key, rows in _sorted_groups(table, names).items():
        kept = rows[usable[rows]]
        kept = kept[np.argsort(ids[kept])]
        numbers = {role: values[kept] for role, values in columns.items()}
        counts = {"reps": len(rows), "n_failed": len(rows) - len(kept), "nsim": len(kept)}
        groups[key] = Group(Sample(numbers, len(kept), settings, ids[kept]), numbers, counts)
    return pd.DataFrame(row.record() for row in method_rows(groups, names, method, measures))


def _sorted_groups(table: pd.DataFrame, names: list[str]) -> dict[Key, np.ndarray]:
    """The row numbers of each combination of `names`, in sorted order."""
    labels = table[names].reset_index(drop=True).sort_values(names, kind="stable")
    groups = group_rows([labels[name].to_numpy() for name in names], len(table))
    return {key: labels.index.to_numpy()[positions] for key, positions in groups.items()}


def _numbers(table: pd.DataFrame, source: Any) -> np.ndarray:
    try:
        if isinstance(source, str):
            return table[source].to_numpy(float, na_value=np.nan)
        return np.full(len(table), float(source))
    except (TypeError, ValueError):
        raise InputError(f"`{source}` must be a number or a column of numbers.") from None
