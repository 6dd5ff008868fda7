"""One cell of a regression study: prepare, draw, fit and score."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from simstudy.engine.cells import Workload
from simstudy.engine.streams import Scope
from simstudy.errors import InputError
from simstudy.intervals.bootstrap import Bootstrap
from simstudy.intervals.method import Intervals, Method, Problem
from simstudy.models.inputs import input_names
from simstudy.models.linear import OnDesign
from simstudy.models.model import Batch, Fitter, Model, Setting, Target
from simstudy.numerics.arrays import Array, frozen
from simstudy.numerics.fits import NOT_FINITE, STATUS_MESSAGES, Fits
from simstudy.numerics.quadrature import equally_weighted, lattice
from simstudy.numerics.scoring import SCORES, SUMS, Scored, score
from simstudy.regression.designs import Random
from simstudy.regression.estimands import Estimands
from simstudy.regression.integration import Integration, integrate
from simstudy.regression.mechanism import Mechanism
from simstudy.regression.pilot import Pilot, overlap
from simstudy.regression.theory import exact_imse, misfit, round_off
from simstudy.store.columns import Columns, Output, concatenate
from simstudy.store.sums import Partial, merge
from simstudy.user_code import joined_warnings

_PILOT_SECONDS = 0.005
_DRAWN_ROWS = 2**20
_SAMPLE_FITS = 3
_SAMPLE_ROWS = 500  # of data kept with the first sample fit


class Data(NamedTuple):
    x: Array  # (n, d), or (B, n, d) if redrawn
    y: Array  # (B, n)
    solved: dict[str, dict[int, Any]]  # by `Workload.fit`, what earlier cells have solved for these data


@dataclass(frozen=True)
class _Fixed:
    """What every draw has in common; nothing, if the design is redrawn."""

    design: Array | None
    signal: Array | None


@dataclass(frozen=True)
class _Prepared(_Fixed):
    problem: Problem
    reference: Array  # the truth, the centre and the weights at the points (3, m)
    constants: dict[str, Any]


class _Scored(NamedTuple):
    replicates: Columns
    sums: list[Partial]
    samples: list[dict[str, Any]]


@dataclass(frozen=True)
class Regression:
    mechanism: Mechanism
    model: Model
    method: Method
    estimands: Estimands
    points: Any  # "auto", "design", a count, or x (m, d)
    workload: Workload
    code: Mapping[str, Any]
    stored: Mapping[str, Any] | None = None  # the constants of the results that it adds to, if not its own

    def continuing(self, constants: Mapping[str, Any]) -> "Regression":
        """Sums can be added only at the same points and about the same centre, which pilot fits settle."""
        x = np.column_stack([constants[name] for name in input_names(len(self.mechanism.domain))])
        return replace(self, points=x, stored=constants)

    def prepare_to_draw(self) -> _Fixed:
        design = self.mechanism.fixed_design()
        return _Fixed(design, None if design is None else self.mechanism.signal(design))

    def prepare(self) -> _Prepared:
        """The model is readied anew, since a traced function holds the values that its globals had at the time."""
        fixed = self.prepare_to_draw()
        model = ready(self.model, self.mechanism, self.points, fixed.design)
        return replace(self, model=model)._prepare(fixed.design, fixed.signal)

    def _prepare(self, design: Array | None, signal: Array | None) -> _Prepared:
        mechanism = self.mechanism
        nodes = self.model.quadrature(mechanism.values, mechanism.domain)
        target = Target(mechanism.domain, nodes.x, mechanism.values(nodes.x), nodes.weights)
        mechanism.check_scale(target.y, target.weights)
        self.model.check_noise(mechanism.sigma, target)
        rule = self.method.rule(mechanism.sigma)
        pilot = Pilot(mechanism, self.model, Setting(target, mechanism.n, design, nodes.x, rule))
        integration = self._integration(pilot)
        points = integration.points
        if points.x is not nodes.x:
            pilot = replace(pilot, setting=replace(pilot.setting, points=points.x))
        fitter = pilot.fitter
        truth, (centre, trials) = mechanism.values(points.x), self._centre(fitter, design, signal)
        centre = np.where(np.isfinite(centre), centre, truth)
        exact = np.nan
        if isinstance(fitter, OnDesign) and design is not None and self.method.keeps_estimate:
            exact = exact_imse(fitter.smoother, mechanism, design, centre - truth, points.weights)
        floor, estimands = round_off(target.y, target.weights), self.estimands
        noiseless = self._noiseless(design, signal, target) if estimands.names else None
        targets, true_values = estimands.targets(self.model, mechanism.n, mechanism.sigma, target, noiseless)
        model = self.model.as_fitted(mechanism.domain, mechanism.n)[0] if targets else self.model
        problem = Problem(
            model, pilot.setting, fitter, targets, estimands.level, estimands.is_prediction, estimands.names
        )
        constants = {
            "L": 0.0 if integration.distance <= floor else integration.distance,
            "L_error": integration.distance_error,
            "imse_error": integration.imse_error,
            "coverage_error": integration.coverage_error,
            "at_node_cap": integration.is_capped,
            "overlap": overlap(trials, points.weights),
            "imse_exact": 0.0 if exact <= floor and not mechanism.sigma else exact,
            "round_off": 0.0 if mechanism.sigma else floor,
            "heavy_tails": bool(mechanism.sigma) and not getattr(mechanism.noise, "has_fourth_moment", True),
            "on_design": design is not None and _same_points(design, points.x),
            **dict(zip(input_names(len(mechanism.domain)), points.x.T, strict=True)),
            "weights": points.weights,
            "truth": truth,
            "centre": centre,
            "level": estimands.level,
            "is_prediction": estimands.is_prediction,
        }
        if estimands.names:
            constants |= {"targets": json.dumps(estimands.names), "true_values": true_values}
        constants |= self.stored or {}
        reference = frozen([constants[name] for name in ("truth", "centre", "weights")])
        return _Prepared(design, signal, problem, reference, constants)

    def _noiseless(self, x: Array | None, signal: Array | None, nodes: Target) -> Target | None:
        """The truth on the design. For one that is redrawn it is on many draws together, unless the nodes will do."""
        mechanism = self.mechanism
        if x is None or signal is None:
            unpenalised = self.model.without_penalty()
            if isinstance(mechanism.design, Random) or unpenalised.distance(nodes) <= round_off(nodes.y, nodes.weights):
                return None
            seconds = self.model.seconds_per_fit(mechanism.n, len(nodes.domain), True)
            count = np.clip(_DRAWN_ROWS // mechanism.n, 1, 2**14 if seconds is not None and seconds < 1e-3 else 64)
            x = mechanism.draw_design(np.random.default_rng(0), int(count)).reshape(-1, len(nodes.domain))
            signal = mechanism.values(x)
        return Target(mechanism.domain, x, signal, np.full(len(signal), 1 / len(signal)))

    def _integration(self, pilot: Pilot) -> Integration:
        mechanism, setting, x = self.mechanism, pilot.setting, self.points
        if isinstance(x, str) and (x == "auto" or setting.x is None):
            if isinstance(self.method, Bootstrap):  # HC2 is what the wild bootstrap tends to, at far less cost
                pilot = replace(pilot, setting=replace(setting, rule=replace(setting.rule, leverage_power=0.5)))
            is_built_in = not any(role.startswith(("truth ", "model ")) for role in self.code)
            return integrate(pilot, self.workload, is_built_in=is_built_in)
        x = setting.x if isinstance(x, str) else lattice(x, mechanism.domain, ends=False) if isinstance(x, int) else x
        assert x is not None
        points = equally_weighted(x)
        target = Target(mechanism.domain, x, mechanism.values(x), points.weights)
        return Integration(points, float(misfit(self.model, setting.target, target) @ points.weights))

    def _centre(self, fitter: Fitter, design: Array | None, signal: Array | None) -> tuple[Array, Array]:
        """A curve (m,) near the mean prediction, the same for every seed; and any independent fits (P, m) behind it.

        Sums about it keep their digits, and distances from it give the MCSE of the empirical variance.
        For a linear smoother it is exact. Otherwise it comes from a pilot in which each noise vector is also
        used negated, which cancels the linear part of its effect.
        """
        if isinstance(fitter, OnDesign) and signal is not None:
            exact = fitter(Batch(signal[None])).prediction
            return exact[0], exact[:0]
        rng, seconds = np.random.default_rng(0), self.workload.seconds
        fewest = 1 if (seconds or 0) > 0.05 else 4 if (seconds or 0) > 0.002 else 16
        pairs = int(np.clip(_PILOT_SECONDS / (seconds or 0.001), fewest, 256))
        x = self.mechanism.draw_design(rng, pairs) if design is None else design
        signal = self.mechanism.signal(x) if signal is None else signal
        noise = self.mechanism.draw_noise(rng, pairs, x)
        fits = fitter(
            Batch(np.vstack([signal + noise, signal - noise]), x=np.vstack([x, x]) if design is None else None)
        )
        if (fits.status == NOT_FINITE).all() and seconds is not None and design is not None:
            raise InputError(
                "The model or its derivatives are not finite at its start, somewhere on the design or the "
                "scored points; change `model.start` or the `domain`."
            )
        means = (fits.prediction[:pairs] + fits.prediction[pairs:]) / 2
        trials = fits.prediction[:pairs]
        for curves in (means, trials):  # a classifier can fit only the data as they were drawn
            if (usable := np.isfinite(curves).all(axis=1)).any():
                return np.median(curves[usable], axis=0), trials
        return trials[0], trials

    def draw(self, prepared: _Fixed, rng: np.random.Generator, scope: Scope) -> Data:
        scope.enter("generate")
        x, signal = prepared.design, prepared.signal
        if x is None or signal is None:
            x = self.mechanism.draw_design(scope.rng("design"), self.workload.batch)
            signal = self.mechanism.signal(x)
        y = self.mechanism.draw_noise(rng, self.workload.batch, x)
        y += signal
        return Data(x, frozen(y), {})

    def analyse(self, prepared: _Prepared, data: Data, scope: Scope) -> _Scored:
        batch = Batch(data.y, scope.rng, data.x if prepared.design is None else None, scope.rows, lean=True)
        problem = prepared.problem
        if self.workload.fit and scope.shared:
            solved = data.solved.setdefault(self.workload.fit, {})
            problem = replace(problem, fitter=partial(_fit_once, problem.fitter, batch, solved))
        fits = self.method.fit(problem, batch)
        answer = self.method.intervals(prepared.problem, batch, fits)
        ok = fits.status != NOT_FINITE
        ok = ok if answer.failure is None else ok & ~answer.failure.astype(bool)
        scored = _scored(answer.at_points, self._held(prepared, data, scope), self.estimands.level)
        scores, ranges, sums = score(scored, ok, prepared.reference, scope.start)
        replicates = {
            "replicate": np.arange(scope.start, scope.stop),
            **dict(zip(SCORES, scores, strict=True)),
            "q": fits.q,
            "rss": fits.rss,
            "status": fits.status.astype(np.int8),
            "iterations": fits.iterations.astype(np.int32),
        }
        replicates |= self.estimands.columns(answer.of_targets, ok)
        if not ok.all():
            reasons = np.where(fits.status != NOT_FINITE, None, STATUS_MESSAGES[NOT_FINITE])  # type: ignore[call-overload]
            for given in (answer.failure, fits.failure):
                reasons = reasons if given is None else np.where(given, given, reasons)
            replicates["failure"] = reasons
        optional = {"selected_size": fits.selected_size, "warning": joined_warnings(fits.warning, answer.warning)}
        replicates |= {name: values for name, values in optional.items() if values is not None}
        partials = [Partial(start, stop, values) for (start, stop), values in zip(ranges.tolist(), sums, strict=True)]
        return _Scored(replicates, partials, _samples(answer.at_points, data, scope))

    def _held(self, prepared: _Prepared, data: Data, scope: Scope) -> Array:
        """What the intervals at the points are to hold: the truth (1, m), or a new observation at each (B, m)."""
        truth = prepared.reference[:1]
        if not self.estimands.is_prediction:
            return truth
        scope.enter("new observations")
        points = prepared.problem.setting.points
        return (
            truth
            + self.mechanism.draw_new_noise(scope.rng("new observations"), len(data.y), data.x, points)[scope.rows]
        )

    def collect(self, prepared: _Prepared, results: list[_Scored]) -> Output:
        replicates = concatenate([(len(result.replicates["replicate"]), result.replicates) for result in results])
        return Output(
            replicates,
            prepared.constants,
            merge(each for result in results for each in result.sums),
            SUMS,
            [sample for result in results for sample in result.samples],
            traceback=next(filter(None, replicates.get("failure", ())), None),
        )

    def show(self, data: Data, row: int) -> Columns:
        x = data.x if data.x.ndim == 2 else data.x[row]
        return dict(zip(input_names(x.shape[1]), x.T, strict=True)) | {"y": data.y[row]}


def ready(model: Model, mechanism: Mechanism, points: Any, design: Array | None = None) -> Model:
    """The model for a cell with these `points`. Only a user's function needs to see the design."""
    typical_design = mechanism.typical_design if design is None else lambda: design
    is_listed = isinstance(points, np.ndarray) and design is not None and np.array_equal(points, design)
    stays_on_design = is_listed or (isinstance(points, str) and points == "design")
    return model.for_study(typical_design, mechanism.domain, stays_on_design)


def _fit_once(fitter: Fitter, own: Batch, solved: dict[int, Any], batch: Batch) -> Fits:
    """Only the plain fit of the replicates' `own` data is shared, and nothing else that a method may ask for."""
    is_own = batch.asks_same_fit(own)
    return fitter(replace(batch, solved=solved) if is_own else batch)


def _scored(intervals: Intervals, held: Array, level: float) -> Scored:
    lower, upper = intervals.limits or (held[:0], held[:0])
    arrays = intervals.estimate, intervals.unit_variance, intervals.multiplier, intervals.quantile, lower, upper, held
    return Scored._make([*map(frozen, arrays), 2 / (1 - level)])


def _samples(intervals: Intervals, data: Data, scope: Scope) -> list[dict[str, Any]]:
    """The first few fits with their bands, for figures; the very first keeps some of its data too."""
    if scope.start >= _SAMPLE_FITS:
        return []
    samples, (lower, upper) = [], intervals.first(_SAMPLE_FITS).lower_and_upper
    for index, replicate in enumerate(range(scope.start, min(scope.stop, _SAMPLE_FITS))):
        sample = {
            "replicate": replicate,
            "prediction": intervals.estimate[index].copy(),
            "half_width": (upper[index] - lower[index]) / 2,
            "lower": lower[index],
            "upper": upper[index],
        }
        if replicate == 0:
            x, step = data.x if data.x.ndim == 2 else data.x[0], -(-data.y.shape[1] // _SAMPLE_ROWS)
            sample |= {"data_x": x[::step, 0].copy(), "data_y": data.y[0, ::step].copy()}
        samples.append(sample)
    return samples


def _same_points(first: Array, second: Array) -> bool:
    return first.shape == second.shape and np.allclose(np.sort(first, 0), np.sort(second, 0), rtol=1e-12, atol=0)
