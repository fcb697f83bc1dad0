"""The check that a peer answers queries truly: its answer is compared with the replica here.

Writes go on meanwhile, so the replica is read before and after. A true answer has all that was
there both times, and nothing that was there neither time, apart from quads that came and went.
"""

from collections.abc import Callable
from functools import partial
from random import Random
from typing import NamedTuple, cast

from eventcloud.peers.control.audits.digests import Comparisons
from eventcloud.peers.control.audits.policy import FailedCheck
from eventcloud.peers.control.audits.ranges import around_quad
from eventcloud.peers.overlay.links import PeerLinks
from eventcloud.peers.quads.commands import ScanZone
from eventcloud.peers.quads.tables import scans
from eventcloud.peers.quads.tables.samples import quad_at
from eventcloud.peers.quads.tables.views import QuadView
from eventcloud.peers.query.reader import PAGE_QUADS
from eventcloud.peers.storage.disk import Result
from eventcloud.peers.storage.operations import Later
from eventcloud.peers.zones.replica import Replica
from eventcloud.rdf.terms import Pattern, Quad
from eventcloud.wire.messages.cloud import PeerId, RedirectError
from eventcloud.wire.messages.reading import split_quads

_SHAPES = "s", "sp", "po", "o", "g", "gp"
_MOST_QUADS = 200
_MAX_QUADS_EXAMINED = 50


class SpotCheck(NamedTuple):
    """A pattern to ask a peer for, and what the replica here matched before it asked."""

    pattern: Pattern
    before: set[Quad]


async def check_leader(
    replica: Replica, leader: PeerId, links: PeerLinks, comparisons: Comparisons, random: Random
) -> FailedCheck | None:
    """Asks the zone's leader for a random pattern, as a query would, and checks its answer."""
    zone, shape = replica.info, random.choice(_SHAPES)
    view = await replica.file.read(QuadView)
    check = await on_view(replica, view, partial(choose_check, shape=shape, random=random))
    if check is None:
        return None
    scan = ScanZone([check.pattern], PAGE_QUADS)
    page = await links.call(leader, scan, (zone.id, zone.epoch))
    answer = quads_in(page.quads)
    if answer == check.before or (page.key and len(answer) > _MOST_QUADS):
        return None
    # Either copy may merely be damaged there. It is then rebuilt, and the check is void.
    await comparisons.compare([around_quad(min(answer ^ check.before))])
    view = await replica.file.read(QuadView)
    return await on_view(replica, view, lambda now: check_answer(now, check, answer, "as a leader"))


async def on_view(replica: Replica, view: QuadView, work: Callable[[QuadView], Result]) -> Result:
    """Runs the work in the background, on a view of the replica's quads."""
    return await replica.finish(Later(partial(work, view), is_background=True))


def choose_check(view: QuadView, shape: str, random: Random) -> SpotCheck | None:
    """A pattern of those positions of a random quad, or of all if that would match too much."""
    if (quad := quad_at(view.segments(), random.random())) is None:
        return None
    kept = (term if name in shape else None for name, term in zip("spog", quad, strict=True))
    for pattern in cast(Pattern, tuple(kept)), quad:
        page = scans.page_of(view, ScanZone([pattern], _MOST_QUADS))
        if not page.key:
            return SpotCheck(pattern, quads_in(page.quads))
    return None


def check_answer(
    view: QuadView, check: SpotCheck, answer: set[Quad], role: str
) -> FailedCheck | None:
    """Says how an answer is wrong, if it is. The view must be at least as recent as it."""
    page = scans.page_of(view, ScanZone([check.pattern], PAGE_QUADS))
    if page.key:
        raise RedirectError
    after = quads_in(page.quads)
    differences = {"left out": (check.before & after) - answer}
    differences["made up"] = answer - check.before - after
    for fault, quads in differences.items():
        if not all(_has_changed(view, quad) for quad in sorted(quads)[:_MAX_QUADS_EXAMINED]):
            detail = f"{role}, it {fault} results of a pattern with {len(after)}"
            return FailedCheck("answers", detail)
    return None


def quads_in(text: str) -> set[Quad]:
    """The quads of a page. One that is malformed counts as a made-up quad."""
    try:
        return set(split_quads(text))
    except ValueError:
        return {(text, "", "", "")}  # which no zone holds


def _has_changed(view: QuadView, quad: Quad) -> bool:
    """Whether the quad was added or removed lately, so that either answer may be true."""
    return any(stamps[1:] or stamps[0] & 1 for _, stamps in view.histories([quad]) if stamps)
