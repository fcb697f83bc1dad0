"""Collects the signatures on what a zone offers, and has it ordered once it has f+1."""

from collections import Counter

import trio

from eventcloud.errors import ProtocolError, UnavailableError
from eventcloud.limits import MIB
from eventcloud.peers.byzantine.answers import Answers
from eventcloud.peers.byzantine.commands import Offer
from eventcloud.peers.byzantine.execution import Execution
from eventcloud.peers.byzantine.log import ByzantineLog
from eventcloud.peers.byzantine.machine import exchange
from eventcloud.wire.byzantine import SignedRequest, spreading_s
from eventcloud.wire.messages.cloud import PeerId
from eventcloud.wire.security.credentials import Credentials

_BYTES_FROM_ONE = 64 * MIB
_ORDERED_WITHIN_S = 10.0


class Receiver:
    """It holds a signature only while its sender waits, so a cheat's offers cannot pile up."""

    def __init__(
        self, chain: ByzantineLog, execution: Execution, answers: Answers, credentials: Credentials
    ) -> None:
        self._chain, self._execution, self._answers = chain, execution, answers
        self._credentials = credentials
        self._signatures: dict[bytes, dict[PeerId, tuple[str, bytes]]] = {}
        """By digest and signer, each with its credential."""
        self._bytes_from: Counter[PeerId] = Counter()

    async def take(self, caller: PeerId, offer: Offer) -> None:
        """Returns once this zone's log has the envelope."""
        credentials, envelope = self._credentials, offer.envelope
        if not (grant := credentials.grant_of(offer.credential)) or grant.id != caller:
            raise ProtocolError("a peer may offer only what it has signed itself")
        state = await self._execution.until(bool)
        if exchange.is_taken(state, grant.zone, envelope.number):
            return
        draft = SignedRequest.of_zone(grant.zone, envelope)
        if not credentials.is_signed(draft.statement, grant.key, offer.signature):
            raise ProtocolError("the offer's signature is wrong")
        if not self._chain.core.is_voter or self._bytes_from[caller] > _BYTES_FROM_ONE:
            raise UnavailableError("this peer has no vote, or no room")
        signatures = self._signatures.setdefault(draft.digest, {})
        signatures[caller] = offer.credential, offer.signature
        self._bytes_from[caller] += len(draft.payload)
        try:
            is_ordered = self._answers.is_executed(draft.digest) or self._chain.has_decided(draft)
            if len(signatures) > credentials.faults and not is_ordered:
                enough = list(signatures.values())[: credentials.faults + 1]
                self._chain.submit(draft.signed_by(enough), f"zone {grant.zone}", is_peer=False)
            # The other signers may still be sending it, and then the leader has to.
            sending_s = 2 * spreading_s(len(draft.payload), credentials.faults)
            with trio.move_on_after(_ORDERED_WITHIN_S + sending_s):
                await self._answers.wait(draft.digest)
                return
            raise UnavailableError("the envelope was not ordered in time")
        finally:
            self._bytes_from[caller] -= len(draft.payload)
            signatures.pop(caller, None)
            if not signatures and self._signatures.get(draft.digest) is signatures:
                del self._signatures[draft.digest]
