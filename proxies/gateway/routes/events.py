"""POST /events: publishes the body, exactly once however often the request is retried.

The gateway remembers nothing. The stream numbers each post and knows those that it has had, by
their Idempotency-Key and by their CloudEvent's source and id.
"""

import json
import uuid
from collections.abc import Iterable
from difflib import get_close_matches
from hashlib import blake2b
from typing import Any, NamedTuple

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route

from eventcloud.errors import InputError, RejectedError
from eventcloud.lifting.envelope import Envelope, now_ms
from eventcloud.lifting.filling import Lifting
from eventcloud.lifting.messages import MessageLifter
from eventcloud.lifting.options import LIFT_OPTIONS
from eventcloud.limits import Limits
from eventcloud.proxies.connection.inputs import in_graph
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.contexts import Converter, compile_for_publisher
from eventcloud.proxies.contexts.declaration import parse
from eventcloud.proxies.gateway.http import bodies, documents
from eventcloud.proxies.gateway.http.bodies import Parameters, parameters_of, single
from eventcloud.proxies.gateway.http.responses import Refusal
from eventcloud.proxies.gateway.routes import cloudevent
from eventcloud.proxies.gateway.sessions import gateway_of
from eventcloud.proxies.publishing.appender import Appender
from eventcloud.proxies.publishing.lifting import lifting_in
from eventcloud.proxies.publishing.source import Publication
from eventcloud.rdf.batch import pack
from eventcloud.rdf.reading import ReadingOptions
from eventcloud.rdf.terms import iri, is_iri
from eventcloud.rdf.validation import checked_iri
from eventcloud.wire.messages.append import Append, Keyed
from eventcloud.wire.messages.fields import check_name
from eventcloud.wire.messages.publishing import AwaitProgress

_MAX_KEY_LENGTH = 1024
_PARAMETERS = "source", "graph", "base", "context", "replace", "access_token", "template"
_KNOWN = *_PARAMETERS, *LIFT_OPTIONS


class _Prepared(NamedTuple):
    """A publication that has passed every check that a gateway can make."""

    append: Append
    graphs: list[str]
    quads: int
    warnings: list[str]


async def _publish(request: Request) -> Response:
    if request.method == "OPTIONS":
        return cloudevent.handshake(request)
    content_type = request.headers.get("content-type", "")
    if not cloudevent.has_envelope(content_type) and "template" not in parameters_of(request):
        documents.format_of(content_type)
    preparer = _Preparer(request)
    token = single(parameters_of(request), "access_token")  # as CloudEvents senders may give it
    async with gateway_of(request).session(request, token=token) as session:
        if preparer.context is not None:  # as plain data, so that it is never a file's name
            preparer.convert = await compile_for_publisher(session, parse(preparer.context))
        await preparer.load_documents(request, session)
        body = await bodies.body_of(request, session.limits.publication_bytes, "publication_bytes")
        prepared = await documents.in_thread(body, lambda: preparer.prepare(body, session.limits))
        answers = await _post_all(session, prepared)
    rejected = [each for each in answers if "rejected" in each]
    if rejected and not cloudevent.is_batch(content_type):
        raise RejectedError(f"the event was rejected, as {rejected[0]['rejected']}")
    return JSONResponse(
        answers if cloudevent.is_batch(content_type) else answers[0], 422 if rejected else 200
    )


class _Preparer:
    """Turns a request into publications. It checks the parameters at once, and the body later."""

    def __init__(self, request: Request) -> None:
        parameters, headers = parameters_of(request), request.headers
        _refuse_misspellings(parameters)
        source, graph = single(parameters, "source"), single(parameters, "graph")
        self.context = single(parameters, "context")
        self.convert: Converter = list
        self._headers = headers
        self._content_type = headers.get("content-type", "")
        self._source = None if source is None else check_name(source, "source")
        self._graph = None if graph is None else checked_iri(graph)
        self._base = single(parameters, "base") or graph
        self._encode_iris = bodies.is_set(parameters, "encode_iris")
        self._replace = bodies.is_set(parameters, "replace")
        self._table = _lift_options_in(parameters)
        self._lifting: Lifting | None = None
        self._key = headers.get("idempotency-key", uuid.uuid4().hex).strip('"')
        if not 0 < len(self._key) <= _MAX_KEY_LENGTH:
            raise InputError(f"an Idempotency-Key has 1 to {_MAX_KEY_LENGTH} characters")
        is_cloudevent = cloudevent.has_envelope(self._content_type) or cloudevent.is_binary(headers)
        if source is None and not is_cloudevent:
            raise InputError("name the source, as in /events?source=station-7")

    async def load_documents(self, request: Request, session: Session) -> None:
        self._contexts = documents.contexts_for(request, session)
        if template := (given := dict(self._table)).pop("template", None):
            self._lifting = await lifting_in(session, template, self._base, given)

    def prepare(self, body: bytes, limits: Limits) -> list[_Prepared]:
        media_type = bodies.media_type_of(self._content_type)
        digest = _hash(blake2b(body).hexdigest(), media_type, self._graph, self._base)
        digest = _hash(digest.hex(), self.context) if self.context else digest
        digest = _hash(digest.hex(), "replace") if self._replace else digest
        if "template" in self._table:
            digest = _hash(digest.hex(), self._table)
        size_limit, prepared = documents.SizeLimit(limits), []
        for place, content in enumerate(cloudevent.contents_of(self._headers, body)):
            source = self._source or check_name((content.identity or [""])[0], "source")
            key = _hash(self._key, place)
            event = _hash(content.identity) if content.identity else key
            # A retry names the same graph, so that its answer is the same.
            fresh_graph = iri(uuid.UUID(bytes=_hash(source, event.hex()), version=4).urn)
            name = f"event {place + 1}" if cloudevent.is_batch(media_type) else "body"
            base, data, warnings = self._base, content.data, list[str]()
            if self._lifting:
                payload = data.encode(errors="surrogatepass") if isinstance(data, str) else data
                envelope = Envelope(self._lifting.options.topic, now_ms())
                quads = MessageLifter(self._lifting, limits, name).whole(
                    payload,
                    envelope,
                    _hash(fresh_graph, digest.hex()).hex(),
                    self._graph,
                    bodies.media_type_of(content.content_type),
                    warnings.append,
                )
            else:
                options = ReadingOptions(
                    base=base, contexts=self._contexts, limits=limits, encode_iris=self._encode_iris
                )
                quads = documents.quads_in(data, content.content_type, options, name)
            taken = size_limit.take(in_graph(quads, self._graph or fresh_graph))
            if not taken and not (self._replace and self._graph):
                raise InputError(f"{name}: there is nothing to publish, as it has no triples")
            changes = Publication.of_event(
                self.convert(taken), limits, self._replace, self._graph
            ).changes
            graphs = [c.graph[1:-1] if is_iri(c.graph) else c.graph for c in changes]
            kind = Keyed(key, event, _hash(digest.hex(), content.identity))
            append = Append(source, kind, pack(changes))
            count = sum(len(change.added) for change in changes)
            prepared.append(_Prepared(append, graphs, count, warnings))
        return prepared


def _lift_options_in(parameters: Parameters) -> dict[str, Any]:
    """The template and its options. Only `missing` may be repeated."""
    given = {
        name: single(parameters, name) for name in ("template", *LIFT_OPTIONS) if name != "missing"
    }
    return {n: v for n, v in (given | {"missing": parameters.getlist("missing")}).items() if v}


def _refuse_misspellings(names: Iterable[str]) -> None:
    """Other unknown names are let through, as senders and their proxies add their own."""
    for name in set(names).difference(_KNOWN):
        for meant in get_close_matches(name[:40].lower(), _KNOWN, n=1, cutoff=0.8):
            raise InputError(f"there is no parameter {name[:40]!r}; did you mean {meant!r}?")


def _hash(*values: object) -> bytes:
    return blake2b(json.dumps(values).encode(), digest_size=16).digest()


async def _post_all(session: Session, prepared: list[_Prepared]) -> list[dict[str, object]]:
    """Appends the publications in order, waits until they are stored, and gives each one's JSON."""
    answers, last = [], dict[str, int]()
    for append, graphs, quads, warnings in prepared:
        posted = await session.shared(Appender).append(append, until_done=len(prepared) == 1)
        if posted.differs:
            raise Refusal(
                422,
                f"this Idempotency-Key was used for another request, which became publication "
                f"{posted.sequence} of source {append.source!r}",
            )
        last[append.source] = max(posted.sequence, last.get(append.source, 0))
        answers.append(
            {
                "source": append.source,
                "sequence": posted.sequence,
                "graphs": graphs,
                "quads": quads,
                "duplicate": not posted.is_new,
            }
            | ({"rejected": posted.rejections[0].reason} if posted.rejections else {})
            | ({"warnings": warnings} if warnings else {})
        )
    for source, sequence in last.items() if len(prepared) > 1 else ():
        await session.call(AwaitProgress(source, sequence))
    return answers


ROUTES: list[BaseRoute] = [Route("/events", _publish, methods=["OPTIONS", "POST"])]
