"""The main command: compose, check, run, and show the results."""

import argparse
import shlex
import sys
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from simstudy.api.running import DEFAULT_REPS, Invocation, execute, gather, prepare
from simstudy.cli import terminal
from simstudy.cli.building import Built, build
from simstudy.cli.cells import Cells
from simstudy.cli.overrides import key_of
from simstudy.cli.settings import needs_hydras_jobs
from simstudy.cli.sweeper import Sweep, SweepPoint, literal
from simstudy.engine.backends import Resources
from simstudy.errors import InputError, RunError, unknown


def sweep(options: argparse.Namespace) -> int:
    asked = Sweep(options.config_dir, options.config_name, options.overrides, options.multirun)
    if options.cfg:
        _print_config(options.cfg, asked)
        return 0
    built = build(asked)
    out = Path(str(built.run["out"]))
    command = _command(options, out, asked.folder_key)
    invocation = _invoke(built, out, _origin(command, asked, asked.job(0), built))
    if _flag(built, "dry_run", False):
        terminal.print_forecast(invocation)
        return 0
    wants_report = _flag(built, "report", True)
    is_whole = not invocation.manifest["shard"]  # one shard's tables would overwrite the whole's
    try:
        if not needs_hydras_jobs(asked.hydra):
            results = execute(invocation, say=partial(print, flush=True))
        else:
            from simstudy.cli.launch import launch

            launch(asked, out, partial(_run_job, command=command))
            results = gather(invocation)
        if is_whole:
            results.save_tables(out)
        terminal.print_results(results)
        report = results.report() if wants_report and is_whole else None
    except KeyboardInterrupt:
        print(f"\nInterrupted; finished replicates are saved. To resume:\n  {command}", file=sys.stderr)
        raise
    print(f"\nResults: {out}")
    if report:
        print(f"Report:  {report}")
    if results.stopped:
        raise RunError(results.stopped)
    return 0


def _run_job(sweep: Sweep, number: int, out: Path, command: str) -> None:
    job = sweep.job(number)
    built = build(sweep, [job])
    # The claims were checked against the whole sweep, of which this job may hold a single cell.
    results = execute(_invoke(built, out, _origin(command, sweep, job, built), check_claims=False))
    if results.stopped:
        raise RunError(results.stopped)


def _command(options: argparse.Namespace, out: Path, folder_key: str | None) -> str:
    """The command that resumes the run. It names the folder outright, since a setting may hold the time."""
    words = options.typed
    if not any(word.lstrip("+").startswith("out=") and "${" not in word and word != "out=null" for word in words):
        dropped = ("out=", "hydra.run.dir=", "hydra.sweep.dir=") if folder_key else ("out=",)
        name = literal(out)
        words = [word for word in words if not word.lstrip("+").startswith(dropped)]
        words.append(f"out={name}")
    return shlex.join(["simstudy", *words])


def _config(sweep: Sweep, job: SweepPoint) -> dict[str, Any]:
    """A job's config. What is applied cell by cell, such as a part's option, is listed as it was typed."""
    layered = Cells(sweep).layered(job)
    return layered.config | {key_of(each): None if each.is_delete() else each.value() for each in layered.per_cell}


def _print_config(which: str, sweep: Sweep) -> None:
    config: dict[str, Any] = {}
    if which in ("hydra", "all"):
        config["hydra"] = sweep.hydra
    if which in ("job", "all"):
        config |= _config(sweep, sweep.job(0))
    print(OmegaConf.to_yaml(config), end="")


def _origin(command: str, sweep: Sweep, job: SweepPoint, built: Built) -> dict[str, Any]:
    """What the manifest keeps of how a study was made."""
    return {
        "command": command,
        "config_dir": sweep.composer.folder and str(sweep.composer.folder),
        "config_name": sweep.composer.primary,
        "overrides": sweep.texts,
        "experiment": job.hydra["runtime"]["choices"].get("experiment"),
        "description": built.description,
        "config": OmegaConf.to_yaml(_set_values(_config(sweep, job))),
    }


def _set_values(node: Any) -> Any:
    """A config without its nulls."""
    if not isinstance(node, dict):
        return node
    return {key: _set_values(value) for key, value in node.items() if value is not None}


def _invoke(built: Built, out: Path, made_by: Mapping[str, Any], check_claims: bool = True) -> Invocation:
    run, backend = built.run, built.run.get("backend", {})
    backend = backend if isinstance(backend, dict) else {"name": backend}
    for key in backend:
        if key not in ("name", "address"):
            raise unknown("key", f"backend.{key}", ["backend.address"])
    resources = Resources(
        run.get("n_jobs", -1), backend.get("name", "auto"), backend.get("address"), run.get("timeout")
    )
    return prepare(
        built.study,
        run.get("reps", DEFAULT_REPS),
        seed=0,
        out=out,
        resources=resources,
        until=run.get("until"),
        shard=run.get("shard"),
        origin=made_by,
        check_claims=check_claims,
    )


def _flag(built: Built, key: str, default: bool) -> bool:
    value = built.run.get(key, default)
    if not isinstance(value, bool):
        raise InputError(f"`{key}` must be true or false, not {value!r}.")
    return value
