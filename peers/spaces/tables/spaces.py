"""The bookkeeping of triple spaces. Their triples are ordinary quads, and are not here.

One table holds it all, so that it splits, merges and is backed up as one kind of record:

    kind    lies at     key              tag                     due
    space   the space
    offer   the space   its digest
    claim   the space   triple's digest  transaction and turn
    fate    the writer  transaction                              when it may be forgotten
    lease   the writer  its own          "new" until versioned   when its triples go
    lapsed  a bridge    a quad's digest                          (see `lapses`)
"""

from collections.abc import Sequence
from hashlib import sha256

from msgspec.structs import replace

from eventcloud.errors import InputError
from eventcloud.peers.access import ownership
from eventcloud.peers.access.graphs import prefixes_of, reaches
from eventcloud.peers.spaces.changes import ClaimsDropped, LeaseAdded, TripleClaimed
from eventcloud.peers.storage.disk_space import IncomingBatch
from eventcloud.peers.storage.operations import command, read
from eventcloud.peers.storage.sql import column, dump, load, scalar
from eventcloud.peers.storage.tables import Tables
from eventcloud.peers.streams.tables import posts, streams
from eventcloud.peers.streams.tables.parts import only_as_checked
from eventcloud.rdf.batch import Batch
from eventcloud.rdf.terms import Term, Triple
from eventcloud.wire.codec import Message, Request, encode
from eventcloud.wire.messages.fields import EXPIRY
from eventcloud.wire.messages.publishing import Posted
from eventcloud.wire.messages.spaces import (
    LISTED_AT_ONCE,
    Advertise,
    Commit,
    CreateSpace,
    DeleteSpace,
    Listed,
    ListSpaces,
)

LEASE_END = f"{EXPIRY}lease-"
"""Starts the names of the sources through which leased triples are removed."""

_LONGEST_TRANSACTION_MS = 24 * 3600 * 1000
_FATE_KEPT_MS = 2 * _LONGEST_TRANSACTION_MS
_TRIPLES_PER_LEASE = 500
_AT_ONCE = 50
_ROW = "spaces WHERE home = ? AND kind = ? AND key = ?"
_BY_TAG = "spaces INDEXED BY spaces_by_tag WHERE tag != '' AND kind = ?"
_BY_DUE = "spaces INDEXED BY spaces_by_due WHERE due_ms > 0 AND kind = ?"


class ClaimTriple(Request[Triple | None], frozen=True):
    """Returns what that turn of the transaction holds: nothing, if another has the triple."""

    tag = "ClaimTriple"
    space: Term
    triple: Triple
    version: int
    """The one that last added it."""
    source: str
    transaction: str
    turn: int


class DropClaims(Request[None], frozen=True):
    """These transactions are aborted, or their removals are indexed."""

    tag = "DropClaims"
    space: Term
    transactions: list[str]


class Fates(Request[dict[str, int]], frozen=True):
    """The sequence of each transaction that committed, and 0 for each that was aborted."""

    tag = "Fates"
    source: str
    transactions: list[str]


class Decide(Request[dict[str, int]], frozen=True):
    """As `Fates`, after aborting those that are still open."""

    tag = "Decide"
    source: str
    transactions: list[str]


class Leased(Message, frozen=True):
    source: str
    key: str
    sequence: int
    space: Term
    triples: list[Triple]
    version: int = 0


class VersionsGiven(Request[list[int]], frozen=True):
    """The version that each source's publication gave a graph, or 0 if that is not known."""

    tag = "VersionsGiven"
    publications: list[tuple[Term, str, int]]


class UpdateLeases(Request[None], frozen=True):
    """Gives leases, by source and key, their versions; 0 ends one. Forgets old fates, too."""

    tag = "UpdateLeases"
    versions: list[tuple[str, str, int]]


def _put(
    tables: Tables, home: str, kind: str, key: str, record: object, tag: str = "", due_ms: int = 0
) -> None:
    row = home, kind, key, tag, due_ms, dump(record)
    tables.db.execute("REPLACE INTO spaces VALUES (?, ?, ?, ?, ?, ?)", row)


def _get(tables: Tables, home: str, kind: str, key: str) -> bytes | None:
    record: bytes | None = scalar(tables.db, f"SELECT record FROM {_ROW}", home, kind, key)
    return record


def _digest(value: object) -> str:
    return sha256(encode(value)).hexdigest()[:32]


# Spaces and offers


def exists(tables: Tables, space: Term) -> bool:
    return _get(tables, space, "space", "") is not None


@command(CreateSpace, rights=["write"])
def create(tables: Tables, command: CreateSpace) -> None:
    _put(tables, command.space, "space", "", Listed(command.space))


@command(DeleteSpace, rights=["write"])
def delete(tables: Tables, command: DeleteSpace) -> None:
    sql = "DELETE FROM spaces WHERE home = ? AND kind IN ('space', 'offer')"
    tables.db.execute(sql, [command.space])


@command(Advertise)
def advertise(tables: Tables, command: Advertise) -> bool:
    """The token's holder is part of the key, so nobody withdraws another holder's offer."""
    space, writer, template = command.space, command.source, command.template
    key = _digest((ownership.holder_of(command.grant), writer, template))
    was_there = tables.db.execute(f"DELETE FROM {_ROW}", (space, "offer", key)).rowcount
    if command.offered:
        create(tables, CreateSpace(space))
        _put(tables, space, "offer", key, Listed(space, key, writer, template))
    return bool(was_there)


@read(ListSpaces)
def listed(tables: Tables, request: ListSpaces) -> list[Listed]:
    start = max(request.after, (request.prefix[:-1], ""))
    rows = tables.db.execute(
        """SELECT home, record FROM spaces WHERE kind = ? AND (home, key) > (?, ?) AND home < ?
        ORDER BY home, key""",
        (request.kind, *start, request.prefix + "\U0010ffff"),
    )
    found, prefixes = list[Listed](), prefixes_of(request.grant)
    for space, record in rows:
        if space.startswith(request.prefix) and reaches(prefixes, space):
            found.append(load(record, Listed))
            if len(found) == LISTED_AT_ONCE:
                break
    rows.close()
    return found


# Claims


def held_by(tables: Tables, space: Term, transaction: str, turn: int) -> Triple | None:
    sql = f"SELECT record FROM {_BY_TAG} AND tag = ? AND home = ?"
    record = scalar(tables.db, sql, "claim", f"{transaction} {turn}", space)
    return load(record, ClaimTriple).triple if record else None


def claims_on(tables: Tables, space: Term, triples: Sequence[Triple]) -> dict[Triple, ClaimTriple]:
    records = {triple: _get(tables, space, "claim", _digest(triple)) for triple in triples}
    return {triple: load(record, ClaimTriple) for triple, record in records.items() if record}


def holders(tables: Tables) -> list[tuple[Term, str, str]]:
    """The space, transaction and source of every claim."""
    rows = tables.db.execute(f"SELECT record FROM {_BY_TAG}", ["claim"])
    claims = (load(record, ClaimTriple) for (record,) in rows)
    return [(each.space, each.transaction, each.source) for each in claims]


@command(ClaimTriple, inline=True)
def claim(tables: Tables, command: ClaimTriple) -> Triple | None:
    space, key = command.space, _digest(command.triple)
    earlier = held_by(tables, space, command.transaction, command.turn)
    if not earlier:
        if _get(tables, space, "claim", key):
            return None
        _put(tables, space, "claim", key, command, f"{command.transaction} {command.turn}")
    tables.report(TripleClaimed(space, command.transaction, command.source))
    return earlier or command.triple


@command(DropClaims)
def drop_claims(tables: Tables, command: DropClaims) -> None:
    tables.report(ClaimsDropped(command.space, command.transactions))
    sql = f"DELETE FROM {_BY_TAG} AND tag BETWEEN ?2 || ' ' AND ?2 || '!' AND home = ?3"
    tables.db.executemany(sql, [("claim", each, command.space) for each in command.transactions])


# Fates


@read(Fates)
def fates(tables: Tables, request: Fates | Decide) -> dict[str, int]:
    records = {each: _get(tables, request.source, "fate", each) for each in request.transactions}
    return {each: load(record, int) for each, record in records.items() if record}


@command(Decide)
def decide(tables: Tables, command: Decide) -> dict[str, int]:
    known = fates(tables, command)
    for transaction in command.transactions:
        if transaction not in known:
            _seal_fate(tables, command.source, transaction, 0)
    return dict.fromkeys(command.transactions, 0) | known


@command(
    Commit,
    inline=lambda c: not c.post.part,
    disk=lambda c: IncomingBatch(c.source, c.post.part, c.post.data),
    rights=["write"],
)
def commit(tables: Tables, command: Commit) -> Posted:
    source, transaction, post = command.source, command.transaction, command.post
    if record := _get(tables, source, "fate", transaction):
        return Posted(load(record, int), is_new=False)
    if tables.now_ms - (command.first_take_ms or tables.now_ms) > _LONGEST_TRANSACTION_MS:
        return Posted(0, is_new=False)  # its abort may have been forgotten
    leased = _leased(tables, command) if command.leases else []
    posted: Posted = only_as_checked(posts.post)(tables, post)
    _seal_fate(tables, source, transaction, posted.sequence)
    for place, (space, triples, for_ms) in enumerate(leased):
        lease = Leased(source, f"{transaction} {place}", posted.sequence, space, triples)
        _put(tables, source, "lease", lease.key, lease, "new", tables.now_ms + for_ms)
        tables.report(LeaseAdded())
    return posted


def _seal_fate(tables: Tables, source: str, transaction: str, sequence: int) -> None:
    _put(tables, source, "fate", transaction, sequence, due_ms=tables.now_ms + _FATE_KEPT_MS)


# Leases


def _leased(tables: Tables, command: Commit) -> list[tuple[Term, list[Triple], int]]:
    parts = streams.leading_parts(tables, posts.as_append(command.post))
    try:
        changes = Batch(b"".join([*parts, command.post.data])).changes()
    except (ValueError, IndexError) as error:
        raise InputError(f"a batch is malformed: {error}") from None
    added, runs = {change.graph: change.added for change in changes}, []
    if sum(max(0, each.end - each.start) for each in command.leases) > sum(
        map(len, added.values())
    ):
        raise InputError("a publication has leases on more triples than it adds")
    for lease in command.leases:
        triples = added.get(lease.space, [])[lease.start : lease.end]
        for start in range(0, len(triples), _TRIPLES_PER_LEASE):
            runs.append((lease.space, triples[start : start + _TRIPLES_PER_LEASE], lease.for_ms))
    return runs


def new_leases(tables: Tables) -> list[Leased]:
    sql = f"SELECT record FROM {_BY_TAG} LIMIT {_AT_ONCE}"
    return [load(record, Leased) for record in column(tables.db, sql, "lease")]


def due_leases(tables: Tables, now_ms: int) -> list[Leased]:
    sql = f"SELECT record FROM {_BY_DUE} AND due_ms <= ? AND tag = '' LIMIT {_AT_ONCE}"
    return [load(record, Leased) for record in column(tables.db, sql, "lease", now_ms)]


def next_due_ms(tables: Tables, kind: str) -> int | None:
    due_ms: int | None = scalar(tables.db, f"SELECT min(due_ms) FROM {_BY_DUE}", kind)
    return due_ms


@command(UpdateLeases)
def update_leases(tables: Tables, command: UpdateLeases) -> None:
    execute = tables.db.execute
    # A backup may have begun since this was proposed. The bailiff does it again afterwards.
    for source, key, version in () if tables.is_being_copied(tables.now_ms) else command.versions:
        if not version:
            execute(f"DELETE FROM {_ROW}", (source, "lease", key))
        elif record := _get(tables, source, "lease", key):
            record = dump(replace(load(record, Leased), version=version))
            sql = "UPDATE spaces SET tag = '', record = ? WHERE (home, kind, key) = (?, 'lease', ?)"
            execute(sql, (record, source, key))
    old = f"SELECT rowid FROM {_BY_DUE} AND due_ms <= ? ORDER BY due_ms, home, key LIMIT 5000"
    execute(f"DELETE FROM spaces WHERE rowid IN ({old})", ("fate", tables.now_ms))


@read(VersionsGiven)
def versions_given(tables: Tables, request: VersionsGiven) -> list[int]:
    sql = """
        SELECT version FROM headers WHERE (graph, version, source, sequence) = (?1, 1, ?2, ?3)
        UNION ALL SELECT version FROM headers INDEXED BY extensions
        WHERE graph = ?1 AND source = ?2 AND sequence = ?3 AND version > 1 AND sequence > 0
    """
    return [scalar(tables.db, sql, *each) or 0 for each in request.publications]


def writer_of(tables: Tables, space: Term, version: int) -> str | None:
    sql = "SELECT source FROM headers WHERE graph = ? AND version = ?"
    return scalar(tables.db, sql, space, version) or None
