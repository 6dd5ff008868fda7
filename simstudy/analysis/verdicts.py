"""Judging claims against the rows of a summary."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from simstudy.analysis.cells import describe_labels
from simstudy.analysis.claims import CONTRASTS, Claim
from simstudy.analysis.contrasts import Comparison, Table
from simstudy.analysis.decision import CONTRADICTED, INCONCLUSIVE, SUPPORTED, Decision, Test, decide
from simstudy.analysis.estimates import Estimate, combine
from simstudy.analysis.pointwise import PROPORTIONS, coordinates
from simstudy.engine.cells import Columns
from simstudy.errors import InputError, unknown
from simstudy.expressions import Node, evaluate, gradient, names, parse, walk
from simstudy.expressions.operations import COMPARISONS
from simstudy.expressions.tree import apply

COLUMNS = (
    "claim",
    "verdict",
    "that",
    "where",
    "cell",
    "estimate",
    "lower",
    "upper",
    "margin",
    "reps_needed",
    "reason",
)

_STEPS = (*COMPARISONS, "and", "or", "not", "sign", "floor", "ceil", "min", "max", "where")
_RELATIVE_TOLERANCE = 1e-8  # within which two sides count as the same number


@dataclass(frozen=True)
class Evidence:
    """A table of rows, pooled over seeds, as a claim sees it.

    `values(row)` holds its settings, labels and columns: numbers, or for a pointwise claim arrays (m,).
    `estimate(row, column)` gives the influence values behind one number.
    """

    labels: Sequence[Mapping[str, Any]]
    values: Callable[[int], Mapping[str, Any]]
    estimate: Callable[[int, str], Estimate] | None = None


def used_names(claim: Claim) -> list[str]:
    """The columns and factors that a claim names. A bare word as at()'s level is that level, not a name."""
    root = parse(claim.that, CONTRASTS)
    levels = {node.arguments[2].value for node in walk(root) if node.kind == "at"}
    return [name for name in names(root) if name not in levels] + (names(parse(claim.where)) if claim.where else [])


def check_names(claim: Claim, known: Sequence[str]) -> None:
    for name in used_names(claim):
        if name not in known:
            raise unknown(f"column in the claim `{claim.title}`:", name, known)


def spell_out(claim: Claim, evidence: Evidence, known: Sequence[str]) -> list[Comparison]:
    """The claim's comparisons. Raises `InputError` if it names no column or matches no cell.

    Before a run, a row's values lack its measures; a `where` that needs them is then taken to hold.
    """
    check_names(claim, known)
    selected = [row for row in range(len(evidence.labels)) if np.any(_holds(claim.where, evidence.values(row)))]
    comparisons = Table(evidence.labels, selected).comparisons(claim.comparisons())
    if not comparisons:
        cause = "has no two cells to compare" if selected else f"matches no cell with `{claim.where}`"
        raise InputError(f"The claim `{claim.title}` {cause}; change it or the grid, or drop it.")
    return comparisons


def _holds(where: str | None, values: Mapping[str, Any]) -> Any:
    if where is None or any(name not in values for name in names(parse(where))):
        return True
    return evaluate(parse(where), {name: _value(values, name) for name in names(parse(where))}) == 1


def _value(values: Mapping[str, Any], name: str) -> Any:
    return math.nan if values.get(name) is None else values[name]


def unjudged(claim: Claim, reason: str) -> dict[str, Any]:
    """The row for a claim that turned out, after the run, to have nothing to be judged on."""
    known = {"claim": claim.title, "verdict": INCONCLUSIVE, "that": claim.that, "where": claim.where, "cell": ""}
    return dict.fromkeys(COLUMNS, math.nan) | known | {"margin": claim.within, "reason": reason}


def judge(claim: Claim, evidence: Evidence, known: Sequence[str]) -> dict[str, Any]:
    """One row of `verdicts()`."""
    comparisons = spell_out(claim, evidence, known)
    tests, places = [], []
    for comparison in comparisons:
        for test, point in _tests(claim, comparison, evidence):
            # Only the interval is needed from here on, and ten million influence values a cell are not.
            tests.append(replace(test, difference=test.difference.condensed()))
            places.append((comparison, point))
    decision = decide(tests)
    (comparison, point), test = places[decision.worst], tests[decision.worst]
    # A bare number on the right is added back, so that "coverage == 0.95" reports a coverage.
    shift = comparison.right.value if comparison.right.kind == "number" else 0.0
    values = evidence.values(comparison.row)
    cell = describe_labels(evidence.labels[comparison.row], evidence.labels) + point
    estimate, lower, upper = (shift + each for each in (test.difference.value, *decision.interval))
    shown = f"{estimate:.4g}" + ("" if test.is_exact or math.isnan(lower) else f" [{lower:.4g}, {upper:.4g}]")
    subject = "the left side" if comparison.right.kind == "number" else "left minus right"
    reason = _reason(decision, test, len(tests), f"{subject} is {shown} at {cell}", cell)
    capped, reps = (np.max(values.get(name, 0)) for name in ("n_capped", "reps"))
    if capped:
        reason += (
            f" There, {capped:,} of {reps:,} fits stopped at the iteration cap, so this may depend on the optimiser."
        )
    row = claim.title, decision.verdict, claim.that, claim.where, cell, estimate, lower, upper, claim.within
    return dict(zip(COLUMNS, (*row, decision.reps_needed, reason), strict=True))


def _tests(claim: Claim, comparison: Comparison, evidence: Evidence) -> Iterator[tuple[Test, str]]:
    """A comparison's test, or for a pointwise claim its test at each point, with that point in words."""
    difference = apply("-", comparison.left, comparison.right)
    leaves: list[Any] = names(difference)
    rows = {row: evidence.values(row) for row in {comparison.row, *(row for row, _ in leaves)}}
    own, values = rows[comparison.row], {leaf: _value(rows[leaf[0]], leaf[1]) for leaf in leaves}
    reps = int(min(np.min(each.get("reps", 0)) for each in rows.values()))
    axes = coordinates(own) if claim.pointwise else []  # type: ignore[arg-type]
    if any(not np.array_equal(own[axis], other.get(axis, ())) for other in rows.values() for axis in axes):
        reason = "the cells compared are scored at different points"
        yield Test(Estimate(math.nan, caveat=reason), 0, 0, reps), ""
        return
    stepped = names(*(node for node in walk(difference) if node.kind in _STEPS))
    trees: list[Node] = [difference, comparison.right, *gradient(difference, leaves)]
    shape = np.shape(own[axes[0]]) if axes else (1,)
    value, right, *slopes = (np.broadcast_to(evaluate(tree, values), shape) for tree in trees)
    for point in np.flatnonzero(np.broadcast_to(_holds(claim.where, own), shape)).tolist():
        terms = [
            (float(slope[point]), _leaf(evidence, rows[row], row, name, point))
            for slope, (row, name) in zip(slopes, leaves, strict=True)
        ]
        estimate, tolerance = _difference(float(value[point]), float(right[point]), terms)
        if any(term.mcse > 0 for leaf, (_, term) in zip(leaves, terms, strict=True) if leaf in stepped):
            estimate = replace(estimate, caveat="a step or a kink hides its Monte Carlo error")
        where = "".join(f", {axis}={own[axis][point]:.6g}" for axis in axes)
        yield Test(estimate, *_limits(comparison.operator, claim.within, tolerance), reps), where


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
    value = _value(values, name)
    if isinstance(value, str):
        raise InputError(f"`{name}` is text, so it belongs in a claim's `where`, not in `that`.")
    if f"{name}_mcse" not in values:
        return Estimate(float(value[point] if np.ndim(value) else value))
    if evidence.estimate:
        return evidence.estimate(row, name)
    return _at_point(values, name, point)  # type: ignore[arg-type]


def _at_point(columns: Columns, name: str, point: int) -> Estimate:
    """Sums hold no pairs, so errors at a point add as if perfectly correlated, which is the safe side."""
    value, mcse = float(columns[name][point]), float(columns[f"{name}_mcse"][point])
    failed, usable = int(columns["n_failed"][point]), int(columns["reps"][point] - columns["n_failed"][point])
    resolution = 1 / usable if name in PROPORTIONS else 0.0
    # One replicate's influence is at most the MCSE; it is nearly all of a mean only when it dominates.
    dominated = (
        not resolution and name not in ("prediction", "bias", "bias2") and mcse > max(0.3, 20 / usable) * abs(value)
    )
    caveat = (
        "a few replicates dominate it"
        if dominated or (math.isinf(value) and columns["non_estimable"][point] < 1)
        else None
    )
    slack = failed * (resolution or mcse) if failed else 0.0
    return Estimate(
        value, loose=mcse if math.isfinite(value) else 0.0, resolution=resolution, slack=slack, caveat=caveat
    )


def _limits(operator: str, margin: float, tolerance: float) -> tuple[float, float]:
    if operator == "==":
        return -margin - tolerance, margin + tolerance
    reach = margin + tolerance if "=" in operator else math.nextafter(margin - tolerance, -math.inf)
    return (-reach, math.inf) if ">" in operator else (-math.inf, reach)


def _reason(decision: Decision, test: Test, count: int, finding: str, cell: str) -> str:
    if decision.verdict == SUPPORTED:
        return (
            f"It holds: {finding}."
            if count == 1
            else f"It holds in all {count} comparisons; at the closest, {finding}."
        )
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
        "failures": f"The failed replicates could change the answer: {finding}.",
        "margin": f"No simulation can show exact equality, so give a margin with `within`: {finding}.",
        "replicates": f"The interval does not lie clear of the margin: {finding}; {remedy}.",
    }[decision.obstacle or "undefined"]
