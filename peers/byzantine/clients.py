"""Answers the clients of a Byzantine cloud. All that it says to them is signed.

A connection's token counts for nothing here, as another replica may have seen it and be showing it.
Only a request's own signature does.
"""

from typing import Any

from eventcloud.errors import AuthenticationError, Error, ProtocolError, UnavailableError
from eventcloud.peers.access.rights import check_rights
from eventcloud.peers.byzantine.agreement.checks import may_be_ordered
from eventcloud.peers.byzantine.answers import Answers, answer_of
from eventcloud.peers.byzantine.execution import Execution
from eventcloud.peers.byzantine.links import Links
from eventcloud.peers.byzantine.log import ByzantineLog
from eventcloud.peers.byzantine.pushing import Pusher
from eventcloud.wire.byzantine import Describe, Description, SignedRequest, Submit, View
from eventcloud.wire.codec import Request, encode
from eventcloud.wire.messages.subscribing import Credit
from eventcloud.wire.security.credentials import Credentials, Vouched
from eventcloud.wire.transport.connection import Connection


class ClientService:
    def __init__(
        self,
        chain: ByzantineLog,
        execution: Execution,
        answers: Answers,
        pusher: Pusher,
        links: Links,
        credentials: Credentials,
    ) -> None:
        self._chain, self._execution, self._answers = chain, execution, answers
        self._pusher, self._links, self._credentials = pusher, links, credentials

    async def answer(self, connection: Connection, request: Request[Any]) -> Vouched:
        await self._execution.changed.until(lambda: self._execution.is_open)
        if isinstance(request, Describe):
            return self._credentials.vouch(("describe", request.nonce), encode(self._description()))
        if not isinstance(request, Submit):
            raise ProtocolError("a Byzantine cloud takes only signed requests; use its own keys")
        signed = request.request
        if signed.zone is not None or not may_be_ordered(signed, self._credentials):
            raise AuthenticationError("the request is not signed by its token's key, or too large")
        if signed.tag == Credit.tag:
            answer = answer_of(0, 0, await self._credit(connection, signed))
        else:
            answer = await self._ordered(signed)
        return self._credentials.vouch(("answer", signed.digest), answer)

    def _description(self) -> Description:
        roster, settings = self._execution.state.roster, self._execution.file.state.settings
        members = tuple(each.id for each in roster.members if each.id not in roster.retired)
        view = View(roster.cloud, self._execution.epoch, members, settings.limits)
        return Description(view, roster.height, list(self._links.cards.signed.values()))

    async def _ordered(self, signed: SignedRequest) -> bytes:
        chain, grant = self._chain, self._credentials.grant_of(signed.credential)
        assert grant is not None
        await chain.changed.until(lambda: chain.core.pool.has_room(grant.id, grant.is_replica))
        if not chain.core.is_voter:
            raise UnavailableError("this peer has no vote")
        if not self._answers.is_executed(signed.digest) and not chain.has_decided(signed):
            chain.submit(signed, grant.id, is_peer=grant.is_replica)
        return await self._answers.wait(signed.digest)

    async def _credit(self, connection: Connection, signed: SignedRequest) -> Error | None:
        """It waits for the height that the reader knows of, or it could call a mailbox gone."""
        execution, grant = self._execution, self._credentials.grant_of(signed.credential)
        assert grant is not None
        await execution.changed.until(lambda: execution.is_open and execution.height >= signed.base)
        try:
            execution.state.check_admitted(grant, execution.state.roster.time_ms)
            check_rights(grant, credit := signed.opened())
        except Error as error:
            return error
        assert isinstance(credit, Credit)
        self._pusher.credit(connection, grant.plain, credit)
        return None
