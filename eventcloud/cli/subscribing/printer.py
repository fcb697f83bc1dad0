"""Prints a subscription's notifications as JSON lines, until it has had enough or is idle."""

import threading
from collections.abc import Callable
from contextlib import suppress

import trio

from eventcloud.cli.output import say, write_json
from eventcloud.cli.running import in_thread
from eventcloud.errors import AccessError, InputError, IntegrityError, MissedError
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.subscribing.inbox import Inbox
from eventcloud.proxies.subscribing.listener import Listener
from eventcloud.proxies.subscribing.notification import Notification
from eventcloud.rdf.terms import Term
from eventcloud.wire.messages.groups import SILENCE_S
from eventcloud.wire.messages.subscribing import FindMailbox

_Reveal = Callable[[Notification], bool]
"""Decrypts its solutions in place, and says whether none was damaged."""

_LAST_LINE_S = 1.0


def revealer(key_file: str) -> _Reveal:
    """What is damaged, or for other readers, stays as it is."""
    from eventcloud.proxies.signing.encryption import decrypted, is_encrypted
    from eventcloud.proxies.signing.keys import reading_key

    key = reading_key(key_file)

    def reveal(notification: Notification) -> bool:
        plain: dict[Term | None, Term] = {}
        is_sound = True
        for term in {t for row in notification.rows for t in row if t and is_encrypted(t)}:
            try:
                with suppress(AccessError):
                    plain[term] = decrypted(term, key)
            except (IntegrityError, InputError) as error:
                where = f"publication {notification.sequence} of source {notification.source!r}"
                say(f"error: {where}: {error}")
                is_sound = False
        notification.rows = [tuple(plain.get(t, t) for t in row) for row in notification.rows]
        return is_sound

    return reveal


class Printer:
    """Prints, then acknowledges. The session's end sends whatever acknowledgement is still owed."""

    def __init__(
        self,
        session: Session,
        listener: Listener,
        inbox: Inbox,
        count: int | None,
        reveal: _Reveal | None,
    ) -> None:
        self._reveal = reveal
        self.has_missed = False
        self._session = session
        self._listener = listener
        self._inbox = inbox
        self._remaining = float("inf") if count is None else count
        self._printing = threading.Lock()
        self._printed_at = trio.current_time()
        inbox.warn = _warn

    async def run(self, idle_s: float | None) -> None:
        deadline = self._listener.deadline(idle_s)
        try:
            while self._remaining > 0:
                try:
                    await self._listener.wait(self._inbox, deadline)
                except TimeoutError:
                    if not await self._is_more_on_its_way():
                        return
                else:
                    if not await in_thread(self._print_what_is_due):
                        continue
                    self._printed_at = trio.current_time()
                deadline = self._listener.deadline(idle_s)
        finally:
            self._remaining = 0
            with trio.CancelScope(shield=True):
                await in_thread(self._printing.acquire, True, _LAST_LINE_S)

    async def _is_more_on_its_way(self) -> bool:
        """A slow replay, a failover, --speed and --max-rate are silent too, but not idle."""
        state = await self._session.call(FindMailbox(self._inbox.name))
        if state is None or state.subscription.id != self._inbox.id:
            return True  # the news that it has ended
        timing = state.subscription.options.timing
        if timing and state.timeline and state.timeline.owes_more(timing):
            return True
        if state.subscription.options.group and state.replay_since_ms is None:
            # What others hold would have come our way by then, had they died.
            return bool(state.waiting) and trio.current_time() - self._printed_at < 1.5 * SILENCE_S
        if state.last > self._inbox.taken or state.replay_since_ms is not None:
            return True
        if state.timeline and (dropped := state.timeline.untold):  # its summary is not yet due
            _warn(f"subscription {self._inbox.name!r} {dropped}")
        return False

    def _print_what_is_due(self) -> bool:
        """Returns whether there was more than a summary of dropped events."""
        has_printed = False
        with self._printing:
            while self._remaining > 0:
                try:
                    if not (notification := self._listener.take(self._inbox)):
                        break
                    if self._reveal and not self._reveal(notification):
                        self.has_missed = True
                    write_json(notification.to_json())
                    self._remaining -= 1
                except (MissedError, IntegrityError) as error:
                    say(f"error: {error}")
                    self.has_missed = True
                    if isinstance(error, IntegrityError):
                        continue  # the key may be the wrong one, so its mail is kept for another
                self._listener.ack_soon(self._inbox, self._inbox.taken)
                has_printed = True
        return has_printed


def _warn(text: str) -> None:
    say(f"warning: {text}")
