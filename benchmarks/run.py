"""Time every feature beside its fastest peer: python benchmarks/run.py [WORD ...]

Words select the cases whose group or name holds one of them. The peers need `pip install '.[bench]'`.
"""

import argparse
import platform
from importlib import import_module

from harness import WORKERS, run_case
from threadpoolctl import threadpool_info

GROUPS = ("nonlinear", "linear", "profile_intervals", "fits", "studies", "overheads")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--peer", help="time only the peers whose name holds this word")
    parser.add_argument("--seconds", type=float, default=2.0, help="how long each timing of replicates lasts")
    options = parser.parse_args()
    kernels = {each.get("architecture") for each in threadpool_info()}
    print(f"{WORKERS} cores, {platform.machine()}, Python {platform.python_version()}, BLAS kernels {kernels}\n")
    print("| Case | simstudy | Peer | Its time | Speed-up | Target | Agreement |\n|---|--:|---|--:|--:|--:|---|")
    named = [group for group in GROUPS if group in options.words]
    words = [word for word in options.words if word not in GROUPS]
    for group in named or GROUPS:
        for case in import_module(group).cases():
            if not words or any(word in case.name for word in words):
                for row in run_case(case, options.seconds, options.peer):
                    print(row, flush=True)


if __name__ == "__main__":
    main()
