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
from eventcloud.wire.messages.webhooks import trouble_of

_KEPT_PER_ENTRY_S = 0.0005
_KEPT_LONGEST_S = 30.0

Listed = TypeVar("Listed")


@dataclass(frozen=True)
class Activity:
    """The sources and mailboxes that one token may see. A list that it may not see is an error."""

    time_s: float
    sources: list[SourceState] | AccessError
    mailboxes: list[MailboxState] | AccessError
    published: int
    """Since this gateway first looked, as is `notified`. Neither falls when a name is removed."""
    notified: int

    @property
    def entries(self) -> int:
        return sum(len(each) for each in (self.sources, self.mailboxes) if isinstance(each, list))


class GrowthCounter:
    """Adds up the growth of named counts, so that the total never falls when a name goes."""

    def __init__(self) -> None:
        self.total = 0
        self._last: dict[str, int] | None = None

    def advance(self, counts: dict[str, int]) -> None:
        if (last := self._last) is not None:
            self.total += sum(max(0, count - last.get(key, 0)) for key, count in counts.items())
        self._last = counts


@dataclass
class _CachedActivity:
    lock: trio.Lock = field(default_factory=trio.Lock)
    published: GrowthCounter = field(default_factory=GrowthCounter)
    notified: GrowthCounter = field(default_factory=GrowthCounter)
    latest: Activity | None = None
    kept_until: float = 0.0


_cache: WeakKeyDictionary[Session, _CachedActivity] = WeakKeyDictionary()


async def activity_of(session: Session) -> Activity:
    """The activity that this session's token may see, from the cache if that is fresh."""
    await operations.check(session)  # a token that was revoked must not get even a kept listing
    cached = _cache.setdefault(session, _CachedActivity())
    async with cached.lock:
        if cached.latest is None or trio.current_time() >= cached.kept_until:
            cached.latest = await _refresh(session, cached)
            kept_s = min(cached.latest.entries * _KEPT_PER_ENTRY_S, _KEPT_LONGEST_S)
            cached.kept_until = trio.current_time() + kept_s
        return cached.latest


async def _refresh(session: Session, cached: _CachedActivity) -> Activity:
    sources = await _or_refusal(session.call(ListSources()))
    mailboxes = await _or_refusal(operations.mailboxes(session, brief=True))
    if isinstance(sources, list):
        cached.published.advance({each.name: each.sequence for each in sources})
    if isinstance(mailboxes, list):
        cached.notified.advance({each.subscription.id: each.last for each in mailboxes})
        mailboxes = [each for each in mailboxes if each.phase != "closing"]
    totals = cached.published.total, cached.notified.total
    return Activity(trio.current_time(), sources, mailboxes, *totals)


async def _or_refusal(listing: Awaitable[Listed]) -> Listed | AccessError:
    try:
        return await listing
    except AuthenticationError:
        raise
    except AccessError as error:
        return AccessError(str(error))  # without the traceback, which would keep the session


def most_lagging(mailboxes: list[MailboxState], count: int) -> list[MailboxState]:
    """The `count` mailboxes with the most unacknowledged notifications. Failing ones go first."""
    return heapq.nsmallest(
        count, mailboxes, key=lambda m: (not trouble_of(m), -operations.lag_of(m), name_of(m))
    )


def name_of(mailbox: MailboxState) -> str:
    return subscription_name(mailbox.subscription.id)
