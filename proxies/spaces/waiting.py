"""Waits, without polling, until a triple in a space matches a pattern.

A subscription tells of every new match. A triple that an aborted transaction gives back was never
removed, so no subscription hears of it: the zone that keeps the space's claims answers a waiting
request instead. Both are in place before each attempt, so no wake-up is lost.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from math import inf

import trio

from eventcloud.errors import Error, InputError, MissedError, SubscriptionError
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.subscribing.inbox import Inbox
from eventcloud.proxies.subscribing.listener import Listener, shared_listener
from eventcloud.rdf.terms import Pattern, Triple, is_blank
from eventcloud.waiting import task_group
from eventcloud.wire.messages.spaces import AwaitReturn

_LONGEST_NAMED = 4096

Attempt = Callable[[], Awaitable[tuple[Triple | None, AwaitReturn | None]]]


def subscription_to(pattern: Pattern) -> str:
    """A query that binds each match, whole, to `?s`, `?p` and `?o`."""
    *terms, space = pattern
    if any(term and is_blank(term) for term in terms):
        raise InputError("a subscription cannot name a blank node")
    named = list(zip(terms, ("?s", "?p", "?o"), strict=True))
    triple = " ".join(term or name for term, name in named)
    columns = " ".join(f"({term} AS {name})" if term else name for term, name in named)
    return f"SELECT {columns} {{ GRAPH {space} {{ {triple} }} }}"


def _widened(pattern: Pattern) -> Pattern:
    """The pattern without the terms that a query could not name."""
    s, p, o = (
        t if t and not is_blank(t) and len(t) < _LONGEST_NAMED else None for t in pattern[:3]
    )
    return s, p, o, pattern[3]


async def wait_for(
    session: Session, pattern: Pattern, attempt: Attempt, timeout_s: float | None
) -> Triple | None:
    """Repeats `attempt` whenever the space may have changed, until it gives a triple.

    The timeout never cuts an attempt short, which could lose what it had taken.
    """
    if timeout_s is not None and not (
        isinstance(timeout_s, int | float) and timeout_s == timeout_s
    ):
        raise InputError(f"a timeout is a number of seconds, not {timeout_s!r}")
    deadline = inf if timeout_s is None else trio.current_time() + timeout_s
    triple, _ = await attempt()
    while not triple and trio.current_time() < deadline:
        listener = shared_listener(session)
        inbox = await listener.subscribe(subscription_to(_widened(pattern)), mode="signal")
        listener.listen(inbox)
        try:
            while True:
                triple, returns = await attempt()
                if triple:
                    break
                with trio.move_on_at(deadline) as waiting:
                    await _await_change(session, listener, inbox, returns)
                if waiting.cancelled_caught:
                    break
        except SubscriptionError:
            pass  # its lease ran out while we were cut off, so make another
        finally:
            if not session.closed:
                session.loop.tasks.start_soon(_release, listener, inbox)
    return triple


async def _await_change(
    session: Session, listener: Listener, inbox: Inbox, returns: AwaitReturn | None
) -> None:
    async def await_return(request: AwaitReturn) -> None:
        while not await session.call(request):
            pass
        tasks.cancel_scope.cancel()

    async with task_group() as tasks:
        if returns:
            tasks.start_soon(await_return, returns)
        await listener.wait(inbox, inf)
        tasks.cancel_scope.cancel()
    with suppress(MissedError):
        while listener.take(inbox):
            pass


async def _release(listener: Listener, inbox: Inbox) -> None:
    with suppress(Error):
        await listener.release(inbox)
