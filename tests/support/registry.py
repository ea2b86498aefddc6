"""A schema registry on loopback, with as much of Confluent's documented API as the tests use."""

import json
import threading
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

CLICK = {
    "type": "record",
    "name": "Click",
    "fields": [
        {"name": "user", "type": ["null", "string"]},
        {"name": "sku", "type": "long"},
        {"name": "kind", "type": {"type": "enum", "name": "Kind", "symbols": ["SEEN", "BOUGHT"]}},
        {"name": "at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
    ],
}
CLICK_SOURCE = {
    "format": "avro",
    "fields": {"user": "user", "item": "sku", "action": "kind", "time": "at"},
    "actions": {"SEEN": "view", "BOUGHT": "purchase"},
}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        schemas = self.server.schemas
        schema = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        subject = unquote(urlsplit(self.path).path.split("/")[2])
        same = [one for one in schemas if one["subject"] == subject]
        found = next((one for one in same if one["schema"] == schema["schema"]), None)
        if not found:
            numbers = {"id": len(schemas) + 1, "version": len(same) + 1, "guid": str(uuid.uuid4())}
            schemas.append(found := schema | numbers | {"subject": subject})
        self.answer(200, found)

    def do_GET(self):
        self.server.authorizations.append(self.headers["Authorization"])
        if self.server.failure:
            return self.answer(*self.server.failure)
        for one in self.server.schemas:
            routes = (
                "/schemas/ids/{id}",
                "/schemas/guids/{guid}",
                "/subjects/{subject}/versions/{version}",
            )
            if unquote(urlsplit(self.path).path) in [route.format(**one) for route in routes]:
                return self.answer(200, one)
        self.answer(404, {"error_code": 40403, "message": "Schema not found"})

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


class Registry(ThreadingHTTPServer):
    """Set `failure` to a status and a body, and every question gets that."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.schemas, self.authorizations, self.failure = [], [], None
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.client = SchemaRegistryClient({"url": self.url})

    def avro(self, value, schema=CLICK, context=None, **conf):
        """A value as confluent-kafka frames it."""
        schema = json.dumps(schema) if isinstance(schema, dict | str) else schema
        context = context or SerializationContext("topic", MessageField.VALUE)
        return AvroSerializer(self.client, schema, conf=conf)(value, context)


@contextmanager
def running_registry():
    with Registry() as registry:
        threading.Thread(target=registry.serve_forever, args=(0.01,)).start()
        try:
            yield registry
        finally:
            registry.shutdown()
