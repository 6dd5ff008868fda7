"""Weights that came as numbers, and rows that a target rests on."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import simstudy as ss
from simstudy.audit.experiment import experiment_of
from simstudy.audit.noises import variance_power
from simstudy.audit.residuals import residuals_of

DECAY, START = "y ~ a*exp(-k*t)", {"a": 50, "k": 0.15}


def decays(n, count=10):
    t = np.geomspace(0.25, 24, n)
    mean = 50 * np.exp(-0.15 * t)
    return [{"t": t, "y": mean + (0.3 + 0.2 * mean) * z} for z in np.random.default_rng(0).normal(size=(count, n))]


def weigher(data, sigma):
    fit = ss.fit(DECAY, data, START, sigma=sigma)
    return experiment_of(fit, residuals_of(fit)).weigh


@pytest.mark.parametrize("n", [8, 48])
@pytest.mark.parametrize(
    "law", [lambda y: 0.3 + 0.2 * abs(y), lambda y: np.sqrt(y + 9), lambda y: np.hypot(2, 0.1 * y)]
)
def test_an_error_model_is_recovered_from_its_sigmas(law, n):
    new = np.linspace(2, 70, n)
    for data in decays(n):
        assert_allclose(1 / weigher(data, law(data["y"]))(new), law(new), rtol=1e-6)


def test_any_monotone_function_of_the_response_is_interpolated():
    for data in decays(48):
        new = np.linspace(5, 45, 48)
        assert_allclose(1 / weigher(data, 2 + np.tanh(data["y"] / 20))(new), 2 + np.tanh(new / 20), rtol=0.02)


@pytest.mark.parametrize("n", [8, 48])
def test_sigmas_from_x_a_first_fit_or_elsewhere_stay_fixed(n):
    rng = np.random.default_rng(1)
    for data in decays(n):
        first = ss.fit(DECAY, data, START).predict(data["t"])["estimate"].to_numpy()
        for sigma in (0.3 + 0.2 * first, np.sqrt(first + 2), 1 / (1 + data["t"]), rng.uniform(1, 2, n)):
            assert weigher(data, sigma) is None


def test_a_row_decides_a_target_if_its_loss_adds_half_to_the_variance():
    x = np.array([9.0, 0, 1, 2, 3, 4, 5])
    audit = ss.fit("y ~ a + b*x", {"x": x, "y": x + np.resize([1, -1], 7)}).audit(50, at=[3], progress=False)
    design, targets = np.column_stack([x**0, x]), np.array([[1, 0], [0, 1], [1, 3]])
    variances = [
        np.diag(targets @ np.linalg.inv(d.T @ d) @ targets.T)
        for d in (design, *(np.delete(design, i, 0) for i in range(7)))
    ]
    ratios = np.array(variances[1:]) / variances[0]
    assert audit.targets.deciding == {j: ratios[:, j].argmax() for j in range(3) if ratios[:, j].max() > 1.5}
    assert "Row 0 largely determines b. The other rows cannot check" in " ".join(audit.advice)


def test_the_end_row_of_a_small_design_is_named_and_none_of_a_large_one():
    for n, is_named in ((10, True), (100, False)):
        t = np.linspace(0, 24, n)
        y = 50 * np.exp(-0.15 * t) + 2 * np.random.default_rng(0).normal(size=n) + 12 * (t == 0)
        advice = " ".join(ss.fit(DECAY, {"t": t, "y": y}, START).audit(50, progress=False).advice)
        assert ("Row 0 largely determines a" in advice) == is_named


def test_the_discount_on_the_variance_power_is_in_standard_errors():
    x = np.linspace(1, 10, 60)
    found = []
    for z in np.random.default_rng(0).normal(size=(150, 60)):
        residuals = residuals_of(ss.fit("y ~ a + b*x", {"x": x, "y": x + 0.1 * x * z}))
        found.append([variance_power(residuals, np.log(x), discount)[0] for discount in (0, 1, 100)])
    whole, less, none = np.transpose(found)
    assert_allclose(whole - less, whole.std(), rtol=0.2)
    assert not none.any()
