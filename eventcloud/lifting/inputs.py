"""Opens a file or a stream for lifting, as a table or as JSON, whichever it is."""

import logging
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import PurePath
from typing import Literal, TypeAlias

from eventcloud.lifting.envelope import OF_THE_TOPIC, RECEIVED, Envelope, now_ms
from eventcloud.lifting.filling import Lifting
from eventcloud.lifting.json_files import LiftedJson
from eventcloud.lifting.options import FORMATS
from eventcloud.lifting.records import PAYLOAD
from eventcloud.lifting.tables import LiftedTable
from eventcloud.limits import Limits
from eventcloud.rdf import decoding
from eventcloud.rdf.faults import Fault, faults_in
from eventcloud.rdf.reading import RereadableFile
from eventcloud.rdf.terms import Quad, Term

log = logging.getLogger(__package__)

Lifted: TypeAlias = LiftedTable | LiftedJson
Kind: TypeAlias = Literal["json", "table", "bare"]

_JSON = re.compile(
    r'\s*(?:\{\s*(?:["}]|\Z)|\[\s*(?:[{\[\]"]|\Z|(?:-?[0-9][0-9.eE+]*|null|true|false|nan)\s*[,\]]))'
)


def kind_of(lifting: Lifting, start: str, format: str | None = None) -> Kind:
    """By the options, else by the `format` that an extension or a media type gives, else by how
    the text starts.
    """
    options, names = lifting.options, lifting.template.placeholders
    stated = FORMATS.get(options.format or format or "")
    if options.is_for_tables or (stated == "table" and not options.each):
        return "table"
    own = {
        name for name in names if name not in (RECEIVED, "row") and not OF_THE_TOPIC.fullmatch(name)
    }
    if _JSON.match(start):
        return "json"
    if own <= {PAYLOAD, "file"} and not re.match(rf"(?i).*\b{PAYLOAD}\b", start):
        return "bare"
    return "json" if stated or options.each or start.lstrip()[:1] == "{" else "table"


def open_lifted(
    name: str,
    lifting: Lifting,
    limits: Limits,
    stream: Iterator[bytes] | None = None,
    has_paused: Callable[[], bool] | None = None,
) -> Lifted:
    """The file at `name`, or else the `stream`, which is given with `has_paused`."""

    def chunks() -> Iterator[bytes]:
        return stream or file.chunks()

    def remembered(source: Iterator[bytes]) -> Iterator[bytes]:
        for chunk in source:
            seen.append(chunk)
            yield chunk

    seen, start = list[bytes](), ""
    with faults_in(name):
        if not stream:
            file = RereadableFile(name)
        with suppress(Fault):  # which the reader reports, with its line
            text = decoding.text_of_bytes(remembered(chunks()), lifting.options.encoding)
            start, _ = decoding.peek(text, "", lambda head: "\n" in head.lstrip())
    stream = stream and chain(seen, stream)
    kind = kind_of(lifting, start, PurePath(name.lower().removesuffix(".gz")).suffix[1:])
    envelope = Envelope(lifting.options.topic, None if stream else now_ms())
    if kind == "table":
        return LiftedTable(name, lifting, limits, envelope, chunks, has_paused)
    return LiftedJson(name, lifting, limits, envelope, chunks, bool(stream), kind == "bare")


def quads_of(
    lifted: Lifted, scope: str, graph: Term | None, warn: Callable[[str], None] = log.warning
) -> Iterator[Quad]:
    """Those of all its events. After them, it warns of records that gave none."""
    yield from chain.from_iterable(lifted.events(scope, graph))
    for warning in lifted.warnings():
        warn(warning)
