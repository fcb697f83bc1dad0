"""Derives the API's two calling styles, blocking and async, from one definition.

Each class of the API is written once, as a base class whose methods are coroutines. Its two public
classes only add a style:

    class ReceiptBase(ApiObject):
        @operation
        async def wait(self) -> None:
            await self._run(self._source.wait_until_durable, self.sequence)

    class Receipt(ReceiptBase, Blocking): ...       # receipt.wait()
    class AsyncReceipt(ReceiptBase, Async): ...     # await receipt.wait()

The body of an operation runs in the caller's thread, and hands whatever needs the connection to
`self._run`. In the async style that suspends the caller. In the blocking style it blocks the thread
instead, so the coroutine never suspends, and a plain function can run it to its end in one step.

Two rules follow for an operation's body:

- It awaits only `self._run`, or private methods that keep this same rule.
- It calls no other operation, because that returns a result in one style and a coroutine in the
  other. The type checker refuses such a call.

A method that returns another object of the API has a type variable as its return type, which each
public class binds to the class of its own style.
"""

import inspect
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Generator, Iterator
from functools import wraps
from typing import (
    Any,
    ClassVar,
    Concatenate,
    Generic,
    ParamSpec,
    Protocol,
    Self,
    TypeAlias,
    TypeVar,
    overload,
)

from eventcloud.errors import Error
from eventcloud.proxies.connection.session import Session

P = ParamSpec("P")
T = TypeVar("T")
Plain = TypeVar("Plain", covariant=True)
Awaited = TypeVar("Awaited", covariant=True)

Spawn: TypeAlias = Callable[[Callable[[], Coroutine[Any, Any, None]]], None]
"""Starts background work on the caller's side: as a task of its event loop, or on a thread."""


class Method(Protocol[P, Plain, Awaited]):
    """What a type checker sees: a method whose return type depends on the object's style."""

    @overload
    def __get__(self, instance: "Blocking", owner: Any, /) -> Callable[P, Plain]: ...
    @overload
    def __get__(self, instance: "Async", owner: Any, /) -> Callable[P, Awaited]: ...
    @overload
    def __get__(self, instance: None, owner: Any, /) -> Callable[..., Any]: ...


def operation(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]],
) -> Method[P, T, Coroutine[Any, Any, T]]:
    """Marks a coroutine method, which the blocking style turns into a plain method."""

    def blocking(*args: Any, **kwargs: Any) -> Any:
        try:  # as `run_now`, but without a second call on the path of every event
            method(*args, **kwargs).send(None)
        except StopIteration as finished:
            return finished.value
        raise AssertionError(f"{method.__qualname__} awaited something other than `_run`")

    return _marked(method, blocking)  # type: ignore[no-any-return]


def iteration(
    method: Callable[Concatenate[Any, P], AsyncGenerator[T, None]],
) -> Method[P, Iterator[T], AsyncGenerator[T, None]]:
    """Marks an async generator method, which the blocking style turns into a plain generator."""

    def blocking(*args: Any, **kwargs: Any) -> Iterator[T]:
        items = method(*args, **kwargs)
        try:
            while True:
                yield run_now(anext(items))
        except StopAsyncIteration:
            pass
        finally:
            run_now(items.aclose())

    return _marked(method, blocking)  # type: ignore[no-any-return]


def _marked(method: Any, blocking: Callable[..., Any]) -> Any:
    method.blocking = wraps(method, updated=())(blocking)
    return method


def run_now(work: Awaitable[T]) -> T:
    """Runs a coroutine that never suspends, with no event loop, and returns its result."""
    try:
        next(work.__await__())
    except StopIteration as finished:
        return finished.value  # type: ignore[no-any-return]
    raise AssertionError(f"{work} awaited something other than `_run`")


def spawn_thread(work: Callable[[], Coroutine[Any, Any, None]]) -> None:
    """The blocking style's `Spawn`."""
    name = "eventcloud callbacks"
    threading.Thread(target=lambda: run_now(work()), name=name, daemon=True).start()


class ApiObject:
    """The base of every class that exists in both styles."""

    _blocks: ClassVar[bool] = False

    def __init__(self, session: Session) -> None:
        self._session = session
        self._run = session.loop.run_blocking if self._blocks else session.loop.run

    async def _open(self) -> None:
        """Does what must precede the first use, such as taking a source over."""

    async def _leave(self, error: BaseException | None) -> None:
        """Ends a `with` block, which `error` may have cut short."""

    def _in_style(self, blocking: Callable[P, Any], awaited: Callable[P, Any]) -> Callable[P, Any]:
        """Of a pair of public classes, the one in this object's style."""
        return blocking if self._blocks else awaited

    def _opened_if_blocking(self) -> None:
        """For the end of a constructor. An async object opens when it is awaited, or first used."""
        if self._blocks:
            run_now(self._open())


class Blocking(ApiObject):
    """The blocking style, for any thread. Signatures and docstrings are those of the base class."""

    _blocks = True

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name, method in inspect.getmembers(cls, lambda member: hasattr(member, "blocking")):
            setattr(cls, name, method.blocking)


class Async(ApiObject):
    """The async style, for trio and asyncio. It uses the base class's coroutines as they are."""


class AsyncOpening(Async):
    """Awaiting it opens it and gives it back. Otherwise it opens when it is first used."""

    def __await__(self) -> Generator[Any, None, Self]:
        yield from self._open().__await__()
        return self


class BlockingContext(Blocking):
    """Blocking, and usable in a `with` statement."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        run_now(self._leave(error))


class AsyncContext(Async):
    """Async, and usable in an `async with` statement."""

    async def __aenter__(self) -> Self:
        await self._open()
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        await self._leave(error)


class Receiver(ApiObject):
    """Has a `receive` operation, which iterating calls until the object is closed."""

    receive: Any

    @property
    def _closed(self) -> bool:
        raise NotImplementedError


class BlockingReceiver(Receiver, BlockingContext, Generic[T]):
    """A receiver for `for` loops."""

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        try:
            return self.receive()  # type: ignore[no-any-return]
        except Error:
            if self._closed:
                raise StopIteration from None
            raise


class AsyncReceiver(Receiver, AsyncContext, Generic[T]):
    """A receiver for `async for` loops."""

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        try:
            return await self.receive()  # type: ignore[no-any-return]
        except Error:
            if self._closed:
                raise StopAsyncIteration from None
            raise
