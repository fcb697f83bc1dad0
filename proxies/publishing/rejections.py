"""What a publisher knows of its publications that broke a shape, and which it has yet to tell."""

from array import array
from bisect import bisect_left
from collections.abc import Iterable

from eventcloud.errors import RejectedError
from eventcloud.wire.messages.dead_letters import Rejection
from eventcloud.wording import counted

_REASONS_KEPT = 1000
_SEE = "`eventcloud dead-letters`"


class Rejections:
    """Each is raised by its receipt, and unless it has been, by the next flush."""

    def __init__(self) -> None:
        self._sequences = array("Q")
        self._reasons: dict[int, str] = {}
        """Of the latest."""
        self._untold: dict[int, None] = {}

    def add(self, rejections: Iterable[Rejection], shift: int = 0) -> None:
        """They come in order. `shift` is added to their sequences."""
        for each in rejections:
            self._sequences.append(sequence := each.sequence + shift)
            self._reasons[sequence], self._untold[sequence] = each.reason, None
            if len(self._reasons) > _REASONS_KEPT:
                del self._reasons[next(iter(self._reasons))]

    def reason_for(self, sequence: int) -> str | None:
        place = bisect_left(self._sequences, sequence)
        if place == len(self._sequences) or self._sequences[place] != sequence:
            return None
        return self._reasons.get(sequence, "it breaks a shape")

    def take_all(self) -> list[Rejection]:
        untold, self._untold = self._untold, {}
        return [Rejection(sequence, self.reason_for(sequence) or "") for sequence in untold]

    def raise_for(self, sequence: int) -> None:
        if reason := self.reason_for(sequence):
            self._untold.pop(sequence, None)
            raise RejectedError(f"publication {sequence} was rejected, as {reason}")

    def raise_untold(self) -> None:
        if untold := self.take_all():
            last = untold[-1]
            raise RejectedError(
                f"{counted(len(untold), 'publication')} broke a shape, and the others are stored; "
                f"see {_SEE}\nPublication {last.sequence} was rejected, as {last.reason}"
            )
