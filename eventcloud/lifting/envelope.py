"""What a template can know of a record beside its content: its topic, its arrival and its file."""

import os
import re
import time
from fnmatch import fnmatchcase
from typing import NamedTuple

from eventcloud.errors import InputError
from eventcloud.lifting.options import LiftOptions
from eventcloud.lifting.rows import Table
from eventcloud.limits import Limits
from eventcloud.rdf.faults import Fault, excerpt, faults_in
from eventcloud.rdf.reading import RereadableFile
from eventcloud.times import show_time, time_at

RECEIVED = "received"
OF_THE_TOPIC = re.compile(r"topic(?:\.(-?[1-9][0-9]?))?")
_EXTENSIONS = re.compile(r"(\.[A-Za-z]\w{0,3}|\.jsonl|\.ndjson)?(\.gz)?$")


class Envelope(NamedTuple):
    topic: str | None = None
    received_ms: int | None = None
    """None for a stream, each of whose records arrives when it is read."""
    separator: str = "/"

    def gives(self, name: str) -> bool:
        return name == RECEIVED or (self.topic is not None and bool(OF_THE_TOPIC.fullmatch(name)))

    def cell(self, name: str) -> str:
        """The value of a placeholder that it `gives`."""
        if name == RECEIVED:
            return show_time(time_at(self.received_ms or now_ms()))
        assert self.topic is not None
        if not (level := int(name[6:] or 0)):
            return self.topic
        if abs(level) > len(levels := self.topic.split(self.separator)):
            raise InputError(f"the topic '{excerpt(self.topic)}' has no level for {{{name}}}")
        return levels[level - (level > 0)]


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def file_constants(path: str, per_file: str | None, limits: Limits) -> dict[str, str]:
    """The placeholders that depend on the file alone: its name, its parts, and `per_file`."""
    name = os.fsencode(os.path.basename(path)).decode(errors="replace")
    stem = _EXTENSIONS.sub("", name, count=1)
    constants = {"file": stem} | {f"file.{n}": part for n, part in enumerate(stem.split("_"), 1)}
    if per_file is None:
        return constants
    with faults_in(per_file):
        options = LiftOptions(header=True, unit_rows=0, totals="keep")
        table = Table(RereadableFile(per_file).chunks, options, limits, ["2"])
        for _, (pattern, *cells) in table.rows():
            if fnmatchcase(stem, pattern) or fnmatchcase(name, pattern):
                return constants | dict(zip(table.header[1:], cells, strict=True))
        raise Fault(f"no pattern in its first column fits {name}", InputError)
