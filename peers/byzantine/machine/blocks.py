"""Applies one block to the tables: each of its requests in turn, and then the work that is due."""

from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from eventcloud.errors import ProtocolError
from eventcloud.peers import peer  # noqa: F401  (its services declare each request's rights)
from eventcloud.peers.access.rights import check_rights
from eventcloud.peers.access.sizes import check_sizes
from eventcloud.peers.byzantine.agreement.messages import Block, Continue, Equivocation, Report
from eventcloud.peers.byzantine.commands import Envelope
from eventcloud.peers.byzantine.machine import (
    cleaning,
    exchange,
    reading,  # noqa: F401
    subscribing,
    tasks,
    transactions,  # noqa: F401
)
from eventcloud.peers.byzantine.machine.refusals import refusal_of
from eventcloud.peers.byzantine.machine.sessions import Sessions
from eventcloud.peers.byzantine.machine.state import ChainState
from eventcloud.peers.byzantine.machine.step import HANDLERS, Step, handles
from eventcloud.peers.dispatch import Effect
from eventcloud.peers.storage.sql import dump
from eventcloud.peers.storage.state_machine import COMMANDS, READS
from eventcloud.peers.storage.tables import Tables
from eventcloud.wire.byzantine import SignedRequest
from eventcloud.wire.byzantine_zones import home_of
from eventcloud.wire.codec import Request, decode
from eventcloud.wire.messages.publishing import ListSources, OpenSource, ReadHistory
from eventcloud.wire.messages.subscribing import Acknowledge, FindMailbox, ListMailboxes
from eventcloud.wire.security.credentials import Credentials

_PEERS_TAGS = {each.tag for each in (Report, Equivocation, Continue)}


class Applied(NamedTuple):
    state: ChainState
    results: list[tuple[bytes, object]]
    """For each request that someone awaits, its digest and what its handler gave or raised."""
    effects: list[Effect]


def apply(tables: Tables, before: ChainState, block: Block, credentials: Credentials) -> Applied:
    """The block must have been decided, so its signatures are not checked again."""
    assert block.parent == before.roster.digest
    step = Step(tables, before.copy(), [])
    step.state.roster, refusals = before.roster.after(block, credentials)
    tables.now_ms, tables.effects, tables.is_leader = block.time_ms, [], False
    known, results = Sessions(tables.db, block.height), list[tuple[bytes, object]]()
    for place, signed in enumerate(block.requests):
        if signed.zone is not None:
            exchange.take(step, signed.zone, decode(signed.payload, Envelope))
            results.append((signed.digest, None))
        elif signed.tag not in _PEERS_TAGS:
            work = partial(_run, step, before, signed, credentials, known)
            results.append((signed.digest, refusals.get(place) or step.attempt(work)))
    known.save()
    if any(each.tag == Report.tag for each in block.requests):
        subscribing.end_leases(step)
    tasks.advance(step)
    cleaning.share_roster(step)
    cleaning.clean_if_due(step)
    exchange.end_block(step)
    tables.db.execute("UPDATE chain SET state = ?", [dump(step.state)])
    return Applied(step.state, results, tables.effects)


def _run(
    step: Step, before: ChainState, signed: SignedRequest, credentials: Credentials, known: Sessions
) -> object:
    keyed = credentials.grant_of(signed.credential)
    assert keyed is not None
    before.check_admitted(keyed, step.roster.time_ms)
    known.admit(session := f"{keyed.id} ".encode() + signed.session, signed)
    request, grant = signed.opened(), keyed.plain
    if type(request) not in HANDLERS:
        raise refusal_of(request)
    check_rights(grant, request)
    check_sizes(request)
    if home_of(request, before.zones) not in (None, before.zone):
        raise ProtocolError("the request is for another zone")
    request = replace(request, grant=grant) if hasattr(request, "grant") else request
    step = Step(step.tables, step.state, step.outgoing, grant, session)
    return HANDLERS[type(request)](step, request)


@handles(OpenSource, Acknowledge)
@handles(FindMailbox, ListMailboxes, ListSources, ReadHistory)
def _as_in_any_zone(step: Step, request: Request[Any]) -> object:
    return (COMMANDS.get(type(request)) or READS[type(request)]).run(step.tables, request)
