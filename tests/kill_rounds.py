"""SIGKILL a run at random moments, finish it, and compare it, bit for bit, with an undisturbed one.

python tests/kill_rounds.py [ROUNDS]
"""

import logging
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

import simstudy as ss

ENDLESS = 10**9
SWEEP = ["truth=magic", "model=mlp", "model_size=2,3", "n=60", "sigma=0.01,0.1", "points=20", "report=false"]


def command(reps, folder):
    return [sys.executable, "-m", "simstudy", *SWEEP, f"reps={reps}", f"out={folder}"]


def saved(folder):
    if not any(folder.glob("manifests/*.json")):
        return []
    return ss.load(folder).replicates(columns=[]).get("replicate", [])


def kill_rounds(rounds, folder):
    """Returns how many replicates were saved after each kill. Half the kills fall while a part is being written."""
    rng, out, counts = random.Random(0), folder / "killed", []
    for round_ in range(rounds):
        before, deadline = set(out.glob("*/*.parquet")), time.monotonic() + (120 if round_ % 2 else rng.uniform(1, 5))
        with subprocess.Popen(command(ENDLESS, out), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            while process.poll() is None and time.monotonic() < deadline:
                if round_ % 2 and set(out.glob("*/*.parquet")) - before:
                    deadline = min(deadline, time.monotonic() + rng.uniform(0, 0.02))
                time.sleep(0.002)
            process.kill()
        assert process.returncode == -signal.SIGKILL
        counts.append(len(saved(out)))
    assert counts == sorted(counts), "a kill lost replicates that had been saved"
    reps = max(saved(out), default=0) + 100
    for name in ("killed", "clean"):
        subprocess.run(command(reps, folder / name), check=True, capture_output=True)
    for table in ("summary", "pointwise", "replicates"):
        killed, clean = (getattr(ss.load(folder / name), table)() for name in ("killed", "clean"))
        pd.testing.assert_frame_equal(killed, clean, check_exact=True)
    return counts


if __name__ == "__main__":
    logging.disable(logging.WARNING)  # of replicates that are still missing
    with tempfile.TemporaryDirectory() as scratch:
        counts = kill_rounds(int(sys.argv[1]) if sys.argv[1:] else 50, Path(scratch))
    print(f"Identical to the clean run after {len(counts)} kills, which left {counts[-1]:,} replicates saved.")
