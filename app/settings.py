"""Every setting, defined once for keywords, a TOML file, TOPRECS_* variables and flags."""

import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Meta, Struct, inspect

from toprecs.state.parameters import Parameters
from toprecs.stream.errors import InvalidInput, advice, closest
from toprecs.stream.kafka.settings import KafkaSettings
from toprecs.stream.values import UNDECODABLE, decode_json, plain

PREFIX = "TOPRECS_"
CONFIG_VARIABLE = f"{PREFIX}CONFIG"
_SHORT_NAMES = {"kafka": "kafka.servers", "shards": "kafka.shards", "shard": "kafka.shard"}
# Kubernetes sets these in every pod beside a Service that is named toprecs.
_SERVICE_LINK = re.compile(r"\w*_(SERVICE_(HOST|PORT\w*)=|PORT_\d+_\w+=|PORT=tcp://)")


class Settings(Parameters, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The engine's parameters, and how a command or the service runs."""

    data: Annotated[
        str, Meta(min_length=1, description="the folder that holds the command line's store")
    ] = "toprecs-data"
    kafka: KafkaSettings = msgspec.field(default_factory=KafkaSettings)
    fresh_wait: Annotated[
        float, Meta(ge=0, le=3600, description="seconds that a login waits for earlier ratings")
    ] = 1.0
    login_ttl: Annotated[
        Annotated[float, Meta(gt=0)] | None,
        Meta(description="seconds after which a waiting login is answered `expired`"),
    ] = None
    scoring: Annotated[
        float,
        Meta(
            ge=0, le=0.5, description="the share of its time that the service scores its lists in"
        ),
    ] = 0.02
    host: Annotated[
        str, Meta(min_length=1, description="the HTTP address; all but loopback need a token")
    ] = "127.0.0.1"
    port: Annotated[
        Annotated[int, Meta(ge=0, le=65535)] | None,
        Meta(description="the HTTP port, by default 8000; 0 takes any free one"),
    ] = None
    token: Annotated[
        Annotated[str, Meta(min_length=1)] | None,
        Meta(description="the bearer token that HTTP requests must carry"),
    ] = None
    read_token: Annotated[
        Annotated[str, Meta(min_length=1)] | None,
        Meta(description="a bearer token that only gets lists and metrics"),
    ] = None
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"], Meta(description="the least that is logged")
    ] = "info"
    log_format: Annotated[
        Literal["auto", "json", "text"],
        Meta(description="how logs are written; auto is text on a terminal and JSON elsewhere"),
    ] = "auto"

    def __rich_repr__(self) -> Iterator[tuple[str, Any]]:  # type: ignore[override]
        for name in self.__struct_fields__:
            value = getattr(self, name)
            yield name, "<hidden>" if name.endswith("token") and value else value

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in self.__rich_repr__())
        return f"Settings({fields})"


class Setting(NamedTuple):
    """One setting. The `name` of one in the `[kafka]` table is `kafka.prefix`, say."""

    name: str
    annotation: Any
    kinds: tuple[inspect.Type, ...]
    description: str
    default: Any

    @property
    def variable(self) -> str:
        """Its environment variable."""
        return PREFIX + self.name.replace(".", "_").upper()

    def takes(self, kind: type | tuple[type, ...]) -> bool:
        """Whether a value may be of this kind."""
        return any(isinstance(own, kind) for own in self.kinds)


@cache
def definitions() -> dict[str, Setting]:
    """Every setting, by name."""
    return {setting.name: setting for setting in _define(Settings, "")}


def _define(table: type[Struct], prefix: str) -> Iterator[Setting]:
    for field in msgspec.structs.fields(table):
        kind, description = inspect.type_info(field.type), ""
        if isinstance(kind, inspect.Metadata):
            description = (kind.extra_json_schema or {}).get("description", "")
            kind = kind.type
        if isinstance(kind, inspect.StructType):
            yield from _define(kind.cls, f"{field.name}.")
        else:
            kinds = kind.types if isinstance(kind, inspect.UnionType) else (kind,)
            yield Setting(prefix + field.name, field.type, kinds, description, field.default)


def load_settings(keywords: Mapping[str, Any], config: Path | None = None) -> Settings:
    """Keywords win over TOPRECS_* variables, which win over the file, which wins over defaults."""
    return checked_settings(given_settings(keywords, config))


def given_settings(keywords: Mapping[str, Any], config: Path | None) -> dict[str, Any]:
    """The values that were given in any way, by name."""
    config = config or (Path(path) if (path := os.environ.get(CONFIG_VARIABLE)) else None)
    values = _from_file(Path(config)) if config else {}
    for stronger in (_from_environment(), _checked(plain(keywords), "")):
        actions = values.get("actions", {}) | stronger.get("actions", {})
        values |= stronger | ({"actions": actions} if actions else {})
    return values


def checked_settings(values: Mapping[str, Any]) -> Settings:
    nested: dict[str, Any] = {}
    for name, value in values.items():
        table, _, key = name.rpartition(".")
        (nested.setdefault(table, {}) if table else nested)[key] = value
    try:
        return msgspec.convert(nested, Settings)
    except msgspec.ValidationError as error:
        raise InvalidInput(str(error)) from None


def _from_file(path: Path) -> dict[str, Any]:
    try:
        return _checked(tomllib.loads(path.read_text("utf-8-sig")), f"{path}: ")
    except OSError as error:
        raise InvalidInput(f"cannot read the settings in {path}: {error.strerror}") from None
    except (tomllib.TOMLDecodeError, UnicodeError, RecursionError) as error:
        raise InvalidInput(f"{path} is not TOML: {error}") from None


def _from_environment() -> dict[str, Any]:
    settings = {setting.variable: setting for setting in definitions().values()}
    settings |= {
        PREFIX + name.upper(): definitions()[f"kafka.{name}"] for name in ("shards", "shard")
    }
    values = {}
    for variable, text in os.environ.items():
        if not variable.startswith(PREFIX) or variable == CONFIG_VARIABLE or not text:
            continue
        if _SERVICE_LINK.match(f"{variable}={text}"):
            continue
        if variable not in settings:
            raise InvalidInput(_unknown(variable, list(settings), PREFIX))
        values[settings[variable].name] = _convert(settings[variable], text, f"{variable}: ")
    return values


def _checked(table: Mapping[str, Any], place: str, prefix: str = "") -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in table.items():
        name = f"{prefix}{key}"
        if name == "kafka" and isinstance(value, Mapping):
            values |= _checked(value, place, "kafka.")
            continue
        name = _SHORT_NAMES.get(name, name)
        if name not in definitions():
            raise InvalidInput(place + _unknown(name, list(definitions())))
        values[name] = _convert(definitions()[name], value, place)
    return values


def _unknown(name: str, names: list[str], prefix: str = "") -> str:
    bare = name.removeprefix(prefix)
    known = [own.removeprefix(prefix) for own in names]
    misplaced = [own for own in known if re.sub("(?i)^kafka[._]", "", own) == bare.split(".")[-1]]
    close = misplaced[0] if misplaced else closest(bare, known, 0.7)
    hint = advice(prefix + close, names) if close else f"there are {', '.join(names)}"
    return f"`{name}` is not a setting; {hint}"


def _number_or_text(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def _convert(setting: Setting, value: Any, place: str) -> Any:
    """Flags and variables hold only text, and TOML has no null: read `1,5` and `none`."""
    if isinstance(value, os.PathLike) or (setting.name == "data" and isinstance(value, str)):
        value = os.path.expanduser(value)  # noqa: PTH111  A Path would turn "" into ".".
    elif isinstance(value, str):
        is_none, is_text = value.lower() == "none", setting.takes(inspect.StrType)
        if is_none and setting.name == "ranker":
            value = "neighbours"
        elif is_none and setting.takes(inspect.NoneType) and not is_text:
            value = None
        elif setting.name == "kafka.sources":
            with suppress(msgspec.DecodeError):
                value = msgspec.json.decode(value)
        elif setting.name == "shelves":
            with suppress(*UNDECODABLE):
                value = decode_json(value)
        elif setting.takes(inspect.DictType):
            pairs = (pair.partition("=") for pair in value.split(",") if pair)
            value = {name.strip(): _number_or_text(text.strip()) for name, _, text in pairs}
        elif setting.takes((inspect.TupleType, inspect.CollectionType)):
            value = [part.strip() for part in value.split(",")]
    try:
        return msgspec.convert(value, setting.annotation, strict=False)
    except msgspec.ValidationError as error:
        choices = [kind.values for kind in setting.kinds if isinstance(kind, inspect.LiteralType)]
        hint = ", ".join(map(str, choices[0])) if choices else setting.description
        hint = f"{hint}, such as 1,5" if setting.name == "scale" else hint
        raise InvalidInput(f"{place}setting `{setting.name}`: {error} ({hint})") from None
