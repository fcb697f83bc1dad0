"""How much is published and notified, derived from sources' sequences and mailboxes' offsets.

Listing those costs the peers in proportion to their number. So all who show one token share one
listing, and the longer it is, the longer it is kept.
"""

import heapq
from collections.abc import Awaitable
from dataclasses import dataclass, field
from typing import TypeVar
from weakref import WeakKeyDictionary

import trio

from eventcloud.errors import AccessError, AuthenticationError
from eventcloud.proxies.admin import operations
from eventcloud.proxies.connection.session import Session
from eventcloud.wire.messages.publishing import ListSources, SourceState
from eventcloud.wire.messages.subscribing import MailboxState, subscription_name

_KEPT_PER_ENTRY_S = 0.0005
_KEPT_LONGEST_S = 30.0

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

    @property
    def entries(self) -> int:
        return sum(len(each) for each in (self.sources, self.mailboxes) if isinstance(each, list))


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
    kept_until: float = 0.0


_watches: WeakKeyDictionary[Session, _Watch] = WeakKeyDictionary()


async def activity_of(session: Session) -> Activity:
    await operations.check(session)  # a token that was revoked must not get even a kept listing
    watch = _watches.setdefault(session, _Watch())
    async with watch.looking:
        if watch.latest is None or trio.current_time() >= watch.kept_until:
            watch.latest = await _look(session, watch)
            kept_s = min(watch.latest.entries * _KEPT_PER_ENTRY_S, _KEPT_LONGEST_S)
            watch.kept_until = trio.current_time() + kept_s
        return watch.latest


async def _look(session: Session, watch: _Watch) -> Activity:
    sources = await _or_refusal(session.call(ListSources()))
    mailboxes = await _or_refusal(operations.mailboxes(session, brief=True))
    if isinstance(sources, list):
        watch.published.advance({each.name: each.sequence for each in sources})
    if isinstance(mailboxes, list):
        watch.notified.advance({each.subscription.id: each.last for each in mailboxes})
        mailboxes = [each for each in mailboxes if each.phase != "closing"]
    totals = watch.published.total, watch.notified.total
    return Activity(trio.current_time(), sources, mailboxes, *totals)


async def _or_refusal(listing: Awaitable[Listed]) -> Listed | AccessError:
    try:
        return await listing
    except AuthenticationError:
        raise
    except AccessError as error:
        return AccessError(str(error))  # without the traceback, which would keep the session


def most_lagging(mailboxes: list[MailboxState], count: int) -> list[MailboxState]:
    return heapq.nsmallest(
        count, mailboxes, key=lambda each: (-operations.lag_of(each), name_of(each))
    )


def name_of(mailbox: MailboxState) -> str:
    return subscription_name(mailbox.subscription.id)
