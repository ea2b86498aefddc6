"""A real service on a free port, inside the test's process."""

import itertools
import queue
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest

JSON = {"Content-Type": "application/json"}


def until(condition, seconds=300):
    """Wait for the condition to give something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.01)
    return result


@contextmanager
def running(folder, **keywords):
    """An httpx client for a service that is ready; `client.service` is the service itself."""
    import httpx

    from toprecs.consumers.engine import Engine
    from toprecs.consumers.service import Service
    from toprecs.http.server import serve
    from toprecs.settings import load_settings

    settings = load_settings({"port": 0, "scale": (1, 5), "fresh_wait": 60} | keywords)
    headers = {"Authorization": f"Bearer {settings.token}"} if settings.token else {}
    with Engine(folder, settings) as engine, ThreadPoolExecutor(1) as thread:
        service = Service(engine, settings.kafka, fresh_wait=settings.fresh_wait)
        urls = queue.Queue()
        served = thread.submit(serve, service, settings, urls.put)
        try:
            until(lambda: served.result() if served.done() else service.ready and urls.qsize())
            with httpx.Client(
                base_url=urls.get(), headers=headers, timeout=120, trust_env=False
            ) as client:
                client.service, client.served = service, served
                yield client
        finally:
            service.stop()


@pytest.fixture
def serving(tmp_path):
    """Starts services that take any setting, each on an empty store."""
    folders = (tmp_path / f"store-{number}" for number in itertools.count())
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(running(next(folders), **settings))


@pytest.fixture
def web(serving):
    client = serving()
    assert client.post("/events", json=films()).json() == {"accepted": len(films())}
    return client


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """For tests that disturb no other."""
    with running(tmp_path_factory.mktemp("store")) as client:
        client.post("/events", json=films()).raise_for_status()
        yield client


def items(response):
    assert response.status_code == 200, response.text
    return [hit["item"] for hit in response.json()["items"]]


FILMS = {
    "alien": ("Alien", ["horror", "space"]),
    "aliens": ("Aliens", ["action", "space"]),
    "solaris": ("Solaris", ["space"]),
    "moon": ("Moon", ["space"]),
    "heat": ("Heat", ["action", "crime"]),
    "fargo": ("Fargo", ["crime"]),
    "ronin": ("Ronin", ["action", "crime"]),
}


def films():
    """Events for two groups of fans, and for ann, who so far likes only Alien."""
    events = [
        {"type": "item", "item": item, "title": title, "tags": tags}
        for item, (title, tags) in FILMS.items()
    ]
    for group in (["alien", "aliens", "solaris", "moon"], ["heat", "fargo", "ronin"]):
        for fan in range(6):
            liked = group[: 2 + fan % 3]
            events += [
                {"user": f"{group[0]}-fan{fan}", "item": item, "rating": 5} for item in liked
            ]
    events.append({"user": "ann", "item": "alien", "rating": 5})
    return [event | {"time": 1_700_000_000} for event in events]
