"""Shorthand for tests that run on the simulator."""

import inspect

import trio

from eventcloud.peers.quads.tables.scans import count_all
from eventcloud.proxies.admin import operations as admin
from eventcloud.proxies.publishing.source import Publication, Source
from eventcloud.proxies.store import Store
from eventcloud.proxies.subscribing.listener import Listener
from eventcloud.rdf.terms import ANY_QUAD
from eventcloud.simulations.world import run_simulation
from eventcloud.subscription_options import parse_options, stored_options
from tests.peers.storage.zones import records_in

READINGS = "SELECT ?v { ?s <urn:value> ?v }"


def simulated(test):
    """Makes `async def test(world, …)` a test that runs in a new world."""

    def run(**arguments):
        run_simulation(1, lambda world: test(world, **arguments))

    run.__signature__ = inspect.Signature(list(inspect.signature(test).parameters.values())[1:])
    return run


def timing_of(given):
    return stored_options(parse_options(given)).timing


def reading(number, graph=None):
    graph, subject = graph or f"<urn:event:{number}>", f"<urn:reading:{number}>"
    return [(subject, "<urn:value>", f'"{number}"', graph), (subject, "<urn:unit>", '"C"', graph)]


def readings(numbers, graph=None):
    return sorted(quad for number in numbers for quad in reading(number, graph))


class Client:
    def __init__(self, session):
        self.session, self.store, self.listener = session, Store(session), Listener(session)

    async def publish(self, numbers, source="source", graph=None, pause_s=0):
        stream = Source(self.session, source)
        for number in numbers:
            await stream.submit(Publication.of(reading(number, graph), [], self.session.limits))
            await trio.sleep(pause_s)
        await stream.flush()
        return stream.sequence

    async def subscribe(self, query=READINGS, **options):
        inbox = await self.listener.subscribe(query, **options)
        self.listener.listen(inbox)
        return inbox

    async def values(self, inbox, count):
        notifications = [await self.listener.next(inbox, 60) for _ in range(count)]
        return [
            int(notification.to_json()["bindings"][0]["v"]["value"])
            for notification in notifications
        ]

    async def quads(self):
        return sorted([quad async for page in self.store.pages(ANY_QUAD) for quad in page])

    async def offsets(self):
        return {each["name"]: each["offset"] for each in await admin.subscriptions(self.session)}


def replicas_of(world):
    return [
        each for machine in world.machines if machine.peer for each in machine.peer.replicas.all()
    ]


async def stored_rows(world, table):
    """Over all replicas. For "quads", those present; for "past", those not just added once."""

    def count(tables):
        if table == "quads":
            return count_all(tables).work()
        if " WHERE " in table:
            return tables.db.scalar(f"SELECT count(*) FROM {table}")
        if table != "past":
            return len(records_in(tables, table))
        return sum(len(stamps) > 1 or stamps[0] % 2 for _, stamps in records_in(tables, "quads"))

    return sum([await replica.file.read(count) for replica in replicas_of(world)])
