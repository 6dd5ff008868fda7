"""From jobs to one study, and the settings of its run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from simstudy.analysis.claims import as_claims
from simstudy.cli.composer import Composer
from simstudy.cli.sweeper import PARTS, Job
from simstudy.cli.targets import find, function_of, objects_of, options_of
from simstudy.engine.grids import Row, check_count, swept_names, table_of_cells
from simstudy.engine.study import Study
from simstudy.errors import InputError, unknown

RUN_KEYS = ("reps", "n_jobs", "out", "report", "until", "shard", "timeout", "dry_run", "backend")
_STRUCTURE = ("grid", "cases", "claims", "study", "description")
_STUDY_KEYS = ("generate", "analyse", "fixed", "vectorised", "level", "null", "reference")


@dataclass(frozen=True)
class Built:
    study: Study
    run: dict[str, Any]  # the RUN_KEYS that were set


def build(jobs: Sequence[Job], composer: Composer) -> Built:
    first = jobs[0].config
    for key in (*RUN_KEYS, "study"):
        if any(job.config.get(key) != first.get(key) for job in jobs):
            raise InputError(f"`{key}` belongs to the whole run, so it cannot be swept; give it one value.")
    is_users = first.get("study") is not None
    rows: list[Row] = []
    shown: dict[str, None] = {}
    claims = {}  # by identity: the jobs of one experiment share theirs
    for job in jobs:
        rows += _rows(job, composer, is_users)
        check_count(len(rows))
        shown |= dict.fromkeys([*_factors(job.typed), *swept_names(job.config.get("grid"), job.config.get("cases"))])
        claims[id(job.config.get("claims"))] = job.config.get("claims")
    all_claims = list(dict.fromkeys(as_claims(list(claims.values()))))
    if is_users:
        study = _users_study(first["study"], rows, all_claims)
    else:
        study = _regression_study(rows, [name for name in shown if name != "case"], all_claims)
    return Built(study, {key: first[key] for key in RUN_KEYS if first.get(key) is not None})


def _factors(config: Mapping[str, Any]) -> Row:
    return {str(key): value for key, value in config.items() if key not in (*RUN_KEYS, *_STRUCTURE)}


def _rows(job: Job, composer: Composer, is_users: bool) -> list[Row]:
    base = {key: value for key, value in _factors(job.config).items() if value is not None}
    forced, cases = _factors(job.typed), job.config.get("cases")
    if is_users:  # the default parts are for regression; a plain value under such a name is the user's factor
        base = {key: value for key, value in base.items() if not (key in PARTS and isinstance(value, dict))}
    if "case" in forced:
        name = base.pop("case", forced.pop("case"))
        if not isinstance(cases, dict) or name not in cases:
            raise unknown("case", name, cases or ())
        cases = {name: cases[name]}
    rows = table_of_cells(base, job.config.get("grid"), cases, forced)
    for row in rows:
        for key in row:
            if key in RUN_KEYS:
                raise InputError(f"`{key}` belongs to the whole run, so it cannot be in a grid or a case.")
    return rows if is_users else _with_parts(rows, job, composer)


def _with_parts(rows: list[Row], job: Job, composer: Composer) -> list[Row]:
    """Rows that share a part's description share the part, which is made once."""
    made: dict[tuple[str, int], Any] = {}
    for row in rows:
        for kind in PARTS:
            if (kind, id(row.get(kind))) not in made:
                made[kind, id(row.get(kind))] = _part(kind, row.get(kind), job, composer)
    return [row | {kind: made[kind, id(row.get(kind))] for kind in PARTS} for row in rows]


def _part(kind: str, value: Any, job: Job, composer: Composer) -> Any:
    """A part as the Python layer takes it: from a name, {name: ..., options} or {_target_: ..., options}."""
    configured: Any = job.config.get(kind)
    chosen = job.choices.get(kind)
    is_chosen = isinstance(configured, dict) and "name" not in configured and isinstance(chosen, str)
    is_chosen = is_chosen and configured.get("_target_") == composer.option(kind, chosen)["_target_"]
    node: dict[str, Any]
    if is_chosen and (value is configured or (isinstance(value, str) and value == chosen)):
        node = {**configured, "name": chosen}  # naming the config's own part again keeps its options
    elif isinstance(value, str) and isinstance(configured, dict) and configured.get("name") == value:
        return _part(kind, configured, job, composer)
    elif isinstance(value, str):
        node = {**composer.option(kind, value), "name": value}
    elif not isinstance(value, dict):
        return value
    elif isinstance(value.get("name"), str) and (value is configured or "_target_" not in value):
        # In a config, the default part's `_target_` has been merged in beside the name.
        node = composer.option(kind, value["name"]) | _without_nulls({**value, "_target_": None})
    elif "_target_" in value:
        node = value
    else:
        raise InputError(f"`{kind}` needs a `name` ({', '.join(composer.options(kind))}) or a `_target_`.")
    options = options_of(_without_nulls(node))
    return {"_target_": find(node["_target_"]), **options}


def _without_nulls(node: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in node.items() if value is not None}


def _regression_study(rows: list[Row], shown: list[str], claims: Any) -> Study:
    from simstudy.regression.study import KEYS, study_of

    for key in dict.fromkeys(key for row in rows for key in row):
        if key.partition(".")[0] not in (*KEYS, "case"):
            raise unknown("key", key, [*KEYS, *RUN_KEYS, *_STRUCTURE, "experiment"])
    return study_of(rows, shown, claims)


def _users_study(node: Any, rows: list[Row], claims: Any) -> Study:
    given = node if isinstance(node, dict) else {}
    node = {"null" if key is None else key: value for key, value in given.items()}  # YAML reads that key as None
    for key in node:
        if key not in _STUDY_KEYS:
            raise unknown("key", f"study.{key}", [f"study.{each}" for each in _STUDY_KEYS])
    if not (node.get("generate") and node.get("analyse")):
        raise InputError("`study` needs `generate` and `analyse`, each naming a function as module.name.")
    options = {
        key: objects_of(value) for key, value in _without_nulls(node).items() if key not in ("generate", "analyse")
    }
    return Study(function_of(node["generate"]), function_of(node["analyse"]), rows, claims=claims, **options)
