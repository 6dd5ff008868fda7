import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression

import simstudy as ss
from simstudy.models.bases import Fourier
from simstudy.regression.parts import BUILT_IN

MEASURES = ["imse", "bias2", "var_empirical", "var_estimated", "coverage"]


def summary(reps=200, seed=0, **settings):
    return ss.run(ss.regression_study(**settings), reps, seed).summary()


def data_of(study, reps):
    sets = [ss.replay(study, replicate, analyse=False).data for replicate in range(reps)]
    return np.array([each["x"] for each in sets]), np.array([each["y"] for each in sets])


@pytest.mark.parametrize("design", ["uniform", "random"])
@pytest.mark.parametrize("penalty", [0, 0.7])
@pytest.mark.parametrize("nonlinear", [False, True])
def test_every_measure_against_a_plain_loop(design, penalty, nonlinear):
    model = {"name": "formula", "expr": "a + b*x + c*x^2", "tol": 1e-20} if nonlinear else {"name": "polynomial"}
    points, reps, n = np.array([-0.5, 0.1, 0.4]), 37, 15
    study = ss.regression_study(
        truth="magic", design=design, model=model | {"penalty": penalty}, n=n, sigma=0.05, points=points
    )
    results, fits = ss.run(study, reps), []
    for x, y in zip(*data_of(study, reps), strict=True):
        basis = np.vander(x, 3, increasing=True)
        solve = np.linalg.solve(basis.T @ basis + penalty * np.eye(3), basis.T)
        weights, hat = np.vander(points, 3, increasing=True) @ solve, basis @ solve
        df = n - 2 * np.trace(hat) + np.sum(hat**2)
        variance = np.sum((y - hat @ y) ** 2) / df * np.sum(weights**2, axis=1)
        fits.append([weights @ y, variance, stats.t.ppf(0.975, df) * np.sqrt(variance), np.full(3, np.trace(hat))])
    prediction, variance, half_width, q = np.swapaxes(fits, 0, 1)
    errors = prediction - BUILT_IN["truth"]["magic"]()(points)
    spread = errors.var(axis=0, ddof=1)
    expected = {
        "imse": np.mean(errors**2, axis=0),
        "bias2": errors.mean(axis=0) ** 2 - spread / reps,
        "var_empirical": spread,
        "var_estimated": variance.mean(axis=0),
        "coverage": np.mean(np.abs(errors) <= half_width, axis=0),
    }
    table, pointwise = results.summary().iloc[0], results.pointwise()
    for name, values in expected.items():
        np.testing.assert_allclose(pointwise[name], values, rtol=1e-7, err_msg=name)
        assert table[name] == pytest.approx(values.mean(), rel=1e-7), name
    assert table["q"] == pytest.approx(np.median(q))
    assert table["imse_median"] == pytest.approx(np.median(np.mean(errors**2, axis=1)))
    assert table["imse_mcse"] == pytest.approx(stats.sem(np.mean(errors**2, axis=1)))
    np.testing.assert_allclose(pointwise["imse_mcse"], stats.sem(errors**2), rtol=1e-6)
    squares = (errors - errors.mean(axis=0)) ** 2
    ratio_influence = (variance - variance.mean(axis=0) / spread * squares) / spread
    np.testing.assert_allclose(pointwise["var_ratio_mcse"], stats.sem(ratio_influence), rtol=1e-6)


@pytest.mark.parametrize("noise", ["normal", "skewed"])
@pytest.mark.parametrize(("size", "reps"), [(3, 200), (11, 200), (5, 1000)])
def test_mcses_are_calibrated(noise, size, reps):
    settings = {"truth": {"name": "series", "coefficients": [1, 0.5, -0.3]}, "noise": noise, "model_size": size}
    table = summary(reps, range(1000), **settings, n=40, sigma=1, points=24)
    coverage = 0.95
    if noise == "skewed":  # no closed form, so an independent simulation far larger than any one study
        basis, at_points = (
            Fourier(size=size).basis((np.arange(k)[:, None] + 0.5) / k, np.array([[0, 1]])) for k in (40, 24)
        )
        e = np.random.default_rng(0).exponential(size=(300_000, 40)) - 1
        coefficients = e @ basis.T / 40
        scale = (np.sum(e**2, axis=1) - 40 * np.sum(coefficients**2, axis=1)) / (40 - size)
        coverage = np.mean(
            (coefficients @ at_points) ** 2 <= stats.t.ppf(0.975, 40 - size) ** 2 * scale[:, None] * size / 40
        )
    for name, exact in {"imse": size / 40, "var_empirical": size / 40, "var_ratio": 1, "coverage": coverage}.items():
        held = np.mean(np.abs(table[name] - exact) <= 1.96 * table[f"{name}_mcse"])
        assert 0.91 <= held <= 0.99, (name, held)


@pytest.mark.parametrize(
    "settings",
    [
        {"model_size": 5, "n": 40, "sigma": 1},
        {"model_size": 11, "n": 40, "sigma": 1},
        {"model_size": 5, "n": 60, "sigma": 0.2, "design": "random"},
        {
            "truth": {"name": "formula", "expr": "exp(-3*x)"},
            "model": {"name": "formula", "expr": "a*exp(-b*x)"},
            "n": 20,
            "sigma": 0.15,
        },
    ],
    ids=["biased", "unbiased", "redrawn", "nonlinear"],
)
def test_mcses_match_the_spread_over_seeds(settings):
    table = summary(200, range(300), **settings, points=24)
    for name in [*MEASURES, "var_ratio", "imse_median", "var_estimated_median"]:
        share = np.sqrt(np.mean(table[f"{name}_mcse"] ** 2)) / table[name].std()
        # A squared bias near zero is like a chi-square, whose spread 300 seeds give only to 10%.
        assert 0.75 < share < (1.4 if name == "bias2" else 1.25), name


@pytest.mark.parametrize("noise", list(BUILT_IN["noise"]))
@pytest.mark.parametrize("model", ["legendre", "spline"])
def test_imse_against_its_closed_form(noise, model):
    row = summary(4000, noise=noise, model=model, model_size=9, design="uniform", n=80, sigma=0.7).iloc[0]
    assert abs(row["imse"] - row["imse_exact"]) < 4 * row["imse_mcse"]


@pytest.mark.parametrize("noise", list(BUILT_IN["noise"]))
def test_noise_has_mean_variance_one(noise):
    x = np.linspace(0, 1, 50)[:, None]
    values = BUILT_IN["noise"][noise]()(np.random.default_rng(0), (20_000, 50), *[x] * (noise == "heteroscedastic"))
    assert (values.mean(), np.mean(values**2)) == pytest.approx((0, 1), abs=0.015)


@pytest.mark.parametrize("design", ["midpoint", "grid", "uniform", "random"])
@pytest.mark.parametrize(
    "model",
    [
        {"name": "legendre", "size": 6},
        {"name": "polynomial", "size": 6},
        {"name": "basis", "terms": [1, "x1", "x2", "x1 - x2"]},
        {"name": "spline", "size": 6, "knots": 5},
        {"name": "formula", "expr": "a + b*x1 + exp(c)*x2"},
    ],
    ids=lambda model: model["name"],
)
def test_a_plane_in_two_inputs_is_recovered(design, model):
    truth = {"name": "formula", "expr": "1 - x1 + 2*x2"}
    table = summary(
        400, truth=truth, domain=[[0, 1], [-2, 3]], design=design, model=model, n=150, grid={"sigma": [0, 0.1]}
    )
    assert table["imse"][0] == 0
    assert abs(table["var_ratio"][1] - 1) < 4 * table["var_ratio_mcse"][1]


def test_zero_noise_leaves_undefined_figures_empty():
    table = summary(grid={"sigma": [0], "model_size": [5, 11]})
    assert table["imse"].tolist() == pytest.approx([0.125, 0], abs=0, rel=1e-12)
    assert table[["var_empirical", "imse_mcse"]].eq(0).all(axis=None)
    assert table[["coverage", "var_ratio", "coverage_mcse"]].isna().all(axis=None)


def test_zero_noise_on_a_random_design_is_still_random():
    row = summary(2000, sigma=0, design="random", model_size=10, n=500).iloc[0]
    assert row["var_empirical"] == pytest.approx(0.125 * 10 / 500, rel=0.1)


@pytest.mark.parametrize("model", ["fourier", "spline", {"name": "formula", "expr": "a + b*sin(5*x)"}])
def test_variances_survive_an_offset(model):
    table = summary(model=model, sigma=0.01, grid={"truth.offset": [0, 1e6]})
    for name in ["var_empirical", "var_estimated", "var_empirical_mcse", "imse"]:
        assert table[name][1] == pytest.approx(table[name][0], rel=1e-4), name


def test_polynomials_of_high_degree_keep_their_rank():
    table = summary(model_size=30, grid={"model": ["polynomial", "legendre"]})
    assert table["q"].tolist() == [30, 30]
    assert table["imse"][0] == pytest.approx(table["imse"][1])


@pytest.mark.parametrize("design", ["uniform", "random"])
def test_more_terms_than_data_against_the_pseudo_inverse(design):
    points = np.array([-0.4, 0.2])
    model = {"name": "basis", "terms": [1, "10*x", "x^2", "sin(9*x)", "3*cos(9*x)", "exp(x)"]}
    settings = {"truth": "quadratic", "design": design, "model": model, "n": 4, "points": points, "sigma": 1}
    study = ss.regression_study(**settings, method={"scale": "known", "null_space": "drop"})

    def basis(x):
        return np.column_stack([x**0, 10 * x, x**2, np.sin(9 * x), 3 * np.cos(9 * x), np.exp(x)])

    xs, ys = data_of(study, 5)
    weights = np.array([basis(points) @ np.linalg.pinv(basis(x)) for x in xs])
    found = ss.run(study, 5).pointwise()
    np.testing.assert_allclose(found["prediction"], np.einsum("rmn,rn->m", weights, ys) / 5, rtol=1e-8)
    np.testing.assert_allclose(found["var_estimated"], np.sum(weights**2, axis=2).mean(axis=0), rtol=1e-8)
    row = summary(**settings).iloc[0]
    assert (row["q"], row["non_estimable"]) == (4, 1)
    assert row[["var_estimated", "coverage"]].isna().all()


def test_a_column_of_round_off_does_not_count():
    # At 8 midpoints cos 4x is zero, so the data say nothing about it anywhere else.
    row = summary(n=8, model_size=8, method={"scale": "known"}).iloc[0]
    assert (row["q"], row["var_estimated"]) == (7, np.inf)


def test_a_network_may_have_more_parameters_than_data():
    row = summary(20, truth="magic", model="mlp", model_size=8, n=10, sigma=0.01, points="design").iloc[0]
    assert (row["n_failed"], row["q"]) == (0, 10)
    assert row["imse"] == pytest.approx(1e-4, rel=0.4)


def test_the_best_of_several_starts_is_no_worse():
    model = {"name": "mlp", "start": "random", "max_iter": 10}
    study = ss.regression_study(truth="magic", model=model, n=50, sigma=0.01, grid={"model.n_starts": [1, 8]})
    rss = ss.run(study, 100).replicates().groupby("model.n_starts")["rss"].mean()
    assert rss[8] < rss[1]


def test_the_scales_differ_as_defined():
    table = summary(n=30, model_size=11, sigma=2, points="design", grid={"method.scale": ["unbiased", "mle", "known"]})
    assert table["var_estimated"][1] == pytest.approx(table["var_estimated"][0] * 19 / 30)
    assert table["var_estimated"][2] == pytest.approx(4 * 11 / 30)


@pytest.mark.parametrize(("criterion", "price"), [("aic", 2), ("bic", np.log(60))])
def test_selection_against_brute_force(criterion, price):
    study = ss.regression_study(model={"select": criterion}, model_size=15, n=60, sigma=0.8)
    xs, ys = data_of(study, 30)
    basis = Fourier(size=15).basis(xs[0][:, None], np.array([[0, 2 * np.pi]])).T
    scores = [60 * np.log(np.linalg.lstsq(basis[:, :q], ys.T)[1]) + price * q for q in range(1, 16)]
    assert ss.run(study, 30).replicates()["selected_size"].tolist() == (np.argmin(scores, axis=0) + 1).tolist()


def test_pooling_is_exact():
    results = ss.run(ss.regression_study(n=30, model_size=5, points=[1.0]), 50, seed=[0, 1, 2])
    each, pooled = results.pointwise(), results.summary(pool="seed").iloc[0]
    between = 50 * np.sum((each["prediction"] - each["prediction"].mean()) ** 2)
    assert pooled["var_empirical"] == pytest.approx((49 * each["var_empirical"].sum() + between) / 149)
    assert pooled["imse_median"] == results.replicates()["ise"].median()
    assert (pooled["reps"], "seed" in pooled) == (150, False)


def test_design_seeds_are_never_pooled():
    study = ss.regression_study(design="uniform", n=40, grid={"design.seed": [0, 1], "seed": [0, 1]})
    assert ss.run(study, 10).summary(pool="seed")["design.seed"].tolist() == [0, 1]


def test_a_failed_fit_is_a_row_with_its_reason():
    model = {"name": "formula", "expr": "a*log(x - b)", "start": {"a": 1, "b": 0.05}, "max_iter": 0}
    study = ss.regression_study(
        truth={"name": "formula", "expr": "x"}, design="random", model=model, n=10, points=[0.5]
    )
    results = ss.run(study, 40)
    expected = np.flatnonzero(data_of(study, 40)[0].min(axis=1) < 0.05).tolist()
    assert results.failures()["replicate"].tolist() == expected != []
    assert results.summary()[["reps", "n_failed", "n_capped"]].iloc[0].tolist() == [40, len(expected), 0]


def test_users_own_parts():
    def bump(x, width=1.0):
        return np.exp(-((x / width) ** 2))

    def laplace(rng, size):
        return rng.laplace(scale=0.5**0.5, size=size)

    def crowded(rng, n, domain):
        return domain[0] + (domain[1] - domain[0]) * rng.beta(2, 2, n)

    def bumps(x, size):
        return np.column_stack([bump(x, width) for width in range(1, size + 1)])

    settings = {"truth": bump, "noise": laplace, "design": crowded, "model": bumps, "model_size": 2, "domain": [-3, 3]}
    table = summary(1000, **settings, n=200, grid={"truth.width": [1, 2]})
    assert table[["truth", "noise", "design", "model", "L"]].iloc[1].tolist() == [
        "bump",
        "laplace",
        "crowded",
        "bumps",
        0,
    ]
    assert (abs(table["coverage"] - 0.95) < 4 * table["coverage_mcse"]).all()


def test_an_estimator_matches_the_same_built_in_model():
    ours, theirs = (
        summary(60, n=30, points=20, **model)
        for model in ({"model": "polynomial", "model_size": 2}, {"model": LinearRegression()})
    )
    np.testing.assert_allclose(theirs[MEASURES[:3]], ours[MEASURES[:3]], rtol=1e-9)
    assert theirs[["coverage", "var_estimated", "L"]].isna().all(axis=None)


def test_a_random_estimator_is_reproducible():
    study = ss.regression_study(model=RandomForestRegressor(3), n=30, points=10, grid={"model.max_depth": [1, 4]})
    first, second = (ss.run(study, 12, n_jobs=jobs).summary() for jobs in (1, 2))
    pd.testing.assert_frame_equal(first, second, check_exact=True)
    assert first["bias2"][1] < first["bias2"][0]


def test_a_design_from_the_global_generator_is_one_design():
    study = ss.regression_study(design=lambda n: np.random.uniform(0, 6, n), n=30, grid={"model_size": [3, 5]})
    pd.testing.assert_frame_equal(*(ss.run(study, 60, n_jobs=jobs).summary() for jobs in (1, 2)), check_exact=True)


def test_a_network_does_not_depend_on_the_origin():
    def at(origin):
        truth = {"name": "formula", "expr": f"sin((x - {origin})/3)"}
        return summary(50, truth=truth, domain=[origin, origin + 20], model="mlp", model_size=3, n=60, sigma=0.05).iloc[
            0
        ]

    assert at(1.7e9)[["L", "imse_median"]].tolist() == pytest.approx(at(0)[["L", "imse_median"]].tolist(), rel=0.1)


def test_truths_of_one_name_do_not_share_their_data():
    cases = {"up": {"truth": lambda x: x, "model_size": 2}, "down": {"truth": lambda x: -x, "model_size": 3}}
    assert summary(model="legendre", sigma=0, cases=cases)["imse"].tolist() == [0, 0]


def test_the_bootstraps_linear_shortcut_equals_refitting():
    models = {"name": "polynomial", "size": 2}, {"name": "formula", "expr": "a + b*x", "tol": 1e-20}
    shortcut, refitted = (summary(5, model=model, method="bootstrap", n=20, points=9) for model in models)
    assert shortcut["var_estimated"][0] == pytest.approx(refitted["var_estimated"][0], rel=1e-9)
