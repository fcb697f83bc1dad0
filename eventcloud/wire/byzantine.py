"""What clients and the replicas of a Byzantine cloud say to each other.

A client signs each ordinary request, and sends it to every member of a zone. It believes an answer
once f+1 of them have signed the same one. docs/internals/byzantine.md has the argument.
"""

from contextlib import suppress
from functools import cached_property
from typing import Annotated, Any, Self

from msgspec import Meta
from msgspec.structs import replace

from eventcloud import errors
from eventcloud.errors import Error, InputError, ProtocolError
from eventcloud.limits import Limits
from eventcloud.wire.codec import Message, Request, decode, encode, request_from
from eventcloud.wire.messages.fields import WholeNumber
from eventcloud.wire.messages.subscribing import NotificationBatch
from eventcloud.wire.security.credentials import Credentials, Tally, Vouched, digest_of
from eventcloud.wire.security.tokens import KeyedGrant
from eventcloud.wire.transport.addresses import split_address

_MOST_CARDS = 256
_THINNEST_BYTES_PER_S = 125_000


def spreading_s(size_bytes: int, faults: int) -> float:
    """The time to allow one machine for sending so much to each of a zone's members.

    Giving up sooner and sending it again would only crowd a thin link further.
    """
    return size_bytes * (3 * faults + 1) / _THINNEST_BYTES_PER_S


class SignedRequest(Message, frozen=True, dict=True):
    """A request that only the holder of that credential can have made, or f+1 of that zone."""

    credential: str
    session: Annotated[bytes, Meta(max_length=16)]
    number: WholeNumber
    """A session's requests are numbered, so that none is executed twice."""
    floor: WholeNumber
    """The session has given up those below this, which must not be executed any more."""
    base: WholeNumber
    """A height that its maker knew of. That far back, replicas must still remember the session."""
    tag: Annotated[str, Meta(max_length=40)]
    payload: bytes
    signature: Annotated[bytes, Meta(max_length=4096)] = b""
    """A zone's is an encoded list of its signers' credentials and signatures."""
    zone: WholeNumber | None = None

    @classmethod
    def of(
        cls, maker: Credentials, place: tuple[bytes, int, int, int], request: Request[Any]
    ) -> Self:
        """`place` is its session, number, floor and base."""
        draft = cls(maker.credential, *place, request.tag, encode(request))
        return replace(draft, signature=maker.sign(draft.statement))

    @classmethod
    def of_zone(cls, zone: int, request: Request[Any]) -> Self:
        """Not signed yet. The request itself has to make a repeat harmless."""
        return cls("", b"", 0, 0, 0, request.tag, encode(request), zone=zone)

    def signed_by(self, signers: list[tuple[str, bytes]]) -> Self:
        return replace(self, signature=encode(signers))

    @property
    def statement(self) -> tuple[str, bytes]:
        return "request", self.digest

    @cached_property
    def digest(self) -> bytes:
        head = self.credential, self.session, self.number, self.floor, self.base, self.tag
        return digest_of(encode((*head, self.zone)), self.payload)

    def is_authentic(self, credentials: Credentials) -> bool:
        if self.zone is None:
            return self._signer(credentials, self.credential, self.signature) is not None
        with suppress(ProtocolError):
            tally = Tally(credentials.faults)
            for each in decode(self.signature, list[tuple[str, bytes]])[: tally.needed]:
                signer = self._signer(credentials, *each)
                if signer and signer.is_replica and tally.add(signer.id, signer.zone):
                    return signer.zone == self.zone
        return False

    def _signer(
        self, credentials: Credentials, credential: str, signature: bytes
    ) -> KeyedGrant | None:
        grant = credentials.grant_of(credential)
        return (
            grant if grant and credentials.is_signed(self.statement, grant.key, signature) else None
        )

    def opened(self) -> Request[Any]:
        return request_from(self.tag, decode(self.payload, list[Any]))


class Card(Message, frozen=True):
    """Where a peer listens. It travels as a `Vouched` of that peer, on the topic "card"."""

    address: str
    revision: int


class View(Message, frozen=True):
    """What a client has to know of one zone."""

    cloud: str
    epoch: int
    """Rises with each change of the members or of the settings."""
    members: tuple[str, ...]
    limits: Limits


class Description(Message, frozen=True):
    view: View
    height: int
    """Of the last block that the replica has executed."""
    cards: list[Vouched]


class Describe(Request[Vouched], frozen=True):
    """Asks one peer for its `Description`, on the topic ("describe", nonce)."""

    tag = "Describe"
    nonce: bytes


class Answer(Message, frozen=True):
    """What a request gave. Honest replicas all give the same bytes."""

    height: int
    epoch: int
    error: str
    """The class of the error, if it is one. The reply is then its message."""
    reply: bytes


def named_error(error: Error) -> tuple[str, str]:
    """The nearest of its classes that clients know, and its text."""
    name = next(each.__name__ for each in type(error).__mro__ if hasattr(errors, each.__name__))
    return name, str(error).encode(errors="replace").decode()


def error_from(name: str, text: str) -> Error:
    kind: type[Error] = getattr(errors, name, Error)
    return kind(text)


class Submit(Request[Vouched], frozen=True):
    """Has a `SignedRequest` ordered and executed. Gives its `Answer`, on ("answer", its digest)."""

    tag = "Submit"
    request: SignedRequest


class Push(Message, frozen=True):
    """One replica's answer to a `Credit`."""

    reader: str
    height: int
    batches: list[NotificationBatch]


class Pushed(Request[None], frozen=True):
    """A `Push`, on the topic ("push", the id of the reader's token). It is not answered."""

    tag = "Pushed"
    push: Vouched


class Cards:
    """The latest card of each peer. Only the peer itself can have signed one."""

    def __init__(self, credentials: Credentials) -> None:
        self.known: dict[str, Card] = {}
        self.signed: dict[str, Vouched] = {}
        self.zones: dict[str, int] = {}
        self._credentials = credentials

    def learn(self, cards: list[Vouched]) -> None:
        for each in cards[:_MOST_CARDS]:
            if each not in self.signed.values():
                with suppress(ProtocolError, InputError):
                    self._take(each)

    def _take(self, signed: Vouched) -> None:
        if len(signed.body) < 400 and (grant := self._credentials.voucher_of(("card",), signed)):
            peer, card = grant.id, decode(signed.body, Card)
            split_address(card.address)
            if peer not in self.known or card.revision > self.known[peer].revision:
                self.known[peer], self.signed[peer], self.zones[peer] = card, signed, grant.zone
