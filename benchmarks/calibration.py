"""Is an audit's trust earned? An outer simulation: python benchmarks/calibration.py [--outer N]

Each of many data sets is drawn from a known truth, then fitted and audited as a user would, at default settings.
The table shows how often one target's interval really held the truth, and how often the audit trusted it.
"""

import argparse
import logging
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

import simstudy as ss
from simstudy.expressions import evaluate, parse
from simstudy.regression.noises import AR1

DECAY = "a*exp(-k*t)", {"a": 100, "k": 0.3}
SATURATION = "V*t/(K + t)", {"V": 100, "K": 2}
TWO_RATES = "a*exp(-k*t) + b*exp(-m*t)", {"a": 2.03, "k": 1.785, "b": 0.1915, "m": 0.167}
SLOW = "a*exp(-k*t)", {"a": 50, "k": 0.15}
LOG_SLOW = "log(a) - k*t", SLOW[1]
EMAX = "e0 + em*t/(ec + t)", {"e0": 10, "em": 60, "ec": 3}
TEN = np.array([0.5, 1, 2, 3, 4, 6, 8, 10, 12, 16])
TRIPLES = np.repeat([0.5, 1, 2, 4, 6, 8, 12, 16], 3)
ELEVEN = np.array([0.25, 0.5, 0.75, 1, 1.25, 2, 3, 4, 5, 6, 8])


def even(n):
    return np.linspace(0, 16, n)


def geometric(n):
    return np.geomspace(0.25, 24, n)


def constant(sd, rho=0.0):
    return lambda rng, mean: mean + sd * AR1(rho)(rng, (1, len(mean)))[0]


def proportional(rng, mean):
    return mean * (1 + 0.2 * rng.standard_normal(len(mean)))


def lognormal(cv):
    return lambda rng, mean: mean * np.exp(cv * rng.standard_normal(len(mean)))


def combined(rng, mean):
    return mean + (0.3 + 0.2 * mean) * rng.standard_normal(len(mean))


def counts(rng, mean):
    return rng.poisson(mean).astype(float)


def heavy_tailed(rng, mean):
    return mean + 3 * rng.standard_t(5, len(mean))


def one_slip(sd, row, size):
    return lambda rng, mean: constant(sd)(rng, mean) + size * (np.arange(len(mean)) == row)


def with_baseline(height):
    return lambda rng, mean: constant(3)(rng, mean) + height


@dataclass(frozen=True)
class Situation:
    """`target` is a parameter, or a value of t. `options` are those of the fit, or functions of y that give them."""

    name: str
    curve: tuple[str, dict]
    t: np.ndarray
    draw: Callable
    target: str | float
    options: dict = field(default_factory=dict)
    noise: str = "normal"

    def truth(self, t):
        formula, parameters = self.curve
        return evaluate(parse(formula), parameters | {"t": np.asarray(t, float)})


SITUATIONS = [
    *(Situation("Constant noise", DECAY, t, constant(3), "a") for t in (TEN, TRIPLES, even(60))),
    Situation("Constant noise, saturation curve", SATURATION, TRIPLES, constant(3), "K"),
    Situation("Heavy tails (t, 5 df)", DECAY, TRIPLES, heavy_tailed, "k"),
    Situation("Proportional noise, sigma from t", DECAY, TRIPLES, proportional, "a", {"sigma": "exp(-0.3*t)"}),
    Situation("Counts, sigma from t", DECAY, even(60), counts, "k", {"sigma": "exp(-0.15*t)"}),
    *(Situation("Proportional noise, unweighted", DECAY, t, proportional, "a") for t in (TEN, TRIPLES)),
    Situation("Proportional noise, unweighted, hc3", DECAY, even(60), proportional, "k", {"method": "hc3"}),
    Situation("Proportional noise, weights 1/y^2", DECAY, TRIPLES, proportional, "a", {"weights": "1/y^2"}),
    Situation("Counts, sigma sqrt(max(y,1))", DECAY, even(60), counts, "k", {"sigma": "sqrt(max(y,1))"}),
    Situation("Counts, unweighted", DECAY, even(24), counts, "a"),
    Situation("Constant noise, sigma from t", DECAY, TRIPLES, constant(3), "k", {"sigma": "exp(-0.3*t)"}),
    Situation("Only rows with y > 10", DECAY, even(60), constant(8), "k", {"where": "y > 10"}),
    Situation("Stated sigma 0.6 of the real", DECAY, TRIPLES, constant(3), "a", {"sigma": 1.8, "absolute_sigma": True}),
    Situation("One row off by 10 sd", DECAY, TRIPLES, one_slip(3, 1, -30), "a"),
    Situation("AR(1) noise of 0.8", DECAY, even(24), constant(3, 0.8), "k"),
    Situation("AR(1) noise of 0.5", DECAY, even(60), constant(3, 0.5), "k"),
    Situation("AR(1) noise of 0.5", DECAY, even(24), constant(3, 0.5), "k"),
    Situation("AR(1) noise of 0.8, audited with ar1", DECAY, even(60), constant(3, 0.8), "k", noise="ar1"),
    Situation("Two exponentials, beyond the data", TWO_RATES, ELEVEN, constant(0.041), 12),
    Situation("Baseline of 3 sd left out", DECAY, even(60), with_baseline(9), "k"),
    Situation("Baseline of 1 sd left out", DECAY, TRIPLES, with_baseline(3), "k"),
    Situation("Slow decay on the log scale", LOG_SLOW, geometric(24), constant(0.2), "k"),
    Situation("Constant noise, Emax curve", EMAX, geometric(24), constant(3), "ec"),
    Situation("Slow decay, 5% noise, weights 1/y^2", SLOW, geometric(24), lognormal(0.05), "a", {"weights": "1/y^2"}),
    Situation(
        "Slow decay, sigma an array of 0.3 + 0.2 abs(y)",
        SLOW,
        geometric(48),
        combined,
        "a",
        {"sigma": lambda y: 0.3 + 0.2 * abs(y)},
    ),
    Situation("Slow decay, first row off by 6 sd", SLOW, np.linspace(0, 24, 10), one_slip(2, 0, 12), "a"),
    Situation("Emax curve, last row off by 6 sd", EMAX, geometric(12), one_slip(3, 11, 18), "em"),
]


def generate(rng, situation):
    situation = SITUATIONS[situation]
    return {"t": situation.t, "y": situation.draw(rng, situation.truth(situation.t))}


def analyse(data, situation, rng):
    logging.getLogger("simstudy").setLevel(logging.ERROR)
    situation = SITUATIONS[situation]
    (formula, parameters), target = situation.curve, situation.target
    options = {name: each(data["y"]) if callable(each) else each for name, each in situation.options.items()}
    fit = ss.fit(f"y ~ {formula}", data, parameters, **options)
    at, truth = (None, parameters[target]) if target in parameters else ([target], situation.truth(target))
    audit = fit.audit(at=at, noise=situation.noise, seed=rng.integers(2**31), n_jobs=1, progress=False)
    row = audit.summary().set_index("target").loc[f"t={target}" if at else target]
    return {
        "covered": row["lower"] <= truth <= row["upper"],
        "calibrated": row["calibrated_lower"] <= truth <= row["calibrated_upper"],
        "trusted": row["verdict"] == "supported",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--outer", type=int, default=300, help="data sets")
    parser.add_argument("--n-jobs", type=int, default=-1)
    options = parser.parse_args()
    study = ss.Study(generate, analyse, grid={"situation": list(range(len(SITUATIONS)))})
    summary = ss.run(study, reps=options.outer, n_jobs=options.n_jobs).summary()
    print("| Data and fit | n | Target | Real coverage | Trusted | Calibrated |\n|---|--:|---|--:|--:|--:|")
    for row in summary.itertuples():
        each = SITUATIONS[row.situation]
        target = each.target if isinstance(each.target, str) else f"t = {each.target}"
        name = each.name + (f" ({options.outer - row.nsim} not audited)" if row.nsim < options.outer else "")
        print(f"| {name} | {len(each.t)} | {target} | {row.covered:.2f} | {row.trusted:.0%} | {row.calibrated:.2f} |")


if __name__ == "__main__":
    main()
