"""`run`: fill a store with a study's replicates."""

import logging
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from simstudy.analysis.catalogue import Entry, catalogue, describe_labels
from simstudy.analysis.cells import replicate_count
from simstudy.analysis.claims import as_claims
from simstudy.analysis.measures import Options
from simstudy.analysis.precision import known_error
from simstudy.api.checks import check_targets
from simstudy.api.reading import Reading
from simstudy.api.repeats import NOT_REPRODUCIBLE, is_reproducible
from simstudy.api.results import Folder, Results
from simstudy.api.shards import shard_range
from simstudy.engine.backends import Resources, open_pool
from simstudy.engine.manifest import Plan, check_compatible, make_manifest, make_plan
from simstudy.engine.runner import Runner
from simstudy.engine.store import Store, open_store, read_manifests
from simstudy.engine.study import Study
from simstudy.engine.writer import Writer, set_aside_damage, write_manifest
from simstudy.errors import InputError, RunError, number, whole

log = logging.getLogger("simstudy")

DEFAULT_REPS, MAX_REPS = 1000, 10**10
_FIRST_CHECKPOINT, _CHECKPOINT_GROWTH = 200, 1.25
_REMEDY = "use a new `out`, or undo the change"


@dataclass(frozen=True)
class Invocation:
    """A checked request to run a study. Making one writes nothing."""

    plan: Plan
    manifest: dict[str, Any]
    resources: Resources
    folder: Path | None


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
) -> Results:
    """Run `reps` replicates of each cell, and of each seed if there are several.

    out: a folder to keep them in, where only what is missing is computed; None keeps them in memory.
    until: MCSEs at which a cell stops early, such as {"coverage": 0.002}; `reps` is then the cap.
    shard: "i/N" runs the i-th of N ranges of replicates, for a job array.
    backend: "auto", "threads", "processes", "dask" or a Dask client.
    timeout: seconds after which a replicate is stopped and recorded as failed.
    """
    resources = Resources(n_jobs, backend, timeout=timeout)
    invocation = prepare(study, reps, seed, out, resources, until=until, shard=shard)
    results = execute(invocation, progress)
    if invocation.folder:
        results.save_tables(invocation.folder)
    if results.stopped and not any(map(results.store.has_success, invocation.plan.jobs)):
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
    plan = make_plan(study.cells, seeds)
    manifest = make_manifest(
        plan,
        study.kind,
        reps=reps,
        until=_parse_until(until),
        shard=_parse_shard(shard),
        claims=[asdict(claim) for claim in claims],
        options=dict(study.options),
        origin=origin,
    )
    folder = None if out is None else Path(out)
    if folder and folder.exists() and not folder.is_dir():
        raise InputError(f"`out` names the file {folder}; give a folder.")
    manifests = [*(read_manifests(folder)[0] if folder else []), manifest]
    check_compatible(manifests, folder, _REMEDY)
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


def execute(invocation: Invocation, progress: bool = True) -> Results:
    plan, manifest = invocation.plan, invocation.manifest
    jobs = list(plan.jobs.values())
    factors = {cell["key"]: cell["factors"] for cell in plan.cells}

    def label(key: str) -> str:
        cell, method = describe_labels(factors[key], list(factors.values())), plan.jobs[key].method
        return cell if method is None else f"method `{method}` in {cell}"

    with open_pool(invocation.resources, jobs, plan.modules) as pool, _writing(invocation) as writer:
        runner = Runner(writer, pool, label, progress)
        if manifest["until"]:
            _run_until(runner, plan, manifest)
        else:
            runner.fill(jobs, shard_range(manifest["reps"], manifest["shard"]))
    stopped = None
    if runner.stopped:
        key, traceback = next(iter(runner.stopped.items()))
        others = f" and {len(runner.stopped) - 1} more" if len(runner.stopped) > 1 else ""
        stopped = f"Stopped {label(key)}{others}, whose first replicates all failed.\n{traceback}".rstrip()
    results = Results(writer.store, stopped)
    if not is_reproducible(writer.store, catalogue([manifest])):
        log.warning(NOT_REPRODUCIBLE)
    return results


@contextmanager
def _writing(invocation: Invocation) -> Iterator[Writer]:
    """A writer to the store. Bad input that shows only once work begins still leaves nothing behind."""
    manifest, folder = invocation.manifest, invocation.folder
    if folder is None:
        writer = Writer(Store(manifests=[manifest]), None)
        with writer.saving():
            yield writer
        return
    new_folders = [path for path in (folder / "manifests", folder, *folder.parents) if not path.exists()]
    try:
        path = write_manifest(folder, manifest)
    except OSError as error:
        raise RunError(f"Cannot write to {folder} ({error.strerror}); make room, or choose another `out`.") from None
    writer = Writer(open_store([folder]), folder)
    try:
        check_compatible(writer.store.manifests, folder, _REMEDY)  # another run may have started meanwhile
        set_aside_damage(writer.store)
        with writer.saving():
            yield writer
    except InputError:
        if not writer.parts_written:
            path.unlink()
            for made in new_folders:
                with suppress(OSError):
                    made.rmdir()
        raise


def _run_until(runner: Runner, plan: Plan, manifest: Mapping[str, Any]) -> None:
    """Precision is judged only at fixed counts, so where a cell stops does not depend on the workers."""
    store, cap = runner.writer.store, manifest["reps"]
    active = {entry.keys[0]: entry for entry in catalogue([manifest])}
    checkpoint = min(_FIRST_CHECKPOINT, cap)
    while active:
        runner.fill([plan.jobs[key] for entry in active.values() for key in entry.keys], (0, checkpoint))
        if checkpoint == cap:
            return
        # A resumed cell that is already past this checkpoint was not precise enough at it.
        due = [entry for entry in active.values() if replicate_count(store, entry) == checkpoint]
        hopeless = [key for key, entry in active.items() if runner.stopped.keys() >= set(entry.keys)]
        for key in [*_precise(store, manifest, due), *hopeless]:
            active.pop(key, None)
        checkpoint = min(cap, 100 * math.ceil(checkpoint * _CHECKPOINT_GROWTH / 100))


def _precise(store: Store, manifest: Mapping[str, Any], entries: Sequence[Entry]) -> Iterator[str]:
    """The keys of the cells that have reached the MCSEs of `until`."""
    reading = Reading(store, manifest["kind"], entries, Options(**manifest["options"]))
    for cell in reading.cells:
        rows, until = reading.rows_of(cell), manifest["until"]
        figures = [(row, name, row.measures[name]()) for row in rows for name in until if name in row.measures]
        figures = [(row, name, estimate) for row, name, estimate in figures if not math.isnan(estimate.value)]
        if manifest["kind"] != "regression" and not figures:
            log.warning("No measure in `until` is defined for %s, so it stops there.", cell.entry.labels)
        if all(known_error(reading.kind, row, name, estimate) <= until[name] for row, name, estimate in figures):
            yield cell.entry.keys[0]
