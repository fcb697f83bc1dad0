"""Operating a cloud from Python, and looking at it over HTTP, on real processes."""

import asyncio
import json
import os
import signal
from datetime import UTC, datetime, timedelta
from uuid import uuid4

import httpx
import pytest

import eventcloud
from eventcloud.wire.security.keys import hosts_of_certificate
from tests.cli.processes import CommandLine, wait_until
from tests.secure import secure_cloud

EVENT = "<urn:s> <urn:p> 1 ."


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    with secure_cloud(tmp_path_factory.mktemp("secure"), peers=1, http_port=0) as cloud:
        yield cloud


def get(secure, path, token=None):
    headers = {"authorization": f"Bearer {token}"} if token else {}
    return httpx.get(secure.url + path, headers=headers, verify=secure.https_context(), timeout=60)


def test_named_sources_are_listed_alike_by_every_interface(secure, tmp_path):
    cloud = secure.operator
    for name, count in ("b", 1), ("a", 2), (None, 1):
        with cloud.publisher(name) as publisher:
            for _ in range(count):
                publisher.publish(EVENT, "turtle")
    listed = cloud.sources()
    assert [(each["name"], each["sequence"]) for each in listed] == [("a", 2), ("b", 1)]
    assert [each["rate"] for each in listed] == [0.033, 0.017]
    age = datetime.now(UTC) - datetime.fromisoformat(listed[0]["last_time"])
    assert abs(age) < timedelta(minutes=5)
    assert get(secure, "/sources", secure.token()).json() == listed
    with CommandLine(secure.address, tmp_path) as cli:
        assert cli.json("sources", "--json", "--keys", secure.keys) == listed
        assert cli("sources", "--keys", secure.keys).stdout.split()[6:8] == ["a", "2"]


def test_the_gateway_shows_sources_and_settings_to_those_with_the_right(secure):
    token = secure.token()
    assert get(secure, "/settings", token).json() == secure.operator.settings()
    roles = [each["role"] for each in secure.operator.control()]
    assert [each["role"] for each in get(secure, "/control", token).json()] == roles
    for path in "/sources", "/settings", "/control":
        assert get(secure, path).status_code == 401
        assert get(secure, path, secure.token("subscribe")).status_code == 403
        headers = {"authorization": f"Bearer {token}"}
        posted = httpx.post(secure.url + path, headers=headers, verify=secure.https_context())
        assert posted.status_code == 405


def test_expiry_rules_are_added_changed_and_removed(secure):
    cloud = secure.operator
    assert cloud.expire() == []
    cloud.expire("30d", source="a")
    cloud.expire(timedelta(hours=1), graph_prefix="<urn:old:>")
    assert cloud.expire(7200, source="a") == [
        {"age_s": 3600, "source": "", "graph_prefix": "urn:old:"},
        {"age_s": 7200, "source": "a", "graph_prefix": ""},
    ]
    for wrong in {"after": "1h"}, {"source": "a"}, {"after": "1h", "source": "a", "remove": True}:
        with pytest.raises(eventcloud.InputError, match="a rule needs"):
            cloud.expire(**wrong)
    cloud.expire(graph_prefix="urn:old:", remove=True)
    assert cloud.expire(source="a", remove=True) == []
    with pytest.raises(eventcloud.InputError, match="no such rule"):
        cloud.expire(source="a", remove=True)


def test_a_component_is_swapped_and_tuned(secure):
    (placement,) = secure.operator.control("placement", "regularity", day_s=3600)
    assert (placement["use"], placement["settings"]["day_s"]) == ("regularity", 3600)
    assert secure.operator.control("placement", "default")[0]["use"] != "regularity"


def test_tokens_are_made_listed_and_revoked_by_name(secure):
    folder = eventcloud.KeyFolder(secure.keys)
    made = [folder.token("station", ["write", "read"], expires="1h") for _ in range(2)]
    with secure.connect(made[0].text) as station:
        station.putget().count()
        with pytest.raises(eventcloud.AccessError):
            station.revoke(made[1].id)
    assert secure.operator.revoke("station").tokens == [each.id for each in made]
    listed = [each for each in folder.tokens() if each["name"] == "station"]
    assert [(each["rights"], each["state"]) for each in listed] == [
        (["read", "write"], "revoked")
    ] * 2
    with pytest.raises(eventcloud.AuthenticationError), secure.connect(made[1].text) as station:
        station.putget().count()


def test_a_renewed_certificate_keeps_its_hosts(tmp_path):
    folder, east = eventcloud.KeyFolder.create(tmp_path / "keys"), tmp_path / "east"
    folder.certify_peer(east, ["east.example.org", "10.0.0.7"])
    folder.certify_peer(east, replace=True)
    assert hosts_of_certificate(east / "peer.pem")[-2:] == ["east.example.org", "10.0.0.7"]


def test_a_certificate_is_made_and_revoked_by_its_folder(secure, tmp_path):
    folder = eventcloud.KeyFolder(secure.keys)
    made, replaced = folder.certify_peer(tmp_path / "east")
    assert (secure.operator.revoke(str(tmp_path / "east")).certificate, replaced) == (made, None)
    assert {each["id"]: each["state"] for each in folder.certificates()}[made] == "revoked"
    assert folder.certify_peer(tmp_path / "east", replace=True)[1] == made
    with pytest.raises(eventcloud.InputError, match="itself connects with"):
        secure.operator.revoke(str(secure.keys))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"name": "a b"}, "a token's name"),
        ({"rights": ["own"]}, "not a right"),
        ({"rights": []}, "at least one right"),
        ({"rights": "read"}, "not strings"),
        ({"graph_prefixes": ["site"]}, "not the start of an IRI"),
        ({"expires": 0}, "above 0"),
    ],
)
def test_a_doubtful_token_is_not_made(tmp_path, arguments, cause):
    folder = eventcloud.KeyFolder.create(tmp_path)
    with pytest.raises(eventcloud.InputError, match=cause):
        folder.token(**{"name": "a"} | arguments)
    assert folder.tokens() == []


def test_a_key_pair_signs_a_history_that_verifies(shared_cloud, tmp_path):
    private, public = eventcloud.make_key_pair(tmp_path / "station")
    with shared_cloud.publisher(tmp_path.name, signing_key=private) as publisher:
        publisher.publish(EVENT, "turtle")
    assert shared_cloud.verify(tmp_path.name, public)["publications"] == 1


def test_a_backup_is_restored_into_a_new_cloud(tmp_path):
    async def restore(address):
        async with eventcloud.open_cloud(address) as cloud:
            await cloud.restore(str(tmp_path))
            return await cloud.putget().count(), await cloud.sources(), await cloud.subscriptions()

    with eventcloud.local(peers=1) as old:
        old.subscriber().subscribe("SELECT * { ?s <urn:p> ?v }", name="kept")
        with old.publisher("a") as publisher:
            publisher.publish(EVENT, "turtle")
        assert old.backup(tmp_path) == (tmp_path / "backup.sqlite").stat().st_size
        with pytest.raises(eventcloud.InputError, match="connect with its keys"):
            old.revoke("anyone")
    with eventcloud.local(peers=1) as new:
        quads, (source,), (subscription,) = asyncio.run(restore(new.address))
    assert (quads, source["sequence"], subscription["name"], subscription["lag"]) == (
        1,
        1,
        "kept",
        1,
    )


def test_a_peer_leaves_and_a_zone_without_its_majority_is_recovered(tmp_path):
    with CommandLine("", tmp_path) as cli:
        address = cli.serve("peer", "--data", "a", "--create")[1][-1]
        lost, _ = cli.serve("peer", "--data", "b", "--tracker", address)
        leaver, words = cli.serve("peer", "--data", "c", "--tracker", address)
        with eventcloud.connect(address) as cloud:
            cloud.putget().put(EVENT, "turtle")
            assert cloud.leave(words[-1]) == words[2]
            assert leaver.wait(60) == 0
            wait_until(lambda: cloud.status()["settled"])
            os.kill(lost.pid, signal.SIGKILL)
            wait_until(lambda: all(zone["quads"] is None for zone in cloud.status()["zones"]))
            for zone in cloud.status()["zones"]:
                assert zone["id"] in cloud.recover(zone["id"])
            assert cloud.putget().count() == 1


def test_a_spool_is_inspected_skipped_and_drained(shared_cloud, dead_address, tmp_path):
    name, spool = uuid4().hex, eventcloud.SpoolFolder(tmp_path)
    events = [f'<urn:s> <urn:{name}> "{n}" <urn:{name}:{n}> .\n' for n in range(3)]
    offline = eventcloud.connect(dead_address, offline=True)
    with offline, offline.publisher(name, spool=tmp_path) as publisher:
        for event in events:
            publisher.publish(event)
        assert (spool.status()["waiting"], list(spool.waiting())) == (3, events)
    with pytest.raises(json.JSONDecodeError):
        spool.skip(json.loads)
    saved = []
    assert (spool.skip(saved.append), saved) == (1, events[:1])
    assert shared_cloud.drain(tmp_path) == 2
    assert (shared_cloud.putget().count(predicate=f"urn:{name}"), shared_cloud.drain(tmp_path)) == (
        2,
        0,
    )


def test_a_mirror_is_reset_and_goes_on(shared_cloud, tmp_path):
    space = shared_cloud.space(f"urn:{tmp_path.name}")
    with space.mirror(tmp_path, sync_every=None) as mirror:
        mirror.write(EVENT, "turtle")
        mirror.sync()
        mirror.write("<urn:s> <urn:p> 2 .", "turtle")
        assert (mirror.reset(), mirror.count()) == (1, 0)
        mirror.write("<urn:s> <urn:p> 3 .", "turtle")
        mirror.sync()
        assert sorted(int(o) for _, _, o in mirror.scan()) == [1, 3]
        assert space.count() == 2
