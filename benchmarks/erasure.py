"""What an erasure costs a serving instance, and the memory of commands that run beside it.

Usage: python -m benchmarks.erasure DATASETS
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.data import public
from benchmarks.report import write_table
from benchmarks.serving import server
from benchmarks.timing import duration, some_users, timed
from toprecs import Recommender

PAGE = "features.md"
# A child's peak starts at its parent's size, so a small process stands between.
PEAK = """
import resource, subprocess, sys
subprocess.run([sys.executable, "-m", "toprecs", *sys.argv[1:]], check=True, capture_output=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
"""


def traffic(client, users, is_over):
    """Seconds of each login and each write, which take turns until it `is_over`."""
    turns = []
    while not (turns and is_over()):
        user = users[len(turns) % len(users)]
        login = timed(client.get, f"/users/{user}/recommendations")
        turns.append((login, timed(client.post, "/events", json={"user": user, "item": "1"})))
    return np.transpose(turns)


def pauses(client, users):
    def waited():
        return client.get("/status").json()["store"]["unerased_seconds"]

    client.delete(f"/users/{users.pop()}").raise_for_status()
    asked = time.perf_counter()
    for name, is_over in ("waiting", lambda: waited() > 9), ("erasing", lambda: not waited()):
        taken = traffic(client, users, is_over)
        cells = [duration(np.percentile(side, at)) for side in taken for at in (50, 99, 100)]
        yield name, duration(time.perf_counter() - asked), *cells


def main(folder):
    ratings, scale = public(folder, "ml-1m")
    with tempfile.TemporaryDirectory() as scratch:
        store = Path(scratch) / "store"
        with Recommender(store, scale=scale) as rec:
            rec.engine.load(ratings)
        with server(store) as client:
            peaks = []
            for command in "status", "export --user 1", "train ease", "recommend 1":
                run = [sys.executable, "-c", PEAK, *command.split(), "--data", store]
                peaks.append((f"`{command}`", f"{int(subprocess.check_output(run)) / 1e6:.0f} MB"))
            rows = list(pauses(client, some_users(ratings, 1000)))
    header = ["", "until", "login, median", "p99", "longest", "write, median", "p99", "longest"]
    write_table(PAGE, "erasure", header, rows)
    write_table(PAGE, "beside", ["command", "peak memory"], peaks)


if __name__ == "__main__":
    main(sys.argv[1])
