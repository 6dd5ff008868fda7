"""Fits and audits in plain words."""

import math
import shutil
import textwrap
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from simstudy.analysis.decision import CONTRADICTED, INCONCLUSIVE, SUPPORTED
from simstudy.audit.judging import FRAGILE
from simstudy.errors import counted
from simstudy.numerics.fits import STATUS_MESSAGES
from simstudy.report.tables import formatted, plain

if TYPE_CHECKING:
    from simstudy.audit.audited import Audit
    from simstudy.audit.fitted import Fit

_METHODS = {"Delta": "the delta method", "Bootstrap": "the wild bootstrap"}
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
_LIMITS = ("estimate", "lower", "upper", "pred_lower", "pred_upper", "calibrated_lower", "calibrated_upper")


def _listed(names: list[str], most: int = 6) -> str:
    """As in "a, b and c", or "a, b and 7 more"."""
    if len(names) == 1:
        return names[0]
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1} more"]
    separator = "; " if any(", " in name for name in names) else ", "
    return f"{separator.join(names[:-1])} and {names[-1]}"


def percent(share: float) -> str:
    return f"{round(100 * share, 6):g}%"


def _wrapped(paragraphs: list[str]) -> str:
    width = min(shutil.get_terminal_size((120, 24)).columns, 120)
    return "\n".join(textwrap.fill(each, width, break_on_hyphens=False) for each in paragraphs)


def _cells(table: pd.DataFrame) -> pd.DataFrame:
    """A table of intervals as text, with enough digits to tell an estimate from its limits."""
    text = table.copy()
    for name in table.columns.intersection(_LIMITS):
        text[name] = [_to_precision(value, se) for value, se in zip(table[name], table["se"], strict=True)]
    text["estimate"] = text["estimate"].mask(np.isinf(table["se"]), "not determined")
    return formatted(text)


def _to_precision(value: float, se: float) -> str:
    """Six digits, or as many as reach the third digit of the standard error."""
    needed = math.log10(abs(value) / se) + 3 if 0 < se < abs(value) < math.inf else 0
    return plain(float(value), int(min(15, max(6, needed))))


def table_text(table: pd.DataFrame) -> str:
    return _cells(table).to_string(index=False)


def fit_facts(fit: "Fit") -> str:
    method = type(fit.method).__name__
    if fit.rule.scale == "known":
        scale = "the sigmas are absolute"
    elif fit.data.root_weights is not None:
        scale = f"the weights are relative, with a residual sd of {plain(fit.sigma, 6) or 'unknown size'} at weight 1"
    else:
        scale = f"residual sd {plain(fit.sigma, 6) or 'unknown'}"
    freedom = "1 degree" if fit.df == 1 else f"{plain(fit.df)} degrees"
    return (
        f"{counted(fit.n, 'row')}, rank {plain(fit.rank)}, {freedom} of freedom; RSS {fit.rss:.6g}; {scale}. "
        f"{percent(fit.level)} intervals by {_METHODS.get(method, method)}."
    )


def fit_warnings(fit: "Fit") -> list[str]:
    warnings = []
    if not fit.converged:
        if fit.has_intervals:
            result = "its intervals are for the fit as it stands"
        else:
            result = "these estimates are not a least-squares fit and have no intervals"
        warnings.append(f"The fit did not converge: it {STATUS_MESSAGES[fit.fits.status[0]]}, so {result}.")
    if fit.on_bounds:
        warnings.append(
            f"The fit sits on a bound of {_listed(fit.on_bounds)}, where no standard error is valid; "
            "the other intervals ignore the bound."
        )
    lacks_rank = fit.rank < len(fit.shape.names) and not fit.shape.is_penalised
    if lacks_rank and fit.has_intervals:
        open_names = [name for name, se in fit.params["se"].items() if se == np.inf]
        consequence = f": the data do not determine {_listed(open_names)}" if open_names else ""
        warnings.append(f"The model has {len(fit.shape.names)} parameters but rank {fit.rank}{consequence}.")
    if fit.shape.takes_start and (lacks_rank or not fit.converged):
        warnings += _offset_warnings(fit)
    if math.isnan(fit.sigma):
        warnings.append("No degrees of freedom are left to measure the noise, so there are no intervals.")
    return warnings


def _offset_warnings(fit: "Fit") -> list[str]:
    """For each input that lies over a thousand times its range from zero, as Unix time does."""
    return [
        f"`{name}` varies little for its size, which can lose the fit to round-off; "
        f"write ({name} - {plain(float(column.min()), 12)}) in its place."
        for name, column in zip(fit.data.predictors.names, fit.data.x.T, strict=False)  # x may end with positions
        if 0 < 1e3 * np.ptp(column) < abs(column[0])
    ]


def fit_text(fit: "Fit", with_warnings: bool = True) -> str:
    parts = [fit.title]
    if fit.shape.names:
        parts.append(table_text(fit.params.reset_index(names="parameter")))
    remarks = [fit_facts(fit), *fit.notes]
    if with_warnings:
        remarks += [f"Warning: {each}" for each in fit.warnings]
    return "\n\n".join([*parts, _wrapped(remarks)])


def advice(audit: "Audit") -> list[str]:
    """The checks first, then the verdicts, the whole curve, and refits that went wrong."""
    said = [
        f"The check for {check.name} failed: {check.finding} (p = {check.p_value:.1g}). {_REMEDIES[check.name]}"
        for check in audit.failed_checks
    ]
    if said:
        said.append("The simulation takes the model as true, so it cannot support any interval here.")
    if untested := [check.name for check in audit.residual_checks if math.isnan(check.p_value)]:
        said.append(f"The data are too few to check for {_listed(untested)}; the audit assumes there is none.")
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
    names, coverage = _listed(list(rows["target"])), rows["coverage"]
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
    return f" Use the calibrated interval, except for {_listed(failing)}, where {FRAGILE}."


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
        facts = f"Rows {_listed(list(by_row))} each largely determine one or more of {_listed(names)}."
    else:
        facts = " ".join(f"Row {row} largely determines {_listed(names)}." for row, names in by_row.items())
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
    text = _cells(table).drop(columns=hidden, errors="ignore")
    return text.rename(
        columns={"stressed_coverage": "stressed", "calibrated_lower": "cal. lower", "calibrated_upper": "cal. upper"}
    )


def audit_text(audit: "Audit") -> str:
    table = audit_cells(audit).to_string(index=False)
    return "\n\n".join([_wrapped([audit_facts(audit)]), table, _wrapped(audit.advice)])
