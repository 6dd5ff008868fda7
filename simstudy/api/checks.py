"""Finding, before a run, the claims and precision targets that could never be judged."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from simstudy.analysis.catalogue import Entry, catalogue
from simstudy.analysis.claims import Claim
from simstudy.analysis.measures import ROLES
from simstudy.analysis.naming import STUDY_COLUMNS, Naming
from simstudy.analysis.verdicts import Evidence, check_names, spell_out, used_names
from simstudy.api.evidence import column_names, summary_columns
from simstudy.engine.backends import Resources, open_pool
from simstudy.engine.cells import Job
from simstudy.engine.manifest import Plan
from simstudy.engine.rows import RESERVED
from simstudy.engine.runner import sample
from simstudy.errors import InputError, unknown
from simstudy.expressions.parser import CONSTANTS

_MOST_PROBES = 20
_NO_MCSE = ("reps", "n_failed", "n_capped", "n_warned", "nsim", "q", "L", "imse_theory", "imse_exact")


def check_targets(
    manifests: Sequence[Mapping[str, Any]], claims: Sequence[Claim], plan: Plan, resources: Resources
) -> None:
    """The last manifest is the run's own; the others are already in its folder."""
    manifest = manifests[-1]
    kind, until = manifest["kind"], manifest["until"] or {}
    if kind != "regression":
        _check_factor_names({name for cell in manifest["cells"] for name in cell["factors"]})
        if len(manifests) > 1:  # a fixed value that differs between runs labels the rows too
            _check_factor_names(catalogue(manifests)[0].labels)
    if not (claims or until):
        return
    entries = catalogue([manifest], pooled=True)
    ours, factors = summary_columns(kind, entries), entries[0].labels
    lacking = {name for claim in claims for name in used_names(claim, CONSTANTS)}
    lacking = lacking - set(column_names(kind, entries, at_points=False)) | set(until) - {*ours, *factors}
    returned, texts = _probe(plan, resources, lacking) if kind != "regression" and lacking else ([], [])
    called = Naming({*factors, "seed"}, returned).of
    labels = [called[name].label for name in texts]
    extras = [called[name] for name in returned if name not in (*ROLES, *RESERVED, *texts)]

    # If no replicate of the probe worked, every name that it was asked for is among the labels.
    measures = [*(name for name in ours if name not in _NO_MCSE), *(each.mean for each in extras), *labels]
    for name in until:
        if name not in measures:
            raise unknown("measure in `until`:", name, measures)

    evidence = _rows_to_come(entries)
    columns = [*labels, *(name for each in extras for name in (each.mean, each.count))]
    unforeseen = set(labels) - set(evidence.labels[0])  # which of these a cell has is known only once it has run
    unmeasured = {*ours, *columns} - set(evidence.labels[0])

    def values(row: int) -> Mapping[str, Any]:
        """Without the settings that a column of the same name will come before."""
        return {name: value for name, value in evidence.values(row).items() if name not in unmeasured}

    for claim in claims:
        names = [*column_names(kind, entries, claim.pointwise), *columns, *returned]
        check_names(claim, names)
        if unforeseen.isdisjoint(used_names(claim, names)):
            spell_out(claim, replace(evidence, known=names, values=values, is_regression=kind == "regression"))


def _check_factor_names(factors: Collection[str]) -> None:
    """`failure_rate` is a natural name for a factor, so there simstudy's own column gives way."""
    ours = {*STUDY_COLUMNS, "estimate", "failure", "warning"} - {"failure_rate"}
    errors = {f"{name}_mcse" for name in (*STUDY_COLUMNS, *factors)}
    for name in factors:
        if name in ours or name in errors:
            raise InputError(f"The factor `{name}` has the name of a column of the results; rename it.")


def _rows_to_come(entries: Sequence[Entry]) -> Evidence:
    """The summary's rows without their measures: one per cell, and per method if the methods are named."""
    blank = dict.fromkeys(name for entry in entries for name in entry.settings)
    labels, values = [], []
    for entry in entries:
        for method in dict.fromkeys(entry.methods):
            labels.append(entry.labels if method is None else {"method": method} | entry.labels)
            values.append(blank | {**entry.settings, **labels[-1]})
    return Evidence((), labels, values.__getitem__)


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
