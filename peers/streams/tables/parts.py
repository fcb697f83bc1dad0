"""Ties a large batch to the leading parts that its zone's owner checked.

A client can send or replace a part between that check and the log. The batch is then not taken,
and the retry checks it afresh.
"""

from collections.abc import Callable
from hashlib import sha256
from typing import Any

from eventcloud.errors import UnavailableError
from eventcloud.peers.storage.disk_space import IncomingBatch
from eventcloud.peers.storage.operations import command
from eventcloud.peers.storage.tables import Tables
from eventcloud.peers.streams.tables import arrivals, posts, streams
from eventcloud.rdf.pacing import Slices, at_once
from eventcloud.wire.messages.forwarding import Forward
from eventcloud.wire.messages.publishing import Append, Post


def digest_of(parts: list[bytes]) -> bytes:
    return at_once(digesting(parts))


def digesting(parts: list[bytes]) -> Slices[bytes]:
    whole = sha256()
    for part in parts:
        whole.update(sha256(part).digest())
        yield
    return whole.digest()


def only_as_checked(log: Callable[[Tables, Any], Any]) -> Callable[[Tables, Any], Any]:
    def guarded(tables: Tables, command: Append | Post | Forward) -> Any:
        if command.checked:
            parts = streams.leading_parts(tables, _as_append(command))
            if digest_of(parts) != command.checked:
                raise UnavailableError("the parts of a publication changed while it was checked")
        return log(tables, command)

    return guarded


def _as_append(command: Append | Post | Forward) -> Append:
    if isinstance(command, Post):
        return posts.as_append(command)
    return command.as_append() if isinstance(command, Forward) else command


command(
    Append,
    inline=lambda c: not c.part,
    disk=lambda c: IncomingBatch(c.source, c.part, c.data, last=c.last),
    rights=["write"],
)(only_as_checked(streams.append))
command(
    Post,
    inline=lambda c: not c.part,
    disk=lambda c: IncomingBatch(c.source, c.part, c.data),
    rights=["write"],
)(only_as_checked(posts.post))
command(Forward, disk=lambda c: IncomingBatch(c.source, c.part, c.data), rights=["write"])(
    only_as_checked(arrivals.forward)
)
