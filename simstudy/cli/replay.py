"""`simstudy replay`: one replicate again, in the foreground."""

import argparse
import traceback
from pathlib import Path
from typing import Any

import pandas as pd

from simstudy.analysis.catalogue import catalogue
from simstudy.api.replay import one_entry, replay_jobs
from simstudy.api.results import Results, load
from simstudy.api.tables import select, summariser_of
from simstudy.cli import terminal
from simstudy.cli.building import build
from simstudy.cli.sweeper import Sweep
from simstudy.engine.cells import Job
from simstudy.engine.manifest import make_plan
from simstudy.errors import InputError
from simstudy.report.tables import formatted
from simstudy.version import __version__


def replay(options: argparse.Namespace) -> int:
    results = load(options.folders)
    key, replicate = _chosen(results, options.where, options.replicate)
    jobs = _rebuild(results, key, options.folders[0])
    try:
        data = replay_jobs(jobs, replicate, analyse=False).data
        shown = pd.DataFrame(data) if summariser_of(results.kind).has_parts else data
        print(f"Data of replicate {replicate}:\n{shown}\n")
        rows = replay_jobs(jobs, replicate).rows
    except (Exception, SystemExit):
        traceback.print_exc()
        if options.pdb:
            import pdb

            pdb.post_mortem()
        return 1
    assert rows is not None
    terminal.print_rows(formatted(rows))
    return 0


def _chosen(results: Results, where: str | None, replicate: int | None) -> tuple[str, int]:
    """A cell's key and a replicate: the one asked for, or else the first that failed."""
    entries = select(catalogue(results.store.manifests), where)
    if replicate is not None:
        return one_entry(entries).keys[0], replicate
    for entry in entries:
        tables = results.store.read("replicates", entry.keys, ["replicate", "failure"])
        failed = [each for table in tables.values() if table for each in table["replicate"][pd.notna(table["failure"])]]
        if failed:
            return entry.keys[0], int(min(failed))
    raise InputError("No replicate failed there; name one with --replicate.")


def _rebuild(results: Results, key: str, out: Path) -> list[Job]:
    """The cell's jobs, from its command and the code as it is now, which may be the very fix being tried."""
    manifest, cell = _latest_command(results, key)
    origin, version = manifest["origin"], manifest["versions"]["simstudy"]
    folder = origin["config_dir"] and Path(origin["config_dir"])
    sweep = Sweep(folder, origin["config_name"], origin["overrides"], out=out)
    plan = make_plan(build(sweep).study.cells, [0])
    same = [now for now in plan.cells if now["factors"]["seed"] == cell["factors"]["seed"]]
    same = [now for now in same if now["settings"].items() <= cell["settings"].items()]
    if not same:
        raise InputError("The experiment no longer has that cell; restore its file to replay it.")
    results_code = {name for each in results.store.manifests for listed in each["cells"] for name in listed["code"]}
    if version != __version__:
        print(f"This replicate was run by simstudy {version}, so {__version__} may draw other data for it.")
    elif not all(set(now["code"]) <= results_code for now in same):
        print("The code has changed since this replicate was run; replaying it as it is now.")
    return list({now["key"]: plan.jobs[now["key"]] for now in same}.values())


def _latest_command(results: Results, key: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The manifest of the last command that ran a cell, and the cell as that run listed it."""
    for manifest in reversed(results.store.manifests):
        for cell in manifest["cells"]:
            if manifest["origin"] and cell["key"] == key:
                return manifest, cell
    raise InputError("That cell was run from Python, so replay it there: ss.replay(study, replicate, where).")
