"""Peers that misbehave. Each runs the production code, and tampers with what that takes and sends.

A cheat has its own key and all that it has ever been sent. Cheats collude: they tell the same lies,
and divide the honest members in the same way.
"""

from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from random import Random
from typing import Any

import trio
from msgspec.structs import replace

from eventcloud.peers.byzantine.agreement.messages import (
    Ballot,
    Block,
    Certified,
    Equivocation,
    Link,
    Proposal,
    RelayedRequest,
    Report,
    Vote,
)
from eventcloud.peers.byzantine.commands import ChainPosition, Offer, Probed, ReadZone
from eventcloud.peers.byzantine.machine.exchange import envelopes
from eventcloud.peers.byzantine.machine.messages import Letter, TaskResult
from eventcloud.peers.byzantine.peer import ByzantinePeer
from eventcloud.simulations.byzantine.world import ByzantineWorld
from eventcloud.simulations.faults.workload.queries import STAMP
from eventcloud.wire.byzantine import Description, Push, SignedRequest, Submit
from eventcloud.wire.codec import Request, decode, encode
from eventcloud.wire.messages.subscribing import Credit
from eventcloud.wire.security.credentials import Credentials, Vouched
from eventcloud.wire.transport.connection import Connection

KINDS = "equivocate", "forge", "omit", "replay", "stall", "lie"
_FAR = 10**9

_Call = Callable[[str, Request[Any]], Awaitable[object]]
_Answer = Callable[[Connection, Request[Any], Any], Awaitable[object]]


@dataclass
class Gang:
    """What the cheats of one run share."""

    world: ByzantineWorld
    kinds: dict[str, float]
    """The chance of each kind of misbehaviour, whenever there is an occasion for it."""
    is_active: bool = False
    answers: dict[str, bytes] = field(default_factory=dict)
    """By tag, the answer to some earlier request."""
    lies: dict[bytes, bytes] = field(default_factory=dict)
    requests: deque[SignedRequest] = field(default_factory=lambda: deque(maxlen=200))
    letters: deque[SignedRequest] = field(default_factory=lambda: deque(maxlen=2))
    """False ones, not signed yet."""
    messages: deque[Request[None]] = field(default_factory=lambda: deque(maxlen=200))
    mailboxes: dict[str, None] = field(default_factory=dict)
    twins: dict[bytes, Block] = field(default_factory=dict)
    """By the digest of a block, the one that some members were shown in its place."""

    def __post_init__(self) -> None:
        self.random: Random = self.world.random_for("cheats")

    def does(self, kind: str) -> bool:
        if is_done := self.is_active and self.random.random() < self.kinds.get(kind, 0):
            self.world.trace.add("cheats", kind, 1)
        return is_done

    def signed_by_all(self, draft: SignedRequest) -> SignedRequest:
        """With several zones they are more than f, though not in any one."""
        keys = map(self.world.credentials_of, self.world.cheats)
        return draft.signed_by([(each.credential, each.sign(draft.statement)) for each in keys])

    def corrupt(self, peer: ByzantinePeer, credentials: Credentials) -> None:
        cheat, pool = _Cheat(self, peer, credentials), peer.chain.core.pool
        for holder, name, wrapper in (
            (peer, "answer", cheat.answer),
            (peer.links, "tell", cheat.tell),
            (peer.links, "call", cheat.call),
            (peer.chain, "announce", cheat.announce),
            (pool, "first_block", cheat.first_block),
            (credentials, "vouch", cheat.vouch),
        ):
            honest = getattr(type(holder), name).__get__(holder)
            object.__setattr__(holder, name, partial(wrapper, honest))


@dataclass
class _Cheat:
    """Each public method stands in for the peer's own of that name, which it is given first."""

    gang: Gang
    peer: ByzantinePeer
    credentials: Credentials

    # Towards other peers

    def tell(self, tell: Callable[..., None], to: str, message: Any, **how: bool) -> None:
        gang = self.gang
        gang.messages.append(message)
        if gang.does("omit"):
            return
        sent = self._twisted(to, message) if isinstance(message, Proposal | Ballot) else [message]
        if gang.does("replay"):
            sent += [gang.random.choice(gang.messages), *map(RelayedRequest, self._old_requests())]
        if gang.does("stall"):
            gang.world.tasks.start_soon(self._tell_later, partial(tell, to), sent)
        else:
            for each in sent:
                tell(to, each, **how)

    async def call(self, call: _Call, to: str, request: Request[Any]) -> object:
        """It offers another zone a false letter, or its own a false result, as all cheats do."""
        gang = self.gang
        if isinstance(request, Offer) and gang.does("omit"):
            return None
        if isinstance(request, Offer) and gang.does("forge"):
            true, zone = request.envelope, self.credentials.grant.zone
            lie = TaskResult([]) if true.zone == zone else Letter(_FAR, true.number, [])
            (envelope,) = envelopes(true.zone, true.number, lie)
            draft = SignedRequest.of_zone(zone, envelope)
            signature = self.credentials.sign(draft.statement)
            gang.requests.append(draft.signed_by([(request.credential, signature)] * 2))
            gang.letters.append(draft)
            request = Offer(envelope, request.credential, signature)
        return await call(to, request)

    async def _tell_later(self, tell: Callable[[Any], None], messages: list[Any]) -> None:
        await trio.sleep(self.gang.random.uniform(0.2, 1.2))
        for each in messages:
            tell(each)

    def _twisted(self, to: str, message: Proposal | Ballot) -> list[Request[None]]:
        """Shows one side of the members another block, and then votes for whichever each saw."""
        gang, vote, members = self.gang, message.vote, self.peer.chain.roster.leaders
        if isinstance(message, Proposal) and gang.does("equivocate"):
            gang.twins[vote.digest] = replace(message.block, time_ms=message.block.time_ms + 1)
        if vote.phase == "change":  # it hides its lock
            bare = Ballot(self._signed(vote, digest=b"", locked_round=-1))
            return [bare if gang.does("equivocate") else message]
        twin = gang.twins.get(vote.digest)
        is_misled = twin and Random(f"{to} {vote.height}").random() < 0.5
        if twin and is_misled:
            vote = self._signed(vote, digest=twin.digest)
            message = replace(message, vote=vote)
            message = (
                replace(message, block=twin) if isinstance(message, Proposal) else Ballot(vote)
            )
        sent: list[Request[None]] = [message]
        if twin:
            sent.append(Ballot(self._signed(vote, phase="commit")))
        if gang.does("forge"):
            sent += (Ballot(self._signed(vote, phase="commit", voter=each)) for each in members)
            sent.append(Ballot(self._signed(vote, phase="change", round=vote.round + 1000)))
        return sent

    def _signed(self, vote: Vote, **changes: Any) -> Vote:
        """With the cheat's own key, whoever the voter is said to be."""
        vote = replace(vote, **changes)
        seats = {each.id: each.report for each in self.peer.chain.roster.members}
        if vote.voter != self.credentials.grant.id and (report := seats.get(vote.voter)):
            vote = replace(vote, incarnation=report.incarnation)
        return replace(vote, signature=self.credentials.sign(vote.statement))

    def first_block(self, first_block: Callable[[], list[SignedRequest]]) -> list[SignedRequest]:
        """As the leader it adds old or forged requests, or leaves one client's out."""
        gang, requests = self.gang, first_block()
        if gang.does("omit"):
            requests = [
                r for r in requests if r.credential != "publisher-1"
            ] or self._old_requests()
        if gang.does("replay"):
            requests = [*self._old_requests(), *requests, *requests[:1]]
        if gang.does("forge"):
            forged = [*map(self._forged, self._old_requests())]
            requests = [
                *requests,
                *gang.random.choice([forged, [*map(gang.signed_by_all, gang.letters)]]),
            ]
        return requests or first_block()

    def _old_requests(self) -> list[SignedRequest]:
        return self.gang.random.sample(self.gang.requests, min(2, len(self.gang.requests)))

    def _forged(self, request: SignedRequest) -> SignedRequest:
        payload = request.payload.replace(STAMP.encode(), STAMP.upper().encode())
        forged = replace(request, number=request.number + 1000, payload=payload)
        own = replace(forged, signature=self.credentials.sign(("request", forged.digest)))
        return self.gang.random.choice([forged, own])

    def announce(self, announce: Callable[[Request[Any]], None], request: Request[Any]) -> None:
        """It praises its own links, slanders the others, and frames one of them."""
        gang, roster = self.gang, self.peer.chain.roster
        others = [each for each in roster.leaders if each not in gang.world.cheats]
        if isinstance(request, Report) and gang.does("forge"):
            links = dict.fromkeys(request.links, Link(0, _FAR))
            slander = {"away": others, "slow": others[0], "lapsed": list(gang.mailboxes)}
            request = replace(request, links=links, **slander)
            vote = Vote("commit", roster.height, 0, b"", -1, others[0], "")
            announce(Equivocation((self._signed(vote), self._signed(vote, digest=b"other"))))
        if not isinstance(request, Equivocation):
            announce(request)

    # Towards whoever asks

    async def answer(
        self, answer: _Answer, connection: Connection, request: Request[Any], target: Any
    ) -> object:
        """It answers a client at once, with what was true for an earlier request."""
        gang, signed = self.gang, request.request if isinstance(request, Submit) else None
        if signed and signed.tag == Credit.tag:
            gang.mailboxes |= dict.fromkeys(decode(signed.payload, Credit).offsets)
        elif signed:
            gang.requests.append(signed)
            if signed.tag in gang.answers and (signed.digest in gang.lies or gang.does("lie")):
                lie = gang.lies.setdefault(signed.digest, gang.answers[signed.tag])
                return self.credentials.vouch(("answer", signed.digest), lie)
        elif isinstance(request, ReadZone | Offer) and gang.does("lie"):
            return self._lie_to_zone(request)
        if gang.does("stall"):
            await trio.sleep(gang.random.uniform(0, 3))
        true = await answer(connection, request, target)
        if signed and isinstance(true, Vouched):
            gang.answers[signed.tag] = true.body
        if isinstance(request, ReadZone) and isinstance(true, Vouched):
            gang.answers[request.kind] = true.body
        if isinstance(true, Probed) and gang.does("lie"):
            return Probed(ChainPosition(_FAR, _FAR, _FAR, "has left"), 0, true.cards)
        if isinstance(true, list) and gang.does("forge"):
            return [self._with_other_block(each) for each in true]
        return true

    def _lie_to_zone(self, request: ReadZone | Offer) -> Vouched | None:
        """That it has a letter, or that the zone holds what it held at an earlier read."""
        if isinstance(request, Offer):
            return None
        return self.credentials.vouch(request.topic, self.gang.answers.get(request.kind, b"\xf6"))

    def _with_other_block(self, decided: Certified) -> Certified:
        block = replace(decided.block, time_ms=decided.block.time_ms + 1)
        return Certified(block, [self._signed(v, digest=block.digest) for v in decided.votes])

    def vouch(self, vouch: Callable[..., Vouched], topic: tuple[Any, ...], body: bytes) -> Vouched:
        """It signs false notifications, members and checkpoints."""
        if topic[0] in ("push", "describe", "checkpoint") and self.gang.does("lie"):
            if topic[0] == "push":
                push = decode(body, Push)
                twice = [replace(b, notifications=2 * b.notifications[::-1]) for b in push.batches]
                body = encode(replace(push, batches=twice))
            elif topic[0] == "describe":
                true = decode(body, Description)
                view = replace(true.view, epoch=_FAR, members=tuple(self.gang.world.cheats))
                body = encode(Description(view, _FAR, true.cards[:1]))
            else:
                body = body.replace(b"urn:sim:", b"urn:lie:")
        return vouch(topic, body)
