"""The client's side of a transaction over any number of triple spaces.

Writes wait here until the commit. A take *claims* its triple in the zone that holds the space's
name, so that nobody else can take it, and the client renews its claims while the transaction lasts.
Committing is one command to the writer's stream, which logs the removals and the writes as one
publication. If a zone has found the client silent, it has logged an abort in that same stream
first, and the commit fails. So the stream alone decides, and the two cannot both happen.
"""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from itertools import groupby
from typing import Literal

import trio
from msgspec.structs import replace

from eventcloud.errors import AbortedError, Error, InputError, UnavailableError
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.publishing.source import Publication
from eventcloud.proxies.spaces.waiting import wait_for
from eventcloud.proxies.store import Store, concatenate
from eventcloud.rdf.batch import pack
from eventcloud.rdf.terms import Pattern, Quad, Term, Triple
from eventcloud.waiting import task_group
from eventcloud.wire.messages import spaces as messages
from eventcloud.wire.messages.append import Append, Transactional, send_append
from eventcloud.wire.messages.publishing import AwaitProgress
from eventcloud.wire.messages.reading import Get, split_quads

_RENEW_EVERY_S = messages.SILENCE_S / 5
_ABORTING_S = 3.0


def lease_ms(lease_s: float | None) -> int:
    """Checks a lease, and gives it in milliseconds. 0 stands for none."""
    if lease_s is None:
        return 0
    if not isinstance(lease_s, int | float) or not 1 <= lease_s * 1000 <= messages.LONGEST_LEASE_MS:
        raise InputError("a lease must be a duration from 1ms to 100 years")
    return round(lease_s * 1000)


def _matches(pattern: Pattern, quad: Quad) -> bool:
    return all(wanted in (None, term) for wanted, term in zip(pattern, quad, strict=True))


class SpaceTransaction:
    """One transaction, with terms as strings. `Transaction` in api.py is its public form."""

    def __init__(self, session: Session, store: Store, source: str) -> None:
        self.state: Literal["open", "committing", "committed", "aborted"] = "open"
        self.session = session
        self._store = store
        self._source = source
        self._id = session.environment.new_id(128)
        self._written: dict[Quad, int] = {}
        """Each with its lease in milliseconds, or 0 for none."""
        self._taken: dict[Quad, None] = {}
        self._spaces: dict[Term, None] = {}
        """The spaces in which it may have claims."""
        self._turn = 0
        """Numbers the takes, so that a zone can tell a retry from a new one."""
        self._unanswered: dict[Pattern, list[int]] = defaultdict(list)
        """The turns that gave no triple. Using one again finds what a late attempt has claimed."""
        self._has_unknown_claims = False
        """Whether a take was cut short or sent again, and may have claimed a triple unseen."""
        self._first_take_ms: int | None = None
        self._over = trio.Event()

    def write(self, space: Term, triples: Iterable[Triple], lease_s: float | None = None) -> None:
        self._check_open()
        for_ms = lease_ms(lease_s)
        self._written.update(((s, p, o, space), for_ms) for s, p, o in triples)

    async def read(self, pattern: Pattern, timeout_s: float | None = 0) -> Triple | None:
        return await wait_for(self.session, pattern, partial(self._read, pattern), timeout_s)

    async def take(self, pattern: Pattern, timeout_s: float | None = 0) -> Triple | None:
        return await wait_for(self.session, pattern, partial(self.try_take, pattern), timeout_s)

    async def scan(self, pattern: Pattern) -> list[Triple]:
        self._check_open()
        stored = await concatenate(self._store.pages(pattern))
        left = [quad for quad in stored if quad not in self._taken]
        return [quad[:3] for quad in dict.fromkeys(left + self._written_matching(pattern))]

    async def _read(self, pattern: Pattern) -> tuple[Triple | None, None]:
        self._check_open()
        for quad in self._written_matching(pattern):
            return quad[:3], None
        request: Get | None = Get(pattern, limit=len(self._taken) + 1)
        while request:
            page = await self.session.call(request)
            for quad in split_quads(page.quads):
                if quad not in self._taken:
                    return quad[:3], None
            request = replace(request, cursor=page.cursor) if page.cursor else None
        return None, None

    async def try_take(self, pattern: Pattern) -> tuple[Triple | None, messages.AwaitReturn | None]:
        """Claims a triple. If there is none, gives the request that waits for one to come back."""
        self._check_open()
        subject, predicate, object, space = pattern
        assert space is not None
        if not self._spaces:
            self.session.closers[self.abort] = None
        if space not in self._spaces:
            self._spaces[space] = None
            self.session.loop.tasks.start_soon(self._renew_claims, space)
        self._turn += 1
        turn = self._unanswered[pattern].pop() if self._unanswered.get(pattern) else self._turn
        take = messages.Take(space, (subject, predicate, object), self._source, self._id, turn)
        failed_at = self.session.failed_at
        try:
            taken = await self.session.call(take)
        except BaseException:
            self._has_unknown_claims = True
            self._unanswered[pattern].append(turn)
            raise
        if not taken.triple:
            self._has_unknown_claims |= self.session.failed_at != failed_at
            self._unanswered[pattern].append(turn)
        self._check_open()
        if taken.triple:
            self._first_take_ms = self._first_take_ms or taken.time_ms
            self._taken[*taken.triple, space] = None
            self._written.pop((*taken.triple, space), None)
            return taken.triple, None
        for quad in self._written_matching(pattern):
            del self._written[quad]
            return quad[:3], None
        return None, messages.AwaitReturn(space, taken.drop_count)

    async def commit(self) -> None:
        """Commits. After `UnavailableError` its fate is unknown, and calling again finds it out."""
        if self.state == "committed":
            return
        is_retry = self.state == "committing"
        if not is_retry:
            self._check_open()
        try:
            sequence = await self._log() if self._written or self._taken else None
        except UnavailableError as error:
            self._stop_renewing()
            raise UnavailableError(f"{error}; the commit may or may not have happened") from None
        except Error:
            self.state = "committing" if is_retry else "open"
            await self.abort()
            raise
        except BaseException:
            self._stop_renewing()
            raise
        if sequence == 0:
            self.state = "open"
            await self.abort()
            raise AbortedError(
                f"the transaction was aborted, as its client was silent for {messages.SILENCE_S:g} "
                "s or it had lasted a day: its takes have come back, and nothing was written"
            )
        self.state = "committed"
        self._stop_renewing()
        if sequence:
            # It has happened, so an error here would only make a taker drop what it took.
            with suppress(*([UnavailableError] if self._taken else [])):
                await self.session.call(AwaitProgress(self._source, sequence))
        if self._has_unknown_claims or not self._taken.keys().isdisjoint(self._written):
            await self._release_claims()  # no subscription will say that these are free

    async def abort(self) -> None:
        """Gives its takes back. If the cloud is out of reach, they come back by themselves."""
        if self.state in ("open", "committing"):
            if self.state == "open":  # else its commit may still have come first
                self.state = "aborted"
            self._stop_renewing()
            if self._taken or self._has_unknown_claims:
                await self._release_claims()

    async def _log(self) -> int:
        """Sends the commit. Returns its publication's number, or 0 if an abort came first."""
        session, source = self.session, self._source
        added = sorted(self._written, key=lambda quad: (quad[3], self._written[quad]))
        removed = [quad for quad in self._taken if quad not in self._written]
        packed = pack(Publication.of(added, removed, session.limits).changes)
        self.state = "committing"
        for space in dict.fromkeys(quad[3] for quad in added):
            await session.call(messages.CreateSpace(space))
        commit = Transactional(self._id, self._leases(added), self._first_take_ms)
        append = Append(source, commit, packed)
        return (await send_append(session.call, append, session.environment.random)).sequence

    def _leases(self, added: list[Quad]) -> list[messages.Lease]:
        leases = []
        for space, quads in groupby(added, lambda quad: quad[3]):
            end = 0
            for for_ms, run in groupby(quads, self._written.__getitem__):
                start, end = end, end + len(list(run))
                if for_ms:
                    leases.append(messages.Lease(space, start, end, for_ms))
        return leases

    def _written_matching(self, pattern: Pattern) -> list[Quad]:
        return [quad for quad in self._written if _matches(pattern, quad)]

    def _check_open(self) -> None:
        if self.state == "aborted":
            raise AbortedError("the transaction has been aborted")
        if self.state != "open":
            raise InputError(f"the transaction is over: it is {self.state}")

    async def _renew_claims(self, space: Term) -> None:
        """Each space has its own such task, so that a zone that is down delays no other."""
        while True:
            with trio.move_on_after(_RENEW_EVERY_S):
                await self._over.wait()
                return
            with trio.move_on_after(messages.SILENCE_S), suppress(Error):
                await self.session.call(messages.KeepTakes(space, self._id))

    def _stop_renewing(self) -> None:
        self._over.set()
        self.session.closers.pop(self.abort, None)

    async def _release_claims(self) -> None:
        async def end(space: Term) -> None:
            with suppress(Error):
                await self.session.call(messages.EndTakes(space, self._id))

        with trio.CancelScope(shield=True, relative_deadline=_ABORTING_S):
            async with task_group() as tasks:
                for space in self._spaces:
                    tasks.start_soon(end, space)
