"""An audit repeats what the user did, and withholds trust that the residuals do not earn."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import simstudy as ss
from simstudy.audit.experiment import experiment_of
from simstudy.audit.noises import variance_power
from simstudy.audit.residuals import residuals_of

X = np.linspace(1, 10, 24)
DESIGN = np.column_stack([X**0, X])
EVEN = np.resize([1.35, -0.45, -1.35, 0.45], len(X))
LINE, DECAY = "y ~ a + b*x", "y ~ a*exp(-k*x)"


def audited(fit, reps=2000, **options):
    return fit.audit(reps, n_jobs=1, progress=False, **options)


def by_hand(truth, sd, weigh, reps=4000):
    """The errors and hits of a straight line's intervals, weighting each simulated response afresh."""
    y = DESIGN @ truth + sd * np.random.default_rng(1).standard_normal((reps, len(X)))
    w = weigh(y)
    inverse = np.linalg.inv(np.einsum("bn,ni,nj->bij", w, DESIGN, DESIGN))
    theta, df = np.einsum("bij,bj->bi", inverse, (w * y) @ DESIGN), np.count_nonzero(w, axis=1) - 2
    variance = (np.sum(w * (y - theta @ DESIGN.T) ** 2, axis=1) / df)[:, None] * np.einsum("bii->bi", inverse)
    return theta - truth, np.abs(theta - truth) <= stats.t.ppf(0.975, df)[:, None] * np.sqrt(variance)


@pytest.mark.parametrize(
    ("options", "sd", "weigh"),
    [
        ({"weights": "1/y^2"}, lambda mean: mean, lambda y: 1 / y**2),
        ({"sigma": "sqrt(max(Y,1))"}, np.sqrt, lambda y: 1 / np.maximum(y, 1)),
        ({"where": "y > 11"}, np.ones_like, lambda y: 1.0 * (y > 11)),
        ({"where": "y > 11 and x < 9", "sigma": "x"}, lambda _: X, lambda y: ((y > 11) & (X < 9)) / X**2),
    ],
)
def test_refits_agree_with_a_loop_that_does_what_the_user_did(options, sd, weigh):
    fit = ss.fit(LINE, {"x": X, "y": 10 + X + 2 * EVEN}, **options)
    truth, summary = fit.params["estimate"].to_numpy(), audited(fit, 4000).summary()[:2]
    errors, hits = by_hand(truth, fit.sigma * sd(DESIGN @ truth), weigh)
    for name, values in (("bias", errors), ("coverage", hits)):
        assert (abs(summary[name] - values.mean(axis=0)) < 4 * np.sqrt(2) * summary[f"{name}_mcse"]).all()
    assert_allclose(summary["bias_mcse"], stats.sem(errors), rtol=0.15)


def experiment(*arguments, **options):
    fit = ss.fit(*arguments, **options)
    return experiment_of(fit, residuals_of(fit))


def test_weights_are_found_through_a_transformed_response():
    found = experiment("log(y/2) ~ a + b*x", {"x": X, "y": np.exp(0.3 * X + 0.2 * EVEN)}, weights="y^2")
    logs = found.signal + np.random.default_rng(0).standard_normal((50, len(X)))
    assert_allclose(found.weigh(logs), 2 * np.exp(logs), rtol=1e-7)


def test_sigmas_given_as_numbers_are_recomputed_only_if_they_came_from_the_response():
    mean = 40 * np.exp(-0.6 * X)
    data = {"x": X, "y": np.random.default_rng(0).poisson(mean) * 1.0}
    found = experiment(DECAY, data, sigma=np.sqrt(np.maximum(data["y"], 1)))
    assert_allclose(found.weigh(mean[None])[0], 1 / np.sqrt(np.maximum(mean, 1)))
    assert experiment(DECAY, data, sigma=np.sqrt(mean)).weigh is None
    assert experiment(DECAY, {"x": X, "y": mean}, sigma=np.sqrt(mean), absolute_sigma=True).weigh is None


def test_only_rows_that_another_response_could_let_in_are_simulated():
    frame = pd.DataFrame({"x": X, "y": 5 + np.log(X) + 0.1 * EVEN, "g": "a"})
    extra = {"x": [2.0, 0.0, 3.0, 4.0], "y": [-1.0, 0.0, 6.0, np.nan], "g": ["a", "a", "b", "a"]}
    frame = pd.concat([pd.DataFrame(extra, index=["low", "blank", "other", "missing"]), frame])
    found = experiment("polynomial", frame, x="log(x)", y="y", model_size=2, where="y > 0 and g == 'a'")
    assert list(found.data.rows) == [*range(len(X)), "low"]


@pytest.mark.parametrize("noise", ["residuals", "wild", "ar1"])
@pytest.mark.parametrize(("model", "options"), [(LINE, {"method": "hc3"}), ("polynomial", {"model_size": 2})])
def test_every_noise_reaches_the_rows_that_were_dropped(noise, model, options):
    fit = ss.fit(model, {"x": X, "y": 10 + X + 2 * EVEN}, where="y > 12", **options)
    quantiles = audited(fit, 400, noise=noise).replicates["quantile"]
    assert quantiles.min() == pytest.approx(stats.t.ppf(0.975, len(X) - 2)) and fit.df < len(X) - 2


def test_the_bootstrap_holds_each_refits_weights():
    fit = ss.fit(LINE, {"x": X, "y": 10 + X + 0.3 * EVEN}, where="y > 12", sigma="y", method="bootstrap")
    assert_allclose(audited(fit, 300).summary()["var_ratio"], 1, atol=0.3)


def test_the_variance_power_maximises_the_likelihood_of_error_contrasts():
    y = 2 * X + 0.1 * X * np.random.default_rng(0).standard_normal(len(X))
    residuals = residuals_of(ss.fit(LINE, {"x": X, "y": y}))
    logs, contrasts = np.log(residuals.fitted), np.linalg.svd(DESIGN).U[:, 2:].T

    def likelihood(power, sigma):
        covariance = contrasts * (sigma * np.exp(power * logs)) ** 2 @ contrasts.T
        return stats.multivariate_normal(cov=covariance).logpdf(contrasts @ y)

    power, sigma = variance_power(residuals, logs)
    others = [(power + step, sigma * ratio) for step in (-0.05, 0.05) for ratio in (0.9, 1, 1.1)]
    assert all(likelihood(power, sigma) > likelihood(*other) for other in others)


def share_trusted(x, draw, **options):
    rng, mean = np.random.default_rng(0), 100 * np.exp(-0.3 * x)
    responses = draw(mean, rng.standard_normal((60, len(x))))
    fits = [ss.fit(DECAY, {"x": x, "y": y}, {"a": 90, "k": 1}, **options) for y in responses]
    return np.mean([audited(fit).summary()["verdict"][0] == "supported" for fit in fits])


def test_noise_that_grows_with_the_mean_is_seldom_trusted_and_constant_noise_usually_is():
    assert share_trusted(np.geomspace(0.5, 16, 10), lambda mean, z: mean * (1 + 0.2 * z)) <= 0.1
    assert share_trusted(X, lambda mean, z: mean + 3 * z) >= 0.7


def test_a_sandwich_is_trusted_under_the_unequal_variance_that_it_allows_for():
    assert share_trusted(np.linspace(0, 4, 60), lambda mean, z: mean * (1 + 0.1 * z), method="hc3") >= 0.7


def test_the_advice_says_what_trust_assumes_and_what_to_do_without_it():
    sound = audited(ss.fit(LINE, {"x": X, "y": X + EVEN}))
    assert "Trust assumes" in sound.advice[1] and len(sound.stress.replicates["status"]) < sound.reps
    x = np.geomspace(0.5, 16, 5)  # too few to check for unequal variance
    advice = " ".join(audited(ss.fit(DECAY, {"x": x, "y": 100 * np.exp(-0.3 * x) * (1 + 0.1 * EVEN[:5])})).advice)
    assert "Do not rely on the interval for a" in advice and "Give `sigma`" in advice


def test_a_wild_row_is_named_with_its_deleted_t():
    y = X + EVEN + 9 * (np.arange(len(X)) == 11)
    audit = audited(ss.fit(LINE, pd.DataFrame({"x": X, "y": y}, index=range(100, 124))[::-1]))
    shift = ss.fit("y ~ a + b*x + c*alone", {"x": X, "y": y, "alone": 1.0 * (X[11] == X)}).params.loc["c"]
    assert f"row 111 lies {shift['estimate'] / shift['se']:.1f} standard errors" in " ".join(audit.advice)
    assert "supported" not in set(audit.summary()["verdict"])
