"""Where a signed batch's seal is kept: before the bookmark of its row in the history.

So it moves, is backed up, is replayed and expires with its batch. To a peer it is opaque bytes.
"""

_MARK = "\x1eseal "


def with_seal(bookmark: str, seal: bytes) -> str:
    return f"{_MARK}{seal.hex()} {bookmark}" if seal else bookmark


def seal_in(row_bookmark: str) -> bytes:
    return bytes.fromhex(row_bookmark.split(" ", 2)[1]) if row_bookmark.startswith(_MARK) else b""


def without_seal(row_bookmark: str) -> str:
    return row_bookmark.split(" ", 2)[2] if row_bookmark.startswith(_MARK) else row_bookmark
