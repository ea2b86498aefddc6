"""Copying a data folder. The database takes its name last, so a torn copy is never a store."""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from toprecs.state.store.rocks import DATABASE, copy_database, explained
from toprecs.stream.errors import StoreError

PARTIAL = f"{DATABASE}.partial"
MODELS = "models"


def copy_folder(
    source: Path, values: Iterable[tuple[bytes, bytes]], target: Path, version: int
) -> None:
    """Fill `target` with a database of `values`, and with the models of `source`."""
    if source.resolve() in target.resolve().parents:
        raise StoreError(f"{target} is inside {source}; name a folder outside it")
    with explained(target / DATABASE):
        held = {path.name for path in target.iterdir()} if target.exists() else set()
        ours = {PARTIAL, MODELS} if PARTIAL in held else set()
        if held - ours - {"lost+found"}:
            raise StoreError(f"{target} is not empty; name a new or empty folder")
        _clear(target)
        try:
            (target / PARTIAL).mkdir(parents=True)
            copy_database(values, target / PARTIAL, version)
            _copy_models(source / MODELS, target / MODELS)
        except BaseException:
            _clear(target)
            raise
        (target / PARTIAL).rename(target / DATABASE)
        _sync(target)


def _copy_models(source: Path, target: Path) -> None:
    for model in source.glob("[!.]*.npz"):
        target.mkdir(exist_ok=True)
        _sync(Path(shutil.copyfile(model, target / model.name)))


def _clear(target: Path) -> None:
    for name in (MODELS, PARTIAL):
        shutil.rmtree(target / name, ignore_errors=True)


def _sync(path: Path) -> None:
    with suppress(PermissionError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
