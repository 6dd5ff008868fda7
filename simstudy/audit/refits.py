"""An audit as the engine sees it: a regression study of one cell, whose truth is the fit."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from simstudy.audit.experiment import Experiment
from simstudy.audit.noises import Noise
from simstudy.audit.targets import Targets
from simstudy.engine.cells import Workload
from simstudy.engine.streams import Scope
from simstudy.intervals.method import Intervals, Method, Problem
from simstudy.models import selection
from simstudy.models.model import Batch, Model
from simstudy.models.targets import for_replicates
from simstudy.numerics.arrays import Array, frozen
from simstudy.numerics.fits import NOT_FINITE
from simstudy.numerics.jit import jit
from simstudy.regression.estimands import Estimands
from simstudy.store.columns import Columns, Output, concatenate


@dataclass(frozen=True)
class Refits:
    """A replicate records each target as a regression study does, with its number for a name.

    At point j of the grid it keeps only `t[j]` = |error|/se, and whether a method's own limits `held[j]` the truth.
    """

    experiment: Experiment
    noise: Noise
    model: Model
    theta: Array
    method: Method
    targets: Targets
    level: float
    workload: Workload
    code: Mapping[str, Any]

    @cached_property
    def _truth_on_grid(self) -> Array:
        return frozen(self.targets.at_points.values(self.theta[None])[0, len(self.targets.points) :])

    def prepare(self) -> Problem:
        targets = self.targets
        setting = self.experiment.data.setting(targets.curve.domain, targets.at_points.x, self.method.rule(1.0))
        fitter = selection.bind(self.model, setting)
        return Problem(self.model, setting, fitter, for_replicates(targets.quantities), self.level)

    prepare_to_draw = prepare

    def draw(self, prepared: Problem, rng: np.random.Generator, scope: Scope) -> Array:
        signal, scale = self.experiment.signal, self.noise.scale / self.experiment.data.scale
        y = self.noise.draw(rng, (self.workload.batch, len(signal))) * scale
        y += signal
        return frozen(y)

    def analyse(self, prepared: Problem, data: Array, scope: Scope) -> Columns:
        targets, weigh = self.targets, self.experiment.weigh
        start, weights = None if targets.curve.chooser else self.theta, weigh(data) if weigh else None
        batch = Batch(data, scope.rng, rows=scope.rows, start=start, lean=True, root_weights=weights)
        fits = self.method.fit(prepared, batch)
        answer = self.method.intervals(prepared, batch, fits)
        ok = fits.status != NOT_FINITE
        columns: Columns = {"replicate": np.arange(scope.start, scope.stop), "status": fits.status.astype(np.int8)}
        if answer.failure is not None:
            ok, columns["failure"] = ok & ~answer.failure.astype(bool), answer.failure
        with np.errstate(all="ignore"):
            columns |= _named([*targets.parameters, *targets.derived]).columns(answer.of_targets, ok)
            columns |= _named(targets.points).columns(_first_points(answer.at_points, len(targets.points)), ok)
            return columns | self._on_grid(answer.at_points, ok)

    def _on_grid(self, intervals: Intervals, ok: np.ndarray) -> Columns:
        truth, first = self._truth_on_grid, len(self.targets.points)
        tables = {"t": np.empty((len(truth), len(ok)), np.float32)}
        unit, multiplier = frozen(intervals.unit_variance), frozen(intervals.multiplier)
        _studentise(frozen(intervals.estimate), unit, multiplier, truth, tables["t"])
        if intervals.limits:
            lower, upper = (side[:, first:] for side in intervals.limits)
            held = np.where(np.isnan(lower) | np.isnan(upper), np.nan, (lower <= truth) & (truth <= upper))
            tables["held"] = held.T.astype(np.float32)
        for table in tables.values():
            table[:, ~ok] = np.nan
        return {f"{role}[{j}]": row for role, table in tables.items() for j, row in enumerate(table)}

    def collect(self, prepared: Problem, results: list[Columns]) -> Output:
        return Output(concatenate([(len(columns["replicate"]), columns) for columns in results]))

    def show(self, data: Array, row: int) -> pd.DataFrame:
        rows = self.experiment.data
        return rows.predictors.frame(rows.x).assign(**{rows.response: data[row]})


def _named(numbers: Iterable[int]) -> Estimands:
    return Estimands(parameters=tuple(map(str, numbers)))


def _first_points(every: Intervals, count: int) -> Intervals:
    limits = every.limits and (every.limits[0][:, :count], every.limits[1][:, :count])
    return Intervals(
        every.estimate[:, :count], every.unit_variance[:, :count], every.multiplier, every.quantile, limits
    )


@jit
def _studentise(prediction: Array, unit: Array, multiplier: Array, truth: Array, out: np.ndarray) -> None:
    """out (g, B) = |error|/se at the last g of the m points; NaN where a prediction (B, m) is not estimable."""
    skipped = prediction.shape[1] - len(truth)
    for j in range(skipped, prediction.shape[1]):
        for b in range(len(prediction)):
            variance = unit[min(b, len(unit) - 1), j] * multiplier[b]
            t = abs(prediction[b, j] - truth[j - skipped]) / np.sqrt(variance)
            out[j - skipped, b] = t if variance < np.inf else np.nan
