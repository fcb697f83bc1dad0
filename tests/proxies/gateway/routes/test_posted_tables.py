"""POST /events with a template."""

import uuid


def test_a_table_is_lifted_once(gateway, shared_cloud):
    name = uuid.uuid4().hex

    def post(rows):
        parameters = {"source": name, "template": f'[] <urn:{name}> "{{t}}"^^xsd:decimal .'}
        headers = {"content-type": "text/csv", "idempotency-key": "one"}
        return gateway.http.post("/events", params=parameters, headers=headers, content=rows)

    assert "line 3" in post("n;t\n1;2,5\n2;warm\n").text
    first, again = (post("n;t\n1;2,5\n2;3\n").json() for _ in range(2))
    assert len(first["graphs"]) == 2
    assert again == first | {"duplicate": True}
    stored = shared_cloud.putget().get(predicate=f"urn:{name}")
    assert sorted(str(quad[2]) for quad in stored) == ["2.5", "3"]


def test_every_option_for_tables_is_a_parameter(gateway, shared_cloud):
    name = uuid.uuid4().hex
    table = "v:w\nv:w\n°C:K\nerr:1\n1.250:2\nE2:3\n".encode("cp1252")
    options = {"separator": ":", "header": "true", "skip_lines": "1", "unit_rows": "1"}
    options |= {"encoding": "cp1252", "decimal": ",", "missing": ["err", "E2"]}
    options |= {"source": name, "template": f"[] <urn:{name}> {{v}} ."}
    refused = gateway.http.post("/events", params=options | {"unit_rows": "few"}, content=table)
    assert (refused.status_code, "unit_rows" in refused.text) == (400, True)
    gateway.http.post("/events", params=options, content=table).raise_for_status()
    assert [str(q[2]) for q in shared_cloud.putget().get(predicate=f"urn:{name}")] == ["1250"]
