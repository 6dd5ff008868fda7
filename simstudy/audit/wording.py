"""Fits and audits in plain words."""

import math
import shutil
import textwrap
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from simstudy.analysis.decision import CONTRADICTED, INCONCLUSIVE, SUPPORTED
from simstudy.numerics.fits import STATUS_MESSAGES
from simstudy.report.tables import formatted, plain

if TYPE_CHECKING:
    from simstudy.audit.audited import Audit
    from simstudy.audit.fitted import Fit

_METHODS = {"Delta": "the delta method", "Bootstrap": "the wild bootstrap"}
_REMEDIES = {
    "lack of fit": "Try another model.",
    "unequal variance": "Give weights, transform the response, or use method hc3 and audit it with wild noise.",
    "serial correlation": "If the model is right, an audit with ar1 noise shows what that costs and widens for it.",
    "stated sigma": "Check the sigmas, or treat them as relative.",
}
_LIMITS = ("estimate", "lower", "upper", "pred_lower", "pred_upper", "calibrated_lower", "calibrated_upper")


def listed(names: list[str], most: int = 6) -> str:
    shown = names if len(names) <= most else [*names[: most - 1], f"{len(names) - most + 1} more"]
    separator = "; " if any(", " in name for name in shown) else ", "
    return " and ".join(filter(None, [separator.join(shown[:-1]), shown[-1]]))


def percent(share: float) -> str:
    return f"{round(100 * share, 6):g}%"


def wrapped(paragraphs: list[str]) -> str:
    width = min(shutil.get_terminal_size((120, 24)).columns, 120)
    return "\n".join(textwrap.fill(each, width, break_on_hyphens=False) for each in paragraphs)


def cells(table: pd.DataFrame) -> pd.DataFrame:
    """A table of intervals as text, with enough digits to tell an estimate from its limits."""
    text = table.copy()
    for name in (each for each in _LIMITS if each in table):
        text[name] = [_to_precision(value, se) for value, se in zip(table[name], table["se"], strict=True)]
    text["estimate"] = text["estimate"].mask(np.isinf(table["se"]), "not determined")
    return formatted(text)


def _to_precision(value: float, se: float) -> str:
    needed = math.log10(abs(value) / se) + 3 if 0 < se < abs(value) < math.inf else 0
    return plain(float(value), int(min(15, max(6, needed))))


def table_text(table: pd.DataFrame) -> str:
    return cells(table).to_string(index=False)


def fit_facts(fit: "Fit") -> str:
    method = type(fit.method).__name__
    if fit.rule.scale == "known":
        scale = "the sigmas are absolute"
    elif fit.data.root_weights is not None:
        scale = f"the weights are relative, with a residual sd of {plain(fit.sigma, 6) or 'unknown size'} at weight 1"
    else:
        scale = f"residual sd {plain(fit.sigma, 6) or 'unknown'}"
    return (
        f"{fit.n:,} row{'s' * (fit.n > 1)}, rank {plain(fit.rank)}, {plain(fit.df)} degrees of freedom; "
        f"RSS {fit.rss:.6g}; {scale}. {percent(fit.level)} intervals by {_METHODS.get(method, method)}."
    )


def fit_warnings(fit: "Fit") -> list[str]:
    warnings = []
    if not fit.converged:
        result = "these estimates are not a least-squares fit and have no intervals"
        result = "its intervals are for the fit as it stands" if fit.has_intervals else result
        warnings.append(f"The fit did not converge: it {STATUS_MESSAGES[fit.fits.status[0]]}, so {result}.")
    if fit.on_bounds:
        warnings.append(
            f"The fit sits on a bound of {listed(fit.on_bounds)}, where no standard error is valid; "
            "the other intervals ignore the bound."
        )
    lacks_rank = fit.rank < len(fit.shape.names) and not fit.shape.is_penalised
    if lacks_rank and fit.has_intervals:
        open_names = [name for name, se in fit.params["se"].items() if se == np.inf]
        consequence = f": the data do not determine {listed(open_names)}" if open_names else ""
        warnings.append(f"The model has {len(fit.shape.names)} parameters but rank {fit.rank}{consequence}.")
    if fit.shape.takes_start and (lacks_rank or not fit.converged):
        for name, column in zip(fit.data.predictors.names, fit.data.x.T, strict=True):
            if 0 < 1e3 * np.ptp(column) < abs(column[0]):
                warnings.append(
                    f"`{name}` varies little for its size, which can lose the fit to round-off; "
                    f"write ({name} - {plain(float(column.min()), 12)}) in its place."
                )
    if math.isnan(fit.sigma):
        warnings.append("No degrees of freedom are left to measure the noise, so there are no intervals.")
    return warnings


def fit_text(fit: "Fit", with_warnings: bool = True) -> str:
    table = [table_text(fit.params.reset_index(names="parameter"))] if fit.shape.names else []
    remarks = [*fit.notes, *(f"Warning: {each}" for each in fit.warnings if with_warnings)]
    return "\n\n".join([fit.title, *table, wrapped([fit_facts(fit), *remarks])])


def advice(audit: "Audit") -> list[str]:
    said = [
        f"The check for {check.name} failed: {check.finding} (p = {check.p_value:.1g}). {_REMEDIES[check.name]}"
        for check in audit.failed_checks
    ]
    if said:
        said.append("The simulation takes the model as true, so it cannot support any interval here.")
    if untested := [check.name for check in audit.residual_checks if math.isnan(check.p_value)]:
        said.append(f"The data are too few to check for {listed(untested)}; the audit assumes there is none.")
    said += _verdicts(audit)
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
    said, summary = [], audit.summary()
    summary["reason"] = summary["reason"].str.replace(r"^about .* decide$", "more refits would decide", regex=True)
    order = summary["verdict"].map([SUPPORTED, CONTRADICTED, INCONCLUSIVE].index)
    summary = summary.iloc[np.argsort(order, kind="stable")]
    for (verdict, reason), rows in summary.groupby(["verdict", "reason"], sort=False):
        names, low, high = listed(list(rows["target"])), rows["coverage"].min(), rows["coverage"].max()
        held = f"{low:.1%}" if f"{low:.1%}" == f"{high:.1%}" else f"{low:.1%} to {high:.1%}"
        if verdict == SUPPORTED:
            said.append(f"Trust the {percent(audit.level)} interval for {names}: it held the truth {held} of the time.")
        elif verdict == CONTRADICTED:
            remedy = "" if audit.failed_checks else " Use the calibrated interval."
            said.append(f"The interval for {names} is {reason}: it held the truth {held} of the time.{remedy}")
        else:
            said.append(f"No verdict on {names}{'' if math.isnan(low) else f' (coverage {held})'}: {reason}.")
    return said


def audit_facts(audit: "Audit") -> str:
    return (
        f"{audit.reps:,} data sets were simulated from the fit with {audit.noise} (seed {audit.seed}) and refitted. "
        "Monte Carlo standard errors are in brackets."
    )


def audit_cells(audit: "Audit") -> pd.DataFrame:
    """The columns of the summary that fit across a page."""
    table = audit.summary()
    hidden = ["kind", "se", "width", "reason", *["n_failed"] * (not table["n_failed"].any())]
    text = cells(table).drop(columns=hidden, errors="ignore")
    return text.rename(columns={"calibrated_lower": "cal. lower", "calibrated_upper": "cal. upper"})


def audit_text(audit: "Audit") -> str:
    return "\n\n".join(
        [wrapped([audit_facts(audit)]), audit_cells(audit).to_string(index=False), wrapped(audit.advice)]
    )
