"""`eventcloud verify`: checks a signed source's history, as far back as it is kept.

Every batch must be as it was signed, and each seal must follow the one before it. The history is
read a page at a time, so it may be of any length.
"""

import re
from numbers import Integral
from typing import Any

from eventcloud.errors import Error, InputError, IntegrityError
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.signing.keys import Keys, trusted_keys
from eventcloud.proxies.signing.seals import Seal, verified_seal
from eventcloud.rdf.batch import Batch
from eventcloud.rdf.pacing import Pausable
from eventcloud.waiting import paced
from eventcloud.wire.messages.fields import check_name
from eventcloud.wire.messages.publishing import ReadHistory, SealedBatch
from eventcloud.wire.security.merkle import Tree

_HEAD = re.compile(r"([0-9]{1,18}):([0-9a-f]{64})")


async def verify(
    session: Session,
    source: str,
    trust: Keys | None = None,
    head: str | None = None,
    after: int = 0,
) -> dict[str, Any]:
    """Returns what `eventcloud verify --json` prints, or raises `IntegrityError`.

    `head` is from an earlier check, and must lie on the chain. `after` skips older publications.
    """
    chain = _Chain(check_name(source, "source"), trust, head)
    if not (isinstance(after, Integral) and 0 <= after < 2**62):
        raise InputError("`after` must be a publication's sequence, or 0")
    page = await session.call(ReadHistory(source, after))
    if not (state := page.state) or not state.sequence:
        if head:
            raise IntegrityError(f"source {source!r} has lost its history, head and all")
        raise InputError(f"source {source!r} has published nothing")
    start = reached = min(max(after, state.trimmed), state.sequence)
    while reached < state.sequence:
        if not page.batches or page.batches[0].first > reached + 1:
            if page.state and page.state.trimmed > reached:
                raise Error(f"the history of {source!r} expired while it was read; try again")
            raise chain.broken(reached + 1, "it is missing")
        for batch in page.batches:
            await paced(chain.extending(batch))
            reached = batch.last
        if reached < state.sequence:
            page = await session.call(ReadHistory(source, reached))
    last = chain.last or chain.end_with(state.seal, state.sequence)
    chain.check_head_was_met(last)
    return {
        "source": source,
        "first": start + 1,
        "last": last.last,
        "publications": max(0, last.last - start),
        "head": last.head,
        "key": last.key.hex(),
    }


class _Chain:
    """The seals that have been checked so far, of which it keeps the last."""

    def __init__(self, source: str, trust: Keys | None, head: str | None) -> None:
        self.last: Seal | None = None
        self._source = source
        self._keys = None if trust is None else trusted_keys(trust)
        self._expected_head: tuple[int, bytes] | None = None
        if head is not None:
            if not (match := _HEAD.fullmatch(head.strip())):
                raise InputError(f"{head[:90]!r} is not a head, which is SEQUENCE:DIGEST")
            self._expected_head = int(match[1]), bytes.fromhex(match[2])

    def broken(self, sequence: int, cause: object) -> IntegrityError:
        return IntegrityError(f"source {self._source!r} fails at publication {sequence}: {cause}")

    def extending(self, batch: SealedBatch) -> Pausable[None]:
        """Checks the next batch against its seal, and that against the last one."""
        if self.last and batch.first > self.last.last + 1:
            raise self.broken(self.last.last + 1, "it is missing")
        seal = self._verified(batch.seal, batch.first)
        try:
            changes = yield from (yield from Batch.opening(batch.packed)).unpacking(by_place=True)
        except (ValueError, IndexError):
            raise self.broken(batch.first, "its batch is damaged") from None
        tree = yield from Tree.growing(batch.first, changes)
        if (batch.first, batch.last, tree.root) != (seal.first, seal.last, seal.root):
            raise self.broken(batch.first, "its batch is not the one that was signed")
        if self.last and (seal.first, seal.previous) != (self.last.last + 1, self.last.digest):
            raise self.broken(seal.first, "the history forks, as it does not follow the one before")
        self._link(seal)

    def end_with(self, signed: bytes, sequence: int) -> Seal:
        """When no batch is left to read, the stream still has its head."""
        seal = self._verified(signed, sequence)
        if seal.last != sequence:
            raise self.broken(sequence, "it is not signed")
        self._link(seal)
        return seal

    def check_head_was_met(self, last: Seal) -> None:
        if self._expected_head and (sequence := self._expected_head[0]) > last.last:
            raise self.broken(last.last + 1, f"it is missing, yet the head given is at {sequence}")
        if self._expected_head:
            raise self.broken(
                self._expected_head[0], "the head given is older than the history read"
            )

    def _verified(self, signed: bytes, sequence: int) -> Seal:
        try:
            seal = verified_seal(signed, self._source, self._keys)
        except IntegrityError as error:
            raise self.broken(sequence, error) from None
        self._keys = self._keys or {seal.key}  # with none given, it must at least keep to one
        return seal

    def _link(self, seal: Seal) -> None:
        if self._expected_head and seal.first - 1 <= self._expected_head[0] <= seal.last:
            if self._expected_head not in (
                (seal.first - 1, seal.previous),
                (seal.last, seal.digest),
            ):
                raise self.broken(self._expected_head[0], "the history forks from the head given")
            self._expected_head = None
        self.last = seal
