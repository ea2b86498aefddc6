"""Puts a benchmark's results into the docs."""

import re
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"


def write_table(page, name, header, rows):
    """Print a table, and put it between `<!-- name -->` and `<!-- /name -->` in a page."""
    lines = [header, ["---"] * len(header), *rows]
    table = "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
    print(f"\n{table}\n", flush=True)
    path = DOCS / "benchmarks" / page
    block = f"<!-- {name} -->\n{table}\n<!-- /{name} -->"
    text, found = re.subn(
        rf"<!-- {name} -->.*<!-- /{name} -->", lambda _: block, path.read_text("utf-8"), flags=re.S
    )
    if not found:
        raise SystemExit(f"{path} has no place marked for the table {name!r}")
    path.write_text(text, "utf-8")


def write_plot(figure, name):
    """Save a matplotlib figure as docs/images/NAME.png."""
    (DOCS / "images").mkdir(exist_ok=True)
    figure.savefig(DOCS / "images" / f"{name}.png", dpi=110, bbox_inches="tight")
