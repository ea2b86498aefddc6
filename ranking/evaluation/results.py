"""What an evaluation found: as rows, a table, JSON, a data frame or a plot."""

from collections.abc import Iterator
from importlib import import_module
from typing import Any

import msgspec
from msgspec import Struct
from tabulate import tabulate

from toprecs.stream.errors import ToprecsError
from toprecs.stream.logins import frame_row

_COLUMNS = {
    "ndcg": ("NDCG@{k}", ".4f"),
    "ndcg_margin": ("±", ".4f"),
    "recall": ("recall", ".4f"),
    "precision": ("precision", ".4f"),
    "map": ("MAP", ".4f"),
    "mrr": ("MRR", ".4f"),
    "coverage": ("coverage", ".3f"),
    "rmse": ("RMSE", ".4f"),
    "train_seconds": ("train s", ".2f"),
    "latency_ms": ("login ms", ".3f"),
}
RULES = ("popular", "popular-hour", "popular-day", "own-recent", "own-frequent", "trending")


@frame_row
class Result(Struct):
    """One ranker's row. `ndcg_margin` is half of a 95% interval, and `latency_ms` a median."""

    ranker: str
    ndcg: float
    ndcg_margin: float
    recall: float
    precision: float
    map: float
    mrr: float
    coverage: float
    rmse: float | None
    train_seconds: float
    latency_ms: float
    significantly_worse: bool = False
    """Than the row with the best NDCG."""


class Comparison(Struct):
    """One ranker's NDCG less another's on the same logins, and half of its 95% interval."""

    difference: float
    margin: float
    significant: bool


class Results(Struct):
    """A row for each ranker: `results["ease"].ndcg`. It prints as a table.

    `with_repeats` is a second such table, in which items that the user has acted on count too.
    """

    split: str
    k: int
    seed: int
    logins: int
    rows: list[Result]
    notes: list[str]
    repeats: bool = False
    action: str | None = None
    with_repeats: "Results | None" = None
    margins: dict[str, dict[str, float]] = {}
    bad_rows: list[str] = []
    bad_count: int = 0

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[Result]:
        return iter(self.rows)

    def __contains__(self, ranker: object) -> bool:
        return any(ranker in (row, row.ranker) for row in self.rows)

    def __getitem__(self, ranker: str | int) -> Result:
        if isinstance(ranker, str):
            return {row.ranker: row for row in self.rows}[ranker]
        return self.rows[ranker]

    def __repr__(self) -> str:
        return "\n".join(self.lines())

    def compare(self, ranker: str, other: str) -> Comparison:
        difference, margin = self[ranker].ndcg - self[other].ndcg, self.margins[ranker][other]
        return Comparison(difference, margin, abs(difference) > margin)

    def lines(self) -> list[str]:
        """The title, the table and its verdict; the same with repeats; and the notes."""
        header, rows = self.cells()
        best, second = (row.ranker for row in sorted(self.rows, key=lambda row: -row.ndcg)[:2])
        for cells, row in zip(rows, self.rows, strict=True):
            standing = (
                "worse" if row.significantly_worse else "best" if row.ranker == best else "tie"
            )
            cells.insert(3, standing)
        header.insert(3, "vs best")
        sides = ["left"] + ["right"] * (len(header) - 1)
        table = tabulate(rows, header, disable_numparse=True, colalign=sides)
        lead = self.compare(best, second)
        verdict = (
            f"`{best}` leads `{second}` by {lead.difference:.4f} ± {lead.margin:.4f}, which is "
            f"{'' if lead.significant else 'not '}significant (paired, 95%)."
        )
        more = self.with_repeats.lines() if self.with_repeats else []
        return [self.title, "", *table.splitlines(), "", verdict, "", *more, *self.notes]

    @property
    def title(self) -> str:
        items = "all items, repeats included" if self.repeats else "the items new to its user"
        judged = f" Only `{self.action}` counts." if self.action else ""
        asked = f"{self.logins:,} logins, each for a top {self.k} of {items}"
        return f"Split: {self.split}. {asked}.{judged}"

    def cells(self) -> tuple[list[str], list[list[str]]]:
        """The table's header and rows, as text."""
        header = ["ranker", *(title.format(k=self.k) for title, _ in _COLUMNS.values())]
        return header, [[row.ranker, *(_cell(row, key) for key in _COLUMNS)] for row in self.rows]

    def to_json(self) -> str:
        return msgspec.json.encode(self).decode()

    def to_frame(self) -> Any:
        """A pandas data frame, indexed by ranker."""
        pandas = optional("pandas", "a data frame")
        return pandas.DataFrame(self.rows).set_index("ranker").astype(float)

    def plot(self, path: Any = None) -> Any:
        """A matplotlib figure of NDCG and of a login's cost, also saved if given a path."""
        rows = sorted(self.rows, key=lambda row: row.ndcg)
        figure = optional("matplotlib.figure", "a plot").Figure(
            figsize=(9, 1.5 + 0.3 * len(rows)), layout="constrained"
        )
        quality, cost = figure.subplots(1, 2, sharey=True, width_ratios=[2, 1])
        places = range(len(rows))
        colours = ["#9aa3ad" if row.ranker in RULES else "#2b6cb0" for row in rows]
        margins = [row.ndcg_margin for row in rows]
        quality.barh(places, [row.ndcg for row in rows], xerr=margins, color=colours)
        quality.set_yticks(places, [row.ranker for row in rows], parse_math=False)
        quality.set_xlabel(f"NDCG@{self.k}, with its 95% interval")
        cost.barh(places, [row.latency_ms for row in rows], color=colours)
        cost.set_xlabel("median login, ms")
        for axes in (quality, cost):
            axes.spines[["top", "right"]].set_visible(False)
        figure.suptitle(self.title)
        if path is not None:
            figure.savefig(path, dpi=110)
        return figure


def _cell(row: Result, key: str) -> str:
    value = getattr(row, key)
    return "-" if value is None else format(value, _COLUMNS[key][1])


def optional(module: str, purpose: str) -> Any:
    """A library that toprecs does not install."""
    try:
        return import_module(module)
    except ModuleNotFoundError:
        package = module.partition(".")[0]
        raise ToprecsError(f"{purpose} needs {package}: pip install {package}") from None
