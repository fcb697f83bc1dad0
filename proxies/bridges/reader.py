"""Reads a broker's messages as events: through a template, as RDF, or by a JSON-LD context."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from hashlib import blake2b
from typing import Any
from urllib.parse import unquote

import trio
from msgspec.structs import replace

from eventcloud.errors import InputError, LimitError
from eventcloud.lifting.envelope import Envelope
from eventcloud.lifting.filling import Lifting
from eventcloud.lifting.messages import MessageLifter
from eventcloud.lifting.options import lift_options
from eventcloud.limits import DEFAULT_LIMITS
from eventcloud.proxies.bridges.adapter import BrokerMessage, Event, Origin, Unreadable
from eventcloud.proxies.bridges.messages import (
    CONTENT_TYPE,
    GRAPH,
    NOTIFICATION,
    ORIGIN,
    name_for,
    stated_origin,
)
from eventcloud.proxies.bridges.plain_json import JsonLifter, is_json
from eventcloud.proxies.bridges.topics import TopicSyntax
from eventcloud.proxies.connection.inputs import in_graph
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.setup.documents import CloudContexts, StoredDocuments
from eventcloud.rdf import decoding
from eventcloud.rdf.faults import faults_in
from eventcloud.rdf.formats import Format, format_named
from eventcloud.rdf.readers.blanks import Relabel, relabelled, relabelled_by_name
from eventcloud.rdf.reading import Document
from eventcloud.rdf.terms import Quad
from eventcloud.rdf.validation import checked_iri

_REMEMBERED_TOPICS = 50_000
_WARN_AFTER = 3, 1000, 1_000_000


class MessageReader:
    """With the `session` of the cloud that it reads for, it has that cloud's stored documents."""

    def __init__(
        self,
        syntax: TopicSyntax,
        options: Mapping[str, Any],
        session: Session | None = None,
        warn: Callable[[str], None] = lambda _: None,
    ) -> None:
        self._session, self._separator = session, syntax.separator
        self._warn, self._lifted_objects = warn, 0
        self._source_of = lru_cache(_REMEMBERED_TOPICS)(
            syntax.source_namer(options.get("source") or "{topic}")
        )
        self._format: str | None = options.get("format")
        self._base, self._given_contexts = options.get("base"), options.get("contexts")
        self._contexts = self._given_contexts
        self._template = options.get("template")
        self._lifting: object = None
        self._templated: MessageLifter | None = None
        if self._template:
            self._lift_options = lift_options({**options.get("lift", {}), "format": self._format})
        else:
            self._parsed(self._format, None, "")  # a bad option must not be each message's fault
        context = options.get("json_context")
        self._lifter = (
            JsonLifter(context, partial(self._parsed, "jsonld", None)) if context else None
        )

    async def read_soon(
        self, messages: list[BrokerMessage], received_from: str
    ) -> list[Event | Unreadable]:
        """As `read`, on a thread, with the template and the contexts as the cloud has them now."""
        if self._session:
            await self._follow(self._session)
        return await trio.to_thread.run_sync(
            self.read, messages, received_from, abandon_on_cancel=True
        )

    async def _follow(self, session: Session) -> None:
        self._contexts = CloudContexts.of(session, self._given_contexts)
        if isinstance(template := self._template, str):
            template = await session.shared(StoredDocuments).template(template, self._base)
        if template and (lifting := (template, session.limits)) != self._lifting:
            self._templated = MessageLifter(Lifting(template, self._lift_options), session.limits)
            self._lifting, self._lifted_objects = lifting, 0

    def read(self, messages: list[BrokerMessage], received_from: str) -> list[Event | Unreadable]:
        """What each message gives, except notifications that a bridge sent.

        `received_from` is the broker's identity; for NATS, a space and the stream's identity
        follow.
        """
        wanted = (each for each in messages if NOTIFICATION not in each.headers)
        return [found for message in wanted for found in self._read(message, received_from)]

    def _read(self, message: BrokerMessage, received_from: str) -> list[Event | Unreadable]:
        own = Origin(received_from, self._source_of(message.topic), message.sequence, message.stamp)
        try:
            origin = stated_origin(message)
            if self._templated and not origin:
                return self._lifted(self._templated, message, own)
            origin = origin or own
            return [
                Event(
                    origin,
                    self._quads(message, origin),
                    "",
                    None,
                    message.payload,
                    message.topic,
                    message=message,
                )
            ]
        except InputError as error:
            return [Unreadable(own, str(error), message.payload, message.topic, message)]

    def _lifted(
        self, lifter: MessageLifter, message: BrokerMessage, own: Origin
    ) -> list[Event | Unreadable]:
        """Each element of a message is a publication by itself, so a bad one costs no other."""
        envelope = Envelope(message.topic, message.received_ms, self._separator)
        scope = blake2b(ascii(own).encode(), digest_size=16).hexdigest()  # the same on a repeat
        format = message.headers.get(CONTENT_TYPE, "").partition(";")[0] or None
        records = lifter.records(message.payload, envelope, scope, format)
        self._warn_of_unseen(lifter, message)
        found: list[Event | Unreadable] = []
        for element, quads in enumerate(records):
            origin, place = own, None
            if len(records) > 1:
                origin, place = (
                    replace(own, stamp=(own.stamp or 1_000_000 * message.received_ms) + element),
                    element,
                )
            came = message.payload, message.topic
            if quads and not isinstance(quads, InputError):
                found.append(Event(origin, quads, "", None, *came, message=message, element=place))
            else:
                reason = str(quads or "every triple of the template needs a value that it lacks")
                reason = reason if place is None else f"element {place}: {reason}"
                found.append(Unreadable(origin, reason, *came, message, place))
        return found

    def _warn_of_unseen(self, lifter: MessageLifter, message: BrokerMessage) -> None:
        """A field may be rare, so this only warns, and ever more seldom."""
        if not message.payload.lstrip().startswith((b"{", b"[")):
            return  # a table has to have all its columns
        self._lifted_objects += 1
        if self._lifted_objects in _WARN_AFTER and lifter.unseen:
            fields = ", ".join(f"{{{name}}}" for name in lifter.unseen)
            self._warn(f"none of {self._lifted_objects:,} messages has the template's {fields}")

    def _quads(self, message: BrokerMessage, origin: Origin) -> list[Quad]:
        # The same when a message comes again, so that even then it adds nothing.
        name = name_for(origin, message.headers.get(GRAPH, ""))
        format, text = self._format_of(message), _text_of(message.payload)
        if ORIGIN in message.headers and format == Format.NQUADS.name:
            # A bridge writes labels as they are, so its publication's graphs can share a node.
            parsed = self._parsed(format, name_for(origin, "").hex, text, relabelled_by_name)
        elif (
            self._lifter and (not format or format_named(format) is Format.JSONLD) and is_json(text)
        ):
            parsed = self._lifter.quads(text, partial(self._parsed, "jsonld", name.hex))
        else:
            parsed = self._parsed(format, name.hex, text)
        quads, size, limit = [], 0, DEFAULT_LIMITS.publication_bytes
        for quad in in_graph(parsed, checked_iri(unquote(message.headers.get(GRAPH, name.urn)))):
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


def _text_of(payload: bytes) -> str:
    with faults_in("payload"):
        chunks, limit = decoding.chunks_of(payload), DEFAULT_LIMITS.publication_bytes
        return decoding.whole_text(chunks, limit, f"{limit:,}-byte publication_bytes")
