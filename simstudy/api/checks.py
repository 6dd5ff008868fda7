"""Finding, before a run, the claims and precision targets that could never be judged."""

from collections.abc import Iterable, Mapping, Sequence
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
    manifests: Sequence[Mapping[str, Any]], jobs: Iterable[Job], claims: Sequence[Claim], until: Any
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
    returned, labelled = _probe(jobs, lacking) if kind != "regression" and lacking else ([], False)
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
    for claim in claims:
        names = [*column_names(kind, entries, claim.pointwise), *returned]
        for name in used_names(claim):
            if name not in names:
                raise unknown(f"column in the claim `{claim.title}`:", name, names)
        # Which methods and targets each cell has is known only once it has run.
        if not (labelled and set(used_names(claim)) & set(returned)):
            spell_out(claim, evidence, names)


def _probe(jobs: Iterable[Job], wanted: set[str]) -> tuple[list[str], bool]:
    """The columns that a user's `analyse` gives, from a first replicate of a few cells; and if any is text."""
    names: dict[str, bool] = {}
    every = list(jobs)
    every = every[:: -(-len(every) // _MOST_PROBES)]
    succeeded = False
    for replicate in range(_MOST_PROBES):
        for job in every:
            output = run_block([job], replicate, replicate + 1, Prepared()).outputs[0]
            names |= {name: values.dtype == object for name, values in output.replicates.items()}
            succeeded |= output.successes == len(output.replicates["replicate"])
            if wanted <= names.keys():
                return list(names), any(names.values())
        if succeeded:
            return list(names), any(names.values())
    return [*names, *wanted], True  # nothing worked, which the run itself will report
