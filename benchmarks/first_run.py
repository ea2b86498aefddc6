"""What a first run costs, with its compilation.

Usage: python -m benchmarks.first_run
"""

import os
import subprocess
import sys
import tempfile

from benchmarks.report import write_table
from benchmarks.timing import duration

RECOMMEND = """
from toprecs import Recommender
rec = Recommender(data=None, scale=(1, 5))
for user, item in [("bob", "alien"), ("bob", "heat"), ("ann", "alien")]:
    rec.rate(user, item, 5)
rec.recommend("ann")
"""
TRAIN = """
clicks = ({"user": n // 3 % 300, "item": n // 3 * 7 % 100 + n % 3, "time": n} for n in range(3000))
rec.apply(clicks)
assert rec.train()
"""
RUNS = {
    "three ratings and a `recommend`": ["-c", RECOMMEND],
    "the same, then 3,000 clicks and `train()`": ["-c", RECOMMEND + TRAIN],
    "`toprecs demo`": ["-m", "toprecs", "demo"],
}


def cpu_seconds(arguments, cache):
    before = os.times()
    environment = os.environ | {"NUMBA_CACHE_DIR": cache}
    subprocess.run([sys.executable, *arguments], env=environment, check=True, capture_output=True)
    after = os.times()
    return (
        after.children_user + after.children_system - before.children_user - before.children_system
    )


def main():
    rows = []
    for name, arguments in RUNS.items():
        with tempfile.TemporaryDirectory() as cache:
            rows.append([name, *(duration(cpu_seconds(arguments, cache)) for _ in range(2))])
    write_table("README.md", "first_run", ["run", "the first time", "the second time"], rows)


if __name__ == "__main__":
    main()
