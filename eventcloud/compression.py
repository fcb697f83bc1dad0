"""zstd at its quickest ordinary level, for what peers store or put aside."""

import threading

import zstandard

_SMALL_BYTES = 64 * 1024


class _Contexts(threading.local):
    """Setting one up takes longer than a small frame does. A large one would leave it large."""

    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(1)


_contexts = _Contexts()


def compress(data: bytes) -> bytes:
    """The frame is copied, since the library's own keeps a buffer as large as the input."""
    compressor = _contexts.compressor if len(data) <= _SMALL_BYTES else zstandard.ZstdCompressor(1)
    return bytes(memoryview(compressor.compress(data)))


def decompress(frame: bytes) -> bytes:
    return zstandard.decompress(frame)
