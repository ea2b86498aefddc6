"""Paths, mappings, presets and suggestions."""

import json
import random
import tomllib

import pytest
from mapping import act, call, mapper, merge

from toprecs.settings import load_settings
from toprecs.stream.actions import Actions
from toprecs.stream.errors import InvalidInput
from toprecs.stream.sources import paths
from toprecs.stream.sources.suggest import as_toml, suggest

SHOP = {
    "fields": {
        "user": ["userId", "anonymousId"],
        "item": ["properties.products[].product_id", "properties.product_id"],
        "action": "event",
        "time": "timestamp",
        "quantity": "properties.products[].quantity",
    },
    "actions": {"Product Viewed": "view", "Order Completed": "purchase", "Left": "forget"},
}
NOON, NOON_SECONDS = "2024-01-01T12:00:00.000Z", 1_704_110_400.0


@pytest.mark.parametrize(
    ("path", "found"),
    [
        ("a[].b", [1, 2]),
        ("a[-1].b", [2]),
        ("a[5].b", []),
        ("a[b=2].c[]", ["x", "y"]),
        ('"d.e"', [3]),
        ("f g[]", [4]),
        ("f g.h", []),
    ],
)
def test_paths(path, found):
    record = {"a": [{"b": 1}, 7, {"b": 2, "c": ["x", "y"]}], "d.e": 3, "f g": 4}
    assert paths.values(record, paths.parse(path)) == found


@pytest.mark.parametrize("path", ["", ".a", "a.", "a..b", "a[", "a[]b", "[]", 'a."b', "a[b]"])
def test_what_is_not_a_path(path):
    with pytest.raises(InvalidInput, match="not a path"):
        paths.parse(path)


def test_a_record_gives_an_event_for_each_product_and_one_merge():
    products = [{"product_id": 7, "quantity": 2}, {"name": "no id"}, {"product_id": "b"}]
    *events, reason = mapper(**SHOP)(call("Order Completed", "ann", "c1", products=products))
    assert events == [
        merge("ann", "c1"),
        act("ann", "7", "purchase", quantity=2),
        act("ann", "b", "purchase"),
    ]
    assert "no item at" in reason


@pytest.mark.parametrize("absent", [None, "", "undefined"])
def test_the_first_id_present_is_the_user(absent):
    record = call("Product Viewed", absent, "c1", product_id="a") | {"timestamp": NOON}
    assert mapper(**SHOP)(record) == [act("c1", "a", "view", time=NOON_SECONDS)]


def test_actions_that_are_unlisted_missing_or_special():
    mapped = mapper(**SHOP)
    assert mapped(call("Product Shared", product_id="a")) == mapped(call(None)) == []
    assert mapped(call(None, "ann", "c1")) == [merge("ann", "c1")]
    assert mapped(call(None, 17, "17")) == []
    assert mapped(call("Left")) == [{"type": "forget", "user": "ann"}]


def test_sources_with_less_to_say():
    fields = {"user": "who", "item": "what"}
    record = {"who": "ann", "what": "a", "how": "addToCart", "stars": "4"}
    assert mapper(fields=fields, action="purchase")(record) == [act("ann", "a", "purchase")]
    assert mapper(fields=fields | {"rating": "stars"})(record)[0]["rating"] == 4
    known = mapper(fields=fields | {"action": "how"})
    assert known([record, record | {"how": "sneeze"}]) == [act("ann", "a", "addToCart")]
    cited = mapper(fields=fields | {"shelf": "how", "variant": "stars"}, action="view")
    assert cited(record) == [act("ann", "a", "view", shelf="addToCart", variant="4")]
    keyed = mapper(fields=fields | {"user": "@key"}, action="view")
    assert keyed(record, key=b"bob") == [act("bob", "a", "view")]
    assert mapper()({"user_id": "ann", "sku": "a", "event": "view"}) == [act("ann", "a", "view")]
    assert mapper(**SHOP)(b"\0\0\0\0\1" + json.dumps(call("Left")).encode())[0]["user"] == "ann"


@pytest.mark.parametrize(
    ("record", "saying"),
    [
        (None, "empty"),
        (b"{oops", "malformed"),
        (b"5", "Expected `object"),
        (b"\0\0\0\0\1\2ab", "`registry`"),
        (b'{"userId":' + b"[" * 100_000, "too deeply"),
        (call("Product Viewed", None, product_id="a"), "no user"),
        (call("Product Viewed", product_id={"a": 1}), "$.item"),
        (call("Product Viewed", "ann", [1], product_id="a"), "$.from"),
        (call("Product Viewed", product_id="a") | {"timestamp": "soon"}, "'soon'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_record_gets_its_reason(record, saying):
    [reason] = mapper(**SHOP)(record)
    assert saying in reason


@pytest.mark.parametrize("preset", ["segment", "ga4", "snowplow", None])
def test_no_value_in_any_place_raises(preset):
    rng = random.Random(0)
    mapped = (
        mapper(format=preset)
        if preset
        else mapper(fields={"tags": "properties", "hidden": "event"})
    )
    samples = [call("Order Completed", "ann", "c1", products=[{"sku": "a"}]), GA4_ROW, SNOWPLOW]

    def spoiled(value):
        if rng.random() < 0.1:
            return rng.choice(
                [None, True, -1, 1e300, 10**600, "", "x" * 600, [], [[]], {}, {"a": 1}]
            )
        if isinstance(value, dict):
            return {key: spoiled(inner) for key, inner in value.items()}
        return list(map(spoiled, value)) if isinstance(value, list) else value

    outcomes = [one for _ in range(1500) for one in mapped(spoiled(rng.choice(samples)), b"key")]
    assert {type(outcome) for outcome in outcomes} == {dict, str}


def test_products_and_tombstones():
    fields = {"item": "id", "title": "name", "tags": ["brand", "kinds"], "visible": "active"}
    mapped, item = mapper(fields=fields), {"type": "item", "item": "7"}
    product = {"id": 7, "name": "Boot", "brand": "Acme", "kinds": ["shoes", 12], "active": "false"}
    assert mapped(product) == [
        item | {"title": "Boot", "tags": ["Acme", "shoes", "12"], "hidden": True}
    ]
    assert mapped({"id": 7}) == [item | {"title": "", "tags": [], "hidden": False}]
    for key in (b"7", b'"7"', b'{"shop": 1, "id": 7}', b'{"schema": {}, "payload": {"sku": 7}}'):
        assert mapped(None, key) == [item | {"hidden": True}]
    assert "key" in mapped(None)[0]
    assert mapper(fields={"title": "name"})(product, b"7") == [
        item | {"title": "Boot", "hidden": False}
    ]


def test_a_products_own_fields_and_expiry_are_set_or_cleared():
    own = {"price": "variants[].price", "sizes": "variants[].stock[].size", "brand": "maker.name"}
    mapped = mapper(fields={"item": "variants[].sku", "expires": "until"}, item_fields=own)
    variant = {"sku": "a", "price": 9.5, "stock": [{"size": "S"}]}
    [full] = mapped({"variants": [variant], "maker": {"name": "Acme"}, "until": NOON})
    assert full["fields"] == {"price": 9.5, "sizes": ["S"], "brand": "Acme"}
    [bare] = mapped({"variants": [{"sku": "a"}]})
    assert (full["expires"], bare["expires"]) == (NOON_SECONDS, "never")
    assert bare["fields"] == dict.fromkeys(own)


def test_segment():
    mapped = mapper(format="segment", actions={"Product Shared": "", "Clip Played": "play"})
    products = [{"product_id": "a", "sku": "x", "quantity": 1}, {"sku": "b", "quantity": 2}]
    calls = [
        {"type": "identify", "userId": "ann", "anonymousId": "c1", "traits": {}},
        {"type": "alias", "userId": "ann", "previousId": "c2"},
        {"type": "page", "anonymousId": "c1", "name": "Home"},
        call("Product Viewed", product_id="a", rating=4.5) | {"timestamp": NOON},
        call("order refunded", order_id="o1", products=products),
        call("Product Reviewed", product_id="a", rating="5"),
        call("Product Shared", product_id="a"),
        call("Clip Played", sku="c"),
    ]
    assert mapped({"batch": calls}) == [
        merge("ann", "c1"),
        merge("ann", "c2"),
        act("ann", "a", "view", time=NOON_SECONDS),
        act("ann", "a", "refund", session="o1", quantity=1),
        act("ann", "b", "refund", session="o1", quantity=2),
        {"type": "rate", "user": "ann", "item": "a", "rating": 5},
        act("ann", "c", "play"),
    ]


GA4_ROW = {
    "event_name": "add_to_cart",
    "event_timestamp": "1704110400000000",
    "user_id": None,
    "user_pseudo_id": "12.34",
    "event_params": [
        {"key": "ga_session_number", "value": {"int_value": "3"}},
        {"key": "ga_session_id", "value": {"int_value": "99"}},
    ],
    "ecommerce": {"transaction_id": "(not set)"},
    "items": [{"item_id": "a", "quantity": "2"}],
}


def test_ga4():
    mapped, at = mapper(format="ga4"), {"time": NOON_SECONDS}
    assert mapped(GA4_ROW) == [act("12.34", "a", "cart", session="99", quantity=2, **at)]
    assert mapped(GA4_ROW | {"event_name": "scroll", "items": []}) == []
    events = [
        {"name": "page_view", "params": {}},
        {"name": "purchase", "params": {"transaction_id": "o1", "items": [{"item_id": "a"}]}},
        {"name": "view_item", "params": {"session_id": 99, "items": [{"item_id": "b"}]}},
    ]
    sent = {"client_id": "12.34", "user_id": "ann", "timestamp_micros": 1_704_110_400_000_000}
    assert mapped(sent | {"events": events}) == [
        merge("ann", "12.34", **at),
        act("ann", "a", "purchase", session="o1", **at),
        act("ann", "b", "view", session="99", **at),
    ]
    assert mapped(sent | {"events": [{"name": "login"}]}) == [merge("ann", "12.34", **at)]


def described(name, data):
    return {
        "schema": f"iglu:com.snowplowanalytics.snowplow.ecommerce/{name}/jsonschema/1-0-2",
        "data": data,
    }


SNOWPLOW = {
    "event": "unstruct",
    "collector_tstamp": "2024-01-01 12:00:00.000",
    "domain_userid": "c1",
    "unstruct_event": {"data": described("snowplow_ecommerce_action", {"type": "transaction"})},
    "contexts": {
        "data": [
            described("product", {"id": "a", "quantity": 2}),
            described("transaction", {"transaction_id": "o1"}),
        ]
    },
}


def test_snowplow_as_json_and_as_columns():
    mapped = mapper(format="snowplow")
    bought = [act("c1", "a", "purchase", session="o1", quantity=2, time=NOON_SECONDS)]

    def line(cells):
        return "\t".join(cells.get(place, "") for place in range(131)).encode()

    common = {3: SNOWPLOW["collector_tstamp"], 15: "c1"}
    nested = {52: json.dumps(SNOWPLOW["contexts"]), 58: json.dumps(SNOWPLOW["unstruct_event"])}
    assert mapped(SNOWPLOW) == mapped(line(common | nested | {5: "unstruct"})) == bought
    assert mapped(line(common | {5: "transaction_item", 67: "o1", 68: "a", 72: "2"})) == bought
    assert mapped(line(common | {5: "transaction"})) == mapped(line({5: "page_ping"})) == []
    assert "131" in mapped(b"a\tb")[0]


@pytest.mark.parametrize(
    ("source", "saying"),
    [
        ({"format": "avro"}, "`registry`"),
        ({"format": "csv"}, "format"),
        ({"fields": {"user": "a", "itm": "b"}}, "did you mean `item`"),
        ({"fields": {"user": "a"}}, "needs `item`"),
        ({"fields": {"item": "a", "action": "b"}}, "needs `user`"),
        ({"fields": {"user": "a", "item": "b"}, "actions": {"x": "view"}}, "needs `action`"),
        ({"fields": {"user": "a", "item": "b["}}, "not a path"),
        ({"format": "ga4", "item_fields": {"price": "a"}}, "a source of products"),
        ({"topic": "toprecs.logins"}, "one of our topics"),
    ],
)
def test_a_source_that_cannot_work_is_refused(source, saying):
    with pytest.raises(InvalidInput, match=saying):
        load_settings({"kafka": {"sources": [{"topic": "clicks"} | source]}})


def test_sources_from_a_variable_show_no_password(monkeypatch):
    source = {"topic": "clicks", "format": "avro", "registry": "https://ann:hunter-two@registry"}
    monkeypatch.setenv("TOPRECS_KAFKA_SOURCES", json.dumps([source]))
    settings = load_settings({"kafka": {"registry_auth": "ann:hunter-two"}})
    assert settings.kafka.followed == ["toprecs.ratings", "clicks"]
    assert "hunter-two" not in repr(settings)


def test_a_suggestion_reads_its_own_sample():
    who = {"customer": {"id": 5}, "ctx": {"cookie_id": "c1"}, "ts": NOON}
    records = [
        who | {"eventType": "add to cart", "product": {"id": "a"}},
        who | {"eventType": "Order Completed", "products": [{"id": "b", "qty": 2}]},
        who | {"eventType": 'say "\x1b"'},
    ]
    table, unlisted = suggest(records, Actions())
    assert unlisted == ['say "\x1b"']
    table["actions"][unlisted[0]] = ""
    [source] = tomllib.loads(as_toml(table))["kafka"]["sources"]
    assert source == table
    assert [event for event in mapper(**source)(records) if event["type"] == "rate"] == [
        act("5", "a", "cart", time=NOON_SECONDS),
        act("5", "b", "purchase", time=NOON_SECONDS, quantity=2),
    ]


def test_presets_and_products_are_recognised():
    samples = {"segment": call("Product Viewed"), "ga4": GA4_ROW, "snowplow": SNOWPLOW}
    for name, record in samples.items():
        assert suggest([record], Actions()) == ({"format": name}, [])
    table, _ = suggest([{"sku": "a", "name": "Boot", "tags": ["x"], "at": {"eu": 5}}], Actions())
    assert table == {
        "fields": {"item": "sku", "title": "name", "tags": "tags[]"},
        "item_fields": {"at_eu": "at.eu"},
    }
