"""What the Kafka tests see from outside: the topics through librdkafka, and service processes."""

import json
import logging
import random
import subprocess
import sys
import time
import urllib.request
from collections import defaultdict
from contextlib import suppress
from itertools import count

import confluent_kafka
from confluent_kafka import OFFSET_BEGINNING, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic

from toprecs.stream.kafka.settings import KafkaSettings

PATIENCE = 600
"""Seconds. The first service of a run may have every kernel to compile."""
NAMES = ("ratings", "logins", "recommendations", "rejected")
TOPRECS = (sys.executable, "-m", "toprecs")

_quiet = logging.getLogger("librdkafka")
_quiet.disabled = True


def wait_for(condition, seconds=PATIENCE):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
    return value


def mixed_events(count, seed=0, users=60, items=80, start=0):
    """Rates, re-rates, unrates and a few forgets, out of order, each at a time of its own."""
    rng = random.Random(seed)
    moments = list(range(start, start + count))
    rng.shuffle(moments)
    events = []
    for moment in moments:
        event = {"user": f"u{rng.randrange(users)}", "time": 1_700_000_000 + moment * 10}
        kind, item = rng.random(), f"i{int(items * rng.random() ** 2)}"
        if kind < 0.002:
            events.append(event | {"type": "forget"})
        elif kind < 0.1:
            events.append(event | {"type": "unrate", "item": item})
        else:
            events.append(event | {"item": item, "rating": rng.randint(1, 5)})
    return events


def toprecs(*arguments):
    """Run a command to its end."""
    command = [*TOPRECS, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", timeout=PATIENCE)


class Topics:
    def __init__(self, servers, prefix):
        self.settings = KafkaSettings(
            servers=servers, prefix=prefix, partitions=3, session_timeout=4
        )
        self.flags = ["--kafka", servers, "--prefix", prefix]
        self.flags += ["--partitions", "3", "--session-timeout", "4"]
        self._common = {
            "bootstrap.servers": servers,
            "logger": _quiet,
            "allow.auto.create.topics": False,
            "reconnect.backoff.max.ms": 500,
        }
        self.admin = AdminClient(self._common)
        self._producer = self.producer({"partitioner": "murmur2_random"})
        self._consumers = {}
        self._seen = defaultdict(list)
        self._replies = defaultdict(list)
        self._failures = []
        self._ids = count()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for consumer in self._consumers.values():
            consumer.close()
        held = self.admin.list_topics(timeout=PATIENCE).topics
        own = [name for name in held if name.startswith(self.settings.prefix)]
        for deletion in self.admin.delete_topics(own).values() if own else []:
            with suppress(confluent_kafka.KafkaException):
                deletion.result()

    def name(self, topic):
        return getattr(self.settings, topic, self.settings.prefix + topic)

    def producer(self, options):
        safe = {"enable.idempotence": True, "linger.ms": 0, "message.max.bytes": 8_000_000}
        return confluent_kafka.Producer(self._common | safe | options)

    def create(self, topic, partitions=3, replicas=1, **config):
        config = {key.replace("_", "."): value for key, value in config.items()}
        self._await(
            self.admin.create_topics(
                [NewTopic(self.name(topic), partitions, replicas, config=config)]
            )
        )
        wait_for(lambda: self.partitions(topic))

    def delete(self, topic):
        self._await(self.admin.delete_topics([self.name(topic)]))
        wait_for(lambda: not self.partitions(topic))

    def grow(self, topic, partitions):
        self._await(self.admin.create_partitions([NewPartitions(self.name(topic), partitions)]))
        wait_for(lambda: self.partitions(topic) == partitions)

    def delete_early_ratings(self, offsets, topic="ratings"):
        places = [TopicPartition(self.name(topic), *place) for place in offsets.items()]
        self._await(self.admin.delete_records(places))

    def partitions(self, topic):
        found = self.admin.list_topics(timeout=PATIENCE).topics.get(self.name(topic))
        return len(found.partitions) if found else 0

    def placement(self, topic):
        """Each partition's leader, replicas and in-sync replicas."""
        return self.admin.list_topics(timeout=PATIENCE).topics[self.name(topic)].partitions

    def members(self):
        """How many partitions of `logins` each member of the settled group has."""
        with suppress(confluent_kafka.KafkaException):
            [group] = self._await(self.admin.describe_consumer_groups([self.settings.group_id]))
            if group.state == confluent_kafka.ConsumerGroupState.STABLE:
                return sorted(len(member.assignment.topic_partitions) for member in group.members)
        return []

    def queue(self, topic, value, producer=None, **options):
        """Send a dict or list as JSON, keyed by its user, or else bytes or None as they are."""
        if isinstance(value, dict) and "user" in value:
            options.setdefault("key", str(value["user"]))
        if isinstance(value, dict | list):
            value = json.dumps(value)
        sender = self._producer if producer is None else producer
        sender.produce(self.name(topic), value, on_delivery=self._delivered, **options)

    def flush(self, producer=None):
        assert (self._producer if producer is None else producer).flush(PATIENCE) == 0
        assert not self._failures

    def rate(self, *values, producer=None, **options):
        """Put records on `ratings`, and wait until they are acknowledged."""
        for value in values:
            self.queue("ratings", value, producer, **options)
        self.flush(producer)

    def log_in(self, **login):
        """Send a login, and return its id."""
        login.setdefault("id", f"login-{next(self._ids)}")
        self.queue("logins", login)
        return login["id"]

    def ask(self, **login):
        return self.reply(self.log_in(**login))

    def reply(self, login_id):
        deadline = time.monotonic() + PATIENCE
        while not self._replies[login_id]:
            assert time.monotonic() < deadline, f"no reply to {login_id}"
            self._fetch("recommendations", 0.1)
        return self._replies[login_id][0]

    def read(self, topic, at_least=0):
        """All of a topic's messages so far, once there are that many."""
        wait_for(lambda: not self._fetch(topic, 0.1) and len(self._seen[topic]) >= at_least)
        consumer = self._consumers[topic]
        total = sum(consumer.get_watermark_offsets(part)[1] for part in consumer.assignment())
        wait_for(lambda: not self._fetch(topic, 0.01) and len(self._seen[topic]) >= total)
        return self._seen[topic]

    def _fetch(self, topic, seconds):
        if topic not in self._consumers:
            options = {"group.id": "outside", "enable.auto.commit": False, "fetch.wait.max.ms": 100}
            self._consumers[topic] = confluent_kafka.Consumer(self._common | options)
            numbers = range(wait_for(lambda: self.partitions(topic)))
            places = [TopicPartition(self.name(topic), n, OFFSET_BEGINNING) for n in numbers]
            self._consumers[topic].assign(places)
        consumer = self._consumers[topic]
        arrived = [consumer.poll(seconds), *consumer.consume(10_000, 0)]
        messages = [message for message in arrived if message is not None and not message.error()]
        self._seen[topic] += messages
        if topic == "recommendations":
            for reply in (json.loads(message.value()) for message in messages):
                self._replies[reply["id"]].append(reply)
        return messages

    def _delivered(self, error, _):
        if error:
            self._failures.append(error)

    @staticmethod
    def _await(futures):
        return [future.result(PATIENCE) for future in futures.values()]


class Instance:
    """A `toprecs serve` process."""

    def __init__(self, folder, *flags):
        self.folder = folder
        self._log = folder.with_suffix(".log")
        command = [*TOPRECS, "serve", "--data", folder, "--port", "0", *flags]
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, cwd=folder.parent)

    def log(self):
        return self._log.read_text("utf-8")

    def url(self):
        assert self.process.poll() is None, self.log()
        lines = [line for line in self.log().split("\n")[:-1] if '"listening"' in line]
        return json.loads(lines[0])["url"] if lines else None

    def http(self, path, body=None):
        """The status and text of a GET, or of a POST of JSON."""
        data = None if body is None else json.dumps(body).encode()
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(wait_for(self.url) + path, data, headers)
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            response = direct.open(request, timeout=PATIENCE)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.status, response.read().decode()

    def ready(self):
        return self.http("ready")[0] == 200

    def stop(self):
        """SIGTERM, and the exit status."""
        self.process.terminate()
        return self.process.wait(PATIENCE)

    def kill(self):
        self.process.kill()
        self.process.wait()
