"""Which of a store's results are current. Those of an earlier version of the code stay on disk, out of every table."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from simstudy.engine.checksum import ROUND_OFF, checksum
from simstudy.engine.edits import Change, Writes, changes
from simstudy.engine.fingerprint import Graph
from simstudy.engine.manifest import Listing, Manifest
from simstudy.store.columns import ROLES, Columns
from simstudy.store.migration import migrate
from simstudy.store.reading import Store, Stretch, open_folders

Slot = tuple[str, str | None, int, Any]  # a cell's name, a method, a seed and a case: one place in the tables
# What a run got for replicate 0, as checksums: of its "data", and of some of its "results" by column.
Witness = Mapping[str, Any]

_TELLING = (*ROLES, "ise")  # columns that are not timings or the like


def open_store(folders: Sequence[Path]) -> Store:
    """All that some folders hold, of every version."""
    return migrate(open_folders(folders))


def slot(cell: Listing) -> Slot:
    return cell["name"], cell["method"], cell["factors"]["seed"], cell["factors"].get("case")


@dataclass
class Fingerprints:
    """Those of some manifests, and what their code has been seen to change."""

    graphs: Mapping[str, Graph]
    writes: Writes
    _changes: dict[tuple[str, str, str], list[Change]] = field(default_factory=dict)

    @classmethod
    def of(cls, store: Store, more: Mapping[str, Graph] | None = None) -> "Fingerprints":
        graphs = {name: graph for manifest in store.manifests for name, graph in manifest["code"].items()}
        return cls(graphs | dict(more or {}), Writes(store.writes))

    def roles(self, cell: Listing) -> Iterator[tuple[str, str]]:
        """Each role in a cell's code, with the fingerprint that holds it."""
        return ((role, name) for name in cell["code"] for role in self.graphs[name]["roots"])

    def variables(self, cell: Listing) -> Iterator[tuple[str, str]]:
        """Likewise for the global variables and functions that it reaches."""
        return ((variable, name) for name in cell["code"] for variable in self.graphs[name]["variables"])

    def edit(self, old: str, new: str, role: str, cell: Listing) -> Change | None:
        """The first difference between two fingerprints that could matter to this cell."""
        if old == new:
            return None
        if (old, new, role) not in self._changes:
            self._changes[old, new, role] = list(changes(self.graphs[old], self.graphs[new], role))
        levels = set(map(str, cell["settings"].values()))
        return next((each for each in self._changes[old, new, role] if self.writes.is_edit(each, levels)), None)


def current_listings(store: Store, prints: Fingerprints) -> dict[Slot, dict[str, Listing]]:
    """For each place in the tables, each folder's newest listing whose code is that of the newest run with such code.

    The newest of them all comes first.
    """
    found: dict[Slot, dict[str, Listing]] = defaultdict(dict)
    latest: dict[tuple[Any, str], set[str]] = {}  # by study and role
    superseded: set[tuple[str, str]] = set()
    settings_of: dict[str, Collection[str]] = {}  # by key
    for manifest in reversed(store.manifests):
        folder, own = manifest["folder"], defaultdict(set)
        for cell in manifest["cells"]:
            study, is_stale = cell["settings"].get("study.generate"), False
            for role, name in (*prints.roles(cell), *prints.variables(cell)):
                if (study, role) not in latest:
                    own[study, role].add(name)
                elif name not in latest[study, role]:
                    is_stale = is_stale or all(prints.edit(name, each, role, cell) for each in latest[study, role])
            # A cell that has since gained a setting which this method does not take is listed once.
            is_outgrown = settings_of.get(cell["key"], cell["settings"].keys()) != cell["settings"].keys()
            if not (is_stale or is_outgrown or (folder, cell["key"]) in superseded):
                found[slot(cell)].setdefault(folder, cell)
        settings_of = {cell["key"]: cell["settings"].keys() for cell in manifest["cells"]} | settings_of
        latest |= own
        superseded.update((folder, key) for key in manifest["superseded"])
    return found


def current(store: Store) -> Store:
    """The store as its tables show it: one version of each result, joined over folders and shards."""
    found = current_listings(store, Fingerprints.of(store))
    newest = {place: next(iter(cells.values())) for place, cells in found.items()}
    sources: dict[str, dict[tuple[str, str], None]] = defaultdict(dict)
    for place, cells in found.items():
        sources[newest[place]["key"]] |= dict.fromkeys((folder, cell["key"]) for folder, cell in cells.items())
    stretches, dissent = _Witnesses(store).join({key: list(each) for key, each in sources.items()})

    for place in _on_other_data(newest, replace(store, stretches=stretches)):
        del found[place], newest[place]

    last = set(map(slot, store.manifests[-1]["cells"]))
    manifests, left_out, shown = [], set(), {cell["key"] for cell in newest.values()}
    for manifest in store.manifests:
        places = list(map(slot, manifest["cells"]))
        for place, cell in zip(places, manifest["cells"], strict=True):
            is_elsewhere = place in found and manifest["folder"] not in found[place]
            if is_elsewhere or (place not in found and cell["key"] not in shown):
                left_out.add(place)
        is_covered = manifest is not store.manifests[-1] and last.issuperset(places)  # so the last run's order stands
        manifests.append(
            {**manifest, "cells": [] if is_covered else [newest[each] for each in places if each in newest]}
        )
    outdated = {
        (name, seed) for name, _, seed, _ in left_out | {each for each in found if newest[each]["key"] in dissent}
    }
    return replace(store, manifests=manifests, stretches=stretches, outdated=len(outdated))


def _on_other_data(listed: Mapping[Slot, Listing], store: Store) -> list[Slot]:
    """The methods that an earlier run gave other data than the newest run gave another in the same cell."""
    standard: dict[tuple[str, int], Stretch] = {}
    found = []
    for place, cell in listed.items():
        if store.count(cell["key"]) and (first := store.first(cell["key"])).checksum is not None:
            newest = standard.setdefault((cell["name"], cell["factors"]["seed"]), first)
            if newest.run != first.run and not math.isclose(first.checksum, newest.checksum or 0, rel_tol=ROUND_OFF):
                found.append(place)
    return found


def agreed(store: Store) -> Store:
    """One folder's results of every version, less what runs that overlapped wrote under a key and disagree on."""
    (folder,) = map(str, store.folders)
    return replace(store, stretches=_Witnesses(store).join({key: [(folder, key)] for key in store.stretches})[0])


def of_run(store: Store, manifest: Manifest) -> Store:
    """The cells of one run, with the earlier runs that had a share in them."""
    keys = {cell["key"] for cell in manifest["cells"]}
    runs = {each.run for key in keys for each in store.stretches.get(key, ())}
    earlier = [
        {**each, "cells": [], "claims": []} for each in store.manifests if each["run"] in runs - {manifest["run"]}
    ]
    own = set(map(slot, manifest["cells"]))
    has_others = any(slot(cell) not in own for each in store.manifests for cell in each["cells"])
    return replace(store, manifests=[*earlier, dict(manifest)], has_others=has_others)


def witness(first: Stretch, rows: Columns, columns: Collection[str] = _TELLING) -> dict[str, Any]:
    """From the stretch and the rows that begin with replicate 0."""
    own = rows["replicate"] == 0
    results = {name: checksum(values[own]) for name, values in rows.items() if name in columns}
    return {"processor": first.processor, "data": first.checksum, "results": results}


def _agree(first: Witness, second: Witness) -> bool:
    """A fit may magnify another processor's round-off, so there only the data are compared."""
    pairs = [(first["data"], second["data"])]
    if first["processor"] == second["processor"]:
        pairs += [(value, second["results"].get(name)) for name, value in first["results"].items()]
    return all(math.isclose(*pair, rel_tol=ROUND_OFF) for pair in pairs if None not in pair)


@dataclass
class _Witnesses:
    """A run that extends results has checked them. Runs that could not see each other's are compared here."""

    store: Store

    @cached_property
    def _of_shards(self) -> dict[str, Mapping[str, Witness]]:
        return {manifest["run"]: manifest["witnesses"] for manifest in self.store.manifests}

    def join(self, sources: Mapping[str, list[tuple[str, str]]]) -> tuple[dict[str, list[Stretch]], set[str]]:
        """Each key's stretches, from its (folder, key) that agree with the first; and the keys that lost some."""
        held = {
            source: [each for each in self.store.stretches.get(source[1], ()) if each.folder == source[0]]
            for own in sources.values()
            for source in own
        }
        doubtful = [own for own in sources.values() if len(own) > 1 or len(self._starters(own[0][1], held[own[0]])) > 1]
        witnesses = self._read({source: held[source] for own in doubtful for source in own})
        joined: dict[str, list[Stretch]] = defaultdict(list)
        dissent = set()
        for key, own in sources.items():
            standard = next((seen[max(seen)] for source in own if (seen := witnesses.get(source))), None)
            for source in own:
                seen = witnesses.get(source, {})
                against = [run for run, each in seen.items() if standard and not _agree(each, standard)]
                if against:  # of the runs with no witness, only those after the last dissenter are known to be sound
                    has_support = len(against) < len(seen) and max(seen) not in against
                    kept = [each for each in held[source] if each.run not in against]
                    kept = [each for each in kept if each.run in seen or (has_support and each.run > max(against))]
                else:
                    kept = held[source] if source[1] == key or (seen and witnesses.get(own[0])) else []
                joined[key] += kept
                if len(kept) < len(held[source]):
                    dissent.add(key)
        return joined, dissent

    def _starters(self, key: str, stretches: list[Stretch]) -> set[str]:
        return {each.run for each in stretches if each.start == 0 or key in self._of_shards.get(each.run, ())}

    def _read(self, held: Mapping[tuple[str, str], list[Stretch]]) -> dict[tuple[str, str], dict[str, Witness]]:
        """Each source's witnesses, by run. Format 1 names no runs, and has none."""
        found: dict[tuple[str, str], dict[str, Witness]] = defaultdict(dict)
        unread: dict[str, tuple[tuple[str, str], Stretch]] = {}
        for source, stretches in held.items():
            for each in stretches:
                if source[1] in self._of_shards.get(each.run, ()):
                    found[source][each.run] = self._of_shards[each.run][source[1]]
                elif each.start == 0 and each.run:
                    unread[str(len(unread))] = source, each
        apart = Store(stretches={name: [stretch] for name, (_, stretch) in unread.items()})
        for name, rows in apart.read("replicates", unread, ["replicate", *_TELLING]).items():
            source, stretch = unread[name]
            found[source][stretch.run] = witness(stretch, rows)
        return found
