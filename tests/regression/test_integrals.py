"""The integrals of a regression study, against closed forms and plain dense sums."""

import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeRegressor

import simstudy as ss
from simstudy.analysis.pointwise import at_common_points


def formula(expr):
    return {"name": "formula", "expr": expr}


def run(reps=20, seed=0, n_jobs=1, **settings):
    return ss.run(ss.regression_study(**settings), reps, seed, n_jobs=n_jobs, progress=False)


def first_row(reps=20, **settings):
    return run(reps, **settings).summary().iloc[0]


@pytest.mark.parametrize(
    ("expr", "size", "distance"),
    [
        ("x > 0.3", 1, 0.21),
        ("abs(x - 0.5)", 2, 1 / 48),
        ("x + 50*(x > 0.49995)*(x < 0.50005)", 2, 2500 * 1e-4 * (1 - 1e-4)),
        ("sin(2000*pi*x)", 1, 0.5),
        ("log(x)", 2, 0.25),
        ("x1 + x2 > 1", 3, 1 / 12),
        ("(abs(x1 - 0.5) < 0.02)*(abs(x2 - 0.5) < 0.02)", 3, 0.0016 * (1 - 0.0016)),
        ("x1 + cos(24*pi*x2)*cos(24*pi*x3)", 4, 0.25),
        ("x1 + x2 + x3 + (abs(x4 - 0.5) < 0.01) + x5", 6, 0.02 * 0.98),
    ],
)
def test_distance_against_its_closed_form(expr, size, distance):
    row = first_row(truth=formula(expr), model="legendre", model_size=size, design="uniform")
    assert row["L"] == pytest.approx(distance, rel=0.005)
    assert row["imse"] >= row["L"]


@pytest.mark.parametrize("sigma", [1e-4, 0.02, 0.2])
def test_coverage_in_slivers_against_its_closed_form(sigma):
    # Five Fourier terms see nothing of sin 5x, so the error at x is normal about the truth.
    row = first_row(4000, model_size=5, sigma=sigma, method={"scale": "known"})
    shift = 0.5 * np.sin(5 * np.linspace(0, 2 * np.pi, 10**6)) / (sigma * np.sqrt(5 / 500))
    assert row["coverage"] == pytest.approx(
        np.mean(stats.norm.cdf(shift + 1.96) - stats.norm.cdf(shift - 1.96)), abs=0.002
    )
    assert row["imse_exact"] == pytest.approx(0.125 + sigma**2 / 100, rel=1e-9)


@pytest.mark.parametrize(
    "settings",
    [
        {"truth": formula("sign(x - 0.4)"), "model_size": 31, "sigma": 0.02, "method": "hc3"},
        {"truth": formula("abs(x - 0.3)"), "model": "legendre", "model_size": 4, "design": "random", "sigma": 0.01},
        {"truth": formula("x > 0.5"), "model": {"name": "spline", "knots": 20}, "sigma": 0.01},
        {"truth": formula("abs(x - 0.3)"), "model": formula("a + b*exp(c*x)"), "sigma": 0.02},
        {"truth": formula("abs(x - 0.3)"), "model": "mlp", "sigma": 0.003},
        {"model": {"select": "bic"}, "model_size": 13, "sigma": 0.5},
        {"model": DecisionTreeRegressor(random_state=0), "sigma": 0.01},
        {"model": KNeighborsRegressor(1), "n": 256, "sigma": 0.001},
        {"truth": formula("x1 + x2 > 0.9"), "model": "legendre", "model_size": 6, "design": "uniform"},
        {"truth": formula("abs(x1 - 0.5) + x2*x3 + (x4 > x5)"), "model": "legendre", "design": "random"},
    ],
    ids=["sandwich", "redrawn", "spline", "formula", "mlp", "selection", "tree", "neighbour", "two", "five"],
)
def test_auto_against_dense_points_on_the_same_data(settings):
    settings = {"n": 200} | settings
    results = run(48, **settings)
    inputs = results.pointwise().columns.str.fullmatch(r"x\d*").sum()
    points = 20_011 if inputs == 1 else stats.qmc.Sobol(inputs, rng=99).random(2**15)
    found, dense = results.summary().iloc[0], first_row(48, **settings, points=points)
    assert found[["L", "imse"]].tolist() == pytest.approx(dense[["L", "imse"]].tolist(), rel=0.005, nan_ok=True)
    assert found["coverage"] == pytest.approx(dense["coverage"], abs=0.003, nan_ok=True)
    at_points = results.pointwise()
    assert at_points["imse"] @ at_points["weight"] == pytest.approx(found["imse"])


def test_a_model_that_holds_the_truth_keeps_its_own_nodes():
    assert len(run().pointwise()) == 2 * 11 + 32


@pytest.mark.parametrize("low", [0.3, 0.5])
@pytest.mark.parametrize("in_python", [False, True])
def test_a_narrow_basis_function_keeps_its_variance(low, in_python):
    def basis(x, size):
        return np.c_[np.ones_like(x), x, (x > low) * (x < low + 0.01)]

    terms = {"name": "basis", "terms": ["1", "x", f"(x > {low})*(x < {low + 0.01})"]}
    model = {"model": basis, "model_size": 3} if in_python else {"model": terms}
    row = first_row(truth=formula("x"), n=1000, **model)
    assert row["imse_exact"] == pytest.approx(3 * 0.2**2 / 1000, rel=0.005)


def test_a_smooth_basis_that_holds_the_truth_keeps_its_own_nodes():
    assert len(run(truth=formula("x"), model={"name": "basis", "terms": ["1", "x", "exp(x)"]}).pointwise()) == 38


def test_waves_too_fast_to_resolve_are_not_biased():
    row = first_row(2, truth=formula("sin(200000*x)"), model="legendre", model_size=3)
    assert row["L"] == pytest.approx(0.5, rel=0.005)


@pytest.mark.parametrize(("base", "power"), [("x", 0.3), ("(1 - x)", 0.3), ("x", 0.45), ("x", 0.49)])
def test_mass_lost_in_a_singularity_counts_as_error(base, power):
    row = first_row(2, truth=formula(f"{base}^(-{power})"), model="legendre", model_size=1, sigma=0)
    mean, fitted = 1 / (1 - power), np.mean(((np.arange(500) + 0.5) / 500) ** -power)
    distance = 1 / (1 - 2 * power) - mean**2
    assert row["L"] == pytest.approx(distance if power < 0.4 else np.nan, rel=0.005, nan_ok=True)
    assert row["imse"] == pytest.approx(distance + (fitted - mean) ** 2, rel=0.005, abs=2 * row["imse_mcse"])


def test_a_design_does_not_keep_step_with_the_panels():
    row = first_row(2, truth=formula("x"), model=KNeighborsRegressor(1), sigma=0, n=2**14)
    assert row["imse"] * 12 * 2**28 == pytest.approx(1, rel=0.005)


def test_what_cannot_be_had_is_said():
    results = run(truth=formula("exp(9*x1*x2*x3*x4*x5*x6*x7*x8)"), model="legendre", model_size=1, sigma=0)
    row = results.summary().iloc[0]
    assert np.isnan(row["L"])
    assert row["imse_mcse"] > 0.0015 * row["imse"]
    assert ["standard error" in note for note in results.notes] == [True, True]


@pytest.mark.parametrize("model", [{"name": "polynomial", "size": 2}, formula("a + b*x")], ids=["linear", "formula"])
@pytest.mark.parametrize("points", ["design", 4, [0, 0.1, 0.5]], ids=str)
def test_distance_is_over_the_scored_points(model, points):
    results = run(truth="quadratic", model=model, n=7, points=points)
    x = results.pointwise()["x"]
    assert results.summary()["L"][0] == pytest.approx(np.polyfit(x, x**2, 1, full=True)[1][0] / len(x))


def test_refined_cells_are_the_same_for_any_number_of_workers():
    settings = {"design": "random", "n": 60, "model_size": 5, "grid": {"sigma": [0.1, 1]}}
    first, second = (run(5000, n_jobs=jobs, **settings).summary() for jobs in (1, 2))
    pd.testing.assert_frame_equal(first, second, check_exact=True)


def test_refined_cells_have_their_models_nodes_in_common():
    table = run(model_size=5, grid={"sigma": [0, 0.1, 1]}).pointwise()
    cells = {sigma: {name: rows[name].to_numpy() for name in ("x", "weight")} for sigma, rows in table.groupby("sigma")}
    assert len(cells[1]["x"]) > len(cells[0]["x"])
    for columns in at_common_points(cells).values():
        np.testing.assert_array_equal(columns["x"], cells[0]["x"])


@pytest.mark.parametrize(
    "settings",
    [
        {"design": "random", "n": 60},
        {"truth": formula("x"), "model": formula("a*x + b"), "n": 20},
        {"truth": formula("1"), "model": {"select": "bic"}, "model_size": 5, "n": 60},
    ],
    ids=["redrawn", "formula", "selection"],
)
def test_the_mcse_of_a_squared_bias_of_zero_matches_the_spread_over_seeds(settings):
    table = run(100, range(400), **settings, points=12).summary()
    assert table["bias2_mcse"].mean() == pytest.approx(table["bias2"].std(), rel=0.25)


def test_noise_without_a_fourth_moment_has_no_mcse_of_squares():
    results = run(100, noise={"name": "student", "df": 3}, n=40)
    for table in (results.summary(), results.pointwise()):
        assert table[["imse_mcse", "var_empirical_mcse", "var_estimated_mcse", "var_ratio_mcse"]].isna().all(axis=None)
        assert table[["imse", "bias2_mcse", "coverage_mcse"]].notna().all(axis=None)
    assert "fourth moment" in results.notes[0]


def chance(x):
    return 1 / (1 + np.exp(1 - 3 * x))


def bernoulli(rng, size, x):
    return (rng.random(size) < chance(x)) - chance(x)


def test_a_classifier_is_scored_on_its_probabilities():
    study = ss.regression_study(truth=chance, noise=bernoulli, sigma=1, model=LogisticRegression(), points=[0.2, 0.8])
    sets = [ss.replay(study, replicate, analyse=False).data for replicate in range(5)]
    fits = [LogisticRegression().fit(np.c_[data["x"]], np.round(data["y"])) for data in sets]
    expected = np.mean([fit.predict_proba([[0.2], [0.8]])[:, 1] for fit in fits], axis=0)
    np.testing.assert_allclose(ss.run(study, 5, n_jobs=1).pointwise()["prediction"], expected)
    with pytest.raises(ss.InputError, match="predict_proba"):
        ss.regression_study(model=SVC())


def test_an_estimator_that_exits_fails_only_that_replicate():
    class Quitter:
        def fit(self, x, y):
            self.mean = y.mean() if y[0] < 0.2 else sys.exit(3)

        def predict(self, x):
            return np.full(len(x), self.mean)

    results = run(40, model=Quitter())
    assert 0 < results.summary()["n_failed"][0] < 20
    assert results.failures()["reason"].str.contains("SystemExit").all()


@pytest.mark.parametrize(
    "settings",
    [
        {"sigma": 1e200},
        {"sigma": 1e-200},
        {"sigma": 1e-20},
        {"sigma": 1e20, "model": "mlp"},
        {"truth.amplitude": 1e200},
        {"domain": [-1e308, 1e308]},
    ],
    ids=str,
)
def test_scales_beyond_float64_are_refused(settings):
    with pytest.raises(ss.InputError):
        run(**settings)


@pytest.mark.parametrize("scale", [1e-55, 1e55])
@pytest.mark.parametrize("design", ["midpoint", "random"])
def test_figures_follow_the_units(scale, design):
    usual, scaled = (
        first_row(model_size=5, design=design, sigma=0.2 * each, **{"truth.amplitude": 0.5 * each})
        for each in (1, scale)
    )
    for name, power in {"L": 2, "imse": 2, "imse_mcse": 2, "bias2_mcse": 2, "coverage": 0, "var_ratio": 0}.items():
        assert scaled[name] / scale**power == pytest.approx(usual[name], rel=1e-4), name
