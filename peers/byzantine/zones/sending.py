"""Signs what the zone has to send, and offers it to every replica of the zone that it is for."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import NoReturn

import trio

from eventcloud.errors import Error
from eventcloud.peers.byzantine.commands import Envelope, Offer
from eventcloud.peers.byzantine.execution import Execution
from eventcloud.peers.byzantine.links import Links
from eventcloud.peers.byzantine.machine import exchange
from eventcloud.peers.byzantine.machine.state import ChainState
from eventcloud.waiting import Signal, background_tasks, task_group
from eventcloud.wire.byzantine import SignedRequest
from eventcloud.wire.messages.cloud import PeerId, RedirectError
from eventcloud.wire.security.credentials import Credentials

_UNDER_WAY = 8
_AGAIN_AFTER_S = 0.5
_LAST_PART = 1 << 62


def _has_more(zone: int, after: tuple[int, int], state: ChainState) -> bool:
    return (state.channels[zone].sent, _LAST_PART) > after


class Sender:
    """`offer_here` is this replica's own answer to an `Offer`."""

    def __init__(
        self,
        execution: Execution,
        links: Links,
        credentials: Credentials,
        offer_here: Callable[[PeerId, Offer], Awaitable[None]],
    ) -> None:
        self._execution, self._links, self._credentials = execution, links, credentials
        self._offer_here = partial(offer_here, credentials.grant.id)

    async def send_letters(self, zone: int) -> NoReturn:
        """Those in the outbox for that zone. After a start, it offers them all again."""
        execution, after, room = self._execution, (0, _LAST_PART), trio.Semaphore(_UNDER_WAY)

        async def send(envelope: Envelope) -> None:
            await self.deliver(envelope)
            room.release()

        async with task_group() as tasks:
            while True:
                state = await execution.until_current(partial(_has_more, zone, after))
                with suppress(RedirectError):  # the file is being replaced
                    while envelope := await execution.file.read(
                        partial(exchange.outgoing_after, zone=zone, after=after), inline=True
                    ):
                        await room.acquire()
                        tasks.start_soon(send, envelope)
                        after = envelope.number, envelope.part
                    after = max(after, (state.channels[zone].sent, _LAST_PART))
                await trio.lowlevel.checkpoint()
        raise AssertionError

    async def deliver(self, envelope: Envelope) -> None:
        """Returns once f+1 replicas of its zone say that their log has it."""
        credentials, me = self._credentials, self._credentials.grant
        draft = SignedRequest.of_zone(me.zone, envelope)
        offer = Offer(envelope, credentials.credential, credentials.sign(draft.statement))
        asked, have_it, changed = set[PeerId](), set[PeerId](), Signal()

        async def offer_to(peer: PeerId) -> None:
            try:
                await (self._offer_here(offer) if peer == me.id else self._links.call(peer, offer))
                have_it.add(peer)
                changed.notify()
            except Error:
                await trio.sleep(_AGAIN_AFTER_S)
                asked.remove(peer)

        async with background_tasks() as tasks:
            while len(have_it) <= credentials.faults:
                peers = [*self._links.up(envelope.zone), *[me.id] * (envelope.zone == me.zone)]
                for peer in (each for each in peers if each not in asked):
                    asked.add(peer)
                    tasks.start_soon(offer_to, peer)
                with trio.move_on_after(_AGAIN_AFTER_S):
                    await changed.wait()
