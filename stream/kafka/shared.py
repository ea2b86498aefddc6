"""The `settings` topic: values on which all instances must agree. The first one published holds."""

import threading
import uuid
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from toprecs.stream.kafka.cluster import Cluster, Topic
from toprecs.stream.kafka.reader import open_reader
from toprecs.stream.kafka.sender import Sender
from toprecs.stream.kafka.settings import KafkaSettings, KafkaUnavailable


class _Entry(Struct, omit_defaults=True):
    name: str
    value: Any
    replace: bool = False


def about(topic: Topic, what: str) -> str:
    """The name of a value that holds for this topic, and not for one made later in its place."""
    return f"{what}/{topic.name}/{topic.id or ''}/"


class SharedSettings:
    """Any thread may call it, each with its own connection."""

    def __init__(self, settings: KafkaSettings) -> None:
        self.values: dict[str, Any] = {}
        self._settings = settings
        self._read_to: tuple[str | None, int] | None = None
        self._lock = threading.RLock()

    def refresh(self, cluster: Cluster) -> None:
        """Read the topic, if it has changed. Only its first partition counts."""
        name = self._settings.shared
        if not (topic := cluster.describe(name)):
            return
        partition, end = (name, 0), cluster.ends(topic)[name, 0]
        with self._lock:
            if self._read_to == (topic.id, end):
                return
            values: dict[str, Any] = {}
            with open_reader(self._settings) as reader:
                for record in reader.span(partition, cluster.starts(topic)[partition], end):
                    with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
                        entry = msgspec.json.decode(record.value or b"", type=_Entry)
                        if entry.replace or entry.name not in values:
                            values[entry.name] = entry.value
            self.values, self._read_to = values, (topic.id, end)

    def actions(self, ratings: Topic) -> dict[str, float | str]:
        """The entries of every instance's `[actions]` table, those with a weight first."""
        start = about(ratings, "action")
        found = {n.removeprefix(start): v for n, v in self.values.items() if n.startswith(start)}
        return dict(sorted(found.items(), key=lambda entry: isinstance(entry[1], str)))

    def agree(self, cluster: Cluster, name: str, own: Any, replace: bool = False) -> Any:
        """The value that holds, after offering `own`. The topic's order settles a race."""
        with self._lock:
            if replace or name not in self.values:
                with Sender(self._settings) as sender:
                    value = msgspec.json.encode(_Entry(name, own, replace))
                    # A key of its own keeps every record, even if the topic is made compacted.
                    sender.send(self._settings.shared, uuid.uuid4().hex, value, partition=0)
                    sender.flush()
                self.refresh(cluster)
            if name not in self.values:
                raise KafkaUnavailable(f"{self._settings.shared} lacks what was just sent to it")
            return self.values[name]
