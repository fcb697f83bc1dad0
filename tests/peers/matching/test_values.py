"""Times, long numbers, schema.org and units get past the zones' shortcuts, on the simulator."""

import inspect

import pytest

from eventcloud.errors import MissedError
from eventcloud.options import StoredOptions
from eventcloud.proxies.contexts import compile_for_subscriber
from eventcloud.proxies.publishing.source import Publication, Source
from eventcloud.proxies.subscribing.live_runner import follow
from eventcloud.rdf.prefixes import COMMON_PREFIXES
from eventcloud.wire.messages.reading import SparqlText
from tests.peers.simulated import Client, simulated, timing_of
from tests.sparql.sources import EX, PREFIX, trig

PREFIXES = "".join(f"@prefix {name}: <{iri}> . " for name, iri in COMMON_PREFIXES.items())
PREFIXES += "@prefix old: <http://schema.org/> . "


class Station(Client):
    def __init__(self, session):
        super().__init__(session)
        self.source = Source(session, "station")

    async def send(self, *events, graph=None):
        for turtle in events:
            name = graph or f"<urn:e:{self.session.environment.new_id()}>"
            quads = [(*quad[:3], name) for quad in trig(f"{PREFIXES} {turtle} .")]
            await self.source.submit(Publication.of(quads, [], self.session.limits))
        await self.source.flush()

    async def listen(self, where, context=None, **options):
        compiled = await compile_for_subscriber(self.session, context) if context else b""
        query = f"{PREFIX} SELECT ?v {{ {where} }}"
        return await self.subscribe(query, options=StoredOptions(context=compiled, **options))

    async def ask(self, where):
        _, rows = await self.store.query_whole(SparqlText(f"{PREFIX} SELECT ?v {{ {where} }}"))
        return sorted(int(term.split('"')[1]) for (term,) in rows)


def at_a_station(test):
    """Gives the test a `client` of a simulated cloud."""

    async def run(world, **arguments):
        await world.start_cloud(3)
        async with world.session() as session:
            await test(Station(session), **arguments)

    run.__signature__ = inspect.signature(test)
    return simulated(run)


@pytest.mark.parametrize(
    ("condition", "failing", "passing"),
    [
        (
            "?t > '2024-01-01T00:00:00Z'^^xsd:dateTime",
            "'2024-01-01T00:30:00+01:00'^^xsd:dateTimeStamp",
            ["'2023-12-31T23:30:00-01:00'^^xsd:dateTimeStamp", "'2024-01-02'^^xsd:date"],
        ),
        ("?t > 5", "-" + "9" * 4400, ["9" * 4400, f"5.{'0' * 4400}1"]),
    ],
    ids=["times", "numbers"],
)
@at_a_station
async def test_thresholds_and_index_ranges(client, condition, failing, passing):
    where = f"?s :at ?t ; :n ?v FILTER({condition})"
    inbox = await client.listen(where)
    await client.send(*(f":s{n} :at {t} ; :n {n}" for n, t in enumerate([failing, *passing])))
    assert await client.values(inbox, 2) == await client.ask(where) == [1, 2]


@at_a_station
async def test_schema_org_in_either_spelling(client):
    where = "?s a schema:Offer ; schema:price ?v FILTER(?v > 1)"
    plain = await client.listen(where)
    renamed = await client.listen(
        "?s :cost ?v FILTER(?v > 1)", {"terms": {f"<{EX}cost>": "schema:price"}}
    )
    joined = await client.listen(where, timing=timing_of({"window": "1 events"}))
    await client.send(
        *(f":{n} a {p}:Offer ; {p}:price {n}" for n, p in enumerate(["old", "schema"] * 2))
    )
    await client.send(":x a old:Offer", ":x old:price 4", graph="<urn:extended>")
    assert await client.values(plain, 3) == await client.ask(where) == [2, 3, 4]
    assert await client.values(renamed, 3) == [2, 3, 4]
    assert await client.values(joined, 3) == [2, 3, 4]


def speed(value, unit, subject=":s", of=":wind"):
    return f"{subject} :of {of} ; qudt:numericValue {value} ; qudt:hasUnit {unit}"


@at_a_station
async def test_a_unit_is_converted_or_reported_whatever_the_size_of_its_number(client):
    inbox = await client.listen("?s :of :wind ; qudt:numericValue ?v FILTER(?v > 100)", "km/h")
    await client.send(speed(500, "unit:CentiM-PER-SEC"), speed(1, "unit:KiloM-PER-SEC"))
    assert await client.values(inbox, 1) == [3600]
    for unit in "unit:BFT", ":odd", ":odd", ":odd":  # and they do not end the subscription
        await client.send(speed(1, unit))
        with pytest.raises(MissedError, match=unit.partition(":")[2]):
            await client.values(inbox, 1)
    await client.send(f"{speed(50, 'unit:M-PER-SEC')} . {speed(1, ':odd', ':t', of=':rain')}")
    assert await client.values(inbox, 1) == [180]


@at_a_station
async def test_a_date_in_a_filter_begins_in_the_subscribers_time_zone(client):
    where = "?s :at ?t ; :n ?v FILTER(?t >= '2024-07-02'^^xsd:date)"
    inbox = await client.listen(where, {"timezone": "America/New_York"})
    times = "'2024-07-02T03:59:00Z'^^xsd:dateTime", "'2024-07-02T04:00:00Z'^^xsd:dateTimeStamp"
    times += ("'2024-07-02'^^xsd:date",)
    await client.send(*(f":s :at {time} ; :n {n}" for n, time in enumerate(times)))
    assert await client.values(inbox, 2) == [1, 2]


@at_a_station
async def test_a_live_query_follows_the_clock_and_either_spelling(client):
    await client.store.update(
        SparqlText("INSERT { <urn:s> <urn:at> ?t } WHERE { BIND(NOW() AS ?t) }")
    )
    recent = "SELECT ?s { ?s <urn:at> ?t FILTER(?t > NOW() - 'PT20S'^^xsd:duration) }"
    live = await follow(client.session, recent)
    assert len((await live.next(5)).added) == 1
    with pytest.raises(TimeoutError):
        await live.next(10)
    assert len((await live.next(15)).removed) == 1

    names = await follow(client.session, "SELECT ?n { ?p schema:name ?n }")
    assert not (await names.next(5)).added
    await client.send(":ada old:name 'Ada'")
    assert len((await names.next(5)).added) == 1


@pytest.mark.parametrize(
    ("where", "options"),
    [
        ("?s qudt:numericValue ?v", {}),
        ("?s :of ?kind ; qudt:numericValue ?v FILTER(?kind = :rain)", {}),
        ("?s :of :wind ; qudt:numericValue ?v OPTIONAL { ?t qudt:numericValue 7 }", {}),
        ("?s :of :rain ; ?p ?v", {}),
        ("?s :of :rain ; qudt:numericValue ?v", {"vocabulary": True}),
        ("?s :of :rain ; qudt:numericValue ?v", {"timing": timing_of({"window": "1 events"})}),
    ],
)
@at_a_station
async def test_a_value_that_a_query_may_read_is_never_left_bare(client, where, options):
    inbox = await client.listen(where, "km/h", **options)
    await client.send(f"{speed(50, 'unit:M-PER-SEC')} . {speed(1, ':odd', ':t', of=':rain')}")
    with pytest.raises(MissedError, match="odd> is unknown"):
        await client.values(inbox, 1)
