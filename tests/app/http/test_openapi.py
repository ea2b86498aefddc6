"""The OpenAPI document, and schemathesis's requests made from it. LONG_FUZZ=1 makes more."""

import os
import subprocess
import sys

import jsonschema
import pytest
from serving import films, running

LONG = "LONG_FUZZ" in os.environ


@pytest.fixture(scope="module")
def web(tmp_path_factory):
    with running(tmp_path_factory.mktemp("store"), token="secret") as client:
        client.post("/events", json=films()).raise_for_status()
        yield client


def test_the_document_takes_the_events_that_the_server_takes(web):
    document = web.get("/openapi.json").json()
    body = document["paths"]["/events"]["post"]["requestBody"]["content"]["application/json"]
    validator = jsonschema.Draft202012Validator(body["schema"] | document)
    assert validator.is_valid(films())
    assert validator.is_valid({"user": 17, "item": "heat"})
    assert not validator.is_valid({"type": "unrate", "user": "ann"})


@pytest.mark.system
def test_schemathesis_finds_no_fault(web, tmp_path):
    command = [
        *(sys.executable, "-m", "schemathesis.cli", "run", f"{web.base_url}openapi.json"),
        *("--header", "Authorization: Bearer secret", "--seed", "0", "--request-timeout", "300"),
        *(["--max-examples", "100"] if LONG else ["--max-examples", "20", "--phases", "fuzzing"]),
        # A schema knows neither the scale, nor the time now, nor which rankers are trained.
        *("--exclude-checks", "positive_data_acceptance", "--suppress-health-check", "all"),
    ]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
