import itertools
import math
import warnings

import numpy as np
import pandas as pd
import pytest

import simstudy as ss
from simstudy.engine.manifest import make_plan
from simstudy.engine.schedule import make_lanes
from simstudy.models import nonlinear
from simstudy.regression.recipe import Regression

DECAY = {"truth": {"name": "formula", "expr": "2*exp(-3*x)"}, "n": 14, "sigma": 0.1}
FORMULA = {"name": "formula", "expr": "a*exp(-k*x)", "start": {"a": 1, "k": 1}}
POINTS = {"points": [3, 5]}


def looped(x, a, k):
    return [a * math.exp(-k * each) for each in x]


class Restless:
    """Draws, warns and changes itself."""

    fits = 0

    def fit(self, x, y):
        Restless.fits += 1
        self.level = y.mean() + np.random.normal()
        warnings.warn("rough", stacklevel=1)

    def predict(self, x):
        self.level += 1
        return self.level + np.random.normal(size=len(x))


def replicates(**settings):
    return ss.run(ss.regression_study(**DECAY | settings), reps=6, progress=False, n_jobs=1).replicates()


@pytest.mark.parametrize(
    ("settings", "grid"),
    [
        ({"model": FORMULA}, {"method": ["delta", "hc3", "bootstrap", "ensemble", "profile"]} | POINTS),
        ({"model": FORMULA, "interval": "prediction", "points": 3}, {"method": ["conformal", "delta", "hc0"]}),
        ({"model": FORMULA | {"bounds": {"k": [0, 2.9]}, "max_iter": 4}, "design": "random"}, POINTS),
        ({"model": FORMULA | {"expr": "a*exp(-k*x) + 0.01*a*sqrt(x + k - 1)"}}, {"points": [[-2.0], [0.5], [-2.1]]}),
        ({"model": {"name": "function", "function": looped}, "points": 3}, {"level": [0.8, 0.9]}),
        ({"model": {"name": "mlp", "start": "random", "n_starts": 2, "select": "aic", "penalty": 0.01}}, POINTS),
        ({"model": Restless()}, POINTS),
    ],
)
def test_a_cell_is_the_same_alone_and_shared(settings, grid):
    together = replicates(**settings, grid=grid)
    for index, levels in enumerate(itertools.product(*grid.values())):
        alone = replicates(**settings, **dict(zip(grid, levels, strict=True)))
        shared = together.iloc[6 * index : 6 * index + 6].reset_index(drop=True)
        names = [name for name in alone if alone[name].notna().all() or alone[name].dtype == float]
        pd.testing.assert_frame_equal(shared[names], alone[names], check_exact=True, check_dtype=False)


def test_a_replicate_is_solved_once_for_each_model(monkeypatch):
    solved, fit_batch = [], nonlinear.fit_batch

    def counting(kernel, objective, x, y, *rest, **options):
        solved.extend(y if objective.max_iter and len(y) == 6 else [])
        return fit_batch(kernel, objective, x, y, *rest, **options)

    monkeypatch.setattr(nonlinear, "fit_batch", counting)
    grid = POINTS | {"method": ["delta", "hc3"], "level": [0.8, 0.9, 0.95], "model.max_iter": [3, 50]}
    replicates(model=FORMULA, grid=grid)
    assert len(solved) == 2 * 6


def test_an_estimator_is_fitted_once():
    study = ss.regression_study(**DECAY, model=Restless(), grid=POINTS)
    counts = []
    for reps in (10, 30):
        Restless.fits = 0
        ss.run(study, reps=reps, progress=False, n_jobs=1)
        counts.append(Restless.fits)
    assert counts[1] - counts[0] == 20


def test_slow_cells_share_a_lane_only_with_those_of_their_fit():
    study = ss.regression_study(model="mlp", n=2000, grid=POINTS | {"model_size": [20, 30]})
    jobs = make_plan(study.cells, [0]).jobs
    lanes = make_lanes(jobs.values(), {key: [(0, 10)] for key in jobs})
    assert [[job.recipe.model.size for job in lane.jobs] for lane in lanes] == [[20, 20], [30, 30]]


@pytest.mark.parametrize("design", ["uniform", "random"])
def test_data_alone_are_replayed_without_preparing_fits(design, monkeypatch):
    study = ss.regression_study(**DECAY, model=FORMULA, design=design)
    whole = ss.replay(study, 3).data
    monkeypatch.delattr(Regression, "prepare")
    np.testing.assert_equal(ss.replay(study, 3, analyse=False).data, whole)
