import os
from pathlib import Path

import pytest

pytest_plugins = ["broker_fixtures", "serving"]

TESTS = Path(__file__).parent


def group_of(test):
    """Tests that one worker runs together, and the group's place in the queue.

    One worker takes all that need the broker, so that there is only one. Meanwhile another
    compiles the rankers' kernels, once. Any other file stays whole, for its fixtures' sake.
    """
    path = test.path.relative_to(TESTS)
    if "broker" in test.fixturenames:
        return 0, "broker"
    if path.parts[0] == "ranking" or path.name == "test_format_1.py":
        return 1, "rankers"
    return 2 if path.parts[0] == "system" else 3, path.stem


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects tests, and before xdist reads the groups.
def pytest_collection_modifyitems(config, items):
    for test in items:
        if test.path.is_relative_to(TESTS / "system") or "broker" in test.fixturenames:
            test.add_marker("system")
    if hasattr(config, "workerinput"):
        items.sort(key=lambda test: group_of(test)[0])
        for test in items:
            test.add_marker(pytest.mark.xdist_group(group_of(test)[1]))


@pytest.fixture(scope="session")
def datasets():
    """The folder of public rating data sets, named by RATING_DATASETS. They are not shipped."""
    folder = Path(os.environ.get("RATING_DATASETS", "datasets"))
    if not folder.is_dir():
        pytest.skip("set RATING_DATASETS to a folder of public data sets")
    return folder
