"""Snowplow's enriched events, in the flat form that its analytics SDKs give them."""

import re
from functools import lru_cache
from typing import Any

from toprecs.stream.errors import InvalidInput
from toprecs.stream.values import decode_json

COLUMN_COUNT = 131
_COLUMNS = {
    "app_id": 0,
    "collector_tstamp": 3,
    "event": 5,
    "user_id": 12,
    "domain_userid": 15,
    "network_userid": 17,
    "page_url": 29,
    "page_title": 30,
    "page_urlpath": 35,
    "contexts": 52,
    "se_category": 53,
    "se_action": 54,
    "se_label": 55,
    "se_property": 56,
    "se_value": 57,
    "unstruct_event": 58,
    "ti_orderid": 67,
    "ti_sku": 68,
    "ti_quantity": 72,
    "derived_contexts": 122,
    "domain_sessionid": 123,
    "derived_tstamp": 124,
    "event_name": 126,
    "true_tstamp": 130,
}
NESTED = ("unstruct_event", "contexts", "derived_contexts")


def from_line(line: bytes) -> dict[str, Any]:
    """The columns that can matter here, of a line of tab-separated values."""
    cells = line.decode().rstrip("\r\n").split("\t", COLUMN_COUNT)
    if len(cells) < COLUMN_COUNT:
        raise InvalidInput(
            f"a Snowplow event is JSON, or has {COLUMN_COUNT} tab-separated columns; "
            f"this has {len(cells)}"
        )
    return {name: cells[place] for name, place in _COLUMNS.items() if cells[place]}


def flatten(event: dict[str, Any]) -> dict[str, Any]:
    """Give each self-describing part a key made of its schema's name."""
    for column in NESTED:
        if not (envelope := event.pop(column, None)):
            continue
        try:
            parts = (decode_json(envelope) if isinstance(envelope, str) else envelope)["data"]
            if column == "unstruct_event":
                event[_key(column, parts["schema"])] = parts["data"]
                continue
            for part in parts:
                event.setdefault(_key("contexts", part["schema"]), []).append(part["data"])
        except (LookupError, TypeError, AttributeError, ValueError):
            raise InvalidInput(f"`{column}` is not self-describing JSON") from None
    # The older kind of order has no product. Each follows as a `transaction_item`.
    if event.get("event") == "transaction":
        event["event"] = "transaction_total"
    return event


@lru_cache(2**10)
def _key(prefix: str, schema: str) -> str:
    vendor, name, _, version = schema.removeprefix("iglu:").split("/")
    name = re.sub(r"(?<=[^A-Z_])(?=[A-Z])", "_", name)
    return re.sub(r"[.-]", "_", f"{prefix}_{vendor}_{name}_{version.partition('-')[0]}").lower()
