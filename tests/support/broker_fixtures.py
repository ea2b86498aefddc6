"""The broker that a test run shares, and ways to put a service on it."""

import os
import uuid
from contextlib import ExitStack

import pytest


@pytest.fixture(scope="session")
def broker():
    from broker import NoBroker, running_broker

    with ExitStack() as stack:
        try:
            running = stack.enter_context(running_broker(secure=True, quick_start=True))
        except NoBroker as error:
            (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(str(error))
        yield running


@pytest.fixture
def topics(broker):
    """An outside client of topics that only this test uses."""
    from broker_clients import Topics

    with Topics(broker.servers, f"test-{uuid.uuid4().hex[:8]}.") as client:
        yield client


@pytest.fixture
def start_service(topics, tmp_path):
    """Starts a service in this process, on the store of the given name.

    Unless given `ranker=None` it trains no blend, whose weights would join the topic at any moment.
    """
    from broker_clients import wait_for
    from msgspec.structs import replace

    from toprecs.consumers.engine import Engine
    from toprecs.consumers.service import Service
    from toprecs.state.parameters import Parameters

    def start(store="store", ready=True, kafka=None, fresh_wait=60, login_ttl=None, **parameters):
        parameters = {"scale": (1, 5), "ranker": "neighbours"} | parameters
        engine = Engine(tmp_path / store, Parameters(**parameters))
        stack.callback(engine.close)
        settings = replace(topics.settings, **kafka or {})
        service = Service(engine, settings, fresh_wait=fresh_wait, login_ttl=login_ttl)
        stack.enter_context(service)
        if ready:
            wait_for(lambda: service.wait(0) or service.ready)
        return service

    with ExitStack() as stack:
        yield start


@pytest.fixture
def start_instance(topics, tmp_path):
    """Starts `toprecs serve --kafka` as a process, on the store of the given name."""
    from broker_clients import Instance

    def start(store="store", *flags, scale="1,5"):
        instance = Instance(tmp_path / store, *topics.flags, "--scale", scale, *flags)
        stack.callback(instance.kill)
        return instance

    with ExitStack() as stack:
        yield start
