"""Running a sweep through Hydra's own sweeper and launchers: one small study per job, all into one folder."""

import argparse
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import hydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from simstudy.cli.arguments import config_folder
from simstudy.cli.composer import plain_errors
from simstudy.cli.overrides import PARTS, Axis, key_of, needs_composing, quoted
from simstudy.cli.settings import named_folders
from simstudy.cli.sweeper import Sweep, literal


def launch(sweep: Sweep, out: Path, run_job: Callable[[Sweep, int, Path], None]) -> None:
    out, place = out.absolute(), Path.cwd()
    # A launcher pickles the task, so it holds only these.
    folder, primary, texts = sweep.composer.folder, sweep.composer.primary, sweep.texts

    def task(_: DictConfig) -> None:
        os.chdir(place)  # users' modules and relative paths belong to where the command was typed
        run_job(Sweep(folder, primary, texts, out=out), int(HydraConfig.get().job.num), out)

    arguments = ["simstudy", "-m", "-cn", primary]
    if folder:
        arguments += ["-cd", str(folder)]
    arguments += [_for_hydra(axis, position, sweep) for position, axis in enumerate(sweep.axes)]
    arguments += ["hydra.sweeper.params=null", "hydra.mode=MULTIRUN"]  # the params are among the axes
    arguments.append(f"hydra.job.name={quoted(sweep.hydra['job']['name'])}")
    if sweep.folder_key == "hydra.sweep.dir":
        arguments.append(f"hydra.sweep.dir={quoted(literal(out))}")
    elif "hydra.sweep.dir" not in named_folders(sweep.hydra):
        arguments.append(f"hydra.sweep.dir={quoted(literal(out / 'hydra'))}")
    if "_target_" not in sweep.hydra["sweeper"]:
        arguments.append("hydra/sweeper=basic")
    with (
        patch.object(sys, "argv", arguments),
        patch.dict(os.environ, HYDRA_FULL_ERROR="1"),
        _lazy_help(),
        plain_errors(),
    ):
        hydra.main(version_base="1.3", config_path=str(config_folder()), config_name=primary)(task)()


def _for_hydra(axis: Axis, position: int, sweep: Sweep) -> str:
    """Hydra counts the jobs and records their values, but each job applies its overrides as our sweeper would.

    Only a plain key keeps its name. What Hydra might refuse without a grid, a case or a part goes under `typed`.
    """
    first, key = axis[0], key_of(axis[0])
    if needs_composing(first, sweep.composer):
        if len(axis) == 1:
            return str(first.input_line)
        key = first.get_key_element()
    elif "." in key or key in PARTS or first.is_delete() or any(isinstance(each._value, dict | list) for each in axis):
        key = f"++typed.{key.replace('.', '_').replace('/', '_')}_{position}"
    else:
        key = f"++{key}"
    return f"{key}={','.join(each.get_value_element_as_str() for each in axis)}"


@contextmanager
def _lazy_help() -> Iterator[None]:
    """Python 3.14's argparse rejects a help text of Hydra 1.3's that is not a string."""
    check = getattr(argparse.ArgumentParser, "_check_help", None)

    def check_text(parser: argparse.ArgumentParser, action: argparse.Action) -> None:
        if check and isinstance(action.help, str):
            check(parser, action)

    with patch.object(argparse.ArgumentParser, "_check_help", check_text, create=True):
        yield
