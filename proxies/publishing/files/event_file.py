"""The events of files, less those that an earlier run has sent.

Every file is read once to check it before anything is sent, so a fault sends nothing. On a resume
the file is read from its start too, and a running digest shows that the part to be skipped is still
what was sent. So a file may have grown or moved since, but not changed.
"""

import heapq
import os
import uuid
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice

from msgspec.structs import replace

from eventcloud.errors import InputError
from eventcloud.lifting.inputs import Lifted
from eventcloud.proxies.publishing.files.options import FileOptions
from eventcloud.proxies.publishing.files.playback import in_time_order, time_s
from eventcloud.proxies.publishing.files.reader import STDIN
from eventcloud.proxies.publishing.files.resume import (
    ENCRYPTED_CHANGED,
    REMEMBERED_FILES,
    CannotResumeError,
    FileEvent,
    FilePosition,
    ResumeRecord,
    digest,
)
from eventcloud.rdf.events import split_events
from eventcloud.rdf.terms import Quad, Term, iri
from eventcloud.wording import counted

_KEPT_OPEN = 16
"""So many files keep their parsers from the check. The rest are parsed again, to bound memory."""


def _triples_graph(position: FilePosition, options: FileOptions) -> Term:
    """The graph of the triples outside named graphs. A resume gives the same one again."""
    return options.graph or iri(uuid.UUID(position.blank_scope, version=4).urn)


class EventFile:
    """One file of RDF, or one to lift, as a sequence of events. Call `check`, and then `events`."""

    def __init__(self, path: str, options: FileOptions) -> None:
        self.key = digest(f"whole {path}" if path == STDIN else os.path.realpath(path))
        reader, limits = options.file_reader, options.limits
        self.document = (
            reader.lifted(path, limits) if reader.lifting else reader.document(path, limits)
        )
        self.size_bytes = 0 if path == STDIN else os.path.getsize(path)
        self.is_stream = isinstance(self.document, Lifted) and self.document.is_stream
        """It is read once, and so is neither checked beforehand nor sorted."""
        self.skipped = 0
        """How many of its events were sent before."""
        self.options = options
        self._start = FilePosition()
        self._checked: Iterator[FileEvent] | None = None

    def opening(self) -> str:
        """A digest of the file's first quad, or of a table's first event."""
        if isinstance(self.document, Lifted):
            events = () if self.is_stream else self.document.events("any", None)
            return self.options.running_digest("", next(iter(events), []))
        self.document.blank_scope = "any"
        return self.options.running_digest("", list(islice(self.document.quads(), 1)))

    def check(self, start: FilePosition, *, keep_open: bool) -> None:
        """Reads the file, and raises if it has a fault or no longer begins as `start` says."""
        self._start = start
        is_sorted = self.options.time_property is not None
        is_read_lazily = (
            isinstance(self.document, Lifted) or self.options.convert or self.options.encryptor
        )
        if is_read_lazily and not (self.is_stream or is_sorted):
            for _ in self._all(start.blank_scope, _triples_graph(start, self.options)):
                pass
        events = self._unsent()
        first = list(islice(events, 1))  # the whole file is read before its first event is given
        if keep_open or is_sorted or self.is_stream:
            self._checked = chain(first, events)
        else:
            events.close()

    def events(self) -> Iterator[FileEvent]:
        """The events after the position that `check` was given."""
        return self._checked or self._unsent()

    def _all(self, blank_scope: str, triples_graph: Term) -> Iterator[list[Quad]]:
        options = self.options
        if isinstance(self.document, Lifted):
            events = self.document.events(blank_scope, options.graph)
        else:
            self.document.blank_scope = blank_scope
            events = split_events(self.document, split_on=options.split_on, graph=triples_graph)
        if options.convert or options.encryptor:
            events = map(partial(options.prepared, self.document.name), events)
        if options.time_property and not self.is_stream:
            return in_time_order(events, options.time_property, self.document.name)
        return events

    def _unsent(self) -> Generator[FileEvent, None, None]:
        start, split_on = self._start, self.options.split_on
        position = origin = FilePosition(
            start.blank_scope, start.opening or self.opening(), leftovers=start.leftovers
        )
        triples_graph = _triples_graph(position, self.options)
        self.skipped = start.sent
        for event in self._all(position.blank_scope, triples_graph):
            if split_on and event[0][3] == triples_graph and position.sent >= start.sent:
                literals = self.options.keyed_digest(origin, event)
                position = replace(position, leftovers=self.options.running_digest(literals, event))
                is_new = position.leftovers != start.leftovers
                self.skipped += not is_new
            else:
                position = replace(
                    position,
                    sent=position.sent + 1,
                    digest=self.options.digest_after(position, event),
                )
                is_new = position.sent > start.sent
            if position.sent == start.sent and position.plain_digest != start.plain_digest:
                raise self._changed()
            if position.sent == start.sent and position.has_other_literals(start):
                raise CannotResumeError(self.document.name, ENCRYPTED_CHANGED)
            if is_new:
                yield event, self.key, position
        if position.sent < start.sent:
            raise self._changed()

    def _changed(self) -> CannotResumeError:
        sent = counted(self._start.sent, "event")
        cause = f"it no longer begins with the {sent} sent of it; it, or the options, have changed."
        return CannotResumeError(self.document.name, cause)


def events_of(files: list[EventFile], time_property: Term | None) -> Iterator[FileEvent]:
    """The events of checked files: one file after another, or merged by their times."""
    streams = (file.events() for file in files)
    if time_property is None:
        return chain.from_iterable(streams)
    return heapq.merge(*streams, key=lambda each: time_s(each[0], time_property))


def warn_of_gaps(files: list[EventFile], warn: Callable[[str], None]) -> None:
    for lifted in (file.document for file in files):
        for warning in lifted.warnings() if isinstance(lifted, Lifted) else ():
            warn(warning)


def file_list_digest(files: list[EventFile]) -> str:
    """Identifies a list of files.

    With more files than are remembered, their contents cannot be compared, so their sizes count.
    """
    by_size = len(files) > REMEMBERED_FILES
    return digest(" ".join(f"{file.key} {file.size_bytes * by_size}" for file in files))


def check_from_start(files: list[EventFile]) -> None:
    for place, file in enumerate(files):
        file.check(FilePosition(), keep_open=place < _KEPT_OPEN)


def check_resumed(files: list[EventFile], record: ResumeRecord) -> list[EventFile]:
    """Checks each file against its recorded position. Returns those that may have more to send."""
    keys = [file.key for file in files]
    if len(set(keys)) < len(keys):
        raise InputError("resuming cannot tell apart the two times that one file is named")
    is_same_list = record.file_list == file_list_digest(files)
    if is_same_list and len(files) > REMEMBERED_FILES:
        files = files[keys.index(next(reversed(record.positions))) :]
    for place, file in enumerate(files):
        keep_open = place < _KEPT_OPEN
        if file.key in record.positions:
            file.check(record.positions[file.key], keep_open=keep_open)
        elif former_key := _check_as_moved(file, record, keys, keep_open):
            if file.options.encryptor:
                cause = "but for its encrypted literals, it begins as a file that was sent before."
                raise CannotResumeError(file.document.name, cause)
            record.positions[file.key] = record.positions.pop(former_key)
        elif record.is_complete or is_same_list:
            file.check(FilePosition(), keep_open=keep_open)
        else:
            cause = "this source has published events of which there is no record by file."
            raise CannotResumeError(file.document.name, cause)
    for key in filter(record.positions.__contains__, keys):
        record.remember(key, record.positions[key])
    return files


def _check_as_moved(
    file: EventFile, record: ResumeRecord, keys: list[str], keep_open: bool
) -> str | None:
    """Checks the file as one that was sent under another path. Returns that path's key, if any.

    Encrypted literals are not compared: under another resume key, it would pass for a new file.
    """
    opening = file.opening()
    for key, position in reversed(record.positions.items()):
        if position.opening == opening and key not in keys:
            with suppress(CannotResumeError):
                file.check(replace(position, digest=position.plain_digest), keep_open=keep_open)
                return key
    return None
