"""`schema:` is https, and schema.org's own JSON-LD context expands to http."""

import json
import uuid

from tests.cli.processes import CommandLine


def test_every_command_matches_or_names_both_spellings(shared_cloud, tmp_path):
    person = f"urn:{uuid.uuid4().hex}"
    document = {"@context": {"@vocab": "http://schema.org/"}, "@id": person, "name": "Ada"}
    query = f"SELECT ?n {{ <{person}> schema:name ?n }}"
    with CommandLine(shared_cloud.address, tmp_path) as cli:
        file = cli.file("ada.jsonld", json.dumps(document))
        assert "Ada" in cli("match", query, file).stdout
        shared_cloud.putget().put(json.dumps(document), "json-ld")
        assert "Ada" in cli("query", query).stdout
        note = cli("get", "-s", person, "-p", "schema:name").stderr
        assert "<https://schema.org/name>, and the data has <http://schema.org/name>" in note
