import re
import signal
import subprocess
from pathlib import Path

import httpx
import pytest
from commanding import COMMAND, in_empty_folder, ok, refused, run, write_lines  # noqa: F401
from serving import films, until


def steps(output):
    """Each caption, with its list's rows split into cells after the rank."""
    blocks = [block.splitlines() for block in output.split("\n\n")]
    return [
        (caption, [re.split(r" {2,}", row.strip())[1:] for row in rows])
        for caption, *rows in (block for block in blocks if block[1:] and block[1][0] == " ")
    ]


def test_the_films_show_what_their_captions_say():
    output = ok("demo", "--story", "films").out
    assert "generated" in output.splitlines()[0]
    assert max(map(len, output.splitlines())) <= 90
    stranger, first, second, westerns, release = (rows for _, rows in steps(output))
    assert {row[-1] for row in stranger} == {"popular now"}
    assert {row[-2] for row in first} == {"sci-fi"}
    assert all(row[-1].startswith("liked with ") for row in first)
    assert first[0][-3] in steps(output)[2][0]
    assert first[0][-3] not in [row[-3] for row in second]
    assert "western" in {row[-2] for row in westerns}
    assert release[0][:2] == ["new", "Cowboys on Mars"]
    assert not list(Path().iterdir())


def test_the_shop_follows_the_films_and_shows_what_its_captions_say():
    output = ok("demo").out
    assert output.index("Cowboys on Mars") < output.index("The shop is generated")
    assert max(map(len, output.splitlines())) <= 90 and len(output.splitlines()) <= 80
    stranger, viewed, cart, sold_out, bought = (rows for _, rows in steps(output)[5:])
    assert {row[-1] for row in stranger} == {"popular now"}
    for *_, title, _, reason in viewed[:4]:
        assert title.endswith(" Tent")
        assert reason.endswith(" Alder Tent") and not reason.startswith("bought with")
    assert {row[-1] for row in cart} == {"bought with Alder Tent"}
    for rows in cart, sold_out, bought:
        assert len(rows) == 5 and {row[-2] for row in rows} == {"camping"}
        assert not any(row[-3].endswith("Tent") for row in rows)
    assert cart[0][-3] in steps(output)[8][0]
    assert cart[0][-3] not in [row[-3] for row in sold_out + bought]


def test_a_story_takes_no_file():
    assert "no FILE" in refused("demo", write_lines("day.jsonl", films()), "--story", "shop")


def test_the_demo_follows_a_user_of_the_given_file():
    rows = [f"{event['user']},{event['item']},5" for event in films() if "user" in event]
    Path("r.csv").write_text("\n".join(["user,item,rating", *rows, "x,y,five"]))
    Path("i.csv").write_text("item,title\naliens,Aliens\n")
    result = run("demo", "r.csv", "--items", "i.csv", "--user", "ann")
    assert result.status == 3 and "line 37" in result.err
    (_, before), (caption, after) = steps(result.out)
    assert {row[-1] for row in before} == {"popular now"}
    assert caption == "They give 5 to alien."
    assert after[0][-2:] == ["Aliens", "liked with alien"]


def test_loading_a_long_files_start_in_bulk_changes_no_list(monkeypatch):
    write_lines("r.jsonl", [event for event in films() if "user" in event])
    streamed = ok("demo", "r.jsonl").out
    monkeypatch.setattr("toprecs.demo.story.MOST_STREAMED", 5)
    loaded = ok("demo", "r.jsonl").out
    assert "in bulk" in loaded and steps(loaded) == steps(streamed)


@pytest.mark.parametrize("events", [films(), [{"type": "rate", "user": "a", "item": "b"}]])
def test_the_demo_takes_a_recording_however_small(events):
    assert len(steps(ok("demo", write_lines("day.jsonl", events)).out)) >= 2


def test_the_demo_follows_no_stranger_and_no_forgotten_user():
    write_lines("day.jsonl", [*films(), {"type": "forget", "user": "ann"}])
    for user in ("ann", "stranger"):
        assert "no rating by user" in refused("demo", "day.jsonl", "--user", user, "--scale", "1,5")


@pytest.mark.system
def test_the_dashboard_runs_on_a_live_stream_until_it_is_stopped():
    command = [*COMMAND, "demo", "--dashboard", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as demo:
        try:
            line = next(line for line in demo.stdout if b"http://" in line)
            url = re.search(r"(http://\S+)#user=bo&shelf=home", line.decode())[1]
            with httpx.Client(base_url=url, trust_env=False, timeout=120) as client:

                def count(name):
                    metrics = client.get("/metrics").text
                    return float(re.search(rf"^toprecs_{name}_total (\S+)", metrics, re.M)[1])

                events, logins = count("events"), count("logins")
                until(lambda: count("events") > events and count("logins") > logins)
                until(lambda: count("rejected"))
                assert client.get("/shelves/home?user=bo").json()["source"] == "blend"
                until(lambda: all(each["purchases"] for each in client.get("/report").json()[:1]))
            demo.send_signal(signal.SIGINT)
            assert demo.wait(120) == 0
            assert b"Traceback" not in demo.stderr.read()
        finally:
            demo.kill()
