"""Faults reported against other fitting tools, each as a formula and as an opaque function."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import simstudy as ss

X = np.arange(1.0, 11)
Y = 1 + 2 * X + 0.1 * (-1) ** X
BASE = {"x": X, "y": Y}
RIGHT = np.array([[0.9666667, 0.0752101], [2.0060606, 0.0121212]])
ONES = {"a": 1, "b": 1}


def either(formula, function):
    return pytest.mark.parametrize("model", [formula, function], ids=["formula", "function"])


line = either("y ~ a + b*x", lambda x, a, b: a + b * x)


def table(fit):
    return fit.params[["estimate", "se"]].to_numpy()


@either("y ~ a + b*x^2", lambda x, a, b: a + b * x**2)
@pytest.mark.parametrize("size", [1, 0.1])
def test_an_estimate_of_zero_has_its_standard_error(model, size):
    u = np.linspace(-1, 1, 20)
    fit = ss.fit(model, {"x": u, "y": 1 + 0.01 * size * u**3}, ONES)
    assert_allclose(fit.params["se"], size * np.array([0.0015482, 0.0031375]), rtol=5e-5)


@line
@pytest.mark.parametrize("bounds", [None, {"a": (-10, None)}])
def test_badly_scaled_parameters(model, bounds):
    fit = ss.fit(model, {"x": X * 1e-16, "y": Y}, {"a": 1, "b": 2e16}, bounds=bounds)
    assert_allclose(table(fit), RIGHT * [[1], [1e16]], rtol=2e-6)


@line
@pytest.mark.parametrize("start", [(1e-12, 1e-12), (1, 1e-12), (0, 0), (1e-200, 1e9)])
@pytest.mark.parametrize("bounds", [None, {"a": (0, np.inf), "b": (0, np.inf)}])
def test_tiny_starts_and_starts_on_a_bound(model, start, bounds):
    fit = ss.fit(model, BASE, dict(zip("ab", start, strict=True)), bounds=bounds)
    assert_allclose(table(fit), RIGHT, rtol=2e-6)
    assert not fit.warnings


@line
@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8", "Int64", "object", "str", "category"])
def test_any_dtype(model, dtype):
    data = pd.DataFrame({"x": pd.Series(X).astype(dtype), "y": Y})
    assert_allclose(table(ss.fit(model, data, {"a": 3, "b": 5})), RIGHT, rtol=2e-6)


@line
@pytest.mark.parametrize("sigma", ["0.1*x", 0.1 * X], ids=["expression", "array"])
def test_a_missing_row_takes_its_sigma_with_it(model, sigma):
    fit = ss.fit(model, {"x": X, "y": np.where(X == 4, np.nan, Y)}, ONES, sigma=sigma)
    assert_allclose(table(fit), [[0.9110132, 0.0420017], [2.0165366, 0.0170742]], rtol=3e-6)
    assert (fit.df, fit.n_dropped) == (7, 1) and "1 row was dropped" in str(fit)


@line
def test_absolute_and_relative_sigma(model):
    assert_allclose(table(ss.fit(model, BASE, ONES, sigma=0.5)), RIGHT, rtol=2e-6)
    fit = ss.fit(model, BASE, ONES, sigma=0.5, absolute_sigma=True)
    assert_allclose(fit.params["se"], [0.341565, 0.0550482], rtol=2e-6)
    point, se = fit.predict([5]).iloc[0], 0.0353391 * 0.5 / 0.1100964
    assert_allclose(point["pred_upper"] - point["estimate"], 1.959964 * np.hypot(se, 0.5), rtol=2e-6)


@line
@pytest.mark.parametrize("weights", [None, 10, np.full(10, 100.0)])
def test_both_bands_ignore_a_common_weight(model, weights):
    point = ss.fit(model, BASE, ONES, weights=weights).predict([5]).iloc[0]
    found = [*point[:2], point["upper"] - point["estimate"], point["pred_upper"] - point["estimate"]]
    assert_allclose(found, [10.9969697, 0.0353391, 0.0814921, 0.2666409], rtol=2e-6)


@either("y ~ a + b*x + c*(x>20)", lambda x, a, b, c: a + b * x + c * (x > 20))
def test_what_the_data_never_see_is_not_determined(model):
    fit = ss.fit(model, BASE, ONES | {"c": 1})
    points = fit.predict([5, 25])
    assert_allclose(points["se"], [0.0353391, np.inf], rtol=2e-6)
    assert_allclose(fit.params.loc["c"], [np.nan, np.inf, -np.inf, np.inf])
    assert np.isnan(points["estimate"][1]) and "do not determine c" in str(fit)


@pytest.mark.parametrize(
    ("model", "slope"),
    [
        ("y ~ a + (b+c)*x", "b + c"),
        ("y ~ a + b*c*x", lambda b, c: b * c),
        (lambda x, a, b, c: a + (b + c) * x, "b + c"),
        (lambda x, a, b, c: a + b * np.exp(c) * x, "b*exp(c)"),
    ],
)
def test_redundant_parameters(model, slope):
    fit = ss.fit(model, BASE, ONES | {"c": 1})
    assert (fit.rank, fit.df, fit.converged) == (2, 8, True)
    assert_allclose(fit.predict([5])["se"] ** 2, 0.00124885, rtol=5e-6)
    assert_allclose(fit.params["se"], [0.0752101, np.inf, np.inf], rtol=2e-6)
    assert_allclose(fit.derive(slope).iloc[0, :2], RIGHT[1], rtol=2e-6)


@either("y ~ a + b*x + c*z", lambda x, z, a, b, c: a + b * x + c * z)
def test_a_singular_design(model):
    fit = ss.fit(model, BASE | {"z": X}, ONES | {"c": 1})
    assert_allclose(fit.predict({"x": [5, 5], "z": [5, 0]})["se"], [0.0353391, np.inf], rtol=2e-6)


@line
@pytest.mark.parametrize("weighting", [{"weights": 1.0 * (X < 7)}, {"sigma": np.where(X < 7, 1, np.inf)}])
def test_zero_weights_are_not_observations(model, weighting):
    fit = ss.fit(model, BASE, ONES, **weighting)
    assert fit.df == 4
    assert_allclose(fit.params["se"], [0.1090216, 0.0279942], rtol=2e-6)


@line
def test_unix_time(model):
    fit = ss.fit(model, {"x": X + 1.7e9, "y": Y}, ONES)
    assert_allclose(table(fit)[1], RIGHT[1], rtol=1e-5)
    assert_allclose(fit.predict([5 + 1.7e9])["se"], 0.0353391, rtol=1e-5)
    assert not fit.warnings


def test_a_parabola_in_unix_time_names_the_cure():
    data = {"x": X + 1.7e9, "y": Y + X**2}
    assert "write (x - 1700000001)" in str(ss.fit("y ~ a + b*x + c*x^2", data))
    assert_allclose(ss.fit("polynomial", data).params["estimate"]["b2"], np.polyfit(X, data["y"], 2)[0], rtol=1e-6)


# Each model comes with its parameters, and their units as powers of those of x and y.
CURVES = {
    "V*x/(K + x)": {"V": (2, 0, 1), "K": (1.5, 1, 0)},
    "a*exp(-k*x) + c": {"a": (2, 0, 1), "k": (0.6, -1, 0), "c": (0.5, 0, 1)},
    "c + d/(1 + (x/e)^b)": {"c": (0.5, 0, 1), "d": (2, 0, 1), "e": (3, 1, 0), "b": (3, 0, 0)},
    "h*exp(-((x - m)/w)^2) + s*x": {"h": (2, 0, 1), "m": (4, 1, 0), "w": (1, 1, 0), "s": (0.1, -1, 1)},
}


@pytest.mark.parametrize("expression", CURVES)
@pytest.mark.parametrize("seed", range(5))
def test_units_and_row_order_change_nothing(expression, seed):
    from simstudy.expressions import evaluate, parse

    rng, formula = np.random.default_rng(seed), f"y ~ {expression}"
    values, x_powers, y_powers = np.array(list(CURVES[expression].values()), float).T
    start, x = dict(zip(CURVES[expression], values, strict=True)), rng.uniform(0, 8, 40)
    y = evaluate(parse(expression), start | {"x": x}) + 0.05 * rng.standard_normal(40)
    plain = ss.fit(formula, {"x": x, "y": y}, start)

    (x_unit, y_unit), order = 10 ** rng.uniform(-12, 12, 2), rng.permutation(40)
    units, data = x_unit**x_powers * y_unit**y_powers, {"x": x[order] * x_unit, "y": y[order] * y_unit}
    start = dict(zip(start, 1.1 * values * units, strict=True))
    assert_allclose(table(ss.fit(formula, data, start)), table(plain) * units[:, None], rtol=1e-7)

    def opaque(x, **parameters):
        return evaluate(parse(expression), parameters | {"x": x})

    assert_allclose(table(ss.fit(opaque, data, start)), table(plain) * units[:, None], rtol=1e-5)
    searched = ss.fit(formula, data)
    assert_allclose(searched.predict(x * x_unit), plain.predict(x) * y_unit, rtol=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_a_peak_in_unix_time_is_found_with_no_start(seed):
    rng, x = np.random.default_rng(seed), np.linspace(0, 3600, 60)
    y = 5 * np.exp(-(((x - 2000) / 400) ** 2)) + 0.1 * rng.standard_normal(60)
    near, far = (ss.fit("y ~ h*exp(-((x - m)/w)^2)", {"x": x + offset, "y": y}) for offset in (0, 1.7e9))
    assert_allclose([far.rss, far.params["estimate"]["m"] - 1.7e9], [near.rss, near.params["estimate"]["m"]], 1e-6)
    assert near.sigma < 0.15
