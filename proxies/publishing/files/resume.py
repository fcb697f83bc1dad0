"""The record of what a source has sent of which files, by which publishing can be resumed.

The record is the source's *bookmark*: a text that the cloud stores atomically with the source's
last publication. So it is always exact, however the publisher died. Any other publisher of the
source overwrites the bookmark, so a record that can be read tells of all that followed its start.
"""

import secrets
from contextlib import suppress
from hashlib import blake2b
from typing import TypeAlias

from msgspec import DecodeError, Struct, field, json

from eventcloud.errors import InputError
from eventcloud.rdf.terms import Quad

REMEMBERED_FILES = 64
ENCRYPTED_CHANGED = (
    "its encrypted literals have changed, or it was sent with another resume.key, "
    "as from another account or machine."
)
_DIGEST_BYTES = 8


def digest(text: str, key: bytes = b"") -> str:
    data = text.encode(errors="surrogateescape")
    return blake2b(data, digest_size=_DIGEST_BYTES, key=key).hexdigest()


class CannotResumeError(InputError):
    """It cannot be told what is left to send, so resuming could repeat or lose events."""

    def __init__(self, name: str, cause: str) -> None:
        super().__init__(f"cannot resume {name}: {cause}\nWithout resuming, all of it is sent.")


class FilePosition(Struct, array_like=True):
    """How far one file, or stdin, has been sent. By default it is the start of a new one."""

    blank_scope: str = field(default_factory=lambda: secrets.token_hex(16))
    """Used again on a resume, so that a blank node stays one node across the interruption."""
    opening: str = ""
    """A digest of its first quad, by which it is found if it has been moved."""
    sent: int = 0
    """Events of a file. Quads of stdin, whose events depend on when the lines arrived."""
    digest: str = ""
    """`plain_digest`, then `keyed_digest`. They show whether what was sent has changed since."""
    leftovers: str = ""
    """A digest of the triples that splitting left over, which stay last as a file grows."""

    @property
    def plain_digest(self) -> str:
        """A running digest of what was sent, but for its encrypted literals."""
        return self.digest[: 2 * _DIGEST_BYTES]

    @property
    def keyed_digest(self) -> str:
        """A running digest of the encrypted literals. Empty if there were none."""
        return self.digest[2 * _DIGEST_BYTES :]

    def has_other_literals(self, sent: "FilePosition") -> bool:
        """Whether its encrypted literals differ from those recorded for the same position."""
        return sent.keyed_digest not in ("", self.keyed_digest)


FileEvent: TypeAlias = tuple[list[Quad], str, FilePosition]
"""An event, the key of its file, and the position in that file after the event."""


class ResumeRecord(Struct, tag="publish 1"):
    """The positions of the files that a source has sent most recently."""

    is_complete: bool
    """Whether the source has published nothing but what the positions tell of."""
    positions: dict[str, FilePosition] = field(name="marks", default_factory=dict)
    """By each file's key, which is a digest of its path. The latest is last."""
    file_list: str = field(name="command", default="")
    """A digest of the list of files that the latest run was given."""

    @classmethod
    def read(cls, bookmark: str, sequence: int) -> "ResumeRecord":
        """The record in a source's bookmark, or else an empty one."""
        with suppress(DecodeError):
            return json.decode(bookmark, type=cls)
        return cls(is_complete=sequence == 0)

    def remember(self, key: str, position: FilePosition) -> None:
        """Notes a file's position, and forgets the oldest file if there are too many."""
        self.positions.pop(key, None)
        self.positions[key] = position
        if len(self.positions) > REMEMBERED_FILES:
            del self.positions[next(iter(self.positions))]
            self.is_complete = False

    def bookmark(self) -> str:
        return json.encode(self).decode()
