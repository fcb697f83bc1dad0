"""/soap: the WSDL, and every operation. Whatever goes wrong in one is answered with a fault."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from eventcloud.errors import Error
from eventcloud.proxies.gateway.http import bodies, documents
from eventcloud.proxies.gateway.http.challenges import challenges_for
from eventcloud.proxies.gateway.http.responses import status_of
from eventcloud.proxies.gateway.sessions import gateway_of
from eventcloud.proxies.gateway.soap import calls
from eventcloud.proxies.gateway.soap.envelopes import (
    NAMESPACES,
    SOAP_11,
    SOAP_12,
    SoapError,
    SoapFault,
    Xml,
    element,
    envelope,
    media_type,
)
from eventcloud.proxies.gateway.soap.operations import OPERATIONS, SoapOperation
from eventcloud.proxies.gateway.soap.wsdl import wsdl
from eventcloud.times import show_time, time_at
from eventcloud.wire.transport.network import Environment

_BY_ELEMENT = {each.element: each for each in OPERATIONS}
_FAULT_ACTIONS = {
    "wse": f"{NAMESPACES['wse']}/fault",
    "wsa": f"{NAMESPACES['wsa']}/fault",
    "wsnt": "http://docs.oasis-open.org/wsn/fault",
    "wsrf-r": "http://docs.oasis-open.org/wsrf/fault",
}


def _root(request: Request) -> str:
    return f"{request.url.scheme}://{request.url.netloc}/soap"


async def _describe(request: Request) -> Response:
    return Response(wsdl(_root(request)), media_type="text/xml")


async def _serve(request: Request) -> Response:
    content_type, gateway = request.headers.get("content-type", ""), gateway_of(request)
    version = SOAP_12 if bodies.media_type_of(content_type) == "application/soap+xml" else SOAP_11
    related: list[Xml] = []
    try:
        async with gateway.session(request) as session:
            limit_bytes = session.limits.publication_bytes
            data = await bodies.body_of(request, limit_bytes, "publication_bytes")
            charset = bodies.header_parameter(content_type, "charset")
            root = await documents.in_thread(data, lambda: calls.parse_envelope(data, charset))
            version, message_id = calls.version_of(root), calls.text_at(root, "*/wsa:MessageID")
            related += [element("wsa:RelatesTo", message_id)] if message_id else []
            body, resource = calls.operation_in(root), request.path_params.get("name", "")
            operation = _operation_for(calls.name_of(body), resource)
            source = bodies.single(bodies.parameters_of(request), "source")
            where = _root(request), resource, source
            content = await operation.run(
                calls.Call(body, version, message_id, session, gateway.config, *where)
            )
    except Error as error:
        return _fault(request, version, related, error)
    if content is None:
        return Response(status_code=202)
    answer = element(f"{operation.element}Response", *content)
    text = envelope(version, operation.action(is_response=True), related, answer)
    return Response(text, media_type=media_type(version))


def _operation_for(name: str, resource: str) -> SoapOperation:
    operation = _BY_ELEMENT.get(name)
    if operation is None or (resource and operation.is_one_way):
        raise SoapError("wsa:ActionNotSupported", f"there is no operation {name} at this address")
    return operation


def _fault(request: Request, version: str, related: list[Xml], error: Error) -> Response:
    """A fault's HTTP status is SOAP's, except where HTTP has to ask for a token or a retry."""
    status, cause = status_of(error), str(error)
    name, details = (error.name, error.detail) if isinstance(error, SoapError) else ("", ())
    prefix, _, local = name.partition(":")
    if prefix == "s":
        fault = SoapFault(local, cause)
    elif prefix in ("wsnt", "wsrf-r"):  # which name a fault by its detail, and not by a subcode
        now = element("wsrf-bf:Timestamp", show_time(time_at(Environment().now_ms())))
        detail = element(name, now, element("wsrf-bf:Description", cause), *details)
        fault = SoapFault("Sender", cause, detail=detail)
    else:
        fault = SoapFault("Sender" if status < 500 else "Receiver", cause, name, *details)
    if status not in (401, 403, 503):
        status = 400 if version == SOAP_12 and fault.code == "Sender" else 500
    action = _FAULT_ACTIONS.get(prefix, f"{NAMESPACES['wsa']}/soap/fault")
    text = envelope(version, action, related, fault.body(version))
    response = Response(text, status, media_type=media_type(version))
    for challenge in challenges_for(request.headers) if status == 401 else ():
        response.headers.append("www-authenticate", challenge)
    return response


ROUTES: list[BaseRoute] = [
    Route("/soap", _describe, methods=["GET"]),
    Route("/soap", _serve, methods=["POST"]),
    Route("/soap/subscriptions/{name:path}", _serve, methods=["POST"]),
]
