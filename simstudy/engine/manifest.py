"""The record of one invocation: its cells with their keys, its code, and the libraries that ran it."""

import platform
import uuid
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from typing import Any

from simstudy.engine.cells import Cell, Job, count_cells, makes_data
from simstudy.engine.edits import Write, writes
from simstudy.engine.fingerprint import Fingerprint, Graph, fingerprint
from simstudy.engine.grids import check_count
from simstudy.errors import InputError
from simstudy.store.columns import digest
from simstudy.store.reading import FORMAT
from simstudy.version import __version__

_LIBRARIES = ("numpy", "scipy", "numba", "pandas", "pyarrow", "joblib", "hydra-core")

Manifest = Mapping[str, Any]
Listing = Mapping[str, Any]  # one method in one cell with one seed, as a manifest lists it


@dataclass(frozen=True)
class Plan:
    """A study's cells with their seeds and code settled."""

    jobs: dict[str, Job]  # by key; cells that differ in nothing that a method or its data depend on share one
    cells: list[dict[str, Any]]  # as the manifest lists them
    code: dict[str, Graph]  # each distinct fingerprint, by its digest
    modules: set[str]
    roots: dict[str, Mapping[str, Any]]  # what each fingerprint was taken of

    def writes(self) -> set[Write]:
        """What the code has changed in this process since the plan was made."""
        return {
            each for name, roots in self.roots.items() for each in writes(self.code[name], fingerprint(roots).graph)
        }

    def with_keys(self, jobs: Mapping[str, Job]) -> "Plan":
        """The plan with each key's job replaced by another, which may have another key."""
        cells = [cell | {"key": jobs[cell["key"]].key} for cell in self.cells]
        return replace(self, jobs={job.key: job for job in jobs.values()}, cells=cells)


def make_plan(cells: Sequence[Cell], seeds: Sequence[int], is_stored: bool = False) -> Plan:
    check_count(count_cells(cells, len(seeds)))
    plan = Plan({}, [], {}, set(), {})
    known: dict[tuple[Any, ...], tuple[str, Fingerprint]] = {}  # most cells share their functions
    code_of: dict[str, list[str]] = {}

    def printed(code: Mapping[str, Any], of_data: bool) -> tuple[str, Fingerprint]:
        roots = {role: value for role, value in code.items() if makes_data(role) == of_data}
        identity = tuple((role, id(value)) for role, value in roots.items())
        if identity not in known:
            found = fingerprint(roots)
            known[identity] = digest(found.graph), found
            plan.code[known[identity][0]] = found.graph
            plan.roots[known[identity][0]] = roots
            plan.modules.update(found.modules)
        return known[identity]

    for cell in cells:
        (making, first), (reading, second) = (printed(cell.recipe.code, of_data) for of_data in (True, False))
        name = digest(cell.settings)
        unit, code = digest([name if cell.depends_on is None else cell.depends_on, cell.method]), [making, reading]
        if code_of.setdefault(unit, code) != code:
            raise InputError("Two cells differ only in functions of the same name; give each its own name.")
        data, generators = cell.recipe.workload.data + making, first.generators + second.generators
        for seed in seeds if cell.seed is None else [cell.seed]:
            key = digest([unit, code, seed])
            plan.jobs[key] = Job(key, unit, data, seed, cell.recipe, cell.method, generators, is_stored)
            listed = {"key": key, "name": name, "method": cell.method, "unit": unit, "code": code}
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


def stamp() -> dict[str, str]:
    """When a run started, and its name, which sorts by that."""
    started = datetime.now(UTC).isoformat(timespec="microseconds")
    return {"started": started, "run": f"{started} {uuid.uuid4().hex[:6]}"}


def make_manifest(plan: Plan, kind: str, **details: Any) -> dict[str, Any]:
    head = {"format": FORMAT, **stamp(), "kind": kind, "versions": _versions()}
    return head | details | {"superseded": [], "witnesses": {}, "code": plan.code, "cells": plan.cells}


def check_one_kind(manifests: Iterable[Manifest], where: object, remedy: str) -> None:
    kinds = dict.fromkeys(manifest["kind"] for manifest in manifests)
    if len(kinds) > 1:
        raise InputError(f"A {' and a '.join(kinds)} study cannot share {where}; {remedy}.")
