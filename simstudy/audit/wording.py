"""An audit in plain words."""

import math
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from simstudy.analysis.decision import CONTRADICTED, INCONCLUSIVE, SUPPORTED
from simstudy.audit.judging import FRAGILE
from simstudy.fit.wording import interval_cells, listed, percent, wrapped

if TYPE_CHECKING:
    from simstudy.audit.result import Audit

_REMEDIES = {
    "lack of fit": "Try another model.",
    "unequal variance": "Give weights, transform the response, or use method hc3.",
    "serial correlation": "If the model is right, an audit with ar1 noise shows what that costs and widens for it.",
    "wild row": "Check that row; if it is a mistake, correct or remove it, and if not, report the fit both ways.",
    "stated sigma": "Check the sigmas, or treat them as relative.",
}
_SOUND_WEIGHTS = (
    "Weights or a `where` that involve the response bias a fit: base them on x, or on a first fit's values."
)


def advice(audit: "Audit") -> list[str]:
    """The checks first, then the verdicts, the whole curve, and refits that went wrong."""
    said = [
        f"The check for {check.name} failed: {check.finding} (p = {check.p_value:.1g}). {_REMEDIES[check.name]}"
        for check in audit.failed_checks
    ]
    if said:
        said.append("The simulation takes the model as true, so it cannot support any interval here.")
    if untested := [check.name for check in audit.residual_checks if math.isnan(check.p_value)]:
        said.append(f"The data are too few to check for {listed(untested)}; the audit assumes there is none.")
    said += _verdicts(audit) + _conditions(audit) + _unchecked_rows(audit)
    pointwise, simultaneous, _ = audit.curve()["coverage"]
    if not math.isnan(pointwise):
        said.append(
            f"The pointwise band held the whole curve in {pointwise:.1%} of refits, "
            f"and the simultaneous band in {simultaneous:.1%}."
        )
    if audit.n_failed or audit.n_capped:
        said.append(f"Of the refits, {audit.n_failed:,} failed and {audit.n_capped:,} stopped short of convergence.")
    return said


def _verdicts(audit: "Audit") -> list[str]:
    """A sentence for each group of targets that share a verdict and a reason, the trusted first."""
    summary = pd.DataFrame(audit.rows).reindex(
        columns=["target", "verdict", "reason", "coverage", "stressed_coverage", "calibration_holds"]
    )
    summary["reason"] = summary["reason"].str.replace(r"^about .* decide$", "more refits would decide", regex=True)
    return [
        _verdict(audit, verdict, reason, rows)
        for verdict in (SUPPORTED, CONTRADICTED, INCONCLUSIVE)
        for reason, rows in summary[summary["verdict"] == verdict].groupby("reason", sort=False)
    ]


def _verdict(audit: "Audit", verdict: str, reason: str, rows: pd.DataFrame) -> str:
    names, coverage = listed(list(rows["target"])), rows["coverage"]
    if coverage.isna().all():
        return f"No verdict on {names}: {reason}."
    held = _span(coverage)
    if verdict == SUPPORTED:
        return f"Trust the {percent(audit.level)} interval for {names}: it held the truth {held} of the time."
    if verdict == CONTRADICTED:
        return f"The interval for {names} is {reason}: it held the truth {held} of the time.{_remedy(audit, rows)}"
    if reason == FRAGILE:
        held = _span(rows["stressed_coverage"])
        return f"Do not rely on the interval for {names}: {reason}, where it held the truth {held} of the time."
    return f"No verdict on {names} (coverage {held}): {reason}."


def _span(shares: pd.Series) -> str:
    low, high = f"{shares.min():.1%}", f"{shares.max():.1%}"
    return low if low == high else f"{low} to {high}"


def _remedy(audit: "Audit", rows: pd.DataFrame) -> str:
    """The calibrated interval is advised only where it holds under the suspected noise too."""
    if audit.failed_checks:
        return ""
    if not (failing := list(rows["target"][rows["calibration_holds"].eq(False)])):
        return " Use the calibrated interval."
    if len(failing) == len(rows):
        return f" Do not rely on the calibrated interval either: {FRAGILE}."
    return f" Use the calibrated interval, except for {listed(failing)}, where {FRAGILE}."


def _conditions(audit: "Audit") -> list[str]:
    """What any trust assumes, and what to do where there is none."""
    said, verdicts = [], {row["verdict"] for row in audit.rows}
    if audit.reweighted and CONTRADICTED in verdicts:
        said.append(_SOUND_WEIGHTS)
    if audit.stress and any(row["reason"] == FRAGILE or not row.get("calibration_holds", True) for row in audit.rows):
        remedy = "Give `sigma` from what you know of the noise, transform the response, use method hc3, or add rows."
        serial = f" {_REMEDIES['serial correlation']}" if "serial" in audit.stress.noise else ""
        said.append(f"The residuals point to noise with {audit.stress.noise}. {remedy}{serial}")
    if SUPPORTED in verdicts:
        also = f", or has the {audit.stress.noise} that the residuals point to" if audit.stress else ""
        said.append(
            f"Trust assumes that the curve has the right form, that x is exact, that no row is wrong, and that the "
            f"noise is as simulated{also}. "
            "A wrong curve that fits as well cannot be detected, least of all beyond the data."
        )
    return said


def _unchecked_rows(audit: "Audit") -> list[str]:
    """The rows that a target rests on, where a mistake would bend the fit and leave little residual."""
    targets, by_row = audit.targets, dict[str, list[str]]()
    for j, row in targets.deciding.items():
        if 0 < targets.se[j] < np.inf:
            by_row.setdefault(str(row), []).append(targets.labels[j])
    if not by_row:
        return []
    if len(by_row) > 3:
        names = [name for each in by_row.values() for name in each]
        facts = f"Rows {listed(list(by_row))} each largely determine one or more of {listed(names)}."
    else:
        facts = " ".join(f"Row {row} largely determines {listed(names)}." for row, names in by_row.items())
    return [f"{facts} The other rows cannot check such a row: make sure of it, or repeat the measurement."]


def audit_facts(audit: "Audit") -> str:
    again = ", each with the weights and rows that its own response gives" if audit.reweighted else ""
    return (
        f"{audit.reps:,} data sets were simulated from the fit with {audit.noise} (seed {audit.seed}) "
        f"and refitted{again}. Monte Carlo standard errors are in brackets."
    )


def audit_cells(audit: "Audit") -> pd.DataFrame:
    """The columns of the summary that fit across a page."""
    table = audit.summary()
    hidden = ["kind", "se", "width", "reason"]
    if not table["n_failed"].any():
        hidden.append("n_failed")
    if table["stressed_coverage"].isna().all():
        hidden.append("stressed_coverage")
    text = interval_cells(table).drop(columns=hidden, errors="ignore")
    return text.rename(
        columns={"stressed_coverage": "stressed", "calibrated_lower": "cal. lower", "calibrated_upper": "cal. upper"}
    )


def audit_text(audit: "Audit") -> str:
    table = audit_cells(audit).to_string(index=False)
    return "\n\n".join([wrapped([audit_facts(audit)]), table, wrapped(audit.advice)])
