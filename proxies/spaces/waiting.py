"""Waiting for a match without polling.

A subscription tells of every new match. A triple that comes back from an aborted transaction was
never removed, so no subscription hears of it: its space's home answers a parked request instead.
Both are in place before the attempt that they follow, so nothing slips between.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from math import inf

import trio

from eventcloud.errors import Error, InputError, MissedError, SubscriptionError
from eventcloud.proxies.inbox import Inbox
from eventcloud.proxies.listener import Listener, shared_listener
from eventcloud.proxies.session import Session
from eventcloud.rdf.terms import Pattern, Triple, is_blank
from eventcloud.wire.spaces import AwaitReturn
from eventcloud.wire.waiting import task_group

Attempt = Callable[[], Awaitable[tuple[Triple | None, AwaitReturn | None]]]


def query_for(pattern: Pattern) -> str:
    """SPARQL cannot name a blank node, so one in the pattern is left open."""
    *terms, space = pattern
    named = zip(terms, ("?s", "?p", "?o"), strict=True)
    triple = " ".join(name if term is None or is_blank(term) else term for term, name in named)
    return f"SELECT * {{ GRAPH {space} {{ {triple} }} }}"


async def wait_for(
    session: Session, pattern: Pattern, attempt: Attempt, timeout_s: float | None
) -> Triple | None:
    """The timeout never cuts an attempt short, which could lose what it had taken."""
    if timeout_s is not None and not (
        isinstance(timeout_s, int | float) and timeout_s == timeout_s
    ):
        raise InputError(f"a timeout is a number of seconds, not {timeout_s!r}")
    deadline = inf if timeout_s is None else trio.current_time() + timeout_s
    triple, _ = await attempt()
    while not triple and trio.current_time() < deadline:
        listener = shared_listener(session)
        inbox = await listener.subscribe(query_for(pattern), mode="signal")
        listener.listen(inbox)
        try:
            while True:
                triple, returns = await attempt()
                if triple:
                    break
                with trio.move_on_at(deadline) as waiting:
                    await _news(session, listener, inbox, returns)
                if waiting.cancelled_caught:
                    break
        except SubscriptionError:
            pass  # it lapsed while we were cut off, so make another
        finally:
            if not session.closed:
                session.loop.tasks.start_soon(_release, listener, inbox)
    return triple


async def _news(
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
