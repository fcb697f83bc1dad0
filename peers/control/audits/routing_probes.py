"""Sends a fellow on errands that lead back here, to see whether it forwards them truly.

They concern a zone that this peer owns, so nobody else is on the way who could be to blame.
"""

from collections.abc import Awaitable, Callable
from functools import partial

from eventcloud.errors import UnavailableError
from eventcloud.peers.control.audits import spot_checks
from eventcloud.peers.control.audits.policy import Lapse
from eventcloud.peers.control.audits.probe_client import (
    DroppedError,
    Visit,
    unless_dropped,
    visiting,
)
from eventcloud.peers.overlay.locator import Locate, Ping
from eventcloud.peers.quads.commands import CountZone
from eventcloud.peers.zones.leadership import Leadership
from eventcloud.rdf.terms import ANY_QUAD
from eventcloud.waiting import task_group
from eventcloud.wire.messages.cloud import Introduce, PeerInfo
from eventcloud.wire.messages.reading import Get
from eventcloud.wire.transport.handshake import ConnectionLostError

_OF_EACH_KIND = 2


async def check_forwarding(leadership: Leadership, fellow: PeerInfo, patience: int) -> Lapse | None:
    async with visiting(leadership.router.links, fellow) as visit:
        errands = _Errands(leadership, fellow, visit, patience)
        lapses: list[Lapse] = []

        async def send_on(errand: Callable[[], Awaitable[Lapse | None]]) -> None:
            lapses.extend(filter(None, [await errand()]))

        async with task_group() as tasks:
            for errand in (errands.look_up, errands.fetch) * _OF_EACH_KIND:
                tasks.start_soon(send_on, errand)
        if lapses:
            await errands.show_the_way_is_open()
        return min(lapses, key=lambda each: each.is_silence, default=None)


class _Errands:
    def __init__(
        self, leadership: Leadership, fellow: PeerInfo, visit: Visit, patience: int
    ) -> None:
        self._leadership = leadership
        self._fellow = fellow.id
        self._visit = visit
        self._patience = patience

    async def look_up(self) -> Lapse | None:
        zone, links = self._leadership.zone, self._leadership.router.links
        lookup = Locate(zone.box.low, [peer for peer in zone.members if peer != zone.leader])
        ask = partial(links.call, self._fellow, lookup)
        try:
            if (await unless_dropped(ask, self.show_the_way_is_open, self._patience)).confirmed:
                return None
        except DroppedError:
            pass
        return Lapse("forwarding", "it did not pass on a lookup", is_silence=True)

    async def fetch(self) -> Lapse | None:
        leadership, random = self._leadership, self._leadership.environment.random
        question = await leadership.read_local(
            lambda tables: spot_checks.ask_about(tables, "spog", random)
        )
        if question is None:
            return None
        ask = partial(self._visit.call, Get(question.pattern))
        try:
            page = await unless_dropped(ask, self.show_the_way_is_open, self._patience)
        except ConnectionLostError:
            raise
        except (DroppedError, UnavailableError):
            return Lapse("forwarding", "it did not pass on a client's request", is_silence=True)
        if (answer := spot_checks.quads_in(page.quads)) == question.before:
            return None
        return await leadership.read_local(
            lambda t: spot_checks.judge(t, question, answer, "as an entry")
        )

    async def show_the_way_is_open(self) -> None:
        """Goes over every leg of an errand, and raises unless the zone is still served here."""
        await self._visit.call(Introduce())
        await self._leadership.router.links.call(self._fellow, Ping())
        await self._leadership.serve(CountZone([ANY_QUAD], 1, [None]))
        self._leadership.check_term()
