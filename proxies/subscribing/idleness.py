"""Tells a subscription that has nothing more to give from one that is only silent for a while.

A slow replay, a failover, `speed` and `max_rate` all cause silences, so a reader that wants to stop
when it has everything cannot go by a timeout alone. It asks the mailbox.
"""

import trio

from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.subscribing.inbox import Inbox
from eventcloud.proxies.subscribing.listener import Listener
from eventcloud.wire.messages.groups import SILENCE_S
from eventcloud.wire.messages.subscribing import FindMailbox


async def wait_unless_idle(
    listener: Listener, inbox: Inbox, idle_s: float, quiet_since: float
) -> bool:
    """Returns True when `Listener.take` may succeed, or False if the subscription is idle.

    It is idle when nothing has come for `idle_s`, counted from `quiet_since` on the loop's clock,
    and nothing is on its way.
    """
    deadline = quiet_since + idle_s
    while True:
        try:
            await listener.wait(inbox, deadline)
            return True
        except TimeoutError:
            if not await _is_more_on_its_way(listener.session, inbox, quiet_since):
                return False
        deadline = listener.deadline(idle_s)


async def _is_more_on_its_way(session: Session, inbox: Inbox, quiet_since: float) -> bool:
    state = await session.call(FindMailbox(inbox.name))
    if state is None or state.subscription.id != inbox.id:
        return True  # the news that it has ended
    timing, timeline = state.subscription.options.timing, state.timeline
    if state.replay_since_ms is not None or (timing and timeline and timeline.owes_more(timing)):
        return True
    if state.subscription.options.group:
        # What other workers hold would have come our way by then, had they died.
        return bool(state.waiting) and trio.current_time() - quiet_since < 1.5 * SILENCE_S
    if state.last > inbox.taken:
        return True
    if timeline and (dropped := timeline.unreported) and inbox.warn:  # its summary is not yet due
        inbox.warn(f"subscription {inbox.name!r} {dropped}")
    return False
