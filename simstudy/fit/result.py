"""`Fit`: a fitted model, with its intervals."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from simstudy.errors import InputError, counted, number
from simstudy.expressions import names
from simstudy.files.table import Table
from simstudy.fit.inference import COLUMNS, Estimates, Inference
from simstudy.fit.observations import Observations, PerRow, Weighting
from simstudy.fit.wording import listed, percent, table_text, wrapped
from simstudy.intervals.method import Method
from simstudy.models.mean_function import MeanFunction
from simstudy.models.targets import Joined, derived
from simstudy.numerics.arrays import Array
from simstudy.numerics.fits import CONVERGED, STATUS_MESSAGES, Fits, VarianceRule
from simstudy.report.tables import plain

if TYPE_CHECKING:
    from simstudy.audit.simulation import Audit
    from simstudy.engine.study import Study

_HEADER = pd.Index(COLUMNS)


@dataclass(frozen=True, repr=False, eq=False)
class Fit:
    """What `fit` returns. Printing it gives the table, and in words what to beware of.

    In every table, a value that the data do not determine is NaN, with an infinite `se` and interval. An `se`
    that is not valid, as on a bound or without convergence, is NaN. The limits are the method's own: they may be
    asymmetric, and infinite on a side that the data leave open.

    Examples
    --------
    >>> import simstudy as ss
    >>> fit = ss.fit("y ~ a + b*x", {"x": [0, 1, 2, 3], "y": [1, 3, 4, 8]})
    >>> fit.n, fit.rank, fit.df, round(fit.rss, 2)
    (4, 2, 2, 1.8)
    """

    title: str
    inference: Inference
    level: float
    notes: tuple[str, ...]  # what was done to the data and the start

    def __repr__(self) -> str:
        return fit_text(self, self.warnings)

    @property
    def data(self) -> Observations:
        return self.inference.data

    @property
    def curve(self) -> MeanFunction:
        return self.inference.curve

    @property
    def fits(self) -> Fits:
        return self.inference.fits

    @property
    def method(self) -> Method:
        return self.inference.method

    @property
    def rule(self) -> VarianceRule:
        return self.inference.rule

    @property
    def theta(self) -> Array:
        return self.fits.theta[0]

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
        return float(self.fits.q[0]) if self.curve.is_penalised else round(self.fits.q[0])

    @property
    def df(self) -> float:
        """The residual degrees of freedom: n - rank; with a penalty, n - 2 tr S + tr SSᵀ."""
        return float(self.fits.df[0]) if self.curve.is_penalised else round(self.fits.df[0])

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
        return self.inference.has_intervals

    @cached_property
    def on_bounds(self) -> list[str]:
        """The parameters that sit on a bound."""
        return self.curve.on_bounds(self.theta)

    @cached_property
    def faults(self) -> list[str]:
        """The `warnings` about the least-squares fit itself."""
        return _faults(self)

    @property
    def warnings(self) -> list[str]:
        """Why the numbers cannot be taken at face value; empty for a sound fit."""
        failure = self.inference.parameters(self.level).failure if self.curve.names else None
        return [*self.faults, failure] if failure else self.faults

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
        """`params` at another level.

        Parameters
        ----------
        level
            By default the fit's own.

        Examples
        --------
        >>> import simstudy as ss
        >>> fit = ss.fit("y ~ a + b*x", {"x": [0, 1, 2, 3], "y": [1, 3, 4, 8]})
        >>> fit.parameters(0.8).round(2)
           estimate    se  lower  upper
        a       0.7  0.79   -0.8    2.2
        b       2.2  0.42    1.4    3.0
        """
        block = self.inference.parameters(self._level(level)).block if self.curve.names else np.empty((4, 0))
        return _table(self.curve.names, block)

    def derive(self, quantities: Any, level: float | None = None) -> pd.DataFrame:
        """Functions of the parameters, in the form of `params`.

        Parameters
        ----------
        quantities
            An expression such as "log(2)/k", or a function that takes parameters by name or one dict of them.
            Give one, a list, or a mapping of names to them.
        level
            By default the fit's own.

        Examples
        --------
        >>> import simstudy as ss
        >>> fit = ss.fit("y ~ a + b*x", {"x": [0, 1, 2, 3], "y": [1, 3, 4, 8]})
        >>> fit.derive({"root": "-a/b"}).round(2)
              estimate    se  lower  upper
        root     -0.32  0.41  -2.09   1.45
        """
        named, level = derived(quantities, self.curve, self.fits), self._level(level)
        if not named:
            return _table((), np.empty((4, 0)))
        return _table(named, self.inference.of_targets(Joined(tuple(named.values())), level).block)

    def predict(
        self,
        new: Any = None,
        level: float | None = None,
        *,
        simultaneous: bool = False,
        weights: PerRow | None = None,
        sigma: PerRow | None = None,
    ) -> pd.DataFrame:
        """The curve, with `lower` to `upper` for it, and `pred_lower` to `pred_upper` for a new observation.

        Parameters
        ----------
        new
            Rows, as a table, a file, or bare values of the predictors. By default the data's own.
        level
            By default the fit's own.
        simultaneous
            Widen `lower` and `upper` to Scheffé's band, which holds the whole curve at once.
        weights, sigma
            Those of the new observations. Without them, a weighted fit uses its own column or expression if
            `new` allows; if not, it leaves the prediction interval empty.

        Examples
        --------
        >>> import simstudy as ss
        >>> fit = ss.fit("y ~ a + b*x", {"x": [0, 1, 2, 3], "y": [1, 3, 4, 8]})
        >>> fit.predict([1.5]).round(2)
           estimate    se  lower  upper  pred_lower  pred_upper
        0       4.0  0.47   1.96   6.04       -0.56        8.56
        """
        roots: Array | float | None
        level, inference = self._level(level), self.inference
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
        if weights is not None or sigma is not None:
            roots = Weighting(weights, sigma).roots(table)
        assert roots is not None

        at_points = partial(inference.at_points, x, is_new=new is not None)
        # A method knows of new observations only at weight 1, and only on the curve that it refits.
        can_ask = np.all(np.equal(roots, 1)) and (new is None or self.curve.is_rowwise)
        if inference.refusal():  # it has intervals for nothing else
            if simultaneous or weights is not None or sigma is not None:
                raise InputError(
                    f"Intervals by {self.method.title} hold one new observation like the others; "
                    "drop `simultaneous`, `weights` and `sigma`."
                )
            single = at_points(level, is_prediction=True).block
            block = np.vstack([Estimates.bare(single[0]).block, single[2:]])
        else:
            found = at_points(level)
            if can_ask and not found.is_symmetric and not inference.refusal(is_prediction=True):
                single = at_points(level, is_prediction=True).block[2:]
            else:
                single = _with_noise(found.block, self.quantile(level) * self.sigma, roots)
            block = np.vstack([found.block, single])
            if simultaneous and found.is_symmetric:
                block[2:4] = around(block[0], block[1], self.band_quantile(level))
            elif simultaneous:
                block[2:4] = at_points(self._pointwise_level(self.band_quantile(level))).block[2:]
        return pd.DataFrame(block.T, table.frame.index, [*COLUMNS, "pred_lower", "pred_upper"])

    def _usual_root_weights(self, table: Table) -> Array | float | None:
        """√w of new rows, found as the data's were; NaN if the weights vary and the rows do not tell theirs."""
        given = self.data.weighting.given
        if isinstance(given, str) and _has_columns(table, given):
            return self.data.weighting.roots(table)
        return np.nan if self.data.weights_vary else np.max(self.data.scale)

    def quantile(self, level: float | None = None) -> float:
        """A symmetric interval's half-width in standard errors."""
        return float(self.rule.quantile(self.fits.df, self._level(level))[0])

    def band_quantile(self, level: float | None = None) -> float:
        """Scheffé's √(q F(q, df)), or √χ²(q) where the scale is not estimated without bias."""
        from scipy.special import chdtri, fdtri

        level, q = self._level(level), max(self.rank, 1)
        if self.rule.scale == "unbiased":
            return float(np.sqrt(q * fdtri(q, self.df, level)))
        return float(np.sqrt(chdtri(q, 1 - level)))

    def _pointwise_level(self, quantile: float) -> float:
        """The level whose `quantile` this is. For a profile, that of Scheffé's gives the likelihood region's band."""
        from scipy.special import stdtr

        df = self.df if self.rule.scale == "unbiased" else np.inf
        return float(1 - 2 * stdtr(df, -quantile)) if df > 0 else self.level

    def _level(self, level: float | None) -> float:
        return self.level if level is None else number("level", level, above=0, below=1)

    def audit(
        self,
        reps: int = 2000,
        at: Any = None,
        *,
        derive: Any = None,
        noise: str | Mapping[str, Any] = "normal",
        level: float | None = None,
        within: float | None = None,
        seed: int = 0,
        n_jobs: int = -1,
        progress: bool = True,
    ) -> "Audit":
        """Simulate `reps` data sets from this fit, refit each, and see how often the intervals hold the truth.

        Parameters
        ----------
        reps, seed
            How many data sets, and which.
        at
            The points to check, as for `predict`; by default five across the data.
        derive
            Functions of the parameters to check too, as for `derive`.
        noise
            "normal", "residuals", "wild", "ar1", or {"name": "ar1", "rho": 0.8}.
        level
            By default the fit's own.
        within
            How far coverage may be from `level` and still be supported; by default 0.02 at 95%.
        n_jobs, progress
            As for `run`. The results do not depend on them.

        Returns
        -------
        Audit

        Examples
        --------
        >>> import simstudy as ss
        >>> fit = ss.fit("y ~ a + b*x", {"x": [0, 1, 2, 3], "y": [1, 3, 4, 8]})
        >>> fit.audit(at=[1.5], progress=False).summary()["target"].tolist()
        ['a', 'b', 'x=1.5']
        """
        from simstudy.audit.simulation import AuditOptions, audit

        return audit(self, AuditOptions(reps, at, derive, noise, self._level(level), within, seed), n_jobs, progress)

    def study(
        self, *, grid: Any = None, cases: Mapping[str, Any] | None = None, claims: Any = (), **settings: Any
    ) -> "Study":
        """A regression study with this fit as its truth, which records the fit's parameters.

        Parameters
        ----------
        grid, cases, claims, **settings
            Those of `regression_study`, such as `derive`. Whatever is not set is as here: the model, the method,
            the level, sigma, n, and a design spread like the data.

        Examples
        --------
        >>> import simstudy as ss
        >>> fit = ss.fit("y ~ a + b*x", {"x": [0, 1, 2, 3], "y": [1, 3, 4, 8]})
        >>> study = fit.study(derive={"root": "-a/b"}, grid={"n": [8, 32]})
        >>> ss.run(study, reps=100, progress=False).summary()["n"].tolist()
        [8, 32]
        """
        from simstudy.fit.planning import study_like

        return study_like(self.inference, self.title, self.sigma, self.level, settings, grid, cases, claims)


def _has_columns(table: Table, expression: str) -> bool:
    try:
        return all(table.matches(name) for name in names(table.parse(expression)))
    except InputError:  # the bare name of a column that this table lacks need not be an expression
        return False


def around(estimate: Array, se: Array, quantile: Array | float) -> Array:
    """estimate ± quantile · se (2, k); the whole line where se is infinite."""
    is_open, sides = np.isinf(se), np.array([[-1.0], [1.0]])
    return np.where(is_open, sides * np.inf, estimate + sides * quantile * np.where(is_open, np.nan, se))


@np.errstate(all="ignore")
def _with_noise(block: Array, half_width: float, roots: Array | float) -> Array:
    """Limits (2, m) for new observations: each side of the curve's interval, and the noise's, added in squares.

    For a symmetric interval that is estimate ± quantile · √(se² + sigma²/w).
    """
    estimate, limits, sides = block[0], block[2:], np.array([[-1.0], [1.0]])
    return np.where(
        np.isinf(limits), limits, estimate + sides * np.hypot(limits - estimate, np.divide(half_width, roots))
    )


def _table(labels: Iterable[str], block: Array) -> pd.DataFrame:
    """From one block and a ready header, since pandas takes longer over a dict of columns than a small fit does."""
    return pd.DataFrame(block.T.copy(), pd.Index(list(labels), _HEADER.dtype), _HEADER.view(), copy=False)


def fit_text(fit: Fit, warnings: Iterable[str] = ()) -> str:
    tables = [table_text(fit.params.reset_index(names="parameter"))] if fit.curve.names else []
    remarks = [fit_facts(fit), *fit.notes, *(f"Warning: {each}" for each in warnings)]
    return "\n\n".join([fit.title, *tables, wrapped(remarks)])


def fit_facts(fit: Fit) -> str:
    if fit.rule.scale == "known":
        scale = "the sigmas are absolute"
    elif fit.data.root_weights is not None:
        scale = f"the weights are relative, with a residual sd of {plain(fit.sigma, 6) or 'unknown size'} at weight 1"
    else:
        scale = f"residual sd {plain(fit.sigma, 6) or 'unknown'}"
    freedom = "1 degree" if fit.df == 1 else f"{plain(fit.df)} degrees"
    only = ", for predictions only" if fit.inference.refusal(has_targets=True) else ""
    return (
        f"{counted(fit.n, 'row')}, rank {plain(fit.rank)}, {freedom} of freedom; RSS {fit.rss:.6g}; {scale}. "
        f"{percent(fit.level)} intervals by {fit.method.title}{only}."
    )


def _faults(fit: Fit) -> list[str]:
    faults, curve = [], fit.curve
    if not fit.converged:
        if fit.has_intervals:
            result = "its intervals are for the fit as it stands"
        else:
            result = "these estimates are not a least-squares fit and have no intervals"
        faults.append(f"The fit did not converge: it {STATUS_MESSAGES[fit.fits.status[0]]}, so {result}.")
    if fit.on_bounds:
        faults.append(
            f"The fit sits on a bound of {listed(fit.on_bounds)}, where no standard error is valid; "
            "the other standard errors ignore the bound."
        )
    lacks_rank = fit.rank < len(curve.names) and not curve.is_penalised
    if lacks_rank and fit.has_intervals:
        open_names = [str(name) for name, se in fit.params["se"].items() if se == np.inf]
        consequence = f": the data do not determine {listed(open_names)}" if open_names else ""
        faults.append(f"The model has {len(curve.names)} parameters but rank {fit.rank}{consequence}.")
    if curve.takes_start and (lacks_rank or not fit.converged):
        faults += [
            f"`{name}` varies little for its size, which can lose the fit to round-off; "
            f"write ({name} - {plain(float(column.min()), 12)}) in its place."
            for name, column in zip(fit.data.predictors.names, fit.data.x.T, strict=False)  # x may end with positions
            if 0 < 1e3 * np.ptp(column) < abs(column[0])  # as Unix time does
        ]
    if math.isnan(fit.sigma):
        faults.append("No degrees of freedom are left to measure the noise, so there are no intervals.")
    return faults
