"""A wrong clock, a device's or a peer's, harms nobody else, and the reader hears of drops."""

import pytest
import trio

from eventcloud.options import StoredOptions
from eventcloud.proxies.admin import operations as admin
from eventcloud.proxies.publishing.source import Source
from eventcloud.rdf.terms import XSD, literal
from tests.peers.simulated import simulated, timing_of
from tests.peers.windows.test_timed import BY_EVENT_TIME, PATTERN, SUM, Monitor, event

SENSORS = f"SELECT ?s {{ {PATTERN} }}"
HOT = f"SELECT ?s {{ {PATTERN} FILTER(?v > 30) }}"
KEYED = {"key": "s", **BY_EVENT_TIME}
YEAR_S = 365 * 86400


class Site(Monitor):
    def __init__(self, session):
        super().__init__(session)
        self.warnings = []

    async def subscribe(self, query, **options):
        inbox = await super().subscribe(query, **options)
        inbox.warn = self.warnings.append
        return inbox

    def now(self):
        return self.session.environment.wall_clock()

    async def run(self, seconds, devices, source="site", value=1):
        """Each device reports every second, by a clock that is so many seconds ahead."""
        stream = source if isinstance(source, Source) else Source(self.session, source)
        for _ in range(seconds):
            for sensor, ahead_s in devices.items():
                await self.send([(self.now() + ahead_s, sensor, value)], stream, close=False)
            await trio.sleep(1)

    async def lags(self):
        return [each["lag"] for each in await admin.subscriptions(self.session)]

    async def states(self, inbox, quiet_s):
        return [(each[0], each[-1]) for each in await self.heard(inbox, quiet_s)]


@pytest.mark.parametrize(("ahead_s", "culprit"), [(72 * YEAR_S, "site"), (3600, "other")])
@simulated
async def test_an_event_from_the_future_is_set_aside(world, ahead_s, culprit):
    await world.start_cloud(1)
    async with world.session() as session:
        site, source = Site(session), Source(session, "site")
        sums = await site.watch(SUM, window="2s", **BY_EVENT_TIME)
        silences = await site.watch(SENSORS, silent="4s", **KEYED)
        await site.run(3, {"a": 0, "b": 0}, source)
        await site.send(
            [(site.now() + ahead_s, "a", 100)], source if culprit == "site" else culprit
        )
        await site.run(20, {"a": 0}, source)
        assert await site.states(silences, 0) == [("silent", "b")]
        assert sum(total for *_, total in await site.heard(sums, 5)) == 26
        assert await site.states(silences, 1) == [("silent", "a")]
    told = "dropped events: 1 dated in the future; the last was publication"
    assert [told in each and repr(culprit) in each for each in site.warnings] == [True, True]


@simulated
async def test_a_slightly_fast_clock_makes_nobody_late(world):
    await world.start_cloud(1)
    async with world.session() as session:
        site = Site(session)
        sums = await site.watch(SUM, window="2s", **BY_EVENT_TIME)
        await site.run(10, {"fast": 20, "right": 0})
        assert sum(total for *_, total in await site.heard(sums, 25)) == 20


@pytest.mark.parametrize(
    ("slow_s", "slow_first"), [(3, False), (600, True), (7200, False), (50 * YEAR_S, True)]
)
@simulated
async def test_each_key_of_a_source_has_its_own_time(world, slow_s, slow_first):
    await world.start_cloud(1)
    async with world.session() as session:
        site, source = Site(session), Source(session, "site")
        episodes = await site.watch(HOT, for_="5s", **KEYED)
        silences = await site.watch(SENSORS, silent="2500ms", **KEYED)
        await site.run(2 * slow_first, {"slow": -slow_s}, source)
        await site.run(8, {"right": 0, "slow": -slow_s}, source, value=40)
        assert sorted(await site.states(episodes, 0)) == [("held", "right"), ("held", "slow")]
        assert await site.states(silences, 0) == []
        await site.run(6, {"right": 0}, source)
        assert await site.states(silences, 0) == [("silent", "slow")]
        assert await site.states(episodes, 0) == [("cleared", "right")]


@pytest.mark.parametrize("slow_s", [600, 50 * YEAR_S])
@simulated
async def test_a_slow_source_delays_no_other_key(world, slow_s):
    await world.start_cloud(1)
    async with world.session() as session, trio.open_nursery() as tasks:
        site = Site(session)
        silences = await site.watch(SENSORS, silent="3s", **KEYED)
        tasks.start_soon(site.run, 15, {"slow": -slow_s}, "slow")
        await trio.sleep(2)
        await site.run(3, {"right": 0})
        await trio.sleep(5)
        assert await site.states(silences, 0) == [("silent", "right")]


@simulated
async def test_a_source_stuck_in_the_past_does_not_keep_windows_open(world):
    await world.start_cloud(1)
    async with world.session() as session, trio.open_nursery() as tasks:
        site = Site(session)
        sums = await site.watch(SUM, window="2s", source_idle="5s", **BY_EVENT_TIME)
        tasks.start_soon(site.run, 25, {"reset": -50 * YEAR_S}, "reset", 0)
        await site.run(10, {"right": 0})
        await trio.sleep(8)
        assert sum(total for *_, total in await site.heard(sums, 0)) == 10


@simulated
async def test_a_source_whose_events_are_late_already_is_not_waited_for(world):
    await world.start_cloud(1)
    async with world.session() as session, trio.open_nursery() as tasks:
        site, source = Site(session), Source(session, "site")
        sums = await site.watch(SUM, window="2s", **BY_EVENT_TIME)
        await site.run(4, {"right": 0}, source)
        tasks.start_soon(site.run, 10, {"slow": -600}, "slow")
        await site.run(4, {"right": 0}, source)
        await trio.sleep(4)
        assert sum(total for *_, total in await site.heard(sums, 0)) == 8
    assert "late" in site.warnings[0]


@pytest.mark.parametrize("slow_s", [0, 600, 50 * YEAR_S])
@simulated
async def test_lateness_puts_a_slow_key_in_order_and_what_is_older_is_told(world, slow_s):
    await world.start_cloud(1)
    async with world.session() as session:
        site, source = Site(session), Source(session, "site")
        inbox = await site.watch(HOT, for_="5s", lateness="4s", **KEYED)
        await site.run(1, {"right": 0}, source)
        start = round(site.now()) - slow_s - 9
        readings = [(0, 40), (5, 40), (3, 0), (4, 40), (9, 40)]
        await site.send([(start + t, "slow", v) for t, v in readings], source, close=False)
        assert await site.heard(inbox, 8) == [("held", start + 4, start + 9, "slow")]
        await site.send([(start - 9, "slow", 0)], source, close=False)
        assert await site.heard(inbox, 8) == []
    assert "1 late" in site.warnings[0]


@simulated
async def test_a_backlog_shows_a_silence_without_waiting_for_the_clock(world):
    await world.start_cloud(1)
    async with world.session() as session:
        site = Site(session)
        inbox = await site.watch(SENSORS, silent="10m", **KEYED)
        backlog = [(site.now() - 60 * minutes, "a", 1) for minutes in range(20, -1, -1)]
        await site.send([(site.now() - 1200, "b", 1), *backlog])
        assert await site.states(inbox, 3) == [("silent", "b")]


@simulated
async def test_recordings_of_keys_may_follow_each_other(world):
    await world.start_cloud(1)
    async with world.session() as session:
        site = Site(session)
        inbox = await site.watch(SENSORS, silent="20s", **KEYED)
        await site.send([(t, sensor, 1) for sensor in "ab" for t in (0, 10, 50, 60)])
        assert await site.heard(inbox) == [("silent", 10, 30, "a"), ("silent", 10, 30, "b")]


@simulated
async def test_drops_are_told_in_summary_and_break_no_loop(world):
    await world.start_cloud(1)
    async with world.session() as session:
        site = Site(session)
        inbox = await site.watch(SUM, "sums", window="10s", **BY_EVENT_TIME)
        await site.send([(100, "a", 1), *[(5, "a", 1)] * 40], pause_s=0.3)
        await site.store.put(lambda: event("untimed", 0, "a", 1)[1:])
        assert await site.heard(inbox) == [(100, 110, 1)]
    assert 1 < len(site.warnings) < 5
    assert "'sums' dropped events: 1 late" in site.warnings[0]
    assert inbox.dropped == {"late": 40, "untimed": 1, "future": 0}


@simulated
async def test_a_worker_is_told_of_drops_and_goes_on(world):
    await world.start_cloud(1)
    async with world.session() as session:
        site = Site(session)
        options = StoredOptions(timing_of({"window": "10s", **BY_EVENT_TIME}), group=True)
        worker = await site.subscribe(SUM, name="sums", options=options)
        await site.send([(100, "a", 1), (5, "a", 1)])
        await site.listener.ack(worker, (await site.listener.next(worker, 60)).offset)
        assert await site.heard(worker, 5) == []
        assert await site.lags() == [0]
    assert "1 late" in site.warnings[0]


@pytest.mark.parametrize(
    "time",
    [
        literal("1700000000500", f"{XSD}integer"),
        literal("1700000000500000000", f"{XSD}long"),
        literal("1700000000.5", f"{XSD}decimal"),
        literal("1700000000500"),
        literal("2023-11-14T22:13:20.5Z"),
        literal("2023-11-14T22:13:20.5Z", "https://uri.etsi.org/ngsi-ld/DateTime"),
    ],
)
@simulated
async def test_an_event_s_time_may_be_any_epoch_or_ngsi_ld_s(world, time):
    await world.start_cloud(1)
    async with world.session() as session:
        site = Site(session)
        inbox = await site.watch(SUM, window="1s", **BY_EVENT_TIME)
        (subject, at, _, graph), *rest = event("one", 0, "a", 7)
        await site.store.put(lambda: [(subject, at, time, graph), *rest])
        assert await site.heard(inbox) == [(1700000000, 1700000001, 7)]


@simulated
async def test_a_longer_silence_keeps_the_keys_that_it_has_seen(world):
    await world.start_cloud(1)
    async with world.session() as session:
        site = Site(session)
        await site.watch(SENSORS, "dead", key="s", silent="40s")
        await site.run(1, {"a": 0})
        options = StoredOptions(timing_of({"key": "s", "silent": "45s"}))
        inbox = await site.subscribe(SENSORS, name="dead", replace=True, options=options)
        assert await site.heard(inbox, 42) == []
        ((state, start, end, sensor),) = await site.heard(inbox, 5)
        assert (state, end - start, sensor) == ("silent", 45, "a")


@pytest.mark.parametrize("options", [{}, BY_EVENT_TIME])
@pytest.mark.parametrize("fast_for_s", [1, 5])
@simulated
async def test_subscriptions_recover_when_a_fast_peer_is_put_right(world, options, fast_for_s):
    await world.start_cloud(1)
    async with world.session() as session:
        site, source, (machine,) = Site(session), Source(session, "site"), world.machines
        sums = await site.watch(SUM, window="3s", **options)
        silences = await site.watch(SENSORS, key="s", silent="10s", **options)
        await site.run(2, {"a": 0}, source)
        machine.skew_s = 3600
        await site.run(1, {"b": 0}, source)
        await trio.sleep(fast_for_s - 1)
        machine.skew_s = 0
        await site.run(6, {"c": 0}, source)
        assert sum(total for *_, total in await site.heard(sums, 10)) == 9
        assert sorted(await site.states(silences, 45)) == [("silent", each) for each in "abc"]
