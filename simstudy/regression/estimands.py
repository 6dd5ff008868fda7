"""What a regression study estimates: the curve or new observations, parameters, and functions of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from simstudy.analysis.catalogue import DEFAULTS
from simstudy.engine.describe import describe
from simstudy.errors import InputError, number, one_of, unknown
from simstudy.intervals.method import Intervals
from simstudy.models.mean_function import MeanFunction, mean_function
from simstudy.models.model import Batch, Model, Target
from simstudy.models.targets import Parameters, Quantity, by_name, derived, for_replicates, in_parameters
from simstudy.numerics.arrays import Array
from simstudy.numerics.delta import unit_variance_of
from simstudy.numerics.fits import NOT_FINITE, Fits
from simstudy.store.columns import Columns


class Targets(NamedTuple):
    quantity: Quantity | None
    true_values: Array  # (k,)


@dataclass(frozen=True)
class Estimands:
    level: float = 0.95
    is_prediction: bool = False
    parameters: tuple[str, ...] = ()
    derive: Mapping[str, Any] = field(default_factory=dict)

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.parameters, *self.derive)

    def targets(self, model: Model, n: int, sigma: float, nodes: Target, design: Target | None) -> Targets:
        """True values are those of the closest fit, without a penalty, to noiseless data on the `design`.

        Without one, or for what it leaves open, the fit is to the truth over the whole domain.
        """
        if not self.names:
            return Targets(None, np.empty(0))

        def closest(target: Target) -> Targets:
            own = mean_function(model.without_penalty(), nodes.domain, len(target.y))
            fits = own.model.closest(target, nodes)
            quantity = self._quantity(own, fits, sigma**2 / n)
            return Targets(quantity, _true_values(quantity, fits, target))

        curve, target = mean_function(model, nodes.domain, n), design or nodes
        quantity, values = closest(target)
        if curve.model.without_penalty() != model.without_penalty().as_fitted(nodes.domain, len(target.y))[0]:
            # The replicates are fitted in another basis than that closest fit.
            fits = curve.model.bind(target.setting())(Batch(target.y[None], detail=True))
            quantity = self._quantity(curve, fits, sigma**2 / n)
        if design and np.isnan(values).any():
            values = np.where(np.isnan(values), closest(nodes).true_values, values)
        return Targets(quantity, values)

    def _quantity(self, curve: MeanFunction, fits: Fits, variance: float) -> Quantity:
        """A Python function is differenced over steps that suit a replicate's noise, whose mean has this variance."""
        assert fits.detail
        noisy = replace(fits, multiplier=np.array([variance]), rss=np.array([variance * fits.detail.residuals.size]))
        chosen = [Parameters(curve, self.parameters)] if self.parameters else []
        quantity = for_replicates([*chosen, *derived(self.derive, curve, noisy).values()])
        assert quantity
        return quantity

    def columns(self, intervals: Intervals | None, ok: np.ndarray) -> Columns:
        """`estimate[a]` and `se[a]` for each target a; and their `quantile`, or else `lower[a]` and `upper[a]`."""
        if intervals is None:
            return {}
        tables = {"estimate": intervals.estimate, "se": intervals.se}
        tables |= dict(zip(("lower", "upper"), intervals.limits or (), strict=False))
        if not ok.all():
            tables = {role: np.where(ok[:, None], table, np.nan) for role, table in tables.items()}
        columns = {
            f"{role}[{name}]": table[:, j] for j, name in enumerate(self.names) for role, table in tables.items()
        }
        return columns if intervals.limits else columns | {"quantile": intervals.quantile}


@np.errstate(all="ignore")
def _true_values(quantity: Quantity, fits: Fits, target: Target) -> Array:
    """NaN where even noiseless data leave a value open, and 0 where it is only round-off."""
    values, unit = quantity.values(fits.theta)[0], unit_variance_of(fits, quantity.gradients(fits.theta))[0]
    is_round_off = values**2 <= 1e-26 * unit * (target.y**2 @ target.weights)
    return np.where(np.isinf(unit) | (fits.status[0] == NOT_FINITE), np.nan, np.where(is_round_off, 0.0, values))


def estimands_of(row: Mapping[str, Any], model: Model, inputs: int) -> tuple[Estimands, dict[str, Any]]:
    """From a cell's settings; with the value of each of the DEFAULTS' keys."""
    given = DEFAULTS | {key: row[key] for key in DEFAULTS if key in row}
    level = number("level", describe(given["level"]), above=0, below=1)
    one_of("interval", given["interval"], ["confidence", "prediction"])
    derive = by_name(given["derive"])
    derive |= {key.partition(".")[2]: each for key, each in row.items() if key.startswith("derive.")}
    known = () if model.select else model.parameters(inputs)
    parameters = _chosen(given["parameters"], known, model.names_its_parameters)
    if not known and (derive or describe(given["parameters"]) not in ("auto", False)):
        raise InputError(
            "This model has no parameters that mean the same in every fit, as a spline, an estimator and a model "
            "with `select` have not; drop `parameters` and `derive`."
        )
    for name, each in derive.items():
        if name in known:
            raise InputError(f"`derive` names `{name}`, which is a parameter; give it another name.")
        if not callable(each):
            in_parameters(each, known)
    settings = given | {"level": level, "parameters": describe(given["parameters"]), "derive": describe(derive or None)}
    settings |= {f"derive.{name}": describe(each) for name, each in derive.items()}
    return Estimands(level, given["interval"] == "prediction", parameters, derive), settings


def _chosen(choice: Any, known: tuple[str, ...], by_default: bool) -> tuple[str, ...]:
    if isinstance(choice, bool | np.bool_) or (isinstance(choice, str) and choice == "auto"):
        return known if (by_default if isinstance(choice, str) else choice) else ()
    listed = [choice] if isinstance(choice, str) else choice
    if not isinstance(listed, Sequence | np.ndarray):
        raise InputError(f"`parameters` must be auto, true, false or a list of names, not {choice!r}.")
    for name in listed if known else ():
        if str(name) not in known:
            raise unknown("parameter", str(name), known)
    return tuple(dict.fromkeys(map(str, listed)))
