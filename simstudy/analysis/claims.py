"""A claim: a statement about cells, with a margin."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from simstudy.errors import InputError, number, unknown
from simstudy.expressions import Node, parse
from simstudy.expressions.parser import CONSTANTS

# Functions that reach from one cell to those that differ from it in one factor, with their argument counts.
CONTRASTS = (("diff", 2), ("ratio", 2), ("slope", 2), ("at", 3))


@dataclass(frozen=True)
class Claim:
    """A statement about a study's cells, which `Results.verdicts` judges against its Monte Carlo error.

    Parameters
    ----------
    that
        A comparison of arithmetic on summary columns and factors, as in "imse / imse_theory == 1". Between the levels
        of a factor f, paired on shared data: diff(e, f) is e at the next level less e at this one, ratio(e, f) their
        quotient, slope(e, f) the slope of log e on log f, and at(e, f, level) e at that level.
    within
        The margin on left minus right; one-sided for an inequality.
    where
        The cells that it is about.
    pointwise, parameters
        Judge it at every x of `Results.pointwise`, or for every `target` of `Results.parameters`.
    name
        What to call it; by default, `that`.

    Examples
    --------
    >>> import simstudy as ss
    >>> claim = ss.Claim("coverage == level", within=0.05, where="target == 'b1'", parameters=True)
    >>> study = ss.regression_study(truth={"name": "formula", "expr": "x"}, model="linear", parameters=True)
    >>> ss.run(study, progress=False).verdicts(claim)["verdict"].tolist()
    ['supported']
    """

    that: str
    within: float = 0.0
    where: str | None = None
    pointwise: bool = False
    name: str | None = None
    parameters: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "within", number("within", self.within, least=0))
        for key, value in (("pointwise", self.pointwise), ("parameters", self.parameters)):
            if not isinstance(value, bool):
                raise InputError(f"`{key}` must be true or false, not {value!r}.")
        if self.pointwise and self.parameters:
            raise InputError("A claim is about the points or about the parameters; drop `pointwise` or `parameters`.")
        self.comparisons(CONSTANTS)  # any of which may turn out to be a column
        if self.where is not None:
            parse(self.where, known=CONSTANTS)

    @property
    def title(self) -> str:
        return self.name or self.that

    def comparisons(self, known: Container[str]) -> list[Node]:
        """The comparisons that must all hold; "0.93 < coverage < 0.97" has two."""
        pending, found = [parse(self.that, CONTRASTS, known)], []
        while pending:
            node = pending.pop()
            if node.kind == "and":
                pending += reversed(node.arguments)
            elif node.kind in ("==", "<", "<=", ">", ">="):
                found.append(node)
            else:
                raise InputError(f"The claim `{self.that}` must compare a column by ==, <, <=, > or >=.")
        return found


def as_claims(given: Any) -> list[Claim]:
    """Claims from a `Claim`, its text, a mapping of names to their fields (as in YAML), or a list of those."""
    if given is None:
        return []
    if isinstance(given, Claim):
        return [given]
    if isinstance(given, str):
        return [Claim(given)]
    if isinstance(given, list | tuple):
        return [claim for each in given for claim in as_claims(each)]
    if not isinstance(given, Mapping):
        raise InputError(f"`claims` must map names to claims such as {{that: coverage >= 0.9}}, not {given!r}.")
    if isinstance(given.get("that"), str):
        return [_from_fields(given)]
    return [_named(str(name), body) for name, body in given.items() if body is not None]


def _from_fields(given: Mapping[str, Any]) -> Claim:
    known = [field.name for field in fields(Claim)]
    for key in given:
        if key not in known:
            raise unknown("key of a claim:", key, known)
    return Claim(**{key: value for key, value in given.items() if value is not None})


def _named(name: str, body: Any) -> Claim:
    if isinstance(body, Claim):
        return replace(body, name=name)
    if isinstance(body, str):
        return Claim(body, name=name)
    if not (isinstance(body, Mapping) and isinstance(body.get("that"), str)):
        raise InputError(f"The claim `{name}` needs `that`, as in {{that: coverage == 0.95, within: 0.02}}.")
    return _from_fields({**body, "name": name})
