"""Hydra's own settings, `hydra.*`. Each is honoured or refused."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from hydra.core.override_parser.types import Override

from simstudy.errors import InputError

_SETTABLE = re.compile(
    r"hydra/(?!help|hydra_help).*|hydra\.(mode|searchpath|verbose|output_subdir|run|sweep|sweeper|launcher|callbacks"
    r"|job_logging|hydra_logging|job\.(name|chdir|env_set|env_copy|config))(\..*)?|hydra\.job"
)
_STOCK_FOLDERS = {"run": "outputs/${now:%Y-%m-%d}/${now:%H-%M-%S}", "sweep": "multirun/${now:%Y-%m-%d}/${now:%H-%M-%S}"}
_LAUNCHERS = ("hydra._internal.", "hydra_plugins.hydra_joblib_launcher.", "hydra_plugins.hydra_submitit_launcher.")
_OF_THE_RUN = ("run", "sweep", "sweeper", "launcher", "callbacks", "verbose", "job_logging", "output_subdir")


def check_typed(overrides: Sequence[Override]) -> None:
    for override in overrides:
        key = override.key_or_group
        if (override.is_hydra_override() or key == "hydra") and not _SETTABLE.fullmatch(key):
            raise InputError(f"`{key}` would have no effect in simstudy; drop it.")
        if key == "hydra/sweeper" and override.value() not in ("simstudy", "basic"):
            raise _unsupported_sweeper(override.value())


def check_supported(hydra: Mapping[str, Any]) -> None:
    sweeper, choices = hydra["sweeper"], hydra["runtime"]["choices"]
    if not (isinstance(sweeper, dict) and isinstance(hydra["launcher"], dict)):
        raise InputError("Hydra needs a sweeper and a launcher; leave `hydra/sweeper` and `hydra/launcher` in place.")
    if "_target_" not in sweeper:
        for key in sweeper.keys() - {"params"}:
            raise InputError(f"`hydra.sweeper.{key}` would have no effect on simstudy's sweeper; drop it.")
    elif not sweeper["_target_"].endswith(".BasicSweeper"):
        raise _unsupported_sweeper(choices["hydra/sweeper"])
    if not isinstance(sweeper.get("params") or {}, dict):
        raise InputError("`hydra.sweeper.params` must map each key to its levels, as in {n: '10,20'}.")
    if not hydra["launcher"].get("_target_", "").startswith(_LAUNCHERS):
        raise InputError(
            f"The launcher `{choices['hydra/launcher']}` is not supported; use joblib or submitit, or `backend=dask`."
        )
    if hydra["job"]["chdir"]:
        raise InputError("`hydra.job.chdir` is not supported, because all cells share one folder; drop it.")


def _unsupported_sweeper(name: Any) -> InputError:
    return InputError(
        f"The sweeper `{name}` is not supported, because a study runs every cell and has no objective to search; "
        "list the levels with commas or range()."
    )


def check_same(first: Mapping[str, Any], other: Mapping[str, Any]) -> None:
    check_supported(other)
    for key in _OF_THE_RUN:
        if first[key] != other[key]:
            raise InputError(
                f"The swept configs differ in `hydra.{key}`, which belongs to the whole run; run each alone."
            )


def named_folders(hydra: Mapping[str, Any]) -> dict[str, str]:
    """Those of `hydra.run.dir` and `hydra.sweep.dir` that the user has set."""
    return {
        f"hydra.{kind}.dir": hydra[kind]["dir"] for kind, stock in _STOCK_FOLDERS.items() if hydra[kind]["dir"] != stock
    }


def needs_hydras_jobs(hydra: Mapping[str, Any]) -> bool:
    """Another sweeper or launcher, a callback, and the settings of a job's folder and log need Hydra's machinery."""
    logs = any((hydra[key] or {}).get("handlers") for key in ("job_logging", "hydra_logging"))
    return bool(
        "_target_" in hydra["sweeper"]
        or not hydra["launcher"]["_target_"].endswith(".BasicLauncher")
        or hydra["callbacks"]
        or hydra["sweep"]["subdir"] != "${hydra.job.num}"
        or hydra["output_subdir"] not in (".hydra", None)
        or hydra["verbose"]
        or logs
    )
