"""An audit in plain words."""

import math

import numpy as np
import pandas as pd

from simstudy.analysis.decision import CONTRADICTED, INCONCLUSIVE, SUPPORTED
from simstudy.audit.findings import Findings
from simstudy.audit.judging import FRAGILE
from simstudy.fit.wording import interval_cells, listed, percent, wrapped

_REMEDIES = {
    "lack of fit": "Try another model.",
    "unequal variance": "Give weights, transform the response, or use method hc3.",
    "serial correlation": "If the model is right, an audit with ar1 noise shows what that costs and widens for it.",
    "wild row": "Check that row; if it is a mistake, correct or remove it, and if not, report the fit both ways.",
    "stated sigma": "Check the sigmas, or treat them as relative.",
}
_HEADINGS = {
    "stressed_coverage": "stressed",
    "calibrated_lower": "cal. lower",
    "calibrated_upper": "cal. upper",
    **{f"profile_{name}": f"profile {name}" for name in ("lower", "upper", "coverage")},
}
_SOUND_WEIGHTS = (
    "Weights or a `where` that involve the response bias a fit: base them on x, or on a first fit's values."
)


def advice(audit: Findings) -> list[str]:
    """The checks first, then the verdicts, the whole curve, and refits that went wrong."""
    said = [
        f"The check for {check.name} failed: {check.finding} (p = {check.p_value:.1g}). {_REMEDIES[check.name]}"
        for check in audit.failed_checks
    ]
    if said:
        said.append("The simulation takes the model as true, so it cannot support any interval here.")
    if untested := [check.name for check in audit.residual_checks if math.isnan(check.p_value)]:
        said.append(f"The data are too few to check for {listed(untested)}; the audit assumes there is none.")
    said += _verdicts(audit) + _profiles(audit) + _conditions(audit) + _unchecked_rows(audit)
    pointwise, simultaneous, _ = audit.curve()["coverage"]
    if not math.isnan(pointwise):
        also = "" if math.isnan(simultaneous) else f", and the simultaneous band in {simultaneous:.1%}"
        said.append(f"The pointwise band held the whole curve in {pointwise:.1%} of refits{also}.")
    if reasons := [each for each in audit.replicates.get("failure", ()) if isinstance(each, str)]:
        said.append(f"The method gave no intervals in {len(reasons):,} of the refits: {reasons[0].rstrip('.')}.")
    if audit.n_failed or audit.n_capped:
        said.append(f"Of the refits, {audit.n_failed:,} failed and {audit.n_capped:,} stopped short of convergence.")
    return said


def _verdicts(audit: Findings) -> list[str]:
    """A sentence for each group of targets that share a verdict and a reason, the trusted first."""
    summary = pd.DataFrame(audit.rows).reindex(
        columns=["target", "verdict", "reason", "coverage", "stressed_coverage", "calibration_holds", "use"]
    )
    summary["reason"] = summary["reason"].str.replace(r"^about .* decide$", "more refits would decide", regex=True)
    return [
        _verdict(audit, verdict, reason, rows)
        for verdict in (SUPPORTED, CONTRADICTED, INCONCLUSIVE)
        for reason, rows in summary[summary["verdict"] == verdict].groupby("reason", sort=False)
    ]


def _verdict(audit: Findings, verdict: str, reason: str, rows: pd.DataFrame) -> str:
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
        said = f"Do not rely on the interval for {names}: {reason}, where it held the truth {held} of the time."
    else:
        said = f"No verdict on {names} (coverage {held}): {reason}."
    advised = rows["use"].ne("")
    return said + (_remedy(audit, rows) if advised.any() else "")


def _span(shares: pd.Series) -> str:
    low, high = f"{shares.min():.1%}", f"{shares.max():.1%}"
    return low if low == high else f"{low} to {high}"


def _remedy(audit: Findings, rows: pd.DataFrame) -> str:
    """An interval is advised only where it holds under the suspected noise too."""
    if audit.failed_checks:
        return ""
    said = ""
    for use, alike in rows.groupby("use", sort=False):
        names = "" if len(alike) == len(rows) else f" for {listed(list(alike['target']))}"
        if use:
            said += f" Use the {use} interval{names}."
        elif not alike["calibration_holds"].all():
            said += f" Do not rely on the calibrated interval{names} either: {FRAGILE}."
    return said


def _profiles(audit: Findings) -> list[str]:
    """How the profile interval did, wherever it was tried."""
    tried = [row for row in audit.rows if not math.isnan(row.get("profile_coverage", math.nan))]
    if not tried:
        return []
    names, held = listed([row["target"] for row in tried]), _span(pd.Series([row["profile_coverage"] for row in tried]))
    said = f"On the same data sets, the profile interval for {names} held the truth {held} of the time."
    if fragile := [row for row in tried if "profile_stressed" in row]:
        names, held = (
            listed([row["target"] for row in fragile]),
            _span(pd.Series([row["profile_stressed"] for row in fragile])),
        )
        said += f" It is not advised for {names}: under the noise that the residuals point to, that falls to {held}."
    return [said]


def _conditions(audit: Findings) -> list[str]:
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


def _unchecked_rows(audit: Findings) -> list[str]:
    """The rows that a target rests on, where a mistake would bend the fit and leave little residual."""
    targets, by_row = audit.targets, dict[str, list[str]]()
    for j, row in targets.deciding.items():
        if 0 < audit.estimates[1, j] < np.inf:
            by_row.setdefault(str(row), []).append(targets.labels[j])
    if not by_row:
        return []
    if len(by_row) > 3:
        names = [name for each in by_row.values() for name in each]
        facts = f"Rows {listed(list(by_row))} each largely determine one or more of {listed(names)}."
    else:
        facts = " ".join(f"Row {row} largely determines {listed(names)}." for row, names in by_row.items())
    return [f"{facts} The other rows cannot check such a row: make sure of it, or repeat the measurement."]


def audit_facts(audit: Findings) -> str:
    again = ", each with the weights and rows that its own response gives" if audit.reweighted else ""
    return (
        f"{audit.reps:,} data sets were simulated from the fit with {audit.noise} (seed {audit.seed}) "
        f"and refitted{again}. Monte Carlo standard errors are in brackets."
    )


def audit_cells(audit: Findings) -> pd.DataFrame:
    """The columns of the summary that fit across a page."""
    table = audit.summary()
    hidden = ["kind", "se", "width", "reason", "use", *table.filter(like="profile_").columns]
    if not table["n_failed"].any():
        hidden.append("n_failed")
    return interval_cells(table).drop(columns=hidden, errors="ignore").rename(columns=_HEADINGS)


def profile_cells(audit: Findings) -> pd.DataFrame:
    """The targets for which the profile interval was tried, and which interval to use."""
    table = audit.summary().dropna(subset="profile_coverage")
    table = table.filter(regex="^(target|estimate|se|profile_.*|use)$").replace({"use": {"": "none"}})
    return interval_cells(table).drop(columns="se", errors="ignore").rename(columns=_HEADINGS)


def audit_text(audit: Findings) -> str:
    tables = [audit_cells(audit), *([profile_cells(audit)] if audit.profile.limits else [])]
    texts = [table.to_string(index=False) for table in tables if len(table)]
    return "\n\n".join([wrapped([audit_facts(audit)]), *texts, wrapped(advice(audit))])
