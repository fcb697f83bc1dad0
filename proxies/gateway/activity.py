"""How much is published and notified, derived from sources' sequences and mailboxes' offsets.

Listing those costs the peers in proportion to their number. So all who show one token share one
listing, and the next is not made until the peers have had ten times as long for other work.
"""

import heapq
from collections.abc import Awaitable
from dataclasses import dataclass, field
from typing import TypeVar
from weakref import WeakKeyDictionary

import trio

from eventcloud.errors import AccessError, AuthenticationError
from eventcloud.proxies import admin
from eventcloud.proxies.session import Session
from eventcloud.wire.requests import (
    ListMailboxes,
    ListSources,
    MailboxState,
    SourceState,
    subscription_name,
)

_REST_PER_WORK = 10
_LONGEST_REST_S = 10.0

Listed = TypeVar("Listed")


@dataclass(frozen=True)
class Activity:
    """What one token may see. In place of a list that it may not see stands the refusal."""

    time_s: float
    sources: list[SourceState] | AccessError
    mailboxes: list[MailboxState] | AccessError
    published: int
    """Since this gateway first looked, as is `notified`. Neither falls when a name is removed."""
    notified: int


class Odometer:
    """Adds up the growth of counts that come and go."""

    def __init__(self) -> None:
        self.total = 0
        self._last: dict[str, int] | None = None

    def advance(self, counts: dict[str, int]) -> None:
        if (last := self._last) is not None:
            self.total += sum(max(0, count - last.get(key, 0)) for key, count in counts.items())
        self._last = counts


@dataclass
class _Watch:
    looking: trio.Lock = field(default_factory=trio.Lock)
    published: Odometer = field(default_factory=Odometer)
    notified: Odometer = field(default_factory=Odometer)
    latest: Activity | None = None
    rests_until: float = 0.0


_watches: WeakKeyDictionary[Session, _Watch] = WeakKeyDictionary()


async def activity_of(session: Session) -> Activity:
    await admin.check(session)  # a token that was revoked must not get even a kept listing
    watch = _watches.setdefault(session, _Watch())
    async with watch.looking:
        if watch.latest is None or trio.current_time() >= watch.rests_until:
            began = trio.current_time()
            watch.latest = await _look(session, watch)
            work_s = trio.current_time() - began
            watch.rests_until = began + work_s + min(work_s * _REST_PER_WORK, _LONGEST_REST_S)
        return watch.latest


async def _look(session: Session, watch: _Watch) -> Activity:
    time_s = trio.current_time()
    sources = await _or_refusal(session.call(ListSources()))
    mailboxes = await _or_refusal(session.call(ListMailboxes()))
    if isinstance(sources, list):
        watch.published.advance({each.name: each.sequence for each in sources})
    if isinstance(mailboxes, list):
        watch.notified.advance({each.subscription.id: each.last for each in mailboxes})
        mailboxes = [each for each in mailboxes if each.phase != "closing"]
    return Activity(time_s, sources, mailboxes, watch.published.total, watch.notified.total)


async def _or_refusal(listing: Awaitable[Listed]) -> Listed | AccessError:
    try:
        return await listing
    except AuthenticationError:
        raise
    except AccessError as error:
        return AccessError(str(error))  # without the traceback, which would keep the session


def lag_of(mailbox: MailboxState) -> int:
    return mailbox.last - mailbox.acked


def most_lagging(mailboxes: list[MailboxState], count: int) -> list[MailboxState]:
    return heapq.nsmallest(count, mailboxes, key=lambda each: (-lag_of(each), name_of(each)))


def name_of(mailbox: MailboxState) -> str:
    return subscription_name(mailbox.subscription.id)
