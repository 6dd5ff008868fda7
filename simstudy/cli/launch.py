"""Running a sweep through Hydra's own sweeper and launchers: one small study per job, all into one folder."""

import argparse
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import hydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from simstudy.api.running import execute
from simstudy.cli.arguments import config_folder
from simstudy.cli.building import build
from simstudy.cli.composer import Composer, plain_errors
from simstudy.cli.sweep import invoke, origin
from simstudy.cli.sweeper import DELETE, PARTS, Axis, make_job, needs_composing, parse_overrides
from simstudy.errors import RunError

# Hydra would merge a part's typed options into whichever part is there, and takes `model=...` for a file
# even in a study with a factor of that name. Under this prefix it carries them untouched.
_CARRIED = "typed."


def launch(axes: Sequence[Axis], composer: Composer, out: Path, command: str, settings: Mapping[str, Any]) -> None:
    out, place = out.absolute(), Path.cwd()
    folder, primary = composer.folder, composer.primary  # a launcher pickles the task, so it holds only these

    def task(config: DictConfig) -> None:
        os.chdir(place)  # users' modules and relative paths belong to where the command was typed
        run_job(config, Composer(folder, primary), out, command)

    arguments = ["simstudy", "-m", "-cn", primary]
    if folder:
        arguments += ["-cd", str(folder)]
    arguments += [_for_hydra(axis, composer) for axis in axes if axis.key != "out"]
    if all(axis.key != "hydra.sweep.dir" for axis in axes):
        arguments.append(f"hydra.sweep.dir='{out / 'hydra'}'")
    if settings["runtime"]["choices"]["hydra/sweeper"] == "simstudy":
        arguments.append("hydra/sweeper=basic")
    with (
        patch.object(sys, "argv", arguments),
        patch.dict(os.environ, HYDRA_FULL_ERROR="1"),
        _lazy_help(),
        plain_errors(),
    ):
        hydra.main(version_base="1.3", config_path=str(config_folder()), config_name=primary)(task)()


def _for_hydra(axis: Axis, composer: Composer) -> str:
    line = str(axis.override.input_line)
    if needs_composing(axis, composer):
        return line
    is_part = axis.key.partition(".")[0] in PARTS
    value = line.partition("=")[2]
    if axis.values[0] is DELETE:
        if "." in axis.key and not is_part:
            return line
        value = "null"  # Hydra will not delete a key that is null already
    if value.startswith("glob("):
        value = ",".join(axis.values)
    key = _CARRIED + axis.key if is_part else axis.key
    return f"++{key}={value}"


def run_job(config: DictConfig, composer: Composer, out: Path, command: str) -> None:
    overrides = [each.replace(f"++{_CARRIED}", "", 1) for each in HydraConfig.get().overrides.task]
    axes = [axis for axis in parse_overrides(overrides, composer) if not needs_composing(axis, composer)]
    composed: Any = OmegaConf.to_container(config)
    composed.pop(_CARRIED.removesuffix("."), None)
    typed = {axis.key: axis.values[0] for axis in axes if axis.values[0] is not DELETE}
    job = make_job(composed, typed, dict(HydraConfig.get().runtime.choices))
    # The claims were checked against the whole sweep, of which this job may hold a single cell.
    made_by = origin(command, composer, overrides, job)
    results = execute(invoke(build([job], composer), out, made_by, check_claims=False))
    if results.stopped:
        raise RunError(results.stopped)


@contextmanager
def _lazy_help() -> Iterator[None]:
    """Python 3.14's argparse rejects a help text of Hydra 1.3's that is not a string."""
    check = getattr(argparse.ArgumentParser, "_check_help", None)

    def check_text(parser: argparse.ArgumentParser, action: argparse.Action) -> None:
        if check and isinstance(action.help, str):
            check(parser, action)

    with patch.object(argparse.ArgumentParser, "_check_help", check_text, create=True):
        yield
