"""Writes SOAP 1.1 and 1.2 envelopes, and their faults."""

from collections.abc import Iterable
from dataclasses import dataclass

from eventcloud.errors import InputError
from eventcloud.rdf.grammar import NOT_IN_XML
from eventcloud.rdf.terms import RDF
from eventcloud.rdf.writing import xml_attribute, xml_text

SOAP_11, SOAP_12 = (
    "http://schemas.xmlsoap.org/soap/envelope/",
    "http://www.w3.org/2003/05/soap-envelope",
)
NAMESPACES = {
    "wsa": "http://www.w3.org/2005/08/addressing",
    "wsnt": "http://docs.oasis-open.org/wsn/b-2",
    "wse": "http://www.w3.org/2011/03/ws-evt",
    "wsrf-r": "http://docs.oasis-open.org/wsrf/r-2",
    "wsrf-bf": "http://docs.oasis-open.org/wsrf/bf-2",
    "rdf": RDF,
    "ec": "urn:eventcloud:",
}
NOTIFICATION_ACTIONS = "http://docs.oasis-open.org/wsn/bw-2"
SPARQL_DIALECT = "http://www.w3.org/TR/sparql11-query/"

_CODES_OF_11 = {"Sender": "Client", "Receiver": "Server"}


class Xml(str):
    """Text that is markup already. `element` escapes any other."""


def element(name: str, /, *content: str, **attributes: str) -> Xml:
    """The name's prefix is one of `NAMESPACES`, or "s" for the envelope's."""
    opening = "".join(f" {key}={xml_attribute(_legal(value))}" for key, value in attributes.items())
    inner = "".join(each if isinstance(each, Xml) else xml_text(_legal(each)) for each in content)
    return Xml(f"<{name}{opening}>{inner}</{name}>")


def _legal(text: str) -> str:
    return NOT_IN_XML.sub(lambda found: f"\\u{ord(found[0]):04X}", text)


def reference(name: str, address: str, *more: Xml) -> Xml:
    """An endpoint reference of WS-Addressing."""
    return element(name, element("wsa:Address", address), *more)


def envelope(version: str, action: str, headers: Iterable[Xml], body: Xml) -> bytes:
    """The version is the namespace of the envelope."""
    prefixes = {f"xmlns:{prefix}": name for prefix, name in {"s": version, **NAMESPACES}.items()}
    header = element("s:Header", element("wsa:Action", action), *headers)
    return element("s:Envelope", header, element("s:Body", body), **prefixes).encode()


def media_type(version: str) -> str:
    return f"{'text/xml' if version == SOAP_11 else 'application/soap+xml'}; charset=utf-8"


class SoapError(InputError):
    """Bad input for which a standard has a fault of that name."""

    def __init__(self, name: str, cause: str, *detail: Xml) -> None:
        super().__init__(cause)
        self.name, self.detail = name, detail


@dataclass(frozen=True)
class SoapFault:
    code: str
    """As SOAP 1.2 calls it: Sender, Receiver, MustUnderstand or VersionMismatch."""
    cause: str
    subcode: str = ""
    detail: Xml | None = None

    def body(self, version: str) -> Xml:
        details = [self.detail] if self.detail else []
        if version == SOAP_11:
            code = self.subcode or f"s:{_CODES_OF_11.get(self.code, self.code)}"
            parts = element("faultcode", code), element("faultstring", self.cause)
            return element("s:Fault", *parts, *(element("detail", each) for each in details))
        subcode = [element("s:Subcode", element("s:Value", self.subcode))] if self.subcode else []
        return element(
            "s:Fault",
            element("s:Code", element("s:Value", f"s:{self.code}"), *subcode),
            element("s:Reason", element("s:Text", self.cause, **{"xml:lang": "en"})),
            *(element("s:Detail", each) for each in details),
        )
