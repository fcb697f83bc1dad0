"""Puts into the log what this peer observes: links, a slow leader, lapsed leases, a full disk.

No decision rests on one report. The roster and the state machine act only on what f+1 or more say.
"""

from contextlib import suppress
from typing import NoReturn

import trio

from eventcloud.peers.byzantine.agreement.messages import Report
from eventcloud.peers.byzantine.agreement.roster import Seat
from eventcloud.peers.byzantine.execution import Execution
from eventcloud.peers.byzantine.links import Links, ReplicaLink
from eventcloud.peers.byzantine.log import ByzantineLog
from eventcloud.peers.byzantine.pushing import Pusher
from eventcloud.peers.storage.disk_space import DiskSpace
from eventcloud.waiting import nap
from eventcloud.wire.messages.cloud import RedirectError

_LOOK_EVERY_S = 0.5
_REPORT_EVERY_S = 4.0
_LAG_BLOCKS = 1000


async def keep_reporting(
    chain: ByzantineLog, links: Links, execution: Execution, pusher: Pusher, address: str
) -> NoReturn:
    """Every few seconds, and sooner if a link or its room has changed. Not while it catches up."""
    me, passed_s, slow = chain.core.me, 0.0, ""
    while True:
        await nap(_LOOK_EVERY_S)
        passed_s += _LOOK_EVERY_S
        roster, up = chain.roster, links.up()
        seats = {each.id: each for each in roster.seats}
        last = seats[me].report if me in seats else None
        if chain.pace.take_slowness(roster.leaders[0]):
            slow = roster.leaders[0]
        reached = {
            peer: link.measured for peer, link in up.items() if _is_back(seats.get(peer), link)
        }
        known = last and (last.incarnation, last.address, last.links.keys())
        is_news = slow or known != (chain.incarnation, address, reached.keys())
        space = execution.tight_space()
        is_news = is_news or _has_changed(last.space if last else None, space)
        is_current = execution.is_open and execution.height > roster.height - _LAG_BLOCKS
        is_due = is_news or passed_s >= _REPORT_EVERY_S
        if not (is_due and is_current) or chain.is_far_behind or len(up) < 2 * roster.faults:
            continue
        since = trio.current_time() - execution.file.state.settings.rebuild_after_s
        heard = {peer: link.heard_at for peer, link in links.peers.items()}
        away = [p for p in seats if p != me and heard.get(p, links.started_at) < since]
        with suppress(RedirectError):
            lapsed = await pusher.lapsed(passed_s)
            chain.announce(Report(chain.incarnation, address, reached, away, slow, lapsed, space))
            passed_s, slow = 0.0, ""


def _has_changed(reported: DiskSpace | None, space: DiskSpace | None) -> bool:
    if reported and space:
        return abs(reported.free_bytes - space.free_bytes) > space.margin_bytes // 8
    return reported != space


def _is_back(seat: Seat | None, link: ReplicaLink) -> bool:
    """A peer that has lost its disk has no vote until it has caught up, and reported."""
    if seat is None or seat.report is None:
        return seat is not None
    return seat.report.incarnation == link.position.incarnation
