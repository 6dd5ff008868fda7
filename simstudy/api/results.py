"""`Results`: the tables, verdicts and figures of a store."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from simstudy.analysis import verdicts
from simstudy.analysis.cells import CellData, Entry, catalogue, read_cells
from simstudy.analysis.claims import Claim, as_claims
from simstudy.analysis.measures import Options
from simstudy.analysis.performance import OwnMeasures
from simstudy.analysis.pointwise import pointwise_columns
from simstudy.api.frames import early, ordered, select, stacked
from simstudy.api.reading import Reading, shortfall
from simstudy.engine.cells import Columns
from simstudy.engine.manifest import check_compatible
from simstudy.engine.store import Store, open_store
from simstudy.engine.writer import write_atomically
from simstudy.errors import InputError, one_of, unknown, whole
from simstudy.report.source import Where
from simstudy.report.tables import to_csv

if TYPE_CHECKING:
    from matplotlib.figure import Figure

log = logging.getLogger("simstudy")

Folder = str | os.PathLike[str]


class Results:
    """What a run left in its store. Every table is a plain DataFrame.

    `where` selects cells by their factors, as in "sigma > 0 and model == 'fourier'", or as rows of a summary.
    `pool="seed"` treats the replicates of all seeds as one sample.
    """

    def __init__(self, store: Store, stopped: str | None = None) -> None:
        self.store = store
        self.stopped = stopped  # why cells were given up on, with the traceback

    def __repr__(self) -> str:
        place = ", ".join(map(str, self.store.folders)) or "memory"
        return f"<Results of a {self.kind} study in {place}: {len(self._entries(None))} cells>"

    @property
    def kind(self) -> str:
        return str(self.store.manifests[-1]["kind"])

    @property
    def claims(self) -> list[Claim]:
        """Those of each folder's latest run."""
        latest = {manifest.get("folder"): manifest["claims"] for manifest in self.store.manifests}
        return list(dict.fromkeys(claim for claims in latest.values() for claim in as_claims(claims)))

    @cached_property
    def _catalogues(self) -> dict[bool, list[Entry]]:
        return {}

    def _entries(self, pool: str | None, where: Where = None) -> list[Entry]:
        if pool is not None:
            one_of("pool", pool, ["seed"])
        if bool(pool) not in self._catalogues:
            self._catalogues[bool(pool)] = catalogue(self.store.manifests, bool(pool))
        return select(self._catalogues[bool(pool)], where)

    def _reading(
        self,
        pool: str | None = None,
        where: Where = None,
        measures: OwnMeasures | None = None,
        **options: Any,
    ) -> Reading:
        for name in options:
            one_of("summary option", name, vars(Options()))
        if self.kind == "regression" and (measures or options):
            raise InputError(f"`{next(iter(options), 'measures')}` applies to users' studies, not to regression.")
        settings = Options(**self.store.manifests[-1]["options"] | options)
        if self.kind != "regression" and settings.reference not in self._methods:
            if settings.reference is not None:
                log.warning(
                    "%s `relprec` is left empty.", unknown("reference method", settings.reference, self._methods)
                )
            else:
                settings = replace(settings, reference=next(iter(self._methods), None))
        return Reading(self.store, self.kind, self._entries(pool, where), settings, measures)

    @cached_property
    def _methods(self) -> list[str]:
        """In the order in which they first appear, so that every cell has the same default reference."""
        found = (cell.columns(["method"]).get("method", ()) for cell in read_cells(self.store, self._entries(None)))
        return list(
            dict.fromkeys(
                name for column in found if len(column) for name in pd.unique(column) if isinstance(name, str)
            )
        )

    @cached_property
    def _summary(self) -> pd.DataFrame:
        return ordered(self._reading().records())

    def summary(
        self,
        pool: str | None = None,
        where: Where = None,
        measures: OwnMeasures | None = None,
        **options: Any,
    ) -> pd.DataFrame:
        """One row per cell; in a user's study, per cell, method and target. Column `c` has `c_mcse`.

        For a user's study, `measures` adds named functions of a row's replicates, with a bootstrap MCSE, and
        `options` are `level`, `null`, `reference`, `mcse` and `power`.
        """
        if pool is None and where is None and not (measures or options):
            return self._summary.copy()
        return ordered(self._reading(pool, where, measures, **options).records())

    def pointwise(self, pool: str | None = None, where: Where = None) -> pd.DataFrame:
        """The measures of a regression study per cell and scored point."""
        if self.kind != "regression":
            raise InputError("Only a regression study has points; use `summary()`.")
        return stacked((cell, pointwise_columns(cell)) for cell in self._reading(pool, where).cells)

    def replicates(
        self, where: Where = None, columns: Sequence[str] | None = None, *, first: int | None = None
    ) -> pd.DataFrame:
        """One row per replicate, and per method and target.

        `columns` keeps only those, beside the factors; `first` reads only that many replicates of each cell.
        """
        wanted = None if columns is None else ["replicate", *([columns] if isinstance(columns, str) else columns)]
        store = self.store if first is None else self.store.head(whole("first", first))
        cells = read_cells(store, self._entries(None, where))
        table = stacked((cell, early(cell.columns(wanted), first)) for cell in cells)
        for name in wanted or ():
            if name not in table and len(table):
                raise unknown("column", name, cells[0].columns())
        return table

    def failures(self, tally: bool = False) -> pd.DataFrame:
        """One row per failure, with its `reason`; or with `tally`, one row per reason, with its `count`."""
        return self._events("failure", tally)

    def warnings(self, tally: bool = False) -> pd.DataFrame:
        """The warnings that replicates raised, in the form of `failures`."""
        return self._events("warning", tally)

    def _events(self, kind: str, tally: bool) -> pd.DataFrame:
        def happened(cell: CellData) -> Columns:
            rows = np.flatnonzero(pd.notna(cell.columns([kind]).get(kind, np.empty(0))))
            columns = cell.columns(["replicate", kind] if self.kind == "regression" else None) if len(rows) else {}
            texts = {name: values for name, values in columns.items() if values.dtype == object}
            labels = {name: values[rows] for name, values in texts.items() if name not in ("failure", "warning")}
            return {"replicate": columns["replicate"][rows], **labels, "reason": texts[kind][rows]} if columns else {}

        cells = self._reading().cells
        table = stacked((cell, happened(cell)) for cell in cells)
        if table.empty:
            table = pd.DataFrame(columns=[*cells[0].entry.labels, "replicate", "reason"])
        if not tally:
            return table
        by = [name for name in ("method", "reason") if name in table]
        counts = table.groupby(by, dropna=False, sort=False).size().reset_index(name="count")
        return counts.sort_values("count", ascending=False, kind="stable", ignore_index=True)

    def samples(self, where: Where = None) -> pd.DataFrame:
        """The first few fits of each cell of a regression study; each value is an array over the points."""

        def with_points(cell: CellData) -> Columns:
            samples, constants = cell.samples(), cell.constants()
            curves = {name: np.empty(len(samples["replicate"]), object) for name in ("x", "true_value") if samples}
            for name, values in curves.items():
                values.fill(constants.get("x" if name == "x" else "truth"))
            return samples | curves

        return stacked((cell, with_points(cell)) for cell in self._reading(None, where).cells)

    @cached_property
    def _verdicts(self) -> pd.DataFrame:
        reading, rows = self._reading("seed"), []
        for claim in self.claims:
            try:
                rows.append(reading.verdict(claim))
            except InputError as error:  # the results are worth having all the same
                rows.append(verdicts.unjudged(claim, str(error)))
        return pd.DataFrame(rows, columns=list(verdicts.COLUMNS))

    def verdicts(self, *claims: Any) -> pd.DataFrame:
        """One row per claim, pooled over seeds: the study's own claims, or those passed in."""
        if not claims:
            return self._verdicts.copy()
        return pd.DataFrame(list(map(self._reading("seed").verdict, as_claims(claims))), columns=list(verdicts.COLUMNS))

    @cached_property
    def notes(self) -> list[str]:
        """What a reader of the tables should know."""
        notes = [shortfall(self.store)]
        if self.kind == "regression" and any(cell.constants().get("on_design") for cell in self._reading().cells):
            notes.append(
                "Some cells are scored at the design's own points, where the mean variance of a least-squares fit "
                "equals qσ²/n by construction: agreement with that formula there tests nothing."
            )
        return [note for note in notes if note]

    def save_tables(self, folder: Folder) -> None:
        """Write summary.csv, and verdicts.csv if there are claims."""
        write_atomically(Path(folder, "summary.csv"), to_csv(self._summary).encode())
        if self.claims:
            write_atomically(Path(folder, "verdicts.csv"), to_csv(self._verdicts).encode())
        else:
            Path(folder, "verdicts.csv").unlink(missing_ok=True)

    def plot(self, name: str | Sequence[str], **options: Any) -> "Figure":
        """One of the report's figures by name, or any measure against a factor: plot("coverage", x="n")."""
        from simstudy.report.gallery import draw

        return draw(self, name, **options)

    def figures(self) -> dict[str, "Figure"]:
        """The figures that suit this study, by name."""
        from simstudy.report.gallery import standard_figures

        return {each.name: each.figure for each in standard_figures(self)}

    def report(self, folder: Folder | None = None) -> Path:
        """Write report.html, and its figures as PDF and PNG under figures/. By default, in the run's folder."""
        from simstudy.report.page import write_report

        if folder is None and not self.store.folders:
            raise InputError("These results are in memory, so `report` needs a folder to write to.")
        return write_report(self, Path(folder or self.store.folders[0]))


def load(*folders: Folder | Sequence[Folder]) -> Results:
    """The results in one folder or several, even while a run is going. No replicate is counted twice."""
    paths = [Path(each) for given in folders for each in ([given] if isinstance(given, str | os.PathLike) else given)]
    for path in paths:
        if not any(path.glob("manifests/*.json")):
            cause = "holds no simstudy results" if path.is_dir() else "is not a folder"
            raise InputError(f"`{path}` {cause}; name the `out` folder of a run.")
    store = open_store(list(dict.fromkeys(paths)))
    if not store.manifests:
        raise InputError("No sound manifest was found; running the study again into its folder rewrites it.")
    check_compatible(store.manifests, " and ".join(map(str, paths)), "load them one at a time")
    if missing := shortfall(store):
        log.warning(missing)
    return Results(store)
