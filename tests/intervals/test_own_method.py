"""A user's function, or subclass, as the interval method."""

import random
import sys
import warnings
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.linear_model import LinearRegression

import simstudy as ss
from simstudy.intervals.method import Answer, Method

LINE = {"name": "formula", "expr": "a + b*x", "start": {"a": 0, "b": 1}}


def run(method, reps=4, **settings):
    study = ss.regression_study(method=method, **{"n": 20, "points": 3, "model": LINE} | settings)
    return ss.run(study, reps=reps, n_jobs=1, progress=False)


def textbook(x, y, points, level, interval):
    line, t = stats.linregress(x, y), stats.t.ppf(0.5 + level / 2, len(x) - 2)
    spread = np.sum((x - x.mean()) ** 2)
    unit = 1 / len(x) + (points - x.mean()) ** 2 / spread + (interval == "prediction")
    centre, half = line.intercept + line.slope * points, t * line.stderr * np.sqrt(spread * unit)
    slope = line.slope - t * line.stderr, line.slope + t * line.stderr
    return {"lower": centre - half, "upper": centre + half, "parameters": {"b": slope}}


@pytest.mark.parametrize("interval", ["confidence", "prediction"])
@pytest.mark.parametrize("design", ["midpoint", "random"])
def test_the_textbook_interval_scores_as_the_delta_method(design, interval):
    found = run(None, design=design, interval=interval, level=0.8, grid={"method": ["delta", textbook]}).replicates()
    delta, own = found[found["method"] == "delta"], found[found["method"] == "textbook"]
    columns = ["ise", "covered", "width", "interval_score", "estimate[a]"]
    assert_allclose(own[columns], delta[columns], rtol=1e-6)
    assert_allclose(own["upper[b]"], delta["estimate[b]"] + delta["quantile"] * delta["se[b]"], rtol=1e-6)
    assert own["upper[a]"].isna().all()


@pytest.mark.parametrize("model", [LINE, {"name": "polynomial", "size": 2}, LinearRegression()])
def test_predict_and_parameters_fit_any_data(model):
    def checking(x, y, predict, parameters):
        slope, intercept = np.polyfit(x[:7], y[:7], 1)
        assert_allclose(predict(x[:7], y[:7], [0.1, 2]), intercept + slope * np.array([0.1, 2]), atol=1e-6)
        assert_allclose(predict(x[:7], [y[:7], 2 * y[:7]], [0]), [[intercept], [2 * intercept]], atol=1e-6)
        found = list(parameters(x[:7], y[:7]).values())
        assert_allclose(found, [intercept, slope] if isinstance(model, dict) else [], atol=1e-6)
        return {"estimate": 5, "se": 2}

    results = run(checking, model=model, truth={"name": "formula", "expr": "0*x"}, parameters=isinstance(model, dict))
    assert results.failures().empty
    assert_allclose(results.replicates()[["ise", "var_estimated", "width"]], [[25, 4, 4 * stats.norm.ppf(0.975)]] * 4)


def untidy(x, y, points, rng, seen=None):
    seen.append(1)
    se = len(seen) + y.std() + x[0] + points[0] + rng.random() + np.random.random() + random.random()
    x[:], y[:], points[:] = 0, 0, 9
    return {"se": se}


def test_a_function_cannot_disturb_other_replicates(tmp_path):
    study = ss.regression_study(n=20, points=3, model=LINE, method={"_target_": untidy, "seen": []})
    whole = ss.run(study, reps=6, n_jobs=1, progress=False).replicates()
    for reps in (1, 4, 6):
        pieces = ss.run(study, reps=reps, n_jobs=1, out=tmp_path, progress=False)
    pd.testing.assert_frame_equal(pieces.replicates(), whole, check_exact=True)
    assert whole["width"].nunique() == 6


@pytest.mark.parametrize(
    ("result", "reason"),
    [
        ((0, 1), "must return a dict"),
        ({"lower": 0}, '"lower" and "upper"'),
        ({"se": [1, 2]}, "one number or 3"),
        ({"se": -1}, "negative"),
        ({"se": np.nan}, "not finite"),
        ({"lower": 1, "upper": 0}, "above"),
        ({"se": 1, "estimat": 0}, "did you mean `estimate`"),
        ({"se": 1, "parameters": {"b": 3}}, "limits of `b`"),
        (ZeroDivisionError("mine"), "ZeroDivisionError: mine"),
    ],
)
def test_a_bad_result_fails_its_replicate_alone(result, reason):
    def sometimes(rng):
        if rng.random() < 0.5:
            return {"se": 1}
        warnings.warn("about to fail", stacklevel=1)
        if isinstance(result, Exception):
            raise result
        return result

    results = run(sometimes, reps=20)
    found = results.replicates()
    failed = found["failure"].notna()
    assert 0 < failed.sum() < 20 and all(reason in each for each in found["failure"][failed])
    assert failed.equals(found["width"].isna()) and failed.equals(found["warning"].notna())


def test_an_edit_to_a_function_named_in_yaml_is_noticed(cli):
    Path("conf/method").mkdir(parents=True)
    Path("conf/method/mine.yaml").write_text("_target_: own.flat\nhalf: 2\n")
    for factor in (1, 10):
        source = f"def flat(points, half=1):\n    return dict(lower=0 * points - half, upper=half * {factor})\n"
        Path("own.py").write_text(source)
        sys.modules.pop("own", None)
        done = cli("--config-dir", "conf", "method=hc1,mine", "n=30", "reps=3", "n_jobs=1", "out=a", "report=false")
        assert done.returncode == 0, done.stderr
        assert_allclose(ss.load("a").replicates().query("method == 'mine'")["width"], [2 + 2 * factor] * 3)


@dataclass(frozen=True, kw_only=True)
class Inflated(Method):
    factor: float = 2.0

    def intervals(self, problem, batch, fits) -> Answer:
        return problem.wald(replace(fits, multiplier=fits.multiplier * self.factor**2))


def test_a_subclass_works_in_studies_and_fits():
    methods = ["delta", Inflated, Inflated(factor=3), {"_target_": Inflated, "factor": 4}]
    widths = np.array([run(method).replicates()["width"] for method in methods])
    assert_allclose(widths, np.outer([1, 2, 3, 4], widths[0]))
    data = {"x": [0, 1, 2, 3], "y": [0, 1, 3, 3.5]}
    assert_allclose(ss.fit("y ~ a*x", data, method=Inflated).params["se"], 2 * ss.fit("y ~ a*x", data).params["se"])
