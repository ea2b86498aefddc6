"""The options that commands share. Every command takes every setting as a flag."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import click
import msgspec
from msgspec import inspect

from toprecs.output import sentence
from toprecs.settings import Setting, definitions, load_settings
from toprecs.state.parameters import Parameters

ENGINE = Parameters.__struct_fields__
KAFKA = ("kafka.servers", "kafka.prefix")

_METAVARS = {"data": "DIR", "kafka.servers": "HOST:PORT", "scale": "LOW,HIGH", "memory": "SIZE"}
_METAVARS["actions"] = "NAME=WEIGHT,..."


def flag(setting: Setting) -> str:
    """The setting's flag: `half_life` is --half-life, and `kafka.prefix` is --prefix."""
    name = "kafka" if setting.name == "kafka.servers" else setting.name.removeprefix("kafka.")
    return "--" + name.replace("_", "-")


def _option(setting: Setting, shown: bool) -> click.Option:
    choices = [kind.values for kind in setting.kinds if isinstance(kind, inspect.LiteralType)]
    number = setting.takes((inspect.IntType, inspect.FloatType))
    metavar = "|".join(map(str, choices[0])) if choices else "N" if number else "TEXT"
    if setting.takes(inspect.BoolType):
        names = [f"{flag(setting)}/--no-{flag(setting)[2:]}", setting.variable.lower()]
        return click.Option(
            names, default=None, help=sentence(setting.description), hidden=not shown
        )
    default = (
        ""
        if setting.default in (None, (), msgspec.NODEFAULT)
        else f"  [default: {setting.default}]"
    )
    return click.Option(
        [flag(setting), setting.variable.lower()],
        metavar=_METAVARS.get(setting.name, metavar),
        help=sentence(setting.description) + default,
        hidden=not shown,
    )


class _Command(click.Command):
    def __init__(self, *arguments: Any, shows: Collection[str], **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        own = {name for parameter in self.params for name in parameter.opts}
        self._flags = [setting for setting in definitions().values() if flag(setting) not in own]
        self._flags.sort(key=lambda setting: setting.name != "data")
        self.params += [_option(setting, setting.name in shows) for setting in self._flags]
        config = click.Option(["--config"], metavar="FILE", help="A TOML file of settings.")
        self.params.append(config)

    def invoke(self, ctx: click.Context) -> Any:
        given = {setting.name: ctx.params.pop(setting.variable.lower()) for setting in self._flags}
        config = ctx.params.pop("config")
        keywords = {name: text for name, text in given.items() if text is not None}
        ctx.params["settings"] = load_settings(keywords, Path(config) if config else None)
        return super().invoke(ctx)


def command(*shows: str) -> Callable[[Callable[..., int | None]], click.Command]:
    """Make a command of a function that takes `settings` and may return an exit status.

    Its help lists the settings named here. An option of its own wins over a setting's flag.
    """
    return click.command(cls=_Command, shows=shows)


def parse_columns(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> Any:
    """Roles and their columns, from such text as user=customer,item=sku. A role may recur."""
    pairs = [pair.partition("=") for text in given for pair in text.split(",")]
    if not all(role and column for role, _, column in pairs):
        raise click.BadParameter("write it as user=customer,item=sku.")
    columns: dict[str, list[str]] = {}
    for role, _equals, column in pairs:
        columns.setdefault(role.strip(), []).append(column)
    return {role: names if names[1:] else names[0] for role, names in columns.items()} or None


columns_option = click.option(
    "--columns",
    multiple=True,
    callback=parse_columns,
    metavar="ROLE=NAME,...",
    help="Which columns hold the user, item, rating, action and time, as user=customer,item=sku.",
)
mapping_option = click.option(
    "--mapping",
    metavar="NAME",
    help="Read nested records as segment, ga4 or snowplow, or like the source with this topic.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, not a table.")
