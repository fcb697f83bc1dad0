"""What any command may report about a whole table, for the leader's services to follow."""

from typing import NamedTuple

from eventcloud.wire.messages.records import RecordKind


class Reloaded(NamedTuple):
    """A table's rows came or changed in bulk, so what depends on it must read it anew."""

    table: RecordKind
