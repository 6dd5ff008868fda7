"""Adding one cheap method to a study whose other methods took a minute.

python benchmarks/reruns.py
"""

import tempfile
import time

import numpy as np

import simstudy as ss


def generate(rng, n, df):
    return rng.standard_t(df, n)


def bagged(statistic):
    return lambda data, rng: statistic(rng.choice(data, (1200, len(data))), axis=1).mean()


def seconds(methods, folder):
    began = time.perf_counter()
    study = ss.Study(generate, methods, {"n": range(10, 110, 10), "df": [2, 3, 5, 10, 30]})
    ss.run(study, 1000, out=folder, progress=False)
    return time.perf_counter() - began


if __name__ == "__main__":
    slow = {name: bagged(getattr(np, name)) for name in ("mean", "median", "std")}
    with tempfile.TemporaryDirectory() as folder:
        first, second = seconds(slow, folder), seconds(slow | {"first": lambda data: data[0]}, folder)
    print(f"three methods: {first:.1f} s; a fourth added: {second:.1f} s, or {second / first:.1%} of that")
