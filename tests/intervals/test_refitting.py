"""The methods that fit again, against closed forms and scikit-learn."""

import math

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.linear_model import BayesianRidge, LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor, ExtraTreeRegressor

import simstudy as ss
from simstudy.intervals.ranks import upper_quantile
from simstudy.intervals.refitting import fit_without, shuffled
from simstudy.models.model import Batch

DECAY = {"name": "formula", "expr": "2*exp(-x)"}
LINE = {"name": "formula", "expr": "1 + x"}
FORMULA = {"name": "formula", "expr": "a*exp(-k*x)", "start": {"a": 2, "k": 1}}
MODELS = {
    "polynomial": {"name": "polynomial", "size": 3},
    "select": {"name": "polynomial", "size": 4, "select": "aic"},
    "spline": {"name": "spline", "size": 4, "knots": 6},
    "formula": FORMULA,
    "network": {"name": "mlp", "size": 2, "start": "random", "select": "bic", "max_iter": 20},
    "tree": ExtraTreeRegressor(max_depth=3),
}
FEW = [{"name": "bootstrap", "resamples": 4}, {"name": "calibrated", "resamples": 19}, "ensemble", "conformal"]


def run(reps, **settings):
    return ss.run(ss.regression_study(**settings), reps=reps, n_jobs=1, progress=False)


def assert_mean(values, expected):
    assert abs(np.mean(values) - expected) < 4 * stats.sem(np.asarray(values, float))


def test_the_quantile_counts_only_the_values_that_exist():
    values = np.array([np.arange(20.0, 0, -1), [np.nan, *range(19)], [np.nan, np.nan, *range(18)]])
    assert_allclose(upper_quantile(values, 0.95), [20, 18, np.nan])
    assert upper_quantile(values[0], 0.5) == 11


@pytest.mark.parametrize("interval", ["confidence", "prediction"])
def test_calibrated_intervals_of_a_linear_model_cover_at_the_level(interval):
    """With 3 degrees of freedom and 9 resamples, any other multiplier or rank would show."""
    method, model = {"name": "calibrated", "resamples": 9}, {"name": "polynomial", "size": 2}
    settings = {"truth": LINE, "n": 5, "points": 3, "level": 0.8, "derive": {"twice": "2*b1"}, "parameters": True}
    found = run(2000, method=method, model=model, interval=interval, **settings).replicates()
    assert_mean(found["covered"], 0.8)
    assert_mean((found["lower[b1]"] <= 1) & (found["upper[b1]"] >= 1), 0.8)
    assert_allclose(found["upper[twice]"], 2 * found["upper[b1]"])


@pytest.mark.parametrize(("n", "holdout", "level"), [(20, 0.5, 0.8), (40, 0.25, 0.9), (31, 0.7, 0.6)])
def test_conformal_covers_as_its_formula_says_with_a_wrong_model_and_skewed_noise(n, holdout, level):
    settings = {"truth": "sine", "noise": "skewed", "design": "random", "model": "polynomial", "model_size": 2}
    method, k = {"name": "conformal", "holdout": holdout}, int(holdout * n)
    found = run(6000, method=method, n=n, level=level, interval="prediction", points=200, **settings).replicates()
    assert_mean(found["covered"], math.ceil((k + 1) * level) / (k + 1))


def test_conformal_limits_from_too_few_rows_are_infinite_and_parameters_keep_their_estimates():
    results = run(5, truth=DECAY, model=FORMULA, method="conformal", interval="prediction", n=36)
    found = results.replicates()
    assert_allclose(found["covered"], 1)
    assert np.isinf(found["width"]).all() and results.summary()["n_failed"].item() == 0
    assert found["estimate[k]"].notna().all() and found["lower[k]"].isna().all()


@pytest.mark.parametrize("design", ["midpoint", "random"])
@pytest.mark.parametrize("model", MODELS)
def test_rows_left_out_do_not_touch_the_fit_and_get_its_residuals(model, design):
    rng = np.random.default_rng(0)
    x = np.tile((np.arange(24) + 0.5) / 24, (3, 1)) if design == "midpoint" else np.tile(rng.random(24), (3, 1))
    study = ss.regression_study(truth=DECAY, model=MODELS[model], design=design, n=24, points=list(x[0]))
    problem = study.cells[0].recipe.prepare().problem
    y = 2 * np.exp(-x) + 0.1 * rng.standard_normal(x.shape)
    inputs = x[..., None] if design == "random" else None
    left_out = shuffled(Batch(y), "test")[:, :8]
    fits, residuals = fit_without(problem, Batch(y, x=inputs), left_out)
    assert_allclose(residuals, np.take_along_axis(y - fits.prediction, left_out, axis=1), atol=1e-10)
    np.put_along_axis(y, left_out, 1e3, axis=1)
    assert np.array_equal(fit_without(problem, Batch(y, x=inputs), left_out)[0].prediction, fits.prediction)


def test_conformal_is_the_same_for_an_estimator_as_for_the_model_that_it_equals():
    models = [LinearRegression(), {"name": "polynomial", "size": 2}]
    settings = {"method": "conformal", "interval": "prediction", "design": "random", "n": 50, "points": 5}
    theirs, ours = (run(5, model=model, **settings).replicates()[["width", "covered", "ise"]] for model in models)
    assert_allclose(theirs, ours)


@pytest.mark.parametrize("design", ["midpoint", "random"])
@pytest.mark.parametrize("model", MODELS)
def test_a_replicate_does_not_depend_on_its_block(model, design, tmp_path):
    methods = [each for each in FEW if model != "tree" or "calibrated" not in str(each)]
    settings = {"truth": DECAY, "n": 40, "points": 3, "interval": "prediction", "grid": {"method": methods}}
    study = ss.regression_study(model=MODELS[model], design=design, **settings)
    whole = ss.run(study, reps=5, n_jobs=1, progress=False).replicates()
    for reps in (1, 2, 5):
        pieces = ss.run(study, reps=reps, n_jobs=1 if model == "tree" else 2, out=tmp_path, progress=False)
    pd.testing.assert_frame_equal(pieces.replicates(), whole, check_exact=True)
    assert (whole["width"] > 0).all() and np.isfinite(whole["width"]).all()


@pytest.mark.parametrize("model", [MODELS["polynomial"], MODELS["select"], MODELS["spline"], LinearRegression()])
def test_an_ensemble_of_a_deterministic_fit_has_no_width(model):
    found = run(3, model=model, n=30, points=4, grid={"method": ["delta", "ensemble"]}).replicates()
    assert (found["width"][3:] == 0).all() and np.array_equal(found["ise"][:3], found["ise"][3:])


class Guess:
    """Predicts one standard normal number everywhere."""

    def __init__(self, random_state=0):
        self.random_state = random_state

    def fit(self, x, y):
        self.value = (np.random if self.random_state is None else np.random.RandomState(self.random_state)).normal()

    def predict(self, x):
        return np.full(len(x), self.value)


def test_an_ensemble_gives_its_members_mean_and_spread():
    truth, method = {"name": "formula", "expr": "0*x"}, {"name": "ensemble", "members": 4}
    found = run(400, truth=truth, model=Guess(), method=method, n=5, points=1).replicates()
    assert_mean(found["ise"], 1 / 4)
    assert_mean(found["var_estimated"], 1)
    assert_allclose(found["width"], 2 * stats.norm.ppf(0.975) * np.sqrt(found["var_estimated"]))


def test_members_start_at_random_whatever_the_model_says():
    def widths(model):
        return run(3, truth=DECAY, model=model, method="ensemble", n=30, points=4).replicates()["width"]

    near, random = (widths({"name": "mlp", "size": 3, "start": start}) for start in ("near", "random"))
    assert near.equals(random) and (near > 1e-4).all()
    assert (widths(make_pipeline(StandardScaler(), ExtraTreeRegressor(random_state=0, max_depth=2))) > 0.01).all()
    assert (widths(FORMULA | {"max_iter": 0}) > 0.1).all() and (widths(FORMULA) < 1e-3).all()


def test_the_bootstrap_of_an_estimator_is_near_the_sandwich_with_rows_left_out():
    settings = {"truth": LINE, "n": 100, "points": 4, "noise": "heteroscedastic"}
    theirs = run(4, model=LinearRegression(), method="bootstrap", **settings).replicates()
    ours = run(4, model="polynomial", model_size=2, method="hc3", **settings).replicates()
    assert_mean(theirs["var_estimated"] / ours["var_estimated"], 1)
    assert_allclose(theirs["var_estimated"], ours["var_estimated"], rtol=4 * np.sqrt(2 / 200))


def test_a_tree_without_residuals_still_sees_the_noise():
    """It predicts its nearest neighbour's y, so that a new observation differs from it by 2 sigma² on average."""
    settings = {"truth": LINE, "sigma": 1, "n": 100, "points": 5, "interval": "prediction", "method": "ensemble"}
    found = run(20, model=DecisionTreeRegressor(), **settings).replicates()
    assert_mean((found["width"] / 2 / stats.norm.ppf(0.975)) ** 2, 2)


def test_a_classifier_is_bootstrapped_by_its_rows():
    def coin(rng, size):
        return rng.integers(2, size=size) - 0.5

    settings = {"truth": {"name": "formula", "expr": "0.5 + 0*x"}, "noise": coin, "sigma": 1, "n": 100, "points": [0.5]}
    found = run(6, model=LogisticRegression(), method={"name": "bootstrap", "resamples": 20}, **settings).replicates()
    assert_mean(found["var_estimated"], 0.25 / 100)


@pytest.mark.parametrize("interval", ["confidence", "prediction"])
def test_model_scores_the_estimators_own_std(interval):
    model, points = make_pipeline(StandardScaler(), BayesianRidge()), np.array([[0.2], [0.9]])
    study = ss.regression_study(model=model, method="model", n=30, points=points, interval=interval, level=0.9)
    data = ss.replay(study, 1).data
    std = model.fit(np.array(data["x"])[:, None], data["y"]).predict(points, return_std=True)[1]
    found = ss.run(study, reps=2, n_jobs=1, progress=False).replicates()
    assert_allclose(found["width"][1], 2 * stats.norm.ppf(0.95) * std.mean())


def test_add_noise_makes_a_std_of_the_mean_hold_new_observations():
    model, method = GaussianProcessRegressor(alpha=0.04, optimizer=None), {"name": "model", "add_noise": True}
    found = run(15, truth=LINE, model=model, method=method, n=60, points=40, level=0.8, interval="prediction")
    assert_mean(found.replicates()["covered"], 0.8)


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"method": "conformal"}, "interval=prediction"),
        ({"method": {"name": "conformal", "holdout": 0.01}, "n": 20, "interval": "prediction"}, "raise `n`"),
        ({"method": "model"}, "method=delta"),
        ({"method": "model", "model": make_pipeline(StandardScaler(), LinearRegression())}, "method=bootstrap"),
        ({"method": "calibrated", "model": LinearRegression()}, "method=bootstrap"),
        ({"method": "calibrated", "level": 0.999}, "at least 999"),
    ],
)
def test_senseless_pairings_are_refused_before_the_run(settings, advice):
    with pytest.raises(ss.InputError, match=advice):
        ss.regression_study(**settings)


X = np.linspace(0, 3, 8)
DATA = {"x": X, "y": 1 + X + 0.1 * (1 + X) * np.random.default_rng(0).standard_normal(8)}


def test_calibrated_limits_of_a_weighted_linear_fit_tend_to_the_t_interval():
    methods = "delta", {"name": "calibrated", "resamples": 10_000}
    t, calibrated = (ss.fit("y ~ a + b*x", DATA, sigma="1 + x", method=method) for method in methods)
    for table in (lambda fit: fit.params, lambda fit: fit.predict([1.0])):
        exact, found = (table(fit)["upper"] - table(fit)["lower"] for fit in (t, calibrated))
        assert_allclose(found, exact, rtol=0.05)  # four standard errors of that quantile
        assert not np.allclose(found, exact, rtol=1e-9)


def test_an_audit_sees_that_calibrated_intervals_cover():
    fit = ss.fit("y ~ a + b*x", DATA, sigma="1 + x", method={"name": "calibrated", "resamples": 9}, level=0.8)
    with pytest.raises(ss.InputError, match="at least 19"):
        fit.parameters(level=0.95)
    found = fit.audit(reps=500, n_jobs=1, progress=False).summary()
    assert (abs(found["coverage"] - 0.8) < 4 * found["coverage_mcse"]).all()


@pytest.mark.parametrize("method", ["ensemble", "model", lambda y: {"se": 1}])
def test_fits_refuse_the_methods_of_studies(method):
    with pytest.raises(ss.InputError, match="method"):
        ss.fit("y ~ a + b*x", DATA, method=method)


def looped(x, a, k):
    return [a * math.exp(-k * each) for each in x]


def traced(x, a, k):
    return a * np.exp(-k * x)


def from_first_row(x, a, k):
    return a * np.exp(-k * (np.sort(x)[0] + np.cumsum(np.diff(x, prepend=x[0])))) * len(x) / 40


@pytest.mark.parametrize(("function", "design"), [(looped, "random"), (traced, "random"), (from_first_row, "grid")])
def test_a_function_gets_the_intervals_of_its_formula(function, design):
    settings = {"truth": DECAY, "n": 40, "interval": "prediction", "design": design, "grid": {"method": FEW}}
    settings["points"] = "design" if design == "grid" else 3
    model = {"name": "function", "function": function, "start": FORMULA["start"]}
    own, exact = (run(2, model=each, **settings).replicates()[["width", "estimate[k]"]] for each in (model, FORMULA))
    assert_allclose(own, exact, rtol=1e-3)


@pytest.mark.parametrize(
    "model", [FORMULA | {"max_iter": 2}, {"name": "mlp", "size": 2}, ExtraTreeRegressor(random_state=0, max_depth=2)]
)
def test_a_method_gives_the_same_alone_as_beside_others(model):
    methods = [each for each in FEW if "calibrated" not in str(each)]
    settings = {"truth": DECAY, "model": model, "n": 40, "points": 3, "interval": "prediction"}
    together = run(2, grid={"method": methods}, **settings).replicates()
    alone = pd.concat([run(2, method=method, **settings).replicates() for method in methods])
    assert np.array_equal(together[["ise", "width"]], alone[["ise", "width"]])
