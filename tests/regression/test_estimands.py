import math

import numpy as np
import pytest
from scipy.stats import norm

import simstudy as ss
from simstudy.cli.main import main

QUADRATIC = {"name": "formula", "expr": "1 + 6*x + x^2"}
DECAY = {"name": "formula", "expr": "2*exp(-3*x)"}
CURVE = {"name": "formula", "expr": "a*exp(-k*x)"}
X = (np.arange(20) + 0.5) / 20


def run(reps=3, **settings):
    study = ss.regression_study(**{"n": 20, "sigma": 0.02, "points": 3} | settings)
    return ss.run(study, reps=reps, progress=False, n_jobs=1)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"model": "linear"}, np.polyfit(X, 1 + 6 * X + X**2, 1)[::-1]),
        ({"model": "linear", "design": "random"}, [5 / 6, 7]),
        ({"model": {"name": "linear", "penalty": 1}, "design": "random"}, [5 / 6, 7]),
        ({"model": {"name": "polynomial", "penalty": 1}, "derive": lambda b1, b2: -b1 / b2 / 2}, [1, 6, 1, -3]),
        ({"model": "polynomial", "n": 2}, [1, 6, 1]),
        ({"model": {"name": "basis", "terms": [1, "x", "x+1", "x^2"]}}, [np.nan, np.nan, np.nan, 1]),
        (
            {"truth": DECAY, "model": CURVE | {"bounds": {"k": [0, 2]}}},
            [2 * np.exp(-5 * X).sum() / np.exp(-4 * X).sum(), 2],
        ),
        (
            {"truth": DECAY, "model": CURVE | {"expr": "a*b*exp(-k*x)"}, "derive": "a*b"},
            [np.nan, np.nan, 3, 2],
        ),
    ],
)
def test_true_values_are_those_of_the_closest_fit(settings, expected):
    results = run(**{"truth": QUADRATIC, "parameters": True} | settings)
    np.testing.assert_allclose(results.parameters()["true_value"], expected, rtol=1e-8)


def test_a_python_function_is_differenced_on_the_scale_of_the_noise():
    derive = {"exact": "sin(500*k)", "own": lambda k: math.sin(500 * k)}
    rows = run(truth=DECAY, model=CURVE, sigma=1e-3, derive=derive).replicates()
    np.testing.assert_allclose(rows["se[own]"], rows["se[exact]"], rtol=1e-6)


def test_a_new_observation_has_the_noise_of_its_own_point():
    settings = {"truth": QUADRATIC, "model": "polynomial", "noise": "heteroscedastic", "interval": "prediction"}
    table = run(4000, **settings, n=2000, points=[0.9], method={"name": "delta", "scale": "known"}).pointwise()
    spread = (1 + 4 * 0.9) / math.sqrt(31 / 3)  # the mean of (1 + 4x)² is 31/3
    assert table["coverage"][0] == pytest.approx(2 * norm.cdf(1.96 / spread) - 1, abs=4 * table["coverage_mcse"][0])


def test_derived_quantities_come_from_a_config_its_grid_and_the_command_line(tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "rates.py").write_text("def f(x, a, k):\n    return a * x + k\n\ndef twice(k):\n    return 2 * k\n")
    (tmp_path / "experiment" / "line.yaml").write_text(
        "# @package _global_\n"
        "truth: {name: formula, expr: 2*x + 3}\n"
        "model: {name: function, function: {_target_: rates.f}}\n"
        "derive: {twice: {_target_: rates.twice}}\n"
        "grid: {derive.g: [a+k, a-k]}\n"
    )
    typed = ["experiment=line", "derive.h=a*k", "parameters=[k]", "n=10", "reps=3", "n_jobs=1", "report=false"]
    assert not main(["-cd", str(tmp_path), *typed, f"out={tmp_path / 'out'}"])
    table = ss.load(tmp_path / "out").parameters().pivot(index="derive.g", columns="target", values="true_value")
    np.testing.assert_allclose(table.loc[["a+k", "a-k"], ["k", "twice", "g", "h"]], [[3, 6, 5, 6], [3, 6, -1, 6]])


def parameters_of(reps=20, **settings):
    return ss.run(ss.regression_study(points=3, **settings), reps, n_jobs=1).parameters().set_index("target")


def test_a_shape_with_no_amplitude_has_no_true_value():
    model = {"name": "formula", "expr": "c + a*exp(-(x-m)^2/0.02)", "start": {"c": 1, "a": 1, "m": 0.4}}
    table = parameters_of(truth={"name": "formula", "expr": "2 + 0*x"}, model=model, n=20)
    np.testing.assert_allclose(table["true_value"], [2, 0, np.nan])


def test_true_values_follow_the_distribution_of_a_redrawn_design():
    def crowded(rng, size):
        return rng.beta(2, 5, size)

    table = parameters_of(truth={"name": "formula", "expr": "x^2"}, model="linear", design=crowded, n=200)
    np.testing.assert_allclose(table["true_value"], [-1 / 12, 2 / 3], atol=1e-3)


@pytest.mark.parametrize("spoil", [lambda values: values.astype(np.float32), lambda values: np.round(values, 4)])
def test_a_function_that_rounds_is_refused(spoil):
    model = {"name": "function", "function": lambda x, a, k: a * spoil(np.exp(-k * x)), "start": {"a": 2, "k": 3}}
    with pytest.raises(ss.InputError, match="does not change when `k` moves"):
        parameters_of(truth=DECAY, model=model, n=20)


def test_a_fit_with_no_residuals_has_no_bootstrap_interval():
    table = parameters_of(model="linear", n=2, method="bootstrap")
    assert table[["coverage", "width"]].isna().all(axis=None)


def test_limits_for_a_parameter_that_does_not_exist_fail():
    study = ss.regression_study(model="linear", n=9, method=lambda y: {"se": 1, "parameters": {"slope": {"se": 1}}})
    with pytest.raises(ss.RunError, match="Unknown parameter `slope`"):
        ss.run(study, 2, n_jobs=1)
