"""Audits of methods with limits of their own, and the profile as a remedy for the delta method."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import simstudy as ss

X = np.linspace(0.2, 2, 10)
DATA, SATURATION = {"x": X, "y": 2 * X / (2 + X) + 0.1 * np.resize([1, -1, -1, 1], 10)}, "y ~ V*x/(K + x)"


@pytest.fixture(scope="module")
def audit():
    return ss.fit(SATURATION, DATA).audit(4000, at=[1], progress=False)


def test_the_profile_covers_as_often_as_its_test_accepts_the_truth(audit):
    """V is linear, so a scan over K finds every least sum of squares."""
    fit, reps = audit.fit, 4000
    (top, half), bar = fit.theta, 1 + stats.f.ppf(0.95, 1, 8) / 8
    y = top * X / (half + X) + fit.sigma * np.random.default_rng(1).standard_normal((reps, 10))
    shapes = X / (np.r_[half, np.geomspace(0.02, 1e4, 1500), -np.geomspace(2.1, 1e4, 300)][:, None] + X)
    squares, products, lengths = np.sum(y**2, axis=1)[:, None], y @ shapes.T, np.sum(shapes**2, axis=1)
    given_half, given_top = squares - products**2 / lengths, squares - 2 * top * products + top**2 * lengths
    held = np.array([given_top.min(axis=1), given_half[:, 0]]) <= bar * given_half.min(axis=1)
    rows = audit.summary()[:2]
    assert (abs(rows["profile_coverage"] - held.mean(axis=1)) < 4 * np.sqrt(2) * rows["profile_coverage_mcse"]).all()
    assert (rows["coverage"] < 0.93).all() and list(rows["use"]) == ["profile"] * 2


def test_the_profile_is_tried_on_the_same_data_and_only_where_it_is_needed(audit):
    own = ss.fit(SATURATION, DATA, method="profile").audit(4000, at=[1], progress=False)
    summary, columns = audit.summary(), ["lower", "upper", "coverage"]
    assert_array_equal(audit.profile.replicates["estimate[1]"], audit.replicates["estimate[1]"])
    assert_allclose(summary[[f"profile_{name}" for name in columns]][:2], own.summary()[columns][:2], rtol=1e-3)
    assert np.isnan(summary["profile_coverage"][2]) and summary["use"][2] == "delta"
    assert "Use the profile interval" in " ".join(audit.advice) and "profile coverage" in str(audit)


def test_coverage_is_counted_from_a_methods_own_limits(tmp_path):
    audit = ss.fit(SATURATION, DATA, method="profile").audit(300, at=[0.2], progress=False)
    lower, upper, half = audit.replicates["lower[1]"], audit.replicates["upper[1]"], audit.fit.theta[1]
    summary, known = audit.summary(), ~np.isnan(lower)
    assert np.isinf(upper).any() and summary["width"][1] == np.inf
    assert summary["coverage"][1] == pytest.approx(np.mean(((lower <= half) & (half <= upper))[known]))
    assert audit.pointwise()["coverage"][0] == pytest.approx(summary["coverage"][2])  # the same point
    assert audit.curve()["coverage"][0] <= audit.pointwise()["coverage"].min() and audit.report(tmp_path).is_file()


@pytest.mark.parametrize("method", ["calibrated", "profile"])
def test_exact_intervals_for_a_line_cover_at_any_level(method):
    summary = ss.fit("y ~ a + b*x", DATA, method=method).audit(400, level=0.7, progress=False).summary()
    assert_allclose(summary["coverage"], 0.7, atol=4 * np.sqrt(0.21 / 400))


def test_the_profile_stands_in_for_a_delta_method_of_any_scale():
    fit = ss.fit(SATURATION, DATA, method={"name": "delta", "scale": "mle"})
    assert set(fit.audit(1000, at=[1], progress=False).summary()["use"]) == {"profile"}


def test_an_audit_says_why_a_profile_that_covers_is_not_advised():
    x = np.array([0.1, 0.3, 1, 3, 10, 30, 100] * 2)
    data = {"x": x, "y": 100 * x / (60 + x) + 10 * np.random.default_rng(2).normal(size=14)}
    audit = ss.fit("y ~ top*x/(e+x)", data, {"top": 100, "e": 30}).audit(n_jobs=1, progress=False)
    row = audit.summary().set_index("target").loc["e"]
    assert row["profile_coverage"] > 0.94
    assert row["use"] != "profile"
    assert "It is not advised for" in " ".join(str(audit).split())
