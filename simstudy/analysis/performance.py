"""Summaries of estimates: a user's study, or a table made elsewhere. A row per cell, method and target."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from simstudy.analysis.cells import CellData
from simstudy.analysis.estimates import UNDEFINED, Estimate, Ids
from simstudy.analysis.measures import (
    DESCRIPTIVE,
    ROLES,
    STANDARD,
    Options,
    Sample,
    average,
    standard_measures,
)
from simstudy.analysis.rows import Row
from simstudy.engine.cells import Columns
from simstudy.engine.rows import RESERVED
from simstudy.errors import InputError, unknown

OwnMeasures = Mapping[str, Callable[[pd.DataFrame], float]]

COUNTS = ("reps", "n_failed", "n_warned", "nsim")
_BOOTSTRAP_SAMPLES = 400


def study_rows(data: CellData, options: Options, own: OwnMeasures | None = None) -> list[Row]:
    """A failure counts against every row whose labels it does not contradict."""
    columns, ids = data.columns(), data.ids()
    label_names = [name for name, values in columns.items() if values.dtype == object and name not in RESERVED]
    label_names = [name for name in label_names if not pd.isna(columns[name]).all()]
    numbers = {name: values for name, values in columns.items() if values.dtype != object and name not in RESERVED}
    failed, warned = (
        pd.notna(columns[name]) if name in columns else np.zeros(len(ids), bool) for name in ("failure", "warning")
    )
    groups = _groups({name: columns[name] for name in label_names}, len(ids))

    def covers(general: tuple[Any, ...], specific: tuple[Any, ...]) -> bool:
        return all(first is None or first == second for first, second in zip(general, specific, strict=True))

    samples, details = {}, {}
    for key, rows in groups.items():
        if failed[rows].all() and any(other != key and covers(key, other) for other in groups):
            continue
        usable = completed = rows[~failed[rows]]
        for role in ROLES:  # a replicate that lacks what the others have is of no use to the measures
            if role in numbers and not np.isnan(numbers[role][completed]).all():
                usable = usable[~np.isnan(numbers[role][usable])]
        related = np.concatenate([others for other, others in groups.items() if covers(other, key)])
        present = {name: values if len(usable) == len(ids) else values[usable] for name, values in numbers.items()}
        present = {name: values for name, values in present.items() if not np.isnan(values).all()}
        lost = np.setdiff1d(ids[related[failed[related]]], ids[completed]) if failed.any() else ()
        counts = (
            data.count,
            len(lost) + len(completed) - len(usable),
            len(np.unique(ids[related[warned[related]]])),
            len(usable),
        )
        samples[key] = Sample({role: present[role] for role in ROLES if role in present}, ids[usable], options)
        details[key] = dict(zip(COUNTS, counts, strict=True)), present
    found = []
    for key, sample, reference in _with_references(samples, label_names, "method", options.reference):
        labels = {**data.entry.labels, **dict(zip(label_names, key, strict=True))}
        found.append(replace(_row(labels, sample, reference, *details[key], own), settings=data.entry.settings))
    return found


def _groups(labels: Mapping[str, Any], length: int) -> dict[tuple[Any, ...], np.ndarray]:
    """Row numbers by their labels, in order of first appearance. A missing label is None."""
    if not labels or not length:
        return {(None,) * len(labels): np.arange(length)}
    codes = np.zeros(length, np.int64)
    for values in labels.values():
        own, levels = pd.factorize(values, use_na_sentinel=False)
        codes = pd.factorize(codes * len(levels) + own)[0]
    pieces = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    firsts = ([values[rows[0]] for values in labels.values()] for rows in pieces)
    return {
        tuple(None if pd.isna(each) else each for each in first): rows
        for first, rows in zip(firsts, pieces, strict=True)
    }


def _with_references(
    samples: Mapping[tuple[Any, ...], Sample], names: Sequence[str], method: str | None, reference: Any
) -> Iterator[tuple[tuple[Any, ...], Sample, Sample | None]]:
    """Each sample with the reference method's for the same target; by default that is the first method."""
    position = names.index(method) if method in names else None
    if position is not None and reference is None:
        reference = next(iter(samples))[position]
    for key, sample in samples.items():
        yield (
            key,
            sample,
            None if position is None else samples.get((*key[:position], reference, *key[position + 1 :])),
        )


def _row(
    labels: dict[str, Any],
    sample: Sample,
    reference: Sample | None,
    counts: dict[str, int],
    numbers: Columns,
    own: OwnMeasures | None,
) -> Row:
    measures = standard_measures(sample, reference)
    if not sample.has("estimate"):
        measures = {name: measure for name, measure in measures.items() if name not in DESCRIPTIVE}
    for name, values in numbers.items():
        if name not in ROLES:
            taken = name in counts or (name in measures and math.isfinite(measures[name]().value))
            measures[f"{name}_mean" if taken else name] = partial(average, values, sample.ids)
    for name, function in (own or {}).items():
        measures[name] = partial(_bootstrapped, function, numbers)
    return Row(labels, counts, measures, (*counts, *measures))


def _bootstrapped(function: Callable[[pd.DataFrame], float], numbers: Columns) -> Estimate:
    table = pd.DataFrame(numbers)
    if len(table) < 2:
        return UNDEFINED
    rng = np.random.default_rng(0)
    resampled = (table.take(rng.integers(len(table), size=len(table))) for _ in range(_BOOTSTRAP_SAMPLES))
    values = [float(function(each.reset_index(drop=True))) for each in resampled]
    return Estimate(float(function(table)), loose=float(np.std(values, ddof=1)))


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
    names = [*([by] if isinstance(by, str) else by), *([method] if method else [])]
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
        usable &= ~np.isnan(values) if role in ("lower", "upper", "df") else np.isfinite(values)
    ids: Ids = (
        pd.factorize(table[replicate], sort=True, use_na_sentinel=False)[0] if replicate else np.arange(len(table))
    )

    ordered = (
        table[names].reset_index(drop=True).sort_values(names, kind="stable")
        if names
        else table.reset_index(drop=True)[[]]
    )
    samples, counts = {}, {}
    for key, positions in _groups({name: ordered[name].to_numpy() for name in names}, len(table)).items():
        rows = ordered.index.to_numpy()[positions]
        kept = rows[usable[rows]]
        kept = kept[np.argsort(ids[kept])]
        samples[key] = Sample({role: values[kept] for role, values in columns.items()}, ids[kept], settings)
        counts[key] = {"reps": len(rows), "n_failed": len(rows) - len(kept), "nsim": len(kept)}
    return pd.DataFrame(
        _row(dict(zip(names, key, strict=True)), sample, other, counts[key], dict(sample.columns), measures).record()
        for key, sample, other in _with_references(samples, names, method, reference)
    )


def _numbers(table: pd.DataFrame, source: Any) -> np.ndarray:
    try:
        if isinstance(source, str):
            return table[source].to_numpy(float, na_value=np.nan)
        return np.full(len(table), float(source))
    except (TypeError, ValueError):
        raise InputError(f"`{source}` must be a number or a column of numbers.") from None


STUDY_COLUMNS = (*COUNTS, *STANDARD, *DESCRIPTIVE)
