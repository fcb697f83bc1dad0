"""Which zone of a Byzantine cloud holds what. Its zones are equal slices of the graph axis.

Their number is in the CA's certificate, so no peer has a say in any of this.
"""

from typing import Any

from eventcloud.geometry.boxes import Box
from eventcloud.geometry.points import SIDE, coordinate
from eventcloud.wire.codec import Request
from eventcloud.wire.messages.cloud import ZoneInfo
from eventcloud.wire.messages.operating import ChangeSettings
from eventcloud.wire.messages.publishing import StreamRequest
from eventcloud.wire.messages.subscribing import MailboxRequest, subscription_name


def zone_of(name: str, zones: int) -> int:
    """That of a graph, a source or a subscription, from 0."""
    return coordinate(name) * zones // SIDE


def zone_of_mailbox(mailbox: str, zones: int) -> int:
    return zone_of(subscription_name(mailbox), zones)


def home_of(request: Request[Any], zones: int) -> int | None:
    """The only zone that may execute the request, if there is one."""
    if isinstance(request, StreamRequest):
        return zone_of(request.source, zones)
    if isinstance(request, MailboxRequest):
        return zone_of(request.name, zones)
    return 0 if isinstance(request, ChangeSettings) else None


def zone_info(cloud: str, zone: int, zones: int) -> ZoneInfo:
    """Its id and its box, without members. People number the zones from 1."""
    low, high = (-(-each * SIDE // zones) for each in (zone, zone + 1))
    box = Box((0, 0, 0, low), (SIDE, SIDE, SIDE, high))
    return ZoneInfo(f"{cloud[:6]}-{zone + 1}", box, (), 0, 0, 0, None, None, ())
