"""The deployment files, checked as far as that goes without a container engine."""

import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from toprecs.http.server import check
from toprecs.settings import load_settings
from toprecs.stream.errors import InvalidInput

ROOT = Path(__file__).parents[2]
DOCKERFILE = (ROOT / "deploy/Dockerfile").read_text().replace("\\\n", "")
COMPOSE = yaml.safe_load((ROOT / "deploy/compose.yaml").read_text())
MANIFESTS = list(yaml.safe_load_all((ROOT / "deploy/kubernetes.yaml").read_text()))
POD = MANIFESTS[0]["spec"]["template"]["spec"]


def instruction(name):
    return re.findall(rf"^{name} +(.*)", DOCKERFILE, re.MULTILINE)[-1]


IMAGE_VARIABLES = dict(pair.split("=") for pair in instruction("ENV").split())


def settings_in_the_image(monkeypatch, variables):
    monkeypatch.setattr(os, "environ", IMAGE_VARIABLES | variables)
    return load_settings({})


def test_the_image_refuses_to_start_without_a_token(monkeypatch):
    with pytest.raises(InvalidInput, match="TOPRECS_TOKEN"):
        check(settings_in_the_image(monkeypatch, {}))


def test_the_image_is_not_root_and_writes_only_to_its_volume():
    assert int(instruction("USER").split(":")[0]) == POD["securityContext"]["runAsUser"] > 0
    for variable in ("NUMBA_CACHE_DIR", "TOPRECS_DATA"):
        assert Path(IMAGE_VARIABLES[variable]).is_relative_to(instruction("VOLUME"))
    mounts = {mount["mountPath"]: mount["name"] for mount in POD["containers"][0]["volumeMounts"]}
    (claim,) = MANIFESTS[0]["spec"]["volumeClaimTemplates"]
    assert mounts[instruction("VOLUME")] == claim["metadata"]["name"]


def test_the_builder_gets_every_folder_of_the_package():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    needed = {*project["tool"]["setuptools"]["package-dir"].values(), project["project"]["readme"]}
    needed |= {re.search(r"pip install .*--constraint /src/(\S+)", DOCKERFILE)[1]}
    assert needed <= set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE))


def test_the_health_check_follows_readiness(serving, monkeypatch):
    _, *arguments = json.loads(instruction("HEALTHCHECK").partition("CMD")[2])
    web = serving(token="secret")

    def health_check():
        variables = os.environ | {"TOPRECS_PORT": str(web.base_url.port)}
        return subprocess.run([sys.executable, *arguments], env=variables).returncode

    assert health_check() == 0
    monkeypatch.setattr(type(web.service), "ready", False)
    assert health_check() == 1


def test_compose_runs_two_instances_on_its_broker(monkeypatch):
    broker = COMPOSE["services"]["kafka"]["environment"]
    instances = [service for name, service in COMPOSE["services"].items() if name != "kafka"]
    assert len({service["volumes"][0] for service in instances}) == 2
    assert broker["KAFKA_LOG_FLUSH_INTERVAL_MESSAGES"] == 1
    for service in instances:
        filled = {
            name: re.sub(r"\$\{\w+:.(.*)\}", r"\1", value)
            for name, value in service["environment"].items()
        }
        settings = settings_in_the_image(monkeypatch, filled)
        check(settings)
        assert settings.scale == (0, 5)
        assert f"://{settings.kafka.servers}" in broker["KAFKA_ADVERTISED_LISTENERS"]
        assert service["ports"][0].endswith(f":{settings.port}")


@pytest.mark.parametrize("manifest", MANIFESTS, ids=lambda manifest: manifest["kind"])
def test_manifests_fit_the_schemas_of_kubernetes(manifest):
    kubernetes_validate.validate(manifest, "1.37", strict=True)


def test_the_pod_has_valid_settings_and_probes_that_need_no_token(monkeypatch, serving):
    (container,) = POD["containers"]
    web = serving(token="secret")
    for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
        path = container[probe]["httpGet"]["path"]
        assert web.get(path, headers={"Host": "pod:8000", "Authorization": ""}).status_code == 200
    variables = {each["name"]: each.get("value", "a secret") for each in container["env"]}
    settings = settings_in_the_image(monkeypatch, variables)
    check(settings)
    assert settings.kafka.servers and settings.scale
    assert settings.port == container["ports"][0]["containerPort"]
    assert settings.kafka.own_shard == (0, 2)


def test_the_shards_differ_only_in_their_number():
    first, second = map(json.dumps, MANIFESTS[:2])
    assert first.replace("shard-0", "shard-1").replace('"value": "0"', '"value": "1"') == second
