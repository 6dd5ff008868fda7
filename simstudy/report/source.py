"""What figures and the page need of a study's results."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeAlias

import pandas as pd

from simstudy.analysis.claims import Claim
from simstudy.store.reading import Store

Where: TypeAlias = str | pd.DataFrame | None  # a condition on the factors, or rows of a summary
# From a row of a summary to a table of that cell, so that a figure reads only the cells that it draws.
Read = Callable[[pd.DataFrame], pd.DataFrame]


class Source(Protocol):
    store: Store
    stopped: str | None

    @property
    def kind(self) -> str: ...
    @property
    def notes(self) -> list[str]: ...
    @property
    def claims(self) -> Sequence[Claim]: ...
    def summary(self, pool: str | None = None, where: Where = None) -> pd.DataFrame: ...
    def pointwise(self, pool: str | None = None, where: Where = None) -> pd.DataFrame: ...
    def replicates(self, where: Where = None, *, first: int | None = None) -> pd.DataFrame: ...
    def samples(self, where: Where = None) -> pd.DataFrame: ...
    def failures(self, tally: bool = False) -> pd.DataFrame: ...
    def warnings(self, tally: bool = False) -> pd.DataFrame: ...
    def verdicts(self) -> pd.DataFrame: ...


def pooled_summary(results: Source, where: Where = None) -> pd.DataFrame:
    """With one seed there is nothing to pool, and the summary that the run has made already will do."""
    summary = results.summary(where=where)
    if summary["seed"].nunique() == 1:
        return summary.drop(columns="seed")
    return results.summary("seed", where)
