"""Times every feature, at two sizes that are ten times apart.

Usage: python -m benchmarks.features DATASETS [--only clicks interfaces ratings start_up]
"""

import subprocess
import sys
import tempfile

from tests.support.broker_clients import TOPRECS

from benchmarks.data import public
from benchmarks.features.interfaces import CommandLine, Http, Kafka, Python
from benchmarks.features.ratings import RATING_SHAPES, RATING_SIZES, rating_features
from benchmarks.features.sites import SITES, SIZES, Site, site_features
from benchmarks.features.table import PAGE, Table
from benchmarks.report import write_table
from benchmarks.sections import run_sections
from benchmarks.timing import compile_kernels, duration, median, times
from toprecs import Recommender

_WARM_UP = 5000  # events, on which every feature runs once so that none is timed compiling


def clicks(_):
    table = Table("clicks")
    _warm_up()
    for shape in SITES:
        for size in SIZES:
            table.add(shape, size, site_features, Site(shape, size), Python)
    table.write()


def interfaces(_):
    table = Table("interfaces")
    _warm_up()
    for size in SIZES:
        site = Site("shop", size)
        for interface in Python, Http, Kafka, CommandLine:
            table.add(interface.name, size, site_features, site, interface)
    table.write()


def ratings(_):
    table = Table("ratings")
    Table().add("warming up", RATING_SIZES[0], rating_features, "dense", RATING_SIZES[0])
    for shape in RATING_SHAPES:
        for size in RATING_SIZES:
            table.add(shape, size, rating_features, shape, size)
    table.write()


def start_up(datasets):
    def run(*arguments):
        return median(
            lambda _: subprocess.run(arguments, check=True, capture_output=True), range(3)
        )

    with tempfile.TemporaryDirectory() as folder:
        with Recommender(folder, scale=(1, 5)) as rec:
            rec.engine.load(public(datasets, "ml-100k")[0])
        taken = {
            "importing numba and numpy": run(sys.executable, "-c", "import numba, numpy"),
            "`toprecs --help`": run(*TOPRECS, "--help"),
            "`toprecs recommend`, on ML-100K": run(*TOPRECS, "recommend", "1", "--data", folder),
        }
    floor = taken["importing numba and numpy"]
    rows = [(name, duration(seconds), times(seconds / floor)) for name, seconds in taken.items()]
    write_table(PAGE, "start-up", ["command", "time", "against the import"], rows)


def _warm_up():
    Table().add("warming up", _WARM_UP, site_features, Site("shop", _WARM_UP), Python)


if __name__ == "__main__":
    compile_kernels()
    run_sections(__doc__, [clicks, interfaces, ratings, start_up])
