"""Reads a SOAP request. No entity is expanded, and a document type is refused, as SOAP demands."""

from dataclasses import dataclass
from typing import TypeAlias

from lxml import etree

from eventcloud.errors import InputError
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.gateway.config import GatewayConfig
from eventcloud.proxies.gateway.soap.envelopes import NAMESPACES, SOAP_11, SOAP_12, SoapError

Element: TypeAlias = etree._Element

_PREFIXES = {namespace: prefix for prefix, namespace in NAMESPACES.items()}
_ANONYMOUS = "", f"{NAMESPACES['wsa']}/anonymous", f"{NAMESPACES['wsa']}/none"
_OURS = (
    None,
    "http://schemas.xmlsoap.org/soap/actor/next",
    f"{SOAP_12}/role/next",
    f"{SOAP_12}/role/ultimateReceiver",
)


@dataclass(frozen=True)
class Call:
    """A request for one operation."""

    body: Element
    """The element that names the operation."""
    version: str
    message_id: str
    session: Session
    config: GatewayConfig
    root: str
    """The address of the broker."""
    resource: str
    """The name of the subscription or the pull point that it was sent to, if any."""
    source: str | None


def parse_envelope(data: bytes, charset: str | None) -> Element:
    try:
        parser = etree.XMLParser(
            encoding=charset, resolve_entities=False, load_dtd=False, no_network=True
        )
        root = etree.fromstring(data, parser)
    except (etree.XMLSyntaxError, LookupError) as error:
        raise InputError(f"the body is not well-formed XML: {error}") from None
    if root.getroottree().docinfo.doctype:
        raise InputError("a SOAP message may not have a document type declaration")
    if root.tag not in (f"{{{SOAP_11}}}Envelope", f"{{{SOAP_12}}}Envelope"):
        raise SoapError("s:VersionMismatch", "the body is no envelope of SOAP 1.1 or 1.2")
    return root


def version_of(envelope: Element) -> str:
    return str(etree.QName(envelope).namespace)


def operation_in(envelope: Element) -> Element:
    """The one element of its body, once its headers have been checked."""
    soap = f"{{{version_of(envelope)}}}"
    for header in envelope.iterfind(f"{soap}Header/*"):
        is_ours = header.get(f"{soap}actor", header.get(f"{soap}role")) in _OURS
        is_needed = is_ours and header.get(f"{soap}mustUnderstand", "").strip() in ("1", "true")
        if is_needed and not name_of(header).startswith("wsa:"):
            raise SoapError("s:MustUnderstand", f"the header {name_of(header)} is not understood")
        is_reply = name_of(header) in ("wsa:ReplyTo", "wsa:FaultTo")
        if is_reply and text_at(header, "wsa:Address") not in _ANONYMOUS:
            raise SoapError("wsa:OnlyAnonymousAddressSupported", "answers are not sent elsewhere")
    if len(found := envelope.findall(f"{soap}Body/*")) != 1:
        raise InputError(f"the envelope's Body must hold one element, not {len(found)}")
    return found[0]


def name_of(node: Element) -> str:
    """With the prefix that `NAMESPACES` has for it, if it has one."""
    name = etree.QName(node)
    prefix = _PREFIXES.get(name.namespace or "")
    return f"{prefix}:{name.localname}" if prefix else name.text[:200]


def find(node: Element, path: str) -> Element | None:
    return node.find(path, NAMESPACES)


def find_all(node: Element, path: str) -> list[Element]:
    return node.findall(path, NAMESPACES)


def text_at(node: Element, path: str) -> str:
    """Empty if there is no such element."""
    found = find(node, path)
    return "" if found is None else str(found.xpath("string()")).strip()


def markup_of(node: Element) -> str:
    """The element alone, with the namespaces that are in scope."""
    return etree.tostring(node, encoding="unicode", with_tail=False)
