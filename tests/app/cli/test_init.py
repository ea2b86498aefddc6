"""`init` writes settings under which its sample loads."""

import re
import tomllib
from pathlib import Path

import pytest
from commanding import in_empty_folder, ok, refused, run, write_lines  # noqa: F401

from toprecs.cli.survey import suggested
from toprecs.settings import load_settings
from toprecs.stream.actions import Actions

DAY = 86_400


def written(events, *flags):
    ok("init", write_lines("sample", events), "--force", *flags)
    return load_settings({}, Path("toprecs.toml"))


@pytest.mark.parametrize(
    "more", [[], [{"type": "forget", "user": "z"}]], ids=["table", "recording"]
)
def test_the_sample_loads_under_its_settings(more):
    odd = 'x"\n[kafka]\nservers="\x7f é'
    events = [{"user": "a", "item": "A", "action": name} for name in ("view", "poke", odd)]
    settings = written([*events, {"user": "a", "item": "B", "rating": 9}, *more])
    assert (settings.scale, settings.actions) == ((0, 10), {"poke": 0.5, odd: 0.5})
    assert not settings.kafka.servers
    assert run("load", "sample", "--data", "plain").status == 3
    ok("load", "sample", "--config", "toprecs.toml")


@pytest.mark.parametrize(
    ("again", "later", "flags", "repeats"),
    [
        ("purchase", DAY, [], True),
        ("purchase", DAY, ["--no-repeats"], False),
        ("purchase", 1, [], False),
        ("view", DAY, [], False),
    ],
)
def test_repeats_are_on_if_users_buy_again_on_another_day(again, later, flags, repeats):
    events = [
        {"user": user, "item": "tea", "action": action, "time": (20_000 + user) * DAY + delay}
        for user in range(1, 9)
        for action, delay in [("purchase", 0), (again, later)]
    ]
    assert written(events, *flags).repeats == repeats


@pytest.mark.parametrize(
    ("action", "effect"),
    [
        ("itemAddedToCart", "cart"),
        ("wishlist_item_removed", "unfavourite"),
        ("order_viewed", "view"),
        ("refund_issued", "refund"),
        ("checkout_abandoned", 0),
        ("report_spam", -1),
        ("scroll_down", 0.5),
    ],
)
def test_an_unknown_action_is_judged_by_its_words(action, effect):
    assert suggested(action, Actions())[0] == effect


def test_every_commented_setting_is_valid_and_flags_but_no_secrets_are_kept():
    flags = ["--kafka", "k:9092", "--recency", "none", "--token", "hush", "--actions", "zap=1"]
    text = ok("init", "-o", "-", *flags).out
    assert "hush" not in text
    given = {"recency": "none", "actions": {"zap": 1}, "kafka": {"servers": "k:9092"}}
    assert tomllib.loads(text) == given | {"scale": [0, 5]}
    Path("all.toml").write_text(re.sub(r"(?m)^# (?=\w+ = )", "", text))
    assert load_settings({}, Path("all.toml")).port == 8000


def test_a_file_is_replaced_only_when_asked_and_only_from_a_sample_with_events():
    Path("toprecs.toml").write_text("mine")
    assert "--force" in refused("init")
    Path("sample").write_text("user,item\n")
    assert run("init", "sample", "--force").status == 1
    assert Path("toprecs.toml").read_text() == "mine"
