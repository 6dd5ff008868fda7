"""`performance`: the summary of a table of estimates, from a study or made elsewhere."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from simstudy.analysis.groups import Key, group_codes, group_rows
from simstudy.analysis.measures import OPTIONS, ROLES, Options
from simstudy.analysis.naming import Naming
from simstudy.analysis.outcomes import Group, Outcomes, method_rows, sort_outcomes
from simstudy.analysis.summariser import OwnMeasures, summary_table
from simstudy.engine.rows import faults
from simstudy.errors import InputError, unknown
from simstudy.store.columns import Columns

Names = str | Sequence[str] | None

_INFERENCE = ("se", "df", "lower", "upper", "p_value")


def performance(
    table: pd.DataFrame,
    *,
    estimate: str = "estimate",
    se: str | None = None,
    estimand: float | str | None = None,
    method: Names = None,
    by: Names = (),
    replicate: Names = None,
    reference: Any = None,
    lower: str | None = None,
    upper: str | None = None,
    df: str | None = None,
    p_value: str | None = None,
    extras: Names = (),
    measures: OwnMeasures | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Performance measures with MCSEs, for a table with one row per estimate.

    Parameters
    ----------
    table
        A row fails if it has text under `failure`, is impossible, or lacks a number that its method's other rows have.
    estimate, se, estimand, lower, upper, df, p_value
        The columns that hold these. `estimand` may be a number.
    method, by
        The columns that name the method, and the other ones that label a row of the result.
    replicate, reference
        The column that pairs the methods, which are otherwise independent; and the method that `relprec` is against.
    extras, measures
        Columns that get a mean; and named functions of a row's estimates, which get a bootstrap MCSE.
    **options
        `level`, `null`, `mcse` and `power`. rsimsum's conventions are `mcse="normal"` and `power="wald"`.

    Examples
    --------
    >>> import simstudy as ss
    >>> table = pd.DataFrame({"b": [0.25, 0.5, 1.5, 0.75], "se": 0.25})
    >>> ss.performance(table, estimate="b", se="se", estimand=0.5)[["bias", "coverage"]]
       bias  coverage
    0  0.25      0.75
    """
    roles: dict[str, Any] = dict(zip(ROLES, (estimate, estimand, se, df, lower, upper, p_value), strict=True))
    found = read_estimates(
        table, method=method, by=by, replicate=replicate, reference=reference, extras=extras, **roles, **options
    )
    if "reps" in found.names:
        raise InputError("`reps` is a column of every summary, so it cannot label the rows too; rename it.")
    naming = Naming(found.names, found.numbers)
    naming.check_own(measures or ())
    summary = summary_table(method_rows(found.groups, found.names, found.methods, naming, measures))
    return summary if "warning" in table else summary.drop(columns=naming.ours["n_warned"])


@dataclass(frozen=True)
class Estimates:
    """A table's groups, by the labels `names`, of which `methods` are the last. `numbers` names what they hold."""

    names: list[str]
    methods: list[str]
    numbers: list[str]
    groups: dict[Key, Group]


def read_estimates(
    table: pd.DataFrame,
    *,
    method: Names = None,
    by: Names = (),
    replicate: Names = None,
    extras: Names = (),
    by_own_names: bool = False,
    **given: Any,
) -> Estimates:
    """The other arguments of `performance` are `given`. `by_own_names` looks for roles as in a study's table."""
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"`table` must be a pandas DataFrame, not {type(table).__name__}.")
    for name in given:
        if name not in (*ROLES, *OPTIONS):
            raise unknown("argument", name, [*ROLES, "method", "by", "replicate", "extras", "measures", *OPTIONS])
    methods = _columns(table, method)
    names = [*(name for name in _columns(table, by) if name not in methods), *methods]
    factors = _factors(table)
    sources = _sources(table, given, [*names, *factors], by_own_names or bool(factors))
    for name in _columns(table, extras):
        if name in ROLES:
            raise InputError(f"`{name}` has a meaning of its own, so it cannot be among `extras`; rename the column.")
        sources[name] = name
    options = Options(**{name: given[name] for name in OPTIONS if name in given})
    options = replace(options, reference=_reference(table, methods, options.reference))

    stated = _has_text(table, "failure", names)
    ids = _ids(table, _columns(table, replicate), names, stated, bool(factors))
    numbers = {name: _numbers(table, source) for name, source in sources.items()}
    failed = stated | _unsound(numbers, needs_a_result=not factors)
    warned = _has_text(table, "warning", names)

    # A failure may come before a target is named, but never before its cell is known.
    unnamed = [name for name in names if name not in factors and (factors or table[name][stated].isna().any())]
    within = [name for name in names if name in unnamed or name in methods]
    cells = [name for name in names if name not in within]
    apart = methods if factors else within
    labels = {name: table[name].to_numpy() for name in names}
    order = np.arange(len(table)) if factors else _sorted_rows(table, names, ids)
    groups = {}
    for cell, positions in group_rows([labels[name][order] for name in cells], len(table)).items():
        rows = order[positions]
        own_labels, own_numbers = {name: labels[name][rows] for name in within}, _rows_of(numbers, rows)
        outcomes = Outcomes(own_labels, own_numbers, ids[rows], failed[rows], warned[rows], apart)
        for key, group in sort_outcomes(outcomes, options, paired=True).items():
            levels = dict(zip([*cells, *within], [*cell, *key], strict=True))
            groups[tuple(levels[name] for name in names)] = group
    return Estimates(names, methods, list(numbers), groups)


def _columns(table: pd.DataFrame, given: Any) -> list[str]:
    """One column's name or several as a list, all of them known."""
    names = list(dict.fromkeys(given)) if pd.api.types.is_list_like(given) else [] if given is None else [given]
    for name in names:
        if name not in table:
            raise unknown("column", name, table.columns)
    return names


def _factors(table: pd.DataFrame) -> list[str]:
    """If this is a study's `replicates()`, which starts with its factors, `seed` and `replicate`: those factors."""
    names = list(table.columns)
    ahead = names[: names.index("replicate")] if "replicate" in names else []
    return ahead if ahead[-1:] == ["seed"] else []


def _sources(table: pd.DataFrame, given: Mapping[str, Any], labels: list[str], by_own_names: bool) -> dict[str, Any]:
    """Each role's column or number. Own names stand in for the estimand, and for inference if none of it is named."""
    sources = {role: given[role] for role in ROLES if given.get(role) is not None}
    if ("lower" in sources) != ("upper" in sources):
        raise InputError("Give both `lower` and `upper`, or neither.")
    if by_own_names:
        for role in ("estimate", "estimand", *(_INFERENCE if sources.keys().isdisjoint(_INFERENCE) else ())):
            name = f"{role}_returned" if role in labels else role
            if name in table and pd.api.types.is_numeric_dtype(table[name]):
                sources.setdefault(role, name)
    needs_no_estimate = by_own_names or "lower" in sources or "p_value" in sources
    if needs_no_estimate and sources.get("estimate") == "estimate" and "estimate" not in table:
        del sources["estimate"]
    _columns(table, [source for source in sources.values() if isinstance(source, str)])
    return sources


def _reference(table: pd.DataFrame, methods: list[str], given: Any) -> Key | None:
    """A level of each method column."""
    if given is None or not methods:
        return None
    reference = tuple(given) if isinstance(given, list | tuple) else (given,)
    known = list(table[methods].drop_duplicates().itertuples(index=False, name=None))
    if reference not in known:
        raise unknown("reference method", given, [each if len(each) > 1 else each[0] for each in known])
    return reference


def _has_text(table: pd.DataFrame, name: str, labels: list[str]) -> np.ndarray:
    if name not in table or name in labels:
        return np.zeros(len(table), bool)
    codes, levels = pd.factorize(table[name], use_na_sentinel=False)
    return np.array([isinstance(level, str) and level != "" for level in levels], bool)[codes]


def _ids(table: pd.DataFrame, given: list[str], names: list[str], failed: np.ndarray, of_a_study: bool) -> np.ndarray:
    """A number for each row, which is the same where rows are paired."""
    columns = list(dict.fromkeys(["seed", *(given or ["replicate"])])) if of_a_study else given
    if columns and not table.loc[~failed, list(dict.fromkeys([*names, *columns]))].duplicated().any():
        ranks = [pd.factorize(table[name], sort=True, use_na_sentinel=False)[0] for name in columns]
        return ranks[0] if len(ranks) == 1 else group_codes(ranks, len(table))
    if given:
        raise InputError(f"`{given[-1]}` repeats within a method; add the columns that tell those rows apart to `by`.")
    return np.arange(len(table))


def _unsound(numbers: Columns, needs_a_result: bool) -> np.ndarray | bool:
    """The rows that are impossible or not finite. Outside a study, only a row's emptiness says that it failed."""
    present = {name: ~np.isnan(values) for name, values in numbers.items()}
    reasons = faults(numbers, present)
    unsound = False if reasons is None else pd.notna(reasons)
    if needs_a_result:
        return unsound | ~np.any(
            [present[role] for role in ("estimate", "lower", "p_value") if role in present], axis=0
        )
    return unsound


def _sorted_rows(table: pd.DataFrame, names: list[str], ids: np.ndarray) -> np.ndarray:
    """Row numbers by their labels and then their replicate, so that the table's own order changes nothing."""
    labels = table[names].reset_index(drop=True).take(np.argsort(ids, kind="stable"))
    return labels.sort_values(names, kind="stable").index.to_numpy()


def _rows_of(columns: Columns, rows: np.ndarray) -> Columns:
    return {name: values[rows] for name, values in columns.items()}


def _numbers(table: pd.DataFrame, source: Any) -> np.ndarray:
    try:
        if isinstance(source, str):
            return table[source].to_numpy(float, na_value=np.nan)
        return np.full(len(table), float(source))
    except (TypeError, ValueError):
        raise InputError(f"`{source}` must be a number or a column of numbers.") from None
