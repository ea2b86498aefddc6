"""Models as files: numpy arrays and one JSON header in a zip. Nothing is pickled."""

import os
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, get_origin, get_type_hints
from zipfile import BadZipFile

import msgspec
import numpy as np

from toprecs.ranking.model import Model
from toprecs.ranking.registry import model_type
from toprecs.stream.errors import StoreError

FORMAT = 1


def save(model: Model, name: str, path: Path) -> None:
    """Write the named ranker's model. A crash leaves the old file or the new one, whole."""
    arrays: dict[str, Any] = {}
    fields = _split(model, "", arrays)
    header = msgspec.json.encode({"format": FORMAT, "ranker": name, "fields": fields})
    draft = path.with_name(f".{path.name}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            np.savez(file, allow_pickle=False, header=np.frombuffer(header, np.uint8), **arrays)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        if draft.is_file():
            draft.unlink()
        raise StoreError(f"cannot write the model {path}: {error.strerror}") from None


def load(name: str, path: Path) -> Model:
    """The named ranker's model, as saved."""
    kind = model_type(name)
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
            header = msgspec.json.decode(arrays["header"].tobytes())
            if (header["format"], header["ranker"]) != (FORMAT, name):
                raise ValueError(f"it is of format {header['format']}, for {header['ranker']!r}")
            model = kind()
            vars(model).update(_join(kind, "", header["fields"], arrays))
    except (OSError, EOFError, BadZipFile, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise StoreError(
            f"{path} is not a sound model of format {FORMAT} ({error}); train `{name}` again"
        ) from None
    return model


@cache
def _annotated(kind: type) -> dict[str, Any]:
    hints = get_type_hints(kind)
    return {field: hint for field, hint in hints.items() if get_origin(hint) is not ClassVar}


def _split(holder: Any, prefix: str, arrays: dict[str, Any]) -> dict[str, Any]:
    """The holder's fields that JSON can take. Its arrays go into `arrays`, under dotted names."""
    fields = {}
    for field in _annotated(holder.__class__):
        value = getattr(holder, field)
        if isinstance(value, np.ndarray):
            arrays[f"{prefix}.{field}"] = value
        elif hasattr(value, "_fields"):
            fields[field] = _split(value, f"{prefix}.{field}", arrays)
        else:
            fields[field] = value.item() if isinstance(value, np.generic) else value
    return fields


def _join(kind: type, prefix: str, fields: dict[str, Any], arrays: Any) -> dict[str, Any]:
    values = {}
    for field, hint in _annotated(kind).items():
        if field not in fields:
            values[field] = arrays[f"{prefix}.{field}"]
        elif hasattr(hint, "_fields"):
            values[field] = hint(**_join(hint, f"{prefix}.{field}", fields[field], arrays))
        else:
            values[field] = msgspec.convert(fields[field], hint)
    return values
