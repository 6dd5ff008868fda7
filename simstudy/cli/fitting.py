"""The commands `fit` and `audit`."""

import argparse
import json
import math
import re
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from simstudy.audit import fitting, wording
from simstudy.audit.fitted import Fit
from simstudy.cli.arguments import new_run_folder
from simstudy.errors import InputError

_PASSED_ON = (
    *("x", "y", "model_size", "where", "weights", "sigma", "absolute_sigma", "method", "level", "max_iter", "seed"),
    *("sheet", "decimal", "encoding"),
)


def fit(options: argparse.Namespace) -> int:
    fitted = _fit(options)
    tables = _extra_tables(fitted, options)
    if options.json:
        _print_json(_fit_record(fitted) | {name: table.to_dict("records") for name, table in tables.items()})
    else:
        # The warnings have gone to standard error already.
        print(wording.fit_text(fitted, with_warnings=False), *map(wording.table_text, tables.values()), sep="\n\n")
    return 0 if fitted.has_intervals else 1


def audit(options: argparse.Namespace) -> int:
    fitted = _fit(options)
    audited = fitted.audit(
        options.reps,
        _points(options.at),
        derive=_derived(options.derive),
        noise={"name": options.noise, "rho": options.rho},
        within=options.within,
        seed=options.seed,
        n_jobs=options.n_jobs,
    )
    wants_page = not options.no_report and (options.out or not options.json)
    page = audited.report(options.out or new_run_folder()) if wants_page else None
    if options.json:
        tables = {"summary": audited.summary(), "curve": audited.curve(), "checks": audited.checks()}
        record = {name: getattr(audited, name) for name in ("reps", "noise", "seed", "n_failed", "n_capped", "advice")}
        record |= {name: table.to_dict("records") for name, table in tables.items()}
        _print_json(_fit_record(fitted) | {"audit": record})
    else:
        print(wording.fit_text(fitted, with_warnings=False), audited, *[f"Report: {page}"] * bool(page), sep="\n\n")
    return 0


def _fit(options: argparse.Namespace) -> Fit:
    start = {name: _number(text, "--start") for name, text in _pairs(options.start, "--start", "a=1,b=2")}
    bounds = {name: _bounds(text) for name, text in _pairs(options.bounds, "--bounds", "a=0:10,b=0:")}
    model, settings = options.model, {name: getattr(options, name) for name in _PASSED_ON}
    if options.option:
        model = {"name": model} | {key: _value(text) for key, text in _pairs(options.option, "--option", "knots=20")}
        settings["domain"] = model.pop("domain", None)
    return fitting.fit(model, options.data, start or None, bounds=bounds or None, **settings)


def _pairs(texts: list[str] | None, flag: str, example: str) -> Iterator[tuple[str, str]]:
    """NAME=VALUE, several to a text. A comma starts a new pair only where a name and = follow it."""
    seen = set()
    for item in (item for text in texts or () for item in re.split(r",(?=[^,=\]]+=)", text.strip(", "))):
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
        return [_value(each.strip()) for each in re.split(r",(?![^(]*\))", text.strip("[]"))]
    try:
        return int(text) if text.isdigit() else float(text)
    except ValueError:
        return text


def _points(texts: list[str] | None) -> Any:
    """A file, bare values, or values by column, which are crossed."""
    if not texts:
        return None
    if len(texts) == 1 and (Path(texts[0][:200]).is_file() or re.search(r"\.[A-Za-z]{3,}$", texts[0])):
        return Path(texts[0])
    if "=" not in texts[0]:
        return [_number(each, "--at") for text in texts for each in text.split(",")]
    columns = {name: values.split(",") for name, values in _pairs(texts, "--at", "conc=1,2,5")}
    return pd.DataFrame(product(*columns.values()), columns=list(columns))


def _derived(texts: list[str] | None) -> dict[str, str]:
    matches = [(text, re.fullmatch(r"([^=<>!()]+)=(?!=)(.*)", text)) for text in texts or ()]
    return dict((match[1].strip(), match[2]) if match else (text, text) for text, match in matches)


def _extra_tables(fitted: Fit, options: argparse.Namespace) -> dict[str, pd.DataFrame]:
    tables, predictors = {}, fitted.data.predictors
    if options.derive:
        tables["derived"] = fitted.derive(_derived(options.derive)).reset_index(names="quantity")
    if options.at:
        points = _points(options.at)
        tables["predictions"] = fitted.predict(points, simultaneous=options.simultaneous)
        tables["predictions"].insert(
            0, "point", predictors.describe(predictors.read(predictors.new_table(points, "--at")))
        )
    elif options.simultaneous:
        raise InputError("--simultaneous widens the intervals at some points; name them with --at.")
    return tables


def _fit_record(fitted: Fit) -> dict[str, Any]:
    params = fitted.params.assign(determined=lambda table: table["se"] != math.inf)
    facts = ("rss", "rank", "df", "sigma", "n", "n_dropped", "level", "converged", "on_bounds", "notes", "warnings")
    return {"model": fitted.title, "params": params.to_dict("index")} | {name: getattr(fitted, name) for name in facts}


def _print_json(record: dict[str, Any]) -> None:
    def strict(value: Any) -> Any:
        """JSON has no NaN or infinity."""
        if isinstance(value, dict):
            return {key: strict(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [strict(each) for each in value]
        return None if isinstance(value, float) and not math.isfinite(value) else value

    print(json.dumps(strict(record), indent=2))
