"""Finding, before a run, the claims and precision targets that could never be judged."""

import math
from collections.abc import Collection, Sequence

from simstudy.analysis.catalogue import catalogue
from simstudy.analysis.claims import Claim
from simstudy.analysis.measures import ROLES, YIELDING
from simstudy.analysis.naming import STUDY_COLUMNS, Naming
from simstudy.analysis.parameters import ParameterSummariser, by_target
from simstudy.analysis.summariser import Summariser
from simstudy.analysis.verdicts import Evidence, check_names, spell_out, used_names
from simstudy.api.tables import summariser_of
from simstudy.engine.backends import Resources, open_pool
from simstudy.engine.cells import Job
from simstudy.engine.manifest import Manifest, Plan
from simstudy.engine.rows import RESERVED
from simstudy.engine.runner import sample
from simstudy.errors import InputError, unknown
from simstudy.expressions.parser import CONSTANTS
from simstudy.store.reading import Store

_MOST_PROBES = 20


def check_targets(manifests: Sequence[Manifest], claims: Sequence[Claim], plan: Plan, resources: Resources) -> None:
    """The last manifest is the run's own; the others are already in its folder."""
    manifest = manifests[-1]
    summariser, until = summariser_of(manifest["kind"]), manifest["until"] or {}
    if not summariser.has_parts:
        _check_factor_names({name for cell in manifest["cells"] for name in cell["factors"]})
        if len(manifests) > 1:  # a fixed value that differs between runs labels the rows too
            _check_factor_names(catalogue(manifests)[0].labels)
    if not (claims or until):
        return
    entries = catalogue([manifest], pooled=True)
    summary, targets = summariser(Store(), entries), by_target(entries, _planned_targets(plan))
    ours, factors = summary.columns, entries[0].labels
    lacking = {name for claim in claims if not claim.parameters for name in used_names(claim, CONSTANTS)}
    lacking = lacking - set(summary.names()) | set(until) - {*ours, *factors}
    returned, texts = _probe(plan, resources, lacking) if lacking and not summary.has_parts else ([], [])
    naming = Naming({*factors, "seed"}, returned)
    labels = [naming.of[name].label for name in texts]
    extras = [naming.of[name] for name in returned if name not in (*ROLES, *RESERVED, *texts)]
    renamed = [name for name in naming.ours.values() if name not in STUDY_COLUMNS]

    # If no replicate of the probe worked, every name that it was asked for is among the labels.
    tables = [summary, *([ParameterSummariser(Store(), targets)] if targets else [])]
    measures = [name for table in tables for name in table.columns if name not in table.exact_columns]
    measures += [*renamed, *(each.mean for each in extras), *labels]
    for name in until:
        if name not in measures:
            raise unknown("measure in `until`:", name, dict.fromkeys(measures))

    columns = [*renamed, *labels, *(name for each in extras for name in (each.mean, each.count))]
    for claim in claims:
        table = ParameterSummariser(Store(), targets) if claim.parameters else summary
        evidence = _rows_to_come(table, [*table.names(claim.pointwise), *columns, *returned], columns)
        check_names(claim, evidence.known)
        unforeseen = set(labels) - set(evidence.labels[0])  # which of these a cell has is known only once it has run
        if unforeseen.isdisjoint(used_names(claim, evidence.known)):
            spell_out(claim, evidence)


def _planned_targets(plan: Plan) -> dict[str, Sequence[str]]:
    """By key."""
    estimands = {key: getattr(job.recipe, "estimands", None) for key, job in plan.jobs.items()}
    return {key: each.names for key, each in estimands.items() if each}


def _check_factor_names(factors: Collection[str]) -> None:
    """`failure_rate` and `width` are natural names for a factor, so there simstudy's own column gives way."""
    ours = {*STUDY_COLUMNS, "estimate", "failure", "warning"} - {"failure_rate", *YIELDING}
    errors = {f"{name}_mcse" for name in (*STUDY_COLUMNS, *factors)}
    for name in factors:
        if name in ours or name in errors:
            raise InputError(f"The factor `{name}` has the name of a column of the results; rename it.")


def _rows_to_come(table: Summariser, known: Sequence[str], columns: Sequence[str]) -> Evidence:
    """A table's rows without their measures: one per entry, and per method if the methods are named.

    They lack the settings that a column of the same name, among its own or the other `columns`, will come before.
    """
    blank = dict.fromkeys(name for entry in table.entries for name in entry.settings)
    unmeasured = {*table.columns, *columns}
    labels, values = [], []
    for entry in table.entries:
        settings = {name: value for name, value in {**blank, **entry.settings}.items() if name not in unmeasured}
        for method in dict.fromkeys(entry.methods):
            labels.append(entry.labels if method is None else {"method": method} | entry.labels)
            values.append(settings | labels[-1])
    return Evidence(known, labels, values.__getitem__, has_parts=table.has_parts)


def _probe(plan: Plan, resources: Resources, wanted: set[str]) -> tuple[list[str], list[str]]:
    """The columns that a user's methods give, from a first replicate of a few cells; and those that are text.

    They run where the study will, so that a crash or a hang is survived here too.
    """
    by_method: dict[str | None, list[Job]] = {}
    for job in plan.jobs.values():
        by_method.setdefault(job.method, []).append(job)
    spread = {method: jobs[:: math.ceil(len(jobs) / _MOST_PROBES)] for method, jobs in by_method.items()}
    is_text: dict[str, bool] = {}
    with open_pool(resources, list(plan.jobs.values()), plan.modules) as pool:
        for replicate in range(_MOST_PROBES):
            jobs = [job for own in spread.values() for job in (own if replicate else own[:1])]
            store = sample(pool, jobs, {job.key: [(replicate, replicate + 1)] for job in jobs}).store
            for key, table in store.read("replicates", [job.key for job in jobs]).items():
                is_text |= {name: values.dtype == object for name, values in table.items()}
                if replicate and not table["failure"].any():
                    spread.pop(plan.jobs[key].method, None)
            if not spread or wanted <= is_text.keys():
                return list(is_text), [name for name, text in is_text.items() if text]
    return [*is_text, *wanted], list(wanted)  # a method never worked, which the run itself will report
