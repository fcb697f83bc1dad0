"""The production directory, locator and router, on peers that call each other directly."""

from collections import Counter
from random import Random

import pytest
import trio
import trio.testing
from hypothesis import given, settings
from hypothesis import strategies as st

from eventcloud.errors import UnavailableError
from eventcloud.geometry.boxes import box_of, default_cut
from eventcloud.geometry.points import SIDE
from eventcloud.peers.overlay.directory import Directory
from eventcloud.peers.overlay.locator import Locate
from eventcloud.peers.overlay.payloads import AtPoints, region
from eventcloud.peers.overlay.router import Router
from eventcloud.peers.zones.commands import Survey
from eventcloud.wire.messages.cloud import News, PeerInfo, RedirectError, ZoneInfo
from eventcloud.wire.transport.handshake import ConnectionLostError
from tests.geometry.tilings import boxes, even_tiling, points, tilings

seeded = settings(derandomize=True, deadline=None, max_examples=60)


def zone_at(cuts, name, epoch=None):
    epoch = epoch or len(cuts) + 1
    return ZoneInfo(name, box_of(cuts), cuts, epoch, 1, 1, name, name, (name,))


class Overlay:
    """One peer to a zone, named alike, each of which starts out knowing only its neighbours."""

    def __init__(self, tiling, max_shortcuts=0):
        self.max_shortcuts = max_shortcuts
        self.zones, self.routers, self.dead, self.served = {}, {}, set(), Counter()
        self.place([zone_at(cuts, f"z{n}") for n, cuts in enumerate(tiling)])

    def place(self, zones):
        self.zones |= {zone.id: zone for zone in zones}
        for zone in zones:
            directory = Directory(PeerInfo(zone.id, f"{zone.id}:1", 1), self.max_shortcuts)
            directory.host(zone)
            directory.learn(News([z for z in self.zones.values() if z.box.borders(zone.box)], []))
            self.routers[zone.id] = Router(directory, self)

    def is_suspect(self, peer):
        return False

    def is_up(self, peer):
        return peer not in self.dead

    async def call(self, peer, request, target=None):
        await trio.lowlevel.checkpoint()
        if peer in self.dead:
            raise ConnectionLostError
        router = self.routers[peer]
        if isinstance(request, Locate):
            return await router.locator.locate(request)
        if target != (peer, self.zones[peer].epoch):
            raise RedirectError(news=router.directory.news(router.directory.nearby()))
        self.served[peer] += 1
        return peer


def run(work, *arguments):
    return trio.run(work, *arguments, clock=trio.testing.MockClock(autojump_threshold=0))


@seeded
@given(tilings(), points)
def test_a_request_reaches_the_zone_that_holds_its_point(tiling, point):
    overlay = Overlay(tiling)
    leader = run(overlay.routers["z0"].ask, point, Survey())
    assert overlay.zones[leader].box.contains(point)
    assert overlay.served == {leader: 1}


@seeded
@given(tilings(), boxes(), st.sampled_from([0, 256]))
def test_a_box_message_reaches_each_of_its_zones_once(tiling, box, max_shortcuts):
    overlay = Overlay(tiling, max_shortcuts)
    run(overlay.routers["z0"].scatter, region(box), lambda *_: Survey())
    assert overlay.served == {z.id: 1 for z in overlay.zones.values() if z.box.overlaps(box)}


@seeded
@given(tilings(), st.lists(points, min_size=1))
def test_a_batch_is_parted_among_its_zones_in_order(tiling, some_points):
    overlay, shares = Overlay(tiling), {}
    payload = AtPoints([(point, n) for n, point in enumerate(some_points)])

    def take(zone, share, _):
        shares[zone.id] = share.items

    run(overlay.routers["z0"].scatter, payload, lambda *_: Survey(), take)
    for zone in overlay.zones.values():
        wanted = [n for n, point in enumerate(some_points) if zone.box.contains(point)]
        assert shares.get(zone.id, []) == wanted


def random_point(random):
    return tuple(random.randrange(SIDE) for _ in range(4))


def test_without_shortcuts_256_peers_take_four_hops_on_average():
    overlay, random = Overlay(even_tiling(8)), Random(1)

    async def hops():
        router = random.choice(list(overlay.routers.values()))
        return len((await router.locator.locate(Locate(random_point(random)))).visited) - 1

    assert sum(run(hops) for _ in range(300)) / 300 == pytest.approx(256**0.25, rel=0.1)


def test_routing_goes_round_dead_peers():
    overlay, random = Overlay(even_tiling(6)), Random(2)
    overlay.dead = set(random.sample(sorted(overlay.zones.keys() - {"z0"}), 20))
    for zone in overlay.zones.values():
        if zone.id not in overlay.dead:
            assert run(overlay.routers["z0"].ask, zone.box.low, Survey()) == zone.id


def test_shortcuts_are_learned_and_bounded():
    overlay = Overlay(even_tiling(6), max_shortcuts=10)
    directory = overlay.routers["z0"].directory
    neighbours = set(directory.zones)
    run(overlay.routers["z0"].scatter, region(), lambda *_: Survey())
    assert neighbours < directory.zones.keys()
    assert len(directory.zones) == len(neighbours) + 10


def test_the_shortcut_in_use_outlasts_the_others():
    zones = Overlay(even_tiling(4)).zones.values()
    directory, (used, *others) = Directory(PeerInfo("me", "me:1", 1), 2), zones
    for zone in used, *others:
        directory.learn(News([zone], []))
        assert directory.find(used.box.low) == used
    assert list(directory.zones.values()) == [used, others[-1]]


@seeded
@given(tilings(), tilings(), points, boxes())
def test_zones_of_two_ages_are_found_as_a_scan_would_find_them(old, new, point, box):
    directory = Directory(PeerInfo("me", "me:1", 1), 256)
    directory.learn(News([zone_at(cuts, f"z{n}", 1) for n, cuts in enumerate(old)], []))
    directory.learn(News([zone_at(cuts, f"z{n}", 2) for n, cuts in enumerate(new[::2])], []))
    known = directory.zones.values()
    assert directory.find(point) == next((z for z in known if z.box.contains(point)), None)
    assert set(directory.overlapping(box)) == {z for z in known if z.box.overlaps(box)}


def test_a_stale_shortcut_is_parted_again_after_a_split():
    overlay = Overlay(even_tiling(4), max_shortcuts=256)
    router, old = overlay.routers["z0"], overlay.zones["z15"]
    run(router.gather, lambda _: Survey())
    cut = default_cut(old.cuts)
    overlay.place([zone_at((*old.cuts, cut.opposite()), "z15"), zone_at((*old.cuts, cut), "new")])
    assert sorted(run(router.gather, lambda _: Survey())) == sorted(overlay.zones)


def test_a_zone_that_merged_is_counted_once():
    overlay = Overlay(even_tiling(3), max_shortcuts=256)
    router = overlay.routers["z0"]
    run(router.gather, lambda _: Survey())
    overlay.dead.add(overlay.zones.pop("z7").id)
    overlay.place([zone_at(overlay.zones["z6"].cuts[:-1], "z6", epoch=9)])
    assert sorted(run(router.gather, lambda _: Survey())) == sorted(overlay.zones)


def test_a_box_with_a_dead_zone_fails_by_that_zones_name():
    overlay = Overlay(even_tiling(3))
    overlay.dead.add("z5")
    with pytest.raises(UnavailableError, match="zone z5 is unavailable"):
        run(overlay.routers["z0"].gather, lambda _: Survey())


def test_a_request_pauses_while_replicas_disagree_on_whether_their_zone_has_split():
    whole, other = (zone_at(cuts, f"half{n}") for n, cuts in enumerate(even_tiling(1)))
    part = zone_at((*whole.cuts, default_cut(whole.cuts)), "part")
    directory, calls = Directory(PeerInfo("me", "me:1", 1), max_shortcuts=1), []

    class Disagreeing(Overlay):
        async def call(self, peer, request, target=None):
            await trio.sleep(0.001)
            if isinstance(request, Locate):
                raise ConnectionLostError
            if trio.current_time() > 1:
                return peer
            calls.append(peer)
            raise RedirectError(news=News([other, part if peer == whole.id else whole], []))

    directory.learn(News([whole], []))
    assert run(Router(directory, Disagreeing([])).ask, part.box.low, Survey()) == "part"
    assert len(calls) < 20
