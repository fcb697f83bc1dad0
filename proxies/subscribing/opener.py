"""Opens subscriptions: creates or finds the mailbox in the cloud, and makes its inbox here.

`Opener` is the half of a `Listener` that comes before any notification is received.
"""

import threading
from typing import Any, Unpack, get_args

from msgspec.structs import replace

from eventcloud.errors import InputError
from eventcloud.option_kinds import since_ms
from eventcloud.options import StoredOptions
from eventcloud.proxies.admin.operations import existing_mailbox
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.subscribing.inbox import Inbox
from eventcloud.proxies.subscribing.throttle import Throttle
from eventcloud.proxies.subscribing.worker import WorkerInbox
from eventcloud.subscription_options import (
    OPTIONS,
    SubscriptionOptions,
    as_given,
    parse_option,
    parse_options,
    spelling,
    stored_options,
)
from eventcloud.wire.messages.fields import UNNAMED, check_name
from eventcloud.wire.messages.subscribing import MailboxState, Mode, Subscribe, Unsubscribe


class Opener:
    """Makes inboxes. Notifications start to come once an inbox is given to `Listener.listen`."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self._lock = threading.Lock()
        """Guards the inboxes' queues."""

    async def subscribe(
        self,
        query: str,
        *,
        query_name: str = "subscription",
        attachment: bytes | None = None,
        options: StoredOptions | None = None,
        **given: Unpack[SubscriptionOptions],
    ) -> Inbox:
        """Creates the subscription, or resumes the same one under its name.

        `query_name` is what error messages call the query. A caller that already has the options
        in their stored form passes them as `options`, and gives only the others.
        """
        from eventcloud.sparql.continuous.planning import checked_columns

        stored = as_given(replace(options, wants_evidence=False)) if options else {}
        parsed = parse_options({**stored, **given})
        if "peek" in parsed:
            raise InputError("--peek (peek=) takes a subscription's name, and no query")
        options = options or await compile_options(self.session, parsed)
        name, mode = parsed.get("name") or self._new_name(), parsed.get("mode", "bindings")
        columns = checked_columns(query, options, query_name, self.session.limits)
        verifier = decryptor = None
        if "trust" in parsed:
            from eventcloud.proxies.signing.verifier import Verifier

            verifier = Verifier(parsed["trust"], query, query_name, mode, self.session.limits)
            options = replace(options, wants_evidence=True)
        if "decrypt" in parsed:
            from eventcloud.proxies.subscribing.decryption import Decryptor

            decryptor = Decryptor(parsed["decrypt"])
        request = Subscribe(name, query, mode, parsed.get("since"), "replace" in parsed, attachment)
        state = await self.session.call(
            replace(request, options=options, to_read=attachment is None)
        )
        # A CONSTRUCT is filled in from the query, so a verified one must not use a peer's copy.
        state = replace(state, subscription=replace(state.subscription, query=query))
        inbox = (
            WorkerInbox(self.session, self._lock, state, columns)
            if options.group
            else Inbox(state, columns)
        )
        inbox.verifier, inbox.decryptor = verifier, decryptor
        inbox.throttle = Throttle(parsed.get("max_rate"), parsed.get("speed"), state.created_ms)
        return inbox

    async def resume(self, **given: Unpack[SubscriptionOptions]) -> Inbox:
        """Opens a subscription by its name alone, with the query and options that it has."""
        check_resumable(dict(given))
        held = (state := await existing_mailbox(self.session, given["name"] or "")).subscription
        if held.options.wants_evidence:  # a peer's copy of the query could not be trusted
            raise InputError(
                f"subscription {given['name']!r} is verified, so it needs its query and "
                "--trust (trust=)"
            )
        if held.mode not in get_args(Mode):
            raise InputError(f"subscription {given['name']!r} belongs to a bridge")
        rest: Any = {**given, "mode": held.mode}
        if parse_option("peek", rest.pop("peek", None) or False):
            return await self._peek(state, rest)
        return await self.subscribe(held.query, options=held.options, **rest)

    async def _peek(self, state: MailboxState, given: Any) -> Inbox:
        held = state.subscription
        if held.options.group:  # whose notifications are only ever pulled, so it gets a copy
            options = replace(held.options, group=False)
            return await self.subscribe(held.query, options=options, **given | {"name": None})
        inbox, parsed = self.inbox_of(state), parse_options(given)
        inbox.is_peeking = inbox.is_named = True  # so it is not this reader's to remove
        inbox.throttle = Throttle(parsed.get("max_rate"), None, state.created_ms)
        if "decrypt" in parsed:
            from eventcloud.proxies.subscribing.decryption import Decryptor

            inbox.decryptor = Decryptor(parsed["decrypt"])
        inbox.resume_after(state.last - (state.phase == "ended"))
        return inbox

    async def subscribe_to_changes(self, query: str) -> Inbox:
        """Feeds a live query: each notification says that a quad which it could use has changed."""
        return Inbox(await self.session.call(Subscribe(self._new_name(), query, "changes")), ())

    async def subscribe_to_forward(self, query: str, name: str, since: str) -> Inbox:
        """Feeds a bridge: each notification's `rows` are the quads of one publication."""
        request = Subscribe(check_name(name, "subscription"), query, "forward", since_ms(since))
        return Inbox(await self.session.call(request), ())

    def inbox_of(self, state: MailboxState) -> Inbox:
        """For a mailbox that is known to exist. Unlike subscribing, this leaves it as it is."""
        from eventcloud.sparql.continuous.planning import checked_columns

        held = state.subscription
        columns = checked_columns(held.query, held.options, "subscription", self.session.limits)
        return Inbox(state, columns)

    def _new_name(self) -> str:
        return UNNAMED + self.session.environment.new_id(64)


async def compile_options(session: Session, parsed: dict[str, Any]) -> StoredOptions:
    """The options as they are stored. A `context` is compiled against the cloud's common one."""
    if "context" not in parsed:
        return stored_options(parsed)
    from eventcloud.proxies.contexts import compile_for_subscriber

    return stored_options(parsed, await compile_for_subscriber(session, parsed["context"]))


def check_resumable(given: dict[str, Any]) -> None:
    """Without a query, only a name and the reader's own options make sense."""
    if given.get("name") is None:
        raise InputError("Give a query, or the --name (name=) of a subscription that exists.")
    for name, option in OPTIONS.items():
        if given.get(name) is not None and name != "name" and not option.for_reader:
            raise InputError(f"--{spelling(name)} ({name}=) needs the query.")


async def unsubscribe(session: Session, name: str) -> None:
    """Removes the subscription of that name, with the notifications that it still holds."""
    await session.call(Unsubscribe(name, (await existing_mailbox(session, name)).subscription.id))
