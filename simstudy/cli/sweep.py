"""The main command: compose, check, run, and show the results."""

import argparse
import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from simstudy.api.results import load
from simstudy.api.running import DEFAULT_REPS, Invocation, execute, prepare
from simstudy.cli import terminal
from simstudy.cli.arguments import new_run_folder
from simstudy.cli.building import Built, build
from simstudy.cli.composer import Composer
from simstudy.cli.sweeper import Job, expand, hydra_settings, parse_overrides, with_declared_sweep
from simstudy.engine.backends import Resources
from simstudy.errors import InputError, RunError, unknown


def sweep(options: argparse.Namespace) -> int:
    composer = Composer(options.config_dir, options.config_name)
    typed = parse_overrides(options.overrides, composer)
    axes = with_declared_sweep(typed, composer)
    jobs = list(expand(axes, composer))
    hydra = hydra_settings(axes, composer)
    if options.cfg:
        _print_config(options.cfg, jobs[0], hydra)
        return 0
    built = build(jobs, composer)
    out = Path(str(built.run.get("out") or new_run_folder()))
    words = options.typed if built.run.get("out") else [*options.typed, f"out={out}"]
    command = shlex.join(["simstudy", *words])
    invocation = invoke(built, out, origin(command, composer, options.overrides, jobs[0]))
    if _flag(built, "dry_run", False):
        terminal.print_forecast(invocation)
        return 0
    wants_report = _flag(built, "report", True)
    is_whole = not invocation.manifest["shard"]  # one shard's tables would overwrite the whole's
    try:
        if _is_ours(hydra):
            results = execute(invocation)
        else:
            from simstudy.cli.launch import launch

            launch(typed, composer, out, command, hydra)
            results = load(out)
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


def _print_config(which: str, job: Job, hydra: Mapping[str, Any]) -> None:
    config: dict[str, Any] = {}
    if which in ("hydra", "all"):
        config["hydra"] = hydra
    if which in ("job", "all"):
        config |= job.config | job.typed
    print(OmegaConf.to_yaml(config), end="")


def origin(command: str, composer: Composer, overrides: Sequence[str], job: Job) -> dict[str, Any]:
    """What the manifest keeps of how a study was made."""
    return {
        "command": command,
        "config_dir": composer.folder and str(composer.folder),
        "config_name": composer.primary,
        "overrides": list(overrides),
        "experiment": job.choices.get("experiment"),
        "description": job.config.get("description"),
        "config": OmegaConf.to_yaml(_set_values(job.config | job.typed)),
    }


def _set_values(node: Any) -> Any:
    """A config without its nulls."""
    if not isinstance(node, dict):
        return node
    return {key: _set_values(value) for key, value in node.items() if value is not None}


def invoke(built: Built, out: Path, made_by: Mapping[str, Any], check_claims: bool = True) -> Invocation:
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


def _is_ours(hydra: Mapping[str, Any]) -> bool:
    """Any other sweeper or launcher, and any callback, needs Hydra's own machinery."""
    is_basic_launcher = hydra["launcher"]["_target_"].endswith(".BasicLauncher")
    return hydra["runtime"]["choices"]["hydra/sweeper"] == "simstudy" and is_basic_launcher and not hydra["callbacks"]
