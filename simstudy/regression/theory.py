"""What can be known about a cell without simulating it."""

import numpy as np

from simstudy.models.model import Model, Target
from simstudy.numerics.arrays import Array
from simstudy.numerics.smoother import Smoother
from simstudy.regression.mechanism import Mechanism


def round_off(truth: Array, weights: Array) -> float:
    """The integrated squared error below which float64 cannot tell a fit from the truth."""
    mean = truth @ weights
    return float(1e-20 * ((truth - mean) ** 2 @ weights) + 1e-27 * (truth**2 @ weights))


def misfit(model: Model, own: Target, target: Target) -> Array:
    """The squared errors (m,) of the model's closest fit to the target, whose integral is L.

    They are NaN where a penalty or a selection makes that beside the point. `own` is the truth at the model's nodes.
    """
    if model.select or model.without_penalty() is not model:
        return np.full(len(target.y), np.nan)
    return model.misfit(own, target)


def exact_imse(smoother: Smoother, mechanism: Mechanism, x: Array, bias: Array, weights: Array) -> float:
    """∫ bias² + sigma² ∫ a(x)ᵀ C a(x), with C the noise's covariance; NaN if the noise does not give C."""
    if not hasattr(mechanism.noise, "covariance_times"):
        return np.nan
    covariance = mechanism.noise.covariance_times(smoother.hat_basis, x) @ smoother.hat_basis.T
    variance = np.sum(smoother.at_points * (covariance @ smoother.at_points), axis=0)
    return float((bias**2 + mechanism.sigma**2 * variance) @ weights)
