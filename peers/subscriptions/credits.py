"""Which readers may be pushed to from which mailboxes, and which mailboxes may have news.

A reader gets one batch for each credit that it sends, so a slow one costs nothing but the disk that
its notifications wait on. Credit is kept only in memory: after a failover, readers send it again.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import Generic, TypeVar

from eventcloud.waiting import Signal
from eventcloud.wire.messages.subscribing import NotificationBatch

Reader = TypeVar("Reader", bound=Hashable)

INLINE_MAILBOXES = 16
"""Up to so many are read for one push without a thread."""


class Credits(Generic[Reader]):
    """The credit that a zone's readers have given, and the mailboxes that are due for a push."""

    def __init__(self) -> None:
        self._offsets: dict[str, dict[Reader, int]] = defaultdict(dict)
        """By mailbox, the readers that may be pushed to, each with the offset that it has."""
        self._due: dict[str, None] = {}
        self._has_due = Signal()

    def give(self, mailbox: str, reader: Reader, offset: int) -> bool:
        """Returns whether that credit is new."""
        is_new = self._offsets[mailbox].get(reader) != offset
        self._offsets[mailbox][reader] = offset
        return is_new

    def forget(self, is_gone: Callable[[Reader], bool]) -> None:
        for mailbox, readers in list(self._offsets.items()):
            for reader in list(filter(is_gone, readers)):
                self._remove(mailbox, reader, readers[reader])

    def mark_due(self, mailboxes: Iterable[str]) -> None:
        self._due.update(dict.fromkeys(filter(self._offsets.__contains__, mailboxes)))
        if self._due:
            self._has_due.notify()

    async def take_due(self) -> dict[Reader, dict[str, int]]:
        """Waits for some. Returns, by reader, its offset in each of them."""
        await self._has_due.until(lambda: self._due)
        due, self._due = self._due, {}
        by_reader: dict[Reader, dict[str, int]] = defaultdict(dict)
        for mailbox in due:
            for reader, offset in self._offsets.get(mailbox, {}).items():
                by_reader[reader][mailbox] = offset
        return by_reader

    def spend(
        self, reader: Reader, offsets: dict[str, int], batches: list[NotificationBatch]
    ) -> list[NotificationBatch]:
        """Of the batches that were read at those offsets, returns the ones worth their credit.

        The mailboxes that did not fit into one message become due again.
        """
        self.mark_due(list(offsets)[len(batches) :])
        batches = [b for b in batches if b.notifications or b.gone or b.after > b.asked]
        for batch in batches:
            self._remove(batch.subscription, reader, batch.asked)
        return batches

    def _remove(self, mailbox: str, reader: Reader, offset: int) -> None:
        """Unless the reader has meanwhile sent credit for another offset."""
        readers = self._offsets.get(mailbox, {})
        if readers.get(reader) == offset:
            del readers[reader]
            if not readers:
                del self._offsets[mailbox]
