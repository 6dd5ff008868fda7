"""`simstudy replay`: one replicate again, in the foreground."""

import argparse
import traceback
from pathlib import Path
from typing import Any

import pandas as pd

from simstudy.analysis.catalogue import catalogue
from simstudy.api.frames import select
from simstudy.api.replay import one_key, replay_job
from simstudy.api.results import Results, load
from simstudy.cli import terminal
from simstudy.cli.building import build
from simstudy.cli.composer import Composer
from simstudy.cli.sweeper import expand, parse_overrides, with_declared_sweep
from simstudy.engine.cells import Job
from simstudy.engine.manifest import make_plan
from simstudy.errors import InputError
from simstudy.report.tables import formatted
from simstudy.version import __version__


def replay(options: argparse.Namespace) -> int:
    results = load(options.folders)
    key, replicate = _chosen(results, options.where, options.replicate)
    job = _rebuild(results, key)
    try:
        data = replay_job(job, replicate, analyse=False).data
        shown = pd.DataFrame(data) if results.kind == "regression" else data
        print(f"Data of replicate {replicate}:\n{shown}\n")
        rows = replay_job(job, replicate).rows
    except BrokenPipeError:  # no fault of the replicate
        raise
    except Exception:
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
        return one_key(entries), replicate
    for entry in entries:
        (key,) = entry.keys
        columns = results.store.read("replicates", [key], ["replicate", "failure"])[key]
        failed = columns["replicate"][pd.notna(columns["failure"])] if columns else []
        if len(failed):
            return key, int(failed[0])
    raise InputError("No replicate failed there; name one with --replicate.")


def _rebuild(results: Results, key: str) -> Job:
    """The cell's job, from its command and the code as it is now, which may be the very fix being tried."""
    manifest, cell = _latest_command(results, key)
    origin, version = manifest["origin"], manifest["versions"]["simstudy"]
    composer = Composer(origin["config_dir"] and Path(origin["config_dir"]), origin["config_name"])
    axes = with_declared_sweep(parse_overrides(origin["overrides"], composer), composer)
    plan = make_plan(build(list(expand(axes, composer)), composer).study.cells, [0])
    for now in plan.cells:
        if (now["name"], now["factors"]["seed"]) == (cell["name"], cell["factors"]["seed"]):
            if version != __version__:
                print(f"This replicate was run by simstudy {version}, so {__version__} may draw other data for it.")
            elif now["code"] != cell["code"]:
                print("The code has changed since this replicate was run; replaying it as it is now.")
            return plan.jobs[now["key"]]
    raise InputError("The experiment no longer has that cell; restore its file to replay it.")


def _latest_command(results: Results, key: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The manifest of the last command that ran a cell, and the cell as that run listed it."""
    for manifest in reversed(results.store.manifests):
        for cell in manifest["cells"]:
            if manifest["origin"] and cell["key"] == key:
                return manifest, cell
    raise InputError("That cell was run from Python, so replay it there: ss.replay(study, replicate, where).")
