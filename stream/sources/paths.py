"""Paths into nested records, such as `properties.products[].product_id`."""

import re
from typing import Any, NamedTuple

from toprecs.stream.errors import InvalidInput

MAX_STEPS = 16
KEY = "@key"
"""The first step of a path that starts at a Kafka record's key."""


class Each(NamedTuple):
    """The elements of a list: all, or those whose `key` has this `value`."""

    key: str | None = None
    value: str | None = None

    def of(self, node: Any) -> list[Any]:
        """Where a list may stand, a single value counts as a list of one."""
        elements = node if type(node) is list else [] if node is None else [node]
        if self.key is None:
            return elements
        return [e for e in elements if type(e) is dict and str(e.get(self.key)) == self.value]


ALL = Each()
Path = tuple[str | int | Each, ...]

_STEP = re.compile(
    r"""(?:^|(?<=.)\.)(?:"(?P<quoted>[^"]*)"|(?P<name>[^.\[\]"]+))
    |(?<=.)\[(?:(?P<index>-?\d{1,9})|(?P<key>[^=\]]+)=(?P<value>[^\]]*)|)\]""",
    re.VERBOSE,
)


def parse(text: str) -> Path:
    """The steps of a path."""
    steps: list[str | int | Each] = []
    end = 0
    while end < len(text) or not steps:
        if not (step := _STEP.match(text, end)) or len(steps) == MAX_STEPS:
            raise InvalidInput(
                f"{text[:200]!r} is not a path; write it as `properties.products[].product_id`"
            )
        if step["index"]:
            steps.append(int(step["index"]))
        elif step[0].endswith("]") and step["quoted"] is None:
            steps.append(Each(step["key"], step["value"]))
        else:
            steps.append(step["name"] or step["quoted"])
        end = step.end()
    return tuple(steps)


def spelt(path: Path) -> str:
    """The text of a path of keys and whole lists."""
    keys = (
        "[]" if step == ALL else f'."{step}"' if re.search(r"[.\[\]]|^$", str(step)) else f".{step}"
        for step in path
    )
    return "".join(keys).removeprefix(".")


def values(node: Any, path: Path) -> list[Any]:
    """Every value at a path."""
    nodes = [node]
    for step in path:
        if isinstance(step, Each):
            nodes = [element for node in nodes for element in step.of(node)]
        elif isinstance(step, int):
            nodes = [n[step] for n in nodes if type(n) is list and -len(n) <= step < len(n)]
        else:
            nodes = [node.get(step) for node in nodes if type(node) is dict]
    return [node for node in nodes if node is not None]


def lists_of(path: Path) -> list[Path]:
    """The path up to each `[]` in it, the outermost first."""
    return [path[: place + 1] for place, step in enumerate(path) if step == ALL]
