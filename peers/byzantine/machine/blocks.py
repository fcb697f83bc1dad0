"""Applies one block to the tables: each of its requests in turn, and then the work that is due."""

import logging
import sqlite3
from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from eventcloud.errors import Error, StorageError
from eventcloud.peers import peer  # noqa: F401  (its services declare each request's rights)
from eventcloud.peers.access.rights import check_rights
from eventcloud.peers.access.sizes import check_sizes
from eventcloud.peers.byzantine.agreement.messages import Block, Continue, Equivocation, Report
from eventcloud.peers.byzantine.agreement.roster import Roster
from eventcloud.peers.byzantine.machine import (
    operating,
    reading,  # noqa: F401
    sessions,
    subscribing,
    transactions,  # noqa: F401
)
from eventcloud.peers.byzantine.machine.refusals import refusal_of
from eventcloud.peers.byzantine.machine.step import HANDLERS, Step, handles
from eventcloud.peers.dispatch import Effect
from eventcloud.peers.raft.log import Position
from eventcloud.peers.storage.disk_space import NoRoomError
from eventcloud.peers.storage.sql import dump, load
from eventcloud.peers.storage.state_machine import COMMANDS, READS
from eventcloud.peers.storage.tables import Tables
from eventcloud.peers.subscriptions.effects import Subscribed
from eventcloud.wire.byzantine import SignedRequest
from eventcloud.wire.codec import Message, Request
from eventcloud.wire.messages.publishing import ListSources, OpenSource, ReadHistory
from eventcloud.wire.messages.subscribing import Acknowledge, FindMailbox, ListMailboxes
from eventcloud.wire.security.credentials import Credentials

log = logging.getLogger(__name__)

_PEERS_TAGS = {each.tag for each in (Report, Equivocation, Continue)}
_LONGEST_CLEANING_PERIOD_S = 60.0
_REPLAYS_AT_ONCE = 4


class ChainState(Message, frozen=True):
    """What a replica's file holds beside the zone's own state and tables."""

    roster: Roster
    replays: dict[str, subscribing.Cursor | None] = {}  # noqa: RUF012
    """By mailbox. The first are next in turn."""
    cleaned_ms: int = 0


class Applied(NamedTuple):
    state: ChainState
    results: list[tuple[bytes, object]]
    """For each client's request, its digest and what its handler gave or raised."""
    effects: list[Effect]


def create(tables: Tables, state: ChainState) -> None:
    """Adds this mode's tables to a new file."""
    for statement in "CREATE TABLE chain (state BLOB)", *sessions.SCHEMA:
        tables.db.execute(statement)
    tables.db.execute("INSERT INTO chain VALUES (?)", [dump(state)])


def state_in(tables: Tables) -> ChainState:
    return load(tables.db.scalar("SELECT state FROM chain"), ChainState)


def apply(tables: Tables, before: ChainState, block: Block, credentials: Credentials) -> Applied:
    """The block must have been decided, so its signatures are not checked again."""
    assert block.parent == before.roster.digest
    roster, refusals = before.roster.after(block, credentials)
    tables.now_ms, tables.effects, tables.is_leader = block.time_ms, [], False
    known, results = sessions.Sessions(tables.db, block.height), []
    for place, signed in enumerate(block.requests):
        if signed.tag not in _PEERS_TAGS:
            work = partial(_run, tables, before.roster, roster, signed, credentials, known)
            results.append((signed.digest, refusals.get(place) or _guarded(tables, work)))
    known.save()
    step, state = Step(tables, roster, None), replace(before, roster=roster)
    if any(each.tag == Report.tag for each in block.requests):
        subscribing.end_leases(step)
    state = _cleaned(step, _replayed(step, state))
    tables.db.execute("UPDATE chain SET state = ?", [dump(state)])
    return Applied(state, results, tables.effects)


def _run(
    tables: Tables,
    before: Roster,
    roster: Roster,
    signed: SignedRequest,
    credentials: Credentials,
    known: sessions.Sessions,
) -> object:
    keyed = credentials.grant_of(signed.credential)
    assert keyed is not None
    before.check_admitted(keyed, roster.time_ms)
    known.admit(session := f"{keyed.id} ".encode() + signed.session, signed)
    request, grant = signed.opened(), keyed.plain
    if type(request) not in HANDLERS:
        raise refusal_of(request)
    check_rights(grant, request)
    check_sizes(request)
    request = replace(request, grant=grant) if hasattr(request, "grant") else request
    return HANDLERS[type(request)](Step(tables, roster, grant, session), request)


def _guarded(tables: Tables, work: Callable[[], object]) -> object:
    """Gives the work the next number. If it fails, returns the error, and undoes its changes.

    Even a bug is only a refusal: every replica would meet it, again at each start.
    """
    tables.state.applied = Position(1, tables.state.applied.index + 1)
    db, state, changes = tables.db, copy(tables.state), tables.db.total_changes
    db.execute("SAVEPOINT request")
    try:
        return work()
    except Exception as error:
        is_local = isinstance(error, StorageError | OSError | MemoryError)
        is_local &= not isinstance(error, NoRoomError)
        if is_local or (isinstance(error, sqlite3.Error) and _is_of_the_disk(error)):
            raise
        if db.total_changes != changes:
            db.execute("ROLLBACK TO request")
            tables.caches.clear()
        tables.state = state
        if not isinstance(error, Error):
            log.exception("a request failed unexpectedly")
        return (
            error if isinstance(error, Error) else Error(f"internal error: {type(error).__name__}")
        )
    finally:
        if db.in_transaction:
            db.execute("RELEASE request")


def _is_of_the_disk(error: sqlite3.Error) -> bool:
    name = getattr(error, "sqlite_errorname", "SQLITE_ERROR")
    return not name.startswith(("SQLITE_ERROR", "SQLITE_CONSTRAINT", "SQLITE_TOOBIG"))


@handles(OpenSource, Acknowledge)
@handles(FindMailbox, ListMailboxes, ListSources, ReadHistory)
def _as_in_any_zone(step: Step, request: Request[Any]) -> object:
    return (COMMANDS.get(type(request)) or READS[type(request)]).run(step.tables, request)


def _replayed(step: Step, state: ChainState) -> ChainState:
    made = (each.state for each in step.tables.effects if isinstance(each, Subscribed))
    new = (each.subscription.id for each in made if each.replay_since_ms is not None)
    replays: dict[str, Any] = dict.fromkeys(new) | state.replays
    for mailbox in list(replays)[:_REPLAYS_AT_ONCE]:
        work = partial(subscribing.replay_some, step, mailbox, replays.pop(mailbox))
        if isinstance(cursor := _guarded(step.tables, work), Error):
            subscribing.discard(step.tables, [mailbox])
        elif cursor:
            replays[mailbox] = cursor
    return replace(state, replays=replays)


def _cleaned(step: Step, state: ChainState) -> ChainState:
    """Nothing is deleted while a replay may still need it."""
    settings, now_ms = step.tables.state.settings, step.roster.time_ms
    period_s = min(_LONGEST_CLEANING_PERIOD_S, settings.history_s / 4, settings.mailbox_s / 4)
    if state.replays or now_ms < state.cleaned_ms + 1000 * period_s or operating.clean_up(step):
        return state
    return replace(state, cleaned_ms=now_ms)
