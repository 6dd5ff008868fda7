"""Reading format 1 as the present format. Its files stay as they are.

Format 1 kept all of a cell's methods under one key, and a fingerprint that was one digest for each function.
"""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from simstudy.store.columns import digest
from simstudy.store.reading import Store

_METHODS = "study.analyse"  # it listed the named methods among a cell's settings, as "{name: function}"


def migrate(store: Store) -> Store:
    if all(manifest["format"] > 1 for manifest in store.manifests):
        return store
    old = [manifest for manifest in store.manifests if manifest["format"] == 1]
    methods = _split_methods(store, {cell["key"] for each in old for cell in each["cells"] if _has_methods(cell)})
    extended = {cell["name"] for each in store.manifests if each["format"] > 1 for cell in each["cells"]}
    for manifest in old:
        cells = [each for cell in manifest["cells"] for each in _listings(cell, methods.get(cell["key"]), extended)]
        if manifest["kind"] == "regression":
            cells = [cell | {"outdated": "they were stored without the widths of their intervals"} for cell in cells]
        code = {name: _graph(parts) for name, parts in manifest["code"].items()}
        manifest |= {"run": "", "timeout": None, "superseded": [], "witnesses": {}}
        manifest |= {"code": code, "cells": cells}
    return store


def _has_methods(cell: Mapping[str, Any]) -> bool:
    return str(cell["settings"].get(_METHODS)).startswith("{")


def _split_methods(store: Store, keys: set[str]) -> dict[str, list[str]]:
    """Give each method of these cells a key of its own, and say which each cell has."""
    found, waiting = {}, sorted(keys)
    while chunk := [waiting.pop() for _ in waiting[:100]]:
        for key, rows in store.read("replicates", chunk, ["method", "failure"]).items():
            if "method" in rows and rows["method"].dtype == object:
                found[key] = [name for name in pd.unique(rows["method"]) if isinstance(name, str)]
                working = set(rows["method"][pd.isna(rows["failure"])])
                for method in found[key]:
                    store.stretches[f"{key}/{method}"] += [
                        each._replace(method=method, successes=each.successes * (method in working))
                        for each in store.stretches[key]
                    ]
    return found


def _listings(cell: Mapping[str, Any], methods: list[str] | None, extended: set[str]) -> list[dict[str, Any]]:
    """A cell keeps its list of methods as a setting until a later run takes it up."""
    settings = {name: value for name, value in cell["settings"].items() if name != _METHODS or not _has_methods(cell)}
    name = digest(settings)
    listed = {**cell, "method": None, "unit": None, "code": [cell["code"]], "later_name": name}
    if name in extended:
        listed |= {"name": name, "settings": settings}
    if methods:
        return [listed | {"key": f"{cell['key']}/{method}", "method": method} for method in methods]
    return [] if name in extended and _has_methods(cell) else [listed]


def _graph(parts: Mapping[str, str]) -> dict[str, Any]:
    """Its roots are the functions, so that it can be compared with others of its format and with no later one."""
    return {
        "roots": {f"format 1 {name}": each for name, each in parts.items() if not name.startswith("(")},
        "variables": {},
        "nodes": [],
    }
