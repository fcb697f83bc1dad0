"""Publishes dead letters again, once a template or a shape has been mended.

A message is read as its bridge would now read it, and a rejected event is taken as it was. What now
passes is published under a key that its letter gives, so never twice, and then the letter is
deleted. Any other stays as it is.
"""

import json
from collections import defaultdict
from collections.abc import Mapping
from hashlib import blake2b
from typing import TYPE_CHECKING, Any

from eventcloud.errors import InputError
from eventcloud.proxies.admin.dead_letters import Letter, letter_pages, remove, reword
from eventcloud.proxies.bridges.adapter import BrokerMessage, Event
from eventcloud.proxies.bridges.clouds import stream_of
from eventcloud.proxies.bridges.reader import MessageReader
from eventcloud.proxies.bridges.states import SetupCopy
from eventcloud.proxies.bridges.topics import SYNTAXES
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.contexts import Converter, compile_for_publisher
from eventcloud.proxies.publishing.appender import Appender
from eventcloud.proxies.publishing.source import Publication
from eventcloud.proxies.setup.bridges import name_at_work, options_of
from eventcloud.rdf.batch import pack
from eventcloud.rdf.reading import Document
from eventcloud.rdf.terms import Quad
from eventcloud.shacl.shapes import objection, read_shapes
from eventcloud.waiting import task_group
from eventcloud.wire.messages.append import Append, Keyed
from eventcloud.wire.messages.fields import RETRIED, UNNAMED
from eventcloud.wire.messages.publishing import AwaitProgress, PageSources
from eventcloud.wire.messages.setup import Setup

if TYPE_CHECKING:
    from eventcloud.lifting.templates import Template


async def retry(
    session: Session, source: str | None, template: "Template | str | None" = None
) -> dict[str, Any]:
    """Returns how many were `published`, and the `id`, `source` and `reason` of those `remaining`.

    `template` takes the place of whatever the messages were read with.
    """
    _, setup = await session.shared(SetupCopy).latest()
    retrying, published = _Retrying(session, setup, template), 0
    async for page in letter_pages(session, source):
        by_source: dict[str, list[tuple[Letter, list[Append]]]] = defaultdict(list)
        for letter in page:
            if appends := await retrying.appends_for(letter):
                by_source[appends[0].source].append((letter, appends))
        async with task_group() as tasks:
            for some in by_source.values():
                tasks.start_soon(retrying.send, some)
        done = [each for each in page if each["id"] not in retrying.remaining]
        await remove(session, done)
        reasons = {id_: each["reason"] for id_, each in retrying.remaining.items()}
        await reword(session, [e for e in page if e["id"] in reasons and "event" not in e], reasons)
        published += len(done)
    remaining = list(retrying.remaining.values())
    return {"published": published - retrying.rejected_anew, "remaining": remaining}


class _Retrying:
    def __init__(self, session: Session, setup: Setup, template: "Template | str | None") -> None:
        self.remaining: dict[str, dict[str, Any]] = {}
        self.rejected_anew = 0
        self._session, self._template = session, template
        self._declared = {name_at_work(setup, n): each for n, each in setup.bridges.items()}
        self._shapes = setup.shapes, {n: read_shapes(s.shapes, n) for n, s in setup.shapes.items()}
        self._readers: dict[str, tuple[MessageReader, Converter]] = {}
        self._streams: dict[str, str] = {}

    async def appends_for(self, letter: Letter) -> list[Append]:
        """One for each of its events that passes now."""
        appends = []
        try:
            source = await self._stream_for(letter)
            for element, quads in (await self._events_in(letter)).items():
                try:
                    if isinstance(quads, InputError):
                        raise quads
                    changes = Publication.of(quads, [], self._session.limits).changes
                    declared, compiled = self._shapes
                    shapes = {n: compiled[n] for n, each in declared.items() if each.covers(source)}
                    for reason, _ in filter(None, (objection(shapes, c.added) for c in changes)):
                        raise InputError(reason)
                    key = blake2b(f"{letter['id']} {element}".encode(), digest_size=16).digest()
                    appends.append(Append(source, Keyed(key, key, key), pack(changes)))
                except InputError as error:
                    self._remains(letter, str(error))
        except InputError as error:
            self._remains(letter, str(error))
        return appends

    async def send(self, letters: list[tuple[Letter, list[Append]]]) -> None:
        """Those of one source, in order."""
        reached = 0
        for letter, appends in letters:
            for append in appends:
                appended = await self._session.shared(Appender).append(append)
                reached = max(reached, appended.sequence)
                if appended.rejections:  # the shapes have just changed, and it has a new letter
                    self.rejected_anew += letter["id"] not in self.remaining
        await self._session.call(AwaitProgress(append.source, reached))

    def _remains(self, letter: Letter, reason: str) -> None:
        self.remaining[letter["id"]] = {
            "id": letter["id"],
            "source": letter["source"],
            "reason": reason,
        }

    async def _stream_for(self, letter: Letter) -> str:
        """Its own source, unless that would fence off a publisher."""
        name = (
            stream_of(letter["cloud"], letter["source"]) if "cloud" in letter else letter["source"]
        )
        if name not in self._streams:
            listed = await self._session.call(PageSources("", 1, name))
            is_taken = any(each.has_publisher for each in listed)
            self._streams[name] = RETRIED if name.startswith(UNNAMED) else name + RETRIED * is_taken
        return self._streams[name]

    async def _events_in(self, letter: Letter) -> Mapping[int, list[Quad] | InputError]:
        is_whole = "payload" in letter and letter.get("size") == len(letter["payload"])
        if is_whole and "reading" in letter:
            try:
                return await self._read_again(letter, json.loads(letter["reading"]))
            except _CannotReadError:
                if "event" not in letter:
                    raise
        if "event" not in letter:
            raise InputError("the letter does not hold the whole event")
        if letter.get("removes"):
            raise InputError("it replaced or removed quads, which may have changed since")
        document = Document.from_bytes(letter["event"], name="event", format="nquads")
        return {0: list(document.quads(lambda quads, _: iter(quads)))}

    async def _read_again(self, letter: Letter, reading: Any) -> dict[int, list[Quad] | InputError]:
        reader, convert = await self._reader_for(letter, reading)
        identity = int(letter["id"][-12:], 16)
        parts = letter.get("topic", ""), letter["payload"], reading["headers"], identity, 0
        found = await reader.read_soon([BrokerMessage(*parts, reading["received_ms"])], "retry")
        events: dict[int, list[Quad] | InputError] = {}
        for each in found:
            if reading["element"] in (None, each.element) or each.element is None:
                events[each.element or 0] = (
                    convert(each.quads) if isinstance(each, Event) else InputError(each.reason)
                )
        if not events:
            raise InputError("it gives no event")
        return events

    async def _reader_for(self, letter: Letter, reading: Any) -> tuple[MessageReader, Converter]:
        key = json.dumps([letter.get("bridge"), reading["options"]])
        if key not in self._readers:
            declared = self._declared.get(letter.get("bridge", ""))
            options = options_of(declared) if declared else dict(reading["options"])
            lacks = set() if declared else set(reading["lacks"])
            if self._template:
                options |= {"template": self._template, "json_context": None}
                lacks -= {"template", "json_context"}
            for name in lacks:
                raise _CannotReadError(
                    f"its bridge had a file as --{name.replace('_', '-')}; give --template"
                )
            context = options.get("context")
            convert = await compile_for_publisher(self._session, context) if context else list
            syntax = SYNTAXES[reading["protocol"]]
            self._readers[key] = MessageReader(syntax, options, self._session), convert
        return self._readers[key]


class _CannotReadError(InputError):
    """What the message was read with is not at hand."""
