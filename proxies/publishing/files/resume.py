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


def digest(text: str) -> str:
    return blake2b(text.encode(errors="surrogateescape"), digest_size=8).hexdigest()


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
    """A running digest of what was sent, which shows whether that part has changed since."""
    leftovers: str = ""
    """A digest of the triples that splitting left over, which stay last as a file grows."""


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
