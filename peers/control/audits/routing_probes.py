"""The check that a peer passes on lookups and clients' requests, and does not alter the answers.

The peer is sent requests that concern a zone which the auditor leads. So they must come straight
back here, and nobody else is on the way who could be to blame.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from eventcloud.errors import UnavailableError
from eventcloud.peers.control.audits.policy import FailedCheck, silence
from eventcloud.peers.control.audits.probe_client import DroppedError, ProbeClient, open_client
from eventcloud.peers.control.audits.spot_checks import (
    check_answer,
    choose_check,
    on_view,
    quads_in,
)
from eventcloud.peers.overlay.locator import Locate, Ping
from eventcloud.peers.quads.commands import CountZone
from eventcloud.peers.quads.tables.views import QuadView
from eventcloud.peers.query.reader import present_reader
from eventcloud.peers.zones.leadership import Leadership
from eventcloud.rdf.terms import ANY_QUAD
from eventcloud.sparql.steps import Scan
from eventcloud.waiting import task_group
from eventcloud.wire.messages.cloud import Introduce, PeerId, PeerInfo, RedirectError
from eventcloud.wire.messages.reading import Get
from eventcloud.wire.transport.handshake import ConnectionLostError

_ROUNDS_OF_A_READ = 3
"""The round trips that a read through another peer takes, beside the reading itself."""
_OF_EACH_KIND = 2


async def check_forwarding(
    leadership: Leadership, other: PeerInfo, patience: int
) -> FailedCheck | None:
    """Sends the peer a few requests of each kind at once, and returns the worst failure."""
    async with open_client(leadership.router.links, other, patience) as client:
        probes, failures = _Probes(leadership, other.id, client), list[FailedCheck]()

        async def run(probe: Callable[[], Awaitable[FailedCheck | None]]) -> None:
            failures.extend(filter(None, [await probe()]))

        async with task_group() as tasks:
            for probe in (probes.look_up, probes.fetch) * _OF_EACH_KIND:
                tasks.start_soon(run, probe)
        if failures:
            await probes.test_path()
        return min(failures, key=lambda each: each.is_silence, default=None)


@dataclass
class _Probes:
    """The two kinds of request with which one peer is tested."""

    leadership: Leadership
    other: PeerId
    client: ProbeClient

    async def look_up(self) -> FailedCheck | None:
        """Asks the peer, as a peer, to locate the zone. Only its leader is left to be asked."""
        zone, links = self.leadership.zone, self.leadership.router.links
        lookup = Locate(zone.box.low, [peer for peer in zone.members if peer != zone.leader])
        ask = partial(links.call, self.other, lookup)
        with suppress(DroppedError):
            if (await self.client.unless_dropped(ask, self.test_path)).confirmed:
                return None
        return silence("forwarding", "it did not pass on a lookup")

    async def fetch(self) -> FailedCheck | None:
        """Asks the peer, as a client, for one of the zone's quads."""
        replica, random = self.leadership.replica, self.leadership.environment.random
        view = await self.leadership.read_local(QuadView)
        check = await on_view(replica, view, partial(choose_check, shape="spog", random=random))
        if check is None:
            return None
        ask, is_reading_here = partial(self.client.call, Get(check.pattern)), False

        async def read_here() -> None:
            """A read waits for this zone's pending commits and its disk, as no ping does."""
            nonlocal is_reading_here
            is_reading_here = True
            reader = await present_reader(self.leadership.router, [check.pattern])
            await reader.page(Scan([check.pattern]))
            is_reading_here = False
            for _ in range(_ROUNDS_OF_A_READ):
                await self.test_path()

        try:
            page = await self.client.unless_dropped(ask, read_here)
        except ConnectionLostError:
            raise
        except (DroppedError, UnavailableError):
            if is_reading_here:  # so it is this zone that keeps readers waiting
                raise RedirectError from None
            return silence("forwarding", "it did not pass on a client's request")
        if (answer := quads_in(page.quads)) == check.before:
            return None
        view = await self.leadership.read_local(QuadView)
        return await on_view(
            replica, view, lambda now: check_answer(now, check, answer, "as an entry")
        )

    async def test_path(self) -> None:
        """Uses every hop that a probe does, and raises unless the zone is still served here."""
        await self.client.call(Introduce())
        await self.leadership.router.links.call(self.other, Ping())
        await self.leadership.serve(CountZone([ANY_QUAD], 1, [None]))
        self.leadership.check_term()
