"""Logs, in a process of their own, since configuring them is global."""

import json
import subprocess
import sys

PROGRAM = r"""
import logging, sys
from toprecs import logs

logs.configure(*sys.argv[1:])
log = logging.getLogger("toprecs.test")
log.debug("a detail")
logging.getLogger("kafka").info("a library's chatter")
log.info("rejected %s", "one\ntwo\x1b[2J", extra={"offset": 7, "level": "mine", "raw": b"\xff"})
try:
    1 / 0
except ZeroDivisionError:
    log.exception("failed")
"""


def logged(*arguments):
    command = [sys.executable, "-c", PROGRAM, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()


def test_away_from_a_terminal_each_entry_is_one_json_line():
    rejected, failed = map(json.loads, logged())
    assert rejected.pop("time").endswith("+00:00")
    assert rejected == {
        "level": "info",
        "logger": "toprecs.test",
        "message": "rejected one\ntwo\x1b[2J",
        "offset": 7,
        "raw": r"b'\xff'",
    }
    assert "ZeroDivisionError" in failed["exception"]


def test_text_cannot_steer_a_terminal_and_debug_leaves_libraries_quiet():
    detail, rejected, *_ = logged("debug", "text")
    assert detail.endswith("a detail")
    assert r"rejected one\ntwo\x1b[2J offset=7" in rejected
