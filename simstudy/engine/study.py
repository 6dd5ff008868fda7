"""A study is two functions and a grid."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

from simstudy.engine.binding import Signature, Step, signature
from simstudy.engine.cells import Cell, Workload, count_cells
from simstudy.engine.describe import describe
from simstudy.engine.fingerprint import holds_code
from simstudy.engine.grids import Settings, check_names, table_of_cells
from simstudy.engine.pairs import Pair
from simstudy.errors import InputError, number, unknown, whole
from simstudy.store.columns import digest
from simstudy.user_code import printable

Function = Callable[..., Any]

_VECTOR_BATCH = 1024


class Study:
    """`generate(rng, **factors)` makes one data set, and `analyse(data, **factors)` returns a dict.

    Each function takes only the factors that it names; `analyse` may also name `rng`.

    Parameters
    ----------
    generate
        Makes one data set from `rng`.
    analyse
        It may yield several dicts, whose strings label the row; or be a dict of named methods, which see the same
        data and fail independently. `estimate`, `estimand`, `se`, `df`, `lower`, `upper` and `p_value` unlock the
        standard measures; any other number gets a mean.
    grid
        Lists of levels to cross, or a table of cells.
    cases
        Named sets of overrides, each with an optional `grid` of its own.
    fixed
        Objects passed by name, like factors, but the same in every cell.
    vectorised
        True, or a batch size. `generate` then takes `size` and makes that many data sets at once, and `analyse`
        returns arrays of that length.
    claims
        What `Results.verdicts` judges.
    level, null, reference
        The intervals' level, the value that `power` tests, and the method that `relprec` compares with.

    Examples
    --------
    >>> import simstudy as ss
    >>> def generate(rng, n):
    ...     return rng.normal(size=n)
    >>> def analyse(data):
    ...     return {"estimate": data.mean(), "estimand": 0}
    >>> study = ss.Study(generate, analyse, grid={"n": [4, 100]})
    >>> ss.run(study, reps=500, n_jobs=1, progress=False).summary()["empse"].round(1).tolist()
    [0.5, 0.1]
    """

    kind: str
    cells: tuple[Cell, ...]
    claims: tuple[Any, ...]
    options: Mapping[str, Any]  # defaults for the summary

    def __init__(
        self,
        generate: Function,
        analyse: Function | Mapping[str, Function],
        grid: Any = None,
        *,
        cases: Mapping[str, Any] | None = None,
        fixed: Mapping[str, Any] | None = None,
        vectorised: bool | int = False,
        claims: Any = (),
        level: float = 0.95,
        null: float = 0.0,
        reference: str | None = None,
    ) -> None:
        batch = _batch(vectorised)
        cells = _pair_cells(generate, analyse, table_of_cells({}, grid, cases), dict(fixed or {}), batch)
        if reference is not None and isinstance(analyse, Mapping) and reference not in analyse:
            raise unknown("reference method", reference, analyse)
        if reference is not None and not isinstance(analyse, Mapping) and "method" in cells[0].factors:
            raise InputError("`reference` compares methods within a cell; make `analyse` a dict of the methods.")
        level, null = number("level", level, above=0, below=1), number("null", null)
        self._set("user", cells, claims, {"level": level, "null": null, "reference": reference})

    @classmethod
    def from_cells(
        cls, kind: str, cells: Iterable[Cell], claims: Any = (), options: Mapping[str, Any] | None = None
    ) -> "Study":
        """A study with recipes of its own. `kind` tells the analysis layer what its store holds."""
        study = cls.__new__(cls)
        study._set(kind, cells, claims, options or {})
        return study

    def _set(self, kind: str, cells: Iterable[Cell], claims: Any, options: Mapping[str, Any]) -> None:
        self.kind, self.cells, self.options = kind, tuple(cells), options
        if not isinstance(claims, list | tuple):
            claims = [claims] if claims else []
        self.claims = tuple(claims)

    def __repr__(self) -> str:
        return f"<{self.kind} study of {count_cells(self.cells)} cells and {len(self.claims)} claims>"


def split_seed(row: Settings) -> tuple[Settings, int | None]:
    """A row without its seed, and the seed if it has one."""
    rest = {name: value for name, value in row.items() if name != "seed"}
    return rest, None if row.get("seed") is None else whole("seed", row["seed"], least=0)


def _batch(vectorised: bool | int) -> int:
    """A vectorised pair's batch size. A false value stays as it was given, since it is part of each cell's key."""
    if vectorised is True:
        return _VECTOR_BATCH
    return whole("vectorised", vectorised) if vectorised else vectorised


def _named_methods(analyse: Any) -> dict[Any, Function]:
    """A lone function is the method None."""
    if not isinstance(analyse, Mapping):
        return {None: analyse}
    if not analyse:
        raise InputError("`analyse` is an empty dict; give it at least one method.")
    methods = {printable(str(name)): function for name, function in analyse.items()}
    if len(methods) < len(analyse):
        raise InputError(f"Two of the methods {list(analyse)} have the same name as text; rename one.")
    return methods


def _pair_cells(generate: Function, analyse: Any, rows: Sequence[Settings], fixed: Settings, batch: int) -> list[Cell]:
    methods = _named_methods(analyse)
    factors = list(dict.fromkeys(name for row in rows for name in row if name != "seed"))
    size = {"size": batch} if batch else {}
    check_names(fixed, "`fixed`")
    for name in [*factors, *fixed]:
        is_factor = name in factors
        if name in size or name == "rng" or (is_factor and name in (*fixed, "reps", "replicate")):
            raise InputError(f"`{name}` cannot be {'a factor' if is_factor else 'fixed'}, as it is taken; rename it.")
    making = signature(generate, "generate", [*factors, *fixed, *size])
    roles = {name: "analyse" if name is None else f"analyse.{name}" for name in methods}
    reading = {name: signature(function, roles[name], ()) for name, function in methods.items()}
    if batch and "size" not in making.takes:
        raise InputError("A vectorised `generate` must take `size`, the number of data sets to make.")
    signatures = {"generate": making} | {roles[name]: each for name, each in reading.items()}
    _check_all_taken([name for name in [*factors, *fixed] if name != "case"], list(signatures.values()))

    study = {"study.generate": describe(generate), "study.vectorised": batch}
    if None in methods:
        study["study.analyse"] = describe(analyse)
    common = {name: describe(value) for name, value in fixed.items()} | study
    takes_case = any("case" in each.takes for each in signatures.values())
    has_code: dict[int, bool] = {}  # by id; the rows hold the very same objects, and outlive this

    def objects(role: str, step: Step, described: Settings) -> Settings:
        """The arguments that hold code of their own."""
        for value in step.keywords.values():
            if id(value) not in has_code:
                has_code[id(value)] = not isinstance(value, str | Real | None) and holds_code(value)
        return {f"{role} {name}={described[name]}": each for name, each in step.keywords.items() if has_code[id(each)]}

    cells = []
    for row, seed in map(split_seed, rows):
        levels = {name: value for name, value in row.items() if name != "case" or takes_case}
        values = levels | fixed | size
        _check_all_given(values, signatures)
        shown = {name: describe(value) for name, value in row.items()}
        settings = {name: shown[name] for name in levels}
        stream = digest(making.pick(settings))
        workload = Workload(stream, data=stream, batch=batch or 1, divisible=not batch)
        described = settings | common
        generator = Step(generate, making.pick(values), making)
        for name, each in reading.items():
            analyser = Step(methods[name], each.pick(values), each)
            role = f"analyse {study.get('study.analyse', name)}"
            code = {"generate": generate, **objects("generate", generator, described)}
            code |= {role: methods[name], **objects(role, analyser, described)}
            taken = {key: described[key] for key in [*generator.keywords, *analyser.keywords] if key not in size}
            pair = Pair(generator, analyser, name, workload, bool(batch), code)
            cells.append(Cell(shown, described, pair, seed, name, taken | study))
    return cells


def _check_all_given(values: Settings, signatures: Mapping[str, Signature]) -> None:
    for role, each in signatures.items():
        for name in each.requires:
            if name not in values:
                raise InputError(f"`{role}` needs `{name}`, which is neither in the grid nor fixed; add it.")


def _check_all_taken(names: Iterable[str], signatures: Sequence[Signature]) -> None:
    taken = sorted({name for each in signatures for name in each.takes} - {"rng"})
    for name in names:
        if name not in taken and not any(each.takes_any for each in signatures):
            offer = f"they take {', '.join(taken)}" if taken else "add it to the arguments of one"
            raise InputError(f"Neither `generate` nor `analyse` takes `{name}`; {offer}.")
