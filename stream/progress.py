"""Progress bars for long work."""

from typing import Any

from tqdm import tqdm


def progress(task: str, total: int | None = None, unit: str = "events") -> "tqdm[Any]":
    """A bar on standard error, shown only on a terminal and only once the work proves slow."""
    return tqdm(
        desc=task, total=total, unit=f" {unit}", unit_scale=True, disable=None, delay=1, leave=False
    )
