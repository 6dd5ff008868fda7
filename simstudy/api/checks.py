"""Finding, before a run, the claims and precision targets that could never be judged."""

from collections.abc import Mapping, Sequence
from typing import Any

from simstudy.analysis.cells import catalogue
from simstudy.analysis.claims import Claim
from simstudy.analysis.performance import STUDY_COLUMNS
from simstudy.analysis.verdicts import Evidence, spell_out, used_names
from simstudy.api.reading import column_names
from simstudy.engine.blocks import Prepared, run_block
from simstudy.engine.cells import Job
from simstudy.errors import InputError, number, unknown

_MOST_PROBES = 20
_NO_MCSE = ("reps", "n_failed", "n_capped", "n_warned", "nsim", "q", "L", "imse_theory", "imse_exact")


def check_targets(
    manifests: Sequence[Mapping[str, Any]], jobs: Sequence[Job], claims: Sequence[Claim], until: Any
) -> None:
    if until is not None and not (isinstance(until, Mapping) and until):
        raise InputError(f"`until` must map measures to MCSEs, as in {{coverage: 0.002}}, not {until!r}.")
    for name in manifests[-1]["cells"][0]["factors"]:
        if name in (*STUDY_COLUMNS, "estimate", "failure", "warning") and manifests[-1]["kind"] != "regression":
            raise InputError(f"The factor `{name}` has the name of a column of the results; rename it.")
    if not (claims or until):
        return
    kind, entries = manifests[-1]["kind"], catalogue(manifests, pooled=True)
    known = column_names(kind, entries, False)
    lacking = {*(until or ()), *(name for claim in claims for name in used_names(claim))} - set(known)
    returned, labelled = _probe(jobs, lacking) if kind != "regression" and lacking else ([], [])
    for name, target in (until or {}).items():
        number(f"until.{name}", target, above=0)
        measures = [
            each for each in [*known, *returned] if each not in (*_NO_MCSE, *entries[0].settings, *entries[0].labels)
        ]
        if name not in measures:
            raise unknown("measure in `until`:", name, measures)
    factors = dict.fromkeys(name for entry in entries for name in entry.settings)
    values = [factors | {**entry.settings, **entry.labels} for entry in entries]
    evidence = Evidence([entry.labels for entry in entries], values.__getitem__)
    methods = [step.method for step in getattr(jobs[0].recipe, "methods", ()) if step.method]
    if methods and "method" not in factors:
        labels = [{**entry.labels, "method": method} for entry in entries for method in methods]
        values = [row | {"method": method} for row in values for method in methods]
        evidence, labelled = Evidence(labels, values.__getitem__), [name for name in labelled if name != "method"]
    for claim in claims:
        names = [*column_names(kind, entries, claim.pointwise), *returned]
        for name in used_names(claim):
            if name not in names:
                raise unknown(f"column in the claim `{claim.title}`:", name, names)
        # Which methods and targets each cell has is known only once it has run.
        if not set(used_names(claim)) & set(labelled):
            spell_out(claim, evidence, names)


def _probe(jobs: Sequence[Job], wanted: set[str]) -> tuple[list[str], list[str]]:
    """The columns that a user's `analyse` gives, from a first replicate of a few cells; and those that are text."""
    is_text: dict[str, bool] = {}
    succeeded = False
    for replicate in range(_MOST_PROBES):
        for job in jobs[:: -(-len(jobs) // _MOST_PROBES)]:
            output = run_block([job], replicate, replicate + 1, Prepared()).outputs[0]
            is_text |= {name: values.dtype == object for name, values in output.replicates.items()}
            succeeded |= output.successes == len(output.replicates["replicate"])
            if wanted <= is_text.keys():
                break
        if succeeded or wanted <= is_text.keys():
            return list(is_text), [name for name, text in is_text.items() if text]
    return [*is_text, *wanted], list(wanted)  # nothing worked, which the run itself will report
