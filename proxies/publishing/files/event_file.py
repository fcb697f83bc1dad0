"""The events that files give to publish, less those that a resume skips."""

import heapq
import os
import secrets
import uuid
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice

from msgspec.structs import replace

from eventcloud.cli.inputs import STDIN, Reading
from eventcloud.cli.output import counted, say
from eventcloud.cli.publishing.table_options import lifted_table
from eventcloud.errors import InputError
from eventcloud.limits import Limits
from eventcloud.proxies.publishing.files.playback import in_time_order, time_s
from eventcloud.proxies.publishing.files.resume import REMEMBERED_FILES, Mark, digest, extended
from eventcloud.rdf.events import split_events
from eventcloud.rdf.tables.lifting import LiftedTable, Lifting
from eventcloud.rdf.terms import Quad, Term, iri
from eventcloud.simulations.faults.oracle.ledger import Ledger

Marked = tuple[list[Quad], str, Mark]
"""An event, the key of its input, and how far that has been sent once the event is."""

_KEPT_OPEN = 16


@dataclass(frozen=True)
class Cutting:
    """How input becomes events."""

    reading: Reading
    limits: Limits
    split_on: Term | None
    graph: Term | None
    lifting: Lifting | None = None
    time_property: Term | None = None
    """If there is one, each file is sorted by it, and the files are merged."""
    convert: Callable[[list[Quad]], list[Quad]] | None = None
    """From the publisher's context into the cloud's."""
    encrypted: tuple[Term, ...] = ()
    """The properties whose literals peers must not learn."""

    def extended(self, earlier: str, quads: list[Quad]) -> str:
        """A running digest. Peers store it, and could try guesses at any literal that is in it."""
        if self.encrypted:
            quads = [(s, p, '""' if p in self.encrypted else o, g) for s, p, o, g in quads]
        return extended(earlier, quads)

    def converted(self, name: str, event: list[Quad]) -> list[Quad]:
        try:
            return self.convert(event) if self.convert else event
        except InputError as error:
            raise type(error)(f"{name}: {error}") from None


class CannotResumeError(InputError):
    def __init__(self, name: str, cause: str) -> None:
        super().__init__(f"cannot resume {name}: {cause}\nWithout --resume, all of it is sent.")


def fresh_mark() -> Mark:
    return Mark(secrets.token_hex(16))


def _loose_graph(mark: Mark, cutting: Cutting) -> Term:
    return cutting.graph or iri(uuid.UUID(mark.blank_scope, version=4).urn)


class EventFile:
    def __init__(self, path: str, cutting: Cutting) -> None:
        self.key = digest(f"whole {path}" if path == STDIN else os.path.realpath(path))
        self.size_bytes = 0 if path == STDIN else os.path.getsize(path)
        self.document = (
            lifted_table(path, cutting.lifting, cutting.limits)
            if cutting.lifting
            else cutting.reading.document(path, cutting.limits)
        )
        self.is_stream = isinstance(self.document, LiftedTable) and self.document.is_stream
        """It is read once, and so is neither checked beforehand nor sorted."""
        self.hides_literals = bool(cutting.encrypted)
        self.skipped = 0
        self._cutting = cutting
        self._start = fresh_mark()
        self._checked: Iterator[Marked] | None = None

    def opening(self) -> str:
        if isinstance(self.document, LiftedTable):
            events = () if self.is_stream else self.document.events("any", None)
            return self._cutting.extended("", next(iter(events), []))
        self.document.blank_scope = "any"
        return self._cutting.extended("", list(islice(self.document.quads(), 1)))

    def check(self, start: Mark, *, keep_open: bool) -> None:
        """Raises any fault of the file, or if it does not begin with what `start` tells of."""
        self._start = start
        is_sorted = self._cutting.time_property is not None
        is_read_lazily = isinstance(self.document, LiftedTable) or self._cutting.convert
        if is_read_lazily and not (self.is_stream or is_sorted):
            for _ in self._all(start.blank_scope, _loose_graph(start, self._cutting)):
                pass
        events = self._unsent()
        first = list(islice(events, 1))  # the whole file is read before its first event is given
        if keep_open or is_sorted or self.is_stream:
            self._checked = chain(first, events)
        else:
            events.close()

    def events(self) -> Iterator[Marked]:
        return self._checked or self._unsent()

    def _all(self, blank_scope: str, loose: Term) -> Iterator[list[Quad]]:
        cutting = self._cutting
        if isinstance(self.document, LiftedTable):
            events = self.document.events(blank_scope, cutting.graph)
        else:
            self.document.blank_scope = blank_scope
            events = split_events(self.document, split_on=cutting.split_on, graph=loose)
        if cutting.convert:
            events = map(partial(cutting.converted, self.document.name), events)
        if cutting.time_property and not self.is_stream:
            return in_time_order(events, cutting.time_property, self.document.name)
        return events

    def _unsent(self) -> Generator[Marked, None, None]:
        start, split_on = self._start, self._cutting.split_on
        mark = replace(start, opening=start.opening or self.opening(), sent=0, digest="")
        loose = _loose_graph(mark, self._cutting)
        self.skipped = start.sent
        for event in self._all(mark.blank_scope, loose):
            if split_on and event[0][3] == loose and mark.sent >= start.sent:
                mark = replace(mark, leftovers=self._cutting.extended("", event))
                is_new = mark.leftovers != start.leftovers
                self.skipped += not is_new
            else:
                mark = replace(
                    mark, sent=mark.sent + 1, digest=self._cutting.extended(mark.digest, event)
                )
                is_new = mark.sent > start.sent
            if mark.sent == start.sent and mark.digest != start.digest:
                raise self._changed()
            if is_new:
                yield event, self.key, mark
        if mark.sent < start.sent:
            raise self._changed()

    def _changed(self) -> CannotResumeError:
        sent = counted(self._start.sent, "event")
        cause = f"it no longer begins with the {sent} sent of it; it, or the options, have changed."
        return CannotResumeError(self.document.name, cause)


def events_of(files: list[EventFile], time_property: Term | None) -> Iterator[Marked]:
    each = (file.events() for file in files)
    if time_property is None:
        return chain.from_iterable(each)
    return heapq.merge(*each, key=lambda marked: time_s(marked[0], time_property))


def warn_of_barren_rows(files: list[EventFile]) -> None:
    for table in (file.document for file in files):
        if isinstance(table, LiftedTable) and table.rows_without_triples:
            rows = counted(table.rows_without_triples, "row")
            say(f"{table.name}: {rows} gave no event, since every triple needs an empty cell")


def command_digest(files: list[EventFile]) -> str:
    """Past the ledger's memory, files cannot be compared by content, so their sizes must hold."""
    by_size = len(files) > REMEMBERED_FILES
    return digest(" ".join(f"{file.key} {file.size_bytes * by_size}" for file in files))


def check_afresh(files: list[EventFile]) -> None:
    for place, file in enumerate(files):
        file.check(fresh_mark(), keep_open=place < _KEPT_OPEN)


def check_resumed(files: list[EventFile], ledger: Ledger) -> list[EventFile]:
    """Returns the files that may still have something to send."""
    keys = [file.key for file in files]
    if len(set(keys)) < len(keys):
        raise InputError("--resume cannot tell apart the two times that one file is named")
    is_same_command = ledger.command == command_digest(files)
    if is_same_command and len(files) > REMEMBERED_FILES:
        files = files[keys.index(next(reversed(ledger.marks))) :]
    for place, file in enumerate(files):
        keep_open = place < _KEPT_OPEN
        if file.key in ledger.marks:
            file.check(ledger.marks[file.key], keep_open=keep_open)
        elif former_key := _check_as_moved(file, ledger, keys, keep_open):
            if file.hides_literals:
                cause = "but for its encrypted literals, it begins as a file that was sent before."
                raise CannotResumeError(file.document.name, cause)
            ledger.marks[file.key] = ledger.marks.pop(former_key)
        elif ledger.is_complete or is_same_command:
            file.check(fresh_mark(), keep_open=keep_open)
        else:
            cause = "this source has published events of which there is no record by file."
            raise CannotResumeError(file.document.name, cause)
    for key in filter(ledger.marks.__contains__, keys):
        ledger.remember(key, ledger.marks[key])
    return files


def _check_as_moved(
    file: EventFile, ledger: Ledger, keys: list[str], keep_open: bool
) -> str | None:
    """The key under which the file's beginning was sent, if it was."""
    opening = file.opening()
    for key, mark in reversed(ledger.marks.items()):
        if mark.opening == opening and key not in keys:
            with suppress(CannotResumeError):
                file.check(mark, keep_open=keep_open)
                return key
    return None
