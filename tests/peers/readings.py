"""Readings, each in its own graph, and ways to correct them."""

import trio

from eventcloud.proxies.publishing.source import Publication, Source
from eventcloud.sparql.continuous.builtins import time_term
from eventcloud.wire.messages.reading import SparqlText

READING = "?o <urn:by> ?s ; <urn:v> ?v"


def event(number, sensor, time_ms):
    facts = {"by": f"<urn:s:{sensor}>", "v": f'"{number}"', "at": time_term(time_ms)}
    return [(f"<urn:o:{number}>", f"<urn:{p}>", o, f"<urn:e:{number}>") for p, o in facts.items()]


async def publish(session, events, source="source", pause_s=0):
    stream = Source(session, source)
    for each in events:
        await stream.submit(Publication.of(each, [], session.limits))
        await trio.sleep(pause_s)
    await stream.flush()


def edit(number, predicate, old, new):
    quad = f"GRAPH <urn:e:{number}> {{ <urn:o:{number}> <urn:{predicate}>"
    return f"DELETE DATA {{ {quad} {old} }} }}; INSERT DATA {{ {quad} {new} }} }}"


async def mend_at_random(client, random, stored, number):
    """Deletes that reading, changes its value or dates it back; in `stored` too."""
    sensor, time_ms, value = stored[number]
    match random.randrange(3):
        case 0:
            del stored[number]
            await client.store.delete((None, None, None, f"<urn:e:{number}>"))
        case 1:
            stored[number] = sensor, time_ms, value + 1000
            text = edit(number, "v", f'"{value}"', f'"{value + 1000}"')
            await client.store.update(SparqlText(text, "update"))
        case 2:
            stored[number] = sensor, (new_ms := time_ms - random.randrange(1, 30_000)), value
            text = edit(number, "at", time_term(time_ms), time_term(new_ms))
            await client.store.update(SparqlText(text, "update"))
