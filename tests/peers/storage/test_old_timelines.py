"""Timed subscriptions that format 2 stored go on, with nothing notified twice."""

from eventcloud.options import StoredOptions
from eventcloud.peers.subscriptions.commands import Deliver, OutgoingNotification
from eventcloud.peers.windows.commands import AdvanceWatermark
from eventcloud.sparql.continuous.planning import plan_standing
from eventcloud.sparql.continuous.windows.keyed import Episodes
from eventcloud.sparql.continuous.windows.operators import TimedEvent
from eventcloud.timing import Timing
from eventcloud.wire.messages.subscribing import FindMailbox, Subscribe
from tests.peers.storage.zones import Zone

NOW_MS, FAR_MS = 1_800_000_000_000, 4_070_908_800_000


def test_a_timeline_that_an_event_from_the_future_stopped_goes_on():
    zone, options = Zone(), StoredOptions(Timing("window", 1000, 1000, time_property="<urn:at>"))
    zone.tables.now_ms, zone.tables.is_format_2_entry = NOW_MS, True
    mailbox = zone(Subscribe("sums", "query", "signal", options=options)).subscription.id

    def deliver(sequence, time_ms):
        times_ms = NOW_MS, time_ms
        zone(
            Deliver(
                {mailbox: [("site", [OutgoingNotification(sequence, b"note", times_ms=times_ms)])]}
            )
        )
        timeline = zone(FindMailbox("sums")).timeline
        return timeline.late, timeline.future, timeline.arrivals - timeline.released

    assert deliver(1, FAR_MS) == (0, 0, 1)
    zone(AdvanceWatermark(mailbox, FAR_MS))
    assert deliver(2, NOW_MS) == (1, 0, 1)
    zone.tables.is_format_2_entry = False
    assert deliver(3, NOW_MS) == (1, 1, 1)
    assert zone.tables.db.execute("SELECT time_ms FROM held").fetchall() == [(NOW_MS,)]


def test_an_episode_that_the_clock_had_made_held_is_cleared_and_not_held_again():
    query = "SELECT ?s { ?s <urn:value> ?v FILTER(?v > 30) }"
    plan = plan_standing(query, StoredOptions(Timing("episode", 10, 10, "?s")))
    episodes, found = Episodes(plan, upgraded_ms=15), []
    readings = [(0, "old", []), (8, "new", []), (20, "old", []), (21, "new", []), (22, "old", [()])]
    for arrival, (ms, key, failed) in enumerate(readings):
        event = TimedEvent(ms, arrival, "site", arrival, ms, "", [(key, key), *failed], ms, ms)
        found += [(each.state, each.rows) for each in episodes.take(event)]
    assert found == [("held", [("new",)]), ("cleared", [("old",)])]
