"""How a service declares the requests that it serves, and the effects that it follows.

A service is an object that lives at the entry peer, on a zone's leader or in the peer itself. It
marks its methods, and whoever holds it collects them with `handlers_of` and `listeners_of`:

    @serves(AwaitProgress, rights=["write"])
    async def _await_progress(self, request: AwaitProgress) -> None: ...

    @follows(BatchLogged)
    def _extend(self, span: Span) -> None: ...

A request can pass through three handlers: at the entry peer, in a leader's service, and in the
zone's tables (see `storage.operations`). Exactly one of them states the rights that it needs.
"""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, TypeAlias, TypeVar

from eventcloud.wire.codec import Request
from eventcloud.wire.security.tokens import Right

_Method = TypeVar("_Method", bound=Callable[..., Any])

Handlers: TypeAlias = dict[type, Callable[..., Awaitable[Any]]]

Effect: TypeAlias = tuple[object, ...]
"""What a command reports that it has done: a named tuple from a feature's `effects.py`."""

RULES: dict[type[Request[Any]], Sequence[Right]] = {}
"""Each request that a client may send, with the rights of which any one will do."""


def allow(kind: type[Request[Any]], rights: Sequence[Right]) -> None:
    """Opens a request to clients that have one of the rights. No rights leave it as it is."""
    if rights and RULES.setdefault(kind, rights) is not rights:
        raise TypeError(f"the rights for {kind.__name__} are declared twice")


def serves(
    kind: type[Request[Any]], *, rights: Sequence[Right] = ()
) -> Callable[[_Method], _Method]:
    """Marks a method that answers a request. A client needs one of the `rights` to send it."""
    allow(kind, rights)
    return partial(_mark, "served", kind)


def follows(kind: type) -> Callable[[_Method], _Method]:
    """Marks a method that is called with the fields of each such effect. It may not block."""
    return partial(_mark, "followed", kind)


def handlers_of(*services: object) -> Handlers:
    """The methods that are marked with `serves`, by the type of their request."""
    marked = list(_marked("served", services))
    assert len(dict(marked)) == len(marked), "two services serve one request"
    return dict(marked)


def listeners_of(*services: object) -> dict[type, list[Callable[..., None]]]:
    """The methods that are marked with `follows`, by the type of their effect."""
    listeners = defaultdict(list)
    for kind, method in _marked("followed", services):
        listeners[kind].append(method)
    return listeners


def _mark(mark: str, kind: type, method: _Method) -> _Method:
    vars(method).setdefault(mark, []).append(kind)
    return method


def _marked(mark: str, services: Iterable[object]) -> Iterator[tuple[type, Any]]:
    for service in services:
        for base in type(service).__mro__:
            for name, member in vars(base).items():
                yield from ((kind, getattr(service, name)) for kind in getattr(member, mark, ()))
