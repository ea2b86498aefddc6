"""The manual's Python examples run and print what they say, and its links lead somewhere."""

import re
import sys
from collections import defaultdict
from pathlib import Path

import pytest

from toprecs.stream import clock

ROOT = Path(__file__).parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def promises(example):
    """A `print`'s comment gives its first words, unless it is a sentence. ", then" parts lines."""
    for number, line in enumerate(example.splitlines(), 1):
        if found := re.fullmatch(r" *print\(.*\)  # (.*[^.])", line):
            yield number, found[1].split(", then ")


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("tick", [clock.TICK, 0.005])
@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples(page)], ids=lambda page: page.name
)
def test_examples_run_in_order(page, tick, tmp_path, monkeypatch):
    """The longer tick makes later events hotter, which fails an example that rests on a tie."""
    monkeypatch.setattr(clock, "TICK", tick)
    monkeypatch.chdir(tmp_path)
    printed = defaultdict(list)

    def record(*values):
        printed[sys._getframe(1).f_lineno].append(" ".join(map(str, values)))

    names = {"print": record}
    for example in examples(page):
        printed.clear()
        exec(compile(example, page.name, "exec"), names)
        for number, promised in promises(example):
            lines = zip(printed[number], promised, strict=True)
            assert [line[: len(start) + 1].rstrip() for line, start in lines] == promised
    assert any(
        getattr(value, "__module__", getattr(value, "__name__", "")).startswith("toprecs")
        for value in names.values()
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(path), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
