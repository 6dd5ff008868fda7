"""Does the calibrated interval cover? An outer simulation: python benchmarks/calibration.py [--outer N]

Each of many data sets is drawn from a known truth, then fitted and audited as a user would. The table shows
how often each interval held that truth. A data set with no interval for a target is counted apart.
"""

import argparse
import logging
from dataclasses import dataclass

import numpy as np

import simstudy as ss
from simstudy.expressions import evaluate, parse
from simstudy.regression.noises import AR1


@dataclass(frozen=True)
class Trial:
    formula: str
    parameters: dict
    t: np.ndarray
    sigma: float
    at: tuple
    rho: float = 0.0
    audit_noise: str = "normal"

    def truth(self, t):
        return evaluate(parse(self.formula), self.parameters | {"t": np.asarray(t, float)})


_SERIES = "a*exp(-k*t)", {"a": 2, "k": 0.5}, np.linspace(0, 6, 50), 0.05, (2,), 0.8
TRIALS = {
    "two exponentials": Trial(
        "a*exp(-k*t) + b*exp(-m*t)",
        {"a": 2.03, "k": 1.785, "b": 0.1915, "m": 0.167},
        np.array([0.25, 0.5, 0.75, 1, 1.25, 2, 3, 4, 5, 6, 8]),
        sigma=0.041,
        at=(1, 4, 12),
    ),
    "saturation": Trial("V*t/(K + t)", {"V": 2, "K": 2}, np.linspace(0.2, 2, 10), 0.1, (1, 10)),
    "AR(1), audited as normal": Trial(*_SERIES),
    "AR(1), audited as ar1": Trial(*_SERIES, audit_noise="ar1"),
}


def generate(rng, trial):
    trial = TRIALS[trial]
    return {"t": trial.t, "y": trial.truth(trial.t) + trial.sigma * AR1(trial.rho)(rng, (1, len(trial.t)))[0]}


def analyse(data, trial, inner, rng):
    logging.getLogger("simstudy").setLevel(logging.ERROR)
    trial = TRIALS[trial]
    fit = ss.fit(f"y ~ {trial.formula}", data, trial.parameters)
    audit = fit.audit(inner, trial.at, noise=trial.audit_noise, seed=rng.integers(2**31), n_jobs=1, progress=False)
    truths = [*trial.parameters.values(), *trial.truth(trial.at)]
    for row, truth in zip(audit.summary().itertuples(), truths, strict=True):
        if np.isfinite(row.calibrated_lower):
            yield {
                "target": row.target,
                "delta": row.lower <= truth <= row.upper,
                "calibrated": row.calibrated_lower <= truth <= row.calibrated_upper,
                "check_failed": bool(audit.failed_checks),
            }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--outer", type=int, default=1000, help="data sets")
    parser.add_argument("--inner", type=int, default=500, help="refits in each audit")
    parser.add_argument("--n-jobs", type=int, default=-1)
    options = parser.parse_args()
    study = ss.Study(generate, analyse, grid={"trial": list(TRIALS)}, fixed={"inner": options.inner})
    summary = ss.run(study, reps=options.outer, n_jobs=options.n_jobs).summary().dropna(subset="target")
    measures = [name + end for name in ("delta", "calibrated", "check_failed") for end in ("", "_mcse")]
    print(ss.export(summary[["trial", "target", "nsim", *measures]]))


if __name__ == "__main__":
    main()
