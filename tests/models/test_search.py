"""The search for a start, judged against the fit that begins at the truth."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import least_squares

import simstudy as ss
from simstudy.expressions import evaluate, parse
from simstudy.fit import solving
from simstudy.models.formula import Formula
from simstudy.models.model import Target
from simstudy.models.search import search_start

PEAKS = "a*exp(-(x-m)^2/(2*s^2)) + b*exp(-(x-u)^2/(2*t^2))"
WAVE = "a*sin(2*pi*x/P+p)+c"

# Each truth is for x in [0, 1], given a function that draws uniformly between two numbers.
KINDS = {
    "two peaks": (
        PEAKS,
        lambda u: {"a": u(1, 3), "m": u(0.2, 0.4), "s": u(0.02, 0.08), "b": u(0.5, 2), "u": u(0.55, 0.8), "t": 0.04},
    ),
    "three lines": (
        "a/(1+((x-m)/s)^2) + b/(1+((x-u)/t)^2) + d/(1+((x-v)/w)^2) + c",
        lambda u: {
            "a": 3,
            "m": u(0.1, 0.3),
            "s": 0.02,
            "b": u(1, 2),
            "u": u(0.4, 0.6),
            "t": 0.04,
            "d": -1,
            "v": u(0.7, 0.9),
            "w": 0.02,
            "c": 5,
        },
    ),
    "wave": (WAVE, lambda u: {"a": u(1, 2), "P": 1 / u(1, 50), "p": u(0, 6), "c": u(-5, 5)}),
    "two waves": (
        "a*sin(w*x+p) + b*sin(v*x+q)",
        lambda u: {"a": 2, "w": u(10, 60), "p": u(0, 6), "b": u(0.5, 1), "v": u(80, 200), "q": u(0, 6)},
    ),
    "jump": ("where(x<m, a, b) + c*x", lambda u: {"a": 1, "b": u(2, 3), "c": u(-1, 1), "m": u(0.2, 0.8)}),
    "wave on a slope": ("a*sin(w*(x-z)) + c + d*x", lambda u: {"a": 1, "w": u(200, 400), "z": 0, "c": 1, "d": 9}),
    "sigmoid": ("c + a/(1+exp(b-k*x))", lambda u: {"c": u(-1, 1), "a": u(1, 3), "b": u(8, 20), "k": 30}),
}


def sample(kind, seed, n=150):
    """x, y, and the least sum of squares, which scipy finds from the truth."""
    rng, (formula, draw) = np.random.default_rng(seed), KINDS[kind]
    truth, x = draw(rng.uniform), np.linspace(0, 1, n)

    def curve(theta):
        return evaluate(parse(formula), {"x": x, **dict(zip(truth, theta, strict=True))})

    y = curve(truth.values()) + rng.normal(0, 0.05, n)
    return x, y, 2 * least_squares(lambda theta: curve(theta) - y, list(truth.values())).cost


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("origin", "x_unit", "y_unit"), [(0, 1, 1), (6555, 9, 1e6), (-4e-5, 1e-6, 1e-9)])
def test_the_best_fit_is_found_in_any_units(kind, origin, x_unit, y_unit):
    for seed in range(3):
        x, y, least = sample(kind, seed)
        fit = ss.fit(f"y ~ {KINDS[kind][0]}", {"x": origin + x_unit * x, "y": y_unit * y})
        assert fit.rss / y_unit**2 <= least * (1 + 1e-5), seed


@pytest.mark.parametrize("kind", ["two peaks", "wave", "wave on a slope", "sigmoid"])
def test_a_poor_start_is_rescued(kind):
    formula, draw = KINDS[kind]
    for seed in range(5):
        x, y, least = sample(kind, seed)
        rng = np.random.default_rng(seed)
        start = {name: rng.uniform(0.1, 1) for name in draw(rng.uniform)}
        assert ss.fit(f"y ~ {formula}", {"x": x, "y": y}, start).rss <= least * (1 + 1e-5), seed


def test_no_order_changes_the_estimates():
    x, y, _ = sample("two peaks", 0)
    data, swapped = {"x": x + 500, "y": y}, " + ".join(reversed(PEAKS.split(" + ")))
    expected = ss.fit(f"y ~ {PEAKS}", data).params["estimate"]
    for formula, order in itertools.product([PEAKS, swapped], ["amsbut", "butams"]):
        found = ss.fit(f"y ~ {formula}", data, dict.fromkeys(order, 1)).params["estimate"]
        assert list(found.index) == list(order)
        assert_allclose(found[expected.index], expected, rtol=1e-6)


@pytest.mark.parametrize("start", [None, {"a": 1, "P": 0.92, "p": 1, "c": 1}])
def test_a_wave_is_not_taken_for_its_alias(start):
    x = np.arange(1.0, 61)
    for seed, period in enumerate([12, 12, 7, 3.3, 2.4]):
        y = 5 + 2 * np.sin(2 * np.pi * x / period + 0.7) + np.random.default_rng(seed).normal(0, 0.2, 60)
        found = ss.fit(f"y ~ {WAVE}", {"x": x, "y": y}, start).params["estimate"]
        assert_allclose(found[["a", "P", "p"]], [2, period, 0.7], atol=0.2)


def test_long_records_keep_their_fine_detail():
    x, rng = np.arange(20_000.0), np.random.default_rng(0)
    wave = np.sin(2 * np.pi * x / 24) + rng.normal(0, 0.1, len(x))
    assert_allclose(ss.fit(f"y ~ {WAVE}", {"x": x, "y": wave}).params["estimate"]["P"], 24, rtol=1e-4)
    lines = 5 * np.exp(-((x - 3000) ** 2) / 200) + 2 * np.exp(-((x - 17_000) ** 2) / 800) + rng.normal(0, 0.1, len(x))
    assert ss.fit(f"y ~ {PEAKS}", {"x": x, "y": lines}).sigma < 0.102


def test_a_good_start_needs_no_search(monkeypatch):
    monkeypatch.setattr(solving, "_searched", lambda *_: pytest.fail("It searched."))
    for seed in range(5):
        x, y, least = sample("two peaks", seed)
        start = KINDS["two peaks"][1](np.random.default_rng(seed).uniform)
        assert ss.fit(f"y ~ {PEAKS}", {"x": x, "y": y}, start).rss == pytest.approx(least)


class WholeColumn:
    """A formula that shows only its values, as a Python function does, and only at one column."""

    is_rowwise = False

    def __init__(self, expr, x):
        self.formula, self.x = Formula(expr=expr), x
        self.parameters, self.limits = self.formula.parameters, self.formula.limits

    def seconds_per_fit(self, n, inputs, redrawn):
        return None

    def values_at(self, thetas, x):
        assert np.array_equal(x, self.x)
        named = dict(zip(self.parameters(1), thetas.T[:, :, None], strict=True))
        return evaluate(parse(self.formula.expr), {"x": x[:, 0], **named})

    def descend(self, target, *options):
        assert np.array_equal(target.x, self.x)
        return self.formula.descend(target, *options)


def searched_by_values(expr, x, y):
    target = Target(np.array([[x.min(), x.max()]]), x[:, None], y, np.ones(len(y)))
    model = WholeColumn(expr, target.x)
    return np.sum((y - model.values_at(search_start(model, target)[None], target.x)) ** 2)


@pytest.mark.parametrize("kind", ["two peaks", "wave", "jump", "sigmoid"])
def test_a_whole_column_is_searched_as_it_stands(kind):
    for seed in range(3):
        x, y, least = sample(kind, seed, n=250)
        assert searched_by_values(KINDS[kind][0], 500 + 9 * x[::-1], y[::-1]) <= least * (1 + 1e-5), seed


def test_trials_that_overflow_are_passed_over():
    x = np.linspace(1, 700, 40)
    y = 3 * np.exp(x**0.5 / 9) + 2
    assert ss.fit("y ~ a*exp(x^b/k) + c", {"x": x, "y": y}).rss < 1e-15
    assert searched_by_values("a*exp(x^b/k) + c", x, y) < 1e-12


def test_bounds_are_matched_by_name():
    x, y, least = sample("two peaks", 1)
    bounds = {"u": (0, 0.5), "m": (0.5, 1), "s": (0, None), "a": (0, 10)}
    for order in (bounds, dict(reversed(bounds.items()))):
        fit = ss.fit(f"y ~ {PEAKS}", {"x": x, "y": y}, bounds=order)
        assert fit.rss == pytest.approx(least)
        assert fit.params["estimate"]["u"] < 0.5 < fit.params["estimate"]["m"]


@pytest.mark.parametrize(("origin", "step"), [(0, 600), (0, 1000), (0, 3600), (1.7e9, 3600), (1.8e9, 3600)])
def test_a_wave_on_a_coarse_clock_is_not_taken_for_its_alias(origin, step):
    x, period = origin + step * np.arange(200.0), 24 * step
    for seed in range(4):
        data = {
            "x": x,
            "y": 2 * np.sin(2 * np.pi * x / period + 1) + 5 + np.random.default_rng(seed).normal(0, 0.3, 200),
        }
        for start in (None, {"a": 1, "P": 50000, "f": 0, "c": 5}):
            found = ss.fit("y ~ a*sin(2*pi*x/P+f)+c", data, start).params["estimate"]
            assert abs(found["P"]) == pytest.approx(period, rel=0.01), (seed, start)
        found = ss.fit("y ~ a*sin(w*x+f)+c", data).params["estimate"]
        assert abs(found["w"]) == pytest.approx(2 * np.pi / period, rel=0.01), seed
