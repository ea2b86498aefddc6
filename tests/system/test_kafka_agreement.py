"""Instances, and the commands that send to them, agree on which events count."""

import json

import pytest
from broker_clients import PATIENCE, wait_for

from toprecs.cli.main import main
from toprecs.stream.errors import InvalidInput
from toprecs.stream.kafka.cluster import open_cluster
from toprecs.stream.kafka.shared import SharedSettings
from toprecs.stream.logins import Login


def test_the_first_instance_is_told_the_scale_and_later_ones_must_have_it(start_service):
    with pytest.raises(InvalidInput, match="--scale"):
        start_service("untold", scale=None)
    start_service(scale=(0, 10))
    assert start_service("second", scale=None).engine.scale == (0, 10)
    with pytest.raises(InvalidInput, match=r"is 1 to 5.*--scale 0,10"):
        start_service("odd", scale=(1, 5))


def test_replacing_the_scale_stops_instances_on_the_old_one(start_service, monkeypatch):
    monkeypatch.setattr("toprecs.consumers.kafka.watcher.CHECK_SECONDS", 0)
    old = start_service(scale=(0, 10))
    start_service("new", scale=(1, 5), kafka={"replace_scale": True})
    with pytest.raises(InvalidInput, match="--scale 1,5"):
        old.wait(PATIENCE)


def test_a_race_to_publish_ends_alike_for_all(topics):
    with open_cluster(topics.settings) as cluster:
        cluster.create_missing([topics.settings.shared])
        topics.queue("shared", b"{oops")
        topics.flush()
        racers = [SharedSettings(topics.settings) for _ in range(2)]
        for racer in racers:
            racer.refresh(cluster)  # Both find nothing, so both publish.
        assert [racer.agree(cluster, "x", own) for own, racer in enumerate(racers)] == [0, 0]
    assert len(topics.read("shared")) == 3


def test_commands_refuse_ratings_off_the_services_scale(topics, start_service, tmp_path, capsys):
    service = start_service(scale=(1, 5))
    assert main(["rate", "ann", "alien", "9", *topics.flags]) == 1
    assert "1 to 5" in capsys.readouterr().err
    file = tmp_path / "ratings.csv"
    file.write_text("user,item,rating\nann,cube,4\nann,dune,9\n")
    assert main(["replay", str(file), "--scale", "0,10", *topics.flags]) == 1
    assert "1 to 5" in capsys.readouterr().err
    assert not topics.read("ratings")
    assert main(["replay", str(file), *topics.flags]) == 3
    assert "1 to 5" in capsys.readouterr().err
    assert [json.loads(message.value())["item"] for message in topics.read("ratings")] == ["cube"]
    wait_for(lambda: service.stats.snapshot().events)
    assert not topics.read("rejected")


def test_an_action_that_one_instance_knows_is_taken_by_all(
    topics, start_service, capsys, monkeypatch
):
    monkeypatch.setattr("toprecs.consumers.kafka.watcher.CHECK_SECONDS", 3600)
    old = start_service("old")
    assert main(["track", "ann", "alien", "pin", *topics.flags, "--actions", "pin=1"]) == 1
    assert "'pin' is unknown" in capsys.readouterr().err
    new = start_service("new", actions={"pinned": "pin", "pin": 0.9})
    assert main(["track", "ann", "alien", "pinned", *topics.flags]) == 0
    for service in (old, new):
        assert service.answer(Login(user="bob")).items[0].item == "alien"
    assert not topics.read("rejected")
    old.stop()
    old.engine.close()
    start_service("old", actions={"pin": 0.5}).engine.admin.verify()
