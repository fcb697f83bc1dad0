"""The table of SOAP operations, from which both the routing and the WSDL are made."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from eventcloud.proxies.gateway.soap import eventing, notification
from eventcloud.proxies.gateway.soap.calls import Call
from eventcloud.proxies.gateway.soap.envelopes import NAMESPACES, NOTIFICATION_ACTIONS, Xml


class SoapOperation(NamedTuple):
    port: str
    """The interface that it belongs to."""
    element: str
    """Of its request. That of its response ends in Response."""
    run: Callable[[Call], Awaitable[list[Xml] | None]]
    is_one_way: bool = False

    @property
    def name(self) -> str:
        return "Publish" if self.element == "rdf:RDF" else self.element.partition(":")[2]

    def action(self, is_response: bool) -> str:
        if self.element == "rdf:RDF":
            return f"{NAMESPACES['ec']}Event"
        if self.element.startswith("wse:"):
            return f"{NAMESPACES['wse']}/{self.name}{'Response' * is_response}"
        ending = "" if self.is_one_way else "Response" if is_response else "Request"
        return f"{NOTIFICATION_ACTIONS}/{self.port}/{self.name}{ending}"


OPERATIONS = [
    SoapOperation("NotificationConsumer", "wsnt:Notify", notification.notify, is_one_way=True),
    SoapOperation("NotificationProducer", "wsnt:Subscribe", notification.subscribe),
    SoapOperation("SubscriptionManager", "wsnt:Renew", notification.renew),
    SoapOperation("SubscriptionManager", "wsnt:Unsubscribe", notification.unsubscribe),
    SoapOperation("CreatePullPoint", "wsnt:CreatePullPoint", notification.create_pull_point),
    SoapOperation("PullPoint", "wsnt:GetMessages", notification.get_messages),
    SoapOperation("PullPoint", "wsnt:DestroyPullPoint", notification.destroy_pull_point),
    SoapOperation("EventSink", "rdf:RDF", eventing.event, is_one_way=True),
    SoapOperation("EventSource", "wse:Subscribe", eventing.subscribe),
    SoapOperation("EventingManager", "wse:Renew", eventing.renew),
    SoapOperation("EventingManager", "wse:GetStatus", eventing.get_status),
    SoapOperation("EventingManager", "wse:Unsubscribe", eventing.unsubscribe),
]
