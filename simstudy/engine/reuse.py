"""Which stored results a run may keep: those whose code is unchanged, and some of whose replicates recompute."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

import numpy as np

from simstudy.engine.agreement import Pairs, differing_constants, paired
from simstudy.engine.cells import Job, makes_data
from simstudy.engine.checksum import ROUND_OFF
from simstudy.engine.manifest import Listing, Manifest, Plan
from simstudy.engine.rows import CHECKSUM
from simstudy.engine.runner import Recomputed
from simstudy.engine.schedule import gaps, shard_range
from simstudy.engine.versions import Fingerprints, current_listings, witness
from simstudy.errors import counted
from simstudy.store.columns import ROLES, Columns, Range, digest
from simstudy.store.reading import Store

Recompute = Callable[[Sequence[Job], Mapping[str, list[Range]]], Recomputed]

_SHARE, _MOST_CHECKED = 0.015, 200  # of a result's replicates; the rest of 2% is for telling timings from edits
_JOBS_REPEATED, _REPLICATES_REPEATED = 4, 5
_FEWEST_TO_VOUCH = _FEWEST_FOR_EXTREMES = 3
_KEYS_AT_ONCE = 500
_NEW, _OTHER_DATA = "new", "the same seed now gives other data"


@dataclass(frozen=True)
class Reuse:
    """The plan, with each job under the key of the results that it keeps, or else under a new one."""

    plan: Plan
    reasons: dict[str, str]  # by key, why a job starts afresh
    superseded: list[str] = field(default_factory=list)  # keys whose results a change that no fingerprint shows has hit
    witnesses: dict[str, Any] = field(default_factory=dict)  # a shard's, by key
    tracebacks: Mapping[str, str | None] = field(default_factory=dict)  # by key, from the replicates recomputed


@dataclass(frozen=True)
class _Candidate:
    """A key that the folder lists for a job's cell and method."""

    key: str
    cell: Listing  # its newest listing
    manifest: Manifest
    era: int  # how many runs had by then found a change that no fingerprint shows


@dataclass(frozen=True)
class _Check:
    """How a candidate's replicates recomputed. A `reason` says that they did not."""

    count: int
    reason: str | None = None
    is_thorough: bool = True  # the change showed in every replicate compared, and there were several
    constants: Mapping[str, Any] | None = None  # the stored ones, where another processor's differ


def settle(plan: Plan, manifest: Manifest, store: Store, recompute: Recompute) -> Reuse:
    """`store` holds every version of the results in the run's folder."""
    prints, asked = Fingerprints.of(store, plan.code), plan
    plan = _with_another_seed(plan, store)
    listed = {cell["key"]: cell for cell in reversed(plan.cells)}
    live: dict[str, list[_Candidate]] = {}
    reasons = dict.fromkeys(plan.jobs, _NEW)
    for key, candidates in _candidates(plan, manifest, store).items():
        objections = [_objection(each, listed[key], manifest, store, prints) for each in candidates]
        live[key] = [each for each, objection in zip(candidates, objections, strict=True) if not objection]
        stored = [objection for each, objection in zip(candidates, objections, strict=True) if store.count(each.key)]
        reasons[key] = next(iter(stored), None) or _NEW

    trial = _Trial.of(plan, manifest, store, live, recompute)
    checks = trial.checks()
    failed = _with_doubted(plan, live, checks)
    taken = {cell["key"] for each in store.manifests for cell in each["cells"]} | set(store.stretches)
    jobs, used = {}, set()
    for key, job in asked.jobs.items():
        sound = [each for each in live[key] if (key, each.key) not in failed and each.key not in used]
        kept = max(sound, key=lambda each: store.count(each.key), default=None)
        jobs[key] = replace(job, key=kept.key if kept else next(each for each in _revisions(key) if each not in taken))
        used.add(jobs[key].key)
        if kept and store.count(kept.key):
            del reasons[key]
            if constants := checks[key, kept.key].constants:
                jobs[key] = replace(jobs[key], recipe=job.recipe.continuing(constants))  # type: ignore[attr-defined]
        elif reasons[key] == _NEW:
            reasons[key] = next((failed[key, each.key] for each in live[key] if (key, each.key) in failed), _NEW)

    def by_new_key(values: Mapping[str, Any]) -> dict[str, Any]:
        return {jobs[key].key: value for key, value in values.items() if key in jobs}

    hit = {stored: reason for (_, stored), reason in failed.items() if stored not in used}
    return Reuse(
        asked.with_keys(jobs),
        by_new_key(reasons),
        _superseded(store, prints, hit, used),
        by_new_key(trial.witnesses() if manifest["shard"] else {}),
        by_new_key({key: each for key, each in trial.sample.tracebacks.items() if key not in reasons}),
    )


def _with_another_seed(plan: Plan, store: Store) -> Plan:
    """A method that has nothing stored under these seeds is checked under another, as the two may be pooled."""
    own = {cell["unit"]: cell for cell in plan.cells}
    seeds = {(cell["unit"], cell["factors"]["seed"]) for cell in plan.cells}
    stored = [
        cell for each in store.manifests for cell in each["cells"] if cell["unit"] in own and store.count(cell["key"])
    ]
    checked = {cell["method"] for cell in stored if (cell["unit"], cell["factors"]["seed"]) in seeds}
    jobs, cells = dict(plan.jobs), list(plan.cells)
    for old in {cell["method"]: cell for cell in stored if cell["method"] not in checked}.values():
        cell, seed = own[old["unit"]], old["factors"]["seed"]
        key = digest([cell["unit"], cell["code"], seed])
        jobs[key] = replace(plan.jobs[cell["key"]], key=key, seed=seed)
        cells.append(cell | {"key": key, "factors": old["factors"]})
    return replace(plan, jobs=jobs, cells=cells)


def _revisions(key: str) -> Iterator[str]:
    """The keys for one version of the code. Each change that no fingerprint shows takes the next."""
    return (digest([key, revision]) if revision else key for revision in count())


def _candidates(plan: Plan, manifest: Manifest, store: Store) -> dict[str, list[_Candidate]]:
    """For each job, newest first."""
    index: dict[tuple[Any, ...], dict[str, None]] = defaultdict(dict)
    newest: dict[str, _Candidate] = {}
    era = 0
    for earlier in store.manifests:
        era += bool(earlier["superseded"])
        for cell in earlier["cells"]:
            newest[cell["key"]] = _Candidate(cell["key"], cell, earlier, era)
            for place in _places(cell):
                index[place][cell["key"]] = None
    found: dict[str, dict[str, _Candidate]] = defaultdict(dict)
    for cell in plan.cells:
        found[cell["key"]] |= {key: newest[key] for place in _places(cell) for key in index.get(place, ())}
        for key in _revisions(cell["key"]):  # results whose manifest was lost
            if key not in newest and not store.count(key):
                break
            found[cell["key"]].setdefault(key, _Candidate(key, cell, manifest, era))
    return {
        key: sorted(own.values(), key=lambda each: each.manifest["started"], reverse=True) for key, own in found.items()
    }


def _places(cell: Listing) -> list[tuple[Any, ...]]:
    seed = cell["factors"]["seed"]
    by_name = cell.get("later_name", cell["name"]), cell["method"], seed
    return [by_name, (cell["unit"], seed)] if cell["unit"] else [by_name]


def _objection(old: _Candidate, cell: Listing, manifest: Manifest, store: Store, prints: Fingerprints) -> str | None:
    """Why a candidate cannot be kept, as far as that is known without running anything."""
    if reason := old.cell.get("outdated"):
        return str(reason)
    before = dict(prints.roles(old.cell))
    for role, name in prints.roles(cell):
        if role in before and (change := prints.edit(before[role], name, role, cell)):
            pythons = [each["versions"]["python"].rpartition(".")[0] for each in (old.manifest, manifest)]
            return f"{change} changed" if pythons[0] == pythons[1] else f"Python {pythons[0]} is now {pythons[1]}"
    if old.cell["unit"] not in (None, cell["unit"]):
        return "it takes other arguments"
    limits = [each.timeout for each in store.stretches.get(old.key, ()) if each.timeout]
    if limits and min(limits) < (manifest["timeout"] or math.inf):
        return "replicates that were timed out now have longer"
    return None


@dataclass(frozen=True)
class _Trial:
    """A few replicates of each job, computed afresh."""

    plan: Plan
    manifest: Manifest
    store: Store
    ranges: Mapping[tuple[str, str], Range]  # by a job's key and a candidate's
    candidates: Mapping[str, _Candidate]
    sample: Recomputed
    recompute: Recompute
    _unrepeatable: dict[str | None, set[str]] = field(default_factory=lambda: defaultdict(set))  # by method
    _repeated: dict[str | None, set[str]] = field(default_factory=lambda: defaultdict(set))

    @classmethod
    def of(
        cls, plan: Plan, manifest: Manifest, store: Store, live: Mapping[str, list[_Candidate]], recompute: Recompute
    ) -> "_Trial":
        """A shard checks in proportion to its own work, and always computes replicate 0, as a witness."""
        first, last = shard_range(manifest["reps"], manifest["shard"])
        ranges, wanted = {}, {}
        for key, job in plan.jobs.items():
            own = [(0, 1)] if manifest["shard"] else []
            for each in live[key]:
                if stored := store.count(each.key):
                    share = int(_SHARE * (min(stored, last - first) if manifest["shard"] else stored))
                    start = min(store.ranges(each.key))[0]
                    size = min(_MOST_CHECKED, max(share, job.recipe.workload.unit - start % job.recipe.workload.unit))
                    lacking = gaps((start, start + size), store.ranges(each.key))
                    own.append((start, lacking[0][0] if lacking else start + size))
                    ranges[key, each.key] = own[-1]
                    if (
                        job.recipe.workload.is_python
                        and size >= _FEWEST_FOR_EXTREMES
                        and job.recipe.workload.batch == 1
                    ):
                        own[-1] = start, max(start + 1, own[-1][1] - 2)
                        own += [(extreme, extreme + 1) for extreme in _extremes(store, each.key)]
            if own:
                whole = 0, max(stop for _, stop in own)
                wanted[key] = gaps(whole, gaps(whole, own))
        sample = recompute([plan.jobs[key] for key in wanted], wanted) if wanted else Recomputed(Store(), {})
        candidates = {each.key: each for own in live.values() for each in own}
        return cls(plan, manifest, store, ranges, candidates, sample, recompute)

    def checks(self) -> dict[tuple[str, str], _Check]:
        found, waiting = {}, list(self.ranges)
        for first in range(0, len(waiting), _KEYS_AT_ONCE):
            chunk = waiting[first : first + _KEYS_AT_ONCE]
            window = self.store.window({stored: self.ranges[key, stored] for key, stored in chunk})
            (old, old_constants), (new, new_constants) = (
                [store.read(table, {pair[side] for pair in chunk}) for table in ("replicates", "cells")]
                for store, side in ((window, 1), (self.sample.store, 0))
            )
            pairs = {(key, stored): paired(old[stored], new[key]) for key, stored in chunk}
            differing = {both: each.differing(not self.store.has_success(both[1])) for both, each in pairs.items()}
            self._repeat(key for (key, stored), names in differing.items() if names and self._same_data(key, stored))
            for key, stored in chunk:
                constants = old_constants[stored], new_constants[key]
                found[key, stored] = self._check(
                    key, stored, pairs[key, stored], differing[key, stored], old[stored], constants
                )
        return found

    def _same_data(self, key: str, stored: str) -> bool:
        old, new = self.store.first(stored).checksum, self.sample.store.first(key).checksum
        return old is None or new is None or math.isclose(old, new, rel_tol=ROUND_OFF)

    def _repeat(self, keys: Iterable[str]) -> None:
        """Run a few jobs of each method once more. A column that then differs, such as a timing, is not repeatable."""
        wanted = {}
        for key in keys:
            done = self._repeated[self.plan.jobs[key].method]
            if key not in done and len(done) < _JOBS_REPEATED:
                done.add(key)
                start, stop = self.sample.store.first(key)[:2]
                wanted[key] = [(start, start + min(_REPLICATES_REPEATED, math.ceil((stop - start) / 3)))]
        if wanted:
            again = self.recompute([self.plan.jobs[key] for key in wanted], wanted).store.read("replicates", wanted)
            for key, rows in self.sample.store.read("replicates", wanted).items():
                self._unrepeatable[self.plan.jobs[key].method].update(paired(rows, again[key]).differing(True))

    def _check(
        self,
        key: str,
        stored: str,
        pairs: Pairs,
        differing: Mapping[str, float],
        usual: Columns,
        constants: tuple[Columns, Columns],
    ) -> _Check:
        if CHECKSUM in pairs.fresh:  # the shards of such a study have only their fingerprints to go by
            return _Check(0) if self.manifest["shard"] else _Check(0, "its data cannot be reproduced")
        unrepeatable = self._unrepeatable[self.plan.jobs[key].method]
        has_repeatable = any(each.dtype == float and name not in unrepeatable for name, each in pairs.fresh.items())
        versions = [each["versions"]["simstudy"] for each in (self.candidates[stored].manifest, self.manifest)]
        processors = self.store.first(stored).processor, self.sample.store.first(key).processor
        is_foreign = versions[0] == versions[1] and None not in processors and processors[0] != processors[1]

        def has_changed(name: str) -> bool:
            if name in unrepeatable:
                return (name in ROLES or not has_repeatable) and pairs.has_shifted(
                    name, usual.get(name), name not in ROLES
                )
            return not is_foreign or pairs.has_shifted(name, usual.get(name))

        changed = {name: share for name, share in differing.items() if has_changed(name)}
        is_thorough = pairs.count >= _FEWEST_TO_VOUCH and max(changed.values(), default=1) == 1
        moved = differing_constants(*constants)
        if not self._same_data(key, stored):
            return _Check(pairs.count, _OTHER_DATA, is_thorough)
        if changed or (moved and not is_foreign):
            name = next(iter(changed or moved))
            what = "other failures" if name == "failure" or "failure" in changed else f"another `{name}`"
            return _Check(pairs.count, f"stored replicates now give {what}", is_thorough)
        return _Check(pairs.count, constants={name: each[0] for name, each in constants[0].items()} if moved else None)

    def witnesses(self) -> dict[str, Any]:
        """Each job's replicate 0, less what would differ from shard to shard anyway, as a count of processes may."""
        self._repeat(self.plan.jobs)
        found = {}
        for key, rows in self.sample.store.read("replicates", self.plan.jobs).items():
            telling = {name for name, each in rows.items() if name in ROLES or (each.dtype == float and any(each % 1))}
            repeatable = telling - self._unrepeatable[self.plan.jobs[key].method]
            found[key] = witness(self.sample.store.first(key), rows, () if CHECKSUM in rows else repeatable)
            if CHECKSUM in rows:
                found[key]["data"] = None
        return found


def _extremes(store: Store, key: str) -> list[int]:
    """The first stretch's replicates with the least and the greatest result, where a rare branch tends to show."""
    (rows,) = store.window({key: (0, store.first(key).start + 1)}).read("replicates", [key]).values()
    numbers = [name for name in ("estimate", *rows) if name in rows and rows[name].dtype == float]
    values = next((rows[name] for name in numbers if not np.isnan(rows[name]).all()), None)
    return [] if values is None else rows["replicate"][[np.nanargmin(values), np.nanargmax(values)]].tolist()


def _with_doubted(
    plan: Plan, live: Mapping[str, list[_Candidate]], checks: Mapping[tuple[str, str], _Check]
) -> dict[tuple[str, str], str]:
    """The candidates that failed their check, with the reason; and those that may have passed it by luck.

    A change that shows in only some replicates of one cell may hide in the few that were checked of another.
    """
    failed = {both: check.reason for both, check in checks.items() if check.reason}
    seen: dict[tuple[str | None, int], list[_Check]] = defaultdict(list)
    for key, candidates in live.items():
        for each in candidates:
            if (key, each.key) in failed:
                seen[plan.jobs[key].method, each.era].append(checks[key, each.key])
    is_rare = {group: not all(each.is_thorough for each in found) for group, found in seen.items()}
    for key, candidates in live.items():
        for each in candidates:
            group, check = (plan.jobs[key].method, each.era), checks.get((key, each.key))
            if check and group in seen and (is_rare[group] or check.count < _FEWEST_TO_VOUCH):
                failed.setdefault((key, each.key), str(seen[group][0].reason))
    return failed


def _superseded(store: Store, prints: Fingerprints, hit: Mapping[str, str], kept: Collection[str]) -> list[str]:
    """The current results that were `hit`; and others from the same code, which this run has no way to check."""
    if not hit:
        return []

    def kin(cell: Listing, of_data: bool) -> set[tuple[Any, ...]]:
        """Built-in parts have no roles, and count as one."""
        study = cell["settings"].get("study.generate")
        if study is not None:
            return {
                (study,) if of_data else (study, cell["method"], cell["method"] or cell["settings"]["study.analyse"])
            }
        return {(role,) for role, _ in prints.roles(cell) if makes_data(role) == of_data} or {(None, of_data)}

    cells = [cell for own in current_listings(store, prints).values() for cell in own.values()]
    suspect = {each for cell in cells if cell["key"] in hit for each in kin(cell, hit[cell["key"]] == _OTHER_DATA)}
    keys = {cell["key"] for cell in cells if not suspect.isdisjoint(kin(cell, True) | kin(cell, False))}
    return sorted(keys - set(kept))


def account(reuse: Reuse, manifest: Manifest, store: Store) -> str:
    """One line on what is reused, what is computed, and why."""
    cells: dict[str | None, dict[str | None, set[tuple[str, int]]]] = defaultdict(lambda: defaultdict(set))
    for cell in reuse.plan.cells:
        cells[reuse.reasons.get(cell["key"])][cell["method"]].add((cell["name"], cell["factors"]["seed"]))
    kept = [key for key in reuse.plan.jobs if key not in reuse.reasons and store.has_success(key)]
    wanted = shard_range(manifest["reps"], manifest["shard"])
    more = (
        0 if manifest["until"] else sum(stop - start for key in kept for start, stop in gaps(wanted, store.ranges(key)))
    )
    reused = f"Reusing {_in_words(cells.pop(None))}" if None in cells else "Reusing nothing"
    fresh = [f"{_in_words(methods)} ({reason})" for reason, methods in cells.items()]
    fresh += [f"{counted(more, 'more replicate')} of what is reused"] if more else []
    computed = ", ".join(fresh[:5]) + (", and others" if len(fresh) > 5 else "")
    return (
        f"{reused}; computing {computed or ('anything that `until` still needs' if manifest['until'] else 'nothing')}."
    )


def _in_words(cells: Mapping[str | None, Collection[Any]]) -> str:
    """As in "`t`, `z` in 50 cells", from each method's cells."""
    by_count: dict[str, list[str]] = defaultdict(list)
    for method, own in cells.items():
        by_count[counted(len(own), "cell")] += [] if method is None else [f"`{method}`"]
    return " and ".join(f"{', '.join(names)} in {amount}" if names else amount for amount, names in by_count.items())
