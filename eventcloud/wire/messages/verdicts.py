"""The evidence on which a peer is barred. It names no user's data, as any reader may see it."""

from typing import Annotated, Literal, TypeAlias

from msgspec import Meta

from eventcloud.geometry.points import SIDE
from eventcloud.wire.codec import Message

Offence: TypeAlias = Literal["data", "answers", "forwarding", "notifications", "slander"]
# Every peer keeps a verdict and passes it on, so no part of one may be large.
_Id: TypeAlias = Annotated[str, Meta(max_length=32)]
_Coordinate: TypeAlias = Annotated[int, Meta(ge=0, lt=SIDE)]
_Line: TypeAlias = Annotated[str, Meta(max_length=300)]


class Finding(Message, frozen=True):
    """What one of a zone's replicas saw for itself of another."""

    accused: _Id
    witness: _Id
    zone: _Id
    offence: Offence
    detail: _Line
    time_ms: Annotated[int, Meta(ge=0, lt=2**46)]
    signature: Annotated[bytes, Meta(max_length=64)] = b""


class Verdict(Message, frozen=True):
    accused: _Id
    address: _Line
    zone: _Id
    corner: tuple[_Coordinate, _Coordinate, _Coordinate, _Coordinate]
    """Where to find that zone."""
    findings: Annotated[tuple[Finding, ...], Meta(min_length=2, max_length=32)]

    @property
    def time_ms(self) -> int:
        return max(each.time_ms for each in self.findings)
