"""`replay`: a file into Kafka, or through the consumers with no broker."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from toprecs.cli.inputs import INPUT, read_source, report_left_out, require_input, source_options
from toprecs.cli.options import ENGINE, KAFKA, command
from toprecs.output import FAILED, counted, note, report_bad_rows, say, say_json
from toprecs.settings import Settings
from toprecs.stream.actions import Actions
from toprecs.stream.batching import batched, paced
from toprecs.stream.errors import InvalidInput
from toprecs.stream.events import DEFAULT_SCALE
from toprecs.stream.logins import Login

if TYPE_CHECKING:
    from toprecs.stream.files.recording import Entry

_PACE = click.FloatRange(1e-6, 1e12)


@command(*KAFKA, *ENGINE)
@source_options
@click.option("--expect", type=INPUT, help="Saved answers: print only how the new ones differ.")
@click.option("--rate", type=_PACE, metavar="N", help="With --kafka: N entries a second.")
@click.option("--speed", type=_PACE, metavar="N", help="With --kafka: N times as fast as recorded.")
def replay(
    settings: Settings, expect: Path | None, rate: float | None, speed: float | None, **given: Any
) -> int:
    """Send a file to Kafka, or answer its logins with no broker.

    With --kafka, a ratings file or a recording goes into the topics. Without, each login of a
    recording is answered from exactly the lines before it, and no store is read or changed.
    """
    require_input(given)
    # Only the flag sends, so that a test run under production's settings stays a test.
    asked = click.get_current_context().get_parameter_source("toprecs_kafka_servers")
    if asked is ParameterSource.COMMANDLINE:
        if expect:
            raise click.UsageError("--expect needs no broker: leave --kafka out.")
        return _send(settings, given, rate, speed)
    if rate or speed:
        raise click.UsageError("--rate and --speed need --kafka.")
    return _answer(settings, given, expect)


def _send(
    settings: Settings, given: dict[str, Any], rate: float | None, speed: float | None
) -> int:
    from toprecs.cli.kafka import send, service_rules

    source, tally = read_source(given, settings, *service_rules(settings)), Counter[str]()
    batches = paced(source, rate=rate, speed=speed) if rate or speed else batched(source, 200_000)
    send(settings, _tallied(batches, tally, source.total))
    say(
        f"Sent {counted(tally['events'], 'event')} to {settings.kafka.ratings}"
        + f" and {counted(tally['logins'], 'login')} to {settings.kafka.logins}"
        * ("logins" in tally)
        + "."
    )
    return report_left_out(source)


def _answer(settings: Settings, given: dict[str, Any], expect: Path | None) -> int:
    from toprecs.testing import differences, read_saved, scratch_playback

    saved = read_saved(expect) if expect else []
    scale, actions = settings.scale or DEFAULT_SCALE, Actions(settings.actions)
    source = read_source(given, settings, scale, actions, replaying=True)
    tally = Counter[str]()
    nothing_asked = InvalidInput(
        "the file holds no login to answer; to import its ratings, add --kafka HOST:PORT "
        "or use `toprecs load`"
    )
    if not source.recording:
        raise nothing_asked
    for event in source.catalogue:  # `--items` and `--trust` come before all that was recorded.
        event.time = event.time or 0.0
    lines: list[str] = []
    with scratch_playback(settings, source.scale) as playback:
        batches = _tallied(batched(source, 10_000), tally, None)
        replies = playback.play(entry for batch in batches for entry in batch)
        if expect:
            lines = differences(saved, replies)
        else:
            for reply in replies:
                say_json(reply)
    status = report_bad_rows(source.bad_rows, source.bad_count)
    if not tally["logins"]:
        raise nothing_asked
    for line in lines:
        say(line)
    if expect and not lines:
        note(f"As expected: {counted(tally['logins'], 'answer')}.")
    return FAILED if lines else status


def _tallied(
    batches: "Iterable[list[Entry]]", tally: Counter[str], total: int | None
) -> "Iterator[list[Entry]]":
    from toprecs.stream.progress import progress

    with progress("replaying", total) as bar:
        for batch in batches:
            tally.update("logins" if isinstance(entry, Login) else "events" for entry in batch)
            yield batch
            bar.update(len(batch))
