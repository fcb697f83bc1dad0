"""The rules that streams, headers and mailboxes keep, and how records move between zones."""

from typing import get_args

import pytest
from msgspec.structs import replace

from eventcloud.errors import InputError, TakenOverError, UnavailableError
from eventcloud.geometry.boxes import Cut, box_of
from eventcloud.geometry.points import SIDE, quad_point
from eventcloud.peers.matching.commands import Fragments, Install
from eventcloud.peers.retention.commands import Prune, Sweep
from eventcloud.peers.storage.commands import Export
from eventcloud.peers.storage.schema import Rows
from eventcloud.peers.storage.sql import dump, load
from eventcloud.peers.streams.commands import RecordProgress
from eventcloud.peers.streams.tables import streams
from eventcloud.peers.subscriptions.commands import Deliver, GoLive, OutgoingNotification
from eventcloud.peers.subscriptions.tables import mailboxes
from eventcloud.peers.zones.tables import reshaping
from eventcloud.rdf.batch import Change
from eventcloud.wire.codec import decode, encode
from eventcloud.wire.messages.append import Append, AppendPart, Keyed, Sequenced
from eventcloud.wire.messages.publishing import ListSources, OpenSource
from eventcloud.wire.messages.records import ImportRecords, PinHistory, RecordKind
from eventcloud.wire.messages.subscribing import (
    Acknowledge,
    FindMailbox,
    ListMailboxes,
    MailboxState,
    StoredNotification,
    Subscribe,
)
from tests.peers.storage.zones import Zone, records_in

BOX = "z.1.2:box"


def history(zone, source="s"):
    return [batch.packed for batch in streams.batches(zone.tables, source, 0, 99, 1 << 20)]


def with_mailbox(since_ms=None, **settings):
    zone = Zone(**settings)
    zone(Subscribe("box", "query", "signal", since_ms))
    return zone


def deliver(zone, source, *sequences, mailbox=BOX, **options):
    notifications = [OutgoingNotification(n, f"{source}{n}".encode()) for n in sequences]
    return zone(Deliver({mailbox: [(source, notifications)]}, **options))


def collected(zone, after=0):
    (batch,) = mailboxes.collect(zone.tables, {BOX: after})
    return batch.after, batch.notifications


def test_a_retry_is_stored_once_and_a_successors_event_is_no_retry():
    zone = Zone()
    first = zone(OpenSource("s", "first", 0))
    assert [zone(Append("s", Sequenced(first.epoch, 1, 1), b"one")).is_new for _ in range(2)] == [
        True,
        False,
    ]
    second = zone(OpenSource("s", "second", first.epoch))
    assert zone(OpenSource("s", "first", 0)).publisher == "second"
    with pytest.raises(TakenOverError):
        zone(Append("s", Sequenced(first.epoch, 2, 2), b"late"))
    with pytest.raises(InputError, match="does not follow"):
        zone(Append("s", Sequenced(second.epoch, 3, 3), b"gap"))
    zone(Append("s", Sequenced(second.epoch, second.sequence + 1, 2), b"two"))
    assert history(zone) == [b"one", b"two"]


def test_a_sequence_never_grows_past_what_a_message_can_hold():
    zone = Zone()
    zone(Append("s", Sequenced(zone(OpenSource("s", "first", 0)).epoch, 1, 2**62), b"many"))
    with pytest.raises(InputError, match="used up"):
        zone(Append("s", Keyed(b"key", b"event", b"digest"), b"one more"))


def test_a_large_publication_is_stored_whole_or_not_at_all():
    zone = Zone()
    zone(OpenSource("s", "first", 0))
    zone(AppendPart("s", 1, 1, 0, b"abandoned"))
    zone(OpenSource("s", "second", 1))
    with pytest.raises(InputError, match="missing"):
        zone(Append("s", Sequenced(2, 1, 1), b"end", 1))
    zone(AppendPart("s", 2, 1, 0, b"start "))
    assert history(zone) == []
    zone(Append("s", Sequenced(2, 1, 1), b"end", 1))
    assert history(zone) == [b"start end"]


def test_retention_never_passes_progress_or_a_pin():
    zone = Zone(history_s=1)
    zone(OpenSource("s", "token", 0))
    for n in 1, 2:
        zone(Append("s", Sequenced(1, n, n), b"%d" % n))
    zone(RecordProgress({"s": 1}))
    zone(PinHistory("replay", 10))
    zone.tables.now_ms = 5000
    with pytest.raises(UnavailableError):
        zone(Sweep())
    zone(PinHistory("replay", 0))
    zone(Sweep())
    assert history(zone) == [b"2"]


def test_a_finished_unnamed_source_leaves_nothing_behind():
    zone = Zone(history_s=1)
    for source in "~unnamed", "named":
        zone(OpenSource(source, "token", 0))
        zone(Append(source, Sequenced(1, 1, 1), b"x"))
        zone(RecordProgress({source: 1}))
    zone.tables.now_ms = 2 * 3600 * 1000
    while zone(Sweep()):
        pass
    assert [(each.name, each.sequence) for each in zone(ListSources())] == [("named", 1)]


def test_a_retry_gets_the_same_versions_and_a_pruned_header_keeps_its_counter():
    zone = Zone()
    assert zone.assign("a", ["<g>", "<h>", "<g>"], [1, 2, 3], [0] * 3) == [1, 1, 2]
    assert zone.assign("b", ["<g>"], [1], [0]) == [3]
    assert zone.assign("a", ["<g>", "<g>", "<g>"], [1, 3, 4], [0] * 3) == [1, 2, 4]
    zone(Prune({"<g>": 4}))
    assert zone.rows("headers") == 2
    assert zone.assign("b", ["<g>"], [2], [0]) == [5]


def test_a_mailbox_drops_what_it_has_from_each_source():
    zone = with_mailbox()
    deliver(zone, "a", 1, 3, 3)  # one publication can notify of two graphs
    deliver(zone, "b", 2)
    deliver(zone, "a", 3, 3, 4)
    assert collected(zone) == (0, [b"a1", b"a3", b"a3", b"b2", b"a4"])
    zone(Acknowledge({BOX: 3}))
    assert collected(zone) == (3, [b"b2", b"a4"])
    assert zone(FindMailbox("box")).size_bytes == 4


def test_a_reused_name_gets_none_of_the_old_plans_notifications():
    zone = with_mailbox()
    with pytest.raises(InputError, match="--replace"):
        zone(Subscribe("box", "another query", "signal"))
    zone(Subscribe("box", "another query", "signal", replace=True))
    assert deliver(zone, "a", 1) == [BOX]
    assert zone(FindMailbox("box")).last == 0


def test_a_mailbox_at_its_quota_ends_with_an_error():
    zone = with_mailbox(mailbox_bytes=4)
    assert deliver(zone, "a", 1, 2, 3, 4) == [BOX]
    *notifications, last = collected(zone)[1]
    assert notifications == [b"a1", b"a2"]
    assert decode(last, StoredNotification).final
    assert "mailbox_bytes" in decode(last, StoredNotification).error


def test_live_matches_wait_for_a_replay_and_then_join_it_without_repeats():
    zone = with_mailbox(since_ms=0)
    deliver(zone, "a", 3, 4)
    deliver(zone, "a", 1, 2, 3, replayed=True)
    zone(GoLive(BOX))
    deliver(zone, "a", 4, 5)
    assert collected(zone) == (0, [b"a1", b"a2", b"a3", b"a4", b"a5"])


def test_old_notifications_go_and_the_gap_shows():
    zone = with_mailbox(mailbox_s=1)
    deliver(zone, "a", 1, 2)
    zone.tables.now_ms = 5000
    deliver(zone, "a", 3)
    zone(Sweep())
    assert collected(zone) == (2, [b"a3"])


def filled():
    zone = Zone()
    for n in range(30):
        name, graph = f"name{n}", f"<g{n}>"
        triples = [(f"<s{n}{m}>", f"<p{n}{m}>", f"<o{n}{m}>") for m in range(4)]
        zone.index(Change(graph, 1, triples, []), Change(graph, 2, [], triples[:1]))
        zone.assign(name, [graph], [1], [0])
        zone(OpenSource(name, "token", 0))
        zone(Append(name, Sequenced(1, 1, 1), b"batch"))
        subscription = zone(Subscribe(name, "query", "signal")).subscription
        zone(Install([Fragments(subscription, [((*triples[1], graph), True)], True)]))
        deliver(zone, "a", 1, mailbox=subscription.id)
    return zone


TABLES = (
    "quads",
    "headers",
    "sources",
    "history",
    "mailboxes",
    "mail",
    "marks",
    "fragments",
)


@pytest.mark.parametrize("axis", range(4))
def test_a_split_parts_every_kind_of_record_and_a_merge_joins_them_again(axis):
    whole, lower, upper, cut = filled(), filled(), filled(), Cut(axis, SIDE // 2, True)
    reshaping.keep_side(lower.tables, cut.opposite())
    reshaping.keep_side(upper.tables, cut)
    for table in TABLES:
        assert 0 < upper.rows(table) == whole.rows(table) - lower.rows(table) < whole.rows(table)
    assert all(box_of([cut]).contains(quad_point(quad)) for quad in upper.scan())

    for kind in get_args(RecordKind) * 2:
        lower(ImportRecords(kind, upper(Export(kind)).records))
    assert [lower.rows(table) for table in TABLES] == [whole.rows(table) for table in TABLES]
    assert sorted(lower.scan()) == sorted(whole.scan())
    assert records_in(lower.tables, "quads") == records_in(whole.tables, "quads")
    for listing in ListSources(), ListMailboxes():
        assert lower(listing) == whole(listing)


def test_malformed_records_are_refused_and_change_nothing():
    zone = Zone()
    good = filled()(Export("sources")).records
    with pytest.raises(InputError, match="malformed"):
        zone(ImportRecords("sources", good[:-20] + bytes(20)))
    assert zone.rows("sources") == 0


def test_an_impossible_mailbox_is_refused_with_the_rest_of_its_page():
    zone, source = Zone(), with_mailbox()
    source(Subscribe("other", "query", "signal"))
    rows = decode(source(Export("mailboxes")).records, Rows)
    rows[1][2] = dump(replace(load(rows[1][2], MailboxState), acked=5))
    with pytest.raises(InputError, match="contradicts itself"):
        zone(ImportRecords("mailboxes", encode(rows)))
    assert zone.rows("mailboxes") == 0


@pytest.mark.parametrize(("kind", "column"), [("mail", 3), ("history", 6)])
def test_a_record_with_a_damaged_value_is_refused(kind, column):
    zone, source = Zone(), filled()
    zone(ImportRecords("mailboxes", source(Export("mailboxes")).records))
    rows = decode(source(Export(kind)).records, Rows)
    rows[-1][column] += b"!"
    with pytest.raises(InputError, match="checksum"):
        zone(ImportRecords(kind, encode(rows)))
    assert zone.rows(kind) == 0
