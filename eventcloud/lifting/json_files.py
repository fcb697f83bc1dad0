"""Lifts a file or a stream of JSON: one value, an array of them, or one after another."""

from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

from eventcloud.errors import InputError, LimitError, ParseError
from eventcloud.lifting import json_values
from eventcloud.lifting.envelope import Envelope, file_constants
from eventcloud.lifting.filling import Lifting
from eventcloud.lifting.records import Record, RecordLifter
from eventcloud.limits import Limits
from eventcloud.rdf import decoding
from eventcloud.rdf.faults import Fault, faults_in
from eventcloud.rdf.readers.json_stream import JsonStream
from eventcloud.rdf.readers.lines import whole_lines
from eventcloud.rdf.terms import Quad, Term
from eventcloud.wording import counted


class LiftedJson:
    """JSON read as events. With `is_bare`, each line is a payload instead, such as ON or 21.5.

    `chunks` is called for each pass. A stream can be read only once.
    """

    def __init__(
        self,
        name: str,
        lifting: Lifting,
        limits: Limits,
        envelope: Envelope,
        chunks: Callable[[], Iterator[bytes]],
        is_stream: bool = False,
        is_bare: bool = False,
    ) -> None:
        self.name, self.is_stream = name, is_stream
        self._limits, self._envelope, self._chunks = limits, envelope, chunks
        self._encoding, self._is_bare = lifting.options.encoding, is_bare
        self._lifter = RecordLifter(lifting, limits, file_constants(name, lifting.per_file, limits))
        self._records = self._empty_records = 0

    def events(self, blank_scope: str, graph: Term | None) -> Iterator[list[Quad]]:
        """Each record's events. Triples outside named graphs go to `graph`, or to a new one."""
        self._empty_records, numbers = 0, count(1)
        with faults_in(self.name):
            text = decoding.text_of_bytes(self._chunks(), self._encoding, "JSON")
            for line, records in self._lines(text) if self._is_bare else self._values(text):
                try:
                    for record, self._records in zip(records, numbers, strict=False):
                        arguments = self._envelope, blank_scope, self._records, graph
                        events = self._lifter.events(record, *arguments)
                        self._empty_records += not events
                        yield from events
                except InputError as error:
                    kind = LimitError if isinstance(error, LimitError) else ParseError
                    where = f"record {self._records}: " if line == 1 < self._records else ""
                    raise Fault(f"{where}{error}", kind, line) from None

    def warnings(self) -> Iterator[str]:
        """About the last reading."""
        if self._empty_records:
            records = counted(self._empty_records, "record")
            yield f"{self.name}: {records} gave no event, since every triple needs an empty field"
        if self._records and (unseen := self._lifter.unseen):
            yield f"{self.name}: no record has {', '.join(f'{{{name}}}' for name in unseen)}"

    def _values(self, text: Iterator[str]) -> Iterator[tuple[int, Iterator[Record]]]:
        stream = JsonStream(text, self._limits, json_values.DECODER, json_values.with_standard_nans)
        while first := stream.next_character():
            if first == "\ufeff":  # each joined file has a mark
                stream.skip_character()
            elif first == "[" and self._lifter.splits_arrays:
                for index, _ in enumerate(stream.items()):
                    line, value = stream.line(), stream.value()
                    yield line, iter([Record(value, value, index)])
            else:
                yield stream.line(), self._lifter.records(stream.value())

    def _lines(self, text: Iterator[str]) -> Iterator[tuple[int, Iterator[Record]]]:
        lines = (line for block in whole_lines(text, self._limits) for line in block.splitlines())
        for number, line in enumerate(map(str.strip, lines), 1):
            value: Any = json_values.bare_value(line)
            yield number, self._lifter.records(value) if line else iter(())
