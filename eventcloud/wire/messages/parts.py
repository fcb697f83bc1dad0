"""The parts in which a large batch travels to its stream, and through that zone's log.

Each part is deflated alone and has its own checksum. So a broken connection costs one part, damage
is found in the part that has it, and no part may inflate to more than a part's size.
"""

import zlib
from collections.abc import Iterator

from eventcloud.errors import InputError, LimitError
from eventcloud.limits import MIB, Limits

PART_BYTES = MIB
_PACKING_OVERHEAD = 2
"""A batch packs to less than this many times its size as N-Quads, which clients check exactly."""


def deflated_parts(packed: bytes) -> Iterator[bytes]:
    """The batch in parts. Each is deflated only when it is taken."""
    view, starts = memoryview(packed), range(0, len(packed), PART_BYTES)
    return (zlib.compress(view[at : at + PART_BYTES], 1) for at in starts)


def inflated(data: bytes, part: int, limits: Limits) -> bytes:
    """Refuses a part that is damaged or too large, or that would make its batch too large."""
    check_packed_size(part * PART_BYTES + 1, limits)
    inflater = zlib.decompressobj()
    try:
        plain = inflater.decompress(data, PART_BYTES + 1)
    except zlib.error as error:
        raise InputError(f"part {part} of a publication is damaged ({error})") from None
    if len(plain) > PART_BYTES:
        raise LimitError(f"part {part} of a publication inflates to more than {PART_BYTES} bytes")
    if inflater.unused_data or not inflater.eof:
        raise InputError(f"part {part} of a publication is damaged (not one whole stream)")
    return plain


def check_packed_size(size_bytes: int, limits: Limits) -> None:
    limit = limits.publication_bytes
    if size_bytes > _PACKING_OVERHEAD * max(limit, MIB):
        raise LimitError(f"a publication is past the publication_bytes limit of {limit}")
