"""Start-up, sweeping, scaling over cores, and reading results, through the command line and Python."""

import os
import tempfile
from functools import cache, partial
from pathlib import Path
from unittest.mock import patch

import pandas as pd
from harness import Case, command, python

import simstudy as ss

IMPORTS = {"importing pandas, scipy.stats and hydra": partial(python, "-c", "import pandas, scipy.stats, hydra")}
TINY = ("n=20", "model_size=3", "reps=10", "report=false")
SCRATCH = tempfile.TemporaryDirectory()


def once(name, ours, peers=None, target=None):
    return Case(name, ours, peers or {}, targets=dict.fromkeys(peers or (), target), per_replicate=False)


def sweep(cells, *extra):
    command("-m", f"sigma=range(1,{cells + 1})", *TINY, *extra)


def cold(*arguments):
    with tempfile.TemporaryDirectory() as empty, patch.dict(os.environ, SIMSTUDY_CACHE=empty):
        command(*arguments)


@cache
def folder(reps):
    out = Path(SCRATCH.name, str(reps))
    command("experiment=imse", f"reps={reps}", f"out={out}", "report=false")
    return out


def with_pandas(reps):
    return (
        pd.read_parquet(folder(reps) / "replicates")
        .groupby("cell", observed=True)
        .agg(dict.fromkeys(["ise", "spread", "var_estimated", "covered"], ("mean", "sem", "median")))
    )


def cases():
    yield once("simstudy --help", partial(command, "--help"), IMPORTS)
    yield once("import simstudy", partial(python, "-c", "import simstudy"), IMPORTS)
    yield once("A tiny sweep, without report", partial(sweep, 4), IMPORTS, 1 / 2.5)
    yield once("A tiny sweep, first time ever", partial(cold, *TINY))
    yield once("A tiny network, first time ever", partial(cold, "model=mlp", *TINY))
    yield once(
        "200 tiny cells", partial(sweep, 200), {"Hydra's stock sweeper": partial(sweep, 200, "hydra/sweeper=basic")}, 10
    )
    network = ss.regression_study(truth="magic", model="mlp", model_size=3, n=120, sigma=0.05)
    job = partial(ss.run, network, 40_000, progress=False)
    yield once("Two cores against one", partial(job, n_jobs=2), {"one core": partial(job, n_jobs=1)}, 1.8)
    for reps in (200, 40_000):
        size, results = f"54 cells × {reps:,}", lambda reps=reps: ss.load(folder(reps))
        yield once(f"load, {size}", results)
        yield once(
            f"load and summary, {size}",
            lambda load=results: load().summary(),
            {"pandas groupby": partial(with_pandas, reps)},
        )
        yield once(f"load and verdicts, {size}", lambda load=results: load().verdicts())
        yield once(f"load and report, {size}", lambda load=results: load().report())
        for name in ("summary", "verify", "report") if reps > 200 else ("summary", "report"):
            yield once(f"simstudy {name}, {size}", lambda name=name, reps=reps: command(name, folder(reps)))
