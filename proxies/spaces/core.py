"""One writer's use of triple spaces, in term strings. Proxies and commands share it.

A space is the graph of its IRI, and its sub-spaces are those whose IRIs go on with a slash. Every
write and every take is a transaction, if only of that one step.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Literal

import trio

from eventcloud.errors import AbortedError, InputError, LimitError, UnavailableError
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.spaces.transaction import SpaceTransaction, lease_ms
from eventcloud.proxies.spaces.waiting import wait_for
from eventcloud.proxies.store import Store
from eventcloud.rdf.events import too_large
from eventcloud.rdf.pacing import batched
from eventcloud.rdf.terms import Pattern, Quad, Term, Triple, is_iri
from eventcloud.rdf.writing import nquads_size
from eventcloud.wire.messages import spaces as messages
from eventcloud.wire.messages.fields import UNNAMED, check_name

_RUN_TRIPLES = 2000
_UNNAMED_LASTS_S = 600.0


def check_space(space: Term | None) -> Term:
    """Returns the term, if it can name a space."""
    if space is None or not is_iri(space) or len(space.split()) > 1:
        raise InputError(f"a space is named by an IRI, not by {space or 'the default graph'}")
    if len(space) > messages.LONGEST_IRI + 2:
        raise LimitError(f"a space's IRI is past its greatest length, {messages.LONGEST_IRI}")
    return space


def inside(space: Term) -> str:
    """The text with which the terms of a space's sub-spaces start."""
    return space[:-1].removesuffix("/") + "/"


async def _commit_take(transaction: SpaceTransaction, triple: Triple | None) -> None:
    """Commits a take. If its fate is unknown, the error names the triple, as nothing else may."""
    try:
        await transaction.commit()
    except UnavailableError as error:
        raise UnavailableError(f"{error}; it was taking {' '.join(triple or ())}") from None


class Spaces:
    """The operations on all triple spaces, as done by one writer."""

    def __init__(self, session: Session, writer: str | None = None) -> None:
        self.session = session
        self.store = Store(session)
        self.writer = self._new_name() if writer is None else check_name(writer, "writer")
        self._source = self.writer
        self._source_since = session.loop.now()

    def written_by(self, writer: str | None) -> "Spaces":
        """The same for another writer, or this one for None."""
        if writer is None:
            return self
        other = Spaces(self.session, writer)
        other.store = self.store
        return other

    def begin(self) -> SpaceTransaction:
        """Begins a transaction."""
        now = self.session.loop.now()
        # The cloud forgets an unnamed source that falls silent, and must not meet it again.
        if self._source.startswith(UNNAMED) and now - self._source_since > _UNNAMED_LASTS_S:
            self._source, self._source_since = self._new_name(), now
        return SpaceTransaction(self.session, self.store, self._source)

    def _new_name(self) -> str:
        return UNNAMED + self.session.environment.new_id(64)

    # Triples

    async def write(
        self, space: Term, read: Callable[[], Iterable[Triple | Quad]], lease_s: float | None = None
    ) -> int:
        """Writes triples, all or none, and returns how many."""

        def quads() -> Iterator[Quad]:
            return ((each[0], each[1], each[2], space) for each in read())

        lease_ms(lease_s)
        transaction, limits, total, size_bytes = self.begin(), self.session.limits, 0, 0
        for run in batched(quads(), _RUN_TRIPLES):
            total, size_bytes = total + len(run), size_bytes + nquads_size(run)
            if size_bytes > limits.publication_bytes:
                if lease_s or not self.writer.startswith(UNNAMED):
                    cause = too_large("a write with a lease or a writer's name", limits)
                    raise LimitError(f"{cause}; make it in parts")
                await self.create(space)
                return await self.store.put(quads)
            transaction.write(space, (quad[:3] for quad in run), lease_s)
            await trio.lowlevel.checkpoint()
        await (transaction.commit() if total else self.create(space))
        return total

    async def read(self, pattern: Pattern, timeout_s: float | None = 0) -> Triple | None:
        return await self.begin().read(pattern, timeout_s)

    async def take(self, pattern: Pattern, timeout_s: float | None = 0) -> Triple | None:
        return await wait_for(self.session, pattern, partial(self._take, pattern), timeout_s)

    async def _take(self, pattern: Pattern) -> tuple[Triple | None, messages.AwaitReturn | None]:
        while True:
            transaction = self.begin()
            try:
                triple, returns = await transaction.try_take(pattern)
                # Cancelled from here on, it would remove a triple and give it to nobody.
                with trio.CancelScope(shield=True), suppress(AbortedError):
                    await _commit_take(transaction, triple)
                    return triple, returns
            finally:
                await transaction.abort()

    async def writer_of(self, space: Term, triple: Triple) -> str | None:
        source = await self.session.call(messages.FindWriter(space, triple))
        return None if source is None or source.startswith(UNNAMED) else source

    # Spaces

    async def create(self, space: Term) -> None:
        await self.session.call(messages.CreateSpace(space))

    async def empty(self, space: Term) -> int:
        return await self.store.delete((None, None, None, space))

    async def delete(self, space: Term) -> int:
        """Deletes a space and its sub-spaces, and returns how many triples they had.

        The innermost go first, and each stays listed until it is empty, so a retry finishes it.
        """
        total = 0
        for each in *reversed(await self.names(space)), space:
            total += await self.empty(each)
            await self.session.call(messages.DeleteSpace(each))
        return total

    async def names(self, parent: Term | None = None) -> list[Term]:
        """All spaces, or the sub-spaces of `parent`, in order."""
        found = await self._list("space", inside(parent) if parent else "<")
        return sorted((each.space for each in found if each.space != parent), key=lambda t: t[:-1])

    # Advertisements

    async def advertise(
        self, space: Term, template: messages.Template, *, offered: bool = True
    ) -> bool:
        """Adds or withdraws an advertisement. Returns whether this writer had it before."""
        return await self.session.call(messages.Advertise(space, self.writer, template, offered))

    async def advertisements(self, space: Term | None = None) -> list[messages.Listed]:
        return await self._list("offer", space or "<")

    async def _list(self, kind: Literal["space", "offer"], prefix: str) -> list[messages.Listed]:
        found: list[messages.Listed] = []
        while True:
            after = (found[-1].space, found[-1].key) if found else ("", "")
            page = await self.session.call(messages.ListSpaces(kind, prefix, after))
            found += page
            if len(page) < messages.LISTED_AT_ONCE:
                return found
