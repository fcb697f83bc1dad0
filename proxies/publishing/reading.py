"""The arguments of `publish`, `put` and `write` that say how to read their data."""

from collections.abc import Callable, Iterable, Mapping
from os import PathLike
from typing import NamedTuple

from eventcloud.errors import InputError
from eventcloud.proxies.connection.arguments import check_reading, check_type
from eventcloud.proxies.connection.inputs import Contexts, Data, reader_of
from eventcloud.proxies.connection.styles import ApiObject
from eventcloud.proxies.setup.documents import CloudContexts
from eventcloud.rdf.terms import Quad, Term


class ReadOptions(NamedTuple):
    format: str | None
    base: str | None
    contexts: Contexts | None
    encode_iris: bool
    template: str | PathLike[str] | None = None
    lift: Mapping[str, object] | None = None

    async def reader(
        self, caller: ApiObject, data: Data, graph: Term | None
    ) -> tuple[Callable[[], Iterable[Quad]], CloudContexts]:
        """A function that gives the quads, to be called within the contexts' `retrying`."""
        format, base, given, encode_iris, template, lift = self
        check_reading(format, base, given, encode_iris)
        session = caller._session
        contexts = CloudContexts.of(session, given, is_async=not caller._blocks)
        if template is None:
            if lift:
                raise InputError("the options for lifting need a `template`")
            return reader_of(
                data, format, graph, base, contexts, encode_iris, session.limits
            ), contexts
        from eventcloud.proxies.publishing.lifting import lifted_reader, lifting_in

        check_type("lift", lift, Mapping | None, "a dict of options")
        options = {"format": format, "encode_iris": encode_iris, **(lift or {})}
        lifting = await caller._run(lifting_in, session, template, base, options)
        return lifted_reader(data, lifting, graph, session.limits), contexts
