"""Composing configs with Hydra, as seldom as possible: a composition costs 50 ms."""

import re
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.utils import JobRuntime, setup_globals
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import MISSING, OmegaConf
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
        if message.startswith("Error merging override"):
            message += f": {error.__cause__}"
        raise _bad_config(_TECHNICAL_TAIL.split(message)[0]) from None


@contextmanager
def _reading() -> Iterator[None]:
    try:
        with plain_errors():
            yield
    except InputError:
        raise
    except KeyError as error:
        raise InputError(f"`hydra.job.env_copy` names {error}, which is not in the environment.") from None
    except (ValueError, TypeError, OSError) as error:  # a file that is a list or a bare value
        raise _bad_config(str(error)) from None


def _bad_config(message: str) -> InputError:
    return InputError(f"Bad config: {' '.join(message.split()).rstrip('.')}.")


def missing_paths(node: Any) -> Iterator[tuple[Any, ...]]:
    """The place of each ??? in a plain config."""
    if isinstance(node, Mapping | list):
        for key, each in node.items() if isinstance(node, Mapping) else enumerate(node):
            yield from ((key, *path) for path in missing_paths(each))
    elif isinstance(node, str) and node == MISSING:
        yield ()


class _Loader(ConfigLoaderImpl):
    """In a merge ??? gives way even to null, but a null of ours means "the default", which is no answer to it."""

    def _compose_config_from_defaults_list(self, defaults: Any, repo: Any) -> Any:
        self._mandatory: list[tuple[Any, ...]] = []
        config = super()._compose_config_from_defaults_list(defaults, repo)
        for path in self._mandatory:
            key = ".".join(map(str, path))
            if OmegaConf.select(config, key, default=MISSING, throw_on_resolution_failure=False) is None:
                parent = OmegaConf.select(config, key.rpartition(".")[0])
                if parent is not None and not OmegaConf.is_interpolation(parent, path[-1]):
                    parent[path[-1]] = MISSING
        return config

    def _load_single_config(self, default: Any, repo: Any) -> Any:
        loaded = super()._load_single_config(default, repo)
        if not default.config_path.startswith("hydra/"):
            self._mandatory += missing_paths(OmegaConf.to_container(loaded.config))
        return loaded


@dataclass(frozen=True)
class Composed:
    job: dict[str, Any]  # interpolations unresolved
    hydra: dict[str, Any]


class Composer:
    """The shipped configs, then those in a user's `folder`, then those on `hydra.searchpath`."""

    def __init__(self, folder: Path | None, primary: str = "config", overrides: Sequence[str] = ()) -> None:
        if folder and not folder.is_dir():
            raise InputError(f"The config folder `{folder}` does not exist.")
        self.folder, self.primary = folder and folder.resolve(), primary
        self._own_folders = [self.folder] if self.folder else []
        self._allow_imports()
        setup_globals()
        JobRuntime().set("name", "simstudy")
        search_path = create_config_search_path(str(config_folder()))
        last = SearchPathQuery(provider="schema")
        if self.folder:
            search_path.prepend("command-line", f"file://{self.folder}", last)
        for source in self._searched(_Loader(search_path), overrides):
            search_path.prepend("searchpath", source.full_path(), last)
            if source.scheme() == "file":
                self._own_folders.append(Path(source.path).resolve())
        self._allow_imports()
        self._loader = _Loader(search_path)
        self.compose = cache(self._compose)
        self.file = cache(self._file)
        self.options = cache(self._options)

    def _allow_imports(self) -> None:
        """Users' modules may sit where they work or beside their configs. Workers inherit the path."""
        sys.path += [path for path in dict.fromkeys(map(str, (Path.cwd(), *self._own_folders))) if path not in sys.path]

    def _searched(self, loader: _Loader, overrides: Sequence[str]) -> list[Any]:
        """The sources that `hydra.searchpath` adds, whether it is typed or in the primary config."""
        typed = [each.lstrip("+") for each in overrides if each.lstrip("+").startswith("hydra.searchpath=")]
        with _reading(), warnings.catch_warnings(action="ignore"):  # of what is refused below
            _, repository = loader._parse_overrides_and_create_caching_repo(self.primary, typed)
        sources = [each for each in repository.get_sources() if each.provider.startswith("hydra.searchpath")]
        for source in sources:
            if not source.available():
                raise InputError(f"`{source.full_path()}` in `hydra.searchpath` does not exist.")
        return sources

    def is_own(self, group: str, choice: str) -> bool:
        return choice in self.options(group) and not (config_folder() / group / f"{choice}.yaml").is_file()

    def _options(self, group: str) -> list[str]:
        """The choices in a config group; none if there is no such group."""
        with warnings.catch_warnings(action="ignore"):  # of .yml files, which `_check_choice` explains
            return self._loader.get_group_options(group) if re.fullmatch(r"[\w/-]+", group) else []

    def _load(self, name: str, overrides: Sequence[str], mode: RunMode = RunMode.RUN) -> dict[str, Any]:
        with _reading():
            config = self._loader.load_configuration(name, list(overrides), mode, from_shell=True)
        container: Any = OmegaConf.to_container(config)
        return container

    def _compose(self, overrides: tuple[str, ...], mode: RunMode = RunMode.RUN) -> Composed:
        for override in overrides:
            group, _, choice = override.lstrip("+").partition("=")
            if self.options(group) and choice != "null" and not choice.startswith(("[", "'", '"')):
                self._check_choice(group, choice)
        job = self._load(self.primary, overrides, mode)
        hydra = job.pop("hydra")
        choices = hydra["runtime"]["choices"]
        for group, choice in choices.items():
            if isinstance(choice, str) and not group.startswith("hydra") and "@" not in group:
                self._check_choice(group, choice)
        for file in (folder / "experiment" / f"{choices.get('experiment')}.yaml" for folder in self._own_folders):
            if file.is_file() and not OmegaConf.load(file):
                raise InputError(f"{file} sets nothing, so it would have no effect; give it a `grid` or other keys.")
        if job.pop("experiment", None) is not None:
            raise InputError(
                f"The experiment `{choices.get('experiment')}` would have no effect; "
                "make `# @package _global_` the first line of its file."
            )
        return Composed(job, hydra)

    def _check_choice(self, group: str, choice: str) -> None:
        for own_folder in self._own_folders:
            own, shipped = (folder / group / f"{choice}.yaml" for folder in (own_folder, config_folder()))
            if own.is_file():
                if shipped.is_file() and not own.samefile(shipped):
                    raise InputError(f"{own} is shadowed by the shipped `{group}={choice}`; rename your file.")
                return
            if own.with_suffix(".yml").is_file():
                raise InputError(f"Hydra reads only .yaml files; rename {own.with_suffix('.yml')}.")
        if choice not in self.options(group):
            raise unknown(group, choice, self.options(group))

    def option(self, group: str, choice: str) -> Any:
        """One choice of a group, to be swapped into a composed config."""
        loaded = self.file(group, choice)
        for key in loaded.keys() - {group, "hydra"}:
            raise InputError(
                f"The file for `{group}={choice}` also sets `{key}`; choose it in a defaults list instead."
            )
        return loaded.get(group, {})

    def _file(self, group: str, choice: str) -> dict[str, Any]:
        """One choice of a group, composed on its own."""
        self._check_choice(group, choice)
        shipped = config_folder() / group / f"{choice}.yaml"
        if shipped.is_file():
            return {group: OmegaConf.to_container(OmegaConf.load(shipped))}
        return self._load(f"{group}/{choice}", ())
