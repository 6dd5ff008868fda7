"""Composing configs with Hydra, as seldom as possible: a composition costs 50 ms."""

import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.utils import setup_globals
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from simstudy.cli.arguments import config_folder
from simstudy.errors import InputError, unknown

_TECHNICAL_TAIL = re.compile(r"\n\s*(?:Config search path|full_key|See https)")


@contextmanager
def plain_errors() -> Iterator[None]:
    """Hydra's, OmegaConf's and YAML's complaints, each as one sentence."""
    try:
        yield
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place = f"{mark.name}, line {mark.line + 1}" if mark else "a config file"
        raise InputError(f"Bad YAML in {place}: {error.problem}.") from None
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, UnicodeDecodeError) as error:
        message = str(error).strip() or str(error.__cause__)
        raise _bad_config(_TECHNICAL_TAIL.split(message)[0]) from None


def _bad_config(message: str) -> InputError:
    return InputError(f"Bad config: {' '.join(message.split()).rstrip('.')}.")


@dataclass(frozen=True)
class Composed:
    job: dict[str, Any]  # interpolations unresolved
    hydra: dict[str, Any]


class Composer:
    """The shipped configs, and then those in a user's `folder`."""

    def __init__(self, folder: Path | None, primary: str = "config") -> None:
        if folder and not folder.is_dir():
            raise InputError(f"The config folder `{folder}` does not exist.")
        self.folder, self.primary = folder and folder.resolve(), primary
        # Users' modules may sit where they work or beside their configs. Workers inherit the path.
        sys.path += [str(path) for path in (Path.cwd(), self.folder) if path and str(path) not in sys.path]
        setup_globals()
        search_path = create_config_search_path(str(config_folder()))
        if self.folder:
            search_path.prepend("command-line", f"file://{self.folder}", SearchPathQuery(provider="schema"))
        self._loader = ConfigLoaderImpl(search_path)
        self.compose = cache(self._compose)
        self.option = cache(self._option)
        self.options = cache(self._options)

    def _options(self, group: str) -> list[str]:
        """The choices in a config group; none if there is no such group."""
        with warnings.catch_warnings(action="ignore"):  # of .yml files, which `_check_choice` explains
            return self._loader.get_group_options(group) if re.fullmatch(r"[\w/-]+", group) else []

    def _load(self, name: str, overrides: Sequence[str]) -> dict[str, Any]:
        with plain_errors():
            try:
                config = self._loader.load_configuration(name, list(overrides), RunMode.MULTIRUN, from_shell=True)
            except (ValueError, TypeError, OSError) as error:  # a file that is a list or a bare value
                raise _bad_config(str(error)) from None
        container: Any = OmegaConf.to_container(config)
        return container

    def _compose(self, overrides: tuple[str, ...]) -> Composed:
        for override in overrides:
            group, _, choice = override.lstrip("+").partition("=")
            if self.options(group) and choice != "null":
                self._check_choice(group, choice)
        job = self._load(self.primary, overrides)
        hydra = job.pop("hydra")
        choices = hydra["runtime"]["choices"]
        for group, choice in choices.items():
            if isinstance(choice, str) and not group.startswith("hydra") and "@" not in group:
                self._check_choice(group, choice)
        file = self.folder and self.folder / "experiment" / f"{choices.get('experiment')}.yaml"
        if file and file.is_file() and not OmegaConf.load(file):
            raise InputError(f"{file} sets nothing, so it would have no effect; give it a `grid` or other keys.")
        if job.pop("experiment", None) is not None:
            raise InputError(
                f"The experiment `{choices.get('experiment')}` would have no effect; "
                "make `# @package _global_` the first line of its file."
            )
        return Composed(job, hydra)

    def _check_choice(self, group: str, choice: str) -> None:
        if self.folder:
            own, shipped = (folder / group / f"{choice}.yaml" for folder in (self.folder, config_folder()))
            if own.is_file():
                if shipped.is_file() and not own.samefile(shipped):
                    raise InputError(f"{own} is shadowed by the shipped `{group}={choice}`; rename your file.")
                return
            if own.with_suffix(".yml").is_file():
                raise InputError(f"Hydra reads only .yaml files; rename {own.with_suffix('.yml')}.")
        if choice not in self.options(group):
            raise unknown(group, choice, self.options(group))

    def _option(self, group: str, choice: str) -> Any:
        """One choice of a group, composed on its own."""
        self._check_choice(group, choice)
        shipped = config_folder() / group / f"{choice}.yaml"
        if shipped.is_file():
            return OmegaConf.to_container(OmegaConf.load(shipped))
        node = self._load(f"{group}/{choice}", ()).get(group)
        if not isinstance(node, dict) or "_target_" not in node:
            raise InputError(f"The file for `{group}={choice}` needs a `_target_` that names its function or class.")
        return node
