"""Revoking peer certificates, on whole peers that talk TLS over loopback in this process."""

from contextlib import suppress

import httpx
import pytest
import trio
from msgspec.structs import replace

from eventcloud.errors import AuthenticationError, Error, InputError
from eventcloud.peers.config import PeerConfig
from eventcloud.peers.peer import run_peer
from eventcloud.peers.storage.disk import DataFolder
from eventcloud.peers.tracker import ask_trackers, run_tracker
from eventcloud.proxies.admin import backup, operations
from eventcloud.proxies.connection.locating import secured
from eventcloud.proxies.connection.session import open_session
from eventcloud.proxies.gateway.app import run_gateway
from eventcloud.proxies.gateway.config import GatewayConfig
from eventcloud.wire.messages.cloud import Introduce, PeerInfo
from eventcloud.wire.security.authority import Authority
from eventcloud.wire.security.keys import Keys
from eventcloud.wire.transport.connection import accept_all, dial
from eventcloud.wire.transport.handshake import ConnectionLostError, Hello
from eventcloud.wire.transport.network import Environment


class Cloud:
    """A server's name is that of its folder of keys, and of its data unless that is given."""

    def __init__(self, folder, tasks):
        self.folder, self.tasks = folder, tasks
        self.authority = Authority.create(folder / "keys")
        self.peers, self.scopes, self.failures = {}, {}, {}

    def environment(self, name):
        if not (self.folder / name).exists():
            self.authority.certify_peer(self.folder / name)
        return secured(Environment(), self.folder / name, None)

    def certificate(self, name):
        return self.environment(name).network.certificate

    async def start(self, *keys):
        self.tracker = await self.tasks.start(
            run_tracker, "127.0.0.1:0", self.environment("tracker")
        )
        for number, name in enumerate(keys):
            await self.add(name, f"data{number}", create=not number)
        async with self.session() as session:
            await until(lambda: is_healthy(session))

    async def add(self, name, data, create=False):
        async def run(task_status):
            config = PeerConfig(listen="127.0.0.1:0", trackers=[self.tracker], create=create)
            with trio.CancelScope() as self.scopes[data], DataFolder(self.folder / data) as disk:
                try:
                    await run_peer(disk, config, self.environment(name), task_status=task_status)
                except Error as error:
                    self.failures[data] = str(error)
            del self.scopes[data]
            with suppress(RuntimeError):  # it had started
                task_status.started()

        self.peers[data] = await self.tasks.start(run)

    async def stop(self, data):
        self.scopes[data].cancel()
        await until(lambda: data not in self.scopes)

    def session(self, name="keys", address=None):
        return open_session(address or self.tracker, 10, self.environment(name))

    def address(self, data):
        return self.peers[data].directory.me.address

    async def evict(self, data):
        accused = self.peers[data].directory.me.id
        zone = next(iter(self.peers[data].directory.hosted.values()))
        for peer in self.peers.values():
            if peer is not self.peers[data]:
                peer.evictions.accuse(accused, zone, "forwarding", "it dropped requests")
        async with self.session(address=self.address("data0")) as session:

            async def is_gone():
                return all(
                    accused not in z["replicas"]
                    for z in (await operations.status(session))["zones"]
                )

            await until(is_gone)

    async def introduced(self):
        return await ask_trackers([self.tracker], self.environment("keys"))


@pytest.fixture
def cloud(tmp_path, nursery):
    return Cloud(tmp_path, nursery)


async def until(holds):
    with trio.fail_after(90):
        while not (await found if hasattr(found := holds(), "__await__") else found):  # noqa: ASYNC110
            await trio.sleep(0.05)


async def is_healthy(session):
    return (await operations.status(session))["healthy"]


async def test_a_revoked_certificate_is_cut_off_and_stays_out(cloud, nursery, tmp_path):
    await cloud.start("a", "b", "c")
    leaked, thief = cloud.certificate("c"), cloud.environment("c")
    held = await dial(thief.network, cloud.address("data0"), Hello("client"))
    nursery.start_soon(held.run)
    await held.call(Introduce())

    async with cloud.session(address=cloud.address("data2")) as session:  # the very peer
        await operations.revoke(session, leaked)
        await until(lambda: held.closed and "data2" in cloud.failures)
        assert f"certificate {leaked} has been revoked" in cloud.failures["data2"]
        with pytest.raises(InputError, match="no majority"):
            await operations.revoke(session, cloud.certificate("b"))

    for data in "data0", "data1":
        await cloud.stop(data)
    await cloud.add("a", "data0")  # alone, so it knows only what its disk says
    with pytest.raises(AuthenticationError, match="revoked"):
        async with cloud.session("c", cloud.address("data0")):
            pass
    await cloud.add("b", "data1")

    async def the_tracker_knows():
        return leaked in (await cloud.introduced()).revoked

    await until(the_tracker_knows)
    await cloud.add("c", "data3")
    assert "revoked" in cloud.failures["data3"]

    cloud.authority.certify_peer(tmp_path / "c", replace=True)
    await cloud.add("c", "data2")
    async with cloud.session() as session:
        await until(lambda: is_healthy(session))
        await backup.backup(session, tmp_path / "backup", lambda *_: None)
    for data in list(cloud.scopes):
        await cloud.stop(data)

    cloud.tracker = await nursery.start(run_tracker, "127.0.0.1:0", cloud.environment("tracker"))
    await cloud.add("a", "restored", create=True)
    async with cloud.session() as session:
        await backup.restore(session, tmp_path / "backup", lambda *_: None)
    with pytest.raises(ConnectionLostError, match="revoked"):
        await dial(thief.network, cloud.address("restored"), Hello("client"))


@pytest.mark.parametrize("keys", ["abc", "aaa"])
async def test_an_evicted_peer_stays_out_under_a_new_id(cloud, keys, dead_address):
    await cloud.start(*keys)
    await cloud.evict("data2")
    await cloud.add(keys[2], "emptied")
    assert "emptied" in cloud.failures
    assert cloud.certificate(keys[2]) in cloud.failures["emptied"]

    # One that does not ask the tracker first gets no further.
    network, first = cloud.environment(keys[2]).network, cloud.peers["data0"]
    me = PeerInfo("newcomer", dead_address, 1, certificate=network.certificate)
    for claimed in me, replace(me, certificate=cloud.certificate("d")):
        with suppress(ConnectionLostError):
            hello = Hello("peer", first.cloud, claimed)
            await (await dial(network, cloud.address("data0"), hello)).run()
    assert "newcomer" not in first.directory.peers

    await cloud.stop("data1")
    await cloud.add(keys[1], "data1")
    await cloud.add("d", "fresh")
    assert cloud.failures.keys() <= {"data2", "emptied"}


async def test_the_certificate_of_every_peer_cannot_be_revoked(cloud):
    await cloud.start("a")
    async with cloud.session() as session:
        with pytest.raises(InputError, match="every peer"):
            await operations.revoke(session, cloud.certificate("a"), force=True)
        assert await operations.revoked(session) == []


async def test_a_thief_cannot_turn_a_fresh_tracker_against_the_peers(cloud, nursery, dead_address):
    cloud.tracker = await nursery.start(run_tracker, "127.0.0.1:0", cloud.environment("tracker"))

    async def announce(name, peer, *revoked):
        me = PeerInfo(peer, dead_address, 1, certificate=cloud.certificate(name))
        connection = await dial(
            cloud.environment(name).network, cloud.tracker, Hello("peer", "x", me)
        )
        nursery.start_soon(connection.run)
        with suppress(Error):
            await connection.call(Introduce(revoked=tuple(map(cloud.certificate, revoked))))

    for number in range(5):
        await announce("stolen", f"thief{number}", "a", "b")
    for name in "ab":
        await announce(name, name, "stolen")
    assert sorted(peer.id for peer in (await cloud.introduced()).peers) == ["a", "b"]


async def impostor(cloud, nursery, name):
    """A server with that certificate. Returns its address, and its callers so far."""
    address, listener = await cloud.environment(name).network.listen("127.0.0.1:0")
    callers = []

    async def serve(connection):
        callers.append(connection)
        await connection.run()

    nursery.start_soon(accept_all, listener, lambda: Hello("peer"), serve)
    return address, callers


async def test_a_client_whose_keys_list_a_certificate_sends_it_no_token(cloud, nursery, tmp_path):
    address, callers = await impostor(cloud, nursery, "stolen")
    (tmp_path / "keys/revoked.txt").write_text(cloud.certificate("stolen"))
    cloud.authority.certify_peer(tmp_path / "later")
    token = cloud.authority.issue("ann", ["read"])[1]
    for keys in tmp_path / "keys/ca.pem", tmp_path / "later":
        with pytest.raises(AuthenticationError, match="revoked"):
            async with open_session(address, keys=keys, token=token):
                pass
    assert not callers


async def test_a_gateway_learns_whom_to_send_no_token(cloud, nursery, tmp_path):
    await cloud.start("a")
    address, callers = await impostor(cloud, nursery, "stolen")
    cloud.environment("gateway")
    config = GatewayConfig("127.0.0.1:0", f"{address},{cloud.tracker}", tmp_path / "gateway")
    url = f"https://{await nursery.start(run_gateway, config)}/status"
    await until(lambda: callers)
    async with cloud.session() as session:
        await operations.revoke(session, cloud.certificate("stolen"))
    await until(lambda: all(each.closed for each in callers))

    token, https = cloud.authority.issue("ann", ["read"])[1], Keys.load(tmp_path / "keys")
    async with httpx.AsyncClient(verify=https.client_context(), trust_env=False) as http:
        answer = await http.get(url, headers={"Authorization": f"Bearer {token}"}, timeout=60)
    assert answer.status_code == 200
    assert not any(each.grant for each in callers)
