"""The evidence on which a peer is barred. It names no user's data, as any reader may see it."""

from typing import Annotated, Literal, TypeAlias

from msgspec import Meta

from eventcloud.space.points import Point
from eventcloud.wire.cloud import PeerId, ZoneId
from eventcloud.wire.codec import Message

Offence: TypeAlias = Literal["data", "answers", "forwarding", "notifications", "slander"]
_Line: TypeAlias = Annotated[str, Meta(max_length=300)]


class Finding(Message, frozen=True):
    """What one of a zone's replicas saw for itself of another."""

    accused: PeerId
    witness: PeerId
    zone: ZoneId
    offence: Offence
    detail: _Line
    time_ms: Annotated[int, Meta(ge=0, lt=2**46)]
    signature: bytes = b""


class Verdict(Message, frozen=True):
    accused: PeerId
    address: _Line
    zone: ZoneId
    corner: Point
    """Where to find that zone."""
    findings: Annotated[tuple[Finding, ...], Meta(min_length=2, max_length=32)]

    @property
    def time_ms(self) -> int:
        return max(each.time_ms for each in self.findings)
