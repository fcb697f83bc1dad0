"""zstd at its quickest ordinary level, for what peers store or put aside."""

import zstandard


def compress(data: bytes) -> bytes:
    """The frame is copied, since the library's own keeps a buffer as large as the input."""
    return bytes(memoryview(zstandard.compress(data, 1)))


def decompress(frame: bytes) -> bytes:
    return zstandard.decompress(frame)
