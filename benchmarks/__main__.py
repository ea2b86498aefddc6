"""Runs every benchmark, each in a process of its own.

Usage: python -m benchmarks DATASETS
"""

import subprocess
import sys

PARTS = (
    "peers actions algorithms scale features rules lists shelves erasure kafka serving "
    "first_run pauses rankers rating_models mfcc shards"
)

for part in PARTS.split():
    subprocess.run([sys.executable, "-m", f"benchmarks.{part}", sys.argv[1]], check=True)
