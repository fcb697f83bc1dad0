from subprocess import STDOUT

import pytest
import trio

from eventcloud.errors import InputError, UnavailableError
from eventcloud.peers.control.elasticity import kubernetes
from eventcloud.peers.control.elasticity.provisioner import provisioner_named
from eventcloud.waiting import background_tasks
from tests.peers.control.elasticity.kubernetes import mock_api


@pytest.fixture
def api(tmp_path, monkeypatch):
    monkeypatch.setattr(kubernetes, "_POLL_S", 0.01)
    with mock_api(tmp_path, 4) as api:
        yield api


class Pod:
    """Stands in for a peer: it has a write-ahead log from when it joins until it has left."""

    def __init__(self, api, folder, ordinal, uid="first"):
        self.provisioner = provisioner_named("kubernetes", folder, api.options(ordinal, uid))
        self.wal, self.joins, self.leave = folder / "journal.sqlite", 0, trio.Event()

    async def life(self, task_status):
        self.wal.touch()
        self.joins += 1
        task_status.started()
        await self.leave.wait()
        self.leave = trio.Event()
        self.wal.unlink()

    async def run_until(self, condition):
        with trio.fail_after(30):
            async with background_tasks() as tasks:
                tasks.start_soon(self.provisioner.host, self.life)
                while not condition():  # noqa: ASYNC110
                    await trio.sleep(0.01)


async def test_of_two_pods_that_grow_the_set_at_once_one_succeeds(api, tmp_path):
    provisioner = Pod(api, tmp_path, 0).provisioner
    api.before_write = lambda _: api.sizes.append(5)
    assert not await provisioner.grow(4, 8)
    api.before_write = lambda _: None
    assert not await provisioner.grow(4, 8)
    assert await provisioner.grow(5, 6)
    assert api.sizes == [4, 5, 6]


async def test_only_the_highest_pod_goes_and_the_set_shrinks_after_it_has_left(api, tmp_path):
    lower, pod, wals = Pod(api, tmp_path, 2), Pod(api, tmp_path, 3), []
    assert not await lower.provisioner.may_release(4)
    assert not await lower.provisioner.may_release(3)
    assert await pod.provisioner.may_release(4)
    api.before_write = lambda _: wals.append(pod.wal.exists())
    pod.leave.set()
    await pod.run_until(lambda: api.calls > 8)
    assert (api.sizes, wals, pod.joins) == ([4, 3], [False], 1)


async def test_a_pod_that_left_stays_out_when_restarted_but_its_successor_joins(api, tmp_path):
    pod = Pod(api, tmp_path, 1)
    pod.leave.set()
    await pod.run_until(lambda: api.calls > 1)
    restarted = Pod(api, tmp_path, 1)
    await restarted.run_until(lambda: api.calls > 4 or restarted.joins)
    assert (api.sizes, pod.joins, restarted.joins) == ([4], 1, 0)
    successor = Pod(api, tmp_path, 1, uid="second")
    await successor.run_until(lambda: successor.joins)


async def test_a_set_that_grew_during_a_leave_is_not_cut_back(api, tmp_path):
    pod = Pod(api, tmp_path, 3)
    assert await pod.provisioner.may_release(4)
    api.sizes.append(6)
    pod.leave.set()
    await pod.run_until(lambda: pod.joins == 2)
    assert api.sizes == [4, 6]


def test_a_pod_that_lost_its_volume_founds_no_second_cloud(api, offline):
    tracker = offline.serve("tracker", "--listen=127.0.0.1:0")[1][-1]
    options = [f"--provisioner-option={name}={value}" for name, value in api.options(0).items()]
    elastic = "--provisioner=kubernetes", "--min-peers=1", "--max-peers=4", *options
    arguments = "peer", f"--tracker={tracker}", "--data=peer", "--create", *elastic
    pod = offline.start(*arguments, stderr=STDOUT)
    line = next(each for each in pod.stdout if "waiting for a cloud" in each or "ready" in each)
    assert "runs other peers" in line
    api.sizes.append(1)
    assert any(each.startswith("ready peer") for each in pod.stdout)


async def test_a_refusal_is_named_and_a_renewed_token_is_used(api, tmp_path):
    provisioner, api.token = Pod(api, tmp_path, 0).provisioner, "renewed"
    with pytest.raises(UnavailableError, match=r"401.*Unauthorized"):
        await provisioner.size()
    (tmp_path / "token").write_text("renewed")
    assert await provisioner.size() == 4


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"pod": "nameless"}, "SET-ORDINAL"),
        ({"namespace": "a/b"}, "namespace"),
        ({"api": "127.0.0.1"}, "https://"),
        ({"token_file": ""}, "cannot read the token_file"),
        ({"colour": "red"}, "its options are: api, namespace"),
    ],
)
def test_bad_options_are_refused_before_any_call(api, tmp_path, change, cause):
    with pytest.raises(InputError, match=cause):
        provisioner_named("kubernetes", tmp_path, api.options(0) | change)
    assert api.calls == 0


async def test_local_peers_that_decide_alike_add_once_and_only_the_last_goes(tmp_path):
    for name in "peer-1", "peer-3":
        (tmp_path / name).mkdir()
    first, last = (provisioner_named("local", tmp_path / f"peer-{n}", {}) for n in (1, 3))
    assert [await each.may_release(2) for each in (first, last)] == [False, True]
    assert [await each.grow(2, 4) for each in (first, last)] == [True, False]
    assert sorted(each.name[-1] for each in tmp_path.iterdir()) == list("1345")
    assert not await last.may_release(4)


def test_a_provisioner_is_found_by_its_entry_point(tmp_path, monkeypatch):
    (tmp_path / "racks.py").write_text("def rack(data, *, row): return row")
    (info := tmp_path / "racks-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: racks\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[eventcloud.provisioners]\nrack = racks:rack\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert provisioner_named("rack", tmp_path, {"row": "7"}) == "7"
    with pytest.raises(InputError, match="there are rack, local, kubernetes"):
        provisioner_named("other", tmp_path, {})
