import itertools
import subprocess
import sys

import numpy as np
import pytest
from scipy import optimize, stats

import simstudy as ss
from simstudy.models.bases import Fourier, Legendre
from simstudy.models.formula import Formula
from simstudy.models.model import Batch, Setting, Target
from simstudy.models.network import Network
from simstudy.models.spline import Spline
from simstudy.numerics.delta import variance_of
from simstudy.numerics.draws import standard_exponential, standard_normal, standard_t
from simstudy.numerics.fits import CONVERGED, NOT_FINITE, VarianceRule
from simstudy.store.sums import Partial, merge, total


def fit_once(model, x, y, root_weights=None):
    x = x.reshape(len(x), -1)
    target = Target(np.column_stack([x.min(axis=0), x.max(axis=0)]), x, y, np.ones(len(y)))
    return model.bind(Setting(target, len(y), x, x, VarianceRule(), root_weights))(Batch(y[None], detail=True))


@pytest.mark.parametrize("name", ["exp", "log", "sin", "cos", "arctan", "tanh"])
def test_elementary_functions_against_numpy(name):
    kernel = Formula(expr=f"{name}(a*x)", start={"a": 1}).compiled(1)
    rng = np.random.default_rng(0)
    periodic = name in ("sin", "cos")
    x = rng.normal(size=40_000) * np.repeat([1e-9, 0.3, 3, 150], 10_000)
    x = np.exp(np.clip(x, -700, 700)) if name == "log" else x
    x = np.r_[x, 0, np.inf, -np.inf, np.nan, -1, 5e-324, 709.7, 710, -800, *([] if periodic else [1e308])]
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(x)
        allowed = 4 * np.spacing(np.abs(expected)) + (np.spacing(np.abs(x)) if periodic else 0)
    found, finite = kernel.evaluate([1], x[None])[0], np.isfinite(expected)
    np.testing.assert_array_equal(found[~finite], expected[~finite])
    assert (np.abs(found[finite] - expected[finite]) <= allowed[finite]).all()


def test_normal_numbers_are_normal_and_independent():
    z = standard_normal(np.random.default_rng(0), (2, 200_001))
    assert stats.kstest(z.ravel(), "norm").pvalue > 1e-3
    assert abs(np.corrcoef(z[0] ** 2, z[1] ** 2)[0, 1]) < 4 / np.sqrt(z.shape[1])


@pytest.mark.parametrize("df", [2.1, 5, 40, 1e12])
def test_student_numbers_against_scipy(df):
    assert stats.kstest(standard_t(np.random.default_rng(0), df, (3, 100_001)).ravel(), stats.t(df).cdf).pvalue > 1e-3


def test_exponential_numbers_against_scipy():
    assert stats.kstest(standard_exponential(np.random.default_rng(0), (3, 100_001)).ravel(), "expon").pvalue > 1e-3


def test_sums_do_not_depend_on_the_blocks():
    rng = np.random.default_rng(0)
    leaves = [Partial(i, i + 1, rng.normal(size=3) * 10.0 ** rng.integers(-8, 8)) for i in range(203)]
    for _ in range(20):
        cuts = [0, *sorted(rng.choice(203, 7)), 203]
        nodes = [node for start, stop in itertools.pairwise(cuts) for node in merge(leaves[start:stop])]
        assert total(nodes + merge(leaves[:100])).tolist() == total(leaves).tolist()
    np.testing.assert_allclose(total(leaves), sum(leaf.values for leaf in leaves), rtol=1e-12)


def test_solver_against_nist(nist):
    for name, problem in nist.items():
        x, y = np.column_stack([problem[each] for each in problem["predictors"]]), np.array(problem["y"])
        y = np.log(y) if problem["response_transform"] else y
        for start in ("start1", "start2"):
            guesses = dict(zip(problem["parameters"], problem[start], strict=True))
            fits = fit_once(Formula(expr=problem["formula"], start=guesses, max_iter=5000, tol=1e-22), x, y)
            assert fits.status[0] == CONVERGED, name
            np.testing.assert_allclose(fits.theta[0], problem["certified_values"], rtol=1e-6, err_msg=name)
            if name != "Lanczos1":  # its residuals are round-off
                errors = np.sqrt(variance_of(fits, np.eye(len(guesses)))[0])
                np.testing.assert_allclose(errors, problem["certified_sds"], rtol=1e-4, err_msg=name)


@pytest.mark.parametrize("seed", range(10))
def test_bounds_weights_and_penalty_against_scipy(seed):
    rng = np.random.default_rng(seed)
    x, root_weights = np.linspace(0, 3, 25), rng.uniform(0.5, 2, 25)
    y, penalty = 2 * np.exp(-x) + 0.5 + 0.1 * rng.normal(size=25), rng.choice([0, 0.3])
    low, high = np.array([0, 0, rng.uniform(0, 0.7)]), np.array([rng.uniform(1.5, 2.5), 9, 9])

    def residuals(theta):
        return np.r_[root_weights * (y - theta[0] * np.exp(-theta[1] * x) - theta[2]), np.sqrt(penalty) * theta]

    expected = optimize.least_squares(residuals, [1, 1, 1], bounds=(low, high), ftol=1e-15, xtol=1e-15, gtol=1e-15)
    bounds = dict(zip("abc", zip(low, high, strict=True), strict=True))
    model = Formula(expr="a*exp(-b*x) + c", start=dict.fromkeys("abc", 1), bounds=bounds, penalty=penalty, tol=1e-20)
    np.testing.assert_allclose(fit_once(model, x, y, root_weights).theta[0], expected.x, rtol=1e-6)


@pytest.mark.parametrize(("inputs", "layers", "activation"), [(1, 1, "sigmoid"), (3, 2, "tanh"), (2, 3, "sigmoid")])
def test_network_kernel_against_complex_steps(inputs, layers, activation):
    def network(theta, h):
        for layer in range(layers + 1):
            width = 3 if layer < layers else 1
            weights, theta = np.split(theta, [width * (len(h) + 1)])
            h = weights.reshape(width, -1) @ np.vstack([h, np.ones(h.shape[1])])
            if layer < layers:
                h = np.tanh(h) if activation == "tanh" else 1 / (1 + np.exp(-h))
        return h[0]

    rng, compiled = np.random.default_rng(0), Network(size=3, layers=layers, activation=activation).compiled(inputs)
    theta, x = rng.normal(size=compiled.p), rng.normal(size=(inputs, 11))
    values, jacobian = compiled.evaluate(theta, x)
    np.testing.assert_allclose(values, network(theta, x), atol=1e-14)
    expected = [network(theta + 1e-30j * step, x).imag * 1e30 for step in np.eye(compiled.p)]
    np.testing.assert_allclose(jacobian, expected, atol=1e-14)


def test_a_basis_at_the_edge_of_full_rank():
    # Its condition number, 5e11, is past what the QR can vouch for, so the SVD has to find the rank.
    truth, model = {"name": "formula", "expr": "x^2"}, {"name": "basis", "terms": [f"x^{k}" for k in range(17)]}
    row = ss.run(ss.regression_study(truth=truth, model=model, sigma=0), 2).summary().iloc[0]
    assert row["q"] == 17 and row["imse"] < 1e-10


def test_leverages_sum_to_the_rank_in_nearly_singular_networks():
    settings = {"truth": "magic", "design": "uniform", "model": "mlp", "model_size": 4, "n": 200, "sigma": 0.01}
    fits = ss.run(ss.regression_study(**settings, points="design", method={"scale": "known"}), 300).replicates()
    fits = fits[np.isfinite(fits["var_estimated"])]
    assert len(fits) > 250
    np.testing.assert_allclose(fits["var_estimated"] * 200 / 0.01**2, fits["q"], rtol=1e-3)


def on_own_designs(model, x, y, points, leverage_power=None, detail=False):
    nodes = np.linspace(0, 1, 301)[:, None]
    target = Target(np.array([[0.0, 1.0]]), nodes, nodes[:, 0], np.ones(len(nodes)))
    setting = Setting(target, y.shape[1], None, points[:, None], VarianceRule(leverage_power=leverage_power))
    return model.bind(setting)(Batch(y, x=x[..., None], detail=detail))


def fourier_columns(x, size):
    waves = [wave(2 * np.pi * k * x) for k in range(1, size) for wave in (np.cos, np.sin)]
    return np.column_stack([np.ones(len(x)), *waves])[:, :size]


# Sizes on both sides of whole vectors, of the Gram matrix's tiles and stretches, and of its switch to BLAS.
SHAPES = [(1, 2), (2, 7), (3, 8), (4, 9), (7, 31), (8, 33), (9, 256), (16, 513), (17, 1100), (79, 2000), (80, 2001)]


@pytest.mark.parametrize(("size", "n"), SHAPES)
@pytest.mark.parametrize("span", [1.0, 0.9], ids=["whole domain", "ill-conditioned"])
@pytest.mark.parametrize(
    ("basis", "columns"),
    [(Fourier, fourier_columns), (Legendre, lambda x, size: np.polynomial.legendre.legvander(2 * x - 1, size - 1))],
)
def test_redrawn_bases_against_lapack(basis, columns, span, size, n):
    rng = np.random.default_rng(size)
    span = max(span, 1 - 2 / size**1.5)  # a wider gap would leave too few digits to compare
    x, y, points = span * rng.random((2, n)), rng.normal(size=(2, n)), span * rng.random(n % 13 + 1)
    fits = on_own_designs(basis(size=size), x, y, points)
    for row in range(2):
        inverse = np.linalg.pinv(columns(x[row], size))
        weights = columns(points, size) @ inverse
        np.testing.assert_allclose(fits.prediction[row], weights @ y[row], atol=1e-9)
        np.testing.assert_allclose(fits.unit_variance[row], np.sum(weights**2, axis=1), rtol=1e-9)
        np.testing.assert_allclose(fits.rss[row], np.sum((y[row] - columns(x[row], size) @ inverse @ y[row]) ** 2))


@pytest.mark.parametrize("leverage_power", [None, 0.0, 1.0])
@pytest.mark.parametrize(
    ("size", "knots", "n"), [(2.05, 250, 40), (3, 0, 9), (7.5, 5, 60), (19.9, 250, 21), (30, 250, 500), (54, 50, 900)]
)
def test_banded_splines_against_dense_ones(size, knots, n, leverage_power):
    rng = np.random.default_rng(n)
    x, points = rng.random((3, n)), rng.uniform(-0.1, 1.1, 11)
    arguments = Spline(size=size, knots=knots), x, np.sin(9 * x) + rng.normal(size=x.shape), points, leverage_power
    banded, dense = on_own_designs(*arguments), on_own_designs(*arguments, detail=True)
    for name in ("prediction", "unit_variance", "rss", "q", "df"):
        np.testing.assert_allclose(getattr(banded, name), getattr(dense, name), rtol=1e-4, err_msg=name)
    np.testing.assert_allclose(banded.q, size, rtol=1e-6)


@pytest.mark.parametrize("n", [9, 256])
def test_a_fit_that_is_not_finite_leaves_nothing_behind_for_the_next(n):
    rng = np.random.default_rng(0)
    x, y = 0.3 * rng.random((3, n)), rng.normal(size=(3, n))
    x[0, 0] = np.inf
    together, alone = (on_own_designs(Legendre(size=5), x[k:], y[k:], x[1]) for k in (0, 1))
    assert together.status.tolist() == [NOT_FINITE, CONVERGED, CONVERGED]
    np.testing.assert_array_equal(together.variance[1:], alone.variance)


def test_a_derivative_that_all_but_underflows_does_not_stop_the_other_parameters():
    x = np.linspace(1, 2, 10)
    fits = fit_once(Formula(expr="exp(-k*x) + a*x + b", start={"k": 362, "a": 1, "b": 1}), x, 3 * x + 2)
    np.testing.assert_allclose(fits.theta[0, 1:], [3, 2])


def test_a_spline_with_more_freedom_than_its_design_is_refused():
    with pytest.raises(ss.InputError, match="must lie between 2 and 10"):
        ss.run(ss.regression_study(model="spline", model_size=20, design="random", n=10), 4)


@pytest.mark.parametrize("spread", [0, 1e-9])
def test_ties_give_a_redrawn_spline_no_freedom(spread):
    def doses(rng, n):
        return rng.integers(0, 8, n) / 2 + spread * rng.random(n)

    with pytest.raises(ss.InputError, match="must lie between 2 and 8"):
        ss.run(ss.regression_study(model="spline", model_size=10, design=doses, n=100), 20, n_jobs=1)


def test_exact_fits_on_redrawn_designs_tie_so_that_the_smallest_is_chosen():
    truth, model = {"name": "formula", "expr": "x^8"}, Legendre(size=12, select="aic")
    study = ss.regression_study(truth=truth, model=model, design="random", n=20, sigma=0)
    assert set(ss.run(study, 1000).replicates()["selected_size"]) == {9}


def test_variances_are_those_of_the_jacobian_at_the_estimate():
    x, start = np.linspace(0, 1, 100)[:, None], {"a": 2.2, "k": 6.6, "b": 0.44, "m": 0.55}
    y = 2 * np.exp(-6 * x.T) + 0.4 * np.exp(-0.5 * x.T) + 0.03 * np.random.default_rng(0).normal(size=(200, 100))
    setting = Setting(Target(np.array([[0.0, 1.0]]), x, y[0], np.ones(100)), 100, x, x, VarianceRule())
    fits = Formula(expr="a*exp(-k*x) + b*exp(-m*x)", start=start).bind(setting)(Batch(y))
    for (a, k, b, m), found in zip(fits.theta, fits.unit_variance, strict=True):
        jacobian = np.hstack([np.exp(-k * x), -a * x * np.exp(-k * x), np.exp(-m * x), -b * x * np.exp(-m * x)])
        np.testing.assert_allclose(found, np.sum(np.linalg.qr(jacobian).Q ** 2, axis=1), rtol=1e-10)


def test_a_formula_with_jumps_rounds_as_numpy_does():
    x, kernel = np.arange(1.0, 200), Formula(expr="floor(x/a)", start={"a": 1}).compiled(1)
    for a in x:
        np.testing.assert_array_equal(kernel.evaluate([a], x[None])[0], np.floor(x / a))


def test_the_first_run_of_a_process_holds_every_blas_to_one_thread():
    program = """
import simstudy as ss, threadpoolctl
seen = set()
def truth(x):
    seen.update(library["num_threads"] for library in threadpoolctl.threadpool_info())
    return x
ss.run(ss.regression_study(truth=truth, design="random", model="legendre"), 2)
print(seen)
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "{1}\n"
