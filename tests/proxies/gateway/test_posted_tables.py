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
