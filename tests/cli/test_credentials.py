"""Who is sent a token, and who is shut out, on the command line."""

import shutil

import pytest
import trio

import eventcloud
from eventcloud.errors import AuthenticationError
from eventcloud.wire.security.authority import Authority
from eventcloud.wire.security.keys import Keys
from tests.cli.processes import wait_until
from tests.secure import secure_cloud


async def listening(authority, nursery):
    """A server of that CA. Returns its address, and all that it is sent after the handshake."""
    heard, context = bytearray(), Keys.load(authority.folder).server_context()

    async def record(plain):
        async with plain:
            try:
                heard.extend(await trio.SSLStream(plain, context, server_side=True).receive_some())
            except trio.BrokenResourceError:
                return

    listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
    nursery.start_soon(trio.serve_listeners, record, listeners)
    return f"127.0.0.1:{listeners[0].socket.getsockname()[1]}", heard


async def test_a_bridge_sends_one_clouds_token_to_no_other(offline, nursery):
    address, heard = await listening(Authority.create(offline.folder / "b"), nursery)

    def bridge():
        with secure_cloud(offline.folder, peers=1) as cloud:
            ends = "--from", cloud.address, "--to", address, "--to-keys", "b/ca.pem"
            variables = {"EVENTCLOUD_KEYS": "keys/ca.pem", "EVENTCLOUD_TOKEN": cloud.token()}
            return offline("bridge", *ends, "--timeout=1", env=variables, status=1).stderr

    refusal = await trio.to_thread.run_sync(bridge)
    assert not heard
    assert "$EVENTCLOUD_TOKEN was not issued by the CA of b/ca.pem" in refusal


@pytest.mark.parametrize("trusted", ["b", "ab", "ba"])
async def test_python_sends_a_token_only_to_its_issuer(tmp_path, nursery, trusted):
    a, b = (Authority.create(tmp_path / name) for name in "ab")
    address, heard = await listening(b, nursery)
    keys = tmp_path / "trusted.pem"
    keys.write_text("".join((tmp_path / name / "ca.pem").read_text() for name in trusted))
    with pytest.raises(eventcloud.Error) as refusal:
        async with eventcloud.open_cloud(address, keys=keys, token=a.issue("ann", ["read"])[1]):
            pass
    assert not heard
    assert isinstance(refusal.value, AuthenticationError)


def test_keys_revoke_shuts_out_a_peers_certificate(offline):
    folder = offline.folder
    with secure_cloud(folder, peers=2) as cloud:
        (folder / "keys/certificates.jsonl").unlink(missing_ok=True)  # as format 2 has none
        offline.address = cloud.address
        Authority(cloud.keys).certify_peer(folder / "east")
        shutil.copytree(folder / "east", folder / "stolen")
        peer, words = offline.serve(
            "peer", "--tracker", cloud.address, "--listen=127.0.0.1:0", "--data=data", "--keys=east"
        )
        wait_until(lambda: cloud.operator.status()["healthy"])
        assert offline("count", "--keys=stolen").stdout == "0\n"

        offline("keys", "revoke", words[-1], "--keys=keys")
        assert "revoked" in offline.refusal("count", "--keys=stolen", status=1)
        assert peer.wait(60) == 1
        assert "--replace" in peer.stderr.read()
        [listed] = offline.json("keys", "list", "--certificates", "--keys=keys", "--json")
        assert listed["state"] == "revoked"
        assert listed["id"] in offline("keys", "revoke", "east", "--keys=keys").stderr
        assert "itself" in offline.refusal("keys", "revoke", "keys/peer.pem", "--keys=keys")
        assert "not a peer" in offline.refusal("keys", "revoke", "keys/ca.pem", "--keys=keys")
