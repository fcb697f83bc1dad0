"""What is kept with a writer's stream: the outcomes of its transactions, and their leases.

A transaction commits when its `Append` is logged, and is aborted when `AbortIfOpen` is. Both go
through the log of the stream's zone, so whichever comes first decides, and the other sees that.
An outcome is the sequence of the transaction's publication, or 0 for an abort.
"""

from msgspec.structs import replace

from eventcloud.errors import InputError
from eventcloud.peers.spaces.commands import AbortIfOpen, GetOutcomes, LeasedTriples, UpdateLeases
from eventcloud.peers.spaces.effects import LeaseAdded
from eventcloud.peers.spaces.tables.spaces import ONE_ROW, TAGGED_ROWS, get, put
from eventcloud.peers.storage.operations import command, read
from eventcloud.peers.storage.sql import dump, load
from eventcloud.peers.storage.tables import Tables
from eventcloud.rdf.batch import Batch
from eventcloud.rdf.terms import Triple
from eventcloud.wire.messages.append import Transactional
from eventcloud.wire.messages.spaces import Lease

_LONGEST_TRANSACTION_MS = 24 * 3600 * 1000
_OUTCOME_KEPT_MS = 2 * _LONGEST_TRANSACTION_MS
_TRIPLES_PER_LEASE = 500
_AT_ONCE = 50
_DUE_ROWS = "spaces INDEXED BY spaces_by_due WHERE due_ms > 0 AND kind = ?"

_Leased = list[tuple[Lease, list[Triple]]]


@read(GetOutcomes)
def outcomes(tables: Tables, request: GetOutcomes | AbortIfOpen) -> dict[str, int]:
    records = {each: get(tables, request.source, "outcome", each) for each in request.transactions}
    return {each: load(record, int) for each, record in records.items() if record}


@command(AbortIfOpen)
def abort_if_open(tables: Tables, command: AbortIfOpen) -> dict[str, int]:
    known = outcomes(tables, command)
    for transaction in command.transactions:
        if transaction not in known:
            _record_outcome(tables, command.source, transaction, 0)
    return dict.fromkeys(command.transactions, 0) | known


def outcome_of(tables: Tables, source: str, commit: Transactional) -> int | None:
    """None if the transaction is still open, and so may commit."""
    if record := get(tables, source, "outcome", commit.transaction):
        return load(record, int)
    age_ms = tables.now_ms - (commit.first_take_ms or tables.now_ms)
    return 0 if age_ms > _LONGEST_TRANSACTION_MS else None  # its abort may have been forgotten


def leased_triples(commit: Transactional, parts: list[bytes]) -> _Leased:
    """The triples that the leases cover in the batch with these parts, in runs of bounded size."""
    try:
        changes = Batch(b"".join(parts)).changes(by_place=True) if commit.leases else []
    except (ValueError, IndexError) as error:
        raise InputError(f"a batch is malformed: {error}") from None
    added, runs = {change.graph: change.added for change in changes}, []
    covered = sum(max(0, lease.end - lease.start) for lease in commit.leases)
    if covered > sum(map(len, added.values())):
        raise InputError("a publication has leases on more triples than it adds")
    for lease in commit.leases:
        triples = added.get(lease.space, [])[lease.start : lease.end]
        for start in range(0, len(triples), _TRIPLES_PER_LEASE):
            runs.append((lease, triples[start : start + _TRIPLES_PER_LEASE]))
    return runs


def record_commit(
    tables: Tables, source: str, transaction: str, sequence: int, leased: _Leased
) -> None:
    """For a transaction whose publication has just been logged at `sequence`."""
    _record_outcome(tables, source, transaction, sequence)
    for index, (lease, triples) in enumerate(leased):
        record = LeasedTriples(source, f"{transaction} {index}", sequence, lease.space, triples)
        put(tables, source, "lease", record.key, record, "new", tables.now_ms + lease.for_ms)
        tables.report(LeaseAdded())


def _record_outcome(tables: Tables, source: str, transaction: str, sequence: int) -> None:
    put(tables, source, "outcome", transaction, sequence, due_ms=tables.now_ms + _OUTCOME_KEPT_MS)


def new_leases(tables: Tables) -> list[LeasedTriples]:
    """Some of those that have no version yet."""
    sql = f"SELECT record FROM {TAGGED_ROWS} LIMIT {_AT_ONCE}"
    return tables.db.load_all(LeasedTriples, sql, "lease")


def due_leases(tables: Tables, now_ms: int) -> list[LeasedTriples]:
    """Some of those that have a version, and have run out."""
    sql = f"SELECT record FROM {_DUE_ROWS} AND due_ms <= ? AND tag = '' LIMIT {_AT_ONCE}"
    return tables.db.load_all(LeasedTriples, sql, "lease", now_ms)


def next_due_ms(tables: Tables, kind: str) -> int | None:
    """When the first lease runs out, or the first outcome may be forgotten."""
    due_ms: int | None = tables.db.scalar(f"SELECT min(due_ms) FROM {_DUE_ROWS}", kind)
    return due_ms


@command(UpdateLeases)
def update_leases(tables: Tables, command: UpdateLeases) -> None:
    execute = tables.db.execute
    # A backup may have begun since this was proposed. `LeaseExpirer` does it again afterwards.
    for source, key, version in () if tables.is_being_copied(tables.now_ms) else command.versions:
        if not version:
            execute(f"DELETE FROM {ONE_ROW}", (source, "lease", key))
        elif record := get(tables, source, "lease", key):
            record = dump(replace(load(record, LeasedTriples), version=version))
            sql = "UPDATE spaces SET tag = '', record = ? WHERE (name, kind, key) = (?, 'lease', ?)"
            execute(sql, (record, source, key))
    old = f"SELECT rowid FROM {_DUE_ROWS} AND due_ms <= ? ORDER BY due_ms, name, key LIMIT 5000"
    execute(f"DELETE FROM spaces WHERE rowid IN ({old})", ("outcome", tables.now_ms))
