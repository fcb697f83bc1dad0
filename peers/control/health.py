"""The cloud's status, as `eventcloud status` shows it: zones, peers, and what is wrong with them.

Each peer knows its own problems, and is asked for them. Nothing is stored, so a problem is gone
from the status as soon as it is fixed.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

import trio
from msgspec.structs import replace

from eventcloud.errors import UnavailableError
from eventcloud.geometry.boxes import Box
from eventcloud.peers.access.graphs import Prefixes, prefixes_of
from eventcloud.peers.access.rights import is_operator
from eventcloud.peers.clock import CloudClock
from eventcloud.peers.control.load.monitor import LoadMonitor
from eventcloud.peers.overlay.payloads import region
from eventcloud.peers.overlay.router import Router
from eventcloud.peers.overlay.survey import survey
from eventcloud.peers.quads.commands import CountZone
from eventcloud.peers.zones.leadership import Leadership
from eventcloud.peers.zones.lone import LoneZones
from eventcloud.peers.zones.replicas import Replicas
from eventcloud.rdf.terms import ANY_QUAD
from eventcloud.waiting import task_group
from eventcloud.wire.codec import Message, Request
from eventcloud.wire.messages.cloud import PeerId, PeerInfo, Settings
from eventcloud.wire.messages.load import LoadReport
from eventcloud.wire.messages.operating import CloudStatus, Problem, ZoneStatus
from eventcloud.wire.security.tokens import Grant

_PROBE_S = 1.5


class PeerHealth(Message, frozen=True):
    """One peer's report on itself."""

    load: LoadReport | None
    clock_offset_s: float
    problems: list[Problem]


class AskHealth(Request[PeerHealth], frozen=True):
    """Asks a peer for its `PeerHealth`. To answer at all shows that it is up."""

    tag = "AskHealth"


def own_health(
    router: Router, replicas: Replicas, lone: LoneZones, loads: LoadMonitor, clock: CloudClock
) -> PeerHealth:
    """Answers `AskHealth`: the problems with this peer's clocks, links, disk and services."""
    directory = router.directory
    problems = [Problem("clock", text, (peer,)) for peer, text in clock.complaints().items()]
    for peer in router.links.broken():
        ends = sorted([directory.me.id, peer])
        one, other = (directory.peers.get(each, each) for each in ends)
        text = f"the link between {one} and {other} is broken; other peers relay for it"
        problems.append(Problem("link", text, tuple(ends)))
    for trouble in filter(None, [replicas.admission.problem(), *lone.problems()]):
        problems.append(Problem("disk", f"{directory.me}: {trouble}", (directory.me.id,)))
    leaderships = (replica.leadership for replica in replicas.all())
    for leadership in (each for each in leaderships if isinstance(each, Leadership)):
        for failure in leadership.failures.lasting():
            text = f"on {directory.me}, zone {leadership.zone.id} keeps failing in {failure}"
            problems.append(Problem("task", text, (directory.me.id,), leadership.zone.id))
    return PeerHealth(loads.mine(), clock.offset_s, problems)


async def status(router: Router, grant: Grant | None = None) -> CloudStatus:
    """Surveys every zone and asks every peer. What the `grant` may not see is left out.

    The cloud is *settled* when every zone is, and every peer is the preferred leader of exactly
    one.
    """
    zones = await survey(router)
    known = dict(router.directory.peers)
    up = await probe(router, list(known))
    named = {peer for each in zones for peer in each.zone.peers}
    peers = [(known[peer], peer in up) for peer in known if peer in named or peer in up]
    peers.sort(key=lambda each: each[0].address)

    settings = router.directory.settings
    settled = _is_settled(zones, peers, min(settings.replicas, len(peers)))
    problems = *_missing_copies(zones, up, settings), *_peers_problems(up)
    loads = tuple(health.load for health in up.values() if health.load)

    if not is_operator(grant):  # expiry rules and errors name graphs and sources
        zones = [replace(z, settings=replace(z.settings, expiry=(), revoked="")) for z in zones]
        problems = tuple(map(_without_cause, problems))
    if prefixes := prefixes_of(grant):  # loads count every graph's quads
        zones, loads = await _counted_under(router, zones, prefixes), ()
    cloud, barred = router.links.cloud, tuple(router.directory.barred.values())
    offsets_s = {peer: health.clock_offset_s for peer, health in up.items()}
    has_setup = bool(router.directory.settings.setup)
    return CloudStatus(cloud, settled, zones, peers, loads, barred, problems, offsets_s, has_setup)


def _is_settled(zones: list[ZoneStatus], peers: list[tuple[PeerInfo, bool]], copies: int) -> bool:
    zones_of = Counter(each.zone.preferred_leader for each in zones)
    needed = {peer for each in zones for peer in each.zone.members if peer not in each.resting}
    if any(peer.leaving or (peer.id in needed and not is_up) for peer, is_up in peers):
        return False
    has_one_each = all(zones_of[peer.id] == 1 for peer, _ in peers)
    return has_one_each and all(z.settled and len(z.zone.replicas) == copies for z in zones)


def _missing_copies(
    zones: list[ZoneStatus], up: dict[PeerId, PeerHealth], settings: Settings
) -> Iterator[Problem]:
    """A cloud that has never had the peers for `replicas` copies is small, not degraded."""
    wanted = min(settings.replicas, settings.most_copies)
    for zone in (each.zone for each in zones):
        if (copies := sum(peer in up for peer in zone.replicas)) < wanted:
            away = tuple(peer for peer in zone.replicas if peer not in up)
            advice = "" if away else "; add peers, or lower the replicas setting"
            text = f"zone {zone.id} has {copies} of its {wanted} copies{advice}"
            yield Problem("copies", text, away, zone.id)


def _peers_problems(up: dict[PeerId, PeerHealth]) -> Iterator[Problem]:
    """Each problem once, though both ends report a link, and several peers a clock."""
    told: dict[object, Problem] = {}
    for problem in (problem for peer in sorted(up) for problem in up[peer].problems):
        told.setdefault(problem.peers if problem.kind == "clock" else problem, problem)
    return iter(told.values())


def _without_cause(problem: Problem) -> Problem:
    if problem.kind != "task":
        return problem
    return replace(problem, message=f"a task of zone {problem.zone} keeps failing")


async def _counted_under(
    router: Router, zones: list[ZoneStatus], prefixes: Prefixes
) -> list[ZoneStatus]:
    """The zones, with only the quads of the graphs under those prefixes counted."""
    counts: dict[Box, int] = {}
    with suppress(UnavailableError):
        await router.scatter(
            region(*(each.zone.box for each in zones if each.quads is not None)),
            lambda *_: CountZone([ANY_QUAD], None, [None], graph_prefixes=prefixes),
            lambda zone, _, found: counts.update({zone.box: found[0]}),
        )
    return [replace(each, quads=counts.get(each.zone.box)) for each in zones]


async def probe(router: Router, peers: list[PeerId]) -> dict[PeerId, PeerHealth]:
    """The health of those peers that answer in time."""
    up: dict[PeerId, PeerHealth] = {}

    async def ask(peer: PeerId) -> None:
        with trio.move_on_after(_PROBE_S), suppress(UnavailableError):
            up[peer] = await router.links.call(peer, AskHealth())

    async with task_group() as tasks:
        for peer in peers:
            tasks.start_soon(ask, peer)
    return up
