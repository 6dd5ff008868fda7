"""Whether recomputed replicates are the stored ones."""

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from simstudy.engine.checksum import ROUND_OFF
from simstudy.engine.rows import CHECKSUM
from simstudy.store.columns import Columns

DIED = "the replicate "  # how the reason begins for a crash or a timeout
_UNCOMPARED = ("replicate", "method", "warning", CHECKSUM)
_NEGLIGIBLE = 1e-12  # what is this small on two processors is their round-off
_FEWEST_FOR_A_TREND, _TREND = 5, 6.0  # in standard errors


@dataclass(frozen=True)
class Pairs:
    """The rows that two tables have for the same replicates."""

    stored: Columns
    fresh: Columns

    @property
    def count(self) -> int:
        return len(np.unique(self.fresh["replicate"]))

    def differing(self, whole_reasons: bool = False) -> dict[str, float]:
        """The columns that differ by more than round-off, each with the share of rows in which it does.

        A failure counts by its kind, as its text may hold an address or a time.
        """
        names = [name for name in self.stored | self.fresh if name not in _UNCOMPARED]
        if not np.array_equal(self.stored["replicate"], self.fresh["replicate"]):
            return dict.fromkeys(names, 0.5)
        shares = {}
        for name in names:
            old, new = self._column(name)
            if name == "failure" and not whole_reasons:
                old, new = (np.array([each and each.partition(": ")[0] for each in side]) for side in (old, new))
            if (differs := differ(old, new)).any():
                shares[name] = float(differs.mean())
        return shares

    def _column(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        either = self.stored.get(name, self.fresh.get(name))
        assert either is not None
        blank = np.full(len(either), None if either.dtype == object else np.nan)
        return self.stored.get(name, blank), self.fresh.get(name, blank)

    def has_shifted(self, name: str, usual: np.ndarray | None, may_drift: bool = False) -> bool:
        """For a column that cannot be expected to repeat: whether it has moved as noise would not move it.

        That is, most values have moved by more than twice the range of the `usual` ones, or they have a trend,
        unless they `may_drift`, as a timing does.
        """
        if not np.array_equal(self.stored["replicate"], self.fresh["replicate"]):
            return False
        old, new = self._column(name)
        if old.dtype == object or new.dtype == object or usual is None:
            return bool(differ(old, new).mean() > 0.5 and (usual is None or self.count >= _FEWEST_FOR_A_TREND))
        if old.dtype.kind != "f":  # a count of iterations, or a status
            return False
        both = np.isfinite(old) & np.isfinite(new)
        if not both.any():
            return bool(differ(old, new).all())
        moves, reach = (new - old)[both], np.ptp(usual[np.isfinite(usual)])
        floor = 1e-6 * (reach + np.abs(old[both]).max()) + _NEGLIGIBLE
        if np.mean(np.abs(moves) > 2 * reach + floor) > 0.5:
            return True
        if may_drift or len(moves) < _FEWEST_FOR_A_TREND:
            return False
        return bool(abs(moves.mean()) > floor + _TREND * moves.std(ddof=1) / math.sqrt(len(moves)))


def differ(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Where two columns differ by more than round-off on the scale of the column."""
    if old.dtype == object or new.dtype == object or old.dtype.kind == "U":
        return np.array([a != b and not (_is_blank(a) and _is_blank(b)) for a, b in zip(old, new, strict=True)], bool)
    sizes = np.abs(old[np.isfinite(old)].astype(float))
    return ~np.isclose(old, new, ROUND_OFF, ROUND_OFF * np.median(sizes) if len(sizes) else 0.0, equal_nan=True)


def _is_blank(value: object) -> bool:
    return value is None or value != value


def paired(stored: Columns, fresh: Columns) -> Pairs:
    """Without the replicates that were timed out in either, which says more of the machine than of the code."""
    replicates = np.intersect1d(stored["replicate"], fresh["replicate"])
    for table in (stored, fresh):
        late = [bool(each) and each.startswith(f"{DIED}took longer") for each in table["failure"][: 10**5]]
        replicates = np.setdiff1d(replicates, table["replicate"][: len(late)][late])
    return Pairs(*(_rows_of(table, replicates) for table in (stored, fresh)))


def _rows_of(table: Columns, replicates: np.ndarray) -> Columns:
    rows = np.isin(table["replicate"], replicates)
    return {name: values[rows] for name, values in table.items()}


def differing_constants(stored: Columns, fresh: Columns) -> Collection[str]:
    """Those of a cell's constants, in the first row of each table, that both have and that differ."""
    found = []
    for name in stored.keys() & fresh.keys():
        old, new = (np.atleast_1d(np.nan if each[name][0] is None else each[name][0]) for each in (stored, fresh))
        if old.shape != new.shape or differ(old, new).any():
            found.append(name)
    return sorted(found)
