import json
import logging
import os
import signal
import socket
import stat
import sys
from contextlib import suppress
from pathlib import Path

import httpx
import pytest
import rdflib
import trio

import eventcloud
from eventcloud.cli.commands import eventcloud as commands
from eventcloud.cli.servers import process as serving
from eventcloud.errors import Error, InputError
from eventcloud.local import Launcher, LocalCloud
from eventcloud.proxies.rdflib_store import EventCloudStore
from eventcloud.wire.security.authority import Authority
from eventcloud.wire.security.keys import Keys
from tests.cli.processes import wait_until
from tests.secure import secure_cloud


def run_here(*arguments):
    commands.main([str(each) for each in arguments], standalone_mode=False)


def command_lines(parent):
    """Of a process and its children. Empty where there is no /proc."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (
                folder.name == str(parent)
                or f"PPid:\t{parent}\n" in (folder / "status").read_text()
            ):
                found.append((folder / "cmdline").read_text())
    return found


def test_up_with_keys_serves_token_holders_only_and_shows_no_secret(offline):
    cloud, words = offline.serve(
        *("up", "--port=0", "--http-port=0", "--peers=2", "--keys=keys", "--log-format=json")
    )
    offline.address, url, folder = words[1], words[-1], offline.folder / "keys"
    made = offline("keys", "token", "ann", "--keys=keys", "--rights=read,write", "--expires=1h")
    token = made.stdout.strip()
    variables = {"EVENTCLOUD_KEYS": "keys/ca.pem", "EVENTCLOUD_TOKEN": token}
    offline("publish", "-", stdin=offline.events(range(3)), env=variables)
    by_file = "count", "--keys=keys/ca.pem", "--token-file", offline.file("ann.token", made.stdout)
    assert offline(*by_file).stdout == "3\n"
    assert "it uses TLS" in offline.refusal("count", status=1)

    https = Keys.load(folder).client_context()
    with httpx.Client(base_url=url, verify=https, trust_env=False) as http:
        assert http.get("/status").status_code == 401
        assert http.get("/status", headers={"Authorization": f"Bearer {token}"}).status_code == 200

    offline("keys", "revoke", "ann", env={"EVENTCLOUD_KEYS": "keys"})
    refused = offline.refusal(*by_file, status=1)
    assert "revoked" in refused
    [listed] = offline.json("keys", "list", "--keys=keys", "--json")
    assert (listed["name"], listed["state"]) == ("ann", "revoked")

    arguments = command_lines(cloud.pid)
    assert len(arguments) == 5 or sys.platform != "linux"
    cloud.send_signal(signal.SIGTERM)
    logs = cloud.communicate()[1]
    records = [json.loads(line) for line in logs.splitlines()]
    assert any(r.get("process") == "tracker" and "not use TLS" in r["message"] for r in records)
    shown = "".join([*arguments, logs, made.stderr, refused, (folder / "tokens.jsonl").read_text()])
    assert token.rpartition(".")[2] not in shown
    for key in "ca.key", "peer.key":
        assert (folder / key).read_text().splitlines()[1] not in shown


def test_servers_need_no_ca_key_and_every_client_takes_a_token(offline):
    folder = offline.folder
    Authority.create(folder / "other")
    with secure_cloud(folder, peers=1) as cloud:
        run_here("keys", "peer", folder / "east", "--keys", cloud.keys)
        assert sorted(os.listdir(folder / "east")) == ["ca.pem", "peer.key", "peer.pem"]
        joining = "peer", "--tracker", cloud.address, "--data=data"
        assert "not from the CA" in offline.refusal(*joining, "--create", "--keys=other", status=1)
        address = offline.serve(*joining, "--keys=east")[1][-1]

        token = cloud.token("read", "write")
        store = EventCloudStore(address, keys=cloud.ca, token=token)
        rdflib.Graph(store, "urn:g").add((rdflib.RDF.type,) * 3)
        store.close()

        async def count():
            async with eventcloud.open_cloud(address, keys=cloud.ca, token=token) as other:
                return await other.putget().count()

        assert trio.run(count) == 1


def test_secrets_are_private_and_never_overwritten(tmp_path):
    keys, out = tmp_path / "keys", tmp_path / "ann.token"
    run_here("keys", "init", keys)
    run_here("keys", "init", tmp_path / "other")
    run_here("keys", "token", "ann", "--keys", keys, "--out", out, "--graph-prefix", "<urn:a/>")
    grant = Keys.load(keys).verify(out.read_text().strip())
    assert (grant.rights, grant.graph_prefixes) == (("read",), ("urn:a/",))
    secrets = {file: file.read_bytes() for file in (keys / "ca.key", keys / "peer.key", out)}
    for arguments in [
        ("init", keys),
        ("peer", keys, "--keys", keys),
        ("peer", keys, "--keys", tmp_path / "other", "--replace"),
        ("token", "bob", "--keys", keys, "--out", out),
        ("init", tmp_path / "new", "--host", "no good"),
    ]:
        with pytest.raises(InputError):
            run_here("keys", *arguments)
    assert not (tmp_path / "new").exists()
    for file, content in secrets.items():
        assert (file.read_bytes(), stat.S_IMODE(file.stat().st_mode)) == (content, 0o600)


@pytest.mark.parametrize(
    "arguments",
    [
        ["tracker", "--listen=0.0.0.0:0"],
        ["gateway", "--listen=[::]:0"],
        ["peer", "--data=data", "--listen=peer.test:0"],
        ["peer", "--data=data", "--advertise=peer.test:1"],
    ],
    ids=" ".join,
)
def test_serving_beyond_loopback_needs_keys_or_insecure(arguments, tmp_path, monkeypatch):
    started = []  # nothing listens: the event loop is never run
    monkeypatch.setattr(trio, "run", lambda *_: started.append(True))
    monkeypatch.setattr(serving, "start_logging", lambda *_, **__: None)
    with pytest.raises(InputError, match="beyond loopback"):
        run_here(*arguments)
    assert not started
    run_here(*arguments, "--insecure")
    run_here(*arguments, "--keys", Authority.create(tmp_path).folder)
    assert len(started) == 2


@pytest.mark.parametrize(
    "formatter", [serving._TextLine(), serving._JsonLine()], ids=["text", "json"]
)
def test_text_cannot_forge_a_log_line(formatter):
    text = "a\nready 1\r\x1b[2J\x85\u2028"
    failure = ValueError, ValueError(text), None
    record = logging.makeLogRecord({"msg": text, "fields": {"path": text}, "exc_info": failure})
    record.levelname = "INFO"
    line = formatter.format(record)
    assert line.isprintable()
    assert line.count("ready 1") == 3


def test_the_gateway_avoids_a_taken_port_and_comes_back_when_killed():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(Error, match="already in use"):
            eventcloud.local(peers=1, http_port=port)
        with LocalCloud(Launcher(peers=1, http_port=port, may_move=True)) as cloud:
            gateway, url = cloud.launcher.gateway, cloud.url
            assert gateway.port != port
            os.kill(killed := gateway.pid, signal.SIGKILL)
            wait_until(lambda: gateway.pid != killed and gateway.is_ready)
            assert httpx.get(f"{url}/healthz", trust_env=False).status_code == 200
