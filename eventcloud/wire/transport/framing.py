"""Cuts messages into frames of bounded size for a byte stream, and joins them again.

No I/O happens here.

A frame is a flags byte, a 32-bit length and that many bytes. Messages wait in two queues, each in
order. Quick messages fit one frame and overtake bulk ones, which are cut into frames: a heartbeat
never waits behind more than one frame of a large publication.
"""

import struct
from collections import deque
from collections.abc import Iterator

from eventcloud.errors import LimitError, ProtocolError
from eventcloud.limits import MIB

MAX_FRAME_BYTES = MIB
MAX_MESSAGE_BYTES = 160 * MIB
_MAX_QUICK_BYTES = 64 * 1024
_BULK_FRAME_BYTES = 64 * 1024
"""What a heartbeat may have to wait for: half a second at 1 Mbit/s."""

_HEADER = struct.Struct(">BI")
_QUICK, _BULK_PART, _BULK_END = 0xE0, 0xE1, 0xE2


class FrameWriter:
    """Queues outgoing messages, and gives the bytes to send."""

    def __init__(self) -> None:
        self._quick: list[bytes] = []
        self._bulk: deque[memoryview] = deque()
        self.queued_bytes = self.quick_bytes = 0

    def put(self, message: bytes, *, bulk: bool = False) -> None:
        """Queues a message. `bulk` keeps even a small one in order with the large ones."""
        if len(message) > MAX_MESSAGE_BYTES:
            raise LimitError(f"a message is past the limit of {MAX_MESSAGE_BYTES // MIB} MiB")
        self.queued_bytes += len(message)
        if bulk or len(message) > _MAX_QUICK_BYTES:
            self._bulk.append(memoryview(message))
        else:
            self._quick.append(message)
            self.quick_bytes += len(message)

    def take(self) -> bytes:
        """The next bytes to send: all quick messages, then at most a frame's worth of bulk."""
        frames: list[tuple[int, bytes | memoryview]] = [(_QUICK, body) for body in self._quick]
        self._quick.clear()
        self.quick_bytes = 0
        room = _BULK_FRAME_BYTES
        while self._bulk and room:
            body = self._bulk.popleft()
            if len(body) > room:
                self._bulk.appendleft(body[room:])
            frames.append((_BULK_PART if len(body) > room else _BULK_END, body[:room]))
            room -= min(room, len(body))
        self.queued_bytes -= sum(len(body) for _, body in frames)
        return b"".join(
            [part for flags, body in frames for part in (_HEADER.pack(flags, len(body)), body)]
        )


class FrameReader:
    """Takes the bytes that arrive, and gives the messages in them."""

    def __init__(self, max_message_bytes: int = MAX_MESSAGE_BYTES) -> None:
        self.max_message_bytes = max_message_bytes
        self._buffer = bytearray()
        self._bulk = bytearray()

    @property
    def is_within_message(self) -> bool:
        """Whether one has begun to arrive, and is not complete."""
        return bool(self._buffer or self._bulk)

    def feed(self, data: bytes | bytearray) -> None:
        self._buffer += data

    def messages(self) -> Iterator[bytes]:
        """The messages now complete. A bad frame is refused on its header alone."""
        while len(self._buffer) >= _HEADER.size:
            flags, length = _HEADER.unpack_from(self._buffer)
            if flags not in (_QUICK, _BULK_PART, _BULK_END):
                raise ProtocolError("the other side does not speak eventcloud's protocol")
            if length > min(MAX_FRAME_BYTES, self.max_message_bytes - len(self._bulk)):
                raise ProtocolError(f"a frame of {length} bytes is past the limit")
            end = _HEADER.size + length
            if len(self._buffer) < end:
                return
            body = self._buffer[_HEADER.size : end]
            del self._buffer[:end]
            if flags == _QUICK:
                yield bytes(body)
                continue
            self._bulk += body
            if flags == _BULK_END:
                body, self._bulk = self._bulk, bytearray()
                yield bytes(body)
