"""The commands that read run folders."""

import argparse
import traceback
from pathlib import Path

import pandas as pd

from simstudy.api.reading import shortfall
from simstudy.api.results import Results, load, select
from simstudy.cli import terminal
from simstudy.engine.cells import Job
from simstudy.errors import InputError
from simstudy.report.tables import export, formatted, to_csv


def summary(options: argparse.Namespace) -> int:
    results = load(options.folders)
    table = results.summary(options.pool, options.where)
    if options.export:
        export(table, options.export)
    if options.csv:
        options.csv.write_text(to_csv(table), encoding="utf-8")
    terminal.print_results(results, table)
    return 0


def verify(options: argparse.Namespace) -> int:
    results = load(options.folders)
    verdicts = results.verdicts()
    if verdicts.empty:
        print("These results have no claims, so nothing is supported; add `claims` to the experiment.")
        return 3
    terminal.print_verdicts(verdicts)
    found = set(verdicts["verdict"])
    return 4 if "contradicted" in found else 0 if found == {"supported"} and not shortfall(results.store) else 3


def report(options: argparse.Namespace) -> int:
    results = load(options.folders)
    if len(options.folders) == 1:
        results.save_tables(options.folders[0])
    print(results.report())
    return 0


def replay(options: argparse.Namespace) -> int:
    from simstudy.api.replay import replay_job

    results = load(options.folders)
    key, replicate = _chosen(results, options.where, options.replicate)
    job = _rebuild(results, key)
    try:
        print(f"Data of replicate {replicate}:\n{_shown(replay_job(job, replicate, analyse=False).data)}\n")
        rows = replay_job(job, replicate).rows
    except Exception:
        traceback.print_exc()
        if options.pdb:
            import pdb

            pdb.post_mortem()
        return 1
    assert rows is not None
    terminal.print_rows(formatted(rows))
    return 0


def _shown(data: object) -> object:
    is_table = (
        isinstance(data, dict) and "y" in data and len({getattr(each, "shape", None) for each in data.values()}) == 1
    )
    return pd.DataFrame(data) if is_table and getattr(data["y"], "ndim", 0) == 1 else data  # type: ignore[index]


def _chosen(results: Results, where: str | None, replicate: int | None) -> tuple[str, int]:
    """A cell's key and a replicate: the one asked for, or else the first that failed."""
    from simstudy.analysis.cells import catalogue
    from simstudy.api.replay import one_key

    entries = select(catalogue(results.store.manifests), where)
    if replicate is not None:
        return one_key(entries), replicate
    for entry in entries:
        columns = results.store.read("replicates", entry.keys, ["replicate", "failure"])[entry.keys[0]]
        if columns and (failed := columns["replicate"][pd.notna(columns["failure"])]).size:
            return entry.keys[0], int(failed[0])
    raise InputError("No replicate failed there; name one with --replicate.")


def _rebuild(results: Results, key: str) -> Job:
    """The cell's job, from its command and the code as it is now, which may be the very fix being tried."""
    from simstudy.cli.building import build
    from simstudy.cli.composer import Composer
    from simstudy.cli.sweeper import expand, parse_overrides, with_declared_sweep
    from simstudy.engine.manifest import make_plan

    found = [(each["origin"], cell) for each in results.store.manifests for cell in each["cells"] if cell["key"] == key]
    origin, cell = next(((origin, cell) for origin, cell in reversed(found) if origin), (None, None))
    if origin is None or cell is None:
        raise InputError("That cell was run from Python, so replay it there: ss.replay(study, replicate, where).")
    composer = Composer(origin["config_dir"] and Path(origin["config_dir"]), origin["config_name"])
    axes = with_declared_sweep(parse_overrides(origin["overrides"], composer), composer)
    plan = make_plan(build(list(expand(axes, composer)), composer).study.cells, [0])
    for now in plan.cells:
        if (now["name"], now["factors"]["seed"]) == (cell["name"], cell["factors"]["seed"]):
            if now["code"] != cell["code"]:
                print("The code has changed since this replicate was run; replaying it as it is now.")
            return plan.jobs[now["key"]]
    raise InputError("The experiment no longer has that cell; restore its file to replay it.")
