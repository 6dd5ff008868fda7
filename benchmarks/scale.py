"""Time and peak memory of large runs, with their summary and report: python benchmarks/scale.py"""

import os
import subprocess
import sys
import tempfile
import time

SMALL = ["n=50", "model_size=5"]
RUNS = {
    "1 million replicates": [*SMALL, "reps=1e6"],
    "10 million replicates": [*SMALL, "reps=1e7"],
    "1,000 cells": [*SMALL, "reps=200", "sigma=range(1,1001)"],
    "10,000 cells": [*SMALL, "reps=200", "sigma=range(1,10001)"],
    "n = 1,000,000, Fourier": ["n=1e6", "reps=100"],
    "n = 1,000,000, formula": [
        "n=1e6",
        "reps=100",
        "model=formula",
        "model.expr='a*sin(b*x)'",
        "model.start={a:1,b:5}",
    ],
}

print("| Run | Seconds | Peak memory | Disk |\n|---|--:|--:|--:|")
for name, arguments in RUNS.items():
    with tempfile.TemporaryDirectory() as out:
        began = time.perf_counter()
        command = [sys.executable, "-m", "simstudy", *arguments, f"out={out}"]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        disk = sum(os.stat(f"{place}/{file}").st_size for place, _, files in os.walk(out) for file in files)  # noqa: PTH116
        assert status == 0, name
        print(f"| {name} | {seconds:.1f} | {usage.ru_maxrss / 1024:.0f} MB | {disk / 1e6:.0f} MB |", flush=True)
