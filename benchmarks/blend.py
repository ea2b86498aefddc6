"""The blend's quality and speed, beside SASRec, a session k-NN and implicit.

Usage: python -m benchmarks.blend DATASETS [quality] [speed]

RECTOOLS_PYTHON names a Python that has `rectools[torch]`; without it SASRec is left out.
SASREC_SETS names the sets on which its quality is measured too, which takes hours for each.
"""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.data import public
from benchmarks.next_item import (
    LENGTH,
    SEQUENCES,
    STREAMS,
    Task,
    Test,
    als_lists,
    ask,
    session_knn_lists,
    task_named,
)
from benchmarks.peers import frame, implicit_cosine
from benchmarks.report import write_table
from benchmarks.timing import duration, latencies, stream, timed, times

PAGE = "blend.md"
SASREC_SETS, SASREC_EPOCHS = os.environ.get("SASREC_SETS", "").split(), 50


def sasrec(task, epochs):
    """Its lists and times, for tests that all allow repeats or all do not."""
    with tempfile.TemporaryDirectory() as folder:
        given = {
            "sequences": task.training.groupby("user")["item"].agg(list).tolist(),
            "profiles": [test.profile for test in task.tests],
            "repeats": task.tests[0].repeats,
        }
        Path(folder, "task.json").write_text(json.dumps(given))
        program = os.environ["RECTOOLS_PYTHON"], Path(__file__).with_name("sasrec.py")
        subprocess.run([*program, folder, str(epochs)], check=True)
        return json.loads(Path(folder, "result.json").read_text())


def our_lists(task):
    """The neighbours' and the blend's."""
    with task.loaded() as rec:
        rec.train()
        both = [
            [[hit.item for hit in ask(rec, test, ranker=name)] for name in ("neighbours", None)]
            for test in task.in_order(rec.apply)
        ]
    return zip(*both, strict=True)


def figure(name, tests, lists, repeats):
    """NDCG@10; or HR@20 and MRR@20, as that set's papers give."""
    ranks = np.array(
        [
            found.index(test.wanted) + 1 if test.wanted in found[:LENGTH] else np.inf
            for test, found in zip(tests, lists, strict=True)
            if test.repeats == repeats
        ]
    )
    if name == "diginetica":
        return f"{np.mean(ranks <= 20):.3f} / {np.mean(1 / ranks):.3f}"
    return f"{np.mean((ranks <= 10) / np.log2(ranks + 1)):.4f}"


def quality(folder):
    rows = []
    for name in (*STREAMS, *SEQUENCES):
        task = task_named(folder, name)
        neighbours, blend = our_lists(task)
        columns = [blend, neighbours, list(session_knn_lists(task)), list(als_lists(task))]
        for repeats in sorted({test.repeats for test in task.tests}):
            cells = [figure(name, task.tests, lists, repeats) for lists in columns]
            if name in SASREC_SETS and "RECTOOLS_PYTHON" in os.environ:
                tests = [test for test in task.tests if test.repeats == repeats]
                peer = sasrec(replace(task, tests=tests), SASREC_EPOCHS)
                cells.append(
                    f"{figure(name, tests, peer['lists'], repeats)} ({len(peer['epochs'])} epochs)"
                )
            rows.append([name, "yes" if repeats else "no", *cells, ""][:7])
            print(rows[-1], flush=True)
        if task.items:
            cell = figure(name, task.tests, list(our_lists(replace(task, items=None)))[1], False)
            rows.append([f"{name}, by ids alone", "no", cell, "", "", "", ""])
    header = ["set", "repeats", "blend", "neighbours", "session k-NN", "ALS", "SASRec"]
    width = len(header) - (not SASREC_SETS)
    write_table(PAGE, "quality", header[:width], [row[:width] for row in rows])


def epinions(folder):
    """It has no times, so its ratings come in a random order. One more user has 50,000 events."""
    ratings, rng = public(folder, "epinions")[0], np.random.default_rng(0)
    events = frame(ratings).astype({"user": str, "item": str})
    heavy = events.sample(50_000, random_state=0).assign(user="heavy", rating=5.0)
    events = pd.concat([events, heavy]).sample(frac=1, random_state=0)
    events["time"] = 1.5e9 + 60 * np.arange(len(events))
    users = rng.permutation(len(ratings.users))[:3000].astype(str).tolist()
    return Task(events, [Test(len(events), user, [], False, "") for user in users])


def login_row(name, rec, tests, peer):
    """Ours and the peer's take turns, so that noise falls on both."""
    turns = [
        (
            latencies(partial(ask, rec, k=10), tests[turn:3000:5]),
            latencies(peer, range(turn, 3000, 5)),
        )
        for turn in range(5)
    ]
    ours, theirs = (np.concatenate(side) for side in zip(*turns, strict=True))
    median, tail = np.percentile(ours, [50, 99])
    return [name, duration(median), times(median / np.median(theirs)), times(tail / median)]


def speed(folder):
    peer, logins, rows = implicit_cosine(frame(public(folder, "ml-1m")[0])), [], []
    with task_named(folder, "ml-100k").loaded() as rec:
        rec.train()  # Compiles.
    for name in (*STREAMS, *SEQUENCES, "epinions"):
        task = epinions(folder) if name == "epinions" else task_named(folder, name)
        with task.loaded() as rec:
            training = timed(rec.train)
            if len(rest := task.events[task.tests[0].known :]):
                rec.load(rest)  # Else many of the users would still be strangers.
            logins.append([*login_row(name, rec, task.tests, peer), duration(training)])
            print(logins[-1], flush=True)
            if name == "epinions":
                tests = [task.tests[0]._replace(user="heavy")] * 3000
                logins.append([*login_row("its user with 50,000 events", rec, tests, peer), ""])
            if name == "beauty" and "RECTOOLS_PYTHON" in os.environ:
                theirs = sasrec(replace(task, tests=task.tests[:5000]), 1)
                one = np.median(latencies(partial(ask, rec, k=10), task.tests[:5000]))
                batch = timed(rec.recommend_all, k=10) / rec.status().users
                rows += [
                    ["a top 10 on Beauty", one, "SASRec, one user", np.median(theirs["one"])],
                    ["`recommend_all`, a user", batch, "SASRec, 5,000 at once", theirs["batch"]],
                    ["`train()` on Beauty", training, "one SASRec epoch", theirs["epochs"][0]],
                ]
    header = ["set", "median", "over implicit's", "p99 over median", "`train()`"]
    write_table(PAGE, "logins", header, logins)

    events, trainings, ingests = task_named(folder, "globo").events, [], []
    for size in len(events), len(events) // 10:
        with Task(events, [Test(size, None, [], False, "")]).loaded() as rec:
            trainings.append(timed(rec.train))
    rows.append(["`train()` on Globo", trainings[0], "on a tenth of it", trainings[1]])
    task = Task(events, [Test(800_000, None, [], False, "")])
    with task.loaded() as blended, task.loaded() as plain:
        blended.train()
        for start in range(800_000, len(events), 20_000):
            later = events[start : start + 20_000].to_dict("records")
            ingests.append([stream(rec, later) for rec in (blended, plain)])
    on, off = np.mean(ingests, axis=0)
    rows.append(["an event on Globo, in batches", on, "with no blend", off])
    cells = [
        [task, duration(ours), peer, duration(theirs), f"{theirs / ours:.2f}×"]
        for task, ours, peer, theirs in rows
    ]
    write_table(PAGE, "speed", ["task", "blend", "against", "its time", "our speed"], cells)


if __name__ == "__main__":
    for part in quality, speed:
        if part.__name__ in sys.argv[2:] or not sys.argv[2:]:
            part(Path(sys.argv[1]))
