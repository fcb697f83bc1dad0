"""Converts events to a broker's messages. `reader` does the reverse.

A message that a bridge sends names its event's origin in a header, and the event keeps that origin
when another bridge reads it in again. An event is also never sent to the topic that it came from.
Together, these two rules keep events from going round in circles.
"""

import json
import uuid
from collections.abc import Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import quote

import msgspec

from eventcloud.errors import InputError
from eventcloud.proxies.bridges.adapter import BrokerMessage, Event, Origin, Unreadable
from eventcloud.proxies.bridges.brokers import Broker
from eventcloud.proxies.bridges.topics import NATS, TopicSyntax
from eventcloud.rdf.formats import MEDIA_TYPES, Format, format_named
from eventcloud.rdf.terms import DEFAULT_GRAPH, Quad, Term, is_iri
from eventcloud.rdf.writing import nquads, write_triples
from eventcloud.wire.messages.fields import UNNAMED, check_name
from eventcloud.wire.messages.origins import LONGEST_ORIGIN_NAME

CONTENT_TYPE = "Content-Type"
ORIGIN = "Eventcloud-Origin"
GRAPH = "Eventcloud-Graph"
NOTIFICATION = "Eventcloud-Notification"
_LONGEST_ORIGIN = 8192
_LONGEST_GRAPH = 2048


Outgoing = tuple[Event, BrokerMessage]
"""A message to send, with the event that it was made from."""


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
        headers = {ORIGIN: _written(event.origin), CONTENT_TYPE: MEDIA_TYPES[self._format]}
        if event.notification is not None:
            headers |= {NOTIFICATION: event.key, CONTENT_TYPE: "application/json"}
            text = json.dumps(event.notification, ensure_ascii=False)
            return BrokerMessage(topic, text.encode(), headers)
        if (graph := event.quads[0][3]) != DEFAULT_GRAPH:
            headers[GRAPH] = _graph_header(graph, event.origin)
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
    return name_for(origin, graph).urn


def name_for(origin: Origin, graph: str) -> uuid.UUID:
    """A stable UUID for one graph of one event.

    It scopes the blank nodes of that graph's message.
    """
    return uuid.uuid5(uuid.NAMESPACE_URL, _written(origin) + ascii(graph)[1:-1])


def _written(origin: Origin) -> str:
    fields = [origin.cloud, origin.source, origin.sequence]
    return json.dumps([*fields, origin.stamp] if origin.stamp else fields)


def stated_origin(message: BrokerMessage) -> Origin | None:
    """The origin in a message that another bridge sent, or None for any other message."""
    if (text := message.headers.get(ORIGIN)) is None:
        return None
    try:
        origin = msgspec.json.decode(text[:_LONGEST_ORIGIN], type=Origin)
        if len(origin.cloud) > LONGEST_ORIGIN_NAME:
            raise ValueError(f"its cloud is longer than {LONGEST_ORIGIN_NAME} characters")
        # A broker's sources keep their names here, so they must not pass for the cloud's own.
        is_brokers = "://" in origin.cloud
        check_name(origin.source if is_brokers else origin.source.removeprefix(UNNAMED), "source")
    except (InputError, ValueError, msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"the header {ORIGIN} is malformed: {error}") from None
    return origin
