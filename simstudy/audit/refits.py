"""An audit as the engine sees it: one cell that draws from the fit and fits again."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from simstudy.audit.noises import Noise
from simstudy.engine.cells import Workload
from simstudy.engine.streams import Scope
from simstudy.fit.observations import Observations
from simstudy.fit.reweighting import Reweighting
from simstudy.intervals.method import Method, Problem
from simstudy.models import selection
from simstudy.models.model import Batch, Setting
from simstudy.models.targets import Quantity, for_replicates
from simstudy.numerics.arrays import Array, frozen
from simstudy.numerics.fits import NOT_FINITE, scaled_variance
from simstudy.numerics.jit import jit
from simstudy.store.columns import Columns, Output, concatenate


@dataclass(frozen=True)
class Refits:
    """Targets are the `quantities`, then the first `shown` points; the other points trace the whole curve.

    A replicate records "error j" and "se j" for each target j, and only "t j" = |error|/se along the curve.
    """

    model: Any
    domain: Array
    data: Observations
    method: Method
    start: Array | None
    signal: Array  # (n,)
    noise: Noise
    weigh: Reweighting | None  # None if every refit has the weights of `data`
    quantities: tuple[Quantity, ...]
    points: Array  # (m, d)
    shown: int
    truth: Array  # of the quantities, then at all the points
    level: float
    workload: Workload
    code: Mapping[str, Any]

    def prepare(self) -> Problem:
        data, rule = self.data, self.method.rule(1.0)
        setting = Setting(data.target(self.domain), len(data.y), data.x, self.points, rule, data.root_weights)
        return Problem(
            self.model, setting, selection.bind(self.model, setting), for_replicates(self.quantities), self.level
        )

    prepare_to_draw = prepare

    def draw(self, prepared: Problem, rng: np.random.Generator, scope: Scope) -> Array:
        y = self.noise.draw(rng, (self.workload.batch, len(self.signal))) * (self.noise.scale / self.data.scale)
        y += self.signal
        return frozen(y)

    def analyse(self, prepared: Problem, data: Array, scope: Scope) -> Columns:
        weights = None if self.weigh is None else self.weigh(data)
        batch = Batch(data, scope.rng, rows=scope.rows, start=self.start, lean=True, root_weights=weights)
        fits, first = self.method.fit(prepared, batch), len(self.truth) - len(self.points)
        answer = self.method.intervals(prepared, batch, fits)
        curve, targets = answer.at_points, answer.of_targets
        with np.errstate(all="ignore"):
            at = (
                curve.estimate[:, : self.shown],
                scaled_variance(curve.unit_variance[:, : self.shown], curve.multiplier),
            )
            measured = [(targets.estimate, targets.se**2), at] if targets else [at]
            errors = np.vstack([values.T for values, _ in measured]) - self.truth[: first + self.shown, None]
            ses = np.sqrt(np.vstack([variance.T for _, variance in measured]))
            ses[:, fits.status == NOT_FINITE] = np.nan
        along = np.empty((len(self.points) - self.shown, len(fits.rss)), np.float32)
        unit, truth = frozen(curve.unit_variance), frozen(self.truth[first:])
        _studentise(frozen(curve.estimate), unit, frozen(curve.multiplier), truth, along)
        columns: Columns = {
            "replicate": np.arange(scope.start, scope.stop),
            "status": fits.status.astype(np.int8),
            "quantile": curve.quantile,
        }
        for name, rows in (("error", errors), ("se", ses), ("t", along)):
            columns |= {f"{name} {j}": row for j, row in enumerate(rows)}
        return columns

    def collect(self, prepared: Problem, results: list[Columns]) -> Output:
        return Output(concatenate([(len(columns["replicate"]), columns) for columns in results]))

    def show(self, data: Array, row: int) -> Any:
        return self.data.predictors.frame(self.data.x).assign(**{self.data.response: data[row]})


@jit
def _studentise(prediction: Array, unit: Array, multiplier: Array, truth: Array, out: np.ndarray) -> None:
    """out (g, B) = |error|/se at the last g of the m points; NaN where a prediction (B, m) is not estimable."""
    skipped = len(truth) - len(out)
    for j in range(skipped, len(truth)):
        for b in range(len(prediction)):
            variance = unit[min(b, len(unit) - 1), j] * multiplier[b]
            t = abs(prediction[b, j] - truth[j]) / np.sqrt(variance)
            out[j - skipped, b] = t if variance < np.inf else np.nan
