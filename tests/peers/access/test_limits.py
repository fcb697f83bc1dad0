"""What a good token still cannot reach: other graphs, and other holders' names."""

import uuid
from functools import partial

import pytest

from eventcloud.errors import AccessError, AuthenticationError
from eventcloud.peers.access.internal import NAME_PREFIX
from eventcloud.proxies.store import Store
from eventcloud.wire.messages.publishing import OpenSource
from eventcloud.wire.messages.reading import ListChanges, SparqlText, split_quads
from eventcloud.wire.messages.subscribing import Subscribe

VALUES = "SELECT ?v { ?s <urn:value> ?v }"


class Tenant:
    """Has a token for the graphs under `mine`. Those under `other` are hidden from it."""

    def __init__(self, guarded):
        self.name = uuid.uuid4().hex
        self.mine, self.other = f"urn:{self.name}:mine:", f"urn:{self.name}:other:"
        self.token = guarded.token(holder=self.name, prefixes=[self.mine, "urn:unused:"])
        self.cloud = guarded.connect(self.token)
        self.store, self.operator = self.cloud.putget(), guarded.operator.putget()

    def fill(self, text):
        return text.replace("<mine:", f"<{self.mine}").replace("<other:", f"<{self.other}")

    def given(self, data):
        self.operator.update(self.fill(f"INSERT DATA {{ {data} }}"))

    def answers(self, query):
        return sorted(str(row[-1]) for row in self.store.query(self.fill(query)))


@pytest.fixture
def tenant(guarded):
    tenant = Tenant(guarded)
    with tenant.cloud:
        tenant.given("""
            GRAPH <mine:1> { <urn:a> <urn:value> 1; <urn:next> <urn:b> }
            GRAPH <other:1> { <urn:a> <urn:value> 2 . <urn:b> <urn:next> <urn:c> }
            <urn:a> <urn:value> 3""")
        yield tenant


def test_other_graphs_do_not_exist_for_reads(tenant):
    tenant.operator.put("<urn:a> <urn:value> <urn:blank> _:g .", format="nquads")
    for query, expected in {
        VALUES: ["1"],
        "SELECT ?g { GRAPH ?g {} }": [f"{tenant.mine}1"],
        "SELECT ?v FROM <other:1> { ?s ?p ?v }": [],
        "SELECT ?v FROM NAMED <other:1> { GRAPH ?g { ?s ?p ?v } }": [],
        "SELECT ?v { GRAPH <other:1> { ?s ?p ?v } }": [],
        "SELECT ?v { <urn:a> <urn:next>+ ?v }": ["urn:b"],
        "SELECT ?v { ?s <urn:value> ?v FILTER (?v > 0) }": ["1"],
        "SELECT (COUNT(*) AS ?n) { GRAPH ?g { ?s ?p ?o } }": ["2"],
        "SELECT (COUNT(*) AS ?n) { GRAPH <other:1> { ?s ?p ?o } }": ["0"],
        "DESCRIBE <urn:a>": ["1", "urn:b"],
    }.items():
        assert tenant.answers(query) == expected, query
    store = tenant.store
    assert {str(quad[3]) for quad in store.get()} == {f"{tenant.mine}1"}
    assert store.count() == tenant.cloud.status()["quads"] == 2
    assert store.count(predicate="urn:value") == store.count(subject="urn:a") - 1 == 1
    assert not store.contains(graph=f"{tenant.other}1")


def test_explain_counts_only_the_tokens_graphs(tenant):
    def explain():
        text = SparqlText("SELECT * { ?s <urn:value> ?v . ?x <urn:next> ?y }")
        lines = session.loop.block(lambda: Store(session).explain(text))
        return [line for line in lines if " ms" not in line]

    session = tenant.cloud._session
    before = explain()
    tenant.given("GRAPH <other:2> { <urn:z> <urn:value> 4, 5, 6; <urn:next> 7 }")
    assert explain() == before


def test_updates_read_and_change_only_the_tokens_graphs(tenant):
    total = tenant.operator.count()
    for update in [
        "INSERT DATA { GRAPH <mine:2> { <urn:a> <urn:p> 1 } GRAPH <other:1> { <urn:a> <urn:p> 1 }}",
        "INSERT DATA { <urn:a> <urn:p> 1 }",
        "DELETE DATA { GRAPH <other:1> { <urn:a> <urn:value> 2 } }",
        "INSERT { GRAPH ?g { <urn:a> <urn:p> 1 } } WHERE { BIND (<other:9> AS ?g) }",
        "COPY <mine:1> TO <other:1>",
        "DROP GRAPH <other:1>",
        "CLEAR DEFAULT",
    ]:
        with pytest.raises(AccessError, match="may not change"):
            tenant.store.update(tenant.fill(update))
    assert tenant.store.delete(graph=f"{tenant.other}1") == 0
    copy = "INSERT { GRAPH <mine:2> { ?s ?p ?o } } WHERE { GRAPH ?g { ?s ?p ?o } }"
    assert tenant.store.update(tenant.fill(copy)) == (2, 0)
    assert tenant.store.update("CLEAR ALL") == (0, 4)
    assert tenant.operator.count() == total - 2


def test_a_writer_clears_without_seeing(guarded, tenant):
    with guarded.connect(guarded.token("write", prefixes=[tenant.mine])) as writer:
        assert writer.putget().update("CLEAR ALL") == (0, 0)
    assert tenant.store.count() == 0
    assert tenant.operator.count(graph=f"{tenant.other}1") == 2


@pytest.mark.parametrize("padding", [1, 3_000_000], ids=["one part", "several parts"])
def test_a_publication_that_strays_is_refused_whole(tenant, padding):
    good = f'<urn:a> <urn:p> "{"x" * padding}" <{tenant.mine}2> .\n'
    with pytest.raises(AccessError, match="may not change"):
        tenant.store.put(f'<urn:a> <urn:p> "1" <{tenant.other}2> .\n{good}', format="nquads")
    assert tenant.store.count() == 2
    assert not tenant.operator.contains(graph=f"{tenant.other}2")
    tenant.store.put(good, format="nquads")
    assert tenant.store.count() == 3


def test_subscriptions_hear_and_look_up_only_the_tokens_graphs(tenant):
    subscriber = tenant.cloud.subscriber()
    replayed = subscriber.subscribe(VALUES, since="start")
    events = subscriber.subscribe(VALUES, mode="event")
    joined = subscriber.subscribe(
        tenant.fill("""SELECT * { ?s <urn:value> ?v
            OPTIONAL { GRAPH <other:1> { ?s <urn:value> ?hidden } }
            OPTIONAL { GRAPH <mine:1> { ?s <urn:next> ?seen } } }""")
    )
    session = tenant.cloud._session
    listener = subscriber._listener
    changes = session.loop.block(lambda: listener.subscribe_to_changes(VALUES))
    session.loop.soon(lambda: listener.listen(changes))
    tenant.given(
        "GRAPH <other:1> { <urn:a> <urn:value> 4 } GRAPH <other:2> { <urn:a> <urn:value> 5 }"
    )
    tenant.given("<urn:a> <urn:value> 6 GRAPH <mine:2> { <urn:a> <urn:value> 7 }")
    assert [replayed.receive(30).bindings[0]["v"].toPython() for _ in range(2)] == [1, 7]
    assert str(events.receive(30).graph) == f"{tenant.mine}2"
    (solution,) = joined.receive(30).bindings
    assert {name for name, term in solution.items() if term is not None} == {"s", "v", "seen"}
    changed = session.loop.block(lambda: listener.next(changes, 30))
    assert str(changed.graph) == f"{tenant.mine}2"
    listed = session.loop.block(session.call, ListChanges([(None, "<urn:value>", None, None)], 0))
    assert {quad[3] for quad in split_quads(listed.quads)} == {
        f"<{tenant.mine}{n}>" for n in (1, 2)
    }


def test_names_are_their_holders(guarded, tenant):
    name = tenant.name
    mine = tenant.cloud.subscriber().subscribe(VALUES, name=f"{name}!")
    publisher = tenant.cloud.publisher(f"{name}!")
    narrower = guarded.token(holder=name, prefixes=[f"{tenant.mine}1"])
    for token in guarded.token("read", "write", "subscribe"), narrower:
        with guarded.connect(token) as other:
            assert other.subscriptions() == []
            for options in {}, {"replace": True}:
                with pytest.raises(AccessError):
                    other.subscriber().subscribe(VALUES, name=f"{name}!", **options)
            with pytest.raises(AccessError):
                other.subscriber().unsubscribe(f"{name}!")
            if token != narrower:
                with pytest.raises(AccessError, match="someone else"):
                    other.publisher(f"{name}!")
    publisher.publish("<urn:a> <urn:value> 8 .", format="turtle", graph=f"{tenant.mine}3")
    assert mine.receive(30).source == f"{name}!"
    with guarded.connect(guarded.token("admin")) as admin:
        assert admin.publisher(f"{name}!").sequence == 1
        admin.subscriber().unsubscribe(f"{name}!")
    assert tenant.cloud.publisher(f"{name}!").sequence == 1


def test_revoking_ends_an_open_connection_and_a_waiting_subscriber(guarded, tenant):
    with guarded.connect(token := guarded.token()) as cloud:
        waiting = cloud.subscriber().subscribe(VALUES)
        guarded.revoke(token)
        with pytest.raises(AuthenticationError, match="revoked"):
            cloud.putget().count()
        tenant.given("GRAPH <mine:2> { <urn:a> <urn:value> 9 }")
        with pytest.raises(AuthenticationError, match="revoked"):
            waiting.receive(30)


def test_a_history_is_not_for_a_token_of_some_graphs(tenant):
    with pytest.raises(AccessError, match="spans all graphs"):
        tenant.cloud.verify(tenant.name)


def test_no_token_may_use_the_names_of_the_audits_probes(guarded):
    with guarded.connect(guarded.token()) as cloud:
        session, name = cloud._session, f"{NAME_PREFIX}0"
        for request in OpenSource(name, "me", 0), Subscribe(name, VALUES, "bindings"):
            with pytest.raises(AccessError, match="kept for audits"):
                session.loop.block(partial(session.call, request))
