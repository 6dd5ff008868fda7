"""Python functions as models: traced when they are row-by-row arithmetic, and otherwise given only whole columns."""

import math

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, signal, special

import simstudy as ss
from simstudy.expressions import evaluate, gradient
from simstudy.models.function import Function

X = np.random.default_rng(0).permutation(np.linspace(0.1, 4, 40))
PULSES = np.random.default_rng(1).choice([-1.0, 1.0], 80)
QUIETLY = {"n_jobs": 1, "progress": False}


def noisy(values, seed=2):
    return values + 0.05 * np.random.default_rng(seed).standard_normal(len(values))


def model_of(function):
    return Function(function=function, names=("a", "b"), start={"a": 1.5, "b": 0.7}).on(X[:, None])


def in_place(x, a, b):
    y = np.zeros_like(np.asarray(x, dtype=float))
    same = y
    y += a * x
    b *= 2
    return same + b


def catches(x, a, b):
    try:
        return a * x / x.max() + b
    except TypeError:
        return a * x / 4 + b


def lag(x, pole, gain):
    return signal.lfilter([0, gain], [1, -pole], x)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, a, b: np.where((x > 1) & ~(x > 3), a * x**b, np.float64(2) * b),
        lambda x, a, b: special.expit(a * x) + special.erf(b * x) + special.erfc(a * x) + special.ndtr(b - x),
        lambda x, a, b: np.clip(a * x, 1, 4) + np.minimum(x, b) + (b * x).clip(max=2) + abs(a - x),
        lambda x, a, b: np.polyval([a, b, 1], x) + np.hypot(a, x) + np.logaddexp(b, x) + 2**-b,
        lambda x, a, b: a * ((x > 1) + (x > 2)) + np.select([x < 1, x < 2], [b, b * b], a) + np.heaviside(x - 2, 0),
        in_place,
    ],
)
def test_arithmetic_is_traced_with_its_derivatives(function):
    root = model_of(function).root
    for a, b in np.random.default_rng(0).uniform(0.5, 2, (5, 2)):
        values, *slopes = (evaluate(each, {"input 0": X, "a": a, "b": b}) for each in (root, *gradient(root, "ab")))
        assert_allclose(values, function(X, a, b), rtol=1e-12)
        assert_allclose(slopes[0], (function(X, a + 1e-6, b) - function(X, a - 1e-6, b)) / 2e-6, atol=1e-6)
        assert_allclose(slopes[1], (function(X, a, b + 1e-6) - function(X, a, b - 1e-6)) / 2e-6, atol=1e-6)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, a, b: a * x + b if a > 0 else a * x,
        lambda x, a, b: math.exp(a) * x + b,
        lambda x, a, b: a * x / len(x) + b,
        lambda x, a, b: a * np.exp(-b * (x - x[0])),
        lambda x, a, b: a * np.cumsum(x**b),
        lambda x, a, b: a * x + b * X**2,
        lambda x, a, b: a * x + b if isinstance(x, np.ndarray) else a * x - b,
        catches,
    ],
)
def test_anything_else_is_differenced_and_agrees_with_scipy(function):
    y = noisy(function(X, 1.5, 0.7))
    theta, covariance = optimize.curve_fit(function, X, y, [1.4, 0.8])
    fit = ss.fit(function, {"x": X, "y": y}, {"b": 0.8, "a": 1.4})
    assert not fit.curve.is_rowwise
    assert_allclose(fit.params.loc[["a", "b"], "estimate"], theta, rtol=1e-5)
    assert_allclose(fit.params.loc[["a", "b"], "se"], np.sqrt(np.diag(covariance)), rtol=1e-4)


@pytest.mark.parametrize(
    ("start", "method"), [(None, "delta"), ({"pole": 0.5, "gain": 2}, {"name": "bootstrap", "resamples": 30})]
)
def test_only_whole_columns_are_ever_passed(start, method):
    seen = set()

    def watched(x, pole, gain):
        seen.add(tuple(x))
        values = lag(x, pole, gain)
        x[:] = 0
        return values

    y, weights = noisy(lag(PULSES, 0.8, 1)), np.ones(80)
    y[5], weights[9] = np.nan, 0
    counts = np.isfinite(y) & (weights > 0)
    theta, _ = optimize.curve_fit(lambda x, *theta: lag(x, *theta)[counts], PULSES, y[counts], [0.8, 1])
    fit = ss.fit(watched, {"x": PULSES, "y": y}, start, weights=weights, method=method)
    assert_allclose(fit.params["estimate"], theta, rtol=1e-6)
    assert_allclose(fit.predict()["estimate"], lag(PULSES, *theta)[counts], atol=1e-5)
    assert_allclose(fit.predict([3, 1, 2, 1])["estimate"], lag([3, 1, 2, 1], *theta), rtol=1e-5)
    audit = fit.audit(30, **QUIETLY)
    assert audit.summary()["coverage"][:2].min() > 0.7 and "pole" in str(audit)
    assert seen == {tuple(PULSES), (3, 1, 2, 1)}


def test_where_selects_the_column():
    x, group = np.r_[X, PULSES], np.r_[np.zeros(40), np.ones(80)]
    y = np.r_[X, noisy(lag(PULSES, 0.8, 1))]
    weights = np.where(np.arange(120) == 50, 0, 1)
    fit = ss.fit(lag, {"x": x, "y": y, "g": group}, {"pole": 0.5, "gain": 1}, where="g == 1", weights=weights)
    assert_allclose(fit.predict()["estimate"], np.delete(lag(PULSES, *fit.theta), 10))
    assert_allclose(fit.theta, [0.8, 1], rtol=0.02)


def test_an_audit_by_differences_is_the_formulas(tmp_path):
    data, start = {"x": X, "y": noisy(3 * np.exp(-X))}, {"a": 1, "k": 1}
    exact = ss.fit("y ~ a*exp(-k*x)", data, start).audit(100, X[:2], **QUIETLY)
    fit = ss.fit(lambda x, a, k: a * np.exp(-float(k) * x), data, start)
    found, columns = fit.audit(100, X[:2], **QUIETLY), ["coverage", "var_ratio", "calibrated_upper"]
    assert list(found.summary()["target"]) == list(exact.summary()["target"])
    assert_allclose(found.summary()[columns], exact.summary()[columns], rtol=1e-4)
    assert set(found.pointwise()["x"]) <= set(X)
    found.report(tmp_path / "audit.html")
    with pytest.raises(ss.InputError, match=r"x=1\.234 is not one"):
        fit.audit(at=[1.234])
    planned = ss.run(fit.study(n=100, points=3), reps=3, progress=False, n_jobs=1)
    assert_allclose(planned.parameters()["true_value"], fit.theta, rtol=1e-7)
    with pytest.raises(ss.InputError, match="whole column"):
        ss.fit(lambda x, a, k: a * np.exp(-k * x / x.max()), data, start).study(n=100)


def test_a_numba_function_is_refitted_without_python():
    @numba.njit
    def recursion(x, pole, gain, first=0.0):
        y = np.full(len(x), first)
        for t in range(1, len(x)):
            y[t] = pole * y[t - 1] + gain * x[t - 1]
        return y

    data, start = {"x": PULSES, "y": noisy(lag(PULSES, 0.8, 1))}, {"gain": 1, "pole": 0.5}
    compiled, plain = (ss.fit(each, data, start) for each in (recursion, lag))
    assert plain.curve.model.runs_in_python and not compiled.curve.model.runs_in_python
    columns = ["estimate", "se", "coverage", "var_ratio"]
    found, expected = (each.audit(2100, n_jobs=2, progress=False).summary()[columns] for each in (compiled, plain))
    assert_allclose(found, expected, rtol=1e-3, atol=1e-9)


def test_differences_find_no_rank_that_is_not_there():
    fit = ss.fit(lambda x, a, b: a * math.exp(b) * x, {"x": X, "y": noisy(2 * X)}, {"a": 1, "b": 0.3})
    assert fit.rank == 1 and np.isinf(fit.params["se"]).all()
    assert np.isfinite(fit.predict([1.0])["se"]).all()


def test_a_function_is_not_called_beyond_its_bounds():
    def rising(x, a, b):
        if b < 0:
            raise KeyError(b)
        return a + b * x

    y = noisy(-X)
    for start in ({"a": 0, "b": 1}, None):
        fit = ss.fit(rising, {"x": X, "y": y}, start, bounds={"b": (0, None)})
        assert_allclose(fit.params["estimate"], [y.mean(), 0])


def test_a_search_solves_for_a_scale_whose_bounds_exclude_zero():
    data = {"x": PULSES, "y": noisy(lag(PULSES, 0.8, 3))}
    assert_allclose(ss.fit(lag, data, bounds={"gain": (1, 5)}).params["estimate"], [0.8, 3], rtol=0.01)


def test_a_function_need_have_no_value_near_one():
    def stable(x, pole, gain):
        if abs(pole) > 0.25:
            raise ValueError("unstable")
        return lag(x, pole, gain)

    assert_allclose(ss.fit(stable, {"x": PULSES, "y": noisy(lag(PULSES, 0.1, 3))}).theta, [0.1, 3], atol=0.02)


def test_refits_that_reweight_and_select_keep_each_rows_place():
    data, start = {"x": X, "y": noisy(3 * np.exp(-X / 2))}, {"a": 3, "k": 0.5}
    options = {"weights": "1/y", "where": "x > 0.5"}
    models = "y ~ a*exp(-k*x)", lambda x, a, k: a * np.exp(-float(k) * x)
    exact, found = (ss.fit(each, data, start, **options).audit(100, **QUIETLY).summary() for each in models)
    assert_allclose(found[["coverage", "var_ratio"]], exact[["coverage", "var_ratio"]], rtol=1e-4)


def test_a_fault_in_the_function_reaches_the_user():
    def faulty(x, a):
        return a * x if a < 50 else {}["missing"]

    with pytest.raises(KeyError, match="missing"):
        ss.fit(faulty, {"x": X, "y": noisy(100 * X)}, {"a": 1})
    with pytest.raises(ss.InputError, match="one number per row"):
        ss.fit(lambda x, a: a * x[1:], {"x": X, "y": X}, {"a": 1})
    with pytest.raises(ss.InputError, match="missing input"):
        ss.fit(lambda x, a: a * x / x.sum(), {"x": np.r_[np.nan, X[1:]], "y": X}, {"a": 1})


@pytest.mark.parametrize(("centre", "baseline"), [(632.8, 0), (632.8, 1e4), (1e6, 0)])
def test_a_narrow_peak_far_from_zero_keeps_its_centre(centre, baseline):
    def peak(x, a, m, s):
        return np.array([baseline + a * math.exp(-(((each - m) / s) ** 2)) for each in x])

    x, start = centre + np.linspace(-0.2, 0.2, 60), {"a": 2, "m": centre, "s": 0.04}
    data = {"x": x, "y": noisy(peak(x, **start))}
    found, exact = (ss.fit(model, data, start).params for model in (peak, f"y ~ {baseline} + a*exp(-((x-m)/s)^2)"))
    assert_allclose(found["se"], exact["se"], rtol=1e-4)
    assert (abs(found["estimate"] - exact["estimate"]) < 1e-3 * exact["se"]).all()


@pytest.mark.parametrize(
    ("function", "inputs"),
    [
        (numba.vectorize(lambda t, a, k: a * math.exp(-k * t)), "t"),
        (lambda t, a, k, /: a * np.exp(-k * t), "t"),
        (lambda t, *p: p[1] * np.exp(-p[0] * t), "t"),
        (lambda t, a, *p: a * np.exp(-p[0] * t), "t"),
        (lambda both, a, k: a * np.exp(-k * (both[1] - both[0])), ["t", "u"]),
        (lambda both, *p: p[1] * np.exp(-p[0] * both.sum(axis=0) / 3), ["t", "u"]),
    ],
)
def test_functions_written_for_curve_fit(function, inputs):
    data, start = {"t": X, "u": 2 * X, "y": noisy(2 * np.exp(-0.5 * X))}, {"k": 0.4, "a": 1.5}
    expected = ss.fit("y ~ a*exp(-k*t)", data, start).params[["estimate", "se"]]
    assert_allclose(ss.fit(function, data, start, x=inputs).params[["estimate", "se"]], expected, rtol=1e-6)


def test_unnamed_parameters_need_a_start():
    with pytest.raises(ss.InputError, match="list them in `start`"):
        ss.fit(lambda x, *p: p[0] * x, {"x": X, "y": X})
