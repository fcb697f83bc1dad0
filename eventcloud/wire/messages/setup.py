"""A cloud's set-up: the documents and declarations that `apply` stores, and the bridges' states.

It is one value, which the settings name by its digest. Subscriptions, expiry rules and the settings
themselves are kept where they always are.
"""

import zlib
from hashlib import sha256
from typing import Any, Literal

from eventcloud.limits import MIB
from eventcloud.wire.codec import Message, Request, decode, encode
from eventcloud.wire.messages.fields import fits_source

MOST_SETUP_BYTES = 8 * MIB
"""Of all its text together."""
CACHED_FOR_S = 0.5
"""How long a client may go on using a template or a context. A change waits that out."""


class SourceShapes(Message, frozen=True):
    """SHACL, as Turtle, for the sources whose names fit one of the patterns."""

    shapes: str
    sources: tuple[str, ...]

    def covers(self, source: str) -> bool:
        return any(fits_source(pattern, source) for pattern in self.sources)


class Setup(Message, frozen=True):
    contexts: dict[str, str] = {}  # noqa: RUF012
    """JSON-LD contexts, by URL."""
    templates: dict[str, str] = {}  # noqa: RUF012
    shapes: dict[str, SourceShapes] = {}  # noqa: RUF012
    bridges: dict[str, dict[str, Any]] = {}  # noqa: RUF012
    """Each with its keys as in the file. Only proxies read these."""
    subscriptions: dict[str, dict[str, Any]] = {}  # noqa: RUF012
    """The keys of declared subscriptions that their mailboxes cannot give back."""
    site: str = ""
    """Sets its bridges' positions apart from other clouds' at a broker, even after a restore."""
    cloud: str = ""
    """The one that may run its bridges. A restored copy must not take the original's messages."""

    def packed(self) -> bytes:
        return b"" if self == Setup() else zlib.compress(encode(self))

    @classmethod
    def unpacked(cls, packed: bytes) -> "Setup":
        if not packed:
            return cls()
        return decode(zlib.decompressobj().decompress(packed, 2 * MOST_SETUP_BYTES), cls)


def digest_of_setup(packed: bytes) -> str:
    return sha256(packed).hexdigest()[:32] if packed else ""


class StoredSetup(Message, frozen=True):
    digest: str
    packed: bytes | None
    """None if the asker has it, or if it was lost with a zone that was recovered empty."""


class GetSetup(Request[StoredSetup], frozen=True):
    tag = "GetSetup"
    known: str | None = None
    """The digest of the one that the asker has."""


class ChangeSetup(Request[None], frozen=True):
    """Replaces the set-up, unless that is no longer the one with the digest `before`."""

    tag = "ChangeSetup"
    packed: bytes
    before: str


class GetDocument(Request[tuple[str, str | None]], frozen=True):
    """A template's text by its name, or a JSON-LD context's by its URL, with a digest of it.

    The text is None if that digest is `known`. A context that is not stored is fetched, if the peer
    may call its host.
    """

    tag = "GetDocument"
    kind: Literal["template", "context"]
    name: str
    known: str = ""


BridgePhase = Literal[
    "running", "retrying", "failed", "starting", "not allowed", "not running", "paused"
]
"""In the order in which one runner's word counts for more than another's."""


class BridgeState(Message, frozen=True):
    phase: BridgePhase
    error: str = ""
    forwarded: int = 0
    dead_letters: int = 0
    """These two count from when this process took the bridge on."""


class ReportBridges(Request[None], frozen=True):
    """What one process that runs declared bridges has to say of them. It is kept only briefly."""

    tag = "ReportBridges"
    runner: str
    setup: str
    """The digest of the set-up that it runs."""
    states: dict[str, BridgeState]


class GetBridgeReports(Request[list[ReportBridges]], frozen=True):
    tag = "GetBridgeReports"
