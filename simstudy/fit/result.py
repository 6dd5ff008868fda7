"""`Fit`: a fitted model, with its intervals."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from simstudy.errors import InputError, number
from simstudy.expressions import names
from simstudy.files.table import Table
from simstudy.fit import wording
from simstudy.fit.observations import Observations, Weighting
from simstudy.intervals.method import Method, Problem
from simstudy.models.mean_function import MeanFunction
from simstudy.models.model import Batch, Setting
from simstudy.models.targets import Parameters, Points, Quantity, derived
from simstudy.numerics.arrays import Array
from simstudy.numerics.fits import CONVERGED, Fits, VarianceRule

if TYPE_CHECKING:
    from simstudy.audit.result import Audit
    from simstudy.engine.study import Study

_HEADER = pd.Index(["estimate", "se", "lower", "upper"])


@dataclass(frozen=True, repr=False, eq=False)
class Fit:
    """What `fit` returns. Printing it gives the table, and in words what to beware of.

    In every table, a value that the data do not determine is NaN, with an infinite `se` and interval. An `se`
    that is not valid, as on a bound or without convergence, is NaN.
    """

    title: str
    data: Observations
    shape: MeanFunction
    fits: Fits  # a batch of one
    method: Method
    level: float
    notes: tuple[str, ...]  # what was done to the data and the start
    seed: int = 0  # of a method that draws

    def __repr__(self) -> str:
        return wording.fit_text(self)

    @property
    def theta(self) -> Array:
        return self.fits.theta[0]

    @cached_property
    def rule(self) -> VarianceRule:
        return self.method.rule(1.0)

    @cached_property
    def _problem(self) -> Problem:
        data, model = self.data, self.shape.model
        setting = Setting(data.target(self.shape.domain), self.n, data.x, data.x[:1], self.rule, data.root_weights)
        return Problem(model, setting, lambda batch: model.bind(setting)(batch), level=self.level)

    @property
    def n(self) -> int:
        return len(self.data.y)

    @property
    def n_dropped(self) -> int:
        """Rows with a missing value."""
        return self.data.n_missing

    @property
    def rss(self) -> float:
        """Σ w (y - ŷ)²."""
        return float(self.fits.rss[0])

    @property
    def rank(self) -> float:
        """The Jacobian's rank; with a penalty, tr S."""
        return float(self.fits.q[0]) if self.shape.is_penalised else round(self.fits.q[0])

    @property
    def df(self) -> float:
        """The residual degrees of freedom: n - rank; with a penalty, n - 2 tr S + tr SSᵀ."""
        return float(self.fits.df[0]) if self.shape.is_penalised else round(self.fits.df[0])

    @property
    def sigma(self) -> float:
        """The noise's standard deviation at weight 1: √(RSS/df), or 1 for absolute sigmas."""
        rule = VarianceRule(self.rule.scale)
        return float(np.sqrt(rule.multiplier(self.fits.rss, self.fits.df, self.n)[0]))

    @property
    def converged(self) -> bool:
        return bool(self.fits.status[0] == CONVERGED)

    @property
    def has_intervals(self) -> bool:
        """A network that stops at its cap is still an estimator; a formula that does so is not at its fit."""
        return self.converged or not self.shape.takes_start

    @cached_property
    def on_bounds(self) -> list[str]:
        """The parameters that sit on a bound."""
        return self.shape.on_bounds(self.theta)

    @cached_property
    def warnings(self) -> list[str]:
        """Why the numbers cannot be taken at face value; empty for a sound fit."""
        return wording.fit_warnings(self)

    @property
    def residuals(self) -> pd.Series:
        """y - ŷ for each row that was used."""
        assert self.fits.detail
        residuals = pd.Series(self.fits.detail.residuals[0] / self.data.scale, self.data.rows, name="residual")
        return residuals.iloc[self.data.own_order]

    @property
    def params(self) -> pd.DataFrame:
        """`estimate`, `se`, `lower` and `upper`, by parameter name."""
        return self.parameters()

    def parameters(self, level: float | None = None) -> pd.DataFrame:
        """`params` at another level."""
        estimate, se = self.estimates(Parameters(self.shape))
        se[[name in self.on_bounds for name in self.shape.names]] = np.nan
        return _interval_table(self.shape.names, estimate, se, self.quantile(level))

    def derive(self, quantities: Any, level: float | None = None) -> pd.DataFrame:
        """Functions of the parameters, in the form of `params`.

        Each is an expression such as "log(2)/k", or a function that takes parameters by name or one dict of
        them. Give one, a list, or a mapping of names to them.
        """
        named = derived(quantities, self.shape, self.fits)
        estimate, se = np.reshape([self.estimates(each) for each in named.values()], (-1, 2)).T
        return _interval_table(named, estimate, se, self.quantile(level))

    def predict(
        self,
        new: Any = None,
        level: float | None = None,
        *,
        simultaneous: bool = False,
        weights: Any = None,
        sigma: Any = None,
    ) -> pd.DataFrame:
        """The curve at new rows, or at the data: `lower` to `upper` for it, `pred_` for a new observation.

        simultaneous: widen `lower` and `upper` to Scheffé's band, which holds the whole curve at once.
        weights, sigma: those of the new observations. Without them, a weighted fit uses its own column or
            expression if `new` allows; if not, it leaves the prediction interval empty.
        """
        roots: Any
        shape = self.shape
        if new is None:
            if isinstance(weights, str) or isinstance(sigma, str):
                raise InputError(
                    "A column or expression for `weights` or `sigma` is read from `new`; pass the rows too."
                )
            data = self.data.take(self.data.own_order)
            table, x, roots = Table(pd.DataFrame(index=data.rows)), data.x, data.scale
        else:
            table = self.data.predictors.new_table(new, "new")
            x, roots = self.data.predictors.read(table), self._usual_root_weights(table)
            shape = shape.on_column(x)
        if weights is not None or sigma is not None:
            roots = Weighting(weights, sigma).roots(table)

        complete = ~np.isnan(x).any(axis=1)
        estimate, se = np.full((2, len(x)), np.nan)
        if complete.any():
            estimate[complete], se[complete] = self.estimates(Points(shape, x[complete]))
        with np.errstate(divide="ignore"):
            noise = self.sigma / roots
        quantile = self.quantile(level)
        curve = interval(estimate, se, self.band_quantile(level) if simultaneous else quantile)
        single = interval(estimate, np.hypot(se, noise), quantile)
        return pd.DataFrame(curve | {"pred_lower": single["lower"], "pred_upper": single["upper"]}, table.frame.index)

    def _usual_root_weights(self, table: Table) -> Any:
        """√w of new rows, found as the data's were; NaN if the weights vary and the rows do not tell theirs."""
        given = self.data.weighting.given
        if isinstance(given, str) and _has_columns(table, given):
            return self.data.weighting.roots(table)
        return np.nan if self.data.weights_vary else np.max(self.data.scale)

    def estimates(self, quantity: Quantity) -> tuple[Array, Array]:
        """A quantity's values and standard errors (k,)."""
        problem = replace(self._problem, targets=quantity)
        batch = Batch(self.data.y[None], lambda _: np.random.default_rng(self.seed))
        intervals = self.method.intervals(problem, batch, self.fits).of_targets
        assert intervals
        values = intervals.estimate[0]
        se = np.where(np.isfinite(values) & self.has_intervals, intervals.se[0], np.nan)
        return np.where(np.isinf(se), np.nan, values), se

    def quantile(self, level: float | None = None) -> float:
        """An interval's half-width in standard errors."""
        return float(self.rule.quantile(self.fits.df, self._level(level))[0])

    def band_quantile(self, level: float | None = None) -> float:
        """Scheffé's √(q F(q, df)), or √χ²(q) where the scale is not estimated without bias."""
        from scipy.special import chdtri, fdtri

        level, q = self._level(level), max(self.rank, 1)
        if self.rule.scale == "unbiased":
            return float(np.sqrt(q * fdtri(q, self.df, level)))
        return float(np.sqrt(chdtri(q, 1 - level)))

    def _level(self, level: float | None) -> float:
        return self.level if level is None else number("level", level, above=0, below=1)

    def audit(
        self,
        reps: int = 2000,
        at: Any = None,
        *,
        derive: Any = None,
        noise: Any = "normal",
        level: float | None = None,
        within: float | None = None,
        seed: int = 0,
        n_jobs: int = -1,
        progress: bool = True,
    ) -> "Audit":
        """Simulate `reps` data sets from this fit, refit each, and see how often the intervals hold the truth.

        at: the points to check, as for `predict`; by default five across the data.
        derive: functions of the parameters to check too, as for `derive`.
        noise: "normal", "residuals", "wild", "ar1", or {"name": "ar1", "rho": 0.8}.
        within: how far coverage may be from `level` and still be supported; by default 0.02 at 95%.
        """
        from simstudy.audit.simulation import AuditOptions, audit

        return audit(self, AuditOptions(reps, at, derive, noise, self._level(level), within, seed), n_jobs, progress)

    def study(self, **settings: Any) -> "Study":
        """A regression study with this fit as its truth, taking the settings of `regression_study`.

        Whatever is not set is as here: the model, the method, sigma, n, and a design spread like the data.
        """
        from simstudy.fit.planning import study_of_fit

        return study_of_fit(self, **settings)


def _has_columns(table: Table, expression: str) -> bool:
    try:
        return all(table.matches(name) for name in names(table.parse(expression)))
    except InputError:  # the bare name of a column that this table lacks need not be an expression
        return False


def interval(estimate: Any, se: Any, quantile: Array | float) -> dict[str, Array]:
    """estimate ± quantile · se; the whole line where se is infinite."""
    is_open = np.isinf(se)
    half_width = quantile * np.where(is_open, np.nan, se)
    return {
        "estimate": estimate,
        "se": se,
        "lower": np.where(is_open, -np.inf, estimate - half_width),
        "upper": np.where(is_open, np.inf, estimate + half_width),
    }


def _interval_table(labels: Iterable[str], estimate: Array, se: Array, quantile: float) -> pd.DataFrame:
    """From one block and a ready header, since pandas takes longer over a dict of columns than a small fit does."""
    columns = interval(estimate, se, quantile)
    block = np.array(list(columns.values())).T
    return pd.DataFrame(block, pd.Index(list(labels), _HEADER.dtype), _HEADER.view())
