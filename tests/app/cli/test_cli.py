import ctypes
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import msgspec
import pytest
from commanding import COMMAND, in_empty_folder, items, loaded, ok, refused, run, run_apart  # noqa: F401

from toprecs import Recommender
from toprecs.cli.main import MODULES
from toprecs.cli.queries import ALGORITHMS

COMMANDS = [name for names in MODULES.values() for name in names]
RATINGS = "user,item,stars\nann,A,5\nbob,A,5\nbob,B,4\ncy,A,4\ncy,C,5\n"
with_films = pytest.mark.usefixtures("loaded")


def file(name, text):
    Path(name).write_text(text)
    return name


def test_help_imports_nothing_slow():
    script = (
        "import sys; from toprecs.cli.main import main;"
        f"assert not any(main([*c, '--help']) for c in [[], *zip({COMMANDS})]);"
        "print({'numba', 'numpy', 'kafka', 'pyarrow'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.endswith("\nset()\n"), done.stderr


def test_help_and_the_manual_name_every_command():
    manual = (Path(__file__).parents[3] / "docs/command-line.md").read_text()
    listing = ok().out
    for name in COMMANDS:
        assert f"\n  {name} " in listing
        assert re.search(rf"`{name}\b", manual)
    assert re.fullmatch(r"toprecs \d\S+\n", ok("--version").out)


def test_load_says_what_it_took():
    result = ok("load", file("r.csv", RATINGS))
    assert "user=user, item=item, rating=stars" in result.err
    assert "scale to be 0 to 5" in result.err
    assert "5 ratings by 3 users of 3 items" in result.out
    assert sorted(items("recommend", "ann")) == ["B", "C"]
    assert "scale to be" not in ok("load", "r.csv").err


def test_load_counts_the_ratings_that_stand_beside_a_few_actions():
    ok("load", file("r.csv", RATINGS))
    assert "6 ratings by" in ok("load", file("v.csv", "user,item,action\nann,D,view\n")).out


def test_load_names_bad_rows_keeps_the_rest_and_shows_it_in_the_status():
    result = run("load", file("r.csv", RATINGS + "dee,A,\n" + "dee,B,9\n" * 30), "--scale", "1,5")
    assert result.status == 3
    assert "r.csv, line 7, column 'stars'" in result.err
    assert "line 8" in result.err and "`scale` setting, 1 to 5" in result.err
    assert "31 bad rows; the first 20" in result.err
    assert "5 ratings" in result.out


def test_a_file_with_no_good_row_makes_no_store():
    result = run("load", file("r.csv", "user,item,rating\nann,A,9\n"), "--scale", "1,5")
    assert (result.status, "nothing was loaded" in result.err) == (1, True)
    assert not Path("toprecs-data").exists()


def test_load_takes_column_names_items_and_trust():
    ok(
        *("load", file("r.csv", "x,y,z\nA,ann,-1\nB,bob,1\n"), "--scale", "-1,1"),
        *("--columns", "user=y,item=x", "--columns", "rating=z"),
        *("--trust", file("t.csv", "p,q\nann,bob\n"), "--trust-columns", "user=q,trusted=p"),
    )
    ok("load", "--items", file("i.csv", "p,q\nAlien,A\n"), "--item-columns", "item=q,title=p")
    now = pytest.approx(time.time(), abs=600)
    assert ok("export").lines == [
        {
            "type": "item",
            "item": "A",
            "title": "Alien",
            "time": now,
        },
        {"type": "trust", "user": "bob", "trusted": "ann", "weight": 1, "time": now},
        {"type": "rate", "user": "ann", "item": "A", "rating": -1, "time": 0},
        {"type": "rate", "user": "bob", "item": "B", "rating": 1, "time": 0},
    ]


def test_load_reads_a_pipe():
    assert "5 ratings" in run_apart("load", "-", input=RATINGS).out


@with_films
@pytest.mark.parametrize(
    ("flags", "query"),
    [
        ("ann -k 2 --offset 1", {"user": "ann", "k": 2, "offset": 1}),
        ("ann --include moon,heat --include x", {"user": "ann", "include": ["moon", "heat"]}),
        ("ann --include=", {"user": "ann", "include": []}),
        ("ann --exclude aliens", {"user": "ann", "exclude": ["aliens"]}),
        ("ann --tags crime,horror", {"user": "ann", "tags": ["crime", "horror"]}),
        ("ann --without-tags action", {"user": "ann", "without_tags": ["action"]}),
        ("--profile heat=5,alien=1", {"profile": {"heat": 5, "alien": 1}}),
        ("ann --profile heat=5", {"user": "ann", "profile": {"heat": 5}}),
        ("stranger", {"user": "stranger"}),
        (f"ann --algorithm {ALGORITHMS[1]}", {"user": "ann"}),
    ],
)
def test_recommend_gives_the_librarys_answer(flags, query):
    [answer] = ok("recommend", *flags.split(), "--json").lines
    with Recommender("toprecs-data") as rec:
        assert answer == msgspec.to_builtins(rec.recommend(**query))


@with_films
def test_similar_and_predict_give_the_librarys_answers():
    with Recommender("toprecs-data") as rec:
        assert items("similar", "alien", "-k", "1", "--without-tags", "action") == ["solaris"]
        rating = rec.predict("ann", "moon")
        assert ok("predict", "ann", "moon", "--json").lines[0]["rating"] == rating
        assert ok("predict", "ann", "moon").out == f"{rating:.3f}\n"


@with_films
def test_the_table_shows_titles_and_reasons_and_explains_a_fallback():
    header, _, first = ok("recommend", "ann", "-k", "1").out.splitlines()
    assert header.split() == ["#", "item", "title", "score", "source", "reason", "because"]
    assert re.fullmatch(r" +1 +aliens +Aliens +0\.\d{4} +neighbours +liked with +Alien", first)
    assert "has no events" in ok("recommend", "stranger").err
    assert "No item qualifies" in ok("recommend", "ann", "--tags", "none-such").err


@with_films
def test_single_events_act_on_the_next_answer():
    ok("rate", "ann", "aliens", "5")
    ok("describe", "solaris", "--hidden")
    assert items("recommend", "ann", "-k", "1") == ["moon"]
    ok("unrate", "ann", "aliens")
    ok("describe", "solaris", "--visible", "--tags", r"slow\, long,old")
    assert items("recommend", "ann", "-k", "2") == ["aliens", "solaris"]
    assert items("recommend", "ann", "--tags", r"slow\, long") == ["solaris"]
    assert "Forgot 1 rating." in ok("forget", "ann", "stranger").err
    assert ok("recommend", "ann", "--json").lines[0]["source"] == "trending"


def test_the_folder_comes_from_a_flag_on_either_side_a_variable_or_a_file(monkeypatch):
    ok("--data", "a", "rate", "ann", "x")
    ok("rate", "ann", "x", "--data", "b")
    ok("--config", file("c.toml", 'data = "c"'), "rate", "ann", "x")
    monkeypatch.setenv("TOPRECS_DATA", "d")
    ok("rate", "ann", "x", "--config", "c.toml")
    assert sorted(path.parent.name for path in Path().glob("*/rocksdb")) == ["a", "b", "c", "d"]


def test_any_option_may_stand_before_the_command():
    ok("--scale", "1,10", "--data", "status", "rate", "ann", "x", "9")
    assert ok("--json", "--data=status", "status").lines[0]["scale"] == [1, 10]
    assert items("-k", "1", "--data", "status", "recommend", "bob") == ["x"]
    assert "Did you mean 'status'" in refused("--data", "status", "statis", "purge")


@with_films
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("recomend ann", "Did you mean 'recommend'"),
        ("recommend", "Give a USER"),
        ("recommend ann -k 0", ">= 1"),
        ("recommend ann -k many", "not a valid integer"),
        ("recommend ann --neighbors 3", "--neighbours"),
        ("recommend ann --neighbours 0", "`neighbours`"),
        ("recommend ann --algorithm quick", "two-phase"),
        ("recommend ann --ranker best", "best"),
        ("recommend ann --ranker ease", "train"),
        ("recommend ann --where price<5", "write it like"),
        ("recommend ann --data elsewhere", "elsewhere holds no toprecs store"),
        ("recommend ann --config missing.toml", "missing.toml"),
        ("recommend --profile alien,heat=2", "alien=5"),
        ("recommend --profile alien=9", "`scale`"),
        ("recommend \udcff", "UTF-8"),
        ("similar alien --exclude \udcff", "UTF-8"),
        ("predict ann \udcff", "UTF-8"),
        ("load", "FILE"),
        ("load missing.csv", "does not exist"),
        ("load toprecs-data", "is a store"),
        ("load films.jsonl --columns user", "user=customer"),
        ("load films.jsonl --columns user=a", "recording"),
        ("load films.jsonl --data films.jsonl", "is a file"),
        ("load films.jsonl --kafka broker.invalid:9092", "toprecs replay"),
        ("rate ann alien 6", "`scale`"),
        ("rate ann alien nan", "not a number"),
        ("rate ann alien --time soon", "ISO 8601"),
        ("describe alien", "--title"),
        ("forget ann --data elsewhere", "holds no toprecs store"),
        ("purge --data elsewhere", "holds no toprecs store"),
        ("restore elsewhere --data new", "holds no toprecs store"),
        ("backup films.jsonl/inside", "films.jsonl"),
        ("demo --user ann", "FILE"),
    ],
)
def test_a_mistake_is_one_line(arguments, message):
    assert message in refused(*arguments.split())
    assert sorted(os.listdir()) == ["films.jsonl", "toprecs-data"]  # noqa: PTH208


def test_users_text_cannot_steer_the_terminal():
    nasty = "x\x1b[2J\x9b31m\x7f\u202e\n\r\x07"
    with Recommender("toprecs-data") as rec:
        rec.apply({"user": "bob", "item": item} for item in (nasty, f"{nasty}2", "del\x7f"))
        rec.rate("ann", nasty)
        rec.describe(f"{nasty}2", title=nasty)
    file("bad.csv", "user,item,rating\nann,A,1\nann,B,\x1b[2J\n")
    for arguments in (
        ["recommend", "ann"],
        ["recommend", "ann", "--json"],
        ["recommend", "nobody", "--include", "del\x7f", "--json"],
        ["recommend", f"{nasty}?"],
        ["export"],
        ["load", "bad.csv"],
        ["status", "--data", nasty],
        [nasty],
    ):
        result = run(*arguments)
        assert (result.out + result.err).replace("\n", "").isprintable(), arguments
    assert f"{nasty}2" in items("recommend", "ann")


def test_a_closed_pipe_and_ctrl_c_are_quiet():
    with Recommender("toprecs-data") as rec:
        rec.apply({"user": user, "item": "x" * 100} for user in range(3000))
    for stop, status in ((None, 141), (signal.SIGINT, 130)):
        with subprocess.Popen(
            [*COMMAND, "export"],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=os.environ | {"PYTHONUNBUFFERED": "1"},
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process:
            process.stdout.readline()
            if stop:
                process.send_signal(stop)
                process.stdout.read()
            process.stdout.close()
            assert (process.stderr.read(), process.wait()) == (b"", status)


def test_ctrl_c_inside_a_compilers_callback_is_quiet_too(monkeypatch):
    def compile_kernel(_):
        ctypes.CFUNCTYPE(None)(lambda: signal.default_int_handler(signal.SIGINT, None))()
        raise RuntimeError("no compiled object yet")

    monkeypatch.setattr("toprecs.cli.operations.require_store", compile_kernel)
    assert run("status") == (130, "", "")


@with_films
@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_output_to_a_full_disk_is_one_line():
    with Path("/dev/full").open("w") as full:
        done = subprocess.run([*COMMAND, "export"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (1, "toprecs: No space left on device\n")
