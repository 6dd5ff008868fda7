import math

import numba
import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.optimize import curve_fit

import simstudy as ss

DECAY = {"truth": {"name": "formula", "expr": "2*exp(-3*x)"}, "n": 12, "sigma": 0.05}
START = {"a": 1, "k": 1}
FORMULA = {"name": "formula", "expr": "a*exp(-k*x)", "start": START}
COMPARED = ["estimate[a]", "estimate[k]", "se[a]", "se[k]", "ise", "width"]
UNIT = 1.0


def traced(x, a, k):
    return a * np.exp(-k * x) * UNIT


def looped(x, a, k):
    return [a * math.exp(-k * each) for each in x]


def solved(t, a, k):
    return solve_ivp(lambda _, y: -k * y, (0, t[-1]), [a], t_eval=t, method="DOP853", rtol=1e-11, atol=1e-13).y[0]


@numba.njit
def jitted(x, a, k):
    out = np.empty(len(x))
    for i in range(len(x)):
        out[i] = a * math.exp(-k * x[i])
    return out


def normalised(x, a, k):
    return a * np.exp(-k * x) / np.exp(-k * x).mean()


def curve(function, **options):
    return {"name": "function", "function": function, "start": START} | options


def run(reps=4, out=None, **settings):
    return ss.run(ss.regression_study(**DECAY | settings), reps=reps, out=out, progress=False, n_jobs=1)


@pytest.mark.parametrize(
    ("function", "settings"),
    [
        (traced, {}),
        (looped, {}),
        (looped, {"design": "random", "points": [0.9, 0.2, 0.2]}),
        (jitted, {"design": "random", "points": 5}),
        (jitted, {"design": "grid", "points": "design", "method": "hc3"}),
        (solved, {"design": "uniform", "points": [0.9, 0.2, 0.2]}),
    ],
)
def test_a_function_is_fitted_as_its_formula_is(function, settings):
    own, exact = (run(model=model, **settings) for model in (curve(function), FORMULA))
    np.testing.assert_allclose(own.replicates()[COMPARED], exact.replicates()[COMPARED], rtol=2e-4)
    np.testing.assert_allclose(own.parameters()["true_value"], [2, 3], rtol=1e-8)


def test_a_wrong_curve_has_the_distance_and_true_values_of_its_formula():
    truth = {"name": "formula", "expr": "1/(1 + 4*x)"}
    own, exact = (run(model=model, truth=truth) for model in (curve(jitted, start=None), FORMULA))
    np.testing.assert_allclose(own.summary()["L"], exact.summary()["L"], rtol=1e-6)
    np.testing.assert_allclose(own.parameters()["true_value"], exact.parameters()["true_value"], rtol=1e-6)


@pytest.mark.parametrize(
    "function",
    [
        lambda u, v, a, k: a * u + np.exp(-k * v),
        lambda x, a, k: [a * u + math.exp(-k * v) for u, v in zip(*x, strict=True)],
    ],
)
def test_several_inputs_come_one_by_one_or_stacked(function):
    results = run(model=curve(function), truth={"name": "formula", "expr": "2*x1 + exp(-3*x2)"}, points=4)
    np.testing.assert_allclose(results.parameters()["true_value"], [2, 3], rtol=1e-8)


def test_a_function_of_its_whole_column_is_fitted_on_the_design():
    study = ss.regression_study(**DECAY, model=curve(normalised), design="uniform", points="design")
    data, rows = (getattr(ss.replay(study, 1), name) for name in ("data", "rows"))
    theta, covariance = curve_fit(normalised, data["x"], data["y"], [1, 1])
    np.testing.assert_allclose(rows[COMPARED[:4]].iloc[0], [*theta, *np.sqrt(np.diag(covariance))], rtol=1e-4)


def test_an_ode_with_the_default_tolerance_is_row_wise():
    def rough(t, a, k):
        return solve_ivp(lambda _, y: -k * y, (0, t[-1]), [a], t_eval=t).y[0]

    np.testing.assert_allclose(run(model=curve(rough), points=3).parameters()["true_value"], [2, 3], rtol=3e-3)


@pytest.mark.parametrize(
    "function",
    [
        normalised,
        lambda x, a, k: a * np.cumsum(np.exp(-k * x)),
        lambda x, a, k: a * np.exp(-k * x / x.max()),
        lambda x, a, k: a * np.exp(-k * (x - x[0])),
        lambda x, a, k: a * np.exp(-k * x) + 1e-3 * x.mean(),
    ],
)
@pytest.mark.parametrize("settings", [{}, {"points": 12, "design": "random"}])
def test_a_function_of_its_whole_column_is_refused_elsewhere(function, settings):
    with pytest.raises(ss.InputError, match="points=design"):
        ss.regression_study(**DECAY, model=curve(function), **settings)


def test_a_rerun_sees_a_change_to_the_function(tmp_path, monkeypatch):
    study = ss.regression_study(**DECAY, model=curve(traced), points=3)
    first = ss.run(study, reps=4, out=tmp_path, progress=False).replicates()["estimate[a]"]
    monkeypatch.setitem(globals(), "UNIT", 2.0)
    second = ss.run(study, reps=4, out=tmp_path, progress=False).replicates()["estimate[a]"]
    np.testing.assert_allclose(second, first / 2, rtol=1e-4)


@pytest.mark.parametrize(
    "function", [traced, lambda x, a: a * x, lambda x, a=1, k=2: a * x**k, lambda x, *p: p[0] * x ** p[1]]
)
def test_a_bare_curve_is_told_its_spelling(function):
    with pytest.raises(ss.InputError, match='"name": "function"'):
        run(model=function)
