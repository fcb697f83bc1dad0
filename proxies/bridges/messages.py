"""Converts a broker's messages to events, and events to messages.

A message that a bridge sends names its event's origin in a header, and the event keeps that origin
when another bridge reads it in again. An event is also never sent to the topic that it came from.
Together, these two rules keep events from going round in circles.
"""

import json
import uuid
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from urllib.parse import quote, unquote

import msgspec

from eventcloud.errors import InputError, LimitError
from eventcloud.limits import DEFAULT_LIMITS
from eventcloud.proxies.bridges.adapter import Event, Origin, Unreadable
from eventcloud.proxies.bridges.brokers import Broker
from eventcloud.proxies.bridges.plain_json import JsonLifter, is_json
from eventcloud.proxies.bridges.topics import NATS, TopicSyntax
from eventcloud.proxies.connection.inputs import in_graph
from eventcloud.rdf import decoding
from eventcloud.rdf.faults import faults_in
from eventcloud.rdf.formats import MEDIA_TYPES, Format, format_named
from eventcloud.rdf.readers.blanks import Relabel, relabelled, relabelled_by_name
from eventcloud.rdf.reading import Document
from eventcloud.rdf.terms import DEFAULT_GRAPH, Quad, Term, is_iri
from eventcloud.rdf.validation import checked_iri
from eventcloud.rdf.writing import nquads, write_triples
from eventcloud.wire.messages.fields import UNNAMED, check_name
from eventcloud.wire.messages.origins import LONGEST_ORIGIN_NAME

CONTENT_TYPE = "Content-Type"
_ORIGIN = "Eventcloud-Origin"
_GRAPH = "Eventcloud-Graph"
_NOTIFICATION = "Eventcloud-Notification"
_LONGEST_ORIGIN = 8192
_LONGEST_GRAPH = 2048


@dataclass(frozen=True, slots=True)
class BrokerMessage:
    """An MQTT or NATS message. `sequence` and `stamp` identify one that was received."""

    topic: str
    payload: bytes
    headers: Mapping[str, str]
    sequence: int = 0
    stamp: int = 0


Outgoing = tuple[Event, BrokerMessage]
"""A message to send, with the event that it was made from."""


class MessageReader:
    """Parses payloads, as RDF or as plain JSON with a JSON-LD context, into events."""

    def __init__(self, broker: Broker, syntax: TopicSyntax, options: Mapping[str, Any]) -> None:
        syntax.check_filter(broker.topic)
        self._source_of = syntax.source_namer(options.get("source") or "{topic}")
        self._format: str | None = options.get("format")
        self._base, self._contexts = options.get("base"), options.get("contexts")
        file = options.get("json_context")
        self._lifter = JsonLifter(file, partial(self._parsed, "jsonld", None)) if file else None
        self._parsed(self._format, None, "")  # so that a bad option is not every message's fault

    def read(self, messages: list[BrokerMessage], received_from: str) -> list[Event | Unreadable]:
        """An event or an `Unreadable` for each message, except notifications that a bridge sent.

        `received_from` is the broker's identity; for NATS, a space and the stream's identity
        follow.
        """
        return [
            self._read(message, received_from)
            for message in messages
            if _NOTIFICATION not in message.headers
        ]

    def _read(self, message: BrokerMessage, received_from: str) -> Event | Unreadable:
        own = Origin(received_from, self._source_of(message.topic), message.sequence, message.stamp)
        try:
            origin = _stated_origin(message) or own
            quads = self._quads(message, origin)
            return Event(origin, quads, payload=message.payload, topic=message.topic)
        except InputError as error:
            return Unreadable(own, str(error), message.payload, topic=message.topic)

    def _quads(self, message: BrokerMessage, origin: Origin) -> list[Quad]:
        # The same when a message comes again, so that even then it adds nothing.
        name = _name_for(origin, message.headers.get(_GRAPH, ""))
        format, text = self._format_of(message), _text_of(message.payload)
        if _ORIGIN in message.headers and format == Format.NQUADS.name:
            # A bridge writes labels as they are, so its publication's graphs can share a node.
            parsed = self._parsed(format, _name_for(origin, "").hex, text, relabelled_by_name)
        elif (
            self._lifter and (not format or format_named(format) is Format.JSONLD) and is_json(text)
        ):
            parsed = self._lifter.quads(text, partial(self._parsed, "jsonld", name.hex))
        else:
            parsed = self._parsed(format, name.hex, text)
        quads, size, limit = [], 0, DEFAULT_LIMITS.publication_bytes
        for quad in in_graph(parsed, checked_iri(unquote(message.headers.get(_GRAPH, name.urn)))):
            quads.append(quad)
            if (size := size + sum(map(len, quad))) > limit:
                raise LimitError(f"the payload is past the publication_bytes limit of {limit:,}")
        if not quads:
            raise InputError("the payload has no triples")
        return quads

    def _format_of(self, message: BrokerMessage) -> str | None:
        for name, value in message.headers.items():
            if name.lower() == CONTENT_TYPE.lower():
                with suppress(InputError):  # such as text/plain, which tells nothing
                    return format_named(value).name
        return self._format

    def _parsed(
        self, format: str | None, scope: str | None, text: str, relabel: Relabel = relabelled
    ) -> Iterator[Quad]:
        return Document.from_bytes(
            text,
            name="payload",
            format=format,
            base=self._base,
            contexts=self._contexts,
            blank_scope=scope,
        ).quads(relabel)


class MessageWriter:
    """Serialises events as messages: one for each graph, on the topic for the event's source."""

    def __init__(self, broker: Broker, syntax: TopicSyntax, options: Mapping[str, Any]) -> None:
        self._server, self._syntax = broker.server, syntax
        self._topic_of = syntax.topic_namer(broker.topic)
        self._format = format_named(options.get("format") or "nquads")

    def write(self, events: list[Event]) -> tuple[list[Outgoing], list[Unreadable]]:
        """Returns the messages to send, with their events, and what cannot be written."""
        written, refused = [], []
        for event in (part for each in events for part in _by_graph(each)):
            topic = self._topic_of(event.origin.source)
            try:
                if event.notification is not None or not self._came_from(topic, event.origin):
                    written.append((event, self._message(event, topic)))
            except InputError as error:
                payload = nquads(event.quads).encode()
                refused.append(Unreadable(event.origin, str(error), payload, topic=topic))
        return written, refused

    def _came_from(self, topic: str, origin: Origin) -> bool:
        """Whether the event entered from this broker by a filter that matches this topic."""
        pattern = origin.cloud.removeprefix(f"{self._server}/")
        if self._syntax is NATS:  # the stream's name follows the filter
            pattern = pattern.partition(" ")[0]
        is_ours = origin.cloud.startswith(f"{self._server}/")
        return is_ours and self._syntax.matches(pattern, topic)

    def _message(self, event: Event, topic: str) -> BrokerMessage:
        headers = {_ORIGIN: _written(event.origin), CONTENT_TYPE: MEDIA_TYPES[self._format]}
        if event.notification is not None:
            headers |= {_NOTIFICATION: event.key, CONTENT_TYPE: "application/json"}
            text = json.dumps(event.notification, ensure_ascii=False)
            return BrokerMessage(topic, text.encode(), headers)
        if (graph := event.quads[0][3]) != DEFAULT_GRAPH:
            headers[_GRAPH] = _graph_header(graph, event.origin)
        if self._format is Format.NQUADS:
            text = nquads(event.quads)
        else:
            text = "".join(write_triples(self._format.name, (quad[:3] for quad in event.quads)))
        return BrokerMessage(topic, text.encode(), headers)


def undeliverable(event: Event, message: BrokerMessage, reason: str) -> Unreadable:
    return Unreadable(event.origin, reason, message.payload, topic=message.topic)


def _by_graph(event: Event) -> list[Event]:
    graphs: dict[Term, list[Quad]] = {}
    for quad in event.quads:
        graphs.setdefault(quad[3], []).append(quad)
    if len(graphs) <= 1:
        return [event]
    return [
        replace(event, quads=quads, key=f"{event.key}-{place}")
        for place, quads in enumerate(graphs.values())
    ]


def _graph_header(graph: Term, origin: Origin) -> str:
    """A name that no header can hold gets a stand-in, apart from the origin's other graphs."""
    if is_iri(graph) and len(graph) < _LONGEST_GRAPH:
        return quote(graph[1:-1], safe=":/#")
    return _name_for(origin, graph).urn


def _name_for(origin: Origin, graph: str) -> uuid.UUID:
    """A stable UUID for one graph of one event.

    It scopes the blank nodes of that graph's message.
    """
    return uuid.uuid5(uuid.NAMESPACE_URL, _written(origin) + ascii(graph)[1:-1])


def _written(origin: Origin) -> str:
    fields = [origin.cloud, origin.source, origin.sequence]
    return json.dumps([*fields, origin.stamp] if origin.stamp else fields)


def _stated_origin(message: BrokerMessage) -> Origin | None:
    """The origin in a message that another bridge sent, or None for any other message."""
    if (text := message.headers.get(_ORIGIN)) is None:
        return None
    try:
        origin = msgspec.json.decode(text[:_LONGEST_ORIGIN], type=Origin)
        if len(origin.cloud) > LONGEST_ORIGIN_NAME:
            raise ValueError(f"its cloud is longer than {LONGEST_ORIGIN_NAME} characters")
        # A broker's sources keep their names here, so they must not pass for the cloud's own.
        is_brokers = "://" in origin.cloud
        check_name(origin.source if is_brokers else origin.source.removeprefix(UNNAMED), "source")
    except (InputError, ValueError, msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"the header {_ORIGIN} is malformed: {error}") from None
    return origin


def _text_of(payload: bytes) -> str:
    with faults_in("payload"):
        chunks, limit = decoding.chunks_of(payload), DEFAULT_LIMITS.publication_bytes
        return decoding.whole_text(chunks, limit, f"{limit:,}-byte publication_bytes")
