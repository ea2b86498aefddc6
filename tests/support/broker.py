"""Real Apache Kafka brokers, one or three, for the tests and for `make broker`.

A single one runs in a container where Docker runs, and otherwise from Apache's own jars, which
Maven fetches once. KAFKA_RUNNER=docker or java chooses. Three always run from the jars. All listen
on loopback only.
"""

import argparse
import base64
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import trustme
from platformdirs import user_cache_path

from toprecs.stream.kafka.cluster import open_cluster
from toprecs.stream.kafka.settings import KafkaSettings, KafkaUnavailable

VERSION = "4.4.0"
HOST = "127.0.0.1"
PASSWORDS = {"admin": "tiger-lily-4711", "limited": "snap-dragon-0815"}
POM = f"""<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>toprecs</groupId><artifactId>broker</artifactId><version>1</version>
  <dependencies>
    <dependency><groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId>
      <version>{VERSION}</version></dependency>
    <dependency><groupId>org.slf4j</groupId><artifactId>slf4j-api</artifactId>
      <version>2.0.17</version></dependency>
    <dependency><groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId>
      <version>2.0.17</version></dependency>
  </dependencies>
</project>"""


class NoBroker(Exception):
    """This machine lacks what a broker needs."""


def free_ports(count):
    """Ports below the range of outgoing connections, which could take one during a restart."""
    ports = []
    for port in range(20_000 + int.from_bytes(os.urandom(2)) % 10_000, 32_000):
        with suppress(OSError), socket.create_server((HOST, port)):
            ports.append(port)
        if len(ports) == count:
            return ports
    raise OSError("no free port")


class Jars:
    """Runs the broker as a child process."""

    bind = HOST

    def __init__(self, folder, ports, options):
        self.home = folder
        self._log = folder / "broker.log"
        logging = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
        self._java = ["java", *options, logging, "-cp", str(self._fetch() / "*")]
        self._process = None

    @staticmethod
    def _fetch():
        jars = user_cache_path("toprecs-tests") / f"kafka-{VERSION}"
        if not shutil.which("java") or not (jars.is_dir() or shutil.which("mvn")):
            raise NoBroker(
                "a Kafka broker needs Docker, or else Java 17 or later and Maven "
                "(apt install default-jre-headless maven, or brew install maven)"
            )
        if not jars.is_dir():
            jars.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=jars.parent) as scratch:
                Path(scratch, "pom.xml").write_text(POM)
                goal = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
                print(f"Fetching Apache Kafka {VERSION} through Maven, once.", file=sys.stderr)
                _run([shutil.which("mvn"), "-B", "-q", goal, "-DoutputDirectory=jars"], scratch)
                with suppress(OSError):  # Another run got there first.
                    Path(scratch, "jars").rename(jars)
        return jars

    def prepare(self, properties, format_command):
        (self.home / "server.properties").write_text(properties)
        _run([*self._java, *format_command], self.home)

    def start(self):
        with self._log.open("ab") as log:
            command = [*self._java, "kafka.Kafka", "server.properties"]
            self._process = subprocess.Popen(command, cwd=self.home, stdout=log, stderr=log)

    def alive(self):
        return self._process is not None and self._process.poll() is None

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    remove = kill

    def signal(self, number):
        self._process.send_signal(number)

    def log(self):
        return self._log.read_text(errors="replace")


class Container:
    """Runs the same commands in Apache's image, through testcontainers."""

    bind = "0.0.0.0"
    home = "/tmp"

    def __init__(self, folder, ports, options):
        from testcontainers.core.container import DockerContainer

        self._java = ["java", *options, "-cp", "/opt/kafka/libs/*"]
        self._container = DockerContainer(f"apache/kafka:{VERSION}", working_dir=self.home)
        self._container.ports.update({f"{port}/tcp": (HOST, port) for port in ports})
        self._created = False

    def prepare(self, properties, format_command):
        import shlex

        steps = (
            'printf %s "$PROPERTIES" > server.properties',
            shlex.join([*self._java, *format_command]),
            shlex.join(["exec", *self._java, "kafka.Kafka", "server.properties"]),
        )
        self._container.with_env("PROPERTIES", properties)
        self._container.with_command(["sh", "-c", " && ".join(steps)])

    def start(self):
        (self._container.get_wrapped_container() if self._created else self._container).start()
        self._created = True

    def alive(self):
        self._container.reload()
        return self._container.status in ("created", "running")

    def kill(self):
        self._container.get_wrapped_container().kill()
        self._container.wait()

    def remove(self):
        if self._created:
            self._container.stop()

    def log(self):
        return b"".join(self._container.get_logs()).decode(errors="replace")


def _run(command, folder):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise NoBroker(f"{command[0]} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")


def _runner():
    chosen = os.environ.get("KAFKA_RUNNER") or ("docker" if _docker_runs() else "java")
    return {"docker": Container, "java": Jars}[chosen]


def _docker_runs():
    if not (os.environ.get("DOCKER_HOST") or Path("/var/run/docker.sock").exists()):
        return False
    import docker

    try:
        return docker.from_env(timeout=10).ping()
    except (docker.errors.DockerException, OSError):
        return False


def _new_id():
    return base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")


class Broker:
    """`servers` is its open address. A `secure` one also has `sasl_servers` and `tls_servers`.

    Those take TLS from `authority`, and hold every user but `admin` to their ACLs.
    """

    def __init__(self, folder, port=None, secure=False, quick_start=False, node=None):
        """`node` holds the properties that make it one of a cluster."""
        free, controller, sasl, tls = free_ports(4)
        node = dict(node or {})
        controller, cluster = node.pop("controller", controller), node.pop("cluster", _new_id())
        self.id = node.get("node.id", 1)
        ports = {"PLAINTEXT": port or free} | ({"SASL_SSL": sasl, "SSL": tls} if secure else {})
        self.servers = f"{HOST}:{ports['PLAINTEXT']}"
        self.sasl_servers, self.tls_servers = f"{HOST}:{sasl}", f"{HOST}:{tls}"
        self.authority = trustme.CA()
        options = ["-Xmx512m", "-XX:+UseSerialGC", *["-XX:TieredStopAtLevel=1"] * quick_start]
        self._runner = (Jars if node else _runner())(Path(folder), ports.values(), options)
        listeners = [f"{name}://{self._runner.bind}:{port}" for name, port in ports.items()]
        properties = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@{HOST}:{controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": ",".join([*listeners, f"CONTROLLER://{HOST}:{controller}"]),
            "advertised.listeners": ",".join(f"{n}://{HOST}:{port}" for n, port in ports.items()),
            "listener.security.protocol.map": ",".join(
                ["CONTROLLER:PLAINTEXT", *(f"{name}:{name}" for name in ports)]
            ),
            "log.dirs": "data",
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 1000,
            "log.index.size.max.bytes": 2**20,
            "log.cleaner.dedupe.buffer.size": 2**23,
            # After a kill, the broker cannot register until its old session has run out.
            "broker.heartbeat.interval.ms": 500,
            "broker.session.timeout.ms": 5000,
        } | node
        format_command = ["kafka.tools.StorageTool", "format", "--ignore-formatted"]
        format_command += [f"--cluster-id={cluster}", "--config=server.properties"]
        if secure:
            properties |= self._security()
            format_command += [
                f"--add-scram=SCRAM-SHA-{bits}=[name=admin,password={PASSWORDS['admin']}]"
                for bits in (256, 512)
            ]
        lines = (f"{key}={value}".replace("\n", "\\n") for key, value in properties.items())
        self._runner.prepare("\n".join(lines), format_command)

    def _security(self):
        from cryptography.hazmat.primitives import serialization as keys

        issued = self.authority.issue_cert(HOST)
        key = keys.load_pem_private_key(issued.private_key_pem.bytes(), None)
        key = key.private_bytes(keys.Encoding.PEM, keys.PrivateFormat.PKCS8, keys.NoEncryption())
        users = " ".join(f'user_{name}="{password}"' for name, password in PASSWORDS.items())
        modules = {
            "plain": f"plain.PlainLoginModule required {users};",
            "scram-sha-256": "scram.ScramLoginModule required;",
            "scram-sha-512": "scram.ScramLoginModule required;",
            "oauthbearer": "oauthbearer.OAuthBearerLoginModule required "
            'unsecuredLoginStringClaim_sub="broker";',
        }
        return {
            "ssl.keystore.type": "PEM",
            "ssl.keystore.key": key.decode(),
            "ssl.keystore.certificate.chain": issued.cert_chain_pems[0].bytes().decode(),
            "ssl.truststore.type": "PEM",
            "ssl.truststore.certificates": self.authority.cert_pem.bytes().decode(),
            "listener.name.ssl.ssl.client.auth": "required",
            "ssl.principal.mapping.rules": "RULE:.*CN=([^,]*).*/$1/,DEFAULT",
            "sasl.enabled.mechanisms": ",".join(modules).upper(),
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS;User:admin",
        } | {
            f"listener.name.sasl_ssl.{name}.sasl.jaas.config": (
                f"org.apache.kafka.common.security.{module}"
            )
            for name, module in modules.items()
        }

    def start(self):
        """Start it on its old ports and data, and wait until it answers."""
        self._runner.start()
        self.await_answer()

    def await_answer(self):
        deadline = time.monotonic() + 180
        while self._runner.alive() and time.monotonic() < deadline:
            with suppress(KafkaUnavailable), open_cluster(KafkaSettings(servers=self.servers)):
                return
            time.sleep(0.1)
        raise NoBroker(f"the broker did not start:\n{self._runner.log()[-4000:]}")

    def alive(self):
        return self._runner.alive()

    def kill(self):
        self._runner.kill()

    def restart(self):
        """SIGTERM, on which it hands its partitions over; then start it again."""
        self._runner.signal(signal.SIGTERM)
        while self.alive():
            time.sleep(0.1)
        self.start()

    @contextmanager
    def frozen(self):
        """It keeps its connections and answers nothing, by SIGSTOP, for the length of the block."""
        self._runner.signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._runner.signal(signal.SIGCONT)

    @contextmanager
    def killed(self):
        """It is dead, by SIGKILL, for the length of the block."""
        self._runner.kill()
        try:
            yield
        finally:
            self.start()


@contextmanager
def running_broker(**options):
    """A broker whose data goes with it."""
    with tempfile.TemporaryDirectory(prefix="kafka-") as folder:
        broker = Broker(folder, **options)
        try:
            broker.start()
            yield broker
        finally:
            broker._runner.remove()


@contextmanager
def running_cluster(fence_seconds=9):
    """Three brokers by their ids, each also a controller. As on some hosted clusters, topics allow
    unclean elections unless they say otherwise. Kafka's default is to fence after nine seconds.
    """
    ports, brokers = free_ports(6), {}
    voters = [f"{number}@{HOST}:{ports[number + 2]}" for number in (1, 2, 3)]
    common = {
        "cluster": _new_id(),
        "controller.quorum.voters": ",".join(voters),
        "offsets.topic.replication.factor": 3,
        "unclean.leader.election.enable": "true",
        "broker.session.timeout.ms": fence_seconds * 1000,
    }
    with ExitStack() as stack:
        for number in (1, 2, 3):
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="kafka-"))
            node = common | {"node.id": number, "controller": ports[number + 2]}
            brokers[number] = Broker(folder, ports[number - 1], quick_start=True, node=node)
            stack.callback(brokers[number].kill)
            brokers[number]._runner.start()
        for broker in brokers.values():
            broker.await_answer()
        yield brokers


def main():
    parser = argparse.ArgumentParser(description="Run a throw-away Kafka broker until Ctrl-C.")
    parser.add_argument("--port", type=int, default=9092)
    port = parser.parse_args().port
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        socket.create_server((HOST, port)).close()
        with running_broker(port=port) as broker:
            print(f"Kafka is at {broker.servers}. Ctrl-C stops it and deletes its data. Try:")
            print(f"  toprecs serve --kafka {broker.servers} --scale 1,5", flush=True)
            while broker.alive():
                time.sleep(1)
        sys.exit("The broker has stopped.")
    except (NoBroker, OSError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        pass


if __name__ == "__main__":
    main()
