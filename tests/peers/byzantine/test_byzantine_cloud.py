"""A Byzantine cloud of real processes, as its users see it."""

import os
import shutil
import signal
import subprocess
import sys
import time
import urllib.request

import pytest

import eventcloud
from eventcloud.errors import AccessError, AuthenticationError, InputError, UnsupportedError
from eventcloud.wire.security.authority import zone_of_keys
from tests.secure import secure_cloud

EVERYTHING = "SELECT ?o { ?s ?p ?o }"


def event(number, graph="urn:g"):
    return f'<urn:s> <urn:p> "{number}" <{graph}:{number}> .'


def until(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return found


def child_of(cloud, peer_id):
    (address,) = [peer["address"] for peer in cloud.status()["peers"] if peer["id"] == peer_id]
    return next(each for each in cloud.launcher.peers if each.address == address)


@pytest.fixture(scope="module", params=[1, 2])
def secure(tmp_path_factory, request):
    folder, zones = tmp_path_factory.mktemp("byzantine"), request.param
    with secure_cloud(folder, None, faults="byzantine", zones=zones, http_port=0) as cloud:
        assert len(cloud.operator.status()["zones"]) == zones
        yield cloud


def test_results_of_many_pages_updates_and_http(secure):
    with secure.connect(token := secure.token()) as cloud:
        store, text = cloud.putget(), "\n".join(event(n, "urn:many") for n in range(25_000))
        store.put(text, "nquads")
        query = 'SELECT ?o (RAND() AS ?r) { GRAPH ?g { ?s ?p ?o } FILTER(REGEX(STR(?g), "many")) }'
        assert sorted(int(row[0]) for row in store.query(query)) == list(range(25_000))
        store.update("INSERT { GRAPH <urn:id> { ?u <urn:at> 1 } } WHERE { BIND(UUID() AS ?u) }")
        store.delete(predicate="urn:p")
    url = f"{secure.url}/sparql?query=SELECT(COUNT(*)AS?n)%7B?s%3Curn:at%3E?o%7D&format=csv"
    request = urllib.request.Request(url, headers={"Authorization": f"Bearer {token}"})
    with urllib.request.urlopen(request, context=secure.https_context()) as response:
        assert response.read().split() == [b"n", b"1"]


def test_rights_and_revocations_hold_and_what_a_peer_sees_of_a_token_is_no_use(secure):
    token = secure.token("read", "write", prefixes=["urn:mine:"])
    with secure.connect(token) as cloud:
        secure.operator.putget().put(event(1, "urn:theirs"), "nquads")
        cloud.putget().put(event(1, "urn:mine"), "nquads")
        assert cloud.putget().count() == 1
        with pytest.raises(AccessError):
            cloud.putget().put(event(2, "urn:theirs"), "nquads")
        shown = token.rpartition(".")[0]
        for stolen in shown, f"{shown}.{secure.token().rpartition('.')[2]}":
            with pytest.raises(AuthenticationError), secure.connect(stolen, timeout=1) as thief:
                thief.putget().count()
        secure.revoke(token)
        with pytest.raises(AuthenticationError, match="revoked"):
            cloud.putget().count()


@pytest.mark.parametrize(
    ("name", "use"),
    [
        ("window", lambda c: c.subscriber().subscribe(EVERYTHING, window="1s")),
        (
            "consumer groups",
            lambda c: c.subscriber().subscribe(EVERYTHING, name="workers", group=True),
        ),
        ("REGEX", lambda c: c.subscriber().subscribe('ASK { ?s ?p ?o FILTER REGEX(?o, "a") }')),
        ("triple spaces", lambda c: c.space("urn:space").write("<urn:a> <urn:b> <urn:c> .")),
        ("mirrors", lambda c: c.mirror("/nonexistent/mirror", "urn:space")),
        ("LOAD", lambda c: c.putget().update("LOAD <http://127.0.0.1:9/a.ttl>")),
    ],
)
def test_what_cannot_be_made_sound_is_refused_by_name(secure, name, use):
    with pytest.raises(UnsupportedError, match=f"Byzantine cloud does not offer .*{name}"):
        use(secure.operator)


def test_a_peers_keys_may_only_read(secure):
    with eventcloud.connect(secure.address, keys=secure.keys / "peer-1") as cloud:
        assert cloud.putget().count(graph="urn:nothing") == 0
        with pytest.raises(AccessError, match="'a peer' has only read"):
            cloud.putget().put(event(1), "nquads")


def test_it_outlasts_its_leader_a_lost_disk_a_leave_and_a_restart(tmp_path):
    options = {"data": tmp_path / "cloud", "keys": tmp_path / "keys"}
    with eventcloud.local(peers=5, faults="byzantine", **options) as cloud:
        alerts, source = cloud.subscriber().subscribe(EVERYTHING, name="all"), cloud.publisher("a")

        def publish(number):
            source.publish(event(number), "nquads").wait()
            assert alerts.receive(30).sequence == number

        publish(1)
        leader = child_of(cloud, (zone := cloud.status()["zones"][0])["owner"])
        os.kill(pid := leader.pid, signal.SIGSTOP)
        publish(2)
        shutil.rmtree(leader.folder)
        os.kill(pid, signal.SIGKILL)
        until(lambda: leader.pid != pid and leader.is_ready and cloud.status()["healthy"])
        leaver = child_of(cloud, other := next(p for p in zone["replicas"] if p != zone["owner"]))
        cloud.leave(other)
        until(lambda: leaver.has_left)
        publish(3)
        with pytest.raises(InputError, match="no spare"):
            cloud.leave(zone["owner"])
    with eventcloud.local(peers=5, **options) as cloud:
        assert len(cloud.status()["zones"][0]["resting"]) == cloud.putget().count() - 2 == 1
        replay = cloud.subscriber().subscribe(EVERYTHING, since="start")
        assert [replay.receive(30).sequence for _ in range(3)] == [1, 2, 3]


def test_a_peers_keys_fix_its_zone_and_keep_it_when_renewed(tmp_path):
    keys = eventcloud.KeyFolder.create(tmp_path, faults="byzantine", zones=3)
    keys.certify_peer(tmp_path / "peer-13", zone=3)
    keys.certify_peer(tmp_path / "peer-4", replace=True)
    zones = [zone_of_keys(tmp_path / f"peer-{n}") for n in range(1, 14)]
    assert zones == [1] * 4 + [2] * 4 + [3] * 5


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("up --temporary --port 0 --faults byzantine", "needs keys"),
        ("peer --data data --keys usual --faults byzantine", "are for an ordinary one"),
        ("peer --data data --keys keys/peer-1 --faults crash", "are for a Byzantine cloud of 4"),
        ("peer --data data --keys keys", "needs keys of its own"),
        ("up --temporary --port 0 --keys keys --peers 3", "needs 4 peers"),
        ("up --temporary --port 0 --keys keys --max-peers 6", "does not offer elasticity"),
        ("up --temporary --port 0 --keys keys --faults byzantine --zones 2", "a cloud of 1 zone"),
        ("keys init more --faults byzantine --replicas 5", "4, 7 or 10"),
        ("keys init more --faults byzantine --zones 17", "from 1 to 16 zones"),
        ("keys init more --zones 2", "only a Byzantine cloud"),
        ("keys peer more --keys keys --zone 2", "there is no zone 2"),
    ],
)
def test_options_that_do_not_fit_the_keys_are_refused(tmp_path, command, message):
    eventcloud.KeyFolder.create(tmp_path / "keys", faults="byzantine")
    eventcloud.KeyFolder.create(tmp_path / "usual")
    words = [sys.executable, "-m", "eventcloud", *command.split()]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode
    assert message in done.stderr
