"""Lifts one JSON value, or with the option `each`, every element of an array in it."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from eventcloud.errors import InputError
from eventcloud.lifting import json_values, paths
from eventcloud.lifting.envelope import OF_THE_TOPIC, RECEIVED, Envelope
from eventcloud.lifting.filling import EventMaker, Lifting
from eventcloud.lifting.literals import CompoundCell, cell_of
from eventcloud.lifting.paths import ABSENT, ROOT
from eventcloud.limits import Limits
from eventcloud.rdf.faults import excerpt
from eventcloud.rdf.terms import Quad, Term

PAYLOAD = "payload"
_OF_THE_RECORD = "row", "index", "key"
_FIELDS_LISTED = 8


class Record(NamedTuple):
    """What gives one event."""

    value: Any
    message: Any
    """The whole that it is an element of, or else the value itself."""
    place: int = 0
    key: str = ""
    """If `each` names an object, this member's."""


class RecordLifter:
    def __init__(self, lifting: Lifting, limits: Limits, constants: Mapping[str, str]) -> None:
        names, options = lifting.template.placeholders, lifting.options
        self.fields = [
            name
            for name in names
            if name not in (*_OF_THE_RECORD, *constants, RECEIVED, PAYLOAD)
            and not OF_THE_TOPIC.fullmatch(name)
        ]
        """The placeholders that only a field can fill."""
        self.unseen = dict.fromkeys(self.fields)
        """Those that no record has had."""
        self._options, self._constants = options, constants
        self._missing = options.missing_words
        self._paths = [(name, paths.steps_of(name), name in self.fields) for name in names]
        self._each = None if options.each is None else paths.steps_of(options.each)
        firsts = [steps[0] for _, steps, is_field in self._paths if is_field and steps]
        is_positional = any(first.lstrip("-").isdigit() for first in firsts) or not self.fields
        self.splits_arrays = self._each == () or (self._each is None and not is_positional)
        """Whether a message that is an array is so many messages."""
        self._maker = EventMaker(lifting, {name: at for at, name in enumerate(names)}, limits)

    def records(self, message: Any) -> Iterator[Record]:
        if type(message) is list and (self.splits_arrays or self._is_batch(message)):
            for index, member in enumerate(message):
                yield from self.records(member) if self._each else [Record(member, member, index)]
        elif self._each is None:
            yield Record(message, message)
        elif type(found := paths.find(message, self._each)) is list:
            yield from (Record(member, message, index) for index, member in enumerate(found))
        elif type(found) is dict:
            yield from (Record(found[key], message, index, key) for index, key in enumerate(found))
        else:
            cause = f"there is no array or object at '{self._options.each}' (each)"
            raise InputError(f"{cause}; {_described(message)}")

    def _is_batch(self, messages: list[Any]) -> bool:
        return bool(self._each) and paths.find(messages, self._each or ()) is ABSENT

    def events(
        self, record: Record, envelope: Envelope, scope: str, number: int, graph: Term | None
    ) -> list[list[Quad]]:
        """`scope` and `number` set its blank nodes and its fresh graph apart from all others."""
        cells, has_field, has_compounds = [], not self.fields, False
        for name, steps, is_field in self._paths:
            if not is_field:
                value = self._special(name, steps, record, envelope, number)
            elif (value := self._field(name, steps, record)) is not ABSENT:
                has_field = True
                self.unseen.pop(name, None)
            try:
                cell = "" if value is ABSENT else cell_of(value)
            except InputError as error:
                raise InputError(f"{{{name}}}: {error}") from None
            has_compounds |= type(cell) is CompoundCell
            cells.append("" if self._missing and cell.lower() in self._missing else cell)
        if not has_field:
            wanted = ", ".join(f"{{{name}}}" for name in self.fields[:_FIELDS_LISTED])
            cause = f"it has none of the fields that the template reads, {wanted}"
            raise InputError(f"{cause}; {_described(record.value)}")
        try:
            return self._maker.events([*cells, scope, str(number)], graph, has_compounds)
        except RecursionError:
            raise InputError("the JSON is nested too deep") from None

    def why_no_event(self, record: Record) -> str:
        """For a record of which `events` gave none."""
        empty = (
            n for n, steps, _ in self._paths if self._field(n, steps, record) in (ABSENT, None, "")
        )
        names = ", ".join(f"{{{name}}}" for name in empty if name in self.fields)
        return (
            f"every triple of the template needs a value that it lacks{': ' * bool(names)}{names}"
        )

    def _field(self, name: str, steps: paths.Steps, record: Record) -> Any:
        """An element's own field, or else one of the message around it."""
        if record.value is record.message or name.startswith(f"{ROOT}."):
            return paths.find(record.message, steps)
        if (found := paths.find(record.value, steps)) is not ABSENT:
            return found
        each = self._each or ()
        if each and steps[: len(each)] == each:
            return paths.find(record.value, steps[len(each) :])
        return paths.find(record.message, steps)

    def _special(
        self, name: str, steps: paths.Steps, record: Record, envelope: Envelope, number: int
    ) -> Any:
        """The envelope wins over a field, so that no device can claim another's topic."""
        if envelope.gives(name):
            return envelope.cell(name)
        if (found := self._field(name, steps, record)) is not ABSENT:
            return found
        if OF_THE_TOPIC.fullmatch(name):
            if type(topic := self._field("topic", steps[:1], record)) is not str:
                raise InputError(f"{{{name}}} needs a topic; give one with --topic (topic=)")
            return Envelope(topic).cell(name)
        if name == PAYLOAD:
            is_object = type(record.message) is dict
            return json_values.text_of(record.message) if is_object else record.message
        if name in ("row", "index"):
            return json_values.Number(number if name == "row" else record.place)
        return record.key if name == "key" else self._constants[name]


def _described(value: Any) -> str:
    if fields := paths.paths_in(value, _FIELDS_LISTED):
        return f"it has {excerpt(', '.join(fields), 200)}"
    return f"it is just {excerpt(json_values.text_of(value))}"
