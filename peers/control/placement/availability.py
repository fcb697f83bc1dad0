"""The placement strategies that go by when peers are online, and the task that records that."""

from typing import Annotated, ClassVar, NoReturn

from msgspec import Meta
from msgspec.structs import replace

from eventcloud.limits import MIB
from eventcloud.peers.control.placement.policy import AvailabilitySchedule, Placement, Situation
from eventcloud.peers.control.placement.presence import DAY_S, HOURS, hour_at, uptime, with_hour
from eventcloud.peers.control.placement.schedule import Planner
from eventcloud.peers.overlay.router import Router
from eventcloud.waiting import nap
from eventcloud.wire.messages.cloud import PeerId, Presence
from eventcloud.wire.transport.network import Environment

_POLL_S = 1.0
_TOLERATED_GAP = 1 / 60
"""The longest gap that still leaves an hour whole, as a share of that hour."""
_COST_OF_REPLICA = 0.02


class _Learning(Placement, frozen=True):
    """A strategy that uses presence records. Tests and simulations shorten its `day_s`."""

    day_s: Annotated[float, Meta(ge=HOURS, le=31 * DAY_S)] = DAY_S


class Available(_Learning, frozen=True):
    """Keeps a zone on its preferred leader and on the peers that are online most.

    Whenever nothing has moved for `calm_s`, a replica may go to a peer whose share of time online
    is higher by `margin`.
    """

    name: ClassVar[str] = "available"
    margin: Annotated[float, Meta(ge=0.01, le=1)] = 0.1
    calm_s: Annotated[float, Meta(ge=1, le=1e9)] = 120.0

    def cost(self, now: Situation, peer: PeerId) -> float:
        absence = 1 - uptime(now.presence.get(peer), now.time_s)
        return absence / self.margin + _COST_OF_REPLICA * now.other_replicas(peer)

    def may_improve(self, now: Situation) -> bool:
        return now.calm_s >= self.calm_s


class Regularity(_Learning, frozen=True):
    """Learns each peer's daily pattern, and keeps up to `copies` of a zone, so that enough are
    online at any hour. Votes move ahead of an absence. A peer that is back within `patience_days`
    fetches only what it missed, if that is at most `log_bytes`."""

    name: ClassVar[str] = "regularity"
    copies: Annotated[int, Meta(ge=1, le=32)] = 10
    log_bytes: Annotated[int, Meta(ge=0, le=1024 * MIB)] = 32 * MIB
    patience_days: Annotated[float, Meta(ge=0.1, le=14)] = 3.0

    def expects_back(self, presence: Presence | None, time_s: float) -> bool:
        if presence is None or presence.day_s != self.day_s:
            return False
        return hour_at(time_s, self.day_s) - presence.last_hour <= self.patience_days * HOURS

    def schedule(self, now: Situation) -> AvailabilitySchedule:
        planner = Planner(now, self.day_s, max(self.copies, now.wanted))
        members = planner.members()
        return AvailabilitySchedule(members, planner.voters(members), self.log_bytes)


async def record_presence(router: Router, environment: Environment) -> NoReturn:
    """Adds each whole hour that this peer is online to its presence record.

    It runs under every strategy, so that one which is chosen later has a record to go by. Time in
    which the peer is suspended, or reaches none of the peers that it knows, counts as absence.
    """
    directory = router.directory
    since_s = seen_s = environment.wall_clock()
    while True:
        await nap(_POLL_S)
        if len(directory.peers) > 1 and not router.links.others_up():
            continue
        placement, now_s = Placement.current(directory), environment.wall_clock()
        day_s = placement.day_s if isinstance(placement, _Learning) else DAY_S
        if not 0 <= now_s - seen_s <= 2 * _POLL_S + _TOLERATED_GAP * day_s / HOURS:
            since_s = now_s
        seen_s, ended = now_s, hour_at(now_s, day_s) - 1
        if hour_at(since_s, day_s) < ended:
            presence = with_hour(directory.me.presence, ended, day_s)
            if presence != directory.me.presence:
                directory.announce(replace(directory.me, presence=presence))
