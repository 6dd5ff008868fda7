"""The studies behind some of the folders in stores/. Run it with a folder's name to write them there."""

import sys
from pathlib import Path

import numpy as np

import simstudy as ss


def generate(rng, n):
    return rng.normal(size=n)


def mean(data):
    return {"estimate": data.mean(), "se": data.std(ddof=1) / len(data) ** 0.5, "estimand": 0}


def fragile(data, rng):
    if data[0] > 1:
        raise ValueError("too large")
    return {"estimate": np.median(rng.choice(data, len(data))), "estimand": 0, "spread": np.ptp(data)}


def studies(**more):
    return {
        "methods": ss.Study(generate, {"mean": mean, "fragile": fragile, **more}, {"n": [2, 5]}),
        "curves": ss.regression_study(n=30, points=9, grid={"sigma": [0.5, 1]}),
    }


if __name__ == "__main__":
    for name, study in studies().items():
        folder = Path(sys.argv[1], name)
        for reps in (12, 20):
            results = ss.run(study, reps, n_jobs=1, out=folder)
        results.replicates().to_csv(folder / "replicates.csv", index=False)
