"""Triple spaces and their transactions, blocking."""

from functools import partial
from typing import TYPE_CHECKING, Any, Self

from eventcloud.proxies.connection.inputs import Contexts, Data, TermLike
from eventcloud.proxies.querying.past import Moment
from eventcloud.proxies.spaces.handles import (
    Advertisement,
    RdflibTriple,
    SpaceHandle,
    TransactionHandle,
    advertisements,
    names,
    seconds,
)
from eventcloud.proxies.spaces.waiting import subscription_to
from eventcloud.proxies.subscribe import Subscription
from eventcloud.proxies.subscribing.options import Duration

if TYPE_CHECKING:
    from eventcloud.proxies.offline.folder import FolderPath
    from eventcloud.proxies.offline.mirror import Mirror


class Space(SpaceHandle):
    """A triple space. A pattern is as `get` takes it, without the graph."""

    def create(self, name: str | None = None) -> Self:
        """Lists this space, or its sub-space `name`, and returns it. Writing does that too."""
        space = self if name is None else self.subspace(name)
        self._loop.block(partial(self._spaces.create, space._term))
        return space

    def empty(self) -> int:
        """Deletes its triples, and returns how many. Its sub-spaces keep theirs."""
        return self._loop.block(partial(self._spaces.empty, self._term))

    def delete(self) -> int:
        """Deletes it and its sub-spaces, with their advertisements. Returns how many triples."""
        return self._loop.block(partial(self._spaces.delete, self._term))

    def subspaces(self) -> list[str]:
        """The IRIs of its sub-spaces, at any depth."""
        return self._loop.block(partial(names, self._spaces, self._term))

    def write(
        self,
        data: Data,
        format: str | None = None,
        *,
        lease: Duration | None = None,
        base: str | None = None,
        contexts: Contexts | None = None,
        encode_iris: bool = False,
    ) -> int:
        """Stores what `put` would, all in this space. Returns how many triples, once they are seen.

        With a `lease`, they are deleted after so long, unless they are written again.
        """
        read = self._reader(data, format, base, contexts, encode_iris)
        return self._loop.block(partial(self._spaces.write, self._term, read, seconds(lease)))

    def read(
        self, subject: TermLike = None, predicate: TermLike = None, object: TermLike = None
    ) -> RdflibTriple | None:
        """One triple that matches, or None."""
        return self._loop.block(self._finding(self._spaces.read, (subject, predicate, object)))

    def take(
        self, subject: TermLike = None, predicate: TermLike = None, object: TermLike = None
    ) -> RdflibTriple | None:
        """Removes one triple that matches, and gives it to this caller alone; or None."""
        return self._loop.block(self._finding(self._spaces.take, (subject, predicate, object)))

    def wait_to_read(
        self,
        subject: TermLike = None,
        predicate: TermLike = None,
        object: TermLike = None,
        *,
        timeout: Duration | None = None,
    ) -> RdflibTriple | None:
        """As `read`, but gives None only once `timeout` has passed."""
        return self._loop.block(
            self._finding(self._spaces.read, (subject, predicate, object), timeout)
        )

    def wait_to_take(
        self,
        subject: TermLike = None,
        predicate: TermLike = None,
        object: TermLike = None,
        *,
        timeout: Duration | None = None,
    ) -> RdflibTriple | None:
        """As `take`, but gives None only once `timeout` has passed."""
        return self._loop.block(
            self._finding(self._spaces.take, (subject, predicate, object), timeout)
        )

    def scan(
        self,
        subject: TermLike = None,
        predicate: TermLike = None,
        object: TermLike = None,
        *,
        version: int | None = None,
        at: Moment = None,
    ) -> list[RdflibTriple]:
        """All the triples that match: now, or as the space was at a version or a time."""
        return self._loop.block(
            partial(self._scan, self._pattern(subject, predicate, object), version, at)
        )

    def count(
        self,
        subject: TermLike = None,
        predicate: TermLike = None,
        object: TermLike = None,
        *,
        version: int | None = None,
        at: Moment = None,
    ) -> int:
        return self._loop.block(
            partial(self._count, self._pattern(subject, predicate, object), version, at)
        )

    def writer_of(self, triple: RdflibTriple) -> str | None:
        """Who last wrote the triple. None if it is not there, or its writer gave no name."""
        return self._loop.block(self._asking_for_writer(triple))

    def mirror(self, folder: "FolderPath", *, sync_every: float | None = 1.0) -> "Mirror":
        """A local copy, which can be read and written while the cloud is unreachable."""
        from eventcloud.proxies.offline.mirror import Mirror

        return Mirror(self._spaces.session, folder, self._term, sync_every)

    def subscribe(
        self,
        subject: TermLike = None,
        predicate: TermLike = None,
        object: TermLike = None,
        **options: Any,
    ) -> Subscription:
        """Notifies of new matches, bound to `s`, `p` and `o`. The options are a subscriber's."""
        query = subscription_to(self._pattern(subject, predicate, object))
        subscription: Subscription = self._subscriber().subscribe(query, **options)
        return subscription

    def advertise(
        self, subject: TermLike = None, predicate: TermLike = None, object: TermLike = None
    ) -> None:
        """Lists this writer as one that offers such triples here."""
        self._loop.block(self._advertising((subject, predicate, object), offered=True))

    def unadvertise(
        self, subject: TermLike = None, predicate: TermLike = None, object: TermLike = None
    ) -> bool:
        """Withdraws this writer's offer of that pattern. Returns whether there was one."""
        return self._loop.block(self._advertising((subject, predicate, object), offered=False))

    def advertisements(self) -> list[Advertisement]:
        return self._loop.block(partial(advertisements, self._spaces, self._term))

    def transaction(self) -> "Transaction":
        return Transaction(self)


class Transaction(TransactionHandle):
    """Commits when its block ends, and aborts on an error. `space=` reaches another space."""

    def write(
        self,
        data: Data,
        format: str | None = None,
        *,
        lease: Duration | None = None,
        base: str | None = None,
        contexts: Contexts | None = None,
        encode_iris: bool = False,
        space: TermLike = None,
    ) -> int:
        """Nobody else sees the triples before the commit."""
        return self._loop.block(
            self._writing(space, lease, data, format, base, contexts, encode_iris)
        )

    def read(
        self,
        subject: TermLike = None,
        predicate: TermLike = None,
        object: TermLike = None,
        *,
        space: TermLike = None,
    ) -> RdflibTriple | None:
        return self._loop.block(
            self._in(space)._finding(self._core.read, (subject, predicate, object))
        )

    def take(
        self,
        subject: TermLike = None,
        predicate: TermLike = None,
        object: TermLike = None,
        *,
        space: TermLike = None,
    ) -> RdflibTriple | None:
        """Nobody else can take the triple now, and the commit removes it."""
        return self._loop.block(
            self._in(space)._finding(self._core.take, (subject, predicate, object))
        )

    def wait_to_read(
        self,
        subject: TermLike = None,
        predicate: TermLike = None,
        object: TermLike = None,
        *,
        timeout: Duration | None = None,
        space: TermLike = None,
    ) -> RdflibTriple | None:
        terms = subject, predicate, object
        return self._loop.block(self._in(space)._finding(self._core.read, terms, timeout))

    def wait_to_take(
        self,
        subject: TermLike = None,
        predicate: TermLike = None,
        object: TermLike = None,
        *,
        timeout: Duration | None = None,
        space: TermLike = None,
    ) -> RdflibTriple | None:
        terms = subject, predicate, object
        return self._loop.block(self._in(space)._finding(self._core.take, terms, timeout))

    def scan(
        self,
        subject: TermLike = None,
        predicate: TermLike = None,
        object: TermLike = None,
        *,
        space: TermLike = None,
    ) -> list[RdflibTriple]:
        return self._loop.block(
            partial(self._scan, self._in(space)._pattern(subject, predicate, object))
        )

    def count(
        self,
        subject: TermLike = None,
        predicate: TermLike = None,
        object: TermLike = None,
        *,
        space: TermLike = None,
    ) -> int:
        return len(self.scan(subject, predicate, object, space=space))

    def commit(self) -> None:
        """`AbortedError` means that it did not happen. After `UnavailableError`, call it again."""
        self._loop.block(self._core.commit)

    def abort(self) -> None:
        self._loop.block(self._core.abort)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if not (error and self._core.session.closed):
            self._loop.block(partial(self._leave, error))
