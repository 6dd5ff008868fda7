"""Expanding a command's overrides into jobs.

The stock sweeper composes the whole config twice per job, which costs 120 ms a cell. This one composes once
per experiment, and leaves the other overrides to be applied to the keys that they name.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Override
from hydra.types import RunMode

from simstudy.cli import settings
from simstudy.cli.arguments import new_run_folder
from simstudy.cli.composer import Composer
from simstudy.cli.overrides import key_of, needs_composing, parse_overrides
from simstudy.engine.grids import check_count
from simstudy.errors import InputError

# Values of `out` that leave the folder to Hydra's settings.
_NO_FOLDER = (None, "", "${hydra:runtime.output_dir}", "${hydra:run.dir}", "${hydra:sweep.dir}")


@dataclass(frozen=True)
class SweepPoint:
    """One combination of the typed levels."""

    number: int
    config: dict[str, Any]  # as composed, with interpolations unresolved
    hydra: dict[str, Any]
    typed: list[Override]  # those still to apply
    overrides: list[Override]  # all


class Sweep:
    """What a command asks for. `out` is for going back to a run whose folder is already settled."""

    def __init__(
        self, folder: Path | None, primary: str, texts: Sequence[str], multirun: bool = False, out: Path | None = None
    ) -> None:
        self.texts = list(texts)
        self.composer = Composer(folder, primary, texts)
        typed = parse_overrides(texts, self.composer)
        firsts = [axis[0] for axis in typed]
        settings.check_typed(firsts)
        try:
            self.hydra = self.composer.compose(self._composing(firsts)).hydra
        except InputError:  # `hydra.sweeper.params` may yet choose for a mandatory group
            self.hydra = self.composer.compose(self._composing(firsts), RunMode.MULTIRUN).hydra
        settings.check_supported(self.hydra)
        params = self.hydra["sweeper"].get("params") or {}
        declared = parse_overrides([f"{key}={value}" for key, value in params.items()], self.composer)
        typed_keys = set(map(key_of, firsts))
        self.axes = [*(axis for axis in declared if key_of(axis[0]) not in typed_keys), *typed]
        self.size = math.prod(map(len, self.axes))
        check_count(self.size)
        if self.hydra["mode"] is RunMode.RUN and self.size > 1:
            raise InputError("`hydra.mode=RUN` allows no sweep; drop it, or give each key one value.")
        is_multirun = multirun or self.size > 1 or self.hydra["mode"] is RunMode.MULTIRUN
        self._settled = out and literal(out)
        self._new_folder = str(new_run_folder())
        self.folder_key = self._folder_key(typed_keys, is_multirun)

    def _composing(self, overrides: Sequence[Override]) -> tuple[str, ...]:
        return tuple(str(each.input_line) for each in overrides if needs_composing(each, self.composer))

    def _folder_key(self, typed: set[str], is_multirun: bool) -> str | None:
        """The setting of Hydra's, if any, that stands for `out`. What is typed outranks a file."""
        named = sorted(settings.named_folders(self.hydra), reverse=is_multirun)
        key = next(iter([each for each in named if each in typed] or named), None)
        first = self.job(0)
        outs = [first.config.get("out"), *(each.value() for each in first.typed if each.key_or_group == "out")]
        if key is None or outs[-1] in _NO_FOLDER:
            return key
        is_for_jobs = key == "hydra.sweep.dir" and settings.needs_hydras_jobs(self.hydra)
        if (key in typed) == ("out" in typed) and not is_for_jobs:
            raise InputError(f"`out` and `{key}` both name the run's folder; give only one.")
        return key if key in typed and "out" not in typed and not is_for_jobs else None

    def folder(self, given: Any) -> Any:
        """The run's folder, unresolved, for a config whose `out` is as given."""
        if self._settled:
            return self._settled
        if self.folder_key:
            return settings.named_folders(self.hydra)[self.folder_key]
        return self._new_folder if given in _NO_FOLDER else given

    def job(self, number: int) -> SweepPoint:
        """Jobs are numbered as Hydra numbers them, with the last key changing fastest."""
        overrides: list[Override] = []
        rest = number
        for axis in reversed(self.axes):
            rest, level = divmod(rest, len(axis))
            overrides.insert(0, axis[level])
        composed = self.composer.compose(self._composing(overrides))
        if composed.hydra is not self.hydra:
            settings.check_same(self.hydra, composed.hydra)
        typed = [each for each in overrides if not needs_composing(each, self.composer)]
        return SweepPoint(number, composed.job, composed.hydra, typed, overrides)

    def jobs(self) -> Iterator[SweepPoint]:
        return map(self.job, range(self.size))


def literal(path: Path) -> str:
    """Text that OmegaConf will not take for an interpolation."""
    return str(path).replace("${", r"\${")
