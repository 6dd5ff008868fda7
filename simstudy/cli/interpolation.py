"""Resolving ${...} with OmegaConf, against the values of one cell."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

from hydra._internal.config_loader_impl import get_overrides_dirname
from hydra.core.hydra_config import HydraConfig
from omegaconf import MISSING, OmegaConf
from omegaconf.errors import InterpolationToMissingValueError

from simstudy.cli.composer import plain_errors
from simstudy.cli.editing import Config, has_interpolation
from simstudy.cli.overrides import NOT_FACTORS, NULL_IS_DEFAULT, PARTS
from simstudy.cli.settings import named_folders
from simstudy.cli.sweeper import SweepPoint
from simstudy.errors import InputError

OmegaConf.register_new_resolver("simstudy.absolute", lambda path: str(Path(str(path)).absolute()), replace=True)


class Resolver:
    """One OmegaConf node serves a whole sweep: only what differs from the last cell is put in it."""

    def __init__(self) -> None:
        self._node = OmegaConf.create()
        self._held: Config = {}

    def value(self, node: Any, key: str, values: Config, job: SweepPoint) -> Any:
        """A piece of the setting `key`, which is resolved if it is itself an interpolation."""
        if not (isinstance(node, str) and has_interpolation(node)):
            return node
        return self.resolved(values | {f"{key} ": node}, [f"{key} "], job)[f"{key} "]

    def resolved(self, values: Config, keys: Sequence[str], job: SweepPoint) -> Config:
        """Those `keys` of the `values`."""
        text = repr([value for key, value in values.items() if key not in ("grid", "cases")])
        scope = values | _unset(values, keys, text)
        if "${hydra" in text:
            scope["hydra"] = _as_in_job(job, values)
        with plain_errors(), patch.object(HydraConfig.instance(), "cfg", self._node):
            for key in self._held.keys() - scope.keys():
                del self._node[key], self._held[key]
            for key, value in scope.items():
                if key not in self._held or self._held[key] is not value:
                    self._node[key] = self._held[key] = value
            return {key: self._read(key) for key in keys}

    def _read(self, key: str) -> Any:
        try:
            node = self._node[key]
            return OmegaConf.to_container(node, resolve=True) if OmegaConf.is_config(node) else node
        except InterpolationToMissingValueError as error:
            unset = str(error).splitlines()[0].rpartition(" ")[2]
            raise InputError(f"`{key.strip()}` refers to `{unset}`, which is not set; give that a value.") from None


def cell_scope(config: Config, values: Config) -> Config:
    """What a cell's interpolations see. A level that refers to its own key, as n: ["${n}", 9], means the config's."""
    scope = {key: config.get(key) for key in NOT_FACTORS} | values
    for key, value in values.items():
        if isinstance(value, str) and value is not config.get(key):
            pointed = re.sub(rf"\$\{{{re.escape(key)}(?=[}}.])", lambda match: f"${{_config_{match[0][2:]}", value)
            if pointed != value:
                scope |= {key: pointed, f"_config_{key}": MISSING if config.get(key) is None else config[key]}
    return scope


def _unset(values: Config, keys: Sequence[str], text: str) -> Config:
    """A null that stands for a default is not that default, so it must not be copied elsewhere."""
    unset: Config = {key: MISSING for key in NULL_IS_DEFAULT if values.get(key) is None}
    for kind in PARTS:
        part = values.get(kind)
        if kind not in keys and f"{kind}." in text and isinstance(part, dict) and "_target_" in part:
            unset[kind] = {option: MISSING if each is None else each for option, each in part.items()}
    return unset


def _as_in_job(job: SweepPoint, values: Config) -> Config:
    """Hydra's node, with what Hydra fills in when a job starts."""
    hydra, task = job.hydra, [each for each in job.overrides if not each.is_hydra_override()]
    parts = {kind: values[kind] for kind in PARTS if isinstance(values.get(kind), dict)}
    choices = hydra["runtime"]["choices"] | {kind: part["name"] for kind, part in parts.items() if "name" in part}
    name = get_overrides_dirname(task, **hydra["job"]["config"]["override_dirname"])
    filled = {
        "job": {"num": job.number, "id": str(job.number), "override_dirname": name},
        "overrides": {"task": [each.input_line for each in task]},
        "runtime": {"output_dir": "${simstudy.absolute:${out}}", "choices": choices},
        **{kind: {"dir": "${out}"} for kind in ("run", "sweep") if f"hydra.{kind}.dir" not in named_folders(hydra)},
    }
    return hydra | {key: hydra[key] | entries for key, entries in filled.items()}
