"""`Append`, the one command that adds publications to a source's stream.

Every writer may have to send a batch twice, and it must be logged once. Writers differ in how the
stream can recognise a repeat, and that is what an append's `kind` says:

    kind            sent by                         a repeat is known by
    Sequenced       a publisher                     the sequences, which the publisher chose
    Keyed           the HTTP gateway                an idempotency key
    Forwarded       a bridge                        where each publication was first made
    Derived         a `publish_as` subscription     the offsets in that subscription's mailbox
    Transactional   a triple space's transaction    the transaction's id

All but the first leave the numbering to the stream, and take the source over from its publisher.

A large batch travels in parts (see `parts`), which count for nothing until their `Append` follows.
"""

from collections.abc import Awaitable, Callable
from random import Random
from typing import Annotated, Any, TypeAlias

from msgspec import Meta
from msgspec.structs import replace

from eventcloud.wire.codec import Message, Request
from eventcloud.wire.messages.dead_letters import Rejection
from eventcloud.wire.messages.fields import WholeNumber
from eventcloud.wire.messages.origins import Lineage, OriginName
from eventcloud.wire.messages.parts import PART_BYTES, deflated_parts
from eventcloud.wire.messages.publishing import StreamRequest
from eventcloud.wire.messages.spaces import Lease, TransactionId
from eventcloud.wire.security.tokens import Grant

_Hash: TypeAlias = Annotated[bytes, Meta(min_length=16, max_length=16)]


class Sequenced(Message, frozen=True, tag="sequenced"):
    """Publications `first` to `last`, from the publisher that opened the source in `epoch`."""

    epoch: int
    first: WholeNumber
    last: WholeNumber
    is_pipelined: bool = False
    """If so, it is answered once it is logged and all before it is committed. The next batch can
    then travel while this one is being committed."""


class Keyed(Message, frozen=True, tag="keyed"):
    """One publication. It is a repeat if the history has one with the same `key` or `event`."""

    key: _Hash
    """A hash of the request's idempotency key."""
    event: _Hash
    """A hash of the id that the event itself carries, if it has one."""
    digest: _Hash
    """A hash of the request, which tells a retry from another request under the same key."""


class Forwarded(Message, frozen=True, tag="forwarded"):
    """Publications that were first made in that source of another cloud, or of a broker."""

    cloud: OriginName
    source: OriginName
    arrivals: Annotated[list[tuple[WholeNumber, list[WholeNumber]]], Meta(min_length=1)]
    """For each publication, its sequence there and the digests of its pieces. What it adds to a
    graph is one piece, and what it removes is another. A bridge may bring only some of them."""
    stamps: list[WholeNumber] = []  # noqa: RUF012
    """Each publication's `Origin.stamp`, if any has one. It is part of the digests."""


class Derived(Message, frozen=True, tag="derived"):
    """The results in a mailbox at offsets in (`after`, `through`]. Only peers may send these."""

    mailbox: str
    after: int
    through: int
    lineages: list[Lineage]
    """One for each publication."""
    after_time: int = 0
    """They are committed after this time, so that no snapshot has them without their causes."""


class Transactional(Message, frozen=True, tag="transactional"):
    """A transaction's one publication. Logging it is what commits the transaction."""

    transaction: TransactionId
    leases: list[Lease]
    first_take_ms: WholeNumber | None


class Appended(Message, frozen=True):
    """The answer to an `Append`."""

    sequence: int = 0
    """By this sequence the stream has the batch, or has `known`. 0 for an aborted transaction."""
    is_new: bool = False
    """Whether this very request logged it."""
    differs: bool = False
    """For `Keyed`: the earlier publication with this key had another digest."""
    known: list[tuple[int, int]] = []  # noqa: RUF012
    """For `Forwarded`: the sequences and digests that came before. If any did, none was logged."""
    offset: int = 0
    """For `Derived`: the mailbox's results up to here are in the stream."""
    rejections: list[Rejection] = []  # noqa: RUF012
    """Of the batch's publications. A repeat of a `Forwarded` one is not told them again."""


class Append(StreamRequest[Appended], frozen=True):
    """Logs a batch of publications as the source's next, unless the stream has it already."""

    tag = "AppendBatch"
    kind: Sequenced | Keyed | Forwarded | Derived | Transactional
    data: bytes
    """The batch, packed by place. If it has leading parts, this is what follows them."""
    leading_parts: WholeNumber = 0
    upload: WholeNumber = 0
    """The number under which those were sent, unless the batch is `Sequenced`."""
    bookmark: str = ""
    """Kept with the source, for a publisher that restarts to find its place by."""
    seal: bytes = b""
    """If the batch is signed: see `proxies.signing.seals`. To a peer it is opaque."""
    grant: Grant | None = None
    parts_digest: bytes = b""
    """A digest of the leading parts, which the zone's leader sets once it has checked them."""
    rejections: list[Rejection] = []  # noqa: RUF012
    """The leader sets these too."""

    @property
    def count(self) -> int:
        """How many publications the batch holds."""
        match self.kind:
            case Sequenced(_, first, last):
                return last - first + 1
            case Forwarded(arrivals=each) | Derived(lineages=each):
                return len(each)
        return 1


class AppendAll(Request[list[Appended | None]], frozen=True):
    """Small appends of any sources. None stands for one that has to be sent by itself."""

    tag = "AppendAll"
    appends: list[Append]
    until_done: bool = False
    """Whether to answer only once they are stored and matched, as `AwaitProgress` does."""
    grant: Grant | None = None


class AppendPart(StreamRequest[None], frozen=True):
    """A leading part of the `Sequenced` batch that will end at sequence `last`."""

    tag = "AppendPart"
    epoch: int
    last: WholeNumber
    part: WholeNumber
    data: bytes
    grant: Grant | None = None
    deflated: bool = False


class UploadPart(StreamRequest[None], frozen=True):
    """A leading part of a batch that has no sequence yet. A random number ties the two together."""

    tag = "PostPart"
    upload: Annotated[int, Meta(ge=1, le=2**62)]
    part: WholeNumber
    data: bytes
    grant: Grant | None = None
    deflated: bool = False


async def send_append(
    call: Callable[[Any], Awaitable[Any]], append: Append, random: Random | None = None
) -> Appended:
    """Sends an append whose `data` is a whole batch. If that is large, it goes first, in parts.

    `random` is needed for any kind but `Sequenced`, to number the upload.
    """
    source, kind, grant = append.source, append.kind, append.grant
    if len(append.data) > PART_BYTES:
        upload = 1 + random.getrandbits(61) if random else 0
        for part, data in enumerate(deflated_parts(append.data)):
            await call(
                AppendPart(source, kind.epoch, kind.last, part, data, grant, deflated=True)
                if isinstance(kind, Sequenced)
                else UploadPart(source, upload, part, data, grant, deflated=True)
            )
        append = replace(append, data=b"", leading_parts=part + 1, upload=upload)
    appended: Appended = await call(append)
    return appended
