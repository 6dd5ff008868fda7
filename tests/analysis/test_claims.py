import cProfile
import pstats
import warnings

import numpy as np
import pytest
from scipy import stats

import simstudy as ss
from simstudy.analysis.decision import Test, decide
from simstudy.analysis.estimates import mean, ratio


@pytest.fixture(scope="module")
def fourier():
    grid = {"sigma": [0, 1], "n": [50, 200], "model_size": [5, 11, 12]}
    return ss.run(ss.regression_study(grid=grid, points=40), reps=1500, seed=[0, 1])


@pytest.mark.parametrize(
    ("that", "options", "verdict"),
    [
        ("imse / imse_theory == 1", {"within": 0.05, "where": "sigma > 0"}, "supported"),
        ("imse / imse_theory == 1.2", {"within": 0.05, "where": "sigma > 0"}, "contradicted"),
        ("imse / imse_theory == 1", {"within": 0.0001, "where": "sigma > 0"}, "inconclusive"),
        ("imse == imse_theory", {"where": "sigma > 0"}, "inconclusive"),
        ("min(var_ratio, 0.99) >= 0.99", {"where": "sigma > 0"}, "inconclusive"),
        ("abs(var_ratio - 1) < 0.05", {"where": "sigma > 0 and L == 0"}, "supported"),
        ("imse == bias2 + var_empirical", {}, "supported"),
        ("imse == L", {"where": "sigma == 0"}, "supported"),
        ("imse >= L", {"where": "sigma == 0"}, "supported"),
        ("imse > L", {"where": "sigma == 0"}, "contradicted"),
        ("0.93 < coverage < 0.97", {"where": "sigma > 0 and L == 0"}, "supported"),
        ("coverage == 0.95", {"within": 0.02, "where": "model_size > 5"}, "inconclusive"),
        ("coverage == 0.95", {"within": 0.02, "where": "sigma > 0 and model_size > 5", "pointwise": True}, "supported"),
        ("coverage >= 0.9", {"where": "sigma > 0 and x > 3", "pointwise": True}, "contradicted"),
        ("diff(imse, model_size) > 0", {"where": "sigma > 0 and model_size > 5"}, "supported"),
        ("diff(imse, model_size) > 0", {"where": "sigma > 0"}, "contradicted"),
        ("imse > at(imse, model_size, 11)", {"where": "sigma > 0 and n == 200"}, "supported"),
        ("ratio(imse, n) == 0.25", {"within": 0.02, "where": "sigma > 0 and model_size > 5"}, "supported"),
        ("slope(imse, n) == -1", {"within": 0.05, "where": "sigma > 0 and model_size > 5"}, "supported"),
        ("slope(imse, n) == -1", {"within": 0.05, "where": "sigma > 0"}, "contradicted"),
    ],
)
def test_verdicts(fourier, that, options, verdict):
    assert fourier.verdicts(ss.Claim(that, **options))["verdict"].tolist() == [verdict]


def test_a_number_on_either_side_reports_the_measure(fourier):
    rows = fourier.verdicts(*(ss.Claim(that, where="sigma > 0") for that in ("coverage > 0.9", "0.9 < coverage")))
    one, other = rows[["estimate", "lower", "upper"]].to_numpy()
    assert other == pytest.approx(one) and 0 <= one[1] <= one[0] <= one[2] < 0.9


def test_contrasts_are_paired(fourier):
    where = "sigma > 0 and n == 200 and model_size > 5"
    row = fourier.verdicts(ss.Claim("diff(imse, model_size) > 0", where=where)).iloc[0]
    errors = fourier.replicates(where).pivot(index=["seed", "replicate"], columns="model_size", values="ise")
    gain = errors[12] - errors[11]
    assert row["estimate"] == pytest.approx(gain.mean())
    assert row["estimate"] - row["lower"] == pytest.approx(1.645 * gain.sem(), rel=1e-3)  # its skew is upward


def test_the_advised_number_of_replicates_decides():
    study, claim = ss.regression_study(n=30, model_size=11), ss.Claim("imse / imse_theory == 1", within=0.03)
    pilots = [ss.run(study, 300, seed).verdicts(claim).iloc[0] for seed in range(15)]
    advice = np.median([pilot["reps_needed"] for pilot in pilots if pilot["verdict"] == "inconclusive"])
    assert 1000 < advice < 30_000
    assert ss.run(study, int(advice), seed=99).verdicts(claim)["verdict"][0] == "supported"


@pytest.mark.parametrize(
    ("claim", "cause"),
    [
        ({"that": "imsee > 0"}, "did you mean `imse`"),
        ({"that": "imse > 0", "where": "sigma > 5"}, "matches no cell"),
        ({"that": "imse > 0", "where": "sigmaa > 0"}, "did you mean `sigma`"),
        ({"that": "diff(imse, n) > 0"}, "no two cells"),
        ({"that": "diff(imse, size) > 0"}, "size"),
        ({"that": "imse > at(imse, sigma, 7)"}, "level of `sigma`"),
        ({"that": "slope(imse, sigma) == 2"}, "above 0"),
        ({"that": "imse"}, "must compare"),
        ({"that": "1 < 2"}, "must compare"),
        ({"that": "imse > 0", "withn": 1}, "did you mean `within`"),
        ({"that": "imse > 0", "within": -1}, "at least 0"),
        ({"that": "L > 0", "pointwise": True}, "`L`"),
    ],
)
def test_bad_claims_are_found_before_the_run(tmp_path, claim, cause):
    with pytest.raises(ss.InputError, match=cause):
        ss.run(ss.regression_study(grid={"sigma": [0, 1]}, claims=[claim]), out=tmp_path / "out")
    assert not list(tmp_path.iterdir())


def verdict_of(generate, claim, reps=1000):
    study = ss.Study(generate, lambda value: {"value": value})
    return ss.run(study, reps, n_jobs=1).verdicts(claim).iloc[0]


def test_a_share_of_one_gets_an_interval():
    row = verdict_of(lambda rng: 1, ss.Claim("value >= 0.99"), reps=50)
    assert (row["verdict"], row["estimate"]) == ("inconclusive", 1)
    assert row["lower"] == pytest.approx(1 - 3 / 50, abs=0.01)  # the rule of three


def test_a_dominated_mean_is_inconclusive():
    row = verdict_of(lambda rng: rng.standard_cauchy() ** 3, ss.Claim("value < 1e30"))
    assert (row["verdict"], "one replicate supplies" in row["reason"]) == ("inconclusive", True)


def test_noise_without_a_fourth_moment_is_inconclusive():
    results = ss.run(ss.regression_study(noise={"name": "student", "df": 3}, n=50), 500)
    assert results.verdicts("imse < 1", "imse_median < 1")["verdict"].tolist() == ["inconclusive", "supported"]


def test_failures_matter_only_if_they_could_change_the_answer():
    def sometimes(rng):
        return np.nan if rng.random() < 0.2 else float(rng.random() < 0.95)

    assert "failed replicates" in verdict_of(sometimes, ss.Claim("value > 0.9"))["reason"]
    assert verdict_of(sometimes, ss.Claim("value > 0.5"))["verdict"] == "supported"


ESTIMATORS = {
    "skewed mean": (1.0, lambda rng, reps: mean(rng.chisquare(3, reps) / 3)),
    "proportion": (0.93, lambda rng, reps: mean(1.0 * (rng.random(reps) < 0.93), proportion=True)),
    "ratio": (1.0, lambda rng, reps: ratio(mean(rng.chisquare(30, reps) / 30), mean(rng.chisquare(3, reps) / 3))),
}


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize(("reps", "cells"), [(200, 1), (1000, 1), (200, 4)])
def test_wrong_verdicts_are_rare_at_the_margin(name, reps, cells):
    (truth, estimator), rng, hair = ESTIMATORS[name], np.random.default_rng(0), 1e-9
    just_outside = [(truth + hair, truth + 0.5), (truth - 0.5, truth - hair)]
    just_inside = [(truth - hair, truth + 0.5), (truth - 0.5, truth + hair), (truth - hair, truth + hair)]
    studies = [[estimator(rng, reps).condensed() for _ in range(cells)] for _ in range(5000)]
    for wrong, margins in (("supported", just_outside), ("contradicted", just_inside)):
        for low, high in margins:
            verdicts = [decide([Test(each, low, high, reps) for each in study]).verdict for study in studies]
            assert verdicts.count(wrong) <= 0.07 * 5000, (wrong, low, high)


def flaky(data):
    if data < 0.1:
        raise RuntimeError("did not converge")
    if data > 0.8:
        warnings.warn("slow", stacklevel=1)
    return {"estimate": data, "high": data if data > 0.5 else np.nan}


@pytest.mark.parametrize("count", ["n_failed", "n_warned", "nsim", "high_nsim", "failure_rate * reps"])
def test_a_count_has_wilsons_interval_on_its_long_side(count):
    results = ss.run(ss.Study(lambda rng: rng.random(), flaky), 400, n_jobs=1)
    row = results.verdicts(f"{count} >= 0").iloc[0]
    wilson = stats.binomtest(round(row["estimate"]), 400).proportion_ci(0.9, "wilson")
    assert row["estimate"] == pytest.approx(results.summary().eval(count)[0])
    assert row["upper"] - row["lower"] == pytest.approx(400 * (wilson.high - wilson.low), rel=0.06)


def test_failures_are_compared_in_pairs():
    results = ss.run(ss.Study(lambda rng: rng.random(), {"a": flaky, "b": flaky}), 400, n_jobs=1)
    assert results.verdicts(ss.Claim("diff(failure_rate, method) == 0", within=0.02))["verdict"][0] == "supported"


def test_no_failure_so_far_is_exact_only_where_nothing_is_random(fourier):
    claims = [ss.Claim("n_failed + n_capped == 0", where=where) for where in ("sigma == 0", "sigma > 0")]
    claims += ["failure_rate < 0.01", ss.Claim("n_failed == 0", where="sigma > 0", pointwise=True)]
    assert fourier.verdicts(claims)["verdict"].tolist() == ["supported", "inconclusive"] * 2


def test_a_mean_of_few_values_has_students_interval():
    study = ss.Study(lambda rng: rng.random(), lambda data: {"target": "rare", "x": data} if data < 0.01 else {})
    results = ss.run(study, 400, n_jobs=1)
    values, row = results.replicates()["x"].dropna(), results.verdicts(ss.Claim("x < 1", where="target == 'rare'"))
    assert row["upper"][0] - row["lower"][0] >= 1.999 * stats.t.ppf(0.95, len(values) - 1) * values.sem()


@pytest.mark.parametrize("usual", [0, 5])
def test_until_waits_for_several_rare_losses(usual):
    study = ss.Study(lambda rng: rng.random(), lambda data: {"loss": usual + 0.5 * (data < 0.004)})
    for seed in range(4):
        losses = ss.run(study, 9000, seed, n_jobs=1, until={"loss": 0.1}).replicates()["loss"]
        assert 5 <= (losses > usual).sum() < 15


def test_until_stops_where_nothing_is_random():
    study = ss.regression_study(sigma=0, n=30, model_size=5)
    assert ss.run(study, 1000, until={"imse": 1e-9, "failure_rate": 1e-9}).summary()["reps"][0] == 200


def test_work_grows_in_step_with_the_targets():
    def calls(targets):
        def analyse(data):
            if data > 0.8:
                raise ValueError("lost")
            return [{"target": f"t{k}", "estimate": data + k, "estimand": 0} for k in range(targets)]

        results = ss.run(ss.Study(lambda rng: rng.random(), analyse), 8, n_jobs=1)
        with cProfile.Profile() as profile:
            results.summary()
            results.verdicts("diff(bias, target) > 0", "bias >= at(bias, target, 't0')")
        return pstats.Stats(profile).total_calls

    calls(2)
    assert calls(300) < 11 * calls(30)
