"""Contexts: the units, time zone, currency and terms of a publisher, a subscriber or the cloud.

The cloud stores everything in one *common* context. A publisher's events are converted to it here,
before they are sent. For a subscriber, a mapping from it is compiled here and stored with the
subscription, and the peers apply that: see `sparql.continuous.contexts`.
"""

import json
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import msgspec
import trio

from eventcloud.errors import InputError
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.contexts.compiling import mapping_between
from eventcloud.proxies.contexts.declaration import Declared, declaration_of
from eventcloud.proxies.contexts.originals import restored, with_original
from eventcloud.proxies.store import Store, concatenate
from eventcloud.rdf.terms import Quad, Term, Triple
from eventcloud.wire.messages.operating import ChangeSettings, GetContext

Converter: TypeAlias = Callable[[Sequence[Quad]], list[Quad]]


async def common_context(session: Session, context: Declared | None = None) -> dict[str, Any]:
    """Sets the cloud's common context, if one is given, and returns it."""
    if context is not None:
        await session.call(ChangeSettings({"context": await checked_common_context(context)}))
    found: dict[str, Any] = json.loads(await session.call(GetContext()) or "{}")
    return found


async def checked_common_context(context: Declared) -> str:
    """As the settings hold it."""
    declared = declaration_of(context)
    if declared.terms or any(each.function for each in declared.values):
        raise InputError("the common context has no `terms` and no functions; a party's has")
    # Against itself, so that all of it is checked.
    await trio.to_thread.run_sync(partial(mapping_between, declared, declared, publishes=True))
    return msgspec.json.encode(declared).decode()


async def compile_for_subscriber(
    session: Session, context: Declared, common: Declared | None = None
) -> bytes:
    """The mapping from the common context to this one, as JSON for the subscription's options."""
    common = await common_context(session) if common is None else common
    return await trio.to_thread.run_sync(subscriber_mapping, context, common)


def subscriber_mapping(context: Declared, common: Declared) -> bytes:
    mapping, _ = mapping_between(declaration_of(context), declaration_of(common), publishes=False)
    return msgspec.json.encode(mapping, order="deterministic")


async def compile_for_publisher(
    session: Session, context: Declared, common: Declared | None = None
) -> Converter:
    """A function that converts a publication's quads to the common context.

    Any thread may call it.
    """
    own = declaration_of(context)
    stored = declaration_of(await common_context(session) if common is None else common)
    # Loading Pint takes most of a second, for which the loop must not stand still.
    compiling = partial(mapping_between, own, stored, publishes=True)
    mapping, functions = await trio.to_thread.run_sync(compiling)

    def convert(quads: Sequence[Quad]) -> list[Quad]:
        events: dict[Term, list[Triple]] = {}
        for s, p, o, graph in quads:
            events.setdefault(graph, []).append((s, p, o))
        return [
            quad
            for graph, triples in events.items()
            for quad in with_original(graph, triples, mapping.convert(triples, functions))
        ]

    return convert


async def original(session: Session, graph: Term) -> list[Quad]:
    """The quads of an event as they were published, before their conversion."""
    return restored(await concatenate(Store(session).pages((None, None, None, graph))))
