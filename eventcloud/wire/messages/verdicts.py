"""The evidence on which a peer is barred from the cloud for cheating.

It names no user's data, because any reader of the cloud's status may see it.
"""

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
    """One replica's signed statement that another replica of the same zone failed its audits."""

    accused: _Id
    accuser: _Id
    zone: _Id
    offence: Offence
    detail: _Line
    time_ms: Annotated[int, Meta(ge=0, lt=2**46)]
    signature: Annotated[bytes, Meta(max_length=64)] = b""


class Verdict(Message, frozen=True):
    """Enough findings against one peer, from one zone's voters, for every peer to bar it."""

    accused: _Id
    address: _Line
    zone: _Id
    corner: tuple[_Coordinate, _Coordinate, _Coordinate, _Coordinate]
    """A point in that zone, so that a peer can look it up and check who its voters are."""
    findings: Annotated[tuple[Finding, ...], Meta(min_length=2, max_length=32)]

    @property
    def time_ms(self) -> int:
        return max(each.time_ms for each in self.findings)
