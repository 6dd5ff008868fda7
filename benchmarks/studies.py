"""Users' own studies, stored, against the bare loops that they replace. One core, as the loops use."""

import tempfile

import numpy as np
from harness import Case

import simstudy as ss


def generate(rng):
    return rng.normal()


def analyse(data):
    return {"estimate": data}


def generate_many(rng, size):
    return rng.normal(size=(size, 20))


def analyse_many(data):
    return {"estimate": data.mean(axis=1), "se": data.std(axis=1, ddof=1) / 20**0.5, "estimand": 0}


def bare_loop(reps):
    return [analyse(generate(np.random.default_rng([0, index]))) for index in range(reps)]


def bare_blocks(reps):
    return [analyse_many(generate_many(np.random.default_rng([0, index]), 1024)) for index in range(0, reps, 1024)]


def stored(study, n_jobs):
    def run(reps):
        with tempfile.TemporaryDirectory() as folder:
            return ss.run(study, reps, n_jobs=n_jobs, out=folder, progress=False).summary()

    return run


def cases():
    scalar, vectorised = ss.Study(generate, analyse), ss.Study(generate_many, analyse_many, vectorised=True)

    def agrees(run, loop):
        row, theirs = run(20_000).iloc[0], np.hstack([each["estimate"] for each in loop(20_000)]).std()
        assert abs(row["empse"] - theirs) < 6 * row["empse_mcse"]
        return f"empse {row['empse']:.3f}, {theirs:.3f}"

    for name, study, loop, target in (
        ("Scalar", scalar, bare_loop, 0.5),
        ("Vectorised", vectorised, bare_blocks, None),
    ):
        one = stored(study, 1)
        yield Case(f"{name} pair, one core", one, {"bare loop": loop}, lambda: agrees(one, loop), {"bare loop": target})  # noqa: B023
        yield Case(f"{name} pair, all cores", stored(study, -1), {"bare loop": loop})
