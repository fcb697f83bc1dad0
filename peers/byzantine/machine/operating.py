"""Answers requests about the cloud itself. Each zone speaks of its own peers."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from eventcloud.errors import InputError
from eventcloud.peers.access.graphs import prefixes_of
from eventcloud.peers.byzantine.agreement.roster import LEFT, Roster, Seat
from eventcloud.peers.byzantine.machine.messages import NewSettings
from eventcloud.peers.byzantine.machine.step import Step, handles
from eventcloud.peers.byzantine.machine.work import Work
from eventcloud.peers.control.settings import changed_settings
from eventcloud.peers.quads.commands import CountZone
from eventcloud.peers.quads.tables import scans
from eventcloud.peers.streams.commands import NextSources
from eventcloud.peers.streams.entry import listed_sources
from eventcloud.peers.subscriptions.tables import listings
from eventcloud.rdf.terms import ANY_QUAD
from eventcloud.wire.byzantine_zones import zone_info
from eventcloud.wire.messages import operating
from eventcloud.wire.messages.cloud import Introduce, Introduction, PeerInfo
from eventcloud.wire.messages.operating import CloudStatus, Problem, ZoneStatus
from eventcloud.wire.messages.publishing import PageSources
from eventcloud.wire.security.faults import refusal

_SHOWN_ID = 12
_FIXED_SETTINGS = {"replicas": "a change of `replicas`", "expiry": "expiry", "control": "control"}


def shown_id(peer: str) -> str:
    """A peer's id is that of its certificate. People see only its start."""
    return peer[:_SHOWN_ID]


def _info(seat: Seat) -> PeerInfo:
    address = seat.report.address if seat.report else ""
    return PeerInfo(shown_id(seat.id), address, 1, certificate=seat.id)


@handles(operating.GetStatus)
def status(step: Step, _: operating.GetStatus) -> Work[CloudStatus]:
    roster, state, prefixes = step.roster, step.tables.state, prefixes_of(step.grant)
    peers = [(_info(each), roster.is_up(each.id)) for each in roster.seats]
    members, leader = (
        tuple(shown_id(each.id) for each in roster.members),
        shown_id(roster.leaders[0]),
    )
    zone = replace(
        zone_info(roster.cloud, roster.zone, step.state.zones),
        epoch=roster.epoch,
        term=roster.term,
        revision=roster.epoch,
        leader=leader,
        preferred_leader=leader,
        replicas=members,
        learners=tuple(shown_id(each.id) for each in roster.spares),
    )
    problems, settings = tuple(_problems(roster)), state.settings
    whole = scans.count_all(step.tables)
    seen = scans.count(step.tables, CountZone([ANY_QUAD], None, [None], None, prefixes))

    def work() -> Work[CloudStatus]:
        yield from ()
        count = seen.work()[0] if prefixes else whole.work()
        zones = [ZoneStatus(zone, count, not problems, [], settings, zone.learners)]
        return CloudStatus(roster.cloud, not problems, zones, peers, problems=problems)

    return work()


def _problems(roster: Roster) -> Iterator[Problem]:
    for peer in (each.id for each in roster.members if not roster.is_up(each.id)):
        why = roster.retired.get(peer)
        cause = f"{why}; add a peer" if why else "is out of reach, or still catching up"
        yield Problem("copies", f"peer {shown_id(peer)} {cause}", (shown_id(peer),))
    for peer, space in roster.tight_disks().items():
        if space.is_nearly_full:
            name = shown_id(peer)
            yield Problem("disk", f"peer {name}: its disk {space.description}", (name,))


@handles(operating.FindPeer)
def find_peer(step: Step, request: operating.FindPeer) -> PeerInfo:
    name = request.name.replace("localhost:", "127.0.0.1:")
    for each in sorted(step.roster.seats, key=lambda seat: -seat.report_ms):
        if name in ((info := _info(each)).id, info.address):
            return info
    raise InputError(f"there is no peer {request.name!r}; `eventcloud status` lists them")


@handles(operating.Leave)
def leave(*_: Any) -> None:
    """The roster has done it."""


@handles(operating.Revoke)
def revoked(step: Step, _: operating.Revoke) -> list[str]:
    """The roster has taken any new ones."""
    return sorted(each for each, why in step.roster.retired.items() if why != LEFT)


@handles(operating.CheckToken)
def check_token(step: Step, _: operating.CheckToken) -> object:
    return step.grant


@handles(operating.GetContext)
def context(step: Step, _: operating.GetContext) -> str:
    return step.tables.state.settings.context


@handles(Introduce)
def introduce(step: Step, _: Introduce) -> Introduction:
    return Introduction(step.roster.cloud, [], step.tables.state.settings.limits)


@handles(operating.ChangeSettings)
def change_settings(step: Step, request: operating.ChangeSettings) -> object:
    state = step.tables.state
    for name in sorted(request.changes.keys() & _FIXED_SETTINGS):
        raise refusal(_FIXED_SETTINGS[name])
    changed = changed_settings(state.settings, request.changes)
    if request.changes and not request.dry_run:
        changed = replace(changed, revision=(changed.revision[0] + 1, ""))
        step.send_to_all(NewSettings(changed))
        return step.when_done(changed)
    return changed


@handles(NewSettings)
def adopt_settings(step: Step, new: NewSettings) -> None:
    step.tables.state.settings = new.settings


@handles(PageSources)
def page_sources(step: Step, request: PageSources) -> object:
    found = listings.next_sources(step.tables, NextSources(request, step.roster.time_ms))
    return listed_sources(found, request.limit)
