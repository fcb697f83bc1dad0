"""Answers requests about the cloud itself, and deletes what has grown too old."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from eventcloud.errors import InputError
from eventcloud.geometry.boxes import WHOLE_SPACE
from eventcloud.peers.access.graphs import prefixes_of
from eventcloud.peers.byzantine.agreement.roster import LEFT, Roster, Seat
from eventcloud.peers.byzantine.machine.scanning import SnapshotReader
from eventcloud.peers.byzantine.machine.step import Step, handles
from eventcloud.peers.control.settings import changed_settings
from eventcloud.peers.quads.commands import Compact
from eventcloud.peers.quads.tables import headers, quads, scans
from eventcloud.peers.quads.tables.views import QuadView
from eventcloud.peers.retention.commands import Sweep
from eventcloud.peers.retention.tables import expiries, sweeping
from eventcloud.peers.storage.operations import Later
from eventcloud.peers.streams.commands import NextSources, SourceStates
from eventcloud.peers.streams.entry import listed_sources
from eventcloud.peers.streams.tables import streams
from eventcloud.peers.subscriptions.commands import ForgetMarks
from eventcloud.peers.subscriptions.tables import deliveries, listings
from eventcloud.rdf.terms import ANY_QUAD
from eventcloud.sparql.steps import Count
from eventcloud.wire.messages import operating
from eventcloud.wire.messages.cloud import Introduce, Introduction, PeerInfo, Settings, ZoneInfo
from eventcloud.wire.messages.operating import CloudStatus, Problem, ZoneStatus
from eventcloud.wire.messages.publishing import PageSources
from eventcloud.wire.security.faults import refusal

_SHOWN_ID = 12
_MARKS_LAST_MS = 24 * 3600 * 1000
_FIXED_SETTINGS = {"replicas": "a change of `replicas`", "expiry": "expiry", "control": "control"}


def shown_id(peer: str) -> str:
    """A peer's id is that of its certificate. People see only its start."""
    return peer[:_SHOWN_ID]


def _info(seat: Seat) -> PeerInfo:
    address = seat.report.address if seat.report else ""
    return PeerInfo(shown_id(seat.id), address, 1, certificate=seat.id)


@handles(operating.GetStatus)
def status(step: Step, _: operating.GetStatus) -> Later[CloudStatus]:
    roster, state, prefixes = step.roster, step.tables.state, prefixes_of(step.grant)
    peers = [(_info(each), roster.is_up(each.id)) for each in roster.seats]
    members, leader = (
        tuple(shown_id(each.id) for each in roster.members),
        shown_id(roster.leaders[0]),
    )
    place = state.id, WHOLE_SPACE, (), roster.epoch, roster.term, roster.epoch
    zone = ZoneInfo(*place, leader, leader, members, tuple(shown_id(s.id) for s in roster.spares))
    problems, settings = tuple(_problems(roster)), state.settings
    whole, reader = scans.count_all(step.tables), SnapshotReader(QuadView(step.tables), prefixes)

    def work() -> CloudStatus:
        count = reader.count(Count([ANY_QUAD]))[0] if prefixes else whole.work()
        zones = [ZoneStatus(zone, count, not problems, [], settings, zone.learners)]
        return CloudStatus(roster.cloud, not problems, zones, peers, problems=problems)

    return Later(work)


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
def change_settings(step: Step, request: operating.ChangeSettings) -> Settings:
    state = step.tables.state
    for name in sorted(request.changes.keys() & _FIXED_SETTINGS):
        raise refusal(_FIXED_SETTINGS[name])
    changed = changed_settings(state.settings, request.changes)
    if request.changes and not request.dry_run:
        state.settings = changed = replace(changed, revision=(changed.revision[0] + 1, ""))
    return changed


@handles(PageSources)
def page_sources(step: Step, request: PageSources) -> object:
    found = listings.next_sources(step.tables, NextSources(request, step.roster.time_ms))
    return listed_sources(found, request.limit)


def clean_up(step: Step) -> bool:
    """Does some of what `RetentionService` does. Returns whether there may be more."""
    tables, now_ms = step.tables, step.roster.time_ms
    has_more = sweeping.sweep(tables, Sweep())
    versions = headers.prunable(tables, now_ms - int(1000 * tables.state.settings.history_s))
    names = {source: None for rows in versions.values() for _, source, _ in rows}
    states = {each.name: each for each in streams.states(tables, SourceStates(list(names)))}
    if floors := expiries.floors_of(versions, states):
        quads.compact(tables, Compact(floors, headers.latest_commit_time(tables, floors)))
        expiries.prune(tables, expiries.pruning(tables, floors))
    stale = deliveries.stale_marks(tables, now_ms - _MARKS_LAST_MS)
    finished = [each for each in stale if streams.state_of(tables, each) is None]
    deliveries.forget_marks(tables, ForgetMarks(finished))
    return has_more or bool(floors)
