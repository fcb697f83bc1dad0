"""The first message in each direction: who speaks, and which versions of the protocol it knows."""

from typing import Literal

import trio

from eventcloud.errors import ProtocolError, UnavailableError
from eventcloud.wire.codec import Message, decode, encode
from eventcloud.wire.messages.cloud import PeerId, PeerInfo
from eventcloud.wire.transport.framing import MAX_MESSAGE_BYTES, FrameReader, FrameWriter

PROTOCOL_VERSION = 3
OLDEST_PROTOCOL_VERSION = 3
"""Version 2 does not say which commands it can apply, and would drop their newer fields."""
_MAX_HELLO_BYTES = 4096


class ConnectionLostError(UnavailableError):
    """A connection could not be made, or broke. A request on it may or may not have been done."""


class MismatchError(ConnectionLostError):
    """The two sides do not have keys of the same cloud, so trying again cannot help."""


class Hello(Message, frozen=True):
    """What each side says first: its role, its cloud and the protocol versions that it speaks."""

    role: Literal["client", "peer", "tracker"]
    cloud: str = ""
    peer: PeerInfo | None = None
    oldest_version: int = OLDEST_PROTOCOL_VERSION
    version: int = PROTOCOL_VERSION
    needs_tls: bool = False
    """All that a server with keys says to a caller without them."""
    seeks: PeerId = ""
    """Whom a peer means to call. It hangs up on anyone else who has that address by now."""


async def shake_hands(stream: trio.abc.Stream, ours: Hello) -> tuple[Hello, FrameReader]:
    """Exchanges hellos. Returns the other side's, and a reader that holds whatever followed it."""
    writer, reader = FrameWriter(), FrameReader(_MAX_HELLO_BYTES)
    writer.put(encode(ours))
    try:
        await stream.send_all(writer.take())
        while (greeting := next(reader.messages(), None)) is None:
            data = await stream.receive_some()
            if not data:
                raise ConnectionLostError("the connection was closed")
            reader.feed(data)
    except trio.BrokenResourceError:
        raise ConnectionLostError("the connection was reset") from None
    theirs = decode(greeting, Hello)
    if theirs.needs_tls:
        raise MismatchError(
            "it uses TLS; give the cloud's keys: --keys (keys=) or $EVENTCLOUD_KEYS"
        )
    if max(ours.oldest_version, theirs.oldest_version) > min(ours.version, theirs.version):
        raise ProtocolError(
            f"the other side speaks protocol versions {theirs.oldest_version} to {theirs.version}, "
            f"and this side {ours.oldest_version} to {ours.version}"
        )
    reader.max_message_bytes = MAX_MESSAGE_BYTES
    return theirs, reader
