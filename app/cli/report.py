"""The command that says how shelves and their variants have done."""

from typing import TYPE_CHECKING

import click

from toprecs.cli.folder import reading
from toprecs.cli.options import command, json_option
from toprecs.output import counted, note, say, say_json, table
from toprecs.settings import Settings

if TYPE_CHECKING:
    from toprecs.consumers.report import Result


@command("data")
@click.option("--shelf", metavar="NAME", help="Only this shelf.")
@click.option("--days", type=float, help="Only the last so many days of events.")
@json_option
def report(settings: Settings, shelf: str | None, days: float | None, as_json: bool) -> None:
    """Show each variant's click and purchase rates, even while serving."""
    with reading(settings, for_lists=False) as engine:
        results = engine.report(shelf, days)
    if as_json:
        return say_json(results)
    if not results:
        return note("No event cites a shelf. Send impressions and clicks with their `shelf`.")
    click.echo(table(results.rows(), results.HEADERS, " ".join(results.COUNTS)))
    for result in results:
        _remark(result)


def _remark(result: "Result") -> None:
    name = f"{result.shelf}, {result.variant}" if result.variant else result.shelf
    for what, change in (("click", result.click_change), ("purchase", result.purchase_change)):
        if change:
            verdict = "higher than" if change.low > 0 else "lower than" if change.high < 0 else ""
            say(
                f"{name}: the {what} rate is {verdict or 'not clearly different from'} that of "
                f"{result.baseline} ({100 * change.low:+.2f} to {100 * change.high:+.2f} points)."
            )
    if result.users and not (result.click_rate and result.purchase_rate):
        note(f"{name}: rates need an `impression` event for each item that is shown.")
    if result.crossed:
        note(f"{name}: {counted(result.crossed, 'user')} also saw another variant.")
