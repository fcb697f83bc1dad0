"""Applies `CommitTransaction`. The outcome is kept as its source's bookmark, for a retry."""

import msgspec

from eventcloud.errors import InputError, UnavailableError
from eventcloud.peers.storage.disk_space import IncomingBatch
from eventcloud.peers.storage.operations import command
from eventcloud.peers.storage.tables import Tables
from eventcloud.peers.streams.batches import Span
from eventcloud.peers.streams.commands import Decide
from eventcloud.peers.streams.effects import CommitLogged
from eventcloud.peers.streams.tables import append, decisions, parts, streams
from eventcloud.peers.transactions.commands import CommitTransaction, StagedBatch
from eventcloud.rdf.pacing import at_once
from eventcloud.wire.codec import encode
from eventcloud.wire.messages.append import Append, Keyed
from eventcloud.wire.messages.parts import PART_BYTES
from eventcloud.wire.messages.transactions import Outcome
from eventcloud.wire.security.tokens import Grant

_UNKEYED = Keyed(b"", b"", b"")


def append_of(source: str, batch: StagedBatch, bookmark: str = "") -> Append:
    return Append(source, _UNKEYED, batch.data, batch.parts, batch.upload, bookmark)


def outcome_of(tables: Tables, source: str, grant: Grant | None) -> Outcome | None:
    """None if the source's transaction has not been logged."""
    state = streams.owned_state(tables, source, grant)
    try:
        return msgspec.json.decode(state.bookmark, type=Outcome) if state.sequence else None
    except msgspec.DecodeError:
        raise InputError(f"source {source!r} is no transaction's") from None


def _disk_use(command: CommitTransaction) -> IncomingBatch | None:
    """Its uploads have been given their room."""
    data = command.batches[-1].data
    return IncomingBatch(command.source, 0, data, last=len(command.batches)) if data else None


@command(CommitTransaction, inline=lambda c: not any(b.parts for b in c.batches), disk=_disk_use)
def commit(tables: Tables, command: CommitTransaction) -> Outcome:
    source, batches = command.source, command.batches
    if earlier := outcome_of(tables, source, command.grant):
        return earlier
    for batch in (each for each in batches if each.parts):
        leading = parts.leading(tables, append_of(source, batch))
        if at_once(parts.digesting(leading)) != batch.digest:
            raise UnavailableError("the parts of a write changed while it was checked")
    bookmark, spans = msgspec.json.encode(command.outcome).decode(), []
    for batch in batches:
        state = streams.owned_state(tables, source, command.grant)
        split = encode(batch.split_graphs) if batch.split_graphs else None
        row = append.add_batch(
            tables, append_of(source, batch, bookmark), state, split_graphs=split
        )
        whole = None if batch.parts else streams.batch_of(row, batch.data)
        size_bytes = batch.parts * PART_BYTES + len(batch.data)
        spans.append(Span(source, row.last, row.last, size_bytes, whole))
    tables.db.execute("DELETE FROM uploads WHERE source = ?", [source])
    decisions.decide(tables, Decide(command.key, [(source, 1, len(batches))]))
    tables.report(CommitLogged(command.key, spans))
    return command.outcome
