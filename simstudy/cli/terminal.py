"""Tables and verdicts that fit a terminal."""

import shutil
import textwrap
from collections.abc import Container
from contextlib import suppress
from datetime import timedelta

import pandas as pd

from simstudy.analysis.catalogue import catalogue
from simstudy.api.results import Results
from simstudy.api.running import Invocation
from simstudy.api.tables import summariser_of
from simstudy.errors import InputError, counted
from simstudy.report.tables import formatted, quiet_columns, text_rows

_MOST_ROWS, _MOST_REASONS = 80, 10
_LONGEST_LABEL = 28
# What to keep when not everything fits, most wanted first. Users' own measures come second.
_MOST_WANTED = (
    "n_failed",
    "n_capped",
    "true_value",
    "imse",
    "imse_theory",
    "coverage",
    "var_ratio",
    "bias",
    "empse",
    "power",
)
_WANTED = (
    "failure_rate",
    "non_estimable",
    "selected_size",
    "q",
    "n_warned",
    "bias2",
    "var_empirical",
    "var_estimated",
    "modelse",
    "mse",
    "width",
)
_LEAST_WANTED = (
    "L",
    "interval_score",
    "width_median",
    "imse_exact",
    "imse_median",
    "var_estimated_median",
    "relprec",
    "relerror",
    "rbias",
    "becover",
    "thetamean",
    "thetamedian",
    "se2mean",
    "se2median",
    "nsim",
)


def _width() -> int:
    return shutil.get_terminal_size((120, 24)).columns


def print_wrapped(text: str, indent: str = "") -> None:
    print(textwrap.fill(text, _width(), initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False))


def print_summary(table: pd.DataFrame, unwanted: Container[str] = ()) -> None:
    """Factors that do not vary go in a heading, and the least needed columns are left out."""
    cells = formatted(table.head(_MOST_ROWS))
    factors = [name for name in table.columns[: table.columns.get_loc("reps") + 1] if name in cells]
    constant = [name for name in factors if table[name].nunique(dropna=False) == 1]
    print_wrapped("  ".join(f"{name}={cells[name][0]}" for name in constant))
    labels = [name for name in factors if name not in constant]
    if "case" in labels:
        labels = [name for name in labels if name == "case" or cells.groupby("case")[name].nunique().max() > 1]
    for name in labels:
        cells[name] = cells[name].map(_shortened)
    quiet = quiet_columns(table)
    measures = [name for name in cells if name not in (*factors, *quiet)]
    kept = _those_that_fit(cells, labels, [name for name in measures if name not in unwanted])
    print()
    print_rows(cells[[*labels, *kept]])
    omitted = []
    if len(table) > _MOST_ROWS:
        omitted.append(f"{len(table) - _MOST_ROWS:,} more rows")
    if kept != measures:
        omitted.append("more columns")
    more = f" The CSV has {' and '.join(omitted)}." if omitted else ""
    has_errors = table.filter([f"{name}_mcse" for name in kept]).notna().to_numpy().any()
    print_wrapped(f"Monte Carlo standard errors are in brackets.{more}" if has_errors else more.strip())


def _shortened(label: str) -> str:
    return label if len(label) <= _LONGEST_LABEL else label[: _LONGEST_LABEL - 3] + "..."


def _those_that_fit(cells: pd.DataFrame, labels: list[str], measures: list[str]) -> list[str]:
    own = [name for name in measures if name not in _MOST_WANTED + _WANTED + _LEAST_WANTED]
    widths = {name: 2 + max(len(name), *map(len, cells[name])) for name in cells}
    room = _width() + 2 - sum(widths[name] for name in labels)
    kept: set[str] = set()
    compared = ["width"] if {"method", "level", "interval"} & set(labels) and "imse" in measures else []
    for name in dict.fromkeys((*compared, *_MOST_WANTED, *own, *_WANTED, *_LEAST_WANTED)):
        if name in measures and (widths[name] <= room or not kept):
            kept.add(name)
            room -= widths[name]
    return [name for name in measures if name in kept]


def print_rows(cells: pd.DataFrame) -> None:
    rows = text_rows(cells)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(text.rjust(width) for text, width in zip(row, widths, strict=True)))


def print_verdicts(verdicts: pd.DataFrame) -> None:
    for row in verdicts.itertuples():
        print(f"{row.verdict.upper():<13} {row.claim}")
        print_wrapped(row.reason, " " * 14)


def print_results(results: Results, pool: str | None = None, where: str | None = None) -> None:
    table = results.summary(pool, where)
    print_summary(table)
    with suppress(InputError):  # these cells recorded none
        parameters = results.parameters(pool, where)
        print("\nParameters:")
        print_summary(parameters, (*_LEAST_WANTED, "mse", "power"))
    for note in results.notes:
        print_wrapped(f"Note: {note}")
    with_method = not summariser_of(results.kind).has_parts
    if table["n_failed"].any():
        _print_tally("Failures", results.failures(tally=True), with_method)
    if "n_warned" in table and table["n_warned"].any():
        _print_tally("Warnings", results.warnings(tally=True), with_method)
    if results.claims:
        print()
        print_verdicts(results.verdicts())


def _print_tally(title: str, tally: pd.DataFrame, with_method: bool) -> None:
    print(f"\n{title}:")
    for row in tally.head(_MOST_REASONS).to_dict("records"):
        method = f"{row['method']}: " if with_method and isinstance(row.get("method"), str) else ""
        print_wrapped(f"{row['count']:,} x {method}{row['reason']}", "  ")


def print_forecast(invocation: Invocation) -> None:
    from simstudy.api.forecast import forecast

    cells = pd.DataFrame([entry.labels for entry in catalogue([invocation.manifest])])
    print_rows(formatted(cells.head(_MOST_ROWS)))
    if len(cells) > _MOST_ROWS:
        print(f"... and {len(cells) - _MOST_ROWS:,} more")
    cost = forecast(invocation)
    if cost.account:
        print(cost.account)
    replicates = f"{'at most ' if invocation.manifest['until'] else ''}{cost.replicates:,} replicates"
    duration = timedelta(seconds=max(1, round(cost.seconds)))
    print_wrapped(
        f"{counted(len(cells), 'cell')}, {replicates} to compute: about {duration} (h:mm:ss) on "
        f"{counted(invocation.resources.workers, 'worker')}, and {max(cost.disk_bytes / 1e6, 0.1):,.1f} MB of disk. "
        "Nothing was written."
    )
