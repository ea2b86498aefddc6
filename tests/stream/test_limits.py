"""Up to each stated limit input is taken; past it the refusal is clear, and cheap."""

import gzip
import json
import subprocess
import sys

import pytest

from toprecs.stream import events
from toprecs.stream import logins as queries
from toprecs.stream.errors import InvalidInput
from toprecs.stream.events import MAX_RECORD_BYTES, Rules
from toprecs.stream.files.read import read_ratings
from toprecs.stream.files.rows import MAX_COLUMNS
from toprecs.stream.logins import convert_login, decode_login
from toprecs.stream.parse import convert_events, decode_events

RATING = {"user": "a", "item": "b"}
ITEM = {"type": "item", "item": "b"}


def decode(value):
    return decode_events(
        value if isinstance(value, bytes) else json.dumps(value).encode(), Rules((1, 5)), 0
    )


@pytest.mark.parametrize(
    ("limit", "event"),
    [
        (events.MAX_ID_LENGTH, lambda n: RATING | {"user": "é" * n}),
        (events.MAX_ID_LENGTH, lambda n: RATING | {"item": int("9" * n)}),
        (events.MAX_ID_LENGTH, lambda n: ITEM | {"tags": ["t" * n]}),
        (events.MAX_TITLE_LENGTH, lambda n: ITEM | {"title": "t" * n}),
        (events.MAX_TAGS, lambda n: ITEM | {"tags": ["t"] * n}),
    ],
)
def test_limits_of_events(limit, event):
    assert decode(event(limit)) == (convert_events([event(limit)], Rules((1, 5)), 0), [])
    taken, (fault,) = decode(event(limit + 1))
    assert not taken
    assert str(limit) in fault.reason
    with pytest.raises(InvalidInput, match=str(limit)):
        convert_events([event(limit + 1)], Rules((1, 5)), 0)


@pytest.mark.parametrize(
    ("limit", "login"),
    [
        (events.MAX_ID_LENGTH, lambda n: {"user": "u" * n}),
        (queries.MAX_K, lambda n: {"user": "u", "k": n}),
        (queries.MAX_K, lambda n: {"user": "u", "offset": n}),
        (queries.MAX_LIST_LENGTH, lambda n: {"user": "u", "exclude": ["i"] * n}),
        (events.MAX_TAGS, lambda n: {"user": "u", "tags": ["t"] * n}),
    ],
)
def test_limits_of_logins(limit, login):
    assert decode_login(json.dumps(login(limit)).encode()) == convert_login(login(limit))
    with pytest.raises(InvalidInput, match=str(limit)):
        decode_login(json.dumps(login(limit + 1)).encode())
    with pytest.raises(InvalidInput, match=str(limit)):
        convert_login(login(limit + 1))


def test_the_size_of_a_record():
    record = json.dumps(RATING).encode().ljust(MAX_RECORD_BYTES)
    assert len(decode(record)[0]) == 1
    assert str(MAX_RECORD_BYTES) in decode(record + b" ")[1][0].reason
    with pytest.raises(InvalidInput, match=str(MAX_RECORD_BYTES)):
        decode_login(record + b" ")


def test_nesting():
    def nested(depth):
        return b'{"user":"a","extra":%b,"item":"b"}' % (b"[" * depth + b"]" * depth)

    assert len(decode(nested(200))[0]) == 1
    assert "nested too deeply" in decode(nested(10**6))[1][0].reason
    with pytest.raises(InvalidInput, match="nested too deeply"):
        decode_login(nested(10**6))


def test_faults_past_the_limit_are_counted_and_good_events_still_taken():
    taken, faults = decode([0] * (events.MAX_FAULTS + 5) + [RATING])
    assert (len(taken), len(faults)) == (1, events.MAX_FAULTS)
    assert "5 later events" in faults[-1].reason


def test_the_width_of_a_file(tmp_path):
    (path := tmp_path / "wide").write_text("a,b,4" + ",x" * (MAX_COLUMNS - 3))
    assert len(read_ratings(path, scale=None).ratings) == 1
    path.write_text("a,b,4" + ",x" * (MAX_COLUMNS - 2))
    with pytest.raises(InvalidInput, match=str(MAX_COLUMNS)):
        read_ratings(path, scale=None)


def test_a_json_array_may_be_longer_than_a_line(tmp_path):
    (path := tmp_path / "array").write_text(json.dumps([RATING | {"text": "x" * 2**20}] * 20))
    assert len(read_ratings(path, scale=None).ratings) == 20


CAPPED = """
import resource, sys
from pathlib import Path
from toprecs.stream.errors import InvalidInput
from toprecs.stream.events import Rules
from toprecs.stream.parse import decode_events
from toprecs.stream.files.read import read_ratings
from toprecs.stream.logins import decode_login

resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
for name in sys.argv[1:]:
    try:
        if name.endswith("event"):
            print(decode_events(Path(name).read_bytes(), Rules((1, 5)), 0)[1][0].reason)
        elif name.endswith("login"):
            decode_login(Path(name).read_bytes())
        else:
            print(read_ratings(name, scale=None).bad_rows[0].reason)
    except InvalidInput as error:
        print(error)
print(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak of memory from /proc")
def test_hostile_input_is_refused_under_a_cap_on_time_and_memory(tmp_path):
    many = MAX_RECORD_BYTES // 4
    header = b"user,item,rating\na,b,4\n"
    cases = {
        "values.event": (b"[%b0]" % (b"0," * (2 * many - 9)), "more than 2000000 values"),
        "type.event": (b'{"type":"%b"}' % (b"x" * many), "$.type"),
        "list.login": (b'{"user":1,"include":[%b1]}' % (b"1," * (2 * many - 99)), "1000000"),
        "a 10 GB line": (gzip.compress(b"x" * 10**6) * 10**4, "a line is longer"),
        "columns": (b"," * many + b"x\n", "columns"),
        "spaces": (b"a b 4\nc" + b" " * many + b"d x\n", "not a number"),
        "quotes": (header + b'x","y\n' * 30_000, "a quote is opened"),
        "cell": (header + b'a,"%b",4\n' % (b"x " * many), "512"),
        "time": (b"user,item,time\na,b,%b\n" % (b"1 Jan " * 10**5), "time"),
        "nesting": (b'{"user":%b' % (b"[" * many), "nested too deeply"),
    }
    for name, (content, _) in cases.items():
        (tmp_path / name).write_bytes(content)
    command = [sys.executable, "-c", CAPPED, *cases]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    *reasons, peak_kilobytes = done.stdout.splitlines()
    for reason, (_, expected) in zip(reasons, cases.values(), strict=True):
        assert expected in reason
        assert len(reason) < 400
    assert int(peak_kilobytes) < 700_000
