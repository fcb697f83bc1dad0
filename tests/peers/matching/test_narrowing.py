"""Extensions and replaces among many subscriptions: few are evaluated, and none is missed."""

from random import Random

import pytest

from eventcloud.peers.matching import narrowing
from eventcloud.peers.matching.notifications import NotificationBuilder
from eventcloud.proxies.admin import operations as admin
from eventcloud.proxies.publishing.source import Publication, Source
from eventcloud.rdf.terms import XSD
from eventcloud.simulations.world import run_simulation
from tests.long import long
from tests.peers.simulated import Client

QUERIES = [
    *(
        f"SELECT ?v {{ ?s <urn:by> <urn:{n}> ; <urn:is> ?v FILTER(?v > {n % 9}) }}"
        for n in range(60)
    ),
    "SELECT ?v { ?s <urn:is> ?v FILTER NOT EXISTS { ?s <urn:by> <urn:1> } }",
    "SELECT ?v ?by { ?s <urn:is> ?v OPTIONAL { ?s <urn:by> ?by } }",
    "SELECT ?v { { ?s <urn:by> <urn:2> } UNION { ?s <urn:by> <urn:3> } ?s <urn:is> ?v }",
]


def offsets_and_evaluations(seed, patch):
    evaluations, of_change = [], NotificationBuilder.of_change
    patch.setattr(
        NotificationBuilder, "of_change", lambda *a: evaluations.append(1) or of_change(*a)
    )

    async def main(world):
        await world.start_cloud(3)
        async with world.session() as session:
            client, source, random = Client(session), Source(session, "source"), Random(seed)
            for number, query in enumerate(QUERIES):
                await client.listener.subscribe(query, name=f"q{number}")
            for _ in range(80):
                by = "<urn:by>", f"<urn:{random.randrange(6)}>"
                value = "<urn:is>", f'"{random.randrange(10)}"^^<{XSD}integer>'
                quads = [
                    ("<urn:s>", *random.choice([by, value, value]), f"<urn:g{random.randrange(4)}>")
                ]
                change = ([], quads) if random.random() < 0.3 else (quads, [])
                await source.submit(Publication.of(*change, session.limits))
                if random.random() < 0.5:
                    await source.flush()
            await source.flush()
            return {each["name"]: each["offset"] for each in await admin.subscriptions(session)}

    return run_simulation(seed, main), len(evaluations)


@pytest.mark.parametrize("seed", [1, *long([2, 3])])
def test_narrowing_changes_no_notification_and_saves_most_evaluations(seed):
    with pytest.MonkeyPatch.context() as patch:
        narrowed, few = offsets_and_evaluations(seed, patch)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(narrowing, "_MANY_SUBSCRIPTIONS", 10_000)
        plain, many = offsets_and_evaluations(seed, patch)
    assert narrowed == plain
    assert sum(plain.values()) > 80
    assert few < many / 3
