"""Publishes the RDF/XML messages of a SOAP request, each as an event in a graph of its own."""

import uuid
from hashlib import blake2b

import trio

from eventcloud.errors import InputError, RejectedError
from eventcloud.proxies.admin import operations
from eventcloud.proxies.connection.inputs import in_graph
from eventcloud.proxies.gateway.http import documents
from eventcloud.proxies.gateway.soap.calls import Call, Element, markup_of
from eventcloud.proxies.publishing.appender import Appender
from eventcloud.proxies.publishing.source import Publication
from eventcloud.rdf.batch import pack
from eventcloud.rdf.reading import ReadingOptions
from eventcloud.rdf.terms import iri
from eventcloud.wire.messages.append import Append, Keyed
from eventcloud.wire.messages.fields import check_name


async def publish(call: Call, messages: list[tuple[str, Element]]) -> None:
    """Each comes with its producer's address, or "". All are read before any is published.

    A request that is sent again under its `wsa:MessageID` is published once.
    """
    session, key = call.session, call.message_id or uuid.uuid4().hex
    is_named = call.source or all(producer for producer, _ in messages)
    grant = None if is_named else await operations.check(session)
    default = f"soap/{grant.holder}" if grant else "soap"
    size_limit = documents.SizeLimit(session.limits)

    def prepare(place: int, producer: str, rdf: Element) -> Append:
        source = check_name(call.source or producer or default, "source")
        name, text = f"message {place + 1}", markup_of(rdf)
        own_key, options = _hash(f"{source} {place} {key}"), ReadingOptions(limits=session.limits)
        quads = documents.quads_in(text, "application/rdf+xml", options, name)
        graph = iri(uuid.UUID(bytes=own_key, version=4).urn)
        if not (taken := size_limit.take(in_graph(quads, graph))):
            raise InputError(f"{name}: there is nothing to publish, as it has no triples")
        changes = Publication.of(taken, [], session.limits).changes
        return Append(source, Keyed(own_key, own_key, _hash(text)), pack(changes))

    appends = await trio.to_thread.run_sync(
        lambda: [prepare(place, *each) for place, each in enumerate(messages)]
    )
    rejected = []
    for place, append in enumerate(appends, 1):
        appended = await session.shared(Appender).append(append, until_done=True)
        if appended.differs:
            raise InputError(f"message {place}: its MessageID was used for another message")
        rejected += [f"message {place} was rejected, as {r.reason}" for r in appended.rejections]
    if rejected:
        raise RejectedError("; ".join(rejected))


def _hash(text: str) -> bytes:
    return blake2b(text.encode(), digest_size=16).digest()
