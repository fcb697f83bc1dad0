"""One option percent-encodes invalid IRIs: in Python, on the command line and over HTTP."""

import pytest

from eventcloud.errors import ParseError

INVALID = "http://example.org/b#Room_RH_%"


def test_every_interface_refuses_an_invalid_iri_or_encodes_it(gateway, shared_cloud, cli):
    def text(way):
        return f'<{INVALID}> {cli.value} "{way}" .'

    store = shared_cloud.putget()
    with pytest.raises(ParseError, match=INVALID):
        store.put(text("put"))
    store.put(text("put"), encode_iris=True)
    with shared_cloud.publisher() as publisher:
        publisher.publish(text("publish"), encode_iris=True)

    file = cli.file("building.ttl", text("command"))
    assert INVALID in cli.refusal("put", file)
    cli("put", file, "--encode-iris")
    cli("publish", "-", "--encode-iris", "--format=ntriples", stdin=text("stdin") + "\n")

    for path in "/events", "/graphs":
        where = {"source": cli.name, "graph": f"urn:{cli.name}{path}"}
        sent = {"content": text(path), "headers": {"content-type": "text/turtle"}}
        refused = gateway.http.post(path, params=where, **sent)
        assert (refused.status_code, INVALID in refused.text) == (400, True)
        assert gateway.http.post(path, params=where | {"encode_iris": "true"}, **sent).is_success

    found = list(store.get(predicate=cli.value))
    assert {str(quad[0]) for quad in found} == {f"{INVALID}25"}
    assert len(found) == 6
