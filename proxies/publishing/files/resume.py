"""What a source has sent of which files, kept in its bookmark for `publish --resume`.

The cloud stores the bookmark atomically with the source's last publication, so it is always exact.
Any other publisher of the source overwrites it, so one that can be read tells of all that followed.
"""

from contextlib import suppress
from hashlib import blake2b

from msgspec import DecodeError, Struct, json

from eventcloud.rdf.terms import Quad
from eventcloud.rdf.writing import nquads

REMEMBERED_FILES = 64


def digest(text: str) -> str:
    return blake2b(text.encode(errors="surrogateescape"), digest_size=8).hexdigest()


def extended(earlier: str, quads: list[Quad]) -> str:
    """A running digest."""
    return digest(earlier + nquads(quads))


class Mark(Struct, array_like=True):
    """How far one input has been sent."""

    blank_scope: str
    """Used again on a resume, so that a blank node stays one node across the interruption."""
    opening: str = ""
    """A digest of its first quad, by which it is found if it has been moved."""
    sent: int = 0
    """Events of a file. Quads of a stream, whose events depend on when the lines arrived."""
    digest: str = ""
    leftovers: str = ""
    """A digest of the triples that --split-on left over, which stay last as a file grows."""


class Ledger(Struct, tag="publish 1"):
    is_complete: bool
    """Whether the source has published nothing but what the marks tell of."""
    marks: dict[str, Mark] = {}
    """By a digest of the file's path, the latest last."""
    command: str = ""
    """A digest of the files that the latest command was given."""

    @classmethod
    def read(cls, bookmark: str, sequence: int) -> "Ledger":
        with suppress(DecodeError):
            return json.decode(bookmark, type=cls)
        return cls(is_complete=sequence == 0)

    def remember(self, key: str, mark: Mark) -> None:
        self.marks.pop(key, None)
        self.marks[key] = mark
        if len(self.marks) > REMEMBERED_FILES:
            del self.marks[next(iter(self.marks))]
            self.is_complete = False

    def bookmark(self) -> str:
        return json.encode(self).decode()
