"""The MFCC paper's experiments.

Usage: python -m benchmarks.mfcc DATASETS [--only SECTION ...]
"""

import itertools
import time
from functools import cache

import numpy as np
from matplotlib.figure import Figure
from scipy.sparse import csr_array
from sklearn.cluster import AffinityPropagation, AgglomerativeClustering, SpectralClustering
from sklearn.decomposition import TruncatedSVD
from sklearn.preprocessing import normalize

from benchmarks.data import ten_million
from benchmarks.holdout import Holdout
from benchmarks.report import write_plot, write_table
from benchmarks.sections import run_sections
from benchmarks.timing import duration, times
from toprecs.ranking.data import TrainingData
from toprecs.ranking.models.blocks import Partition
from toprecs.ranking.models.mfcc import MFCC
from toprecs.ranking.models.nhpmf import RATING_SHIFT
from toprecs.ranking.models.pmf import PMF
from toprecs.ranking.registry import model_type

PAGE = "mfcc.md"
METHODS = ("coclustering", "pmf", "ccpmf", "nhpmf", "mfcc")
PLAIN = {"regularisation": (0.9, 1.05, 1.3), "learning_rate": (0.2, 0.3, 0.5)}
TIED = {"regularisation": (0.1, 0.3, 0.6), "neighbour_weight": (6, 12, 24)}
GRIDS = {
    "coclustering": {"clusters": (4, 8, 32), "cluster_rounds": (15, 30, 60)},
    "pmf": PLAIN,
    "ccpmf": PLAIN,
    "nhpmf": TIED,
    "mfcc": TIED,
}


@cache
def holdouts(folder):
    return {
        "ML-1M": Holdout.of(folder, "ml-1m"),
        "ml-latest-small, tags": Holdout.of(folder, "ml-latest-small", tags=True),
    }


def plot(name, across, values, up, panels, style="o-"):
    """A panel for each title in `panels`, with a line over the values for each of its labels."""
    figure = Figure((5 * len(panels), 3.4), layout="constrained")
    row = figure.subplots(1, len(panels), squeeze=False)[0]
    for axes, (title, lines) in zip(row, panels.items(), strict=True):
        for label, line in lines.items():
            axes.plot([str(value) for value in values], line, style, label=label)
        axes.set(title=title, xlabel=across, ylabel=up)
        axes.grid(alpha=0.3)
        axes.tick_params("x", labelrotation=0 if across else 20)
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    write_plot(figure, f"mfcc-{name}")


def sweep(folder, option, values, methods):
    panels = {
        title: {name: [holdout.rmse(name, **{option: v}) for v in values] for name in methods}
        for title, holdout in holdouts(folder).items()
    }
    rows = [
        [title, f"`{name}`", *(f"{error:.4f}" for error in errors)]
        for title, lines in panels.items()
        for name, errors in lines.items()
    ]
    write_table(PAGE, option, ["RMSE", f"`{option}`:", *values], rows)
    plot(option.replace("_", "-"), option, values, "RMSE", panels)


def accuracy(folder):
    sets = {"ML-1M, genres": Holdout.of(folder, "ml-1m", tags=True)} | holdouts(folder)
    sets = dict(sorted(sets.items()))
    rows = [
        [f"`{name}`", *(f"{each.rmse(name):.4f}" for each in sets.values())] for name in METHODS
    ]
    write_table(PAGE, "rmse", ["RMSE", *sets], rows)


def tuning(folder):
    rows = []
    for title, holdout in holdouts(folder).items():
        validation = holdout.validation()
        for name, grid in GRIDS.items():
            tried = [
                dict(zip(grid, each, strict=True)) for each in itertools.product(*grid.values())
            ]
            best = min(tried, key=lambda options, name=name, v=validation: v.rmse(name, **options))
            chosen = ", ".join(f"`{key}={value}`" for key, value in best.items())
            rows.append([title, f"`{name}`", chosen, f"{holdout.rmse(name, **best):.4f}"])
    write_table(PAGE, "tuning", ["data", "ranker", "best on validation", "test RMSE"], rows)


def dimensions(folder):
    sweep(folder, "factors", (5, 10, 15, 20, 25), METHODS[1:])


def weight(folder):
    sweep(folder, "neighbour_weight", (0, 1, 3, 10, 30, 100), METHODS[3:])


class Watched(MFCC):
    """Remembers which items each block held, and how many ratings."""

    def keep(self, blocks):
        super().keep(blocks)
        self.held = [block.shares > 0 for block in blocks]
        self.sizes = [len(block.rows.item) for block in blocks]


def sharing(folder):
    rows = []
    for part, exclusivity in (1, 0), (0.5, 0), (0.1, 0), (0, 0), (0, 1):
        rows.append([part, exclusivity])
        for holdout in holdouts(folder).values():
            model = Watched(sharing=part, exclusivity=exclusivity).fit(holdout.data)
            cases = holdout.cases(model)
            held = np.concatenate(
                [model.held[model.block_for(who)][items] for who, items, _ in cases]
            )
            rows[-1] += [f"{holdout.error(model):.4f}", f"{1 - held.mean():.1%}"]
    header = [cell for title in holdouts(folder) for cell in (f"RMSE: {title}", "fallback")]
    write_table(PAGE, "sharing", ["`sharing`", "`exclusivity`", *header], rows)


class Labelled(Watched):
    """MFCC over clusters of users that something else found."""

    def partition(self, data, rows, rng):
        holds = np.ones((len(data.items), self.labels.max() + 1), bool)
        return Partition(self.labels, holds, self.options.sharing)

    def block_for(self, profile):
        return self.labels[profile.user]


def clusterings(folder):
    count, rows = MFCC().options.clusters, []
    for title, holdout in holdouts(folder).items():
        data = holdout.data
        values = (data.rating - data.rating.mean()) / data.rating.std() + RATING_SHIFT
        matrix = normalize(csr_array((values, (data.user, data.item))))
        points = normalize(TruncatedSVD(20, random_state=0).fit_transform(matrix)).astype("f4")
        methods = {
            "agglomerative": AgglomerativeClustering(count),
            "spectral": SpectralClustering(count, affinity="nearest_neighbors", random_state=0),
            # It takes no count. This preference is low enough to leave few clusters.
            "affinity propagation": AffinityPropagation(
                damping=0.9, preference=-len(points) / 25, convergence_iter=30, random_state=0
            ),
        }
        labels = {name: method.fit_predict(points) for name, method in methods.items()}
        labels["random"] = np.random.default_rng(0).integers(count, size=len(points))
        for name, found in {"co-clustering": None, **labels}.items():
            models = [(Watched if found is None else Labelled)(sharing=part) for part in (1, 0)]
            for model in models:
                model.labels = found
            errors = [f"{holdout.error(model.fit(data)):.4f}" for model in models]
            sizes = models[0].sizes
            rows.append([title, name, len(sizes), f"{max(sizes) / len(data):.0%}", *errors])
    header = ["data", "clustering", "clusters", "ratings in the largest", "RMSE", "`sharing=0`"]
    write_table(PAGE, "clusterings", header, rows)
    names = [row[1] for row in rows[: len(rows) // 2]]
    panels = {
        title: {
            label: [float(row[column]) for row in rows if row[0] == title]
            for column, label in ((4, "sharing=1"), (5, "sharing=0"))
        }
        for title in holdouts(folder)
    }
    plot("clusterings", "", names, "RMSE", panels, style="o")


def stages(name, data, **options):
    """Seconds of one training: clustering, an epoch, all of it, and all of it in processor time."""
    marks = {}

    class Clocked(model_type(name)):
        def partition(self, *arguments):
            start = time.perf_counter()
            partition = super().partition(*arguments)
            marks["clustering"] = time.perf_counter() - start
            return partition

        def block_factory(self, *arguments):
            start = super().block_factory(*arguments)

            def clocked(part):
                block = start(part)
                marks["ready"] = time.perf_counter()
                return block

            return clocked

        def keep(self, blocks):
            marks["epoch"] = (time.perf_counter() - marks["ready"]) / self.options.epochs
            super().keep(blocks)

    model, wall, processor = Clocked(**options), time.perf_counter(), time.process_time()
    model.fit(data)
    total = time.perf_counter() - wall
    if not isinstance(model, PMF):
        marks = {"clustering": total, "epoch": total / model.options.cluster_rounds}
    return marks["clustering"], marks["epoch"], total, time.process_time() - processor


@cache
def large():
    return TrainingData.of(ten_million(), (1, 5))


def speed(folder):
    small, rows, panels = holdouts(folder)["ML-1M"].data, [], {}
    for name in METHODS:
        model_type(name)().fit(holdouts(folder)["ml-latest-small, tags"].data)  # Compiles.
    for title, data, runs in ("ML-1M", small, 3), ("generated 10M", large(), 1):
        found = {name: np.median([stages(name, data) for _ in range(runs)], 0) for name in METHODS}
        for name, (clustering, *rest) in found.items():
            clustered = duration(clustering) if name not in ("pmf", "nhpmf") else ""
            ratios = (times(found["nhpmf"][stage] / found[name][stage]) for stage in (1, 2))
            rows.append([title, f"`{name}`", clustered, *map(duration, rest), *ratios])
        panels[title] = {
            "in all": [each[2] for each in found.values()],
            "processor time": [each[3] for each in found.values()],
        }
    header = ["data", "ranker", "clustering", "an iteration", "in all", "processor time"]
    write_table(PAGE, "speed", [*header, "iteration against `nhpmf`", "all against `nhpmf`"], rows)
    plot("speed", "", METHODS, "seconds", panels, style="o")


def clusters(folder):
    counts = 1, 2, 4, 8, 16, 32
    MFCC().fit(holdouts(folder)["ml-latest-small, tags"].data)  # Compiles.
    found = np.array([stages("mfcc", large(), clusters=count, epochs=5) for count in counts])
    labels = "clustering", "an iteration", "in all, for 5 epochs"
    lines = dict(zip(labels, found.T[:3], strict=True))
    rows = [[label, *map(duration, line)] for label, line in lines.items()]
    write_table(PAGE, "clusters", ["`clusters`:", *counts], rows)
    plot("clusters", "clusters", counts, "seconds", {"generated 10M": lines})


if __name__ == "__main__":
    sections = accuracy, tuning, dimensions, weight, sharing, clusterings, speed, clusters
    run_sections(__doc__, sections)
