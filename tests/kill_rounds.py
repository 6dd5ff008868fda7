"""SIGKILL a run at random moments until it ends, and compare it, bit for bit, with an undisturbed one.

python tests/kill_rounds.py [ROUNDS]
"""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

import simstudy as ss

SWEEP = ["truth=magic", "model=mlp", "model_size=2,3", "n=60", "sigma=0.01,0.1", "points=20", "report=false"]


def command(reps, folder):
    return [sys.executable, "-m", "simstudy", *SWEEP, f"reps={reps}", f"out={folder}"]


def saved(folder):
    return int(ss.load(folder).summary()["reps"].sum()) if any(folder.glob("manifests/*.json")) else 0


def kill_rounds(rounds, folder, reps_per_round=10_000):
    """Returns how many replicates were saved after each kill. Half the kills fall while a part is being written."""
    rng, reps, counts = random.Random(0), reps_per_round * (rounds + 1), []
    subprocess.run(command(reps, folder / "clean"), check=True, capture_output=True)
    for round_ in range(rounds):
        out = folder / "killed"
        before, deadline = set(out.glob("*/*.parquet")), time.monotonic() + (60 if round_ % 2 else rng.uniform(1, 5))
        with subprocess.Popen(command(reps, out), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            while process.poll() is None and time.monotonic() < deadline:
                if round_ % 2 and set(out.glob("*/*.parquet")) - before:
                    deadline = min(deadline, time.monotonic() + rng.uniform(0, 0.02))
                time.sleep(0.002)
            process.kill()
        counts.append(saved(out))
    subprocess.run(command(reps, folder / "killed"), check=True, capture_output=True)
    clean, killed = ss.load(folder / "clean"), ss.load(folder / "killed")
    for table in ("summary", "pointwise", "replicates"):
        pd.testing.assert_frame_equal(getattr(killed, table)(), getattr(clean, table)(), check_exact=True)
    assert counts == sorted(counts), "a kill lost replicates that had been saved"
    return counts, 4 * reps


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        counts, total = kill_rounds(int(sys.argv[1]) if sys.argv[1:] else 50, Path(scratch), reps_per_round=2500)
    unfinished = sum(each < total for each in counts)
    print(f"Identical to the clean run after {len(counts)} kills, of which {unfinished} hit it unfinished.")
