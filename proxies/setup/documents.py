"""The templates and the JSON-LD contexts that a cloud stores, for any client that reads input."""

import threading
from collections.abc import Awaitable, Callable, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

from eventcloud.errors import InputError, UnsupportedError
from eventcloud.limits import Limits
from eventcloud.proxies.connection.loop import Loop
from eventcloud.proxies.connection.session import Session
from eventcloud.rdf.faults import excerpt
from eventcloud.rdf.readers.jsonld.remote import FixedContext, read_context
from eventcloud.wire.messages.setup import CACHED_FOR_S, GetDocument

if TYPE_CHECKING:
    from eventcloud.lifting.templates import Template

_Result = TypeVar("_Result")
_Kind = Literal["template", "context"]
_REMEMBERED = 256
_LONGEST_NAME = 2048


class _Copy(NamedTuple):
    digest: str
    content: Any
    """A template's text, a `FixedContext`, or the `InputError` that asking for it gave."""
    fresh_until: float


class StoredDocuments:
    """A session's copies. Each is asked after again once it is `CACHED_FOR_S` old."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._copies: dict[tuple[_Kind, str], _Copy] = {}

    async def template(self, given: str, base: str | None) -> "Template":
        """`given` is a stored one's name, unless it has a placeholder, and so is one's text."""
        if "{" in given:
            return compiled_template(given, "the template", base, self._session.limits)
        text = await self._content("template", given)
        return compiled_template(text, f"template {given!r}", base, self._session.limits)

    async def context(self, url: str) -> FixedContext:
        context: FixedContext = await self._content("context", url)
        return context

    def context_at_hand(self, url: str) -> FixedContext | None:
        """For any thread."""
        copy = self._copies.get(("context", url))
        is_good = copy and copy.digest and self._session.loop.now() < copy.fresh_until
        return copy.content if copy and is_good else None

    async def _content(self, kind: _Kind, name: str) -> Any:
        if len(name) > _LONGEST_NAME or not name.isprintable():
            raise InputError(f"the cloud has no {kind} '{excerpt(name)}'")
        copy, now = self._copies.get((kind, name), _Copy("", None, 0)), self._session.loop.now()
        if copy.content is None or now >= copy.fresh_until:
            try:
                digest, content = await self._session.call(GetDocument(kind, name, copy.digest))
                if content is not None and kind == "context":
                    copy = copy._replace(
                        content=read_context(iter([content.encode()]), name, self._session.limits)
                    )
                elif content is not None:
                    copy = copy._replace(content=content)
            except InputError as error:
                digest, copy = "", copy._replace(content=error)
            if len(self._copies) >= _REMEMBERED:
                self._copies.clear()
            copy = self._copies[kind, name] = _Copy(digest, copy.content, now + CACHED_FOR_S)
        if isinstance(copy.content, InputError):
            raise type(copy.content)(str(copy.content))
        return copy.content


@lru_cache(maxsize=32)
def compiled_template(text: str, name: str, base: str | None, limits: Limits) -> "Template":
    from eventcloud.lifting.templates import Template

    return Template(text, name, base, limits)


class CloudContexts(dict[str, Any]):
    """The JSON-LD contexts for one piece of work: those that were given, and then the cloud's.

    A parser cannot await. On a thread it simply waits for a context. On an event loop it fails, and
    `retrying` gets the context and starts it again.
    """

    def __init__(
        self,
        given: Mapping[str, Any] | None,
        loop: Loop,
        load: Callable[[str], Awaitable[FixedContext]],
        at_hand: Callable[[str], FixedContext | None] = lambda _: None,
        is_async: bool = False,
    ) -> None:
        """`is_async` says that the calling thread, too, runs an event loop."""
        super().__init__(given or ())
        self._loop, self._load, self._at_hand = loop, load, at_hand
        self._async_thread = threading.current_thread() if is_async else None
        self._wanted: str | None = None
        self._refusals: dict[str, str] = {}

    @classmethod
    def of(
        cls, session: Session, given: Mapping[str, Any] | None = None, is_async: bool = False
    ) -> "CloudContexts":
        stored = session.shared(StoredDocuments)
        return cls(given, session.loop, stored.context, stored.context_at_hand, is_async)

    def __missing__(self, url: str) -> object:
        if (context := self._at_hand(url)) is not None:
            return self.setdefault(url, context)
        if url not in self._refusals:
            if self._loop.is_here or threading.current_thread() is self._async_thread:
                self._wanted = url
                raise KeyError(url)
            self._loop.block(self._add, url)
        if url in self._refusals:
            raise KeyError(url, self._refusals[url])
        return self[url]

    async def retrying(self, work: Callable[[], Awaitable[_Result]]) -> _Result:
        """The work must have done nothing by the time that its parser fails."""
        while True:
            try:
                return await work()
            except UnsupportedError:
                if (url := self._wanted) is None:
                    raise
            self._wanted = None
            await self._loop.run(self._add, url)

    async def _add(self, url: str) -> None:
        try:
            self[url] = await self._load(url)
        except InputError as error:
            self._refusals[url] = str(error)
