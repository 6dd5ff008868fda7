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
    @property
    def has_parameters(self) -> bool: ...
    def parameters(self, pool: str | None = None, where: Where = None) -> pd.DataFrame: ...
    def summary(self, pool: str | None = None, where: Where = None) -> pd.DataFrame: ...
    def pointwise(self, pool: str | None = None, where: Where = None) -> pd.DataFrame: ...
    def replicates(self, where: Where = None, *, first: int | None = None) -> pd.DataFrame: ...
    def samples(self, where: Where = None) -> pd.DataFrame: ...
    def failures(self, tally: bool = False) -> pd.DataFrame: ...
    def warnings(self, tally: bool = False) -> pd.DataFrame: ...
    def verdicts(self) -> pd.DataFrame: ...


def pooled(table: Callable[[str | None, Where], pd.DataFrame], where: Where = None) -> pd.DataFrame:
    """`summary` or `parameters` over all seeds. With one seed, the table that the run has made already will do."""
    by_seed = table(None, where)
    return by_seed.drop(columns="seed") if by_seed["seed"].nunique() == 1 else table("seed", where)
