"""Runs commands as a user would, but in the test's own process."""

import json
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from io import BytesIO, TextIOWrapper
from pathlib import Path
from typing import NamedTuple

import pytest
from serving import films

from toprecs.cli.main import main

COMMAND = [sys.executable, "-m", "toprecs"]


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.split("\n")[:-1]]


def run(*arguments):
    out, err = (TextIOWrapper(BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with redirect_stdout(out), redirect_stderr(err):
        status = main(list(map(str, arguments)))
    return Result(status, out.buffer.getvalue().decode(), err.buffer.getvalue().decode())


def run_apart(*arguments, **options):
    """In a process of its own."""
    done = subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, **options)
    return Result(done.returncode, done.stdout, done.stderr)


def ok(*arguments):
    result = run(*arguments)
    assert result.status == 0, result.err
    return result


def refused(*arguments):
    """The one line that a mistake gets."""
    result = run(*arguments)
    assert (result.status in (1, 2), result.out, result.err.count("\n")) == (True, "", 1), result
    return result.err


def items(*arguments):
    return [hit["item"] for hit in ok(*arguments, "--json").lines[0]["items"]]


def write_lines(name, values):
    Path(name).write_text("".join(f"{json.dumps(value)}\n" for value in values))
    return name


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def loaded(in_empty_folder):
    """The default data folder, holding the films."""
    ok("load", write_lines("films.jsonl", films()), "--scale", "1,5")
    return Path("toprecs-data")
