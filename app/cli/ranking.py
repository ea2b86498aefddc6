"""Commands for learned rankers: compare them, and train one."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from toprecs.cli.folder import from_service, writing
from toprecs.cli.inputs import INPUTS
from toprecs.cli.options import ENGINE, columns_option, command, json_option, mapping_option
from toprecs.output import counted, note, report_bad_rows, say, say_json, sentence
from toprecs.ranking.registry import MODELS, check_name, parse_options
from toprecs.settings import Settings
from toprecs.stream.blend import BLEND, Check, Untrainable

if TYPE_CHECKING:
    from toprecs.consumers.engine import Engine

_TUNABLE = [name for name in ENGINE if name not in ("ranker", "retention", "erase_within")]
_RANKERS = f"The rankers are {', '.join(MODELS)}."


def _rankers(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> list[str]:
    """Commas part rankers, and also the options of one: ease,mf:factors=8,epochs=5."""
    rankers: list[str] = []
    for part in filter(None, map(str.strip, ",".join(given).split(","))):
        if rankers and "=" in part and ":" not in part:
            rankers[-1] += f",{part}"
        else:
            rankers.append(part)
    return rankers


def _plot(_: click.Context, __: click.Parameter, path: Path | None) -> Path | None:
    """Refuse now what would fail only after the long work."""
    if path is not None:
        from toprecs.ranking.evaluation.results import optional

        kinds = optional("matplotlib.backend_bases", "a plot").FigureCanvasBase.filetypes
        if path.suffix[1:].lower() not in kinds or not path.parent.is_dir():
            raise click.BadParameter("name a .png, .svg or .pdf file in a folder that exists.")
    return path


@command(*_TUNABLE)
@click.argument("file", type=INPUTS)
@click.argument("named", nargs=-1, callback=_rankers, metavar="[RANKER]...")
@click.option(
    "--rankers",
    "--ranker",
    multiple=True,
    callback=_rankers,
    metavar="NAME,...",
    help="Which to compare; options go as mf:factors=8.  [default: blend,ease,slim,bpr,mf]",
)
@click.option(
    "--split",
    type=click.Choice(["stream", "time", "random", "test-then-train"]),
    default="stream",
    show_default=True,
    help="Stream the newest fifth; hold it out, or a random fifth; or stream the second half.",
)
@click.option("-k", "--k", default=10, show_default=True, help="The lists' length.")
@click.option("--seed", default=0, help="For the split, the samples and the models.")
@click.option("--relevant", type=float, help="The lowest rating that counts as a hit.")
@click.option("--action", metavar="NAME", help="Count only this action as a hit, such as purchase.")
@click.option(
    "--logins",
    type=int,
    help="Sample at most this many.  [default: 5000; or 50000 for other splits]",
)
@click.option(
    "--refits", type=int, help="Trainings along a stream.  [default: 1; or 20 for test-then-train]"
)
@click.option("--shards", default=1, help="Split the users, to see what that many shards cost.")
@click.option("--items", type=INPUTS, multiple=True, help="Tags, for the rankers that use them.")
@click.option("--trust", type=INPUTS, help="Who trusts whom, for trustsvd.")
@columns_option
@mapping_option
@json_option
@click.option(
    "--plot",
    type=click.Path(dir_okay=False, path_type=Path),
    callback=_plot,
    help="Also draw the results in this file.",
)
def evaluate(
    settings: Settings,
    file: Path,
    rankers: list[str],
    named: list[str],
    items: tuple[Path, ...],
    as_json: bool,
    plot: Path | None,
    **plan: Any,
) -> int:
    """Compare rankers on a file of ratings or actions. The store is not touched."""
    from toprecs import evaluation
    from toprecs.stream.sources.decoder import decoder_of

    # Only the settings that were chosen, since the random split has defaults of its own.
    source = click.get_current_context().get_parameter_source
    given = {
        name: getattr(settings, name)
        for name in _TUNABLE
        if getattr(settings, name) != getattr(Settings(), name)
        or source(f"toprecs_{name}") == click.core.ParameterSource.COMMANDLINE
    }
    if plan["mapping"]:
        plan["mapping"] = decoder_of(plan["mapping"], settings.kafka.sources).source
    results = evaluation.evaluate(
        file, rankers + named or None, items=items or None, **plan, **given
    )
    if as_json:
        say_json(results)
    else:
        for line in results.lines():
            say(line)
    if plot:
        results.plot(plot)
    return report_bad_rows(results.bad_rows, results.bad_count)


@command("data", "memory")
@click.argument("words", nargs=-1, metavar="[RANKER [OPTION=VALUE]...]")
# These are settings too, but here they can only mean a ranker's options.
@click.option("--neighbours", hidden=True)
@click.option("--shrinkage", hidden=True)
@click.option("--damping", hidden=True)
def train(settings: Settings, words: tuple[str, ...], **flags: str | None) -> None:
    """Train the blend on the store's history; or a ranker, as in: toprecs train mf factors=64."""
    if words in ((), (BLEND,)) and not any(flags.values()):
        started, kind = time.perf_counter(), Check | str
        if outcome := from_service(settings, kind, "train blend"):  # type: ignore[arg-type]
            return _report_blend(outcome, started)
        with writing(settings) as engine:
            return train_blend(engine)
    given = sorted(_assignments(words), key=lambda word: "=" in word.partition(":")[0])
    ranker, *assignments = given or [BLEND]
    if ranker == BLEND or "=" in ranker.partition(":")[0]:
        raise click.UsageError("The blend has no options; name the ranker that these are for.")
    name, _, attached = ranker.partition(":")  # As `evaluate` writes them.
    check_name(name)
    options = parse_options([attached, *assignments])
    options |= {key: value for key, value in flags.items() if value is not None}
    started = time.perf_counter()
    if (ratings := from_service(settings, int, "train", name, options)) is None:
        with writing(settings) as engine:
            started = time.perf_counter()
            ratings = engine.admin.train(name, options)
    say(f"Trained {name} on {counted(ratings, 'rating')} in {time.perf_counter() - started:.1f} s.")


def train_blend(engine: "Engine") -> None:
    """Train the blend, and say how its check went or why there is none."""
    started = time.perf_counter()
    try:
        _report_blend(engine.train_blend(), started)
    except Untrainable as reason:
        _report_blend(str(reason), started)


def _report_blend(check: Check | str, started: float) -> None:
    if isinstance(check, str):
        return note(sentence(check))
    say(f"Trained the blend in {time.perf_counter() - started:.1f} s.")
    say(f"Without repeats: {check.new}.")
    say(f"With repeats: {check.repeats}.")


def _assignments(words: tuple[str, ...]) -> list[str]:
    """`--factors 64` means factors=64."""
    rest = iter(words)
    return [
        (word if "=" in word or word[0:1] != "-" else f"{word}={next(rest, '')}").lstrip("-")
        for word in rest
    ]


evaluate.epilog = train.epilog = _RANKERS
train.context_settings["ignore_unknown_options"] = True
