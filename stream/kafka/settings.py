"""Where the topics are, what they are called, and what can go wrong on the way to them."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from toprecs.stream.errors import InvalidInput, ToprecsError
from toprecs.stream.shards import MAX_SHARDS, Shard
from toprecs.stream.sources.settings import SourceSettings

SECRETS = ("sasl_plain_password", "ssl_password", "registry_auth")


class KafkaUnavailable(ToprecsError):
    """Kafka did not answer. Trying again may help."""


class KafkaRefused(ToprecsError):
    """Kafka refused a credential, a permission or a record. Trying again will not help."""


class GapError(ToprecsError):
    """The store no longer matches a topic, so answers would be silently wrong."""


class KafkaSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The `[kafka]` table. Its security options have kafka-python's names and bind every client."""

    servers: Annotated[str | None, Meta(description="brokers, as HOST:PORT,HOST:PORT")] = None
    prefix: Annotated[str, Meta(description="what the topics' names start with")] = "toprecs."
    group: Annotated[
        str | None, Meta(description="the group that shares logins; by default the prefix + serve")
    ] = None
    partitions: Annotated[
        Annotated[int, Meta(ge=1, le=10_000)] | None,
        Meta(
            description="partitions of each topic that is created; by default 6, or to suit shards"
        ),
    ] = None
    shards: Annotated[
        int, Meta(ge=1, le=MAX_SHARDS, description="how many shards the users are split between")
    ] = 1
    shard: Annotated[
        Annotated[int, Meta(ge=0)] | None,
        Meta(description="which of those this instance holds, counted from 0"),
    ] = None
    replicas: Annotated[
        Annotated[int, Meta(ge=1, le=100)] | None,
        Meta(description="copies of each topic that is created; by default one a broker, up to 3"),
    ] = None
    session_timeout: Annotated[
        float, Meta(ge=1, le=300, description="seconds until a dead instance's logins move on")
    ] = 10.0
    sources: Annotated[
        tuple[SourceSettings, ...], Meta(description="other programs' topics to read; as JSON")
    ] = ()
    registry_auth: Annotated[
        str | None, Meta(description="USER:PASSWORD for the sources' schema registry")
    ] = None
    registry_cafile: Annotated[
        str | None, Meta(description="PEM authorities to trust for that registry")
    ] = None
    from_oldest: Annotated[
        bool, Meta(description="let an empty store start from what the topics still hold")
    ] = False
    skip_damaged: Annotated[
        bool, Meta(description="put batches that fail their checksum on `rejected`, and go on")
    ] = False
    replace_scale: Annotated[
        bool, Meta(description="make this instance's scale the one that all must have")
    ] = False
    security_protocol: Annotated[
        Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"],
        Meta(description="how to reach the brokers"),
    ] = "PLAINTEXT"
    sasl_mechanism: Annotated[
        Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"],
        Meta(description="how to sign in"),
    ] = "PLAIN"
    sasl_plain_username: Annotated[str | None, Meta(description="for PLAIN and SCRAM")] = None
    sasl_plain_password: Annotated[str | None, Meta(description="for PLAIN and SCRAM")] = None
    sasl_oauth_token_file: Annotated[
        str | None, Meta(description="for OAUTHBEARER; read again at each connection")
    ] = None
    sasl_oauth_extensions: Annotated[
        str | None, Meta(description="for OAUTHBEARER, as NAME=VALUE,NAME=VALUE")
    ] = None
    ssl_cafile: Annotated[
        str | None, Meta(description="PEM authorities to trust in place of the system's")
    ] = None
    ssl_certfile: Annotated[str | None, Meta(description="the client's PEM certificate")] = None
    ssl_keyfile: Annotated[str | None, Meta(description="the client's PEM key")] = None
    ssl_password: Annotated[str | None, Meta(description="the password of that key")] = None
    ssl_crlfile: Annotated[str | None, Meta(description="a PEM list of revocations")] = None

    def __post_init__(self) -> None:
        for server in self.addresses:
            parts = re.fullmatch(r"(?:[\w.-]+|\[[\w:.%]+\])(?::(\d{1,5}))?", server)
            if not parts or int(parts[1] or 0) > 65_535:
                # Not quoted: a mistaken URL may hold a password.
                raise InvalidInput("Kafka's servers must be given as HOST:PORT,HOST:PORT")
        if not re.fullmatch(r"[A-Za-z0-9._-]{0,200}", self.prefix):
            raise InvalidInput("`prefix` takes up to 200 letters, digits, dots, dashes and `_`")
        own = [self.logins, self.recommendations, self.rejected, self.shared, self.relayed]
        for name in self.followed[1:]:
            if [*own, *self.followed].count(name) > 1:
                raise InvalidInput(f"the source `{name}` is given twice, or is one of our topics")
        extensions = self.sasl_oauth_extensions
        if extensions and not re.fullmatch(r"(\s*[A-Za-z]+=[^,\s\x00-\x1f]+\s*(,|$))+", extensions):
            raise InvalidInput("`sasl_oauth_extensions` must be given as NAME=VALUE,NAME=VALUE")
        if (self.shard or 0) >= self.shards:
            raise InvalidInput(
                f"`shard` counts from 0, and must be less than `shards`, which is {self.shards}"
            )
        if self.partitions and self.partitions % self.shards:
            raise InvalidInput(
                f"{self.partitions} partitions do not suit {self.shards} shards; set `partitions` "
                f"to a multiple of {self.shards}, such as {self.suiting(self.partitions)}"
            )
        self._check_security()

    def suiting(self, partitions: int) -> int:
        """The fewest partitions, from that many up, that the shards can share evenly."""
        return -(-partitions // self.shards) * self.shards

    def _check_security(self) -> None:
        """An option that the protocol ignores would leave a user less safe than they think."""
        for name in self.__struct_fields__:
            layer = name.partition("_")[0].upper()
            given = getattr(self, name) and name != "sasl_mechanism"
            if given and layer in ("SASL", "SSL") and layer not in self.security_protocol:
                raise InvalidInput(f"`{name}` needs a `security_protocol` with {layer} in it")
        if "SASL" in self.security_protocol:
            needed = ["sasl_plain_username", "sasl_plain_password"]
            for name in ["sasl_oauth_token_file"] if "OAUTH" in self.sasl_mechanism else needed:
                if not getattr(self, name):
                    raise InvalidInput(f"signing in by {self.sasl_mechanism} needs `{name}`")

    def __rich_repr__(self) -> Iterator[tuple[str, Any]]:  # type: ignore[override]
        for name in self.__struct_fields__:
            value = getattr(self, name)
            yield name, "<hidden>" if value and name in SECRETS else value

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in self.__rich_repr__())
        return f"KafkaSettings({fields})"

    @property
    def addresses(self) -> list[str]:
        return [] if self.servers is None else [part.strip() for part in self.servers.split(",")]

    @property
    def oauth_extensions(self) -> dict[str, str]:
        return dict(re.findall(r"([A-Za-z]+)=([^,\s]+)", self.sasl_oauth_extensions or ""))

    @property
    def own_shard(self) -> Shard | None:
        """This instance's, or None if it holds every user."""
        if self.shards == 1:
            return None
        if self.shard is None:
            raise InvalidInput(f"with `shards`, set `shard` too, from 0 to {self.shards - 1}")
        return Shard(self.shard, self.shards)

    @property
    def group_id(self) -> str:
        return self.group or f"{self.prefix}serve"

    @property
    def followed(self) -> list[str]:
        """The topics that events come from."""
        return [self.ratings, *(source.topic for source in self.sources)]

    @property
    def ratings(self) -> str:
        return f"{self.prefix}ratings"

    @property
    def logins(self) -> str:
        return f"{self.prefix}logins"

    @property
    def recommendations(self) -> str:
        return f"{self.prefix}recommendations"

    @property
    def rejected(self) -> str:
        return f"{self.prefix}rejected"

    @property
    def relayed(self) -> str:
        return f"{self.prefix}relayed"

    @property
    def shared(self) -> str:
        return f"{self.prefix}settings"
