"""The same calls through each interface, on the files that `site_features` leaves in a folder.

`write` returns once a login has seen its events. An interface lacks the methods that it cannot do.
"""

import json
import subprocess
from contextlib import ExitStack

import httpx
from tests.support.broker import running_broker
from tests.support.broker_clients import TOPRECS, Instance, Topics, wait_for

from toprecs import Recommender

WITNESS = {"user": "a stranger", "ranker": "neighbours"}  # the cheapest of logins


class _Client(ExitStack):
    untimed = 0  # logins before the first that is timed

    def __init__(self, folder):
        super().__init__()
        self.folder, self.config = folder, folder / "toprecs.toml"
        self.files = folder / "events.csv", "--items", folder / "items.csv"

    def run(self, *words):
        command = [*TOPRECS, *map(str, words), "--config", self.config]
        subprocess.run(command, check=True, capture_output=True, cwd=self.folder)


class Python(_Client):
    name, tries = "Python", 200

    def load(self):
        self.rec = self.enter_context(Recommender(self.folder / "store", config=self.config))
        self.rec.load(self.folder / "events.csv", items=self.folder / "items.csv")

    def train(self):
        check = self.rec.train()
        if "neighbours" in (check.new.adopted, check.repeats.adopted):
            raise SystemExit(f"the blend failed its check, so it cannot be timed: {check}")

    def ask(self, login):
        self.rec.recommend(**login)

    def write(self, events):
        self.rec.apply(events)
        self.ask(WITNESS)

    def load_nested(self):
        self.rec.load(self.folder / "calls.jsonl", mapping="segment")

    def recommend_all(self):
        self.rec.recommend_all(to=self.folder / "lists.csv")

    def report(self):
        self.rec.report()


class CommandLine(_Client):
    """Each command opens the store afresh, so no login need follow a write."""

    name, tries = "command line", 1

    def load(self):
        self.run("load", *self.files, "--no-train")

    def train(self):
        self.run("train")

    def ask(self, login):
        login = dict(login)
        words = [login.pop("kind", "similar" if "item" in login else "recommend")]
        words += [login.pop(name) for name in ("user", "item") if name in login]
        words += login.pop("items", [])
        for name, value in login.items():
            flag = "--" + name.replace("_", "-")
            if name == "profile":
                value = ",".join(value)
            elif name == "at_most":
                value = ",".join(f"{field}={most}" for field, most in value.items())
            elif isinstance(value, dict | list):
                value = json.dumps(value)
            words += [flag] if value is True else [flag, value]
        self.run(*words)

    def write(self, events):
        (self.folder / "events.jsonl").write_text("\n".join(map(json.dumps, events)))
        self.run("load", "events.jsonl", "--no-train")

    def load_nested(self):
        self.run("load", "calls.jsonl", "--mapping", "segment", "--no-train")

    def recommend_all(self):
        self.run("recommend", "--all", "--output", "lists.csv")

    def report(self):
        self.run("report")


class _Service(_Client):
    def serve(self, *flags):
        service = Instance(self.folder / "toprecs-data", "--config", self.config, *flags)
        self.callback(service.kill)
        wait_for(service.ready)
        self.http = self.enter_context(httpx.Client(base_url=service.url(), timeout=600))
        self._service = service

    def train(self):
        """It starts by itself, as soon as the service is ready."""
        wait_for(lambda: "trained `blend`" in self._service.log())


class Http(_Service):
    name, tries = "HTTP", 100

    def __init__(self, folder):
        super().__init__(folder)
        self.run("load", *self.files, "--no-train")
        self.serve()

    def ask(self, login):
        self.http.post("recommendations", json=login).raise_for_status()

    def write(self, events):
        self.http.post("events", json=events).raise_for_status()
        self.ask(WITNESS)

    def load_nested(self):
        calls = (self.folder / "calls.jsonl").read_text().replace("\n", ",")
        headers = {"Content-Type": "application/json"}
        self.http.post("sources/segment", content=f"[{calls}]", headers=headers).raise_for_status()

    def recommend_all(self):
        self.http.get("recommendations.csv").raise_for_status()

    def report(self):
        self.http.get("report").raise_for_status()


class Kafka(_Service):
    name, tries = "Kafka", 50
    untimed = 800  # A new broker is slow until Java has compiled it.

    def __init__(self, folder):
        super().__init__(folder)
        broker = self.enter_context(running_broker())
        self.topics = self.enter_context(Topics(broker.servers, "toprecs."))

    def load(self):
        self.run("replay", *self.files, *self.topics.flags[:4])
        self.serve(*self.topics.flags)

    def ask(self, login):
        if "error" in (reply := self.topics.ask(**login)):
            raise SystemExit(reply["error"])
        return reply

    def write(self, events):
        self.topics.rate(*events)
        wait_for(lambda: self.ask(WITNESS)["fresh"])

    def load_nested(self):
        self.run("replay", "calls.jsonl", "--mapping", "segment", *self.topics.flags[:4])
        wait_for(lambda: self.ask(WITNESS)["fresh"])
