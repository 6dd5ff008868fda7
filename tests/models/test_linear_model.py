import numpy as np
import pandas as pd
import pytest

import simstudy as ss

PLANE = {"name": "formula", "expr": "1 + 2*x1 - 3*x2"}


def plane(offset=0.0):
    rng = np.random.default_rng(0)
    x = rng.integers(0, 64, (30, 2)) / 8
    return pd.DataFrame({"u": x[:, 0] + offset, "v": x[:, 1] - offset, "y": 1 + x @ [2, -3] + rng.normal(size=30)})


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("penalty", [0, 2.5])
def test_a_fit_solves_the_normal_equations(intercept, penalty):
    data = plane()
    basis = np.column_stack([np.ones(30), data.u, data.v])[:, 1 - intercept :]
    fit = ss.fit({"name": "linear", "intercept": intercept, "penalty": penalty}, data, x=["u", "v"])
    expected = np.linalg.solve(basis.T @ basis + penalty * np.eye(2 + intercept), basis.T @ data.y)
    assert list(fit.params.index) == ["b0", "b1", "b2"][1 - intercept :]
    np.testing.assert_allclose(fit.params["estimate"], expected, rtol=1e-11)


def test_data_far_from_the_origin_keep_their_digits():
    near, far = (ss.fit("linear", plane(offset), x=["u", "v"]).params for offset in (0, 2.0**40))
    np.testing.assert_allclose(far[["estimate", "se"]][1:], near[["estimate", "se"]][1:], rtol=1e-11)


@pytest.mark.parametrize("design", ["uniform", "random"])
def test_a_study_records_the_coefficients_unasked(design):
    study = ss.regression_study(truth=PLANE, model="linear", design=design, n=20, domain=[1e6, 1e6 + 1], points=4)
    rows = ss.run(study, reps=3, progress=False).replicates()
    data = pd.DataFrame(ss.replay(study, 2, analyse=False).data)
    slopes = np.linalg.lstsq(np.column_stack([np.ones(20), data.x1 - 1e6, data.x2 - 1e6]), data.y)[0][1:]
    np.testing.assert_allclose(rows.loc[2, ["estimate[b1]", "estimate[b2]"]].astype(float), slopes, rtol=1e-7)


def test_the_intercept_is_true_or_false():
    with pytest.raises(ss.InputError, match="true or false"):
        ss.regression_study(model={"name": "linear", "intercept": "no"})
