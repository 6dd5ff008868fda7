"""Sandwich and bootstrap variances, in fits and in studies, against statsmodels."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import simstudy as ss

X = np.linspace(0, 3, 30)
Y = 2 * np.exp(-X) + 0.03 * (1 + X) * np.random.default_rng(0).standard_normal(30)
DATA, POINTS = {"x": X, "y": Y}, np.array([0.3, 1.5, 2.9])
PARABOLA = "b0 + b1*x + b2*x^2"


def powers(x):
    return np.vander(x, 3, increasing=True)


def at_points(covariance):
    return np.einsum("mi,ij,mj->m", powers(POINTS), covariance, powers(POINTS))


@pytest.mark.parametrize("method", ["hc0", "hc1", "hc2", "hc3"])
@pytest.mark.parametrize("weights", [1.0, 1 / (1 + X)], ids=["plain", "weighted"])
@pytest.mark.parametrize("model", [f"y ~ {PARABOLA}", "polynomial", lambda x, a, b, c: a + b * x + c * x**2])
def test_sandwiches_in_fits(method, weights, model):
    theirs = sm.WLS(Y, powers(X), weights).fit(cov_type=method.upper(), use_t=True)
    fit = ss.fit(model, DATA, weights=weights, method=method)
    assert_allclose(fit.params[["lower", "upper"]], theirs.conf_int(), rtol=1e-6)
    assert_allclose(fit.predict(POINTS)["se"] ** 2, at_points(theirs.cov_params()), rtol=1e-6)


@pytest.mark.parametrize("method", ["hc0", "hc1", "hc2", "hc3"])
def test_a_nonlinear_sandwich_is_that_of_the_tangent_model(method):
    fit = ss.fit("y ~ a*exp(-k*x)", DATA, {"a": 1, "k": 1}, method=method)
    a, k = fit.params["estimate"]
    jacobian = np.column_stack([np.exp(-k * X), -a * X * np.exp(-k * X)])
    assert_allclose(fit.params["se"], sm.OLS(Y - a * np.exp(-k * X), jacobian).fit(cov_type=method.upper()).bse)


@pytest.mark.parametrize("model", [f"y ~ {PARABOLA}", "polynomial"])
def test_the_wild_bootstrap_of_a_linear_fit_tends_to_hc2(model):
    theirs = sm.WLS(Y, powers(X), 1 / (1 + X)).fit(cov_type="HC2")
    fit = ss.fit(model, DATA, weights="1/(1 + x)", method={"name": "bootstrap", "resamples": 20_000})
    tolerance = 4 * np.sqrt(2 / 20_000)  # four standard errors of a variance
    assert_allclose(fit.params["se"] ** 2, theirs.bse**2, rtol=tolerance)
    assert_allclose(fit.predict(POINTS)["se"] ** 2, at_points(theirs.cov_params()), rtol=tolerance)


def test_the_bootstrap_depends_on_its_seed_and_not_on_row_order():
    def errors(rows, seed):
        return ss.fit("y ~ a*exp(-k*x)", {"x": X[rows], "y": Y[rows]}, method="bootstrap", seed=seed).params["se"]

    shuffled = np.random.default_rng(1).permutation(30)
    assert errors(shuffled, 0).equals(errors(slice(None), 0)) and not errors(shuffled, 1).equals(errors(shuffled, 0))


@pytest.mark.parametrize("design", ["grid", "random"])
@pytest.mark.parametrize("model", [{"name": "polynomial"}, {"name": "formula", "expr": PARABOLA}])
@pytest.mark.parametrize(
    ("method", "kind", "tolerance"),
    [*((f"hc{j}", f"HC{j}", 1e-6) for j in range(4)), ({"name": "bootstrap", "resamples": 5000}, "HC2", 0.08)],
)
def test_methods_in_studies(design, model, method, kind, tolerance):
    settings = {"truth": "quadratic", "domain": [0, 3], "noise": "heteroscedastic", "n": 30, "points": list(POINTS)}
    study = ss.regression_study(design=design, model=model, method=method, parameters=True, **settings)
    found = ss.run(study, reps=3, n_jobs=1, progress=False).replicates()
    for replicate in range(3):
        data = ss.replay(study, replicate).data
        covariance = sm.OLS(data["y"], powers(data["x"])).fit(cov_type=kind).cov_params()
        assert_allclose(found["var_estimated"][replicate], at_points(covariance).mean(), rtol=tolerance)
        errors = found.loc[replicate, ["se[b0]", "se[b1]", "se[b2]"]].to_numpy(float)
        assert_allclose(errors**2, np.diag(covariance), rtol=tolerance)


def test_the_linear_bootstrap_gives_what_its_refits_would():
    def replicates(model, **more):
        study = ss.regression_study(truth="quadratic", n=30, points=5, model=model, method="bootstrap", **more)
        return ss.run(study, reps=4, n_jobs=1, progress=False).replicates()

    derive, columns = {"square": "b2^2"}, ["width", "se[b0]", "se[b2]", "se[square]"]
    refitted = replicates({"name": "formula", "expr": PARABOLA}, derive=derive)
    assert_allclose(replicates("polynomial", parameters=True)[columns[:3]], refitted[columns[:3]], rtol=1e-6)
    assert_allclose(replicates("polynomial", parameters=True, derive=derive)[columns], refitted[columns], rtol=1e-6)
