"""The `toprecs` command: finds the command asked for, and turns its faults into one line."""

import io
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module

import click

from toprecs.output import FAILED, INTERRUPTED, PIPE_CLOSED, note
from toprecs.stream.errors import ToprecsError, closest

# Each command is the function of its name in a module of `toprecs.cli`.
MODULES = {
    "demo": ["demo"],
    "init": ["init"],
    "changes": ["load", "rate", "track", "merge", "unrate", "describe", "forget"],
    "ranking": ["evaluate", "train"],
    "queries": ["recommend", "similar", "together", "again", "popular", "rank", "predict"],
    "report": ["report"],
    "kafka": ["serve", "record"],
    "peek": ["peek"],
    "replay": ["replay"],
    "operations": ["status", "export", "verify", "backup", "restore", "purge"],
}
_HOMES = {name: module for module, names in MODULES.items() for name in names}
_SWITCHES = "--json", "--help", "--dashboard", "--purge", "--repeats", "--no-repeats"


class _Commands(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Options that stand before the command are the command's."""
        words = iter(enumerate(args))
        for place, word in words:
            if word in _HOMES:
                return super().parse_args(ctx, [word, *args[:place], *args[place + 1 :]])
            if not word.startswith("-"):
                return super().parse_args(ctx, [word])  # Which names the right command.
            if word == "-k" or (
                word.startswith("--") and "=" not in word and word not in _SWITCHES
            ):
                next(words, None)
        return super().parse_args(ctx, args)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_HOMES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in _HOMES:
            close = closest(cmd_name, _HOMES)
            advice = f" Did you mean '{close}'?" if close else ""
            ctx.fail(f"No such command '{cmd_name}'.{advice}")
        module = import_module(f"toprecs.cli.{_HOMES[cmd_name]}")
        command: click.Command = getattr(module, cmd_name)
        return command


@click.group(
    cls=_Commands,
    invoke_without_command=True,
    subcommand_metavar="COMMAND [ARGS]...",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="New here? Run `toprecs demo`. `toprecs COMMAND --help` explains one command.",
)
@click.version_option(package_name="toprecs", message="toprecs %(version)s")
@click.option("--data", metavar="DIR", expose_value=False, help="The store's folder.")
@click.option("--config", metavar="FILE", expose_value=False, help="A TOML file of settings.")
@click.pass_context
def toprecs(context: click.Context) -> None:
    """A streaming recommender that tunes itself to your clickstream."""
    if context.invoked_subcommand is None:
        click.echo(context.get_help())


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        given = list(sys.argv[1:] if arguments is None else arguments)
        with _heeding_ctrl_c(), toprecs.make_context("toprecs", given) as context:
            return toprecs.invoke(context) or 0
    except click.exceptions.Exit as finished:
        return finished.exit_code
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "toprecs"
        note(f"toprecs: {' '.join(error.format_message().split())} See `{command} --help`.")
        return error.exit_code
    except (KeyboardInterrupt, click.Abort):
        return INTERRUPTED
    except BrokenPipeError:
        _drop_output()
        return PIPE_CLOSED
    except OSError as error:
        _drop_output()
        place = f"{error.filename}: " if error.filename else ""
        note(f"toprecs: {place}{error.strerror or error}")
    except MemoryError:
        note("toprecs: out of memory; lower the `memory` setting, or use a larger machine")
    except (ToprecsError, click.ClickException) as error:
        note(f"toprecs: {error}")
    return FAILED


@contextmanager
def _heeding_ctrl_c() -> Iterator[None]:
    """Ctrl-C inside a callback of numba's compiler is printed and lost, or derails the compiler."""
    usual = sys.unraisablehook
    repeats: list[threading.Timer] = []

    def hook(lost: "sys.UnraisableHookArgs") -> None:
        if lost.exc_type is KeyboardInterrupt:
            repeats.append(threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]))
            repeats[-1].start()
        else:
            usual(lost)

    sys.unraisablehook = hook
    try:
        yield
    finally:
        sys.unraisablehook = usual
        for repeat in repeats:
            repeat.cancel()
        if repeats:
            raise KeyboardInterrupt


def _drop_output() -> None:
    """Python flushes again on its way out, and would complain again."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
