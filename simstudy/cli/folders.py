"""The commands that read run folders."""

import argparse

from simstudy.analysis.decision import CONTRADICTED, SUPPORTED
from simstudy.api.results import load
from simstudy.api.soundness import shortfall
from simstudy.cli import terminal
from simstudy.report.tables import export, to_csv

_UNDECIDED, _CONTRADICTED = 3, 4  # exit statuses of `verify`


def summary(options: argparse.Namespace) -> int:
    results = load(options.folders)
    if options.export:
        export(results.summary(options.pool, options.where), options.export)
    if options.csv:
        options.csv.write_text(to_csv(results.summary(options.pool, options.where)), encoding="utf-8")
    terminal.print_results(results, options.pool, options.where)
    return 0


def verify(options: argparse.Namespace) -> int:
    results = load(options.folders)
    verdicts = results.verdicts()
    if verdicts.empty:
        print("These results have no claims, so nothing is supported; add `claims` to the experiment.")
        return _UNDECIDED
    terminal.print_verdicts(verdicts)
    found = set(verdicts["verdict"])
    if CONTRADICTED in found:
        return _CONTRADICTED
    return 0 if found == {SUPPORTED} and not shortfall(results.store) else _UNDECIDED


def report(options: argparse.Namespace) -> int:
    results = load(options.folders)
    if len(options.folders) == 1:
        results.save_tables(options.folders[0])
    print(results.report())
    return 0
