"""A batch whose replicates have weights of their own, against one fit at a time to the rows that count."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import simstudy as ss
from simstudy.fit.observations import bind
from simstudy.models.model import Batch

X = np.linspace(0.1, 3, 21)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("y ~ a*exp(-k*x)", {"start": {"a": 3, "k": 1}}),
        ("y ~ a*exp(-k*x)", {"start": {"a": 3, "k": 1}, "method": "hc3"}),
        (lambda x, a, k: a * np.exp(-k * x), {"start": {"a": 3, "k": 1}}),
        (lambda x, a, k: np.array([a * np.exp(-k * float(each)) for each in x]), {"start": {"a": 3, "k": 1}}),
        ("polynomial", {"model_size": 3, "domain": [0, 3]}),
        ({"name": "polynomial", "select": "bic"}, {"model_size": 6, "domain": [0, 3]}),
        ({"name": "spline", "knots": 8}, {"model_size": 4, "domain": [0, 3]}),
        ({"name": "spline", "knots": 8, "penalty": 1e-3}, {"model_size": 4, "domain": [0, 3]}),
    ],
)
def test_each_replicate_is_fitted_with_its_own_weights(model, options):
    rng = np.random.default_rng(0)
    y = 3 * np.exp(-X) + 0.1 * rng.standard_normal((4, len(X)))
    roots = rng.uniform(0.5, 2, y.shape) * (rng.random(y.shape) > 0.2)
    first = ss.fit(model, {"x": X, "y": y[0]}, **options)
    fitter = bind(first.curve.for_refits(first.theta), first.curve.domain, first.data, first.data.x, first.rule)
    fits = fitter(Batch(y, rows=slice(1, 4), root_weights=roots))
    for index in range(3):
        alone = ss.fit(model, {"x": X, "y": y[index + 1]}, weights=roots[index + 1] ** 2, **options)
        assert fits.df[index] == pytest.approx(alone.df, rel=1e-5)
        assert_allclose(fits.prediction[index], alone.predict(X)["estimate"], atol=1e-4)
        assert_allclose(np.sqrt(fits.variance[index]), alone.predict(X)["se"], rtol=1e-3)
