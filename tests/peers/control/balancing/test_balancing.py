"""Load, cuts and moves: first the decisions alone, then in whole clouds."""

import pytest
import trio

from eventcloud.geometry.boxes import Cut, default_cut
from eventcloud.geometry.points import GRAPH, SUBJECT, quad_point
from eventcloud.peers.control.balancing.policy import FairShare
from eventcloud.peers.control.load.capacity import capacity_of
from eventcloud.peers.control.splitting.policy import Even, SampleUnit, weight_of
from eventcloud.proxies.admin import operations
from eventcloud.proxies.publishing.source import Publication, Source
from eventcloud.wire.messages.cloud import Settings
from eventcloud.wire.messages.load import LoadReport
from eventcloud.wire.messages.operating import Control
from tests.peers.simulated import Client, readings, simulated

HUGE = "<urn:huge>"
EAGER = {"patience_s": 2, "pause_s": 2, "rest_s": 10, "least_quads": 100}


def bulk(count):
    return [(f"<urn:s:{n // 4}>", f"<urn:p:{n % 4}>", f'"{n}"', HUGE) for n in range(count)]


def quarters(weights, capacities=(1, 1, 1, 1), indivisible=0):
    cuts = [(Cut(GRAPH, 9, a), Cut(SUBJECT, 9, b)) for a in (False, True) for b in (False, True)]
    return [
        LoadReport(name, capacity, weight, cuts=path, indivisible=min(weight, indivisible))
        for name, capacity, weight, path in zip("abcd", capacities, weights, cuts, strict=True)
    ]


async def store(session, quads):
    source = Source(session, "bulk")
    await source.submit(Publication.of(quads, [], session.limits))
    await source.flush()


async def shares(session):
    return [peer["load"]["of_fair_share"] for peer in (await operations.status(session))["peers"]]


async def layout(session):
    return [(zone["box"], zone["owner"]) for zone in (await operations.status(session))["zones"]]


def test_a_cut_shares_by_capacity_and_keeps_events_whole():
    points = list(map(quad_point, bulk(2000)))
    sample = [SampleUnit(points[n : n + 4], 1) for n in range(0, 2000, 4)]
    cut = Even().cut((), sample, 0.25)
    assert (cut.axis, weight_of(sample, cut)) == (SUBJECT, 500)


def test_a_zone_that_is_nearly_empty_or_all_at_one_point_gets_the_default_cut():
    point = quad_point(bulk(1)[0])
    for sample in (
        [],
        [SampleUnit([point], 5), SampleUnit([(1, 2, 3, 4)], 5)],
        [SampleUnit([point], 1e6)],
    ):
        assert Even().cut((), sample, 0.5) == default_cut(())


def test_an_idle_peer_goes_to_the_hot_spot_unless_that_is_one_source():
    move = FairShare().next_move(quarters([0, 0, 9e5, 4e5]))
    assert (move.kind, move.mover.peer, move.target.peer) == ("rejoin", "a", "c")
    assert FairShare().next_move(quarters([0, 0, 9e5, 0], indivisible=9e5)) is None


def test_a_large_peer_swaps_with_a_small_one_whose_load_cannot_be_split():
    move = FairShare().next_move(quarters([0, 0, 9e5, 0], (8, 1, 1, 1), indivisible=9e5))
    assert (move.kind, move.mover.peer, move.target.peer) == ("swap", "a", "c")


def test_trifles_and_loads_in_proportion_to_capacity_are_even():
    assert FairShare().is_uneven(quarters([0, 0, 9e5, 0]))
    assert not FairShare().is_uneven(quarters([0, 0, 9e3, 0]))
    assert not FairShare().is_uneven(quarters([1e5, 1e5, 9e5, 1e5], (1, 1, 9, 1)))


@pytest.mark.parametrize(
    ("disk", "speed", "capacity"),
    [(1e12, 1e9, 1), (4e9, 1e9, 0.25), (1e12, 2e6, 0.5), (0, 1, 2**-6)],
)
def test_a_small_disk_or_a_slow_link_lowers_the_capacity(disk, speed, capacity):
    assert capacity_of(disk, speed) == capacity


@simulated
async def test_a_newcomer_takes_its_share_and_the_status_shows_the_load(world):
    await world.start_cloud(1)
    async with world.session() as session:
        client = Client(session)
        await client.subscribe()
        await client.publish(range(5))
        (peer,) = (await operations.status(session))["peers"]
        assert (peer["capacity"], peer["load"]["storage_quads"]) == (1, 10)
        assert peer["load"]["matches_per_s"] > 0 < peer["load"]["traffic_bytes_per_s"]
        await store(session, bulk(6000))
        await trio.sleep(60)  # for that work to be forgotten
        await world.add_peer(capacity=3.0)
        await world.until_healthy()
        assert await shares(session) == pytest.approx([1, 1], abs=0.1)
        await session.call(Control("load", "off", {}))
        assert [peer["load"] for peer in (await operations.status(session))["peers"]] == [
            None,
            None,
        ]


@simulated
async def test_a_skewed_cloud_evens_out_under_traffic_and_then_keeps_still(world):
    await world.start_cloud(1, Settings(replicas=2))
    for capacity in 1.0, 4.0, 1.0, 2.0:
        await world.add_peer(capacity=capacity)
    async with world.session() as session:
        client, sent = Client(session), 0
        await session.call(Control("load", None, {"work_s": 1}))
        inbox = await client.subscribe(name="all")
        await store(session, bulk(3000))
        await world.until_healthy()
        await session.call(Control("balancing", None, EAGER | {"patience_s": 60}))
        await trio.sleep(8)
        assert max(await shares(session)) > 3  # so far it could be a passing burst
        await session.call(Control("balancing", None, EAGER))
        earlier = None
        while earlier != (earlier := await layout(session)):
            assert sent < 100
            sent = await client.publish(range(sent, sent + 10), pause_s=1)
        # Long enough for every peer that stood aside to weigh its move again.
        sent = await client.publish(range(sent, sent + 3 * EAGER["rest_s"]), pause_s=1)
        assert await layout(session) == earlier
        assert (await operations.status(session))["healthy"]
        assert max(await shares(session)) < 1.75  # the empty half keeps one of only five peers
        assert await client.values(inbox, sent) == list(range(sent))
        assert (await operations.subscriptions(session))[0]["offset"] == sent
        assert await client.quads() == sorted(bulk(3000) + readings(range(sent)))
