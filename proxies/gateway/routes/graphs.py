"""/graphs: the SPARQL 1.1 Graph Store Protocol, which reads and writes one graph at a time.

A named graph exists while it has a triple. The default graph always exists, and here it is the
stored one, not the union that queries see.
"""

import uuid
from collections.abc import Iterator
from contextlib import aclosing
from functools import partial

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route
from starlette.types import ASGIApp, Message, Send

from eventcloud.errors import AccessError, InputError
from eventcloud.proxies.connection.inputs import in_graph
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.gateway.http import bodies, conditions, documents, streaming
from eventcloud.proxies.gateway.http.responses import Refusal
from eventcloud.proxies.gateway.sessions import gateway_of
from eventcloud.proxies.store import Store
from eventcloud.rdf.faults import excerpt
from eventcloud.rdf.reading import ReadingOptions
from eventcloud.rdf.terms import DEFAULT_GRAPH, Quad, Term, iri
from eventcloud.rdf.validation import checked_iri
from eventcloud.rdf.writing import write_triples
from eventcloud.wire.messages.transactions import CheckWritable


async def _endpoint(request: Request) -> ASGIApp:
    graph = _graph_of(request)
    if graph is None:
        if request.method != "POST":
            raise InputError("name a graph with ?graph=IRI, or the default graph with ?default")
        location = f"{bodies.own_iri(request).removesuffix('/')}/{uuid.uuid4()}"
        await _write(request, iri(location), is_fresh=True)
        return Response(status_code=201, headers={"location": location})
    if request.method in ("PUT", "POST"):
        return Response(status_code=201 if await _write(request, graph) else 204)
    if request.method == "DELETE":
        await _check_writable(request, graph)
        async with gateway_of(request).store(request) as store:
            condition = conditions.condition_of(request.headers, graph)
            removed = await store.delete((None, None, None, graph), condition)
            if not removed and graph != DEFAULT_GRAPH:
                raise _missing(graph)
        return Response(status_code=204)
    return streaming.CancellableResponse(partial(_read, request, graph))


def _graph_of(request: Request) -> Term | None:
    parameters = bodies.parameters_of(request)
    graphs = [DEFAULT_GRAPH] if "default" in parameters else []
    if (name := bodies.single(parameters, "graph")) is not None:
        graphs.append(checked_iri(name))
    if request.path_params.get("name"):
        graphs.append(iri(bodies.own_iri(request)))
    if len(graphs) > 1:
        raise InputError("name one graph only: by ?graph=IRI, by ?default, or by the path")
    return graphs[0] if graphs else None


def _missing(graph: Term) -> Refusal:
    return Refusal(404, f"there is no graph {excerpt(graph, 200)}")


async def _read(request: Request, graph: Term, send: Send) -> None:
    media_type = streaming.negotiate(request, streaming.TRIPLE_FORMATS)

    def write(quads: Iterator[Quad]) -> Iterator[str]:
        return write_triples(streaming.TRIPLE_FORMATS[media_type], (quad[:3] for quad in quads))

    async with gateway_of(request).store(request) as store:
        version = await store.version_of(graph)
        tag = conditions.tag_of(version, streaming.TRIPLE_FORMATS[media_type])
        status = conditions.status_of_read(request.headers, tag)
        async with aclosing(store.pages_at((None, None, None, graph), version)) as pages:
            async for page in pages:
                if not page and graph != DEFAULT_GRAPH:
                    continue
                if status == 412:
                    raise Refusal(412, f"the graph's ETag is {tag}")
                send = partial(_send_tagged, send, tag, status)
                first, rest = (page, pages) if status == 200 else ([], None)
                return await streaming.send_pages(request, send, media_type, first, rest, write)
    raise _missing(graph)


async def _send_tagged(send: Send, tag: str, status: int, message: Message) -> None:
    if message["type"] == "http.response.start":
        headers = [(n, v) for n, v in message["headers"] if status == 200 or n == b"vary"]
        message = {**message, "status": status, "headers": [*headers, (b"etag", tag.encode())]}
    await send(message if status == 200 else {**message, "body": b""})


async def _write(request: Request, graph: Term, *, is_fresh: bool = False) -> bool:
    """Stores the body in the graph: a PUT replaces, a POST adds.

    Returns whether the graph is new.
    """
    await _check_writable(request, graph)
    condition = conditions.condition_of(request.headers, graph)
    quads = await _quads_of(request, graph)
    if is_fresh and not quads:
        raise InputError("the body has no triples to make a graph of")
    async with gateway_of(request).store(request) as store:
        is_new = bool(quads) and await _is_empty(store, graph)
        replacing = [graph] if request.method == "PUT" else None
        await store.put(lambda: quads, replacing, condition=condition)
    return is_new


async def _check_writable(request: Request, graph: Term) -> None:
    """Before the body is read, and even if that changes nothing."""
    if (gateway := gateway_of(request)).config.keys:
        async with gateway.session(request) as session:
            await session.call(CheckWritable(graph))


async def _is_empty(store: Store, graph: Term) -> bool:
    try:
        return await store.is_empty(graph)
    except AccessError:
        return False  # one who may only write is not told


async def _quads_of(request: Request, graph: Term) -> list[Quad]:
    content_type = request.headers.get("content-type", "")
    is_form = bodies.media_type_of(content_type) == "multipart/form-data"
    if not is_form:
        documents.format_of(content_type)
    async with gateway_of(request).session(request) as session:
        return await _parsed(request, session, graph, is_form)


async def _parsed(request: Request, session: Session, graph: Term, is_form: bool) -> list[Quad]:
    content_type, limits = request.headers.get("content-type", ""), session.limits
    body = await bodies.body_of(request, limits.publication_bytes, "publication_bytes")
    options = ReadingOptions(
        base=graph[1:-1] or bodies.own_iri(request),
        contexts=documents.contexts_for(request, session),
        limits=limits,
        encode_iris=bodies.is_set(bodies.parameters_of(request), "encode_iris"),
    )

    def read() -> list[Quad]:
        reader = documents.quads_in_form if is_form else documents.quads_in
        quads = in_graph(reader(body, content_type, options), graph)
        taken = documents.SizeLimit(limits).take(quads)
        if other := next((quad[3] for quad in taken if quad[3] != graph), None):
            raise InputError(
                f"the body has quads of another graph, {excerpt(other)}; /events takes datasets"
            )
        return taken

    return await documents.in_thread(body, read)


ROUTES: list[BaseRoute] = [
    Route(path, _endpoint, methods=["GET", "PUT", "POST", "DELETE"])
    for path in ("/graphs", "/graphs/{name:path}")
]
