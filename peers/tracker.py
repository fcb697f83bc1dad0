"""The tracker: a small server that introduces new peers and clients to some live peers.

It stores nothing. It knows just the peers that keep a connection to it, and leaves out those that
most of them know to be evicted or revoked. So any number of trackers may run, any may be restarted,
and a cloud needs none of them to go on.

No one peer's word revokes a certificate here, and none is cut off for it: the thief of a key could
be the first to reach a tracker that has just started, and would then keep all others from it.
"""

import logging
from collections import Counter
from typing import Any, NoReturn

import trio

from eventcloud.errors import Error, ProtocolError
from eventcloud.peers.overlay.directory import Directory
from eventcloud.peers.overlay.links import PeerLinks
from eventcloud.waiting import background_tasks
from eventcloud.wire.codec import Request
from eventcloud.wire.messages.cloud import Introduce, Introduction, News, PeerInfo
from eventcloud.wire.security.revocations import RevokedCertificates
from eventcloud.wire.security.tls import revocations_of
from eventcloud.wire.transport.connection import Connection, Target, accept_all, call_once, dial
from eventcloud.wire.transport.handshake import ConnectionLostError, Hello, MismatchError
from eventcloud.wire.transport.network import Environment

log = logging.getLogger(__name__)

INTRODUCED_PEERS = 16
_ANNOUNCE_EVERY_S = 5.0
_SILENT_AFTER_S = 3 * _ANNOUNCE_EVERY_S
_REDIAL_AFTER_S = 1.0


async def run_tracker(
    listen: str,
    environment: Environment | None = None,
    *,
    task_status: trio.TaskStatus[str] = trio.TASK_STATUS_IGNORED,
) -> None:
    """Serves until cancelled. Starts with the address that it listens on."""
    environment = environment or Environment()
    address, listener = await environment.network.listen(listen)
    task_status.started(address)
    await accept_all(listener, lambda: Hello("tracker"), _Tracker(environment).serve)


class _Tracker:
    def __init__(self, environment: Environment) -> None:
        self._random = environment.random
        self._announced: dict[Connection, tuple[PeerInfo, Introduce]] = {}
        """Each connected peer, with its latest request, which says whom it would keep out."""

    async def serve(self, connection: Connection) -> None:
        try:
            await connection.run(self)
        finally:
            self._announced.pop(connection, None)

    async def answer(
        self, connection: Connection, request: Request[Any], target: Target | None
    ) -> Introduction:
        if not isinstance(request, Introduce):
            raise ProtocolError("a tracker only introduces peers")
        self._drop_silent()
        cloud = next((each.remote.cloud for each in self._announced), "")
        if caller := connection.remote.peer:
            if cloud not in ("", connection.remote.cloud):
                raise Error(f"it serves cloud {cloud}, not {connection.remote.cloud}")
            self._announced[connection] = caller, request
        announced = self._announced.values()
        votes = Counter(peer for _, said in announced for peer in set(said.barred))
        peers = [peer for peer, _ in announced if 2 * votes[peer.id] <= len(announced)]
        revoked = self._revoked()
        peers = [peer for peer in peers if not revoked.refusal(peer.certificate, peer.id)]
        if caller and (refusal := revoked.refusal(caller.certificate, caller.id)):
            raise Error(refusal)
        peers = self._random.sample(peers, min(len(peers), INTRODUCED_PEERS))
        return Introduction(cloud, peers, revoked=revoked.entries)

    def _drop_silent(self) -> None:
        """A peer that has lost power leaves its connection open, and would be named for hours."""
        for silent in [each for each in self._announced if each.idle_s > _SILENT_AFTER_S]:
            del self._announced[silent]
            silent.close()

    def _revoked(self) -> RevokedCertificates:
        """The certificates that a majority of the others say are revoked.

        A certificate has one vote, however many peers use it, and none on its own revocation.
        """
        voters: dict[str, set[str]] = {}
        for peer, said in self._announced.values():
            voters.setdefault(peer.certificate, set()).update(said.revoked)
        votes = Counter(entry for entries in voters.values() for entry in entries)
        return RevokedCertificates(
            entry for entry, count in votes.items() if 2 * count > len(voters) - (entry in voters)
        )

    def hear(self, connection: Connection, message: Request[Any]) -> None:
        raise ProtocolError("a tracker only introduces peers")


async def ask_trackers(trackers: list[str], environment: Environment) -> Introduction:
    """The first introduction that names a peer; else an empty one, if any tracker answered."""
    empty, failures = None, []
    for tracker in trackers:
        try:
            introduction = await call_once(environment.network, tracker, Introduce())
        except ConnectionLostError as error:
            failures.append(error)
            continue
        if introduction.peers:
            return introduction
        empty = introduction
    if empty is None:
        causes = "; ".join(map(str, failures))
        if all(isinstance(failure, MismatchError) for failure in failures):
            raise MismatchError(f"cannot connect to tracker {causes}")
        raise ConnectionLostError(f"no tracker answers ({causes})")
    return empty


async def stay_announced(
    tracker: str, directory: Directory, links: PeerLinks, environment: Environment
) -> NoReturn:
    """Keeps this peer known to a tracker, and learns from it where other peers have moved."""
    complaint, revocations = "", revocations_of(environment.network)
    while True:
        try:
            connection = await dial(environment.network, tracker, links.hello())
            async with background_tasks() as tasks:
                tasks.start_soon(links.serve, connection, True)
                while True:
                    request = Introduce(tuple(directory.barred), revoked=revocations.entries)
                    directory.learn(News([], (await connection.call(request)).peers))
                    with trio.move_on_after(_ANNOUNCE_EVERY_S):
                        await _until_news(connection, revocations, request.revoked)
        except Error as error:
            is_away = isinstance(error, ConnectionLostError) and type(error) is not MismatchError
            if not is_away and complaint != (complaint := str(error)):
                log.warning("tracker %s refuses this peer: %s", tracker, error)
        await trio.sleep(_REDIAL_AFTER_S)


async def _until_news(
    connection: Connection, revoked: RevokedCertificates, told: tuple[str, ...]
) -> None:
    """Returns when the connection closes, or there is a revocation to tell."""

    async def watch() -> None:
        await revoked.changed.until(lambda: revoked.entries != told)
        tasks.cancel_scope.cancel()

    async with background_tasks() as tasks:
        tasks.start_soon(watch)
        await connection.wait_closed()
