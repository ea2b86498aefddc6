import logging

import pytest


@pytest.fixture(autouse=True)
def no_update_fails(caplog):
    """A failed update is logged and mended by a rebuild, whose right answers would hide it."""
    yield
    assert [r.message for r in caplog.get_records("call") if r.levelno >= logging.ERROR] == []
