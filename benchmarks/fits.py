"""A user's own data: one fit against curve_fit, and an audit against a scipy loop."""

import tempfile
from functools import cache, partial
from pathlib import Path

import numba
import numpy as np
import pandas as pd
import scipy_user
from harness import Case, command, on_all_cores, python
from numpy.testing import assert_allclose
from scipy.optimize import leastsq
from scipy.signal import lfilter

import simstudy as ss

FORMULA = "y ~ low + (high - low)/(1 + exp(slope*(middle - x)))"
START = dict(zip(["low", "high", "slope", "middle"], scipy_user.START, strict=True))
REFITS = 10_000
_folder = tempfile.TemporaryDirectory()


@cache
def data(n):
    x = np.linspace(-3, 3, n)
    y = scipy_user.model(x, 0.1, 2.0, 1.5, 0.3) + 0.1 * np.random.default_rng(1).standard_normal(n)
    return pd.DataFrame({"x": x, "y": y})


@cache
def file(n):
    path = Path(_folder.name, f"{n}.csv")
    data(n).to_csv(path, index=False)
    return path


def our_fit(n):
    return ss.fit(FORMULA, data(n), START).params


def their_fit(n, jacobian=True):
    return scipy_user.fit(data(n)["x"].to_numpy(), data(n)["y"].to_numpy(), jacobian)


def fits_agree(n):
    ours, theirs = our_fit(n)[["estimate", "se"]].to_numpy().T, np.array(their_fit(n))
    assert_allclose(ours, theirs, rtol=1e-4)
    return f"estimates and SEs to {np.abs(ours / theirs - 1).max():.0e}"


def our_audit(reps=REFITS):
    audit = ss.fit(FORMULA, data(50), START).audit(reps, scipy_user.AT, progress=False)
    return audit.summary(), audit.curve()


def their_audit(reps=REFITS):
    return scipy_user.audit(data(50)["x"].to_numpy(), data(50)["y"].to_numpy(), reps)


def audits_agree():
    (summary, curve), theirs = our_audit(), their_audit()
    gaps = [(summary[name] - theirs[name]) / summary[f"{name}_mcse"] for name in ("coverage", "var_ratio", "width")]
    gaps.append([(curve["coverage"][0] - theirs["whole curve"]) / curve["coverage_mcse"][0]])
    worst = np.abs(np.concatenate(gaps)).max() / np.sqrt(2)
    assert worst < 4, f"{worst:.1f} standard errors apart"
    assert_allclose(summary["calibrated_upper"] - summary["estimate"], theirs["calibrated"], rtol=0.06)
    return f"within {worst:.1f} standard errors"


def our_command(name, n, *options):
    start = ",".join(f"{name}={value}" for name, value in START.items())
    command(name, file(n), FORMULA, "--start", start, *options)


def their_script(name, n, *options):
    python(scipy_user.__file__, name, file(n), *options)


def decay(x, a, k, c):
    return a * np.exp(-k * x) + c


def decay_from_first_row(x, a, k, c):
    return a * np.exp(-k * (x - x[0])) + c


def filtered(x, a1, a2, b1, b2):
    return lfilter([0, b1, b2], [1, a1, a2], x)


@numba.njit
def recursion(x, a1, a2, b1, b2):
    y = np.empty(len(x))
    last = before = input_last = input_before = 0.0
    for t in range(len(x)):
        last, before = b1 * input_last + b2 * input_before - a2 * before - a1 * last, last
        y[t], input_last, input_before = last, x[t], input_last
    return y


def leastsq_refits(function, x, theta, sigma, seed, reps):
    responses = function(x, *theta) + sigma * np.random.default_rng(seed).standard_normal((reps, len(x)))
    return np.array([leastsq(lambda p, y: function(x, *p) - y, theta, (y,))[0] for y in responses])


def function_case(name, ours, theirs, x, truth, target):
    """An audit of a Python function, against a loop that does no more than refit."""

    @cache
    def fitted():
        y = theirs(x, **truth) + 0.1 * np.random.default_rng(1).standard_normal(len(x))
        return ss.fit(ours, {"x": x, "y": y}, truth)

    def audit(reps):
        return fitted().audit(reps, progress=False)

    @cache
    def passes():
        """An audit may repeat all its refits under a second noise, and then the loop does as many."""
        stress = audit(4000).stress
        return 2 if stress and len(stress.replicates["status"]) == 4000 else 1

    def loop(reps):
        refits = partial(leastsq_refits, theirs, x, fitted().theta, fitted().sigma)
        return np.vstack(on_all_cores(refits, passes() * reps))

    def agree():
        summary = audit(4000).summary()[: len(truth)]
        ratios = summary["se"] / np.sqrt(summary["var_ratio"]) / loop(4000).std(axis=0)
        assert_allclose(ratios, 1, atol=0.07)
        return f"spreads of the estimates to {np.abs(ratios - 1).max():.0%}"

    return Case(f"refit of {name}", audit, {"leastsq loop": loop}, agree, {"leastsq loop": target})


def cases():
    times, curve = np.linspace(0, 4, 50), {"a": 3.0, "k": 1.0, "c": 0.5}
    yield function_case("a NumPy function", decay, decay, times, curve, 20)
    yield function_case("any other function", decay_from_first_row, decay_from_first_row, times, curve, 1 / 1.5)
    inputs, system = np.random.default_rng(0).standard_normal(500), {"a1": -1.5, "a2": 0.7, "b1": 1.0, "b2": 0.5}
    yield function_case("a numba output-error model", recursion, filtered, inputs, system, 3)
    whole = partial(Case, per_replicate=False)
    for n, target in ((50, {}), (10**6, {"curve_fit": 1, "curve_fit, analytic Jacobian": 1})):
        peers = {"curve_fit": partial(their_fit, n, False), "curve_fit, analytic Jacobian": partial(their_fit, n)}
        yield whole(f"fit, {n:,} rows", partial(our_fit, n), peers, partial(fits_agree, n), target)
        script = {"pandas and curve_fit script": partial(their_script, "fit", n)}
        yield whole(f"fit command, {n:,} rows", partial(our_command, "fit", n), script)
    yield whole(
        f"audit, {REFITS:,} refits", our_audit, {"leastsq loop": their_audit}, audits_agree, {"leastsq loop": 30}
    )
    yield Case("audit, each refit of many", our_audit, {"leastsq loop": their_audit})
    options = "--reps", REFITS, "--at=" + ",".join(map(str, scipy_user.AT)), "--no-report"
    script = {"leastsq script": partial(their_script, "audit", 50, REFITS)}
    yield whole(f"audit command, {REFITS:,} refits", partial(our_command, "audit", 50, *options), script)
