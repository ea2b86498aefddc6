"""Recommendations over HTTP, beside the same server's constant reply. Needs `wrk` on the PATH.

python -m benchmarks.serving DATASETS_DIR
"""

import json
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, nullcontext
from pathlib import Path

import httpx
import numpy as np

from benchmarks import data, report
from toprecs import Recommender

SECONDS = 3
ROUNDS = 3
CONNECTIONS = 64
STREAMED = 160_000
RATINGS_A_SECOND = 5_000
BATCH = 250

# Asks for the paths of a file in turn, and ends by printing its figures as JSON.
WRK_SCRIPT = """
local requests, turn = {}, 0
function init(arguments)
  for path in io.lines(arguments[1]) do table.insert(requests, wrk.format("GET", path)) end
end
function request()
  turn = turn % #requests + 1
  return requests[turn]
end
function done(summary, latency)
  local errors = 0
  for _, count in pairs(summary.errors) do errors = errors + count end
  print(string.format("[%f, %f, %f, %d]", 1e6 * summary.requests / summary.duration,
    latency:percentile(50) / 1000, latency:percentile(99) / 1000, errors))
end
"""


def load(url, paths, connections, folder):
    """Requests a second, and the median and 99th percentile in milliseconds."""
    (folder / "script.lua").write_text(WRK_SCRIPT)
    (folder / "paths").write_text("\n".join(paths))
    options = ["-t1", f"-c{connections}", f"-d{SECONDS}", "-s", "script.lua", url, "--", "paths"]
    output = subprocess.check_output(["wrk", *options], cwd=folder)
    *figures, errors = json.loads(output.splitlines()[-1])
    if errors:
        raise SystemExit(f"{errors} requests failed")
    return figures


@contextmanager
def server(store, *flags):
    command = [sys.executable, "-m", "toprecs", "serve", "--data", store, "--port", "0"]
    with subprocess.Popen([*command, *flags], stderr=subprocess.PIPE) as process:
        try:
            url = next(entry["url"] for entry in map(json.loads, process.stderr) if "url" in entry)
            with httpx.Client(base_url=url, timeout=300, trust_env=False) as client:
                while client.get("/ready").is_error:
                    time.sleep(0.1)
                yield client
        finally:
            process.terminate()


@contextmanager
def ingest(client, bodies):
    """Post ratings at a steady pace. The list that it yields gets the pace that was reached."""
    stop, reached = threading.Event(), []

    def post():
        started, sent = time.perf_counter(), 0
        while not stop.wait(started + sent / RATINGS_A_SECOND - time.perf_counter()):
            headers = {"Content-Type": "application/json"}
            sent += client.post("/events", content=next(bodies), headers=headers).json()["accepted"]
        reached.append(sent / (time.perf_counter() - started))

    thread = threading.Thread(target=post)
    thread.start()
    try:
        yield reached
    finally:
        stop.set()
        thread.join()


def measure(client, logins, bodies, folder):
    """Rows of the table. Cases take turns, so that the machine's moods fall on all alike."""
    cases = {
        ("constant reply", CONNECTIONS, False): ["/health"],
        ("top 10", CONNECTIONS, False): logins,
        ("constant reply", CONNECTIONS, True): ["/health"],
        ("top 10", CONNECTIONS, True): logins,
        ("top 10", 1, True): logins,
    }
    runs = {case: [] for case in cases}
    for case in list(cases) * ROUNDS:
        _, connections, ingesting = case
        with ingest(client, bodies) if ingesting else nullcontext([0]) as pace:
            figures = load(str(client.base_url), cases[case], connections, folder)
        runs[case].append([*figures, *pace])
    medians = {case: np.median(figures, axis=0) for case, figures in runs.items()}
    for (name, connections, ingesting), (rate, p50, p99, pace) in medians.items():
        constant = medians.get(("constant reply", connections, ingesting))
        share = "" if constant is None else f"{rate / constant[0]:.0%}"
        yield [name, connections, f"{pace:,.0f}", f"{rate:,.0f}", share, f"{p50:.2f}", f"{p99:.2f}"]


def main(datasets):
    if not shutil.which("wrk"):
        raise SystemExit("install wrk, the load generator")
    ratings, scale = data.public(datasets, "ml-1m")
    rng = np.random.default_rng(0)
    rows = rng.permutation(len(ratings))
    streamed = [
        {"user": event.user, "item": event.item, "rating": event.rating}
        for event in ratings.take(rows[:STREAMED]).events()
    ]
    bodies = iter([json.dumps(streamed[at : at + BATCH]) for at in range(0, STREAMED, BATCH)])
    logins = [f"/users/{user}/recommendations" for user in rng.permutation(ratings.users)]
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder) / "store"
        with Recommender(store, scale=scale) as recommender:
            recommender.engine.load(ratings.take(rows[STREAMED:]))
        with server(store, "--ranker", "neighbours") as client:
            table = list(measure(client, logins, bodies, Path(folder)))
    header = ["request", "connections", "ratings/s arriving", "requests/s", "of constant"]
    report.write_table("http.md", "serving", [*header, "p50, ms", "p99, ms"], table)


if __name__ == "__main__":
    main(sys.argv[1])
