"""`run`: fill a store with a study's replicates."""

import logging
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from simstudy.analysis.catalogue import Entry, catalogue, describe_labels
from simstudy.analysis.cells import replicate_count
from simstudy.analysis.claims import as_claims
from simstudy.analysis.parameters import ParameterSummariser, by_target, recorded_targets
from simstudy.analysis.summariser import Summariser
from simstudy.api.checks import check_targets
from simstudy.api.results import Folder, Results
from simstudy.api.soundness import NOT_REPRODUCIBLE, is_reproducible
from simstudy.api.tables import summariser_of
from simstudy.engine.backends import Resources, open_pool
from simstudy.engine.cells import Job
from simstudy.engine.manifest import Manifest, Plan, check_one_kind, make_manifest, make_plan, stamp
from simstudy.engine.reuse import account, settle
from simstudy.engine.runner import Recomputed, Runner, sample
from simstudy.engine.schedule import shard_range
from simstudy.engine.study import Study
from simstudy.engine.versions import agreed, of_run, open_store, slot
from simstudy.errors import InputError, RunError, number, whole
from simstudy.store.columns import Range
from simstudy.store.reading import Store, read_manifests
from simstudy.store.writing import Writer, set_aside_damage, write_manifest

log = logging.getLogger("simstudy")

DEFAULT_REPS, MAX_REPS = 1000, 10**10
_FIRST_CHECKPOINT, _CHECKPOINT_GROWTH = 200, 1.25
_REMEDY = "use a new `out`"


@dataclass(frozen=True)
class Invocation:
    """A checked request to run a study. Making one writes nothing."""

    plan: Plan
    manifest: dict[str, Any]
    resources: Resources
    folder: Path | None


@dataclass(frozen=True)
class Resumption:
    """An invocation whose jobs have the keys of the stored results that they keep. Making one writes nothing."""

    invocation: Invocation
    store: Store  # all that its folder holds
    account: str | None = None  # what is reused and what is not, if the folder has been used before
    tracebacks: Mapping[str, str | None] = field(default_factory=dict)


def run(
    study: Study,
    reps: int = DEFAULT_REPS,
    seed: int | Sequence[int] = 0,
    n_jobs: int = -1,
    out: Folder | None = None,
    *,
    until: Mapping[str, float] | None = None,
    shard: str | None = None,
    backend: Any = "auto",
    timeout: float | None = None,
    progress: bool = True,
    dry_run: bool = False,
) -> Results:
    """Run a study, and return the results of its cells.

    Parameters
    ----------
    study
        From `Study` or `regression_study`.
    reps, seed
        How many replicates each cell gets from the seed, or from each of several.
    n_jobs, backend
        How many workers, with -1 for one on each core; and "auto", "threads", "processes", "dask" or a Dask client.
    out
        A folder to keep the results in, where only what is missing or has changed is computed. None is memory.
    until
        MCSEs at which a cell stops early, such as {"coverage": 0.002}; `reps` is then the cap.
    shard
        "i/N" runs the i-th of N ranges of replicates, for a job array.
    timeout
        Seconds after which a replicate is stopped and recorded as failed.
    progress
        Whether to show a progress bar.
    dry_run
        Only say what would be reused and what computed, and return what would be reused.

    Examples
    --------
    >>> import simstudy as ss
    >>> study = ss.Study(lambda rng: rng.normal(size=9), lambda data: {"estimate": data.mean(), "estimand": 0})
    >>> ss.run(study, reps=400, n_jobs=1, progress=False).summary()["empse"].round(1).tolist()
    [0.3]
    """
    resources = Resources(n_jobs, backend, timeout=timeout)
    invocation = prepare(study, reps, seed, out, resources, until=until, shard=shard)
    if dry_run:
        resumed = resume(invocation)
        log.warning(resumed.account or "Reusing nothing; computing everything.")
        return Results(of_run(resumed.store, resumed.invocation.manifest), account=resumed.account)
    results = execute(invocation, progress)
    if invocation.folder:
        results.save_tables(invocation.folder)
    if results.stopped and not any(
        results.store.has_success(cell["key"]) for cell in results.store.manifests[-1]["cells"]
    ):
        raise RunError(results.stopped)
    if results.stopped:
        log.error(results.stopped)
    return results


def prepare(
    study: Study,
    reps: Any,
    seed: Any,
    out: Folder | None,
    resources: Resources,
    *,
    until: Any = None,
    shard: Any = None,
    origin: Mapping[str, Any] | None = None,
    check_claims: bool = True,
) -> Invocation:
    """`origin` records how the study was made, so that the command line can make it again."""
    if not isinstance(study, Study):
        raise InputError(f"`study` must come from ss.Study or ss.regression_study, not be {study!r}.")
    reps, claims = whole("reps", reps, most=MAX_REPS), as_claims(study.claims)
    seeds = [whole("seed", each, least=0) for each in (seed if np.ndim(seed) else [seed])]
    if not seeds:
        raise InputError("`seed` is an empty list; give at least one.")
    if shard is not None and until is not None:
        raise InputError("`until` needs all of a cell's replicates, so it cannot go with `shard`; drop one.")
    plan = make_plan(study.cells, seeds, is_stored=out is not None)
    manifest = make_manifest(
        plan,
        study.kind,
        reps=reps,
        until=_parse_until(until),
        shard=_parse_shard(shard),
        timeout=resources.timeout,
        claims=[asdict(claim) for claim in claims],
        options=dict(study.options),
        origin=origin,
    )
    folder = None if out is None else Path(out)
    if folder and folder.exists() and not folder.is_dir():
        raise InputError(f"`out` names the file {folder}; give a folder.")
    manifests = [*(read_manifests(folder)[0] if folder else []), manifest]
    check_one_kind(manifests, folder, _REMEDY)
    check_targets(manifests, claims if check_claims else [], plan, resources)
    return Invocation(plan, manifest, resources, folder)


def _parse_until(until: Any) -> dict[str, float] | None:
    if until is None:
        return None
    if not (isinstance(until, Mapping) and until):
        raise InputError(f"`until` must map measures to MCSEs, as in {{coverage: 0.002}}, not {until!r}.")
    return {str(name): number(f"until.{name}", mcse, above=0) for name, mcse in until.items()}


def _parse_shard(shard: Any) -> list[int] | None:
    if shard is None:
        return None
    match = re.fullmatch(r"(\d+)/(\d+)", str(shard))
    if not match or int(match[2]) == 0 or int(match[1]) > int(match[2]):
        raise InputError(f"`shard` must be i/N with i from 1 to N, such as 2/8, not {shard!r}.")
    return [int(match[1]), int(match[2])]


def resume(invocation: Invocation) -> Resumption:
    """Find out which stored results can be kept, by their fingerprints and by recomputing a few replicates."""
    plan, manifest, folder = invocation.plan, invocation.manifest, invocation.folder
    if folder is None:
        return Resumption(invocation, Store())
    store = agreed(open_store([folder]))
    check_one_kind([*store.manifests, manifest], folder, _REMEDY)  # another run may have started meanwhile

    def recompute(jobs: Sequence[Job], wanted: Mapping[str, list[Range]]) -> Recomputed:
        with open_pool(invocation.resources, jobs, plan.modules) as pool:
            return sample(pool, jobs, wanted)

    reuse = settle(plan, manifest, store, recompute)
    found = {"superseded": reuse.superseded, "witnesses": reuse.witnesses}
    settled = replace(invocation, plan=reuse.plan, manifest=manifest | found | {"cells": reuse.plan.cells})
    said = account(reuse, manifest, store) if store.stretches else None
    return Resumption(settled, store, said, reuse.tracebacks)


def execute(invocation: Invocation, progress: bool = True, say: Callable[[str], None] = log.warning) -> Results:
    resumed = resume(invocation)
    plan, manifest, resources = resumed.invocation.plan, resumed.invocation.manifest, invocation.resources
    jobs = list(plan.jobs.values())
    factors = {cell["key"]: cell["factors"] for cell in reversed(plan.cells)}

    def label(key: str) -> str:
        cell, method = describe_labels(factors[key], list(factors.values())), plan.jobs[key].method
        return cell if method is None else f"method `{method}` in {cell}"

    if resumed.account:
        say(resumed.account)
    with open_pool(resources, jobs, plan.modules) as pool, _writing(resumed) as writer:
        runner = Runner(writer, pool, label, progress, resources.timeout, tracebacks=dict(resumed.tracebacks))
        if manifest["until"]:
            _run_until(runner, plan, manifest)
        else:
            runner.fill(jobs, shard_range(manifest["reps"], manifest["shard"]))
    stopped = None
    if runner.stopped:
        key = next(key for key in plan.jobs if key in runner.stopped)
        others = f" and {len(runner.stopped) - 1} more" if len(runner.stopped) > 1 else ""
        earlier = " in an earlier run, as they do now" if key in resumed.tracebacks else ""
        stopped = f"Stopped {label(key)}{others}, whose first replicates all failed{earlier}.\n{runner.stopped[key]}"
    results = Results(of_run(writer.store, manifest), stopped and stopped.rstrip(), resumed.account)
    if not is_reproducible(writer.store, catalogue([manifest])):
        log.warning(NOT_REPRODUCIBLE)
    return results


def gather(invocation: Invocation) -> Results:
    """The results of a study whose cells other runs have just computed, as a launcher's jobs do."""
    assert invocation.folder
    store = agreed(open_store([invocation.folder]))
    newest = {slot(cell): cell for manifest in store.manifests for cell in manifest["cells"]}
    cells = [newest.get(slot(cell), cell) for cell in invocation.plan.cells]
    graphs = {
        name: graph for manifest in (*store.manifests, invocation.manifest) for name, graph in manifest["code"].items()
    }
    code = {name: graphs[name] for cell in cells for name in cell["code"]}
    manifest = invocation.manifest | stamp() | {"code": code, "cells": cells}
    write_manifest(invocation.folder, manifest)
    return Results(of_run(store, manifest))


@contextmanager
def _writing(resumed: Resumption) -> Iterator[Writer]:
    """A writer to the store. Bad input that shows only once work begins still leaves nothing behind."""
    manifest, folder = resumed.invocation.manifest, resumed.invocation.folder
    writer = Writer(resumed.store, folder, manifest["run"])
    if folder is None:
        with writer.saving():
            yield writer
        return
    new_folders = [path for path in (folder / "manifests", folder, *folder.parents) if not path.exists()]
    try:
        path = write_manifest(folder, manifest)
    except OSError as error:
        raise RunError(f"Cannot write to {folder} ({error.strerror}); make room, or choose another `out`.") from None
    try:
        set_aside_damage(writer.store)
        with writer.saving():
            try:
                yield writer
            finally:
                writer.note(resumed.invocation.plan.writes())
    except InputError:
        if not writer.parts_written:
            path.unlink()
            for made in new_folders:
                with suppress(OSError):
                    made.rmdir()
        raise


def _run_until(runner: Runner, plan: Plan, manifest: Manifest) -> None:
    """Precision is judged only at fixed counts, so where a cell stops does not depend on the workers."""
    store, cap = of_run(runner.writer.store, manifest), manifest["reps"]
    active = catalogue([manifest])
    checkpoint = min(_FIRST_CHECKPOINT, cap)
    while active:
        runner.fill(list({key: plan.jobs[key] for entry in active for key in entry.keys}.values()), (0, checkpoint))
        if checkpoint == cap:
            return
        # A resumed cell that is already past this checkpoint was not precise enough at it.
        due = [entry for entry in active if replicate_count(store, entry) == checkpoint]
        done = set(_precise(store, manifest, due))
        active = [entry for entry in active if not (entry.keys in done or runner.stopped.keys() >= set(entry.keys))]
        checkpoint = min(cap, 100 * math.ceil(checkpoint * _CHECKPOINT_GROWTH / 100))


def _precise(store: Store, manifest: Manifest, entries: Sequence[Entry]) -> Iterator[tuple[str, ...]]:
    """The keys of the cells that have reached the MCSEs of `until`.

    A measure that only `parameters()` has is sought there. So are the others, if a claim is about that table.
    """
    if not entries:
        return
    until, summary = manifest["until"], summariser_of(manifest["kind"])(store, entries)
    tables: list[tuple[Summariser, Iterable[str]]] = [(summary, until)]
    is_claimed = any(claim.parameters for claim in as_claims(manifest["claims"]))
    names = [name for name in until if is_claimed or name not in summary.columns]
    if names and (targets := by_target(entries, recorded_targets(store, entries))):
        tables.append((ParameterSummariser(store, targets), names))
    met = defaultdict(list)
    for table, wanted in tables:
        for cell in table.cells:
            for row, name in product(table.rows_of(cell), wanted):
                if name in row.measures and math.isfinite((estimate := row.measures[name]()).value):
                    met[cell.entry.keys].append(table.known_error(row, name, estimate) <= until[name])
    for entry in entries:
        if not (met[entry.keys] or summary.has_parts):
            log.warning("No measure in `until` is defined for %s, so it stops there.", entry.labels)
        if all(met[entry.keys]):
            yield entry.keys
