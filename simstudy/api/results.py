"""`Results`: the tables, verdicts and figures of a store."""

import logging
import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from simstudy.analysis.catalogue import Entry, catalogue
from simstudy.analysis.cells import CellData, read_cells
from simstudy.analysis.claims import Claim, as_claims
from simstudy.analysis.measures import OPTIONS
from simstudy.analysis.naming import naming_of
from simstudy.analysis.parameters import ParameterSummariser, by_target, recorded_targets
from simstudy.analysis.summariser import OwnMeasures, Summariser
from simstudy.analysis.verdicts import Verdict, unjudged
from simstudy.api.evidence import Judge
from simstudy.api.soundness import NOT_REPRODUCIBLE, check_distinct, is_reproducible, outdated, shortfall
from simstudy.api.tables import early, list_events, select, stacked, summariser_of, tally_events
from simstudy.engine.manifest import check_one_kind
from simstudy.engine.versions import current, open_store
from simstudy.errors import InputError, one_of, unknown, whole
from simstudy.report.source import Where
from simstudy.report.tables import to_csv
from simstudy.store.columns import Columns
from simstudy.store.reading import Store
from simstudy.store.writing import write_atomically

if TYPE_CHECKING:
    from matplotlib.figure import Figure

log = logging.getLogger("simstudy")

Folder = str | os.PathLike[str]


class Results:
    """What a run left in its store, from `run` or `load`. Every table is a plain DataFrame.

    In its methods, `where` selects cells by their factors, as in "sigma > 0 and model == 'fourier'", or as rows of
    a summary; and `pool="seed"` treats the replicates of all seeds as one sample.

    Examples
    --------
    >>> import simstudy as ss
    >>> ss.run(ss.regression_study(grid={"n": [50, 200]}), reps=10, progress=False)
    <Results of a regression study in memory: 2 cells>
    """

    def __init__(self, store: Store, stopped: str | None = None, account: str | None = None) -> None:
        self.store = store
        self.stopped = stopped  # why cells were given up on, with the traceback
        self.account = account  # what the run reused from its folder, what it computed, and why
        self._catalogues: dict[str | None, list[Entry]] = {}  # by `pool`
        check_distinct(store, self._entries("seed"))

    def __repr__(self) -> str:
        place = ", ".join(map(str, self.store.folders)) or "memory"
        return f"<Results of a {self.kind} study in {place}: {len(self._entries())} cells>"

    @property
    def kind(self) -> str:
        return str(self.store.manifests[-1]["kind"])

    @property
    def claims(self) -> list[Claim]:
        """Those of each folder's latest run."""
        latest = {manifest.get("folder"): manifest["claims"] for manifest in self.store.manifests}
        return list(dict.fromkeys(claim for claims in latest.values() for claim in as_claims(claims)))

    def _entries(self, pool: str | None = None, where: Where = None) -> list[Entry]:
        if pool is not None:
            one_of("pool", pool, ["seed"])
        if pool not in self._catalogues:
            self._catalogues[pool] = catalogue(self.store.manifests, pooled=pool is not None)
        return select(self._catalogues[pool], where)

    def _cells(self, pool: str | None, where: Where, columns: Sequence[str] | None = None) -> list[CellData]:
        return read_cells(self.store, self._entries(pool, where), columns)

    def _summariser(
        self,
        pool: str | None = None,
        where: Where = None,
        measures: OwnMeasures | None = None,
        of_parameters: bool = False,
        options: Mapping[str, Any] | None = None,
    ) -> Summariser:
        for name in options or ():
            one_of("summary option", name, OPTIONS)
        if not of_parameters:
            return summariser_of(self.kind)(self.store, self._entries(pool, where), options or {}, measures)
        entries = by_target(self._entries(pool), self._targets)
        return ParameterSummariser(self.store, entries and select(entries, where), options or {}, measures)

    @cached_property
    def _targets(self) -> dict[str, list[str]]:
        return recorded_targets(self.store, self._entries())

    @property
    def has_parameters(self) -> bool:
        """Whether any cell recorded what `parameters()` needs."""
        return any(self._targets.values())

    @cached_property
    def _summary(self) -> pd.DataFrame:
        return self._summariser().table()

    def summary(
        self,
        pool: str | None = None,
        where: Where = None,
        measures: OwnMeasures | None = None,
        **options: Any,
    ) -> pd.DataFrame:
        """One row per cell; in a user's study, per cell, method and target. Column `c` has `c_mcse`.

        Parameters
        ----------
        pool, where
            See `Results`.
        measures
            For a user's study, named functions of a row's replicates. Each gets a bootstrap MCSE.
        **options
            For a user's study, `level`, `null`, `reference`, `mcse` and `power`. At another `level` than the study's,
            what rests on a returned `lower` and `upper` is left empty.

        Examples
        --------
        >>> import simstudy as ss
        >>> results = ss.run(ss.regression_study(n=50), reps=100, seed=[0, 1], progress=False)
        >>> results.summary(pool="seed")["reps"].tolist()
        [200]
        """
        if pool is None and where is None and not (measures or options):
            return self._summary.copy()
        return self._summariser(pool, where, measures, options=options).table()

    @cached_property
    def _parameters(self) -> pd.DataFrame:
        return self._summariser(of_parameters=True).table()

    def parameters(
        self, pool: str | None = None, where: Where = None, measures: OwnMeasures | None = None, **options: Any
    ) -> pd.DataFrame:
        """One row per cell of a regression study and `target`: a parameter, or a function of the parameters.

        Beside its `true_value` are the measures of a user's study, such as `bias`, `coverage` and `width`.

        Parameters
        ----------
        pool, where, measures
            As in `summary`; `where` may also use `target`.
        **options
            `null`, `mcse` and `power`, as in `summary`.

        Examples
        --------
        >>> import simstudy as ss
        >>> study = ss.regression_study(truth={"name": "formula", "expr": "1 + 2*x"}, model="linear", parameters=True)
        >>> ss.run(study, reps=100, progress=False).parameters()[["target", "true_value"]]
          target  true_value
        0     b0         1.0
        1     b1         2.0
        """
        if pool is None and where is None and not (measures or options):
            return self._parameters.copy()
        return self._summariser(pool, where, measures, True, options).table()

    def pointwise(self, pool: str | None = None, where: Where = None) -> pd.DataFrame:
        """The measures of a regression study per cell and scored point.

        Examples
        --------
        >>> import simstudy as ss
        >>> results = ss.run(ss.regression_study(points=[0.2, 0.7]), reps=100, progress=False)
        >>> results.pointwise()["x"].tolist()
        [0.2, 0.7]
        """
        summariser = self._summariser(pool, where)
        return stacked((cell, summariser.at_points(cell)) for cell in self._cells(pool, where, ["ise"]))

    def replicates(
        self, where: Where = None, columns: Sequence[str] | None = None, *, first: int | None = None
    ) -> pd.DataFrame:
        """One row per replicate, and per method and target.

        Parameters
        ----------
        where
            See `Results`.
        columns
            Keep only these, beside the factors.
        first
            Read only this many replicates of each cell.

        Examples
        --------
        >>> import simstudy as ss
        >>> results = ss.run(ss.regression_study(), reps=100, progress=False)
        >>> results.replicates(columns=["ise"], first=3)["replicate"].tolist()
        [0, 1, 2]
        """
        names = [columns] if isinstance(columns, str) else columns
        store = self.store if first is None else self.store.head(whole("first", first))
        entries = self._entries(None, where)
        stored = wanted = None
        if names is not None:
            returned_as = {new: old for old, new in naming_of(store).in_replicates.items()}
            stored = [returned_as.get(name, name) for name in names]
            wanted = ["replicate", *stored]
        table = stacked((cell, early(cell.columns(wanted), first)) for cell in read_cells(store, entries, stored))
        for name in names or ():
            if name not in table and len(table):
                raise unknown("column", name, store.column_names(entries[0].keys))
        return table

    def failures(self, tally: bool = False) -> pd.DataFrame:
        """One row per failure, with its `reason`; or with `tally`, one row per reason, with its `count`.

        Examples
        --------
        >>> import simstudy as ss
        >>> study = ss.Study(lambda rng: rng.integers(9), lambda data: {"estimate": 1 / int(data)})
        >>> ss.run(study, reps=50, n_jobs=1, progress=False).failures(tally=True)["reason"].tolist()
        ['ZeroDivisionError: division by zero']
        """
        return self._events("failure", tally)

    def warnings(self, tally: bool = False) -> pd.DataFrame:
        """The warnings that replicates raised, in the form of `failures`.

        Examples
        --------
        >>> import simstudy as ss
        >>> ss.run(ss.regression_study(), reps=10, progress=False).warnings().empty
        True
        """
        return self._events("warning", tally)

    def _events(self, kind: str, tally: bool) -> pd.DataFrame:
        if tally:
            return tally_events(self.store, self._entries(), kind)
        columns = [kind] if summariser_of(self.kind).has_parts else None  # only a user's own rows have labels
        return list_events(self.store, self._entries(), kind, columns)

    def samples(self, where: Where = None) -> pd.DataFrame:
        """The first few fits of each cell of a regression study; each value is an array over the points.

        Examples
        --------
        >>> import simstudy as ss
        >>> ss.run(ss.regression_study(points=20), reps=10, progress=False).samples()["prediction"][0].shape
        (20,)
        """
        return stacked((cell, _samples_with_points(cell)) for cell in self._cells(None, where))

    def _judge(self, claims: Sequence[Claim]) -> Judge:
        return Judge(lambda claim: self._summariser("seed", of_parameters=claim.parameters), claims)

    @cached_property
    def _verdicts(self) -> pd.DataFrame:
        judge = self._judge(self.claims)
        rows = []
        for claim in judge.claims:
            try:
                rows.append(judge.verdict(claim))
            except InputError as error:  # the results are worth having all the same
                rows.append(unjudged(claim, str(error)))
        return pd.DataFrame(rows, columns=list(Verdict._fields))

    def verdicts(self, *claims: Any) -> pd.DataFrame:
        """One row per claim, pooled over seeds: the study's own claims, or those passed in.

        Examples
        --------
        >>> import simstudy as ss
        >>> results = ss.run(ss.regression_study(grid={"n": [50, 200]}), reps=100, progress=False)
        >>> results.verdicts("diff(imse, n) < 0", "coverage < 0.5")["verdict"].tolist()
        ['supported', 'contradicted']
        """
        if not claims:
            return self._verdicts.copy()
        judge = self._judge(as_claims(claims))
        return pd.DataFrame([judge.verdict(claim) for claim in judge.claims], columns=list(Verdict._fields))

    @cached_property
    def notes(self) -> list[str]:
        """What a reader of the tables should know."""
        notes = [outdated(self.store), shortfall(self.store)]
        notes += [None if is_reproducible(self.store, self._entries()) else NOT_REPRODUCIBLE]
        return [*filter(None, notes), *self._summariser().notes()]

    def save_tables(self, folder: Folder) -> None:
        """Write summary.csv; and parameters.csv and verdicts.csv, if there are any.

        A run's own folder gets all of its cells' rows.

        Examples
        --------
        >>> import simstudy as ss
        >>> import tempfile
        >>> ss.run(ss.regression_study(), reps=10, progress=False).save_tables(folder := tempfile.mkdtemp())
        >>> os.listdir(folder)
        ['summary.csv']
        """
        is_part = self.store.has_others and Path(folder) in self.store.folders
        whole = Results(current(open_store([Path(folder)]))) if is_part else self
        tables = {
            "summary.csv": whole._summary,
            "parameters.csv": whole._parameters if whole.has_parameters else None,
            "verdicts.csv": self._verdicts if self.claims else None,
        }
        for name, table in tables.items():
            if table is not None:
                write_atomically(Path(folder, name), to_csv(table).encode())
            elif name == "verdicts.csv":  # they would be those of another run's claims
                Path(folder, name).unlink(missing_ok=True)

    def plot(self, name: str | Sequence[str], **options: Any) -> "Figure":
        """One of the report's figures by name, or any measure against a factor: plot("coverage", x="n").

        Examples
        --------
        >>> import simstudy as ss
        >>> results = ss.run(ss.regression_study(grid={"n": [50, 200]}), reps=10, progress=False)
        >>> len(results.plot("coverage", x="n").axes)
        1
        """
        from simstudy.report.figures import draw

        return draw(self, name, **options)

    def figures(self) -> dict[str, "Figure"]:
        """The figures that suit this study, by name.

        Examples
        --------
        >>> import simstudy as ss
        >>> figures = ss.run(ss.regression_study(), reps=10, progress=False).figures()
        >>> "fits" in figures
        True
        """
        from simstudy.report.figures import standard_figures

        return {name: figure for name, _, figure in standard_figures(self)}

    def report(self, folder: Folder | None = None) -> Path:
        """Write report.html, and its figures as PDF and PNG under figures/. By default, in the run's folder.

        Examples
        --------
        >>> import simstudy as ss
        >>> import tempfile
        >>> ss.run(ss.regression_study(), reps=10, progress=False).report(tempfile.mkdtemp()).name
        'report.html'
        """
        from simstudy.report.page import write_report

        if folder is None and not self.store.folders:
            raise InputError("These results are in memory, so `report` needs a folder to write to.")
        return write_report(self, Path(folder or self.store.folders[0]))


def _samples_with_points(cell: CellData) -> Columns:
    """A cell's sample fits, each with the points and the truth beside it."""
    samples = dict(cell.samples())
    if samples:
        constants = cell.constants
        for name, values in (("x", constants.inputs.get("x")), ("true_value", constants.truth)):
            samples[name] = np.empty(len(samples["replicate"]), object)
            samples[name].fill(values)
    return samples


def load(*folders: Folder | Sequence[Folder]) -> Results:
    """All the cells in one folder or several, even while a run is going, in their latest version.

    Parameters
    ----------
    *folders
        The `out` folders of runs, or lists of them. No replicate is counted twice.

    Examples
    --------
    >>> import simstudy as ss
    >>> import tempfile
    >>> _ = ss.run(ss.regression_study(), reps=10, out=(folder := tempfile.mkdtemp()), progress=False)
    >>> ss.load(folder).summary()["reps"].tolist()
    [10]
    """
    paths: list[Path] = []
    for given in folders:
        paths += [Path(given)] if isinstance(given, str | os.PathLike) else map(Path, given)
    for path in paths:
        if not any(path.glob("manifests/*.json")):
            cause = "holds no simstudy results" if path.is_dir() else "is not a folder"
            raise InputError(f"`{path}` {cause}; name the `out` folder of a run.")
    store = open_store(list(dict.fromkeys(paths)))
    if not store.manifests:
        raise InputError("No sound manifest was found; running the study again into its folder rewrites it.")
    check_one_kind(store.manifests, " and ".join(map(str, paths)), "load them one at a time")
    store = current(store)
    for note in filter(None, (outdated(store), shortfall(store))):
        log.warning(note)
    return Results(store)
