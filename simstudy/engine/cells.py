"""The engine's view of a study: cells, each with a recipe."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from simstudy.engine.streams import Scope
from simstudy.store.columns import Output


def makes_data(role: str) -> bool:
    """Whether the data depend on this part of a recipe's code, such as "generate" or "truth bump"."""
    return role.partition(" ")[0] not in ("analyse", "model", "method")


@dataclass(frozen=True)
class Workload:
    """What the runner must know to schedule a recipe."""

    stream: str  # names the random stream: a digest of data factors alone
    data: str  # cells that agree on this share one draw
    batch: int = 1  # replicates per stream
    divisible: bool = True  # part of a batch costs only its share
    seconds: float | None = None  # per replicate, roughly; None for Python code, which needs processes
    prepared_bytes: int = 0
    fit: str | None = None  # cells that agree on this and on the data share one fit, if they run together

    @property
    def is_python(self) -> bool:
        return self.seconds is None

    @property
    def unit(self) -> int:
        """The fewest replicates that are worth running by themselves."""
        return 1 if self.divisible else self.batch


class Recipe(Protocol):
    """How one cell's replicates are made. It is pickled to reach other processes."""

    @property
    def workload(self) -> Workload: ...

    @property
    def code(self) -> Mapping[str, Any]:
        """The users' functions and objects that the results depend on, by role.

        A role is a kind, such as "analyse", then words that tell its value from the others of that kind. So if two
        runs have different code in one role, that code has been edited.
        """

    def prepare(self) -> Any:
        """The work that all replicates share, whatever the seed."""

    def prepare_to_draw(self) -> Any:
        """As much of that as `draw` needs."""

    def draw(self, prepared: Any, rng: np.random.Generator, scope: Scope) -> Any:
        """The data of one whole batch."""

    def analyse(self, prepared: Any, data: Any, scope: Scope) -> Any:
        """Results for the replicates `scope.start` to `scope.stop` of that batch."""

    def collect(self, prepared: Any, results: list[Any]) -> Output:
        """Consecutive results of `analyse`, as tables."""

    def show(self, data: Any, row: int) -> Any:
        """One replicate of a batch, as a user would want to see it."""


@dataclass(frozen=True)
class Cell:
    """`factors` are the columns that name the cell; `settings` are all that its results depend on.

    A cell with named methods is listed once for each.
    """

    factors: Mapping[str, Any]
    settings: Mapping[str, Any]
    recipe: Recipe
    seed: int | None = None  # None leaves it to the run
    method: str | None = None
    depends_on: Mapping[str, Any] | None = None  # those settings that this method's results depend on, if not all


def count_cells(cells: Sequence[Cell], seeds: int = 1) -> int:
    """How many cells these are, whatever their methods, with that many `seeds` for those that have none."""
    return sum(seeds if cell.seed is None else 1 for cell in cells if cell.method == cells[0].method)


@dataclass(frozen=True)
class Job:
    """A cell and a method, with the seed and code settled. `key` names its results in a store."""

    key: str
    setup: str  # the same for every seed
    data: str  # jobs that agree on this and on the seed share one draw
    seed: int
    recipe: Recipe
    method: str | None = None
    generators: Sequence[tuple[str, Any]] = ()  # those that its code holds, and must not draw from, with their names
    is_stored: bool = False  # so a later run will need to know whether anything has changed
