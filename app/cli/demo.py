"""`demo`: ratings and logins through the real consumers, with no broker and no download."""

import sys
from collections.abc import Callable
from typing import Any

import click

from toprecs.cli.inputs import read_source, source_options
from toprecs.cli.options import ENGINE, command
from toprecs.output import note, report_bad_rows, say
from toprecs.settings import Settings
from toprecs.stream.actions import Actions

PAUSE = 2.0


@command(*ENGINE, "port")
@source_options
@click.option("--story", type=click.Choice(["films", "shop"]), help="Tell only this one.")
@click.option("--user", help="With FILE: the user to follow.")
@click.option("--dashboard", is_flag=True, help="Keep the stream running, behind the dashboard.")
@click.option("--browser/--no-browser", default=None, help="Whether to open the dashboard.")
@click.option(
    "--pause",
    type=click.FloatRange(0, 3600),
    metavar="SECONDS",
    help=f"Between the steps.  [default: {PAUSE} on a terminal]",
)
def demo(
    settings: Settings,
    story: str | None,
    user: str | None,
    dashboard: bool,
    browser: bool | None,
    pause: float | None,
    **given: Any,
) -> int:
    """Watch a list change as events stream in. Needs no broker.

    It runs on generated films and a generated shop, or on FILE, and leaves no store behind.
    """
    if not given["file"] and (user or any(given.values())):
        raise click.UsageError("--user, --items, --trust and --columns need a FILE.")
    if given["file"] and story:
        raise click.UsageError("--story runs on generated data, so it takes no FILE.")
    source = (
        read_source(given, settings, settings.scale, Actions(settings.actions))
        if given["file"]
        else None
    )
    from toprecs.demo.sample import SCALE
    from toprecs.demo.shop import ShopStory
    from toprecs.demo.story import FileStory, FilmStory, Stage, Story, serve
    from toprecs.testing import scratch_playback

    if dashboard:
        from toprecs.http import server

        server.check(settings)
    watched = sys.stdout.isatty()
    pause = (PAUSE if watched and not dashboard else 0.0) if pause is None else pause
    generated: dict[str, Callable[[], Story]] = {"films": FilmStory, "shop": ShopStory}
    names = [story] if story else generated
    try:
        stories = [FileStory(source, user)] if source else [generated[name]() for name in names]
    finally:
        status = report_bad_rows(source.bad_rows, source.bad_count) if source else 0
    for told in stories:
        own = told.settings(settings)
        with scratch_playback(own, source.scale if source else SCALE) as playback:
            told.tell(Stage(playback, told.user, pause))
            if dashboard and told is stories[-1]:
                serve(playback, told, own, watched if browser is None else browser)
            else:
                say()
    if not dashboard:
        note("Next: `toprecs demo --dashboard` shows the stream live, and `toprecs demo FILE`")
        note("runs on your own events. `toprecs load FILE` keeps them for `toprecs recommend`.")
    return status
