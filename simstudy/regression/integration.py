"""Choosing the points of `points=auto`.

A model's own nodes are sized for the squared error of a smooth truth. They stay if pilot fits score the same on
them as on a dense rule. Otherwise the dense rule is thinned to the fewest points on which the pilot fits do.
"""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from simstudy.analysis.pointwise import TOKEN_WEIGHT
from simstudy.engine.cells import Workload
from simstudy.models.bases import Basis, FunctionBasis
from simstudy.models.model import Batch, Curve, Setting, Target
from simstudy.numerics.arrays import Array
from simstudy.numerics.fits import VarianceRule
from simstudy.numerics.quadrature import Quadrature
from simstudy.regression.dense import Dense, dense_rule, thin
from simstudy.regression.pilot import Pilot, Trial
from simstudy.regression.theory import misfit, round_off

# Standard errors, so under a third of the 0.5% and 0.003 that are promised.
_TOLERANCE = np.array([0.0015, 0.0009])  # of the IMSE as a share of it, and of coverage
_FEWEST_NODES, _MOST_NODES = 256, 8192
_MOST_DENSE, _MOST_DENSE_IN_PYTHON, _MOST_BASIS_VALUES = 2**19, 2**17, 2**24
_PILOT_VALUES = 2**22
_BALANCED_FITS = 16


class Integration(NamedTuple):
    """The scored points, with the standard errors of integrals over them."""

    points: Quadrature
    distance: float  # L
    imse_error: float = 0.0  # as a share of the IMSE
    coverage_error: float = 0.0
    distance_error: float = 0.0  # as a share of L, if too great for L to be given
    is_capped: bool = False


def integrate(pilot: Pilot, workload: Workload, is_built_in: bool) -> Integration:
    """`is_built_in` says that neither truth nor model is a user's, so that those which read the same are the same."""
    mechanism, own = pilot.mechanism, pilot.setting.target
    nodes, floor = Quadrature(own.x, own.weights), round_off(own.y, own.weights)
    own_distance = float(misfit(pilot.model, own, own) @ own.weights)
    followed = mechanism.truth, mechanism.domain.tolist(), _users_basis(pilot)
    truth = _Shared(pilot, repr(followed) if is_built_in else None)
    model = _Shared(pilot, repr(pilot.model) if is_built_in else None)
    if own_distance <= floor and _holds_truth(truth, model) and _finds_truth(pilot):
        return Integration(nodes, 0.0)

    dense, count, most = _first_dense(truth), _first_count(len(mechanism.domain)), _most_dense(pilot, workload)
    while True:
        survey = _Survey(pilot, dense, _pilot_size(pilot, workload, len(dense.x)), floor)
        if not len(survey.trial.errors):
            return Integration(nodes, own_distance)
        is_dense_enough = (survey.dense_error <= _TOLERANCE / 1.5).all() and survey.distance_error <= _TOLERANCE[0]
        if is_dense_enough or count >= most:
            break
        count = min(4 * count, most)
        dense = dense_rule(_curves(pilot), mechanism.domain, count, survey.peaks())

    is_sure = survey.distance_error <= _TOLERANCE[0] * 4 / 3
    is_same_distance = not abs(own_distance - survey.distance) > _TOLERANCE[0] * survey.distance + floor
    if is_sure and is_same_distance and (np.hypot(survey.own_error(), survey.dense_error) <= _TOLERANCE).all():
        return Integration(nodes, own_distance)
    points, errors = survey.thinned(_MOST_NODES if workload.batch <= 512 else _MOST_NODES // 2)
    is_capped = bool((errors > _TOLERANCE).any())
    imse_error, coverage_error = np.where((errors > 1e-9) & (is_capped or survey.is_random), errors, 0).tolist()
    distance, distance_error = (survey.distance, 0.0) if is_sure else (np.nan, survey.distance_error)
    return Integration(_joined(points, nodes), distance, imse_error, coverage_error, distance_error, is_capped)


def _most_dense(pilot: Pilot, workload: Workload) -> int:
    """The points of the largest dense rule that time and memory allow."""
    inputs = len(pilot.mechanism.domain)
    affordable = 1 << (_MOST_BASIS_VALUES // max(pilot.model.parameter_count(inputs), 1)).bit_length() - 1
    return min(_MOST_DENSE_IN_PYTHON if workload.is_python else _MOST_DENSE, affordable, 16 * _first_count(inputs))


def _pilot_size(pilot: Pilot, workload: Workload, points: int) -> int:
    if workload.seconds is not None and not (pilot.mechanism.sigma or pilot.mechanism.redrawn):
        return 4
    is_slow = workload.seconds is None or (workload.seconds > 0.01 and not pilot.is_smoother)
    usual = 16 if is_slow else 32 if len(pilot.mechanism.domain) == 1 else 64
    return int(np.clip(_PILOT_VALUES // max(points, pilot.mechanism.n), 8, usual))


@dataclass(frozen=True, eq=False)
class _Shared:
    """A cell as the key of a cache: equal to those with the same `name`, or without one to none."""

    pilot: Pilot
    name: str | None

    def __hash__(self) -> int:
        return hash(self.name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Shared) and self.name is not None and self.name == other.name


def _users_basis(pilot: Pilot) -> Basis | FunctionBasis | None:
    """The model, if its functions can have features that its own nodes miss."""
    return pilot.model if isinstance(pilot.model, Basis | FunctionBasis) else None


def _curves(pilot: Pilot) -> list[Curve]:
    """What a dense rule follows: the truth, and a mixture of a user's basis, which has every function's features."""
    mechanism, model = pilot.mechanism, _users_basis(pilot)
    if model is None:
        return [mechanism.values]
    sizes = np.abs(model.basis(pilot.setting.target.x, mechanism.domain)).max(axis=1)
    shares = np.random.default_rng(0).uniform(1, 2, len(sizes)) / np.where(sizes > 1e-12 * sizes.max(), sizes, 1)

    def mixture(x: Array) -> Array:
        stretches = np.array_split(x, 1 + len(x) * len(shares) // _PILOT_VALUES)
        with np.errstate(all="ignore"):
            values = np.concatenate([shares @ model.basis(each, mechanism.domain) for each in stretches])
        return np.where(np.isfinite(values), values, 0)

    return [mechanism.values, mixture]


def _first_count(inputs: int) -> int:
    return 2**13 if inputs == 1 else 2**15


@lru_cache(maxsize=4)
def _first_dense(truth: _Shared) -> Dense:
    mechanism = truth.pilot.mechanism
    return dense_rule(_curves(truth.pilot), mechanism.domain, _first_count(len(mechanism.domain)))


@lru_cache(maxsize=64)
def _holds_truth(truth: _Shared, model: _Shared) -> bool:
    """Whether a fit without noise is the truth everywhere, and the model's own nodes integrate its variance."""
    pilot, dense = model.pilot, _first_dense(truth)
    own, rule = pilot.setting.target, VarianceRule(drop_null_space=True)
    is_users = _users_basis(pilot) is not None
    # A function that the nodes miss would be null space in a fit to them.
    seen = Target(own.domain, dense.x, dense.truth, dense.weights) if is_users else own
    setting = Setting(seen, len(seen.x), seen.x, own.x, rule, np.sqrt(seen.weights))
    trial = replace(pilot, setting=setting).fit(
        np.vstack([dense.x, own.x]), np.r_[dense.truth, own.y], Batch(seen.y[None])
    )
    if not len(trial.errors) or not _is_round_off(trial.errors[0, : len(dense.x)], dense.weights, own):
        return False
    on_dense, on_nodes = np.split(trial.unit_variance[0], [len(dense.x)])
    gap = abs(on_nodes @ own.weights - on_dense @ dense.weights)
    allowed, doubt = _TOLERANCE[0] * (on_dense @ dense.weights), dense.error(on_dense)
    return bool(gap + doubt <= allowed if is_users else gap <= 2 * (allowed + doubt))


def _finds_truth(pilot: Pilot) -> bool:
    """Whether the cell's own fit to noiseless data is the truth. Too few data or a poor start can prevent it."""
    own = pilot.setting.target
    prediction = pilot.fitter(pilot.draw(np.zeros(1))).prediction[0]
    return _is_round_off(prediction - own.y, own.weights, own)


def _is_round_off(errors: Array, weights: Array, own: Target) -> bool:
    return bool(errors**2 @ weights <= 1e4 * round_off(own.y, own.weights))  # an optimiser leaves the last digits


class _Survey:
    """Pilot fits scored on a dense rule of m points, and on the model's own nodes."""

    def __init__(self, pilot: Pilot, dense: Dense, size: int, floor: float) -> None:
        self.pilot, self.dense, self.floor, self.own = pilot, dense, floor, pilot.setting.target
        noise = np.r_[np.zeros(int(pilot.is_smoother)), np.ones(size)]
        trial = pilot.fit(np.vstack([dense.x, self.own.x]), np.r_[dense.truth, self.own.y], pilot.draw(noise))
        # A linear smoother's bias is its error without noise.
        first = int(pilot.is_smoother)
        self.bias: Array | None = trial.errors[:1] if first else None
        unit = trial.unit_variance if len(trial.unit_variance) == 1 else trial.unit_variance[first:]
        self.trial = Trial(trial.errors[first:], unit, trial.limits[first:])
        self.on_dense = slice(len(dense.x))

    @cached_property
    def is_random(self) -> bool:
        errors = self.trial.errors[:, self.on_dense]
        return bool((errors[0] - errors[-1]) ** 2 @ self.dense.weights > self.floor * (not self.pilot.mechanism.sigma))

    @cached_property
    def _variance(self) -> Array:
        """The mean unit variance at every point, with none where it is infinite or unknown."""
        unit = np.where(np.isfinite(self.trial.unit_variance), self.trial.unit_variance, 0)
        return _tamed(unit, self.dense.weights).mean(axis=0)

    @cached_property
    def _scores(self) -> tuple[Array, Array]:
        """Each fit's squared error as a share of the IMSE, and whether it covers, at every point."""
        errors, unit, limits = self.trial
        squares = errors**2
        with np.errstate(invalid="ignore"):
            covered = (squares <= limits[:, None] * unit) & (unit < np.inf) & self.is_random
        is_white = getattr(self.pilot.mechanism.noise, "is_white", False)
        if self.bias is not None and is_white and len(unit) == 1 and np.isfinite(unit).all():
            squares = self.bias**2 + self.pilot.mechanism.sigma**2 * unit  # their expectation
        squares = _tamed(squares, self.dense.weights)
        imse = squares.mean(axis=0)[self.on_dense] @ self.dense.weights
        is_exact = imse <= self.floor * (not self.pilot.mechanism.sigma)
        return np.zeros_like(squares) if is_exact else squares / imse, covered.astype(float)

    @cached_property
    def _means(self) -> list[Array]:
        return [score[:, self.on_dense].mean(axis=0) for score in self._scores]

    @cached_property
    def _integrals(self) -> list[Array]:
        return [score[:, self.on_dense] @ self.dense.weights for score in self._scores]

    @cached_property
    def dense_error(self) -> Array:
        return np.array([self.dense.error(mean) for mean in self._means])

    @cached_property
    def _misfit(self) -> Array:
        dense = self.dense
        return misfit(self.pilot.model, self.own, Target(self.own.domain, dense.x, dense.truth, dense.weights))

    @cached_property
    def distance(self) -> float:
        return float(self._misfit @ self.dense.weights)

    @property
    def distance_error(self) -> float:
        return self.dense.error(self._misfit) / self.distance if self.distance > self.floor else 0.0

    def peaks(self) -> Quadrature | None:
        """Where the squared error is, if most of it is in a small part of the domain."""
        squares = self._means[0] + (self._misfit / self.distance if self.distance > self.floor else 0)
        mass = self.dense.weights * squares**2
        is_peaked = mass.sum() > 10 * (self.dense.weights @ squares) ** 2
        return Quadrature(self.dense.x, mass) if is_peaked else None

    def _error(self, positions: np.ndarray | slice, weights: Array) -> Array:
        """How far the IMSE and coverage on some of the points are from the dense rule's, as far as can be told."""
        gaps = [
            score[:, positions] @ weights - whole for score, whole in zip(self._scores, self._integrals, strict=True)
        ]
        return np.array([np.sqrt(gap.mean() ** 2 + gap.var() / max(len(gap) - 1, 1)) for gap in gaps])

    def own_error(self) -> Array:
        return self._error(slice(len(self.dense.x), None), self.own.weights)

    def thinned(self, most: int) -> tuple[Quadrature, Array]:
        """The smallest rule that is good enough, or else that of `most` points; and its errors."""
        errors = self.trial.errors[:, self.on_dense]
        bias = errors.mean(axis=0) if self.bias is None else self.bias[0, self.on_dense]
        variance = self._variance[self.on_dense] if self._variance.any() else errors.var(axis=0)
        lost = np.isinf(self.trial.unit_variance[:, self.on_dense]).mean(axis=0)
        integrands = np.array([*self._means, bias**2, variance, lost])
        # A smoother's noise is all but orthogonal to its bias. Nodes that lose this add to the MCSE.
        balanced = bias * (errors[: _BALANCED_FITS if self.bias is not None and self.is_random else 0] - bias)
        # Other fits can have features of their own, which the pilot has not seen.
        count = _FEWEST_NODES if self.pilot.is_smoother else 4 * _FEWEST_NODES
        enough = np.maximum(_TOLERANCE, 1.2 * self.dense_error)
        while True:
            positions, weights = thin(self.dense.weights, integrands, balanced, count)
            left = np.hypot(self._error(positions, weights), self.dense_error)
            if count >= most or (left <= enough).all():
                return Quadrature(self.dense.x[positions], weights), left
            count *= 2


def _tamed(rows: Array, weights: Array) -> Array:
    """Rows (P, k) scaled down to at most three times the median integral, so that no wild fit stands for all."""
    integrals = rows[:, : len(weights)] @ weights
    most = 3 * np.median(integrals)
    return rows * (most / np.maximum(integrals, most))[:, None] if 0 < most < integrals.max() else rows


def _joined(points: Quadrature, nodes: Quadrature) -> Quadrature:
    """The model's own nodes stay, with next to no weight, as the points at which cells can be compared."""
    x, weights = np.vstack([points.x, nodes.x]), np.r_[points.weights, TOKEN_WEIGHT * nodes.weights]
    order = np.lexsort(x.T[::-1])
    return Quadrature(x[order], weights[order])
