"""/sparql: queries and updates by the SPARQL 1.1 Protocol.

Relative IRIs are resolved against the endpoint's own. A bare GET gives the service description.
"""

from contextlib import aclosing
from functools import partial

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route
from starlette.types import ASGIApp, Send

from eventcloud.errors import InputError
from eventcloud.proxies.gateway.http import bodies, streaming
from eventcloud.proxies.gateway.http.bodies import FORM, Parameters, is_set, parameters_of, single
from eventcloud.proxies.gateway.http.responses import Refusal
from eventcloud.proxies.gateway.sessions import gateway_of
from eventcloud.rdf.terms import RDF_TYPE, iri
from eventcloud.rdf.validation import checked_iri
from eventcloud.rdf.writing import write_triples
from eventcloud.sparql.results import write_results
from eventcloud.wire.messages.reading import SparqlText

_FORM_GROWTH = 4
"""Percent-encoding triples a text at worst, and the dataset's parameters need room too."""
_DATASET_PARAMETERS = {
    "query": ("default-graph-uri", "named-graph-uri"),
    "update": ("using-graph-uri", "using-named-graph-uri"),
}
_TEXT_FORMATS = {t: name for t, name in streaming.SOLUTION_FORMATS.items() if name != "arrow"}
_DESCRIPTION = "http://www.w3.org/ns/sparql-service-description#"
_FORMATS = "http://www.w3.org/ns/formats/"
_RESULT_FORMATS = (
    *(f"SPARQL_Results_{name}" for name in ("JSON", "XML", "CSV", "TSV")),
    *("Turtle", "N-Triples", "JSON-LD", "RDF_XML", "N-Quads", "TriG"),
)


async def _answer(request: Request, operations: tuple[str, ...]) -> ASGIApp:
    parameters = await _parameters(request, operations)
    if request.method != "POST" and not parameters:
        return _service_description(request, operations)
    given = [name for name in _DATASET_PARAMETERS if name in parameters]
    if len(given) != 1 or given[0] not in operations:
        raise InputError(f"give exactly one {' or '.join(operations)} parameter")
    text = _sparql_text(request, parameters, given[0])
    if given == ["query"]:
        # SPARQLWrapper names some formats twice, in different ways.
        options = is_set(parameters, "exact"), next(iter(parameters.getlist("format")), None)
        return streaming.CancellableResponse(partial(_query, request, text, *options))
    if request.method != "POST":
        raise InputError("an update must be sent by POST")
    async with gateway_of(request).store(request) as store:
        added, removed = await store.update(text)
    return JSONResponse({"added": added, "removed": removed})


async def _parameters(request: Request, operations: tuple[str, ...]) -> Parameters:
    """A query or an update that is the whole body counts as a parameter too."""
    if request.method != "POST":
        return parameters_of(request)
    content_type = request.headers.get("content-type", "")
    media_type = bodies.media_type_of(content_type)
    direct = {f"application/sparql-{name}": name for name in operations}
    if media_type != FORM and media_type not in direct:
        raise Refusal(415, f"the Content-Type must be {' or '.join([*direct, FORM])}")
    charset = (bodies.header_parameter(content_type, "charset") or "utf-8").lower()
    if media_type != FORM and charset not in ("utf-8", "utf8", "us-ascii"):
        raise Refusal(415, "SPARQL must be sent in UTF-8")
    async with gateway_of(request).session(request) as session:
        limit_bytes = session.limits.query_bytes
    if media_type == FORM:
        form = await bodies.body_of(request, _FORM_GROWTH * limit_bytes, "encoded query_bytes")
        return parameters_of(request, form)
    text = bodies.text_of(await bodies.body_of(request, limit_bytes, "query_bytes"), content_type)
    return Parameters([*parameters_of(request).multi_items(), (direct[media_type], text)])


def _sparql_text(request: Request, parameters: Parameters, operation: str) -> SparqlText:
    for other, names in _DATASET_PARAMETERS.items():
        if other != operation and any(any(parameters.getlist(name)) for name in names):
            raise InputError(f"{' and '.join(names)} apply only to the {other} operation")
    default, named = (
        [checked_iri(graph) for graph in parameters.getlist(name) if graph]
        for name in _DATASET_PARAMETERS[operation]
    )
    return SparqlText(
        single(parameters, operation) or "",
        operation,
        base=bodies.own_iri(request),
        strict_default_graph=is_set(parameters, "strict-default-graph"),
        dataset=(default, named) if default or named else None,
    )


async def _query(
    request: Request, query: SparqlText, exact: bool, named: str | None, send: Send
) -> None:
    every = streaming.TRIPLE_FORMATS | streaming.SOLUTION_FORMATS
    async with gateway_of(request).store(request) as store:
        if streaming.negotiate(request, every, named) == streaming.ARROW:
            whole = Response(await store.query_as_arrow(query), media_type=streaming.ARROW)
            await send({"type": "http.response.start", "status": 200, "headers": whole.raw_headers})
            await send({"type": "http.response.body", "body": whole.body, "more_body": True})
            return
        results = await store.query(query)
        form, variables, formats = results.form.upper(), results.variables, _TEXT_FORMATS
        if form not in ("SELECT", "ASK") and named in ("csv", "tsv"):
            form, variables = "SELECT", ("subject", "predicate", "object")
        elif form not in ("SELECT", "ASK"):
            formats = streaming.TRIPLE_FORMATS
        async with aclosing(results.pages()) as pages:
            first_page = await anext(pages)  # from here on, leaving the block stops the query
            media_type = streaming.negotiate(request, formats, named)
            write = partial(write_results, form, formats[media_type], variables, exact=exact)
            more = None if results.has_one_page else pages
            await streaming.send_pages(request, send, media_type, first_page, more, write)


def _service_description(request: Request, operations: tuple[str, ...]) -> Response:
    facts = [
        ("endpoint", bodies.own_iri(request)),
        ("feature", f"{_DESCRIPTION}UnionDefaultGraph"),
        *(("supportedLanguage", f"{_DESCRIPTION}SPARQL11{name.title()}") for name in operations),
        *(("resultFormat", _FORMATS + name) for name in _RESULT_FORMATS),
    ]
    triples = [
        ("_:service", RDF_TYPE, iri(f"{_DESCRIPTION}Service")),
        *(("_:service", iri(_DESCRIPTION + name), iri(value)) for name, value in facts),
    ]
    media_type = streaming.negotiate(request, streaming.TRIPLE_FORMATS)
    document = "".join(write_triples(streaming.TRIPLE_FORMATS[media_type], triples))
    return Response(document, headers={"vary": "Accept"}, media_type=media_type)


ROUTES: list[BaseRoute] = [
    Route("/sparql", partial(_answer, operations=("query", "update")), methods=["GET", "POST"]),
    Route("/sparql/", partial(_answer, operations=("query", "update")), methods=["GET", "POST"]),
    # SEPA's clients expect these two.
    Route("/query", partial(_answer, operations=("query",)), methods=["GET", "POST"]),
    Route("/update", partial(_answer, operations=("update",)), methods=["POST"]),
]
