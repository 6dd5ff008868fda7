"""The record of one invocation: its cells with their keys, its code, and the libraries that ran it."""

import platform
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from typing import Any

from simstudy.engine.cells import Cell, Job, count_cells, makes_data
from simstudy.engine.describe import digest
from simstudy.engine.fingerprint import Fingerprint
from simstudy.engine.grids import check_count
from simstudy.engine.store import FORMAT
from simstudy.errors import InputError
from simstudy.version import __version__

_LIBRARIES = ("numpy", "scipy", "numba", "pandas", "pyarrow", "joblib", "hydra-core")


@dataclass(frozen=True)
class Plan:
    """A study's cells with their seeds and code settled."""

    jobs: dict[str, Job]  # by key; two cases with the same settings share one
    cells: list[dict[str, Any]]  # as the manifest lists them
    code: dict[str, dict[str, str]]  # each distinct fingerprint, by its digest
    modules: set[str]


def make_plan(cells: Sequence[Cell], seeds: Sequence[int]) -> Plan:
    check_count(count_cells(cells, len(seeds)))
    plan = Plan({}, [], {}, set())
    known: dict[tuple[Any, ...], tuple[str, str, list[tuple[str, Any]]]] = {}  # a fingerprint takes milliseconds
    for cell in cells:
        identity = tuple((role, id(value)) for role, value in cell.recipe.code.items())
        if identity not in known:
            fingerprint = Fingerprint({"simstudy": __version__})
            for role, value in cell.recipe.code.items():
                fingerprint.add(role, value)
            making = [fingerprint.parts[f"({role})"] for role in cell.recipe.code if makes_data(role)]
            known[identity] = digest(fingerprint.parts), digest(making), fingerprint.generators
            plan.code[known[identity][0]] = fingerprint.parts
            plan.modules.update(fingerprint.modules)
        (code, data_code, generators), name = known[identity], digest(cell.settings)
        for seed in seeds if cell.seed is None else [cell.seed]:
            key, data = digest([name, cell.method, code, seed]), cell.recipe.needs.data + data_code
            plan.jobs[key] = Job(key, f"{name}{code}{cell.method!r}", data, seed, cell.recipe, cell.method, generators)
            listed = {"key": key, "name": name, "method": cell.method, "code": code}
            plan.cells.append(listed | {"factors": {**cell.factors, "seed": seed}, "settings": cell.settings})
    return plan


@cache
def _versions() -> dict[str, str]:
    found = {"simstudy": __version__, "python": platform.python_version()}
    for library in _LIBRARIES:
        try:
            found[library] = metadata.version(library)
        except metadata.PackageNotFoundError:
            continue
    return found


def make_manifest(plan: Plan, kind: str, **details: Any) -> dict[str, Any]:
    started = datetime.now(UTC).isoformat(timespec="microseconds")
    head = {"format": FORMAT, "started": started, "kind": kind, "versions": _versions()}
    return head | details | {"code": plan.code, "cells": plan.cells}


def check_compatible(manifests: Iterable[Mapping[str, Any]], where: object, remedy: str) -> None:
    """Refuse manifests of different kinds of study, or with different code under the same name."""
    by_cell: dict[str, tuple[str, Mapping[str, Any]]] = {}
    by_function: dict[str, tuple[set[str], Mapping[str, Any]]] = {}
    kinds: dict[str, None] = {}

    def refusal(names: Iterable[str], earlier: Mapping[str, Any], later: Mapping[str, Any]) -> InputError:
        changed = ", ".join(dict.fromkeys(f"`{name.strip('()')}`" for name in names))
        pythons = [each["versions"]["python"].rpartition(".")[0] for each in (earlier, later)]
        cause = f" (Python {pythons[0]}, then {pythons[1]})" if pythons[0] != pythons[1] else ""
        return InputError(f"The results in {where} come from another version of {changed}{cause}; {remedy}.")

    for manifest in manifests:
        kinds[manifest["kind"]] = None
        if len(kinds) > 1:
            raise InputError(f"A {' and a '.join(kinds)} study cannot share {where}; {remedy}.")
        for cell in manifest["cells"]:
            code, earlier = by_cell.setdefault(f"{cell['name']} {cell.get('method')}", (cell["code"], manifest))
            if code != cell["code"] and earlier is manifest:
                raise InputError("Two cells differ only in functions of the same name; give each its own name.")
            if code != cell["code"]:
                old, new = earlier["code"][code], manifest["code"][cell["code"]]
                raise refusal((name for name in old | new if old.get(name) != new.get(name)), earlier, manifest)
        # New cells must not come from edited functions either. Roles, in brackets, vary with the settings.
        for name in {name for parts in manifest["code"].values() for name in parts if not name.startswith("(")}:
            versions = {parts[name] for parts in manifest["code"].values() if name in parts}
            known, earlier = by_function.setdefault(name, (versions, manifest))
            if known.isdisjoint(versions):
                raise refusal([name], earlier, manifest)
