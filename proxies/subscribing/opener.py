"""Makes subscriptions in the cloud, and the inboxes that stand for them here."""

import threading
from datetime import datetime
from typing import TYPE_CHECKING, get_args

from msgspec import structs

from eventcloud.errors import InputError
from eventcloud.options import PLAIN, Options
from eventcloud.proxies.admin.operations import find_mailbox
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.subscribing.inbox import Inbox
from eventcloud.proxies.subscribing.pace import Pace
from eventcloud.proxies.subscribing.worker import Worker
from eventcloud.times import parse_time
from eventcloud.wire.messages.fields import UNNAMED, check_name
from eventcloud.wire.messages.subscribing import MailboxState, Mode, Subscribe, Unsubscribe

if TYPE_CHECKING:
    from eventcloud.proxies.signing.keys import Trust


class Opener:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._lock = threading.Lock()
        """Guards the inboxes' queues."""

    async def subscribe(
        self,
        query: str,
        *,
        name: str | None = None,
        mode: Mode = "bindings",
        since: datetime | str = "now",
        replace: bool = False,
        max_rate: float | None = None,
        speed: float | None = None,
        query_name: str = "subscription",
        attachment: bytes | None = None,
        options: Options = PLAIN,
        trust: "Trust | None" = None,
    ) -> Inbox:
        """Mail starts to come once the inbox is given to `listen`."""
        from eventcloud.sparql.continuous.planning import checked_columns

        if mode not in get_args(Mode):
            raise InputError(f"there is no mode {mode!r}; use {', '.join(get_args(Mode))}")
        if max_rate is not None and not max_rate > 0:
            raise InputError("the maximum rate must be above zero")
        _check_sharing_and_speed(name, options, attachment, since, speed)
        columns = checked_columns(query, options, query_name, self._session.limits)
        verifier = None
        if trust is not None:
            from eventcloud.proxies.signing.verifier import Verifier

            verifier = Verifier(trust, query, query_name, mode, options, self._session.limits)
            options = structs.replace(options, signed=True)
        unnamed = self._new_name()
        name = unnamed if name is None else check_name(name, "subscription")
        request = Subscribe(
            name, query, mode, since_ms(since), replace, attachment, options=options
        )
        state = await self._session.call(structs.replace(request, to_read=attachment is None))
        gap_s = 1 / max_rate if max_rate else 0
        if options.group:
            return Worker(self._session, self._lock, state, columns, gap_s)
        if verifier:  # a CONSTRUCT is filled in from the query, so that must not be a peer's copy
            own = structs.replace(state.subscription, query=query)
            state = structs.replace(state, subscription=own)
        inbox = Inbox(state, columns, gap_s)
        inbox.verifier = verifier
        inbox.pace = Pace(speed, state.created_ms) if speed else None
        return inbox

    async def subscribe_to_changes(self, query: str) -> Inbox:
        """Feeds a live query: each notification's `rows` are changed quads that it could use."""
        state = await self._session.call(Subscribe(self._new_name(), query, "changes"))
        return Inbox(state, (), 0)

    async def subscribe_to_forward(self, query: str, name: str, since: str) -> Inbox:
        """Feeds a bridge: each notification's `rows` are the quads of one publication."""
        request = Subscribe(check_name(name, "subscription"), query, "forward", since_ms(since))
        return Inbox(await self._session.call(request), (), 0)

    def inbox_of(self, state: MailboxState) -> Inbox:
        """For a mailbox that is known to exist. Unlike subscribing, this leaves it as it is."""
        from eventcloud.sparql.continuous.planning import checked_columns

        held = state.subscription
        columns = checked_columns(held.query, held.options, "subscription", self._session.limits)
        return Inbox(state, columns, 0)

    def _new_name(self) -> str:
        return UNNAMED + self._session.environment.new_id(64)


def _check_sharing_and_speed(
    name: str | None,
    options: Options,
    attachment: bytes | None,
    since: datetime | str,
    speed: float | None,
) -> None:
    if options.group and name is None:
        raise InputError("a group needs a name, by which its workers find it")
    if options.group and (attachment or options.publish_as or speed is not None):
        other = "a webhook" if attachment else "`publish-as`" if options.publish_as else "`speed`"
        raise InputError(f"a group cannot be combined with {other}")
    if speed is not None and not (isinstance(speed, int | float) and speed > 0):
        raise InputError("the speed must be a number above zero")
    if speed is not None and since == "now" and name is None:
        raise InputError("`speed` is that of a replay, and needs `since`")


async def unsubscribe(session: Session, name: str) -> None:
    state = await find_mailbox(session, name)
    if state is None:
        raise InputError(f"there is no subscription named {name!r}")
    await session.call(Unsubscribe(name, state.subscription.id))


def since_ms(since: datetime | str) -> int | None:
    if since in ("now", "start"):
        return None if since == "now" else 0
    moment = parse_time(since, "now, start, or ")
    return max(0, round(moment.timestamp() * 1000))
