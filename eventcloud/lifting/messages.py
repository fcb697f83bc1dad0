"""Lifts one message: a broker's, or the body of a request."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain

from eventcloud.errors import InputError, LimitError
from eventcloud.lifting import json_values
from eventcloud.lifting.envelope import Envelope
from eventcloud.lifting.filling import Lifting
from eventcloud.lifting.inputs import kind_of, log, quads_of
from eventcloud.lifting.json_files import LiftedJson
from eventcloud.lifting.records import RecordLifter
from eventcloud.lifting.tables import LiftedTable
from eventcloud.limits import Limits
from eventcloud.rdf import decoding
from eventcloud.rdf.faults import excerpt, faults_in
from eventcloud.rdf.terms import Quad, Term

_PADDING = " \t\r\n\0"  # C firmware often sends its string's terminator


class MessageLifter:
    """Lifts any number of messages through one template."""

    def __init__(self, lifting: Lifting, limits: Limits, name: str = "payload") -> None:
        self._lifting, self._limits, self._name = lifting, limits, name
        self._lifter = RecordLifter(lifting, limits, {"file": name, "file.1": name})
        self._is_for_tables = lifting.options.is_for_tables
        self._is_by_position = all(each.isdigit() for each in self._lifter.fields)

    @property
    def unseen(self) -> list[str]:
        """The template's fields that no message has had, and that may be misspelt."""
        return list(self._lifter.unseen)

    def whole(
        self,
        payload: bytes,
        envelope: Envelope,
        scope: str,
        graph: Term | None,
        format: str | None,
        warn: Callable[[str], None] = log.warning,
    ) -> Iterator[Quad]:
        """All its quads, or an error at its first fault. It may be as a file is."""
        with faults_in(self._name):
            text = decoding.text_of_bytes(
                decoding.chunks_of(payload), self._lifting.options.encoding, "a table or JSON"
            )
            start, _ = decoding.peek(text, "", str.strip)
        kind = kind_of(self._lifting, start, format)
        arguments = self._name, self._lifting, self._limits, envelope
        chunks = partial(decoding.chunks_of, payload)
        if kind == "table":
            return quads_of(LiftedTable(*arguments, chunks), scope, graph, warn)
        return quads_of(LiftedJson(*arguments, chunks, is_bare=kind == "bare"), scope, graph, warn)

    def records(
        self, payload: bytes, envelope: Envelope, scope: str, format: str | None = None
    ) -> list[list[Quad] | InputError]:
        """Each record's quads, or why it has none. Raises if the message as a whole is bad."""
        text = self._text_of(payload)
        is_like_a_table = self._is_for_tables or self._is_by_position or "\n" in text
        if text[0] == "{" and not self._is_for_tables:
            message = json_values.parse(text)
        elif not self._lifter.fields:
            message = json_values.bare_value(text)
        elif is_like_a_table and kind_of(self._lifting, text, format) == "table":
            return [list(self.whole(payload, envelope, scope, None, "csv"))]
        elif text[0] == "[":
            message = json_values.parse(text)
        else:
            wanted = self._lifter.fields[0]
            raise InputError(
                f"'{excerpt(text)}' is no JSON object, and the template reads {{{wanted}}}; "
                "{payload} stands for a bare value"
            )
        lifted: list[list[Quad] | InputError] = []
        room_bytes = self._limits.publication_bytes
        for number, record in enumerate(self._lifter.records(message), 1):
            try:
                if not (events := self._lifter.events(record, envelope, scope, number, None)):
                    raise InputError(self._lifter.why_no_event(record))
            except InputError as error:
                lifted.append(error)
                room_bytes -= len(payload) + len(str(error))  # which its dead letter will hold
            else:
                lifted.append(quads := list(chain.from_iterable(events)))
                room_bytes -= sum(map(len, chain.from_iterable(quads))) if number > 1 else 0
            if room_bytes < 0:
                raise next(
                    (each for each in lifted if isinstance(each, InputError)),
                    LimitError("its events are past the publication_bytes limit"),
                )
        return lifted

    def _text_of(self, payload: bytes) -> str:
        if payload.isascii() and b"\0" not in payload[:2]:
            text = payload.decode()
        else:
            with faults_in(self._name):
                chunks, limit = decoding.chunks_of(payload), self._limits.publication_bytes
                encoding = self._lifting.options.encoding
                text = decoding.whole_text(chunks, limit, "publication_bytes", encoding)
        if not (text := text.strip(_PADDING)):
            raise InputError("the payload is empty")
        return text
