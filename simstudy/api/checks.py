"""Finding, before a run, the claims and precision targets that could never be judged."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from simstudy.analysis.catalogue import Entry, catalogue
from simstudy.analysis.claims import Claim
from simstudy.analysis.study import STUDY_COLUMNS
from simstudy.analysis.verdicts import Evidence, check_names, spell_out, used_names
from simstudy.api.evidence import column_names
from simstudy.engine.blocks import Prepared, run_block
from simstudy.engine.cells import Job
from simstudy.errors import InputError, unknown

_MOST_PROBES = 20
_NO_MCSE = ("reps", "n_failed", "n_capped", "n_warned", "nsim", "q", "L", "imse_theory", "imse_exact")


def check_targets(manifests: Sequence[Mapping[str, Any]], jobs: Sequence[Job], claims: Sequence[Claim]) -> None:
    """The last manifest is the run's own; the others are already in its folder."""
    manifest = manifests[-1]
    kind, until = manifest["kind"], manifest["until"] or {}
    if kind != "regression":
        _check_factor_names(manifest["cells"][0]["factors"])
    if not (claims or until):
        return
    entries = catalogue(manifests, pooled=True)
    known = column_names(kind, entries, at_points=False)
    lacking = {*until, *(name for claim in claims for name in used_names(claim))} - set(known)
    returned, labels = _probe(jobs, lacking) if kind != "regression" and lacking else ([], [])

    without_mcse = (*_NO_MCSE, *entries[0].settings, *entries[0].labels)
    measures = [name for name in [*known, *returned] if name not in without_mcse]
    for name in until:
        if name not in measures:
            raise unknown("measure in `until`:", name, measures)

    evidence = _rows_to_come(entries, jobs[0])
    unforeseen = set(labels) - set(evidence.labels[0])  # which of these a cell has is known only once it has run
    for claim in claims:
        names = [*column_names(kind, entries, claim.pointwise), *returned]
        check_names(claim, names)
        if unforeseen.isdisjoint(used_names(claim)):
            spell_out(claim, replace(evidence, known=names))


def _check_factor_names(factors: Mapping[str, Any]) -> None:
    for name in factors:
        if name in (*STUDY_COLUMNS, "estimate", "failure", "warning"):
            raise InputError(f"The factor `{name}` has the name of a column of the results; rename it.")


def _rows_to_come(entries: Sequence[Entry], job: Job) -> Evidence:
    """The summary's rows without their measures: one per cell, and per method if the methods are named."""
    methods = [{"method": step.method} for step in getattr(job.recipe, "methods", ()) if step.method] or [{}]
    blank = dict.fromkeys(name for entry in entries for name in entry.settings)
    labels = [method | entry.labels for entry in entries for method in methods]
    values = [blank | method | {**entry.settings, **entry.labels} for entry in entries for method in methods]
    return Evidence((), labels, values.__getitem__)


def _probe(jobs: Sequence[Job], wanted: set[str]) -> tuple[list[str], list[str]]:
    """The columns that a user's `analyse` gives, from a first replicate of a few cells; and those that are text."""
    is_text: dict[str, bool] = {}
    succeeded = False
    for replicate in range(_MOST_PROBES):
        for job in jobs[:: math.ceil(len(jobs) / _MOST_PROBES)]:
            output = run_block([job], replicate, replicate + 1, Prepared()).outputs[0]
            is_text |= {name: values.dtype == object for name, values in output.replicates.items()}
            succeeded |= output.successes == len(output.replicates["replicate"])
            if wanted <= is_text.keys():
                break
        if succeeded or wanted <= is_text.keys():
            return list(is_text), [name for name, text in is_text.items() if text]
    return [*is_text, *wanted], list(wanted)  # nothing worked, which the run itself will report
