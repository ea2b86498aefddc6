"""TLS, SASL and ACLs, against the real broker."""

import base64
import json
import logging
import socket
import ssl
import time
from datetime import UTC, datetime, timedelta
from selectors import EVENT_READ

import pytest
import trustme
from broker import HOST, PASSWORDS
from broker_clients import NAMES, PATIENCE, toprecs, wait_for
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
)
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from kafka.net.sasl.oauth import SaslMechanismOAuth
from kafka.net.selector import NetworkSelector

from toprecs.stream.errors import InvalidInput
from toprecs.stream.events import Rate
from toprecs.stream.kafka.cluster import open_cluster
from toprecs.stream.kafka.settings import KafkaRefused, KafkaSettings
from toprecs.stream.sources.settings import SourceSettings

PEM = serialization.Encoding.PEM
DOCUMENTED_ACLS = [
    ("ratings", "READ"),
    ("ratings", "DESCRIBE_CONFIGS"),
    ("ratings", "WRITE"),
    ("logins", "READ"),
    ("recommendations", "WRITE"),
    ("rejected", "WRITE"),
    ("group_id", "READ"),
]


@pytest.fixture
def sasl(broker, tmp_path):
    broker.authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    return {
        "servers": broker.sasl_servers,
        "security_protocol": "SASL_SSL",
        "ssl_cafile": str(tmp_path / "ca.pem"),
        "sasl_plain_username": "admin",
        "sasl_plain_password": PASSWORDS["admin"],
    }


@pytest.fixture
def limited(sasl):
    return sasl | {"sasl_plain_username": "limited", "sasl_plain_password": PASSWORDS["limited"]}


def allow(topics, grants):
    bindings = [
        AclBinding(
            ResourceType.GROUP if name == "group_id" else ResourceType.TOPIC,
            topics.name(name),
            ResourcePatternType.LITERAL,
            "User:limited",
            "*",
            AclOperation[operation],
            AclPermissionType.ALLOW,
        )
        for name, operation in grants
    ]
    for created in topics.admin.create_acls(bindings).values():
        created.result()
    # The controller acknowledges them before the broker applies them.
    every = AclBindingFilter(
        ResourceType.ANY,
        None,
        ResourcePatternType.ANY,
        None,
        None,
        AclOperation.ANY,
        AclPermissionType.ANY,
    )
    wait_for(lambda: set(bindings) <= set(topics.admin.describe_acls(every).result()))


def exercise(topics, service):
    """Use every client that a service has."""
    service.submit([Rate("bob", "alien")])
    topics.rate(b"{oops")
    assert topics.ask(user="ann")["items"][0]["item"] == "alien"
    assert topics.read("rejected", 1)


def connect(**settings):
    with open_cluster(KafkaSettings(**settings)) as cluster:
        return cluster.describe("absent")


def test_the_acls_without_the_settings_topic_are_enough(topics, start_service, limited, caplog):
    allow(topics, DOCUMENTED_ACLS + [(name, "CREATE") for name in NAMES])
    exercise(topics, start_service(kafka=limited))
    assert caplog.text.count("nothing checks that all instances") == 1


def test_the_documented_acls_are_enough(topics, start_service, limited, caplog):
    grants = [*DOCUMENTED_ACLS, ("shared", "READ"), ("shared", "WRITE")]
    allow(topics, grants + [(name, "CREATE") for name in (*NAMES, "shared")])
    topics.create("clicks")
    allow(topics, [("clicks", "READ")])
    start_service(kafka=limited | {"sources": (SourceSettings(topic=topics.name("clicks")),)})
    assert "nothing checks" not in caplog.text


@pytest.mark.parametrize(
    "missing",
    [
        ("ratings", "DESCRIBE_CONFIGS"),
        ("ratings", "READ"),
        ("group_id", "READ"),
        ("rejected", "WRITE"),
    ],
)
def test_a_missing_acl_stops_the_service(topics, start_service, limited, missing):
    for name in NAMES:
        topics.create(name)
    allow(topics, set(DOCUMENTED_ACLS) - {missing})
    with pytest.raises(KafkaRefused, match="ACL"):
        start_service(kafka=limited, ready=False).wait(PATIENCE)


@pytest.mark.parametrize("mechanism", ["SCRAM-SHA-256", "SCRAM-SHA-512"])
def test_scram(sasl, mechanism):
    assert connect(**sasl, sasl_mechanism=mechanism) is None


def test_a_bearer_token_from_a_file(sasl, tmp_path, monkeypatch):
    claims = {"sub": "admin", "iat": time.time() - 60, "exp": time.time() + 3600}
    parts = [json.dumps(part).encode() for part in ({"alg": "none"}, claims)]
    token = b"".join(base64.urlsafe_b64encode(part).rstrip(b"=") + b"." for part in parts)
    (tmp_path / "token").write_bytes(token + b"\n")
    bearer = {"sasl_mechanism": "OAUTHBEARER", "sasl_oauth_token_file": str(tmp_path / "token")}
    bearer |= {"sasl_plain_password": None, "sasl_oauth_extensions": "logicalCluster=lkc-1, pool=2"}
    sent, message = [], SaslMechanismOAuth.auth_bytes
    monkeypatch.setattr(
        SaslMechanismOAuth, "auth_bytes", lambda m: sent.append(message(m)) or sent[-1]
    )
    assert connect(**sasl | bearer) is None
    assert b"\x01logicalCluster=lkc-1\x01pool=2\x01" in sent[0]


def test_a_client_certificate_with_an_encrypted_key(broker, topics, start_service, tmp_path):
    issued = broker.authority.issue_cert("client.example", common_name="admin")
    key = serialization.load_pem_private_key(issued.private_key_pem.bytes(), None)
    locked = serialization.BestAvailableEncryption(b"key-password")
    (tmp_path / "key.pem").write_bytes(
        key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, locked)
    )
    issued.cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
    broker.authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    tls = {f"ssl_{name}file": str(tmp_path / f"{name}.pem") for name in ("ca", "cert", "key")}
    tls |= {"servers": broker.tls_servers, "security_protocol": "SSL"}
    with pytest.raises(InvalidInput, match="ssl_password"):
        connect(**tls)
    exercise(topics, start_service(kafka=tls | {"ssl_password": "key-password"}))


def test_a_silent_address_does_not_hide_the_other(topics, monkeypatch):
    monkeypatch.setattr("toprecs.stream.kafka.clients.CONNECT_MS", 1000)
    monkeypatch.setattr("random.sample", lambda addresses, _: addresses)
    with socket.create_server((HOST, 0)) as silent:
        servers = f"{HOST}:{silent.getsockname()[1]},{topics.settings.servers}"
        assert connect(servers=servers) is None


def test_a_broker_from_another_authority_is_refused(sasl):
    trustme.CA().cert_pem.write_to_path(sasl["ssl_cafile"])
    with pytest.raises(KafkaRefused, match="not trusted"):
        connect(**sasl)


def test_a_revoked_broker_is_refused(broker, sasl, tmp_path):
    host, port = broker.sasl_servers.split(":")
    served = x509.load_pem_x509_certificate(ssl.get_server_certificate((host, int(port))).encode())
    key = serialization.load_pem_private_key(broker.authority.private_key_pem.bytes(), None)
    yesterday = datetime.now(UTC) - timedelta(days=1)

    def revoking(serial):
        entry = x509.RevokedCertificateBuilder(serial, yesterday).build()
        until = yesterday + timedelta(days=2)
        listed = x509.CertificateRevocationListBuilder(served.issuer, yesterday, until, [], [entry])
        (tmp_path / "crl.pem").write_bytes(listed.sign(key, hashes.SHA256()).public_bytes(PEM))
        return sasl | {"ssl_crlfile": str(tmp_path / "crl.pem")}

    assert connect(**revoking(1)) is None
    with pytest.raises(KafkaRefused, match="revoked"):
        connect(**revoking(served.serial_number))


def test_no_secret_shows_in_logs_status_or_metrics(topics, start_instance, sasl, monkeypatch):
    for name, value in sasl.items():
        monkeypatch.setenv(f"TOPRECS_KAFKA_{name.upper()}", value)
    instance = start_instance("store", "--kafka", sasl["servers"], "--log-level", "debug")
    wait_for(instance.ready)
    topics.ask(user="ann")
    status = toprecs("status", "--data", instance.folder)
    assert status.returncode == 0
    shown = [status.stdout, status.stderr, instance.http("metrics")[1]]
    assert instance.stop() == 0
    assert not any(PASSWORDS["admin"] in text for text in [*shown, instance.log()])
    files = (path for path in instance.folder.rglob("*") if path.is_file())
    assert not any(PASSWORDS["admin"].encode() in path.read_bytes() for path in files)


def test_a_wrong_password_is_refused_and_shown_nowhere(sasl, caplog):
    caplog.set_level(logging.DEBUG)
    wrong = sasl | {"sasl_plain_password": "hunter-two"}
    with pytest.raises(KafkaRefused, match="Authentication") as refusal:
        connect(**wrong)
    assert "hunter-two" not in f"{refusal.value} {caplog.text} {KafkaSettings(**wrong)!r}"


def test_a_refusal_is_heard_when_the_broker_has_already_hung_up(sasl, monkeypatch):
    process = NetworkSelector._process_events

    def late(selector, events):
        time.sleep(0.05 if any(kind & EVENT_READ for _, kind in events) else 0)
        process(selector, events)

    monkeypatch.setattr(NetworkSelector, "_process_events", late)
    with pytest.raises(KafkaRefused, match="Authentication"):
        connect(**sasl | {"sasl_plain_password": "hunter-two"})


@pytest.mark.parametrize(
    ("settings", "saying"),
    [
        ({"sasl_plain_password": "hunter-two"}, "`security_protocol` with SASL"),
        ({"ssl_cafile": "ca.pem", "security_protocol": "SASL_PLAINTEXT"}, "with SSL"),
        ({"security_protocol": "SASL_SSL", "sasl_plain_username": "ann"}, "sasl_plain_password"),
        ({"servers": "kafka://ann:hunter-two@broker:9092"}, "HOST:PORT"),
        ({"servers": "broker:99999"}, "HOST:PORT"),
        ({"prefix": "my shop"}, "prefix"),
    ],
)
def test_settings_that_would_mislead_are_refused(settings, saying):
    with pytest.raises(InvalidInput, match=saying) as refusal:
        KafkaSettings(**settings)
    assert "hunter-two" not in str(refusal.value)
