import os
import shutil
import signal
import sys

import pytest

import eventcloud
from tests.cli.processes import CommandLine, is_running, wait_until

QUADS = "".join(f"<urn:s> <urn:p> <urn:o> <urn:g:{n}> .\n" for n in range(20))


def addresses(cloud):
    return {peer["id"]: peer["address"] for peer in cloud.status()["peers"]}


@pytest.fixture(scope="module")
def stopped(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stopped")
    with eventcloud.local(folder) as cloud:
        cloud.putget().put(QUADS, format="nquads")
        return folder, cloud.address, addresses(cloud)


@pytest.fixture
def data(stopped, tmp_path):
    """The folder of a stopped cloud of three peers."""
    return shutil.copytree(stopped[0], tmp_path / "data")


def test_a_temporary_cloud_is_healthy_at_once_and_leaves_nothing_behind():
    with eventcloud.local(peers=2) as cloud:
        status, launcher = cloud.status(), cloud.launcher
        pids = [child.pid for child in (launcher.tracker, *launcher.peers)]
        assert (status["healthy"], len(status["peers"])) == (True, 2)
        assert all(map(is_running, pids))
    assert not any(map(is_running, pids))
    assert not launcher.data.exists()
    cloud.close()


def test_the_same_data_brings_every_peer_back_where_it_was(data, stopped):
    with eventcloud.local(data, peers=1) as cloud:
        assert (cloud.address, addresses(cloud)) == stopped[1:]
        assert cloud.putget().count() == 20
        with pytest.raises(eventcloud.StorageError, match="in use"):
            eventcloud.local(data)


def test_a_peer_is_added_one_that_died_is_restarted_and_one_that_left_is_not(data, caplog):
    with eventcloud.local(data, peers=4) as cloud:
        dying, leaving = cloud.launcher.peers[:2]
        before, pid = addresses(cloud), dying.pid
        assert len(before) == 4
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda: dying.pid != pid and dying.is_ready and cloud.status()["healthy"])
        assert addresses(cloud).keys() == before.keys()
        assert "peer-1 stopped, and is being restarted: killed by signal 9" in caplog.text
        with CommandLine(cloud.address, data) as cli:
            cli("leave", leaving.address)
        wait_until(lambda: not leaving.folder.exists())
        assert leaving.pid is None
    with eventcloud.local(data) as cloud:
        assert [peer.name for peer in cloud.launcher.peers] == ["peer-1", "peer-3", "peer-4"]
        assert cloud.putget().count() == 20


def test_a_lost_first_peer_founds_no_second_cloud(data):
    shutil.rmtree(data / "peer-1")
    with eventcloud.local(data) as cloud:
        assert cloud.putget().count() == 20


def test_a_cloud_goes_on_without_a_peer_that_cannot_start(data, caplog):
    (data / "peer-2/FORMAT").write_text("?")
    with eventcloud.local(data) as cloud:
        assert cloud.putget().count() == 20
    assert "peer-2/FORMAT is damaged" in caplog.text
    assert "not healthy" in caplog.text


def test_a_cloud_whose_peers_cannot_start_fails_with_the_cause(data):
    for marker in data.glob("peer-*/FORMAT"):
        marker.write_text("eventcloud storage format 99\n")
    with pytest.raises(eventcloud.Error, match="storage format 99"):
        eventcloud.local(data)


def test_a_clouds_folder_and_a_peers_are_not_taken_for_each_other(data):
    with pytest.raises(eventcloud.InputError, match="one peer's folder"):
        eventcloud.local(data / "peer-1")
    with CommandLine("", data) as cli:
        assert "holds a whole cloud" in cli.refusal("peer", "--data", ".", "--create")


def test_no_newcomer_takes_data_while_a_zone_is_lost(data, monkeypatch):
    monkeypatch.setattr(sys.modules["eventcloud.local.launcher"], "_PATIENCE_S", 0.5)
    for lost in "peer-2", "peer-3":
        shutil.rmtree(data / lost)
    with pytest.raises(eventcloud.UnavailableError, match="peer-2 has no data"):
        eventcloud.local(data)
    assert [each.name for each in data.glob("peer-*")] == ["peer-1"]


def test_only_their_owner_may_read_a_peers_key_or_a_backup(stopped, cli):
    cli("backup", "copy")
    peer = stopped[0] / "peer-1"
    for path in peer, peer / "journal.sqlite", cli.folder / "copy/backup.sqlite":
        assert path.stat().st_mode & 0o077 == 0, path
