"""Prints a subscription's notifications as JSON lines, until it has had enough or is idle."""

import threading
from math import inf

import trio

from eventcloud.cli.output import say, write_json
from eventcloud.cli.running import in_thread
from eventcloud.errors import IntegrityError, MissedError
from eventcloud.proxies.subscribing.idleness import wait_unless_idle
from eventcloud.proxies.subscribing.inbox import Inbox
from eventcloud.proxies.subscribing.listener import Listener

_LAST_LINE_S = 1.0


class Printer:
    """Prints, then acknowledges. The session's end sends whatever acknowledgement is still owed.

    It writes on a worker thread, because a full pipe must not stall the connection.
    """

    def __init__(self, listener: Listener, inbox: Inbox, count: int | None) -> None:
        self.has_reported_errors = False
        self._listener = listener
        self._inbox = inbox
        self._remaining = inf if count is None else count
        self._printing = threading.Lock()
        inbox.warn = lambda text: say(f"warning: {text}")

    async def run(self, idle_s: float | None) -> None:
        printed_at, idle_s = trio.current_time(), inf if idle_s is None else idle_s
        try:
            while self._remaining > 0:
                if not await wait_unless_idle(self._listener, self._inbox, idle_s, printed_at):
                    return
                if await in_thread(self._print_what_is_due):
                    printed_at = trio.current_time()
        finally:
            self._remaining = 0
            with trio.CancelScope(shield=True):  # lets the thread finish its line
                await in_thread(self._printing.acquire, True, _LAST_LINE_S)

    def _print_what_is_due(self) -> bool:
        """Returns whether there was more than a summary of dropped events."""
        has_printed = False
        with self._printing:
            while self._remaining > 0:
                try:
                    if not (each := self._listener.take(self._inbox)):
                        break
                    for cause in each.decryption_errors:
                        self._report(
                            f"publication {each.sequence} of source {each.source!r}: {cause}"
                        )
                    write_json(each.to_json())
                    self._remaining -= 1
                except MissedError as error:
                    self._report(error)
                except IntegrityError as error:
                    self._report(error)
                    continue  # the key may be the wrong one, so this is kept for another
                self._listener.ack_soon(self._inbox, self._inbox.taken)
                has_printed = True
        return has_printed

    def _report(self, error: object) -> None:
        say(f"error: {error}")
        self.has_reported_errors = True
