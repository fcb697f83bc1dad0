"""What is kept at a triple space's own name: that it exists, its offers, and claims on its triples.

`schema` describes the rows. What is kept with a writer's stream is in `transactions`.
"""

from collections.abc import Sequence
from contextlib import closing
from hashlib import sha256
from itertools import islice

from eventcloud.peers.access import ownership
from eventcloud.peers.access.graphs import prefixes_of, reaches
from eventcloud.peers.quads.tables import headers
from eventcloud.peers.spaces.commands import ClaimTriple, DropClaims
from eventcloud.peers.spaces.effects import ClaimsDropped, TripleClaimed
from eventcloud.peers.storage.operations import command, read
from eventcloud.peers.storage.sql import dump, load
from eventcloud.peers.storage.tables import Tables
from eventcloud.rdf.terms import Term, Triple
from eventcloud.wire.codec import encode
from eventcloud.wire.messages.spaces import (
    LISTED_AT_ONCE,
    Advertise,
    CreateSpace,
    DeleteSpace,
    Listed,
    ListSpaces,
)

ONE_ROW = "spaces WHERE name = ? AND kind = ? AND key = ?"
TAGGED_ROWS = "spaces INDEXED BY spaces_by_tag WHERE tag != '' AND kind = ?"


def put(
    tables: Tables, name: str, kind: str, key: str, record: object, tag: str = "", due_ms: int = 0
) -> None:
    """Writes a row of any kind."""
    row = name, kind, key, tag, due_ms, dump(record)
    tables.db.execute("REPLACE INTO spaces VALUES (?, ?, ?, ?, ?, ?)", row)


def get(tables: Tables, name: str, kind: str, key: str) -> bytes | None:
    """The record in a row of any kind, still encoded."""
    record: bytes | None = tables.db.scalar(f"SELECT record FROM {ONE_ROW}", name, kind, key)
    return record


def _digest(value: object) -> str:
    return sha256(encode(value)).hexdigest()[:32]


# Spaces and offers


def exists(tables: Tables, space: Term) -> bool:
    return get(tables, space, "space", "") is not None


@command(CreateSpace, rights=["write"])
def create(tables: Tables, command: CreateSpace) -> None:
    put(tables, command.space, "space", "", Listed(command.space))


@command(DeleteSpace, rights=["write"])
def delete(tables: Tables, command: DeleteSpace) -> None:
    sql = "DELETE FROM spaces WHERE name = ? AND kind IN ('space', 'offer')"
    tables.db.execute(sql, [command.space])


@command(Advertise)
def advertise(tables: Tables, command: Advertise) -> bool:
    """The token's holder is part of the key, so nobody withdraws another holder's offer."""
    space, writer, template = command.space, command.source, command.template
    key = _digest((ownership.holder_of(command.grant), writer, template))
    was_there = tables.db.execute(f"DELETE FROM {ONE_ROW}", (space, "offer", key)).rowcount
    if command.offered:
        create(tables, CreateSpace(space))
        put(tables, space, "offer", key, Listed(space, key, writer, template))
    return bool(was_there)


@read(ListSpaces)
def listed(tables: Tables, request: ListSpaces) -> list[Listed]:
    prefix, readable = request.prefix, prefixes_of(request.grant)
    sql = """SELECT name, record FROM spaces WHERE kind = ? AND (name, key) > (?, ?) AND name < ?
        ORDER BY name, key"""
    bounds = *max(request.after, (prefix[:-1], "")), prefix + "\U0010ffff"
    with closing(tables.db.execute(sql, (request.kind, *bounds))) as rows:
        found = (r for space, r in rows if space.startswith(prefix) and reaches(readable, space))
        return [load(record, Listed) for record in islice(found, LISTED_AT_ONCE)]


# Claims


def held_by(tables: Tables, space: Term, transaction: str, turn: int) -> Triple | None:
    """The triple that one take of a transaction has claimed, if any."""
    sql = f"SELECT record FROM {TAGGED_ROWS} AND tag = ? AND name = ?"
    record = tables.db.scalar(sql, "claim", f"{transaction} {turn}", space)
    return load(record, ClaimTriple).triple if record else None


def claims_on(tables: Tables, space: Term, triples: Sequence[Triple]) -> dict[Triple, ClaimTriple]:
    records = {triple: get(tables, space, "claim", _digest(triple)) for triple in triples}
    return {triple: load(record, ClaimTriple) for triple, record in records.items() if record}


def all_claims(tables: Tables) -> list[ClaimTriple]:
    return tables.db.load_all(ClaimTriple, f"SELECT record FROM {TAGGED_ROWS}", "claim")


@command(ClaimTriple, inline=True)
def claim(tables: Tables, command: ClaimTriple) -> Triple | None:
    space, key = command.space, _digest(command.triple)
    earlier = held_by(tables, space, command.transaction, command.turn)
    if not earlier:
        if get(tables, space, "claim", key):
            return None
        put(tables, space, "claim", key, command, f"{command.transaction} {command.turn}")
    tables.report(TripleClaimed(space, command.transaction, command.source))
    return earlier or command.triple


@command(DropClaims)
def drop_claims(tables: Tables, command: DropClaims) -> None:
    tables.report(ClaimsDropped(command.space, command.transactions))
    sql = f"DELETE FROM {TAGGED_ROWS} AND tag BETWEEN ?2 || ' ' AND ?2 || '!' AND name = ?3"
    tables.db.executemany(sql, [("claim", each, command.space) for each in command.transactions])


# The space's graph header, which lies at the same name


def writer_of(tables: Tables, space: Term, version: int) -> str | None:
    """The source that made that version of the space, unless that has been forgotten."""
    sql = f"SELECT source FROM {headers.table_of(tables, space)} WHERE graph = ? AND version = ?"
    return tables.db.scalar(sql, space, version) or None
