"""Writes the WSDL. It imports nothing, so a client needs no other server to read it."""

from collections import defaultdict
from importlib.resources import files

from eventcloud.proxies.gateway.soap.envelopes import NAMESPACES, Xml, element
from eventcloud.proxies.gateway.soap.operations import OPERATIONS, SoapOperation

_BINDINGS = {"soap": "", "soap12": "12"}
"""By its prefix, what ends a binding's name."""
_HTTP = "http://schemas.xmlsoap.org/soap/http"
_NAMESPACES = NAMESPACES | {
    "wsdl": "http://schemas.xmlsoap.org/wsdl/",
    "soap": "http://schemas.xmlsoap.org/wsdl/soap/",
    "soap12": "http://schemas.xmlsoap.org/wsdl/soap12/",
    "wsam": "http://www.w3.org/2007/05/addressing/metadata",
}


def wsdl(address: str) -> bytes:
    """Of the broker at that address."""
    ports: dict[str, list[SoapOperation]] = defaultdict(list)
    for each in OPERATIONS:
        ports[each.port].append(each)
    bindings = [(port, soap) for soap in _BINDINGS for port in ports]
    endpoints = (
        element(
            "wsdl:port",
            element(f"{soap}:address", location=address),
            name=port + _BINDINGS[soap],
            binding=f"ec:{port}{_BINDINGS[soap]}",
        )
        for port, soap in bindings
    )
    return element(
        "wsdl:definitions",
        Xml(files(__package__).joinpath("types.xml").read_text()),
        *(_message(each, ending) for each in OPERATIONS for ending in _directions(each).values()),
        *(element("wsdl:portType", *map(_operation, ports[port]), name=port) for port in ports),
        *(_binding(port, ports[port], soap) for port, soap in bindings),
        element("wsdl:service", *endpoints, name="Broker"),
        targetNamespace=NAMESPACES["ec"],
        **{f"xmlns:{prefix}": name for prefix, name in _NAMESPACES.items()},
    ).encode()


def _directions(operation: SoapOperation) -> dict[str, str]:
    """Each with what ends the name of its message."""
    return {"wsdl:input": ""} | ({} if operation.is_one_way else {"wsdl:output": "Response"})


def _message(operation: SoapOperation, ending: str) -> Xml:
    part = element("wsdl:part", name="body", element=operation.element + ending)
    return element("wsdl:message", part, name=operation.port + operation.name + ending)


def _operation(operation: SoapOperation) -> Xml:
    messages = (
        element(
            direction,
            message=f"ec:{operation.port}{operation.name}{ending}",
            **{"wsam:Action": operation.action(bool(ending))},
        )
        for direction, ending in _directions(operation).items()
    )
    return element("wsdl:operation", *messages, name=operation.name)


def _binding(port: str, operations: list[SoapOperation], soap: str) -> Xml:
    body = element(f"{soap}:body", use="literal")
    bound = (
        element(
            "wsdl:operation",
            element(f"{soap}:operation", soapAction=each.action(False)),
            *(element(direction, body) for direction in _directions(each)),
            name=each.name,
        )
        for each in operations
    )
    style = element(f"{soap}:binding", style="document", transport=_HTTP)
    return element("wsdl:binding", style, *bound, name=port + _BINDINGS[soap], type=f"ec:{port}")
