"""Judging claims against the rows of a summary."""

import math
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from simstudy.analysis.catalogue import describe_labels
from simstudy.analysis.cells import coordinates
from simstudy.analysis.claims import Claim
from simstudy.analysis.contrasts import Comparison, Table
from simstudy.analysis.decision import CONTRADICTED, INCONCLUSIVE, SUPPORTED, Decision, Test, decide
from simstudy.analysis.estimates import Estimate, combine
from simstudy.analysis.pointwise import at_common_points, estimate_at
from simstudy.errors import InputError, unknown
from simstudy.expressions import Node, evaluate, gradient, names, parse, walk
from simstudy.expressions.operations import COMPARISONS
from simstudy.expressions.tree import apply

_STEPS = (*COMPARISONS, "and", "or", "not", "sign", "floor", "ceil", "min", "max", "where")
_RELATIVE_TOLERANCE = 1e-8  # within which two sides count as the same number


class Verdict(NamedTuple):
    """A row of `verdicts()`."""

    claim: str
    verdict: str
    that: str
    where: str | None
    cell: str
    estimate: float
    lower: float
    upper: float
    margin: float
    reps_needed: float
    reason: str


@dataclass(frozen=True)
class Evidence:
    """A table of rows, pooled over seeds, as a claim sees it.

    `values(row)` holds its settings, labels and columns: numbers, or for a pointwise claim arrays (m,).
    `estimate(row, column)` gives the influence values behind one number, or None if it has none.
    """

    known: Sequence[str]  # what a claim may name
    labels: Sequence[Mapping[str, Any]]
    values: Callable[[int], Mapping[str, Any]]
    estimate: Callable[[int, str], Estimate | None] | None = None
    has_parts: bool = False


def used_names(claim: Claim, known: Container[str]) -> list[str]:
    """The columns and factors that a claim names; `pi` is one only if it is `known`."""
    roots = [*claim.comparisons(known), *([parse(claim.where, known=known)] if claim.where else [])]
    return list(dict.fromkeys(name for root in roots for name in _names_in(root)))


@lru_cache(maxsize=64)
def _names_in(node: Node) -> tuple[str, ...]:
    """A bare word as at()'s level is that level, not a name."""
    if node.kind == "name":
        return (node.value,)
    arguments = node.arguments[:2] if node.kind == "at" else node.arguments
    return tuple(dict.fromkeys(name for each in arguments for name in _names_in(each)))


def check_names(claim: Claim, known: Sequence[str]) -> None:
    for name in used_names(claim, known):
        if name not in known:
            if name in ("bias", "rbias", "empse", "modelse", "target") and "imse" in known:
                raise InputError(
                    f"`{name}` is a column of `parameters()`; give the claim `{claim.title}` parameters=true."
                )
            raise unknown(f"column in the claim `{claim.title}`:", name, known)


def spell_out(claim: Claim, evidence: Evidence) -> list[Comparison]:
    """The claim's comparisons. Raises `InputError` if it names no column or matches no cell.

    Before a run, a row's values lack its measures; a `where` that needs them is then taken to hold.
    """
    check_names(claim, evidence.known)
    where = _condition(claim, evidence)
    selected = [row for row in range(len(evidence.labels)) if np.any(_holds(where, evidence.values(row)))]
    table = Table(evidence.labels, selected, has_parts=evidence.has_parts)
    comparisons = table.comparisons(claim.comparisons(evidence.known))
    if not comparisons:
        cause = "has no two cells to compare" if selected else f"matches no cell with `{claim.where}`"
        raise InputError(f"The claim `{claim.title}` {cause}; change it or the grid, or drop it.")
    return comparisons


def _condition(claim: Claim, evidence: Evidence) -> Node | None:
    return None if claim.where is None else parse(claim.where, known=evidence.known)


def _holds(where: Node | None, values: Mapping[str, Any]) -> Any:
    if where is None or any(name not in values for name in _names_in(where)):
        return True
    return evaluate(where, {name: _value(values, name) for name in _names_in(where)}) == 1


def _value(values: Mapping[str, Any], name: str) -> Any:
    return math.nan if values.get(name) is None else values[name]


def unjudged(claim: Claim, reason: str) -> Verdict:
    """For a claim that turned out, after the run, to have nothing to be judged on."""
    nan = math.nan
    return Verdict(claim.title, INCONCLUSIVE, claim.that, claim.where, "", nan, nan, nan, claim.within, nan, reason)


def _as_reported(comparison: Comparison, value: float, lower: float, upper: float) -> tuple[str, tuple[float, ...]]:
    """A bare number is taken back out of left minus right, so that "coverage == 0.95" reports a coverage."""
    left, right = comparison.left, comparison.right
    if right.kind == "number":
        return "the left side", (right.value + value, right.value + lower, right.value + upper)
    if left.kind == "number":
        return "the right side", (left.value - value, left.value - upper, left.value - lower)
    return "left minus right", (value, lower, upper)


def judge(claim: Claim, evidence: Evidence) -> Verdict:
    tests, places = [], []
    for comparison in spell_out(claim, evidence):
        for test, point in _tests(claim, comparison, evidence):
            tests.append(test)
            places.append((comparison, point))
    decision = decide(tests)
    test = tests[decision.worst]
    comparison, point = places[decision.worst]
    cell = describe_labels(evidence.labels[comparison.row], evidence.labels) + point

    subject, (estimate, lower, upper) = _as_reported(comparison, test.difference.value, *decision.interval)
    finding = f"{subject} is {estimate:.4g}"
    if not (test.is_exact or math.isnan(lower)):
        finding += f" [{lower:.4g}, {upper:.4g}]"
    reason = _reason(decision, test, len(tests), f"{finding} at {cell}", cell)
    reason += _about_the_cap(evidence.values(comparison.row)) if evidence.has_parts else ""
    figures = estimate, lower, upper, claim.within, decision.reps_needed
    return Verdict(claim.title, decision.verdict, claim.that, claim.where, cell, *figures, reason)


def _about_the_cap(values: Mapping[str, Any]) -> str:
    if not (capped := values.get("n_capped")):
        return ""
    return (
        f" There, {capped:,} of {values['reps']:,} fits stopped at the iteration cap, "
        "so this may depend on the optimiser."
    )


@dataclass(frozen=True)
class _Form:
    """What all the comparisons with the same two trees share."""

    difference: Node
    slopes: list[Node]  # its derivative by each leaf
    stepped: set[Any]  # the leaves that pass through a step or a kink


@lru_cache(maxsize=64)
def _form(left: Node, right: Node, leaves: int) -> _Form:
    difference = apply("-", left, right)
    positions: list[Any] = list(range(leaves))
    steps = [node for node in walk(difference) if node.kind in _STEPS]
    return _Form(difference, gradient(difference, positions), set(names(*steps)))


def _tests(claim: Claim, comparison: Comparison, evidence: Evidence) -> Iterator[tuple[Test, str]]:
    """A comparison's test, or for a pointwise claim its test at each point, with that point in words."""
    leaves = comparison.leaves
    rows = {row: evidence.values(row) for row in (comparison.row, *(row for row, _ in leaves))}
    if claim.pointwise:
        rows = dict(at_common_points(rows))
    own = rows[comparison.row]
    reps = min(int(_at(values.get("reps", 0), 0)) for values in rows.values())
    axes = coordinates(own) if claim.pointwise else []
    if any(not np.array_equal(own[axis], other.get(axis, ())) for other in rows.values() for axis in axes):
        reason = "the cells compared are scored at different points"
        yield Test(Estimate(math.nan, caveat=reason), 0, 0, reps), ""
        return
    points = [0]
    if axes:
        points = np.flatnonzero(np.broadcast_to(_holds(_condition(claim, evidence), own), len(own[axes[0]]))).tolist()

    form = _form(comparison.left, comparison.right, len(leaves))
    variables: dict[Any, Any] = {position: _value(rows[row], name) for position, (row, name) in enumerate(leaves)}
    for (_, name), value in zip(leaves, variables.values(), strict=True):
        if isinstance(value, str):
            raise InputError(f"`{name}` is text, so it belongs in a claim's `where`, not in `that`.")
    value, right, *slopes = (evaluate(tree, variables) for tree in (form.difference, comparison.right, *form.slopes))
    for point in points:
        estimates = [_leaf(evidence, rows[row], row, name, point) for row, name in leaves]
        terms = [(_at(slope, point), estimate) for slope, estimate in zip(slopes, estimates, strict=True)]
        difference, tolerance = _difference(_at(value, point), _at(right, point), terms)
        if any(estimates[position].mcse > 0 for position in form.stepped):
            difference = replace(difference, caveat="a step or a kink hides its Monte Carlo error")
        low, high = _limits(comparison.operator, claim.within, tolerance)
        fewest = min((len(each.influence) for each in estimates if len(each.influence)), default=None)
        # Only the interval is needed from here on, and ten million influence values a cell are not.
        yield (
            Test(difference.condensed(), low, high, reps, fewest),
            "".join(f", {axis}={own[axis][point]:.6g}" for axis in axes),
        )


def _at(value: Any, point: int) -> float:
    """One point's value, from an array over the points or from a number that holds for them all."""
    return float(value[point] if isinstance(value, np.ndarray) and value.ndim else value)


def _difference(value: float, right: float, terms: list[tuple[float, Estimate]]) -> tuple[Estimate, float]:
    """Left minus right, and the tolerance within which it is round-off."""
    sizes = [abs(right), *(abs(slope * term.value) for slope, term in terms)]
    tolerance = _RELATIVE_TOLERANCE * max((size for size in sizes if math.isfinite(size)), default=0)
    estimate = combine(value, terms)
    # Two Monte Carlo figures, other than counts, agree this well only by an identity.
    is_identity = sum(term.mcse > 0 for _, term in terms) > 1 and not estimate.resolution
    if abs(value) <= tolerance and (is_identity or not estimate.mcse):
        estimate = Estimate(0.0) if is_identity else replace(estimate, value=0.0)
    return estimate, tolerance


def _leaf(evidence: Evidence, values: Mapping[str, Any], row: int, name: str, point: int) -> Estimate:
    value = _at(_value(values, name), point)
    if evidence.estimate:
        return evidence.estimate(row, name) or Estimate(value)
    if name == "n_failed":
        return Estimate(value, loose=math.sqrt(value * (1 - value / _at(values["reps"], point))), resolution=1.0)
    return estimate_at(values, name, point) if f"{name}_mcse" in values else Estimate(value)


def _limits(operator: str, margin: float, tolerance: float) -> tuple[float, float]:
    """The range of left minus right in which the comparison holds. A tie fails a strict inequality."""
    if operator == "==":
        return -margin - tolerance, margin + tolerance
    reach = margin + tolerance if "=" in operator else math.nextafter(margin - tolerance, -math.inf)
    return (-reach, math.inf) if ">" in operator else (-math.inf, reach)


def _reason(decision: Decision, test: Test, count: int, finding: str, cell: str) -> str:
    if decision.verdict == SUPPORTED:
        if count == 1:
            return f"It holds: {finding}."
        return f"It holds in all {count} comparisons; at the closest, {finding}."
    if decision.verdict == CONTRADICTED:
        how = "exactly, to numerical tolerance" if test.is_exact else "by more than Monte Carlo error"
        return f"It fails {how}: {finding}."
    assert decision.verdict == INCONCLUSIVE
    remedy = f"about {decision.reps_needed:,.0f} replicates would decide it"
    if not decision.reps_needed < 1e9:
        remedy = "it lies so near the margin that no practical number of replicates would decide it"
    return {
        "undefined": f"A figure or its error is not defined at {cell}; leave that cell out with `where`.",
        "caveat": f"The estimate at {cell} cannot be trusted, because {test.difference.caveat}.",
        "failures": f"The failed replicates, or those that lack this number, could change the answer: {finding}.",
        "margin": f"No simulation can show exact equality, so give a margin with `within`: {finding}.",
        "replicates": f"The interval does not lie clear of the margin: {finding}; {remedy}.",
    }[decision.obstacle or "undefined"]
