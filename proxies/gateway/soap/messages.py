"""A notification as a SOAP consumer gets it: as RDF/XML, beside what says where it came from.

Neither standard has a way to say that one was missed. So whatever stands in a notification's place
is a message too, about one node of the type ec:Missed or ec:Ended.
"""

from typing import Any

from eventcloud.errors import UnsupportedError
from eventcloud.proxies.gateway.soap.envelopes import (
    NAMESPACES,
    NOTIFICATION_ACTIONS,
    Xml,
    element,
    envelope,
    media_type,
    reference,
)
from eventcloud.rdf.reading import Document
from eventcloud.rdf.writing import write_triples
from eventcloud.wire.messages.webhooks import SoapConsumer

NOTIFY = f"{NOTIFICATION_ACTIONS}/NotificationConsumer/Notify"
_EVENT = f"{NAMESPACES['ec']}Event"
_ORIGIN = "graph", "source", "sequence", "time", "offset"


def notification_message(content: dict[str, Any], subscription: str) -> Xml:
    """`content` is what a webhook would get as JSON, and `subscription` an address."""
    producer = subscription.partition("/subscriptions/")[0]
    return element(
        "wsnt:NotificationMessage",
        reference("wsnt:SubscriptionReference", subscription),
        reference("wsnt:ProducerReference", producer, element("wsa:Metadata", _origin(content))),
        element("wsnt:Message", _rdf(content)),
    )


def pushed(
    consumer: SoapConsumer, url: str, message_id: str, content: dict[str, Any]
) -> tuple[bytes, dict[str, str]]:
    """The body and the headers of a call to a consumer."""
    headers = [element("wsa:To", url), element("wsa:MessageID", f"urn:eventcloud:{message_id}")]
    headers.append(Xml(consumer.parameters))
    if consumer.is_wrapped:
        action = NOTIFY
        body = element("wsnt:Notify", notification_message(content, consumer.subscription))
    else:
        action, body = _EVENT, _rdf(content)
        headers.append(_origin(content))
    http = {"content-type": media_type(consumer.version), "soapaction": f'"{action}"'}
    return envelope(consumer.version, action, headers, body), http


def _origin(content: dict[str, Any]) -> Xml:
    return element("ec:Event", **{n: str(content[n]) for n in _ORIGIN if content.get(n)})


def _rdf(content: dict[str, Any]) -> Xml:
    if error := content.get("error"):
        return _notice("ec:Ended" if content.get("type") == "end" else "ec:Missed", error)
    text = content.get("triples", content.get("event", ""))
    quads = Document.from_bytes(text, name="event", format="nquads").quads()
    try:
        document = "".join(write_triples("rdfxml", (quad[:3] for quad in quads)))
    except UnsupportedError as error:
        return _notice("ec:Missed", str(error))
    return Xml(document.partition("\n")[2])  # without its XML declaration


def _notice(kind: str, cause: str) -> Xml:
    return element("rdf:RDF", element(kind, element("ec:cause", cause)))
