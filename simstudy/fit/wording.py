"""A fit in plain words."""

import math
import shutil
import textwrap
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from simstudy.errors import counted
from simstudy.numerics.fits import STATUS_MESSAGES
from simstudy.report.tables import formatted, plain

if TYPE_CHECKING:
    from simstudy.fit.result import Fit

_LIMITS = ("estimate", "lower", "upper", "pred_lower", "pred_upper", "calibrated_lower", "calibrated_upper")


def listed(names: list[str], most: int = 6) -> str:
    """As in "a, b and c", or "a, b and 7 more"."""
    if len(names) == 1:
        return names[0]
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1} more"]
    separator = "; " if any(", " in name for name in names) else ", "
    return f"{separator.join(names[:-1])} and {names[-1]}"


def percent(share: float) -> str:
    return f"{round(100 * share, 6):g}%"


def wrapped(paragraphs: list[str]) -> str:
    width = min(shutil.get_terminal_size((120, 24)).columns, 120)
    return "\n".join(textwrap.fill(each, width, break_on_hyphens=False) for each in paragraphs)


def interval_cells(table: pd.DataFrame) -> pd.DataFrame:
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
    return interval_cells(table).to_string(index=False)


def fit_facts(fit: "Fit") -> str:
    if fit.rule.scale == "known":
        scale = "the sigmas are absolute"
    elif fit.data.root_weights is not None:
        scale = f"the weights are relative, with a residual sd of {plain(fit.sigma, 6) or 'unknown size'} at weight 1"
    else:
        scale = f"residual sd {plain(fit.sigma, 6) or 'unknown'}"
    freedom = "1 degree" if fit.df == 1 else f"{plain(fit.df)} degrees"
    return (
        f"{counted(fit.n, 'row')}, rank {plain(fit.rank)}, {freedom} of freedom; RSS {fit.rss:.6g}; {scale}. "
        f"{percent(fit.level)} intervals by {fit.method.title}."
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
            f"The fit sits on a bound of {listed(fit.on_bounds)}, where no standard error is valid; "
            "the other intervals ignore the bound."
        )
    lacks_rank = fit.rank < len(fit.shape.names) and not fit.shape.is_penalised
    if lacks_rank and fit.has_intervals:
        open_names = [name for name, se in fit.params["se"].items() if se == np.inf]
        consequence = f": the data do not determine {listed(open_names)}" if open_names else ""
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
    return "\n\n".join([*parts, wrapped(remarks)])
