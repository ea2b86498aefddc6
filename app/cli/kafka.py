"""The commands that run on Kafka: `serve`, `record`, and the sending half of `replay`."""

import os
import signal
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import click

from toprecs.cli.options import ENGINE, KAFKA, command
from toprecs.output import SHOWN_BAD_ROWS, counted, note, report_bad_rows, say_json_lines
from toprecs.settings import Settings
from toprecs.stream.actions import Actions
from toprecs.stream.batching import batched
from toprecs.stream.errors import InvalidInput
from toprecs.stream.events import ANY_SCALE, Event, Rules, Scale
from toprecs.stream.logins import Login

SERVICE = ("kafka.group", "host", "port", "fresh_wait", "login_ttl", "log_level", "log_format")
SHARDS = ("kafka.shards", "kafka.shard")
REMEDIES = ("kafka.from_oldest", "kafka.replace_scale", "kafka.skip_damaged")
SEND_PATIENCE = 60.0
"""Seconds, which let a long import outlast a broker's restart."""


@command("data", *KAFKA, *SHARDS, *SERVICE, "scoring", *REMEDIES, *ENGINE)
@click.option("--purge", is_flag=True, help="First erase forgotten users from the data folder.")
def serve(settings: Settings, purge: bool) -> None:
    """Run the service. Without --kafka, events come by HTTP alone."""
    # Until it listens there is nothing to finish, and a container's first process would ignore it.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    from toprecs import logs
    from toprecs.consumers.engine import Engine
    from toprecs.consumers.service import Service
    from toprecs.http import server

    logs.configure(settings.log_level, settings.log_format)
    server.check(settings)
    with Engine(Path(settings.data), settings) as engine:
        service = Service(
            engine,
            settings.kafka,
            fresh_wait=settings.fresh_wait,
            login_ttl=settings.login_ttl,
            scoring=settings.scoring,
        )
        if purge:
            engine.admin.purge()
        engine.erases_at_close = False  # A stop must be quick. The next start erases what waits.
        server.serve(service, settings)
        if not service.wait(0):
            os._exit(0)  # Closing the engine would wait for the compiler, which cannot be stopped.


@command(*KAFKA, "scale")
def record(settings: Settings) -> int:
    """Print the topics' events and logins so far, merged in time, as JSON Lines."""
    from toprecs.stream.kafka.capture import capture
    from toprecs.stream.progress import progress
    from toprecs.stream.records import Rejection

    scale, actions = service_rules(settings)
    entries = capture(settings.kafka, Rules(scale or ANY_SCALE, actions))
    bad: list[Rejection] = []
    bad_count = good_count = 0
    with progress("recording") as bar:
        for batch in batched(entries, 10_000):
            good = [entry for entry in batch if not isinstance(entry, Rejection)]
            bad += [entry for entry in batch if isinstance(entry, Rejection)]
            del bad[SHOWN_BAD_ROWS:]
            say_json_lines(good)
            good_count += len(good)
            bad_count += len(batch) - len(good)
            bar.update(len(batch))
    note(f"Recorded {counted(good_count, 'line')}.")
    return report_bad_rows([f"{entry.origin}: {entry.reason}" for entry in bad], bad_count)


def service_rules(settings: Settings) -> tuple[Scale | None, Actions]:
    """The scale and actions that the instances have published, if that can be read; else ours."""
    from toprecs.stream.kafka.cluster import open_cluster
    from toprecs.stream.kafka.settings import KafkaRefused
    from toprecs.stream.kafka.shared import SharedSettings, about

    shared, published = SharedSettings(settings.kafka), None
    with open_cluster(settings.kafka) as cluster, suppress(KafkaRefused):
        if ratings := cluster.describe(settings.kafka.ratings):
            shared.refresh(cluster)
            published = shared.values.get(about(ratings, "scale"))
    if not (ratings and published):
        return settings.scale, Actions(settings.actions)
    low, high = published
    if settings.scale not in (None, (low, high)):
        raise InvalidInput(
            f"the service's scale is {low:g} to {high:g}, and `scale` names another; "
            "leave it out, or check --kafka and --prefix"
        )
    return (low, high), Actions(Actions().unknown_of(shared.actions(ratings)))


def send(settings: Settings, batches: Iterable[Sequence[Event | Login]]) -> None:
    """Put checked entries on their topics, and return once Kafka has acknowledged them all.

    Each batch is on its way before the next is asked for, so a slow iterator sets the pace.
    """
    from toprecs.stream.kafka.cluster import open_cluster
    from toprecs.stream.kafka.sender import Sender

    with open_cluster(settings.kafka) as cluster:
        cluster.create_missing([settings.kafka.ratings, settings.kafka.logins])
    with Sender(settings.kafka, SEND_PATIENCE, batch_size=2**18) as sender:
        for batch in batches:
            sender.send_entries(batch)
        sender.flush()
