"""From jobs to one study, and the settings of its run."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from simstudy.analysis.claims import as_claims
from simstudy.cli.cells import ENVIRONMENT, Cells
from simstudy.cli.composer import Composer
from simstudy.cli.overrides import NOT_FACTORS, PARTS, RUN_KEYS
from simstudy.cli.sweeper import Sweep, SweepPoint
from simstudy.cli.targets import function_of, objects_of, part_of, without_nulls
from simstudy.engine.grids import Settings, check_count
from simstudy.engine.study import Study
from simstudy.errors import InputError, unknown

_STUDY_KEYS = ("generate", "analyse", "fixed", "vectorised", "level", "null", "reference")


@dataclass(frozen=True)
class Built:
    study: Study
    run: dict[str, Any]  # the RUN_KEYS that were set
    description: Any


def build(sweep: Sweep, jobs: Iterable[SweepPoint] | None = None) -> Built:
    """The study of a sweep, or of some of its jobs. This process takes on their `hydra.job.env_set`."""
    cells = Cells(sweep)
    first: dict[str, Any] = {}
    rows: list[Settings] = []
    shown: dict[str, None] = {}
    claims: list[Any] = []
    for job in jobs or sweep.jobs():
        for cell in cells.of(cells.layered(job)):
            first = first or cell.shared
            for key in (*RUN_KEYS, "study", ENVIRONMENT):
                if cell.shared[key] is not first[key] and cell.shared[key] != first[key]:
                    name = (sweep.folder_key or key) if key == "out" else key
                    raise InputError(f"`{name}` belongs to the whole run, so it cannot be swept; give it one value.")
            rows.append(cell.factors)
            shown |= dict.fromkeys(cell.shown)
            if cell.shared["claims"] not in claims:
                claims.append(cell.shared["claims"])
        check_count(len(rows))
    _set_environment(first)
    all_claims = list(dict.fromkeys(as_claims(claims)))
    if first["study"] is not None:
        study = _users_study(first["study"], rows, all_claims)
    else:
        study = _regression_study(
            _with_parts(rows, sweep.composer), [name for name in shown if name != "case"], all_claims
        )
    return Built(study, without_nulls({key: first[key] for key in RUN_KEYS}), first["description"])


def _set_environment(shared: dict[str, Any]) -> None:
    backend = shared["backend"]
    if shared[ENVIRONMENT] and isinstance(backend, dict) and backend.get("name") == "dask":
        raise InputError(f"`{ENVIRONMENT}` cannot reach a Dask cluster; set those variables where its workers start.")
    os.environ.update({name: str(value) for name, value in shared[ENVIRONMENT].items()})


def _with_parts(rows: list[Settings], composer: Composer) -> list[Settings]:
    """Rows that share a part's description share the part, which is made once."""
    made: dict[tuple[str, str], Any] = {}

    def part(kind: str, node: Any) -> Any:
        if isinstance(node, dict) and "_target_" not in node:
            if "name" in node:
                raise InputError(
                    f"The file for `{kind}={node['name']}` needs a `_target_` that names its function or class."
                )
            raise InputError(f"`{kind}` needs a `name` ({', '.join(composer.options(kind))}) or a `_target_`.")
        key = kind, repr(node)
        if key not in made:
            made[key] = part_of(node) if isinstance(node, dict) else node
        return made[key]

    return [row | {kind: part(kind, row[kind]) for kind in PARTS} for row in rows]


def _regression_study(rows: list[Settings], shown: list[str], claims: Any) -> Study:
    from simstudy.regression.settings import KEYS, study_of

    for key in dict.fromkeys(key for row in rows for key in row):
        if key.partition(".")[0] not in (*KEYS, "case"):
            raise unknown("key", key, [*KEYS, *NOT_FACTORS, "experiment"])
    return study_of([_with_derived_functions(row) for row in rows], shown, claims)


def _with_derived_functions(row: Settings) -> Settings:
    """In `derive`, text is an expression, and a function is named by a `_target_`."""

    def found(node: Any) -> Any:
        if isinstance(node, dict):
            return function_of(node) if "_target_" in node else {name: found(each) for name, each in node.items()}
        return node

    return {key: found(value) if key.partition(".")[0] == "derive" else value for key, value in row.items()}


def _users_study(node: Any, rows: list[Settings], claims: Any) -> Study:
    given = node if isinstance(node, dict) else {}
    node = {"null" if key is None else key: value for key, value in given.items()}  # YAML reads that key as None
    for key in node:
        if key not in _STUDY_KEYS:
            raise unknown("key", f"study.{key}", [f"study.{each}" for each in _STUDY_KEYS])
    if not (node.get("generate") and node.get("analyse")):
        raise InputError("`study` needs `generate` and `analyse`, each naming a function as module.name.")
    options = {
        key: objects_of(value) for key, value in without_nulls(node).items() if key not in ("generate", "analyse")
    }
    return Study(function_of(node["generate"]), function_of(node["analyse"]), rows, claims=claims, **options)
