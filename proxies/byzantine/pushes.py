"""Merges what the replicas push to a reader. A notification counts once f+1 have signed it alike.

Honest replicas have the same notification at each offset, but each pushes as many as it has.
"""

from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from eventcloud.wire.byzantine import Push
from eventcloud.wire.messages.subscribing import Credit, NotificationBatch
from eventcloud.wire.security.credentials import Tally


class _Awaited:
    """The credit that was given to one mailbox, and each replica's answer to it."""

    def __init__(self, offset: int, height: int) -> None:
        self.offset, self.height = offset, height
        self.batches: dict[str, NotificationBatch] = {}


class PushMerger:
    def __init__(self, faults: int) -> None:
        self._faults = faults
        self._awaited: dict[tuple[str, str], _Awaited] = {}
        """By reader and mailbox."""

    def expect(self, credit: Credit, height: int) -> None:
        """A replica below that height may not have heard of the mailbox yet."""
        for mailbox, offset in credit.offsets.items():
            known = self._awaited.get((credit.reader, mailbox))
            if offset is not None and (known is None or known.offset != offset):
                self._awaited[credit.reader, mailbox] = _Awaited(offset, height)

    def forget(self, mailbox: str) -> None:
        self._awaited = {key: each for key, each in self._awaited.items() if key[1] != mailbox}

    def merge(self, replica: str, push: Push) -> Iterator[NotificationBatch]:
        """Takes one replica's push, and gives whatever may now be believed."""
        for batch in push.batches:
            awaited = self._awaited.get(key := (push.reader, batch.subscription))
            if awaited and batch.asked == awaited.offset and push.height >= awaited.height:
                awaited.batches[replica] = batch
                if agreed := self._agreed(awaited.batches):
                    del self._awaited[key]
                    yield agreed

    def _agreed(self, batches: dict[str, NotificationBatch]) -> NotificationBatch | None:
        alike: dict[tuple[int, bool, bool], list[str]] = defaultdict(list)
        for replica, each in batches.items():
            alike[each.after, each.gone, each.has_webhook].append(replica)
        needed = Tally(self._faults).needed
        for replicas in (each for each in alike.values() if len(each) >= needed):
            first = batches[replicas[0]]
            common = _common_start([batches[each].notifications for each in replicas], needed)
            if common or first.gone or first.after > first.asked:
                return replace(first, notifications=common)
        return None


def _common_start(lists: list[list[bytes]], needed: int) -> list[bytes]:
    """The longest that so many of the lists begin with. Sorted, those lie side by side."""
    lists, longest = sorted(lists), list[bytes]()
    for one, other in zip(lists, lists[needed - 1 :], strict=False):
        unlike = (n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
        longest = max(longest, one[: next(unlike, len(one))], key=len)
    return longest
