"""Factors, returned values and measures share the columns of a table, so each gets a name that no other has."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from simstudy.analysis.catalogue import catalogue
from simstudy.analysis.measures import NAMES, ROLES, YIELDING, possible_measures
from simstudy.errors import InputError
from simstudy.store.reading import Store

COUNTS = ("reps", "n_failed", "failure_rate", "n_warned", "nsim")
STUDY_COLUMNS = (*COUNTS, *NAMES)


def beside_factors(returned: Collection[str], factors: Collection[str]) -> dict[str, str]:
    """The column of each returned name in a table of replicates. `seed` is a factor even where seeds are pooled."""
    factors = {*factors, "seed"}
    taken = {*factors, *returned}
    return {name: _unused(name, "_returned", taken) if name in factors else name for name in returned}


def _clashes(name: str, taken: Collection[str]) -> bool:
    """A column `c` also lays claim to `c_mcse`."""
    return name in taken or f"{name}_mcse" in taken or name.removesuffix("_mcse") in taken


def _unused(name: str, suffix: str, taken: set[str]) -> str:
    """The name with as many suffixes as it takes to be new. It is then taken."""
    name += suffix
    while _clashes(name, taken):
        name += suffix
    taken.add(name)
    return name


@dataclass(frozen=True)
class _Columns:
    """What one returned name is called in a summary."""

    label: str  # if it is text
    mean: str  # if it is a number
    count: str  # how many replicates have the number


@dataclass(frozen=True)
class Naming:
    """The columns of a summary. Factors keep their names, then simstudy's own columns, then what was returned.

    `returned` holds the names from every cell, so that a column means the same in all its rows.
    """

    factors: Collection[str]
    returned: Collection[str]

    @cached_property
    def ours(self) -> dict[str, str]:
        taken = {*self.factors, *self.returned, *STUDY_COLUMNS}
        ours = {}
        for name in STUDY_COLUMNS:
            is_taken = _clashes(name, self.factors) or (name in YIELDING and _clashes(name, self.returned))
            ours[name] = _unused(name, "_measured", taken) if is_taken else name
        return ours

    @cached_property
    def _reserved(self) -> set[str]:
        """A measure that the study returns too little for leaves its name free, as for a `power` of one's own."""
        return {*self.factors, *(self.ours[name] for name in (*COUNTS, *possible_measures(self.returned)))}

    @cached_property
    def in_replicates(self) -> dict[str, str]:
        return beside_factors(self.returned, self.factors)

    @cached_property
    def of(self) -> Mapping[str, _Columns]:
        every = {*self.factors, *self.ours.values(), *self.in_replicates.values()}
        labelling = {*self.factors, *self.ours.values()}
        taken, columns = set(every), {}
        for returned, name in self.in_replicates.items():
            is_an_error = name.endswith("_mcse") and name.removesuffix("_mcse") in every
            label = _unused(name, "_returned", taken) if is_an_error or _clashes(name, labelling) else name
            mean = _unused(name, "_mean", taken) if is_an_error or _clashes(name, self._reserved) else name
            columns[returned] = _Columns(label, mean, _unused(mean, "_nsim", taken))
        return columns

    def label(self, name: str) -> str:
        """Where one method gave text and another a number, the store has already given the text a name of its own."""
        return self.of[name].label if name in self.of else name

    def check_own(self, names: Iterable[object], others: Iterable[str] = ()) -> None:
        """Measures that a user adds to a finished study can simply be asked for again under another name."""
        extras = [each for name, each in self.of.items() if name not in ROLES]
        taken = self._reserved | {name for each in extras for name in (each.label, each.mean, each.count)}
        taken = (taken - {self.ours[name] for name in YIELDING}) | set(others)
        for name in map(str, names):
            if _clashes(name, taken) or name.removesuffix("_mcse") in set(STUDY_COLUMNS) - {name}:
                raise InputError(f"The summary already has a column `{name}` or its MCSE; rename that measure.")
            taken.add(name)


def naming_of(store: Store) -> Naming:
    """That of a whole study, whichever of its cells are read."""
    entries = catalogue(store.manifests)
    keys = (key for entry in entries for key in entry.keys)
    return Naming(entries[0].labels, store.column_names(keys))
