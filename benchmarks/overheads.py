"""Start-up, sweeping, scaling over cores, and reading results, through the command line and Python."""

import os
import tempfile
from functools import partial
from pathlib import Path
from unittest.mock import patch

import pandas as pd
from harness import Case, command, python

import simstudy as ss

IMPORTS = {"importing pandas, scipy.stats and hydra": partial(python, "-c", "import pandas, scipy.stats, hydra")}
TINY = ("n=20", "model_size=3", "reps=10", "report=false")
SCRATCH = tempfile.TemporaryDirectory()


def once(name, ours, peers=None, target=None, is_slow=False):
    targets = dict.fromkeys(peers or (), target)
    return Case(name, ours, peers or {}, targets=targets, per_replicate=False, is_slow=is_slow)


def sweep(cells, *extra):
    command("-m", f"sigma=range(1,{cells + 1})", *TINY, *extra)


def cold(*arguments):
    with tempfile.TemporaryDirectory() as empty, patch.dict(os.environ, SIMSTUDY_CACHE=empty):
        command(*arguments)


def folder(reps):
    out = Path(SCRATCH.name, str(reps))
    command("experiment=imse", f"reps={reps}", f"out={out}", "report=false")
    return out


def with_pandas(out):
    return (
        pd.read_parquet(out / "replicates")
        .groupby("cell", observed=True)
        .agg(dict.fromkeys(["ise", "spread", "var_estimated", "covered"], ("mean", "sem", "median")))
    )


def cases():
    yield once("simstudy --help", partial(command, "--help"), IMPORTS)
    yield once("import simstudy", partial(python, "-c", "import simstudy"), IMPORTS)
    yield once("A tiny sweep, without report", partial(sweep, 4), IMPORTS, 1 / 2.5)
    yield once("A tiny sweep, first time ever", partial(cold, *TINY), is_slow=True)
    yield once("A tiny network, first time ever", partial(cold, "model=mlp", *TINY), is_slow=True)
    stock = {"Hydra's stock sweeper": partial(sweep, 200, "hydra/sweeper=basic")}
    yield once("200 tiny cells", partial(sweep, 200), stock, 10, is_slow=True)
    job = partial(ss.run, ss.regression_study(truth="magic", model="mlp", model_size=3, n=120), progress=False)
    job(2)
    one_core = {"one core": partial(job, 70_000, n_jobs=1)}
    yield once("Two cores against one", partial(job, 70_000, n_jobs=2), one_core, 1.8, is_slow=True)
    for reps in (200, 40_000):
        yield from reading(folder(reps), f"54 cells × {reps:,}")


def reading(out, size):
    yield once(f"load, {size}", partial(ss.load, out))
    yield once(
        f"load and summary, {size}", lambda: ss.load(out).summary(), {"pandas groupby": partial(with_pandas, out)}
    )
    yield once(f"load and verdicts, {size}", lambda: ss.load(out).verdicts())
    yield once(f"load and report, {size}", lambda: ss.load(out).report(), is_slow=True)
    for name in ("summary", "report"):
        yield once(f"simstudy {name}, {size}", partial(command, name, out), is_slow=True)
