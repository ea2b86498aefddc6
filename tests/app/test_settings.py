import math
from pathlib import Path

import numpy as np
import pytest

from toprecs import InvalidInput
from toprecs.cli.options import flag
from toprecs.settings import Settings, definitions, load_settings


@pytest.fixture
def config(tmp_path):
    def write(text):
        (tmp_path / "toprecs.toml").write_text(text)
        return tmp_path / "toprecs.toml"

    return write


def test_nothing_given_means_the_defaults():
    assert load_settings({}) == Settings()


def test_keywords_beat_variables_which_beat_the_file(config, monkeypatch):
    path = config('neighbours = 1\ndamping = 1\ntrend = 1\n[kafka]\nprefix = "a."\ngroup = "g"')
    monkeypatch.setenv("TOPRECS_CONFIG", str(path))
    monkeypatch.setenv("TOPRECS_DAMPING", "2")
    monkeypatch.setenv("TOPRECS_NEIGHBOURS", "2")
    monkeypatch.setenv("TOPRECS_KAFKA_PREFIX", "b.")
    settings = load_settings({"neighbours": 3, "kafka": {"servers": "broker:9092"}})
    assert (settings.trend, settings.damping, settings.neighbours) == (1, 2, 3)
    kafka = settings.kafka
    assert (kafka.group, kafka.prefix, kafka.servers) == ("g", "b.", "broker:9092")


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("scale", "-1, 1", (-1, 1)),
        ("scale", np.array([0.5, 5]), (0.5, 5)),
        ("neighbours", np.int64(7), 7),
        ("recency", "none", None),
        ("recency", None, None),
        ("ranker", "None", "neighbours"),
        ("token", "none", "none"),
        ("token", "007", "007"),
        ("memory", "500MB", "500MB"),
        ("data", Path("a/b"), "a/b"),
    ],
)
def test_values_are_read_as_people_write_them(name, given, expected):
    assert getattr(load_settings({name: given}), name) == expected


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"neighbors": 3}, "did you mean `neighbours`"),
        ({"prefix": "a"}, "did you mean `kafka.prefix`"),
        ({"kafka": {"grup": "a"}}, "did you mean `kafka.group`"),
        ({"kafka": {"port": 1}}, "did you mean `port`"),
        ({"zzz": 1}, "there are objective, neighbours"),
        ({"neighbours": 0}, "`neighbours`.*>= 1"),
        ({"damping": math.nan}, "`damping`"),
        ({"objective": "best"}, "ranking, rating"),
        ({"scale": "5"}, "such as 1,5"),
        ({"scale": (5, 1)}, "`scale`"),
        ({"memory": "lots"}, "`memory`"),
    ],
)
def test_a_mistake_names_the_setting(keywords, message):
    with pytest.raises(InvalidInput, match=message):
        load_settings(keywords)


def test_a_mistake_names_its_file_or_variable(config, monkeypatch, tmp_path):
    with pytest.raises(InvalidInput, match=r"toprecs\.toml: `halflife`.*`half_life`"):
        load_settings({}, config("halflife = 2"))
    with pytest.raises(InvalidInput, match=r"toprecs\.toml is not TOML.*line 1"):
        load_settings({}, config("scale: 1"))
    with pytest.raises(InvalidInput, match="cannot read"):
        load_settings({}, tmp_path / "missing.toml")
    monkeypatch.setenv("TOPRECS_NEIGHBORS", "2")
    with pytest.raises(InvalidInput, match="did you mean `TOPRECS_NEIGHBOURS`"):
        load_settings({})


def test_empty_variables_and_those_that_kubernetes_adds_are_not_settings(monkeypatch):
    monkeypatch.setenv("TOPRECS_TOKEN", "")
    monkeypatch.setenv("TOPRECS_PORT", "tcp://10.0.0.1:8000")
    monkeypatch.setenv("TOPRECS_PORT_8000_TCP_ADDR", "10.0.0.1")
    monkeypatch.setenv("TOPRECS_SERVICE_HOST", "10.0.0.1")
    assert load_settings({}) == Settings()


def test_secrets_are_never_shown():
    kafka = {"security_protocol": "SASL_SSL", "sasl_plain_username": "u"}
    settings = load_settings(
        {"token": "s3cret", "kafka": kafka | {"sasl_plain_password": "s3cret"}}
    )
    assert "s3cret" not in repr(settings)
    with pytest.raises(InvalidInput) as refusal:
        load_settings({"token": ["s3cret"]})
    assert "s3cret" not in str(refusal.value)


def test_every_setting_has_a_description_its_own_flag_and_a_place_in_the_manual():
    manual = (Path(__file__).parents[2] / "docs/command-line.md").read_text()
    settings = definitions().values()
    assert len({flag(setting) for setting in settings}) == len(settings)
    for setting in settings:
        assert setting.description
        assert f"`{setting.name.removeprefix('kafka.')}`" in manual
