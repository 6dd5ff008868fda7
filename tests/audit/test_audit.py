"""Audits against exact theory and against a scipy loop."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.optimize import curve_fit
from scipy.signal import lfilter

import simstudy as ss
from simstudy.audit.checks import check_residuals
from simstudy.audit.residuals import Residuals

X = np.linspace(0, 5, 40)
LINE, START = "y ~ a + b*x", {"a": 1, "b": 1}
DESIGN = np.column_stack([X**0, X])


def noise(seed):
    return np.random.default_rng(seed).standard_normal(len(X))


def line(errors, **options):
    return ss.fit(LINE, {"x": X, "y": 1 + 2 * X + errors}, START, **options)


def agrees(table, column, expected):
    return (np.abs(table[column] - expected) <= 4 * table[f"{column}_mcse"]).all()


@pytest.fixture(scope="module")
def sound_noise():
    """Sound by construction: the same sizes throughout, with no trend, wave or correlation of neighbours."""
    return np.resize([1.35, -0.45, -1.35, 0.45], len(X))


@pytest.fixture(scope="module")
def audit(sound_noise):
    return line(sound_noise).audit(20_000, at=[1, 9], derive={"total": "a + b"})


def test_a_straight_line_covers_exactly(audit):
    summary = audit.summary()
    assert list(summary["target"]) == ["a", "b", "x=1", "x=9", "total"]
    assert agrees(summary, "coverage", 0.95) and agrees(summary, "var_ratio", 1)
    assert agrees(summary, "width", (summary["upper"] - summary["lower"]) * stats.chi(38).mean() / np.sqrt(38))
    assert set(summary["verdict"]) == {"supported"} and "Trust the 95% interval" in str(audit)
    assert_allclose((summary["calibrated_upper"] - summary["estimate"]) / summary["se"], stats.t.ppf(0.975, 38), 0.03)
    assert summary["coverage"][2] == summary["coverage"][4]  # the same quantity, by two routes


def test_the_whole_line_covers_as_theory_says(audit):
    """Between two ends, max |t| is a radius times the cosine of its angle from the arc that the ends span."""
    ends = np.linalg.solve(np.linalg.cholesky(DESIGN.T @ DESIGN), [[1, 1], [0, 9]])
    arc = np.arccos(ends[:, 0] @ ends[:, 1] / np.linalg.norm(ends, axis=0).prod())
    angles = np.maximum(np.linspace(0, np.pi / 2, 2001) - arc / 2, 0)
    curve = audit.curve().set_index("band")
    exact = [stats.f.cdf((each / np.cos(angles)) ** 2 / 2, 2, 38).mean() for each in curve["multiplier"]]
    assert agrees(curve[:2], "coverage", exact[:2]) and exact[0] < 0.9
    assert exact[2] == pytest.approx(0.95, abs=4 * np.sqrt(0.95 * 0.05 / 20_000))
    assert agrees(audit.pointwise(), "coverage", 0.95)


def test_monte_carlo_errors_against_the_jackknife(sound_noise):
    audit = line(sound_noise).audit(1000)
    estimates, ses, quantiles = (audit.replicates[name] for name in ("estimate[0]", "se[0]", "quantile"))
    errors = estimates - audit.fit.theta[0]
    measures = {
        "coverage": lambda rows: np.mean(np.abs(errors[rows]) <= quantiles[rows] * ses[rows]),
        "width": lambda rows: np.mean(2 * quantiles[rows] * ses[rows]),
        "var_ratio": lambda rows: np.mean(ses[rows] ** 2) / np.var(errors[rows], ddof=1),
    }
    row = audit.summary().iloc[0]
    for name, measure in measures.items():
        left_out = [measure(others) for others in ~np.eye(1000, dtype=bool)]
        assert row[name] == pytest.approx(measure(slice(None)), rel=1e-12)
        assert row[f"{name}_mcse"] == pytest.approx(np.sqrt(999 * np.var(left_out)), rel=0.02)  # they differ by O(1/n)


def test_a_poor_interval_is_caught_as_a_scipy_loop_catches_it():
    def curve(x, top, half):
        return top * x / (half + x)

    x, rng = np.linspace(0.2, 2, 10), np.random.default_rng(0)
    fit = ss.fit("y ~ V*x/(K + x)", {"x": x, "y": curve(x, 2, 2) + 0.1 * (-1) ** np.arange(10)})
    truth, hits = fit.params["estimate"].to_numpy(), []
    for _ in range(1500):
        y = curve(x, *truth) + fit.sigma * rng.standard_normal(10)
        theta, covariance = curve_fit(curve, x, y, truth, maxfev=10_000)
        hits.append(np.abs(theta - truth) <= stats.t.ppf(0.975, 8) * np.sqrt(np.diag(covariance)))
    summary = fit.audit(20_000).summary()[:2]
    assert_allclose(summary["coverage"], np.mean(hits, axis=0), atol=4 * np.sqrt(0.09 / 1500))
    assert "supported" not in set(summary["verdict"]) and (summary["calibrated_upper"] > summary["upper"]).all()


def test_workers_row_order_and_units_change_nothing():
    y, order = 3 * np.exp(-X) + 0.1 * noise(1), np.random.default_rng(0).permutation(len(X))
    fit = ss.fit("y ~ a*exp(-k*x)", {"x": X, "y": y})
    summary = fit.audit(1500, n_jobs=1).summary()
    pd.testing.assert_frame_equal(fit.audit(1500, n_jobs=3).summary(), summary, check_exact=True)
    other = ss.fit("y ~ a*exp(-k*x)", {"x": 1e6 * X[order], "y": 1e-9 * y[order]}).audit(1500).summary()
    assert_allclose(other[["coverage", "var_ratio"]], summary[["coverage", "var_ratio"]], rtol=1e-5)
    assert not fit.audit(1500, seed=1).summary().equals(summary)


def test_python_functions_give_the_formulas_audit():
    data = {"x": X, "y": 3 * np.exp(-X) + 0.1 * noise(1)}
    formula = ss.fit("y ~ a*exp(-k*x)", data, {"a": 1, "k": 1}).audit(60, derive={"life": "1/k"})
    opaque = ss.fit(lambda x, a, k: a * np.exp(-k * x), data, {"a": 1, "k": 1})
    found = opaque.audit(60, derive={"life": lambda k: 1 / k}, n_jobs=2)
    columns = ["coverage", "var_ratio", "calibrated_upper"]
    assert_allclose(found.summary()[columns], formula.summary()[columns], rtol=1e-4)


@pytest.mark.parametrize(
    ("errors", "check"),
    [
        (noise(2) + 0.8 * (X - 2.5) ** 2, "lack of fit"),
        (noise(2) * np.exp(X), "unequal variance"),
        (lfilter([1], [1, -0.8], noise(2)), "serial correlation"),
    ],
)
def test_a_failed_check_forbids_support(errors, check):
    audit = line(errors).audit(10_000)
    assert audit.checks().set_index("check")["failed"][check] and f"check for {check} failed" in str(audit)
    assert agrees(audit.summary(), "coverage", 0.95) and "supported" not in set(audit.summary()["verdict"])


def test_sigmas_that_are_too_small_are_caught(sound_noise):
    audit = line(sound_noise, sigma=0.5, absolute_sigma=True).audit(10_000)
    assert [check.name for check in audit.failed_checks] == ["stated sigma"]
    assert agrees(audit.summary(), "coverage", 0.95) and "supported" not in set(audit.summary()["verdict"])


@pytest.mark.parametrize("x", [X, X[::4], np.repeat(X[::5], 3)], ids=["many", "few", "repeated"])
def test_checks_seldom_fail_a_sound_model(x):
    fit, rng = ss.fit(LINE, {"x": x, "y": x + np.arange(len(x)) / 1e3}, START), np.random.default_rng(0)
    data, span = fit.data.sorted(), np.linalg.qr(np.vander(x, 2)).Q.T
    errors = rng.standard_normal((600, len(x)))
    checks = [check_residuals(Residuals(data, x, each, span), False) for each in errors - errors @ span.T @ span]
    p_values = np.array([[check.p_value for check in each] for each in checks])
    assert ((p_values < 0.01).sum(axis=0) <= stats.binom.ppf(0.9999, 600, 0.01)).all()
    assert ((p_values < 0.2).mean(axis=0) > 0.1).all()


def test_a_planned_experiment_without_noise_can_be_audited():
    assert agrees(line(0, sigma=1, absolute_sigma=True).audit().summary(), "coverage", 0.95)


def test_ar1_noise_gives_the_variance_of_theory():
    correlation, weights = 0.8 ** np.abs(np.subtract.outer(range(40), range(40))), np.linalg.pinv(DESIGN)
    mean_square = np.trace((np.eye(40) - DESIGN @ weights) @ correlation) / 38
    exact = mean_square * np.diag(weights @ weights.T) / np.diag(weights @ correlation @ weights.T)
    summary = line(noise(0)).audit(10_000, noise={"name": "ar1", "rho": 0.8}).summary()[:2]
    assert agrees(summary, "var_ratio", exact) and set(summary["verdict"]) == {"contradicted"}


def test_rho_is_estimated_without_the_bias_of_residuals():
    series = [lfilter([1], [1, -0.6], np.random.default_rng(seed).standard_normal(90))[50:] for seed in range(40)]
    found = [float(line(each).audit(2, noise="ar1").noise.split()[-1]) for each in series]
    assert np.mean(found) == pytest.approx(0.6, abs=3 * stats.sem(found))


def test_wild_noise_gives_the_variance_of_theory():
    fit, weights = line(noise(2) * np.exp(X)), np.linalg.pinv(DESIGN)
    left = 1 - np.diag(DESIGN @ weights)
    variances = fit.residuals.to_numpy() ** 2 / left
    exact = (left @ variances / 38) * np.diag(weights @ weights.T) / (weights**2 @ variances)
    assert agrees(fit.audit(10_000, noise="wild").summary()[:2], "var_ratio", exact)


@pytest.mark.parametrize("kind", ["normal", "residuals"])
def test_weights_shape_the_noise(kind):
    audit = line(noise(2) * np.exp(X), sigma="exp(x)").audit(10_000, noise=kind)
    assert agrees(audit.summary(), "var_ratio", 1) and not audit.failed_checks


def test_hc0_is_too_small_by_the_leverage():
    weights = np.linalg.pinv(DESIGN)
    exact = weights**2 @ (1 - np.diag(DESIGN @ weights)) / np.sum(weights**2, axis=1)
    assert agrees(line(noise(0), method="hc0").audit(20_000).summary()[:2], "var_ratio", exact)
    assert agrees(line(noise(0), method="bootstrap").audit(400).summary(), "var_ratio", 1)


def test_what_has_no_interval_gets_no_verdict(sound_noise):
    data = {"x": X, "y": 2 * X + sound_noise}
    summary = ss.fit("y ~ (b + c)*x", data).audit(10_000, at=[0, 2]).summary()
    assert list(summary["verdict"]) == ["inconclusive"] * 3 + ["supported"] and summary["coverage"][:3].isna().all()
    held = ss.fit(LINE, data, {"a": 1, "b": 1}, bounds={"a": (1, None)}).audit().summary()
    assert held["reason"][0] == "it sits on a bound" and "supported" not in set(held["verdict"])


def test_close_points_get_labels_that_differ():
    summary = line(noise(0)).audit(2, at=[1000.001, 5, 1000.002]).summary()
    assert list(summary["target"][2:]) == ["x=1000.001", "x=5", "x=1000.002"]


def test_failures_are_counted_and_block_a_verdict():
    fit = line(noise(0))
    edge = fit.params["estimate"]["b"] - fit.params["se"]["b"]
    row = fit.audit(4000, derive=f"b + 0*sqrt(b - {edge})").summary().iloc[-1]
    assert row["n_failed"] / 4000 == pytest.approx(stats.norm.cdf(-1), abs=0.025) and row["verdict"] == "inconclusive"


def test_choosing_the_size_is_repeated_in_each_refit():
    data = {"x": X, "y": 1 + 2 * X + noise(0)}
    chosen = ss.fit({"name": "polynomial", "select": "aic"}, data, model_size=8).audit(4000, at=[0]).summary()
    assert list(chosen["target"]) == ["x=0"] and chosen["verdict"][0] == "contradicted"


@pytest.mark.parametrize(
    ("model", "options"),
    [("spline", {"model_size": 5}), ("mlp", {"model_size": 1}), ("y ~ a*x + b*(g == '<b>$u$')", {})],
)
def test_every_kind_of_model_gets_a_page(model, options, tmp_path):
    data = {"x": X, "y": np.tanh(X - 2) + 0.1 * noise(0), "g": ["<b>$u$", "=v"] * 20}
    audit = ss.fit(model, data, **options).audit(200)
    page = audit.report(tmp_path).read_text(encoding="utf-8")
    assert "data:image/png" in page and "<b>" not in page and f"{audit.summary()['coverage'].iloc[-1]:.3f}" in page
    assert not pd.read_csv(tmp_path / "pointwise.csv").astype(str).stack().str.startswith("=").any()


def test_the_command(cli, tmp_path):
    pd.DataFrame({"x": X, "y": 1 + 2 * X + noise(0)}).to_csv("data.csv", index=False)
    arguments = "audit", "data.csv", LINE, "--start", "a=1,b=1", "--at", "1,9", "--reps", 500
    record = json.loads(cli(*arguments, "--json").stdout)
    expected = line(noise(0)).audit(500, at=[1, 9]).summary()
    assert_allclose([row["calibrated_upper"] for row in record["audit"]["summary"]], expected["calibrated_upper"])
    assert not (tmp_path / "outputs").exists()
    assert (tmp_path / cli(*arguments).stdout.split("Report: ")[1].strip()).is_file()
    for extra in ("--noise pink", "--rho 0.5", "--reps 0", "--out data.csv", "--derive z", "--simultaneous"):
        refused = cli(*arguments, *extra.split())
        assert (refused.returncode, refused.stderr.count("\n")) == (2, 1)


def test_a_study_of_the_fit_follows_theory():
    fit = line(noise(0))
    study = fit.study(grid={"n": [40, 160], "design": ["observed", "midpoint"]}, points=[9])
    summary = ss.run(study, reps=4000, progress=False).summary()
    mean_squares = [np.var(X), 25 / 12 * (1 - 1 / 40**2), np.var(X), 25 / 12 * (1 - 1 / 160**2)]
    assert agrees(summary, "imse", fit.sigma**2 / summary["n"] * (1 + 6.5**2 / np.array(mean_squares)))
    assert agrees(summary, "coverage", 0.95)


@pytest.mark.parametrize("model", ["polynomial", "spline", lambda x, a, b: a + b * x])
def test_any_fit_can_be_a_truth(model):
    fit = ss.fit(model, {"x": X, "y": 1 + 2 * X + noise(0)})
    study = fit.study(sigma=0)
    assert_allclose(ss.replay(study, 0).data["y"], fit.predict()["estimate"])
