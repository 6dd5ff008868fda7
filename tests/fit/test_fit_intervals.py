"""A fit shows whatever limits its method gives, and hands them on to its study."""

import json
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.optimize import minimize_scalar

import simstudy as ss
from simstudy.intervals.method import Method
from simstudy.models import nonlinear

DAY, DEMAND = np.array([1.0, 2, 3, 4, 5, 7]), np.array([8.3, 10.3, 19.0, 16.0, 15.6, 19.8])  # Marske's BOD data
BOD, RISE = {"day": DAY, "demand": DEMAND}, "demand ~ A*(1 - exp(-k*day))"
X = np.linspace(0, 4, 40)
DATA = pd.DataFrame({"x": X, "u": np.cos(3 * X), "y": 3 * np.exp(-X) + np.random.default_rng(0).normal(0, 0.1, 40)})


def rss(top, rate):
    return np.sum((DEMAND - top * (1 - np.exp(-rate * DAY))) ** 2)


def least_rss(top_at):
    return minimize_scalar(lambda k: rss(top_at(k), k), bounds=(0.01, 5), options={"xatol": 1e-10}).fun


@pytest.mark.parametrize("level", [0.8, 0.95])
def test_every_table_has_the_profiles_own_limits(level):
    fit = ss.fit(RISE, BOD, method="profile")
    bar, band = (fit.rss * (1 + q * stats.f.ppf(level, q, 4) / 4) for q in (1, 2))
    for side in ("lower", "upper"):
        top, slope = fit.parameters(level)[side]["A"], fit.derive("A*k", level)[side].item()
        at_3, widened = (fit.predict([3], level, simultaneous=each)[side].item() for each in (False, True))
        assert least_rss(lambda k, top=top: top) == pytest.approx(bar)
        assert least_rss(lambda k, slope=slope: slope / k) == pytest.approx(bar)
        assert least_rss(lambda k, value=at_3: value / (1 - np.exp(-3 * k))) == pytest.approx(bar)
        assert least_rss(lambda k, value=widened: value / (1 - np.exp(-3 * k))) == pytest.approx(band)


def test_an_open_side_is_printed_as_infinite(cli):
    pd.DataFrame(BOD).to_csv("bod.csv", index=False)
    arguments = "fit", "bod.csv", RISE, "--method", "profile", "--level", 0.995
    assert " inf" in cli(*arguments).stdout
    rate = json.loads(cli(*arguments, "--json").stdout)["params"]["k"]
    assert rate["upper"] is None and rate["determined"]


@pytest.mark.parametrize("options", [{}, {"sigma": "1 + x"}, {"sigma": 0.1, "absolute_sigma": True}])
def test_a_lines_profile_is_its_t_interval(options):
    delta, profile = (ss.fit("y ~ a + b*x", DATA, method=each, **options) for each in ("delta", "profile"))
    assert_allclose(profile.params, delta.params, rtol=1e-6)
    assert_allclose(profile.predict([1, 9], 0.9), delta.predict([1, 9], 0.9), rtol=1e-6)


@pytest.mark.parametrize("method", ["bootstrap", "calibrated"])
def test_resampled_data_are_solved_once_for_all_tables(method, monkeypatch):
    fit, steps, fit_batch = ss.fit("y ~ a*exp(-k*x)", DATA, method=method), [], nonlinear.fit_batch

    def counting(*arguments, **options):
        fits = fit_batch(*arguments, **options)
        steps.append(fits.iterations.sum())
        return fits

    monkeypatch.setattr(nonlinear, "fit_batch", counting)
    top, first = fit.params.loc["a"], sum(steps)
    others = fit.derive("a").iloc[0], fit.predict([0]).iloc[0, :4]
    assert_allclose(others, [top, top])
    assert fit.parameters(0.8)["upper"]["a"] < top["upper"] and sum(steps) == first > 200


def test_conformal_limits_hold_new_observations_and_nothing_else():
    rng = np.random.default_rng(0)
    x, new = rng.uniform(0, 4, (2, 2000))
    fit = ss.fit("y ~ a + b*x", {"x": x, "y": x**2 + rng.exponential(size=2000)}, method="conformal", level=0.8)
    table, y = fit.predict(new), new**2 + rng.exponential(size=2000)
    assert ((table["pred_lower"] <= y) & (y <= table["pred_upper"])).mean() == pytest.approx(0.8, abs=0.05)
    assert table["lower"].isna().all() and fit.params["lower"].isna().all() and "predictions only" in str(fit)
    with pytest.raises(ss.InputError, match="for new observations"):
        fit.audit()


def test_a_networks_ensemble_gives_intervals_for_predictions_only():
    fit = ss.fit("mlp", DATA, model_size=3, method="ensemble", max_iter=30)
    inside, outside = fit.predict([2, 12])["se"]
    assert 0 < inside < outside and fit.params["se"].isna().all()


@dataclass(frozen=True, kw_only=True)
class Failing(Method):
    def intervals(self, problem, batch, fits):
        failure = np.where(fits.theta[:, 1] < 0, "the slope is negative", None)
        return replace(super().intervals(problem, batch, fits), failure=failure)


def test_a_methods_failure_is_shown(caplog):
    fit = ss.fit("y ~ a + b*x", DATA, method=Failing)
    assert fit.predict([1])["lower"].isna().all() and "the slope is negative" in caplog.text
    assert fit.params["lower"].isna().all() and "the slope is negative" in str(fit)
    audit = ss.fit("y ~ a + b*x", {"x": X, "y": np.resize([-1, 1], 40)}, method=Failing).audit(200, progress=False)
    assert audit.summary()["n_failed"].between(50, 100).all() and "the slope is negative" in " ".join(audit.advice)


def plain_curve(x, a, k):
    return a * np.exp(-k * x)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("y ~ a*exp(-k*`time (h)`)", {}),
        (plain_curve, {"x": "time (h)"}),
        ("polynomial", {"x": "time (h)", "model_size": 3}),
        ("linear", {"x": ["time (h)", "u"]}),
    ],
)
def test_a_study_carries_the_parameters_the_derived_and_the_level(model, options):
    fit = ss.fit(model, DATA.rename(columns={"x": "time (h)"}), level=0.8, **options)
    first, second = fit.params.index[:2]
    derive = {"ratio": f"{second}/{first}", "product": lambda theta: theta[first] * theta[second]}
    table = ss.run(fit.study(derive=derive, grid={"n": [40, 160]}), reps=400, n_jobs=1, progress=False).parameters()
    own = pd.concat([fit.params, fit.derive(derive)])
    assert list(table["target"]) == 2 * list(own.index)
    assert_allclose(table["true_value"], np.tile(own["estimate"], 2), rtol=1e-6)
    assert_allclose(table["modelse"], np.r_[own["se"], own["se"] / 2], rtol=0.03)
    assert_allclose(table["coverage"], 0.8, atol=4 * np.sqrt(0.16 / 400))


def unpacking(X, a, k):
    t, u = X
    return a * np.exp(-k * t) + u


@pytest.mark.parametrize(
    "function",
    [unpacking, lambda X, a, k: a * np.exp(-k * X[0]) + X[1], lambda X, a, k: a * np.exp(-k * X[0, :]) + X[1, :]],
)
def test_a_function_of_stacked_inputs_needs_a_start(function):
    data = DATA.assign(y=plain_curve(X, 3, 1) + DATA["u"])
    with pytest.raises(ss.InputError, match="give a `start`"):
        ss.fit(function, data, x=["x", "u"])
    assert_allclose(ss.fit(function, data, {"a": 1, "k": 2}, x=["x", "u"]).theta, [3, 1])


def test_a_function_that_looks_at_its_first_row_needs_none():
    fit = ss.fit(lambda t, v, a: a * (t - t[0]) + v, DATA.assign(y=2 * X + DATA["u"]), x=["x", "u"])
    assert_allclose(fit.theta, [2])


def test_a_file_of_points_is_read_as_the_data_are(cli, tmp_path):
    (tmp_path / "data.csv").write_bytes("доза;y\n1,000;2,1\n2,000;3,9\n3,000;6,0\n".encode("cp1251"))
    (tmp_path / "at.csv").write_bytes("доза\n1.250\n".encode("cp1251"))
    options = "--at", "at.csv", "--encoding", "cp1251", "--decimal", ",", "--json"
    assert json.loads(cli("fit", "data.csv", "y ~ a*доза", *options).stdout)["predictions"][0]["point"] == "доза=1250"
