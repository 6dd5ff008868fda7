"""The commands `fit` and `audit`."""

import argparse
import json
import math
import os
import re
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from simstudy.cli.arguments import new_run_folder
from simstudy.errors import InputError
from simstudy.files.reading import FileOptions
from simstudy.files.table import Table
from simstudy.fit import procedure as fitting
from simstudy.fit.result import Fit, fit_text
from simstudy.fit.wording import table_text


def fit(options: argparse.Namespace) -> int:
    fitted = _fit(options)
    tables = _extra_tables(fitted, options)
    if options.json:
        _print_json(_fit_record(fitted) | _records(tables))
    else:
        _print_text(fitted, [table_text(table) for table in tables.values()])
    return 0 if fitted.has_intervals else 1


def audit(options: argparse.Namespace) -> int:
    folder = _report_folder(options)
    fitted = _fit(options)
    audited = fitted.audit(
        options.reps,
        _new_rows(fitted, options) if options.at else None,
        derive=_derived(options.derive),
        noise={"name": options.noise, "rho": options.rho},
        within=options.within,
        seed=options.seed,
        n_jobs=options.n_jobs,
    )
    page = audited.report(folder) if folder else None
    if options.json:
        facts = {name: getattr(audited, name) for name in ("reps", "noise", "seed", "n_failed", "n_capped", "advice")}
        tables = {"summary": audited.summary(), "curve": audited.curve(), "checks": audited.checks()}
        _print_json(_fit_record(fitted) | {"audit": facts | _records(tables)})
    else:
        _print_text(fitted, [str(audited)])
        if page:
            print(f"\nReport: {page}")
    return 0


def _report_folder(options: argparse.Namespace) -> Path | None:
    """Where the page goes, checked before the refits. A program that reads JSON gets one only if it asks."""
    if options.no_report or (options.json and not options.out):
        return None
    from simstudy.audit.result import check_folder

    folder: Path = options.out or new_run_folder()
    check_folder(folder)
    return folder


def _fit(options: argparse.Namespace) -> Fit:
    start = {name: _number(text, "--start") for name, text in _pairs(options.start, "--start", "a=1,b=2")}
    bounds = {name: _bounds(text) for name, text in _pairs(options.bounds, "--bounds", "a=0:10,b=0:")}
    model_options = {key: _value(text) for key, text in _pairs(options.option, "--option", "knots=20")}
    method = {key[7:]: model_options.pop(key) for key in list(model_options) if key.startswith("method.")}
    if model_options and "~" in options.model:
        raise InputError(
            "--option belongs to built-in models such as `spline`, or is a method's, as method.resamples=999."
        )
    domain = model_options.pop("domain", None)
    return fitting.fit(
        {"name": options.model, **model_options} if model_options else options.model,
        options.data,
        start or None,
        x=options.x,
        y=options.y,
        model_size=options.model_size,
        domain=domain,
        bounds=bounds or None,
        where=options.where,
        weights=options.weights,
        sigma=options.sigma,
        absolute_sigma=options.absolute_sigma,
        method={"name": options.method, **method},
        level=options.level,
        max_iter=options.max_iter,
        seed=options.seed,
        sheet=options.sheet,
        decimal=options.decimal,
        encoding=options.encoding,
    )


def _pairs(texts: list[str] | None, flag: str, example: str) -> Iterator[tuple[str, str]]:
    """NAME=VALUE, several to a text. A comma starts a new pair only where a name and = follow it."""
    seen = set()
    items = [item for text in texts or () for item in re.split(r",(?=[^,=\]]+=)", text.strip(", "))]
    for item in items:
        name, equals, value = (part.strip("` ") for part in item.partition("="))
        if not (name and equals) or name in seen:
            raise InputError(f"{flag} takes each name once with its value, as in {example}, not `{item}`.")
        seen.add(name)
        yield name, value


def _number(text: str, flag: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(f"`{text}` in {flag} is not a number; write it as in 0.05 or 5e-2.") from None


def _bounds(text: str) -> list[float | None]:
    sides = re.split("[:,]", text.strip("[]()"))
    if len(sides) != 2:
        raise InputError(f"--bounds takes low:high for each name, as in a=0:10,b=0:, not `{text}`.")
    return [_number(side, "--bounds") if side.strip() else None for side in sides]


def _value(text: str) -> Any:
    """A number, a [list] or a word."""
    if text.startswith("["):
        items = re.split(r",(?![^(]*\))", text.strip("[]"))  # not at a comma inside a call, as in max(x,2)
        return [_value(each.strip()) for each in items]
    try:
        return int(text) if text.isdigit() else float(text)
    except ValueError:
        return text


def _new_rows(fitted: Fit, options: argparse.Namespace) -> Table:
    """Those of --at. A file of them is written as the data's is, but need not have its sheets."""
    written = FileOptions(decimal=options.decimal, encoding=options.encoding)
    return fitted.data.predictors.new_table(_points(options.at), "--at", written)


def _points(texts: list[str]) -> Path | list[float] | pd.DataFrame:
    """A file, bare values, or values by column, which are crossed."""
    if len(texts) == 1 and _names_a_file(texts[0]):
        return Path(texts[0])
    if "=" not in texts[0]:
        return [_number(each, "--at") for text in texts for each in text.split(",")]
    columns = {name: values.split(",") for name, values in _pairs(texts, "--at", "conc=1,2,5")}
    return pd.DataFrame(product(*columns.values()), columns=list(columns))


def _names_a_file(text: str) -> bool:
    """A suffix is enough, so that a misspelt file is reported as one."""
    has_suffix = re.search(r"\.[A-Za-z]{3,}$", text) is not None
    return has_suffix or os.path.isfile(text)  # noqa: PTH113  (a Path raises on a long list of values)


def _derived(texts: list[str] | None) -> dict[str, str]:
    """NAME=EXPRESSION, or an expression that serves as its own name."""
    named = {}
    for text in texts or ():
        if match := re.fullmatch(r"([^=<>!()]+)=(?!=)(.*)", text):
            named[match[1].strip()] = match[2]
        else:
            named[text] = text
    return named


def _extra_tables(fitted: Fit, options: argparse.Namespace) -> dict[str, pd.DataFrame]:
    if options.simultaneous and not options.at:
        raise InputError("--simultaneous widens the intervals at some points; name them with --at.")
    tables = {}
    if options.derive:
        tables["derived"] = fitted.derive(_derived(options.derive)).reset_index(names="quantity")
    if options.at:
        predictors = fitted.data.predictors
        points = _new_rows(fitted, options)
        labels = predictors.describe(predictors.read(points))
        tables["predictions"] = fitted.predict(points, simultaneous=options.simultaneous)
        tables["predictions"].insert(0, "point", labels)
    return tables


def _print_text(fitted: Fit, more: list[str]) -> None:
    """Without the fit's warnings, which have gone to standard error already."""
    print(fit_text(fitted), *more, sep="\n\n")


def _records(tables: dict[str, pd.DataFrame]) -> dict[str, Any]:
    return {name: table.to_dict("records") for name, table in tables.items()}


def _fit_record(fitted: Fit) -> dict[str, Any]:
    params = fitted.params.assign(determined=lambda table: table["se"] != math.inf)
    facts = ("rss", "rank", "df", "sigma", "n", "n_dropped", "level", "converged", "on_bounds", "notes", "warnings")
    return {"model": fitted.title, "params": params.to_dict("index")} | {name: getattr(fitted, name) for name in facts}


def _print_json(record: dict[str, Any]) -> None:
    print(json.dumps(_finite(record), indent=2))


def _finite(value: Any) -> Any:
    """With None for NaN and infinity, which JSON lacks. So that they differ, infinite limits are listed as "open"."""
    if isinstance(value, dict):
        sides = [side for side in ("lower", "upper") if value.get(side) in (-math.inf, math.inf)]
        return {key: _finite(each) for key, each in value.items()} | ({"open": sides} if sides else {})
    if isinstance(value, list | tuple):
        return [_finite(each) for each in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value
